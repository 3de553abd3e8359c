"""Square systems and Cholesky's factor. Each waits for the device, to raise at once."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..array import Array, ArrayLike
from ..csr import CsrMatrix
from ..dispatch import operation
from ..dtypes import FLOAT32, FLOAT64
from ..memory.recording import refuse_in_capture
from ..operations.outcomes import Impl, check_impl
from ..operations.results import check_out, delivered
from .cholesky import factor_cholesky
from .conditions import refusal
from .products import as_matrices
from .systems import Method, solve_system

_EPSILONS = {one: float(np.finfo(one.numpy).eps) for one in (FLOAT32, FLOAT64)}


def _operands(name: str, arguments: dict[str, Any], out: Array | None) -> list[Array]:
    """Dense, in one context, and in one type that can be factorised."""
    arrays = as_matrices(name, arguments, out)
    element = arrays[0]._form.element
    if any(isinstance(one, CsrMatrix) for one in arrays):
        raise TypeError(f"{name}: the operands must be dense; use .to_dense(), or `gram`")
    if element not in _EPSILONS:
        raise TypeError(f"{name}: a is {element}, but only float64 and float32 can be factorised")
    return arrays


def checked_system(
    name: str, arguments: dict[str, Any], out: Array | None, square: bool = True
) -> list[Array]:
    """a, and b if there is one. `out` is checked against the solution, or without b against a."""
    refuse_in_capture(f"`{name}`, which waits for the device,")
    arrays = _operands(name, arguments, out)
    form = arrays[0]._form
    shape, right = form.shape, arrays[-1]._form.shape
    if len(shape) != 2 or (square and shape[0] != shape[1]):
        raise ValueError(f"{name}: a must be a {'square ' * square}matrix, not of shape {shape}")
    if len(right) not in (1, 2) or right[0] != shape[0]:
        raise ValueError(f"{name}: b of shape {right} does not fit a of shape {shape}")
    if out is not None:
        check_out(name, out, form.context, (shape[1], *right[1:]), form.element)
    return arrays


def epsilon_of(a: Array) -> float:
    return _EPSILONS[a._form.element]


def _solved(
    name: str, a: Array, b: Array, out: Array | None, method: Method, lower: bool = False
) -> Array:
    check_impl(name, method.impl)
    if not a.size:
        return delivered(b.copy(), out)
    solution = solve_system(name, a, b, method, lower)
    if not solution.is_regular(epsilon_of(a)):
        # Scaling the rows first can spoil a matrix that differs only in the units of its columns.
        solution = solve_system(name, a, b, method._replace(rows=False), lower)
        if not solution.is_regular(epsilon_of(a)):
            raise refusal(name, "singular")
    return delivered(solution.x, out)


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
    factor = factor_cholesky(name, matrix.T if upper else matrix)
    # Squared, the factor's condition is a's trace over its least eigenvalue. The trace is at most
    # the root of n times the Frobenius norm, and 2 allows for the factorisation's own rounding.
    epsilon = (2 * epsilon_of(matrix) / len(matrix) ** 0.5) ** 0.5
    if not factor.is_regular(epsilon):
        raise refusal(name, "not positive definite")
    return delivered(factor.x.T if upper else factor.x, out)
