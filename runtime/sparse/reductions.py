"""Reductions of CSR matrices. Implicit zeros count, and nothing dense is built but the result."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...generated.functions import equal, maximum, minimum, not_equal, sqrt, square, where
from ..array import Array
from ..csr import CsrMatrix, Pattern
from ..dispatch import OPERATIONS, protocol
from ..dtypes import FLOAT64, INT64, DTypeLike
from ..forms import dense_form
from ..operations.operands import arithmetic_type, shared_context
from ..operations.outcomes import Delivery
from ..operations.results import check_out, converted, delivered, filled
from ..operations.sequences import counting
from ..plan import Planner
from ..planning.matrices import Outcome, as_column
from ..planning.regions import Region
from ..planning.sparse import add_row_reduction
from ..shapes import as_axes
from .schedules import spans_of
from .structure import pattern_from_host, picked

# Positions are worked out in float64.
_MOST_POSITIONS = 2**53


class _Lines:
    """The rows of a pattern as lines of `length` cells, and their stored values."""

    def __init__(self, name: str, pattern: Pattern, values: Array, length: int) -> None:
        self.name, self.pattern, self.length = name, pattern, length
        self.values = converted(values, values._form.element.compute)

    def combine(self, combiner: str, values: Array) -> Array:
        """One result for each line, which is 0 where it has no values."""
        result = dense_form(values.context, values._form.element, (self.pattern.rows,))
        if not self.pattern.entries:
            return filled(result, 0, self.name)
        work, schedule = self.pattern.derived(spans_of)

        def add(planner: Planner, given: dict[str, Region], outcome: Outcome) -> None:
            add_row_reduction(planner, combiner, work, given, Outcome(as_column(outcome.out)))

        return Delivery(self.name).run(
            (combiner, work), {**schedule, "values": values}, result, add
        )

    def spread(self, of_lines: Array) -> Array:
        """For each value, that of its line."""
        return (
            of_lines if of_lines.size == 1 else picked(self.name, self.pattern, of_lines[:, None])
        )

    @property
    def stored(self) -> Array:
        starts = self.pattern.starts
        return converted(starts[1:] - starts[:-1], FLOAT64)

    @property
    def zeros(self) -> Array:
        """How many implicit ones each line has."""
        return converted(float(self.length) - self.stored, self.values._form.element)

    def mean(self) -> Array:
        return self.combine("sum", self.values) / self.length

    def extreme(self, largest: bool) -> Array:
        best = self.combine("maximum" if largest else "minimum", self.values)
        return where(self.zeros, (maximum if largest else minimum)(best, 0), best)

    def prod(self) -> Array:
        # An implicit zero is multiplied into each value, so that an infinity still gives NaN.
        return self.combine("product", self.values * self.spread(equal(self.zeros, 0)))

    def var(self, ddof: float) -> Array:
        mean = self.mean()
        squares = self.combine("sum", square(self.values - self.spread(mean)))
        return (squares + self.zeros * mean * mean) / max(self.length - ddof, 0)

    def count_nonzero(self) -> Array:
        return self.combine("sum", converted(not_equal(self.values, 0), FLOAT64))

    def first(self, best: Array) -> Array:
        """Where each line's `best` value, which may be NaN or an implicit zero, first occurs."""
        pattern, values = self.pattern, self.values
        columns = converted(pattern.indices, FLOAT64)
        hits = equal(values, self.spread(best)) + not_equal(values, values)
        among_values = self.combine("minimum", where(hits, columns, math.inf))
        positions = counting(pattern.context, FLOAT64, pattern.entries)
        ranks = positions - self.spread(converted(pattern.starts[:-1], FLOAT64))
        first_gap = self.combine("minimum", where(not_equal(columns, ranks), ranks, math.inf))
        first_gap = minimum(first_gap, self.stored)
        return where(equal(best, 0), minimum(among_values, first_gap), among_values)


_METHODS: dict[str, Callable[[_Lines, float], Array]] = {
    "sum": lambda lines, _: lines.combine("sum", lines.values),
    "sum_squares": lambda lines, _: lines.combine("sum", square(lines.values)),
    "mean": lambda lines, _: lines.mean(),
    "prod": lambda lines, _: lines.prod(),
    "var": _Lines.var,
    "std": lambda lines, ddof: sqrt(lines.var(ddof)),
    "min": lambda lines, _: lines.extreme(False),
    "max": lambda lines, _: lines.extreme(True),
    "argmin": lambda lines, _: lines.first(lines.extreme(False)),
    "argmax": lambda lines, _: lines.first(lines.extreme(True)),
    "count_nonzero": lambda lines, _: lines.count_nonzero(),
}


@protocol
def csr_reduce(
    name: str,
    counts: bool,
    x: CsrMatrix,
    axis: Any,
    dtype: DTypeLike | None,
    out: Array | None,
    keepdims: bool,
    ddof: float,
) -> Array | None:
    """None if the matrix is as small when dense: it has no cells, or each line has one."""
    shared_context(name, (x, out))
    along = as_axes(name, axis, 2)
    if not along or 0 in x.shape:
        return None
    if not counts:
        x = x.astype(arithmetic_type(name, x._stored.values, dtype, out), copy=False)
    element = INT64 if counts else x._form.element
    shape = tuple(1 if i in along else x.shape[i] for i in range(2) if keepdims or i not in along)
    if out is not None:
        check_out(name, out, x.context, shape, element)

    if len(along) == 1:
        stored = (x if along == (1,) else x.T)._by_rows()
        found = _METHODS[name](_Lines(name, stored.pattern, stored.values, x.shape[along[0]]), ddof)
    elif name in ("argmin", "argmax"):
        found = _flat_position(name, x)
    else:
        pattern = x._stored.pattern.derived(_as_one_row)
        found = _METHODS[name](_Lines(name, pattern, x._stored.values, math.prod(x.shape)), ddof)
    return delivered(converted(found, element).reshape(shape), out)


def _as_one_row(pattern: Pattern) -> Pattern:
    return pattern_from_host(pattern.columns, np.array([0, pattern.entries]), pattern.indices)


def _flat_position(name: str, x: CsrMatrix) -> Array:
    if math.prod(x.shape) > _MOST_POSITIONS:
        raise ValueError(
            f"{name}: x of shape {x.shape} is past the limit of 2^53 cells; give an axis"
        )
    stored = x._by_rows()
    lines = _Lines(name, stored.pattern, stored.values, x.shape[1])
    best = lines.extreme(name == "argmax")
    row: Array = OPERATIONS[name](best, keepdims=True)
    return converted(row, FLOAT64) * x.shape[1] + lines.first(best).take(row)
