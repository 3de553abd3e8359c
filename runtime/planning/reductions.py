"""Launches of reductions: reduce_short.cuh, reduce_tile.cuh or reduce_sweep.cuh, by length."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ...generated.records import ACCESS_PACKETS, WARP, Chain, Finish, ShortLines
from ..launch import Address, Fixed, Operand
from ..loader import Signature
from ..plan import Planner
from ..shapes import Shape, ceil_div
from .boxes import (
    Axes,
    Sheaf,
    partition,
    runs_for,
    sheaves,
    tile_capacity,
    whole_lines,
)
from .cellwise import flat_range
from .copies import mappable
from .regions import Piece, Region, Source, divisor
from .sweeps import best_sweep, fan_in

# Threads that each read their own lines still coalesce if layers are small or rows are wide.
_SMALL_LAYER = 7
# A sweep pays more for merging large states.
_MOST_SHORT_ROWS, _MOST_SHORT_ROWS_OF_LARGE_STATES = 40, 64
# In a tile. It costs more instructions than a sweep, which matters for long rows of 16 bits.
_LEAST_LAYERS, _LEAST_NARROW_ROWS = 4, 7


def add_reduction(
    planner: Planner,
    kernels: Sequence[Signature],
    shape: Shape,
    axes: Axes,
    inputs: Mapping[str, Source],
    out: Region | Mapping[str, Source],
    finish: Finish,
) -> None:
    """`out`, or each of several, is laid over the inputs' axes, with any strides along the lines.

    The first of `kernels` is a sweep, which can stand in for the other two.
    """
    sweep, order = kernels[0], axes.order
    tile, short = (
        next((one for one in kernels if one.kernel.endswith(end)), None)
        for end in ("_tile", "_short")
    )
    inputs = {
        name: mappable(planner, shape, order, one).picked(order) for name, one in inputs.items()
    }
    outs = {"out": out} if isinstance(out, Region) else out
    outs = {name: one.picked(axes.outer + axes.inner) for name, one in outs.items()}
    has_large_state = sweep.state_bytes > 2 * sweep.precision.compute.size
    most_short = _MOST_SHORT_ROWS_OF_LARGE_STATES if has_large_state else _MOST_SHORT_ROWS
    for sheaf in sheaves(shape, axes, planner.context.device.max_cells):
        lines, is_whole = sheaf.lines[0], len(sheaf.pieces) == 1
        common = {"finish": finish, **{name: one.operand(sheaf.kept) for name, one in outs.items()}}
        layer = lines.length * lines.inner
        is_short = layer <= _SMALL_LAYER or (lines.length <= most_short and lines.inner >= WARP)
        is_narrow_row = lines.inner == 1 and sweep.precision.size == 2
        layers = _LEAST_NARROW_ROWS if is_narrow_row else _LEAST_LAYERS
        if is_whole and short and is_short:
            _add_short(planner, short, sheaf, inputs, outs, finish)
        elif is_whole and tile and layer * layers <= tile_capacity(tile):
            _add_tiles(planner, tile, sheaf, inputs, common)
        else:
            _add_sweeps(planner, sweep, sheaf, inputs, common)


def _operands(
    inputs: Mapping[str, Source], piece: Piece, signature: Signature
) -> tuple[dict[str, Operand], bool]:
    operands = {name: region.operand(piece, signature.lanes) for name, region in inputs.items()}
    return operands, any(operand.map.access == ACCESS_PACKETS for operand in operands.values())


def _add_short(
    planner: Planner,
    signature: Signature,
    sheaf: Sheaf,
    inputs: Mapping[str, Source],
    outs: Mapping[str, Source],
    finish: Finish,
) -> None:
    (piece,), (lines,) = sheaf.pieces, sheaf.lines
    operands, packed = _operands(inputs, piece, signature)
    results = {name: one.operand(sheaf.kept, signature.lanes) for name, one in outs.items()}
    blocks, cells = flat_range(sheaf.kept.size, signature.lanes, next(iter(results.values())))
    planner.launch(
        signature,
        blocks,
        cells=cells._replace(packed=packed and lines.inner % signature.lanes == 0),
        lines=ShortLines(lines.length, lines.inner, divisor(lines.inner)),
        finish=finish,
        **results,
        **operands,
    )


def _add_tiles(
    planner: Planner,
    signature: Signature,
    sheaf: Sheaf,
    inputs: Mapping[str, Source],
    common: Mapping[str, object],
) -> None:
    (piece,), (lines,) = sheaf.pieces, sheaf.lines
    operands, packed = _operands(inputs, piece, signature)
    resident = planner.context.function(signature).resident_blocks()
    depth, width = whole_lines(lines, signature, resident)
    boxes = partition(lines, depth, lines.length, width, packed)
    runs = runs_for(boxes, signature)
    planner.launch(signature, lines.blocks(boxes), partition=boxes, runs=runs, **operands, **common)


def _add_sweeps(
    planner: Planner,
    signature: Signature,
    sheaf: Sheaf,
    inputs: Mapping[str, Source],
    common: Mapping[str, object],
) -> None:
    first = sheaf.lines[0]
    resident = planner.context.function(signature).resident_blocks()
    multiprocessors, layered = planner.context.device.multiprocessors, len(sheaf.pieces) == 1
    _, depth, height, width, rows = best_sweep(first, signature, resident, multiprocessors, layered)
    sheets = ceil_div(first.outer, depth) * ceil_div(first.inner, width)

    bands = sum(ceil_div(lines.length, height) for lines in sheaf.lines)
    children = fan_in(bands, rows)
    nodes, level = bands, bands
    while level > 1:
        level = ceil_div(level, children)
        nodes += level
    partials: Address | Fixed = Fixed(0)
    tickets: Address | Fixed = Fixed(0)
    if bands > 1:
        partials = planner.scratch_bytes(sheets * nodes * width * signature.state_bytes)
        tickets = planner.tickets(sheets * (nodes - bands))

    first_row = first_band = 0
    for piece, lines in zip(sheaf.pieces, sheaf.lines, strict=True):
        operands, packed = _operands(inputs, piece, signature)
        boxes = partition(lines, depth, min(height, lines.length), width, packed)
        planner.launch(
            signature,
            lines.blocks(boxes),
            partition=boxes,
            sweep_rows=rows,
            chain=Chain(first_row, first_band, bands, nodes, width, children),
            partials=partials,
            tickets=tickets,
            **operands,
            **common,
        )
        first_row += lines.length
        first_band += boxes.bands
