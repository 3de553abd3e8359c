"""Launches of gathers, indexed sums and histograms."""

from __future__ import annotations

from ...generated import records
from ...generated.records import DIGIT_BITS, SEGMENT_CHUNK, THREADS, Segments, Spans
from ..dtypes import INT32, INT64
from ..launch import Address, Fixed, Operand
from ..loader import BUILT_IN
from ..plan import Planner
from ..shapes import Shape, ceil_div, round_up
from .cellwise import cellwise_launches
from .regions import Region, cut, whole

_SPAN_UNIT = 2048
_INDEX_LANES = 2
# Every block of the sort reads the counts of all of them.
_MOST_SORT_BLOCKS = 512


def add_take(
    planner: Planner, shape: Shape, x: Region, stride: int, indices: Region, limit: int, out: Region
) -> None:
    """`x` has stride 0 along the axes of the indices, each of which moves it by `stride` cells."""
    signature = BUILT_IN.signature("take", x.element)
    fault = Fixed(planner.context.faults.cell("take"))
    sources = {"x": x, "indices": indices}
    for blocks, cells, operands in cellwise_launches(planner, signature, shape, sources, out):
        source = operands["x"]
        # Packets of x lie along its own axes, so each has one index, which must keep it aligned.
        if source.map.access != records.ACCESS_PACKETS or stride % signature.lanes:
            operands["x"] = source._replace(map=source.map._replace(access=records.ACCESS_CELLS))
        planner.launch(
            signature,
            blocks,
            cells=cells,
            stride=stride * x.element.size,
            limit=limit,
            fault=fault,
            **operands,
        )


def add_over_indices(
    planner: Planner, kernel: str, indices: Region, total: int, /, **arguments: object
) -> None:
    """Launches a kernel that visits each of a list of indices."""
    signature = BUILT_IN.signature(kernel, INT64)
    resident = planner.context.function(signature).resident_blocks()
    for piece in cut((total,), planner.context.device.max_cells):
        spans, blocks = _spans(piece.size, resident)
        operand = indices.operand(piece, _INDEX_LANES)
        planner.launch(signature, blocks, spans=spans, indices=operand, **arguments)


def add_index_add(
    planner: Planner, out: Region, out_shape: Shape, indices: Region, total: int, x: Region
) -> None:
    """Adds each of the `total` rows of `x` to a row of `out`. Rows lie along the first axis."""
    entries = add_sort(planner, indices, total, out_shape[0])
    signature = BUILT_IN.signature("add_segments", out.element)
    columns = whole(out_shape[1:])
    rest = range(1, len(out_shape))
    operands: dict[str, Operand] = {
        "x": x.picked(rest).operand(columns),
        "out": out.picked(rest).operand(columns),
    }
    row_strides = (x.strides[0] * x.element.size, out.strides[0] * out.element.size)
    rows: Address | Fixed = Fixed(0)
    while True:
        chunks = ceil_div(total, SEGMENT_CHUNK)
        last = chunks == 1
        next_entries = Fixed(0) if last else planner.scratch(INT64, 2 * chunks)
        next_rows = (
            Fixed(0) if last else planner.scratch(out.element.compute, 2 * chunks * columns.size)
        )
        planner.launch(
            signature,
            ceil_div(chunks * columns.size, THREADS),
            segments=Segments(*row_strides, total, columns.size, out_shape[0]),
            entries=entries,
            rows=rows,
            next_entries=next_entries,
            next_rows=next_rows,
            **operands,
        )
        if isinstance(next_entries, Fixed):
            return
        entries, rows, total = next_entries, next_rows, 2 * chunks


def add_sort(planner: Planner, indices: Region, total: int, limit: int) -> Address:
    """The entries of sort.cuh, in order."""
    entries, spare = planner.scratch(INT64, total), planner.scratch(INT64, total)
    fault = Fixed(planner.context.faults.cell("index_add"))
    add_over_indices(
        planner, "make_entries", indices, total, limit=limit, fault=fault, entries=entries
    )
    spans, blocks = _spans(total, _MOST_SORT_BLOCKS)
    counts = planner.scratch(INT32, blocks << DIGIT_BITS)
    count, scatter = (
        BUILT_IN.signature(name, INT64) for name in ("count_digits", "scatter_digits")
    )
    for shift in range(0, limit.bit_length(), DIGIT_BITS):
        common = {"spans": spans, "shift": shift, "entries": entries, "counts": counts}
        planner.launch(count, blocks, **common)
        planner.launch(scatter, blocks, **common, sorted=spare)
        entries, spare = spare, entries
    return entries


def _spans(total: int, most_blocks: int) -> tuple[Spans, int]:
    per_block = round_up(ceil_div(total, most_blocks), _SPAN_UNIT)
    return Spans(total, per_block), ceil_div(total, per_block)
