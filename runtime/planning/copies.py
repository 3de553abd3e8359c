"""Launches that copy, convert or fill."""

from __future__ import annotations

from math import prod

from ...generated.records import THREADS, WARP, Partition
from ..launch import Address
from ..loader import BUILT_IN, Signature
from ..plan import Planner
from ..shapes import Shape, ceil_div, dense_strides, memory_order, merged, pick
from .boxes import SECTOR_BYTES, Lines, even_part, partition, tile_capacity
from .cellwise import add_cellwise
from .regions import Region, Source, Uniform, cut, fits_index_map, whole

# Below this, the rows and columns of a plane share cache lines and a plain gather is as fast.
_LEAST_TRANSPOSED_PLANE = 1024
# Fewer rows or columns leave most of a box empty, and a gather takes them as that many streams.
_LEAST_TRANSPOSED_ROWS, _LEAST_TRANSPOSED_COLUMNS = 5, 5
# With fewer cells for each multiprocessor, a gather is over before the boxes are under way.
LEAST_TRANSPOSED_SHARE = 2048
# With nothing to read, the cellwise kernel's small blocks cannot start fast enough.
LEAST_FILLED_BYTES = 8 << 20
_PACKETS_PER_THREAD = 4
_CUT_COST = 4
_LEAST_HALO_LINE = 256
# By the size of a cell. A block must write as many of them at once as a sector has cells.
_ROWS_WITH_HALO = {2: 64, 4: 128, 8: 64}


def add_copy(planner: Planner, shape: Shape, source: Source, out: Region) -> None:
    kernel = "copy"
    if isinstance(source, Region):
        if source.element is not out.element:
            kernel = f"from_{source.element.name}"
        elif _add_transposition(planner, shape, source.broadcast(len(shape)), out):
            return
    elif prod(shape) * out.element.size >= LEAST_FILLED_BYTES and is_compact(shape, out):
        add_sequence(planner, "fill", prod(shape), out.address, x=source.operand(whole(shape)))
        return
    add_cellwise(planner, BUILT_IN.signature(kernel, out.element), shape, {"x": source}, out)


def is_compact(shape: Shape, x: Region) -> bool:
    """Contiguous and aligned, like a new array."""
    return not x.misalignment and [step for _, step in merged(shape, x.strides)] in ([], [1])


def add_sequence(
    planner: Planner, kernel: str, cells: int, out: Address, **arguments: object
) -> None:
    """A kernel of sequences.cuh."""
    assert out.element is not None
    signature = BUILT_IN.signature(kernel, out.element)
    blocks = ceil_div(cells, THREADS * signature.lanes * _PACKETS_PER_THREAD)
    blocks = min(blocks, planner.context.device.max_cells)
    planner.launch(signature, blocks, total=cells, out=out, **arguments)


def add_fill(planner: Planner, scratch: Address, cells: int, value: int) -> None:
    assert scratch.element is not None
    add_copy(planner, (cells,), Uniform(value), Region(scratch, scratch.element, (1,), 0))


def mappable(planner: Planner, shape: Shape, order: Shape, source: Source) -> Source:
    """The source, or a copy of it if in that order it has more axes than an index map holds."""
    if isinstance(source, Uniform) or fits_index_map(
        pick(shape, order), pick(source.strides, order)
    ):
        return source
    return copied_in_order(planner, shape, order, source)


def copied_in_order(planner: Planner, shape: Shape, order: Shape, source: Region) -> Region:
    scratch = planner.scratch(source.element, prod(shape))
    copy = Region(scratch, source.element, dense_strides(shape, order), 0)
    add_copy(planner, shape, source, copy)
    return copy


def _fastest_run(shape: Shape, strides: Shape, axes: list[int]) -> list[int]:
    """The fastest of `axes`, with those before it that continue it in memory."""
    order = list(memory_order(strides, axes))
    run = [order.pop()]
    while order and strides[order[-1]] == strides[run[0]] * shape[run[0]]:
        run.insert(0, order.pop())
    return run


def _transposed_box(lines: Lines, signature: Signature) -> tuple[int, int]:
    """A near-square (height, width) whose rows, and whose columns, fit the packets of a block."""
    lanes, slots = signature.lanes, THREADS * signature.lanes

    def most_rows(width: int, pitch: int) -> int:
        # As Plane::fitting_rows. A last, narrower strip holds at least as many.
        rows = slots // width
        return signature.packets * (
            rows // lanes * lanes if width == pitch and rows >= lanes else rows
        )

    def boxes(widest: int) -> tuple[int, int, int]:
        width = even_part(lines.inner, widest, lanes)
        height = even_part(lines.length, min(most_rows(width, lines.inner), slots), lanes)
        while width > most_rows(height, lines.length):
            height = even_part(lines.length, height - 1, lanes)
        count = ceil_div(lines.length, height) * ceil_div(lines.inner, width)
        # Each row and column that a box cuts off begins and ends in the middle of a sector.
        cuts = height * (width < lines.inner) + width * (height < lines.length)
        return count * (slots + _CUT_COST * cuts), height, width

    _, height, width = min(boxes(slots >> halvings) for halvings in range(6))
    return height, width


def _transposed_boxes(
    lines: Lines, signature: Signature, misalignment: int
) -> tuple[int, Partition]:
    """The halo and the boxes of a transposition: see transpose.cuh."""
    sector = SECTOR_BYTES // signature.precision.size
    rows = _ROWS_WITH_HALO[signature.precision.size]
    widest = tile_capacity(signature) // rows
    aligned = lines.length % sector == 0 and not misalignment
    if aligned or lines.inner < WARP or lines.length < _LEAST_HALO_LINE:
        return 0, partition(lines, 1, *_transposed_box(lines, signature))
    halo, width = sector - 1, even_part(lines.inner, widest, signature.lanes)
    boxes = partition(lines._replace(length=lines.length + halo), 1, rows - sector, width)
    return halo, boxes._replace(length=lines.length)


def _add_transposition(planner: Planner, shape: Shape, x: Region, out: Region) -> bool:
    """Plans a copy through shared memory if the two sides are fastest along different axes."""
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    if 0 in shape or len(axes) < 2 or not all(pick(x.strides, axes)):
        return False
    x_fastest, out_fastest = memory_order(x.strides, axes)[-1], memory_order(out.strides, axes)[-1]
    if x_fastest == out_fastest:
        return False
    columns = _fastest_run(shape, x.strides, [axis for axis in axes if axis != out_fastest])
    rows = _fastest_run(shape, out.strides, [axis for axis in axes if axis not in columns])
    height, width = prod(pick(shape, rows)), prod(pick(shape, columns))
    if height < _LEAST_TRANSPOSED_ROWS or width < _LEAST_TRANSPOSED_COLUMNS:
        return False
    if height * width < _LEAST_TRANSPOSED_PLANE:
        return False
    if prod(shape) < planner.context.device.multiprocessors * LEAST_TRANSPOSED_SHARE:
        return False

    layers = [axis for axis in memory_order(out.strides, axes) if axis not in rows + columns]
    order = layers + rows + columns
    first_row, first_column = len(layers), len(layers) + len(rows)
    turned = [*range(first_row), *range(first_column, len(order)), *range(first_row, first_column)]
    x, out = x.picked(order), out.picked(order)
    signature = BUILT_IN.signature("copy_transposed", out.element)
    lanes = signature.lanes
    # Strides of 1 in every axis let none merge, so each piece fits an index map in either order.
    unmergeable = x._replace(strides=(1,) * len(order))
    for piece in cut(pick(shape, order), planner.context.device.max_cells, [unmergeable]):
        lines = Lines.of(piece, first_row, first_column)
        target = out.picked(turned)
        halo, boxes = _transposed_boxes(lines, signature, target.misalignment)
        planner.launch(
            signature,
            lines.blocks(boxes),
            partition=boxes,
            halo=halo,
            x=x.operand(piece, lanes),
            out=target.operand(piece.picked(turned), lanes),
        )
    return True
