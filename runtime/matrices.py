"""Linear algebra and sparse operations. Importing this registers them all."""

from .linalg.least_squares import lstsq
from .linalg.products import dot, gram, matmul, mmchain
from .linalg.solvers import cholesky, solve, solve_triangular
from .sparse import cellwise, reductions  # noqa: F401
from .sparse.exchange import to_csr, unpickle_csr
from .sparse.structure import to_dense

__all__ = [
    "cholesky",
    "dot",
    "gram",
    "lstsq",
    "matmul",
    "mmchain",
    "solve",
    "solve_triangular",
    "to_csr",
    "to_dense",
    "unpickle_csr",
]
