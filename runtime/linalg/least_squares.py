"""Least squares, always in float64.

What the normal equations cannot do goes by QR: householder.cuh for few columns, else cuSOLVER.
"""

from __future__ import annotations

import numpy as np

from ...generated.records import FOLD_COLUMNS, FOLD_ROWS, THREADS, Folding
from ..array import Array, ArrayLike
from ..dispatch import operation
from ..dtypes import FLOAT64
from ..forms import dense_form
from ..operations.cellwise import apply
from ..operations.direct import launch, new_array
from ..operations.outcomes import Impl, check_impl
from ..operations.results import converted, copied, copy_into, delivered, filled
from ..operations.shape import concatenate
from ..shapes import ceil_div, power_above, round_up
from .conditions import Solution, refusal
from .factorisations import BY_COLUMNS, MOST_CELLS, apply_q, factor_qr
from .normal_equations import solve_normal
from .solvers import checked_system, epsilon_of
from .systems import Method, solve_system

_MOST_COLUMNS = THREADS - 1
# Past this width the library is faster, and with few rows past half of it.
_WIDEST_BY_DEFAULT, _MANY_ROWS = 144, 10_000
# Each chunk adds its rounding to a block's factor, and this keeps that from growing with the rows.
_MOST_CHUNKS = 32
_FAN_IN = 3
# What the factorisation's own rounding can hide.
_LEAST_EPSILON = 8 * float(np.finfo(np.float64).eps)
# Columns of this size can be squared, with room for their negligible parts.
_ORDINARY = (1e-100, 1e100)


@operation
def lstsq(a: ArrayLike, b: ArrayLike, out: Array | None = None, *, impl: Impl = None) -> Array:
    """The x that minimises |a @ x - b|, or with fewer rows than columns the shortest solution.

    It returns x alone, and raises LinAlgError if a does not have full rank to working precision.
    """
    name = "lstsq"
    check_impl(name, impl)
    matrix, right = checked_system(name, {"a": a, "b": b}, out, square=False)
    columns, element = matrix.shape[1], matrix._form.element
    if not matrix.size:
        zeros = filled(dense_form(matrix.context, element, (columns, *right.shape[1:])), 0)
        return delivered(zeros, out)
    if impl != "library" and (x := solve_normal(matrix, right)) is not None:
        return delivered(x, out)
    solution = _by_qr(matrix, right[:, None] if right.ndim == 1 else right, impl)
    if not solution.is_regular(max(epsilon_of(matrix), _LEAST_EPSILON)):
        raise refusal(name, "rank deficient")
    x = solution.x
    return delivered(converted(x[:, 0] if right.ndim == 1 else x, element), out)


def _by_qr(a: Array, b: Array, impl: Impl) -> Solution:
    rows, columns = a.shape
    foldable = columns <= min(rows, _MOST_COLUMNS)
    if impl == "kernel" and not foldable:
        raise ValueError(
            f'lstsq: impl "kernel" takes at most {_MOST_COLUMNS} columns and no fewer rows, '
            f"not a of shape {a.shape}"
        )
    if impl is None and foldable:
        width = columns + b.shape[1]
        is_narrow = width <= _WIDEST_BY_DEFAULT // (1 if rows >= _MANY_ROWS else 2)
        suits_kernel = is_narrow or rows * width > MOST_CELLS
        impl = "kernel" if suits_kernel or not a.context.handles.has("cusolver") else None
    method = _by_kernel if impl == "kernel" else _by_library if rows >= columns else _shortest
    return method(a, b)


def _scales(a: Array) -> Array:
    """A row of powers of two, near the largest magnitude in each column."""
    return apply("binade", (abs(a).max(0, keepdims=True),), None)


def _from_factor(r: Array, reflected: Array) -> Solution:
    """Rows of R are not scaled, since a small one is the very sign of a lost rank."""
    return solve_system("lstsq", r, reflected, Method(triangular=True, rows=False))


def _by_kernel(a: Array, b: Array) -> Solution:
    n, factor = a.shape[1], _factor(a, b)
    solution = _from_factor(factor[:, :n], factor[:, n:])
    if a._form.element is not FLOAT64:
        return solution
    sizes = np.abs(factor.numpy()).max(axis=0)
    if ((sizes > _ORDINARY[0]) & (sizes < _ORDINARY[1])).all():
        return solution
    columns, sides = _scales(a), _scales(b)
    factor = _factor(a / columns, b / sides)
    x, condition = _from_factor(factor[:, :n], factor[:, n:])
    return Solution(x * sides / columns.T, condition)


def _factor(a: Array, b: Array) -> Array:
    """R, and beside it the first rows of Q.T @ b."""
    n, room = a.shape[1], THREADS - a.shape[1]
    if b.shape[1] > room:
        rest = (_factor(a, b[:, i : i + room])[:, n:] for i in range(room, b.shape[1], room))
        return concatenate([_factor(a, b[:, :room]), *rest], axis=1)
    context, width = a.context, n + b.shape[1]
    groups = power_above(ceil_div(width, FOLD_COLUMNS))
    chunk = THREADS // groups * FOLD_ROWS
    least = round_up(_FAN_IN * n, chunk)
    while True:
        rows = len(a)
        share = round_up(ceil_div(rows, context.device.multiprocessors), chunk)
        block_rows = max(min(share, _MOST_CHUNKS * chunk), least)
        block_rows = max(block_rows, round_up(ceil_div(rows, context.device.max_cells), chunk))
        blocks = ceil_div(rows, block_rows)
        factors = new_array(context, FLOAT64, blocks * n, width)
        folding = Folding(rows, block_rows, n, width, groups)
        arguments = {"folding": folding, "a": a, "b": b, "factors": factors}
        launch("lstsq", "fold_rows", a._form.element, blocks, ["factors"], **arguments)
        if blocks == 1:
            return factors
        a, b = factors[:, :n], factors[:, n:]


def _scaled_qr(a: Array) -> tuple[Array, Array, Array]:
    """The library's factors of a with its columns scaled, their `tau`, and the scales."""
    factors = copied(a, FLOAT64, BY_COLUMNS)
    scales = _scales(factors)
    factors /= scales
    return factors, factor_qr("lstsq", factors), scales


def _by_library(a: Array, b: Array) -> Solution:
    n, (factors, tau, columns) = a.shape[1], _scaled_qr(a)

    def solved(right: Array) -> Solution:
        reflected = copied(right, FLOAT64, BY_COLUMNS)
        if right.size:
            apply_q("lstsq", factors, tau, reflected, transposed=True)
        x, condition = _from_factor(factors[:n], reflected[:n])
        return Solution(x / columns.T, condition)

    x, condition = solved(b)
    if a._form.element is FLOAT64:
        # cuSOLVER's long sums lose a digit that LAPACK keeps. One refinement wins it back.
        x += solved(b - a @ x).x
    return Solution(x, condition)


def _shortest(a: Array, b: Array) -> Solution:
    """With a.T = QR, x is Q times the solution of R.T @ y = b."""
    m, (factors, tau, rows) = len(a), _scaled_qr(a.T)
    method, right = Method(triangular=True, columns=False), converted(b, FLOAT64) / rows.T
    y, condition = solve_system("lstsq", factors[:m].T, right, method, lower=True)
    x = filled(dense_form(a.context, FLOAT64, (a.shape[1], b.shape[1]), BY_COLUMNS), 0)
    copy_into(x[:m], y)
    if b.size:
        apply_q("lstsq", factors, tau, x, transposed=False)
    return Solution(x, condition)
