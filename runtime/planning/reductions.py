"""Launches of reductions: reduce_tile.cuh for short lines and reduce_sweep.cuh for long ones."""

from __future__ import annotations

from collections.abc import Mapping

from ...generated.records import ACCESS_PACKETS, THREADS, WARP, Chain, Finish
from ..context import TICKETS
from ..launch import Address, Fixed, Operand
from ..loader import Signature
from ..plan import Planner
from ..shapes import Shape, ceil_div, round_up
from .boxes import (
    Axes,
    Lines,
    Sheaf,
    aligning_rows,
    even_part,
    partition,
    runs_for,
    sheaves,
    stacked_depth,
    tile_capacity,
)
from .copies import mappable
from .regions import Piece, Region, Source

# A slot adds at most this many chunks one after another, which bounds rounding in long sums.
_MOST_STEPS = 128
# The costs below are in steps of the sweep, with every block that fits resident.
_BLOCK_COST = 1.0
_TREE_COST = 1.0
_SPARSE_WAVE_COST = 0.3
_MERGES_PER_SLOT = 8


def add_reduction(
    planner: Planner,
    tile: Signature,
    sweep: Signature,
    shape: Shape,
    axes: Axes,
    inputs: Mapping[str, Source],
    out: Region,
    finish: Finish,
) -> None:
    """`out` is laid over the same axes as the inputs. Its strides along the lines are not used."""
    order = axes.order
    inputs = {
        name: mappable(planner, shape, order, one).picked(order) for name, one in inputs.items()
    }
    out = out.picked(axes.outer + axes.inner)
    for sheaf in sheaves(shape, axes, planner.context.device.max_cells):
        lines = sheaf.lines[0]
        common = {"finish": finish, "out": out.operand(sheaf.kept)}
        if len(sheaf.pieces) == 1 and 2 * lines.length * lines.inner <= tile_capacity(tile):
            _add_tiles(planner, tile, sheaf, inputs, common)
        else:
            _add_sweeps(planner, sweep, sheaf, inputs, common)


def _operands(
    inputs: Mapping[str, Source], piece: Piece, signature: Signature
) -> tuple[dict[str, Operand], bool]:
    operands = {name: region.operand(piece, signature.lanes) for name, region in inputs.items()}
    return operands, any(operand.map.access == ACCESS_PACKETS for operand in operands.values())


def _add_tiles(
    planner: Planner,
    signature: Signature,
    sheaf: Sheaf,
    inputs: Mapping[str, Source],
    common: Mapping[str, object],
) -> None:
    (piece,), (lines,) = sheaf.pieces, sheaf.lines
    operands, packed = _operands(inputs, piece, signature)
    depth = stacked_depth(lines, signature, planner.context.function(signature).resident_blocks)
    boxes = partition(lines, depth, lines.length, lines.inner, packed)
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
    width, rows = _slot_layout(first, signature)
    sheets = first.outer * ceil_div(first.inner, width)
    step_rows = rows * signature.packets
    resident = planner.context.function(signature).resident_blocks
    height = step_rows * _steps_per_band(sheets, ceil_div(first.length, step_rows), resident)

    bands = sum(ceil_div(lines.length, height) for lines in sheaf.lines)
    fan_in = _MERGES_PER_SLOT * rows
    nodes, level = bands, bands
    while level > 1:
        level = ceil_div(level, fan_in)
        nodes += level
    if sheets * (nodes - bands) > TICKETS:
        raise ValueError(f"{signature.symbol}: these lines need more than {TICKETS} partial sums")
    partials: Address | Fixed = Fixed(0)
    tickets = Fixed(0)
    if bands > 1:
        partials = planner.scratch_bytes(sheets * nodes * width * signature.state_bytes)
        tickets = Fixed(planner.context.tickets.address)

    first_row = first_band = 0
    for piece, lines in zip(sheaf.pieces, sheaf.lines, strict=True):
        operands, packed = _operands(inputs, piece, signature)
        boxes = partition(lines, 1, min(height, lines.length), width, packed)
        planner.launch(
            signature,
            lines.blocks(boxes),
            partition=boxes,
            sweep_rows=rows,
            chain=Chain(first_row, first_band, bands, nodes, fan_in),
            partials=partials,
            tickets=tickets,
            **operands,
            **common,
        )
        first_row += lines.length
        first_band += boxes.bands


def _slot_layout(lines: Lines, signature: Signature) -> tuple[int, int]:
    """The (width, rows) to lay a block's slots over: the narrowest that keeps them busy."""
    lanes, packets = signature.lanes, signature.packets
    slots = THREADS * lanes

    def layout(most_width: int) -> tuple[float, int, int]:
        width = even_part(lines.inner, most_width, lanes)
        unit = aligning_rows(width, lanes) if width == lines.inner else 1
        unit = unit if unit * width <= slots else 1
        needed = round_up(ceil_div(lines.length, packets), unit)
        rows = min(slots // width // unit * unit, needed)
        steps = ceil_div(lines.inner, width) * ceil_div(lines.length, rows * packets)
        return steps, width, rows

    layouts = [layout(WARP * lanes << doublings) for doublings in range(4)]
    fewest = min(steps for steps, _, _ in layouts)
    return next((width, rows) for steps, width, rows in layouts if steps <= 1.15 * fewest)


def _steps_per_band(sheets: int, steps: int, resident: int) -> int:
    """Cuts lines into bands so that the blocks come in full waves."""

    def cost(per_band: int) -> float:
        bands = ceil_div(steps, per_band)
        full, rest = divmod(sheets * bands, resident)
        waves = full + (max(rest / resident, _SPARSE_WAVE_COST) if rest else 0)
        return waves * (per_band + _BLOCK_COST) + (bands > 1) * _TREE_COST

    choices = {1, *(max(resident * waves // sheets, 1) for waves in range(1, 9))}
    return min(sorted({min(ceil_div(steps, bands), _MOST_STEPS) for bands in choices}), key=cost)
