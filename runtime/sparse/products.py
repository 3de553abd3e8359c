"""Products of a CSR matrix whose results are dense."""

from __future__ import annotations

from collections.abc import Mapping
from math import prod
from typing import Any

from ..array import Array
from ..csr import CsrMatrix, Pattern, Stored
from ..dtypes import FLOAT64
from ..forms import Form, dense_form
from ..operations.cellwise import apply
from ..operations.outcomes import Delivery, Impl
from ..operations.results import converted
from ..plan import Planner
from ..planning.matrices import Outcome, as_column
from ..planning.regions import Region
from ..planning.sparse import (
    RowWork,
    StripWork,
    add_sparse_gram,
    add_times_matrix,
    add_times_vector,
)
from ..planning.sparse_library import add_library_product
from .bands import bands_of
from .schedules import segments_of, spans_of
from .spgemm import multiply_csr
from .transposition import transposed


def multiply(delivery: Delivery, a: CsrMatrix, x: Array) -> Array:
    """x is a vector or a matrix whose rows are as many as a's columns."""
    context, element, columns = x._form.context, x._form.element, x._form.shape[1:]
    result, width = dense_form(context, element, (a.shape[0], *columns)), prod(columns)
    if not a.nnz or not width:
        return delivery.finish(result, 0.0)
    if delivery.impl == "library" and element is not element.compute:
        # cuSPARSE would round partial sums to 16 bits.
        wide = Delivery(delivery.name, impl="library")
        return delivery.finish(
            result,
            multiply(wide, a.astype(element.compute, copy=False), converted(x, element.compute)),
        )

    if a._flipped and width == 1 and delivery.impl != "library":
        bands = a._stored.pattern.derived(bands_of, element)
        if bands is not None:
            stored = transposed(a._stored, bands.entries)
            stacked = dense_form(context, element, (stored.pattern.rows, *columns))
            parts = _multiply(Delivery(delivery.name), stored, x, stacked, bands.windows)
            return delivery.finish(result, parts.reshape(-1, *result.shape).sum(0))
    return _multiply(delivery, a._by_rows(), x, result)


def schedule_of(pattern: Pattern, impl: Impl, is_vector: bool) -> tuple[Any, dict[str, Array]]:
    """What a product's plan depends on, and the arrays that it needs besides the entries."""
    if impl == "library":
        return (pattern.rows, pattern.columns, pattern.entries), {"starts": pattern.starts}
    return pattern.derived(spans_of if is_vector else segments_of)


def add_scheduled(
    planner: Planner, work: Any, width: int, given: Mapping[str, Region], outcome: Outcome
) -> None:
    if isinstance(work, RowWork):
        add_times_vector(planner, work, given, outcome)
    elif isinstance(work, StripWork):
        add_times_matrix(planner, work, width, given, outcome)
    else:
        add_library_product(planner, work, width, given, outcome)


def _multiply(
    delivery: Delivery, stored: Stored, x: Array, result: Form, windows: Array | None = None
) -> Array:
    pattern, shape = stored.pattern, result.shape
    width = prod(shape[1:])
    work, schedule = schedule_of(pattern, delivery.impl, width == 1)
    if windows is not None:
        work = work._replace(spans=work.spans._replace(banded=True))
        schedule = schedule | {"windows": windows}

    def add(planner: Planner, given: dict[str, Region], outcome: Outcome) -> None:
        if len(shape) == 1:
            given["x"] = as_column(given["x"])
            outcome = outcome._replace(out=as_column(outcome.out))
        add_scheduled(planner, work, width, given, outcome)

    arrays = {**schedule, "indices": pattern.indices, "values": stored.values, "x": x}
    return delivery.run((work, shape), arrays, result, add)


def gram(delivery: Delivery, x: CsrMatrix) -> Array:
    element, size, entries = x._form.element, x.shape[1], x.nnz
    result = dense_form(x.context, element, (size, size))
    if not entries:
        return delivery.finish(result, 0.0)
    if delivery.impl == "library":
        wide = x.astype(element.compute, copy=False)
        half = multiply_csr(Delivery(delivery.name, 0.5), wide.T, wide).to_dense()
        return delivery.finish(result, apply("add", (half, half.T), None, delivery.name))

    # In float64, since a column's terms are added one by one.
    by_columns, by_rows = x.T._by_rows(), x._by_rows()
    arrays = {
        "column_starts": by_columns.pattern.starts,
        "rows": by_columns.pattern.indices,
        "column_values": converted(by_columns.values, FLOAT64),
        "row_starts": by_rows.pattern.starts,
        "columns": by_rows.pattern.indices,
        "row_values": converted(by_rows.values, FLOAT64),
    }

    def add(planner: Planner, given: dict[str, Region], outcome: Outcome) -> None:
        add_sparse_gram(planner, size, entries, given, outcome)

    sums = dense_form(x.context, FLOAT64, result.shape)
    return delivery.finish(result, Delivery(delivery.name).run(("csr",), arrays, sums, add))
