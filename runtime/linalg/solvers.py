"""Square systems and Cholesky's factor. Each waits for the device, to raise at once."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..array import Array, ArrayLike
from ..csr import CsrMatrix
from ..dispatch import operation
from ..memory.recording import refuse_in_capture
from ..operations.cellwise import apply
from ..operations.outcomes import Impl, check_impl
from ..operations.results import check_out, copied, delivered
from ..operations.sequences import counting
from .factorisations import BY_COLUMNS, factor_cholesky
from .products import as_matrices
from .systems import Method, is_regular, refusal, solve_system


def checked_system(
    name: str, arguments: dict[str, Any], out: Array | None, square: bool = True
) -> list[Array]:
    """a, and b if there is one. `out` is checked against the solution, or without b against a."""
    refuse_in_capture(f"`{name}`, which waits for the device,")
    a, *rest = arrays = as_matrices(name, arguments, out)
    element = a._form.element
    if any(isinstance(one, CsrMatrix) for one in arrays):
        raise TypeError(f"{name}: the operands must be dense; use .to_dense(), or `gram`")
    if element is not element.compute:
        raise TypeError(f"{name}: a is {element}, but only float64 and float32 can be factorised")
    if a.ndim != 2 or (square and a.shape[0] != a.shape[1]):
        raise ValueError(f"{name}: a must be a {'square ' * square}matrix, not of shape {a.shape}")
    if rest and (rest[0].ndim not in (1, 2) or rest[0].shape[0] != a.shape[0]):
        raise ValueError(f"{name}: b of shape {rest[0].shape} does not fit a of shape {a.shape}")
    if out is not None:
        shape = (a.shape[1], *rest[0].shape[1:]) if rest else a.shape
        check_out(name, out, a.context, shape, element)
    return arrays


def epsilon_of(a: Array) -> float:
    return float(np.finfo(a.dtype).eps)


def _solved(
    name: str, a: Array, b: Array, out: Array | None, method: Method, lower: bool = False
) -> Array:
    check_impl(name, method.impl)
    if not a.size:
        return delivered(b.copy(), out)
    # Scaling the rows first can spoil a matrix that differs only in the units of its columns.
    for rows in (True, False):
        x, condition = solve_system(name, a, b, method._replace(rows=rows), lower)
        if is_regular(condition, epsilon_of(a)):
            return delivered(x, out)
    raise refusal(name, "singular")


@operation
def solve(a: ArrayLike, b: ArrayLike, out: Array | None = None, *, impl: Impl = None) -> Array:
    """x with a @ x = b, for a vector b or one in each column. A singular a raises LinAlgError."""
    matrix, right = checked_system("solve", {"a": a, "b": b}, out)
    return _solved("solve", matrix, right, out, Method(impl))


@operation
def solve_triangular(
    a: ArrayLike,
    b: ArrayLike,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    out: Array | None = None,
    *,
    impl: Impl = None,
) -> Array:
    """As `solve`, reading one triangle of a. With `trans` 1 or "T", it solves a.T @ x = b."""
    name = "solve_triangular"
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f'solve_triangular: trans must be 0, 1, "N" or "T", not {trans!r}')
    matrix, right = checked_system(name, {"a": a, "b": b}, out)
    if trans not in (0, "N"):
        matrix, lower = matrix.T, not lower
    return _solved(name, matrix, right, out, Method(impl, True, bool(unit_diagonal)), bool(lower))


@operation
def cholesky(a: ArrayLike, out: Array | None = None, *, upper: bool = False) -> Array:
    """Lower triangular L with L @ L.T = a, from the lower half of a.

    With `upper` it gives L.T, from the upper half. If a is not positive definite to working
    precision, it raises LinAlgError.
    """
    name = "cholesky"
    (matrix,) = checked_system(name, {"a": a}, out)
    if not matrix.size:
        return delivered(matrix.copy(), out)
    factor = copied(matrix.T if upper else matrix, matrix._form.element, BY_COLUMNS)
    failure = factor_cholesky(name, factor)
    # Scaling the factor's rows scales a on both sides.
    method = Method(triangular=True, columns=False)
    condition = solve_system(name, factor, factor[:, :0], method, lower=True).condition
    count = counting(matrix.context, matrix._form.element, len(matrix))
    apply("where", ((count >= count[:, None]).T, factor, 0), factor)
    # Squared, the factor's condition is a's trace over its least eigenvalue. The trace is at most
    # the root of n times the Frobenius norm, and 2 allows for the factorisation's own rounding.
    epsilon = (2 * epsilon_of(matrix) / len(matrix) ** 0.5) ** 0.5
    if not is_regular(apply("where", (failure, np.nan, condition), None), epsilon):
        raise refusal(name, "not positive definite")
    return delivered(factor.T if upper else factor, out)
