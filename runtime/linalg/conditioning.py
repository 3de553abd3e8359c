"""Scaling a system, and telling whether it is singular to working precision.

For random p with unit variance, the mean of |A^-1 p|^2 is the squared Frobenius norm of A^-1. So a
few more right-hand sides estimate the condition number, with no further solve.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..array import Array, allocate
from ..context import Context
from ..dtypes import ElementType
from ..forms import dense_form
from ..operations.cellwise import apply
from ..operations.results import copy_into, filled
from ..operations.transfer import upload
from .factorisations import BY_COLUMNS

# With this many, one estimate in ten million is ten times too low.
PROBES = 8


class Solution(NamedTuple):
    x: Array
    squared_condition: Array


def by_columns(like: Array, shape: tuple[int, ...]) -> Array:
    return allocate(dense_form(like.context, like._form.element, shape, BY_COLUMNS))


def scales(a: Array, axis: int) -> Array:
    """Powers of two near the largest magnitudes along an axis, which is kept."""
    return apply("binade", (abs(a).max(axis, keepdims=True),), None)


def probes(context: Context, element: ElementType, rows: int) -> Array:
    key = ("probes", element, rows)
    found: Array | None = context.plans.get(key)
    if found is None:
        host = np.random.RandomState(0).standard_normal((PROBES, rows)).T
        found = context.plans.keep(key, upload("solve", "probes", host, context, element))
    return found


def solve_scaled(
    a: Array,
    b: Array,
    solve: Callable[[Array, Array], None],
    scale_rows: bool = True,
    scale_columns: bool = True,
) -> Solution:
    """Has `solve(a, b)` overwrite scaled copies, so that units do not decide what is singular."""
    (n, sides), element = b.shape, a._form.element
    matrix, right = by_columns(a, a.shape), by_columns(a, (n, sides + PROBES))
    rows = scales(a, 1) if scale_rows else 1
    apply("divide", (a, rows), matrix)
    apply("divide", (b, rows), right[:, :sides])
    copy_into(right[:, sides:], probes(a.context, element, n))
    columns = scales(matrix, 0) if scale_columns else filled(dense_form(a.context, element, ()), 1)
    size = apply("divide", (matrix, columns), matrix).sum_squares()
    solve(matrix, right)
    x = apply(
        "divide", (right[:, :sides], columns.T), allocate(dense_form(a.context, element, b.shape))
    )
    return Solution(x, size * right[:, sides:].sum_squares())


def require_regular(
    name: str, squared_condition: Array, epsilon: float, flaw: str = "singular"
) -> None:
    """Waits for the estimate, which is the sum over the probes."""
    if not float(squared_condition) * epsilon**2 < PROBES:
        raise np.linalg.LinAlgError(
            f"{name}: a is {flaw} to working precision, or holds a value that is not finite"
        )
