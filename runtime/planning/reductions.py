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
_MOST_SHORT_ROWS = 40
_LEAST_LAYERS = 4


def add_reduction(
    planner: Planner,
    kernels: Sequence[Signature],
    shape: Shape,
    axes: Axes,
    inputs: Mapping[str, Source],
    out: Region,
    finish: Finish,
) -> None:
    """`out` is laid over the same axes as the inputs. Its strides along the lines are not used."""
    (sweep, tile, short), order = kernels, axes.order
    inputs = {
        name: mappable(planner, shape, order, one).picked(order) for name, one in inputs.items()
    }
    out = out.picked(axes.outer + axes.inner)
    for sheaf in sheaves(shape, axes, planner.context.device.max_cells):
        lines = sheaf.lines[0]
        common = {"finish": finish, "out": out.operand(sheaf.kept)}
        layer = lines.length * lines.inner
        if len(sheaf.pieces) > 1:
            _add_sweeps(planner, sweep, sheaf, inputs, common)
        elif layer <= _SMALL_LAYER or (lines.length <= _MOST_SHORT_ROWS and lines.inner >= WARP):
            _add_short(planner, short, sheaf, inputs, out, finish)
        elif layer * _LEAST_LAYERS <= tile_capacity(tile):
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
    out: Region,
    finish: Finish,
) -> None:
    (piece,), (lines,) = sheaf.pieces, sheaf.lines
    operands, packed = _operands(inputs, piece, signature)
    results = out.operand(sheaf.kept, signature.lanes)
    blocks, cells = flat_range(sheaf.kept.size, signature.lanes, results)
    planner.launch(
        signature,
        blocks,
        cells=cells._replace(packed=packed and lines.inner % signature.lanes == 0),
        lines=ShortLines(lines.length, lines.inner, divisor(lines.inner)),
        finish=finish,
        out=results,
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
