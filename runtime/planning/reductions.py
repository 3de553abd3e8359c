"""Launches of reductions: reduce_tile.cuh for short lines and reduce_sweep.cuh for long ones."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import hypot, prod

from ...generated.records import ACCESS_PACKETS, THREADS, WARP, Chain, Finish, ShortLines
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
    tile_capacity,
    whole_lines,
)
from .cellwise import flat_range
from .copies import mappable
from .regions import Piece, Region, Source, divisor

# A slot adds at most this many chunks one after another, which bounds rounding in long sums.
_MOST_STEPS = 128
# Threads that each read their own lines still coalesce if layers are small or rows are wide.
_SMALL_LAYER = 7
_MOST_SHORT_ROWS = 40
_LEAST_LAYERS = 4
# Times are in units of one block's step when memory is the limit and each multiprocessor has one.
_STEP_LATENCY = 1.2
_BLOCK_OVERHEAD = 5.0
_TREE_TIME = 10.0
_DEPTHS = (1, 2, 4, 8)
_MERGES_PER_SLOT = 4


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
    resident = planner.context.function(signature).resident_blocks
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
    resident = planner.context.function(signature).resident_blocks
    depths = _DEPTHS if len(sheaf.pieces) == 1 else (1,)
    sweeps = _sweeps(first, signature, depths, resident, planner.context.device.multiprocessors)
    _, depth, height, width, rows = min(sweeps)
    sheets = ceil_div(first.outer, depth) * ceil_div(first.inner, width)

    bands = sum(ceil_div(lines.length, height) for lines in sheaf.lines)
    fan_in = _fan_in(bands, rows)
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
        boxes = partition(lines, depth, min(height, lines.length), width, packed)
        planner.launch(
            signature,
            lines.blocks(boxes),
            partition=boxes,
            sweep_rows=rows,
            chain=Chain(first_row, first_band, bands, nodes, width, fan_in),
            partials=partials,
            tickets=tickets,
            **operands,
            **common,
        )
        first_row += lines.length
        first_band += boxes.bands


def _sweeps(
    lines: Lines, signature: Signature, depths: Iterable[int], resident: int, multiprocessors: int
) -> Iterator[tuple[float, int, int, int, int]]:
    """Ways to sweep, as (estimated time, depth, height, width, rows in the plane)."""
    lanes, packets = signature.lanes, signature.packets
    for depth in depths:
        slots = THREADS // depth * lanes
        if depth > lines.outer or (depth > 1 and lines.inner > slots):
            return
        widths = {
            even_part(lines.inner, most, lanes)
            for most in (slots, slots // 2, slots // 4, slots // 8)
        }
        for width in widths if depth == 1 else (lines.inner,):
            unit = aligning_rows(width, lanes) if width == lines.inner else 1
            unit = unit if unit * width <= slots else 1
            rows = min(
                slots // width // unit * unit, round_up(ceil_div(lines.length, packets), unit)
            )
            steps = ceil_div(lines.length, rows * packets)
            sheets = ceil_div(lines.outer, depth) * ceil_div(lines.inner, width)
            # How much of a full step's data a step moves.
            load = prod(lines) / (sheets * steps * THREADS * lanes * packets)
            choices = {
                1,
                *(max(resident * waves // sheets, 1) for waves in (1, 2, 3, 4, 8) if depth == 1),
            }
            for per_band in {min(ceil_div(steps, bands), _MOST_STEPS) for bands in choices}:
                bands = ceil_div(steps, per_band)
                if depth == 1 or bands == 1:
                    full, rest = divmod(sheets * bands, resident)
                    waves = [(full, resident), (rest > 0, rest)]
                    time = sum(
                        n * _wave_time(blocks / multiprocessors, per_band, load)
                        for n, blocks in waves
                    )
                    yield (
                        time + (bands > 1) * _TREE_TIME,
                        depth,
                        per_band * rows * packets,
                        width,
                        rows,
                    )


def _fan_in(bands: int, rows: int) -> int:
    """The least fan-in, in whole planes of `rows` states, for a tree of the fewest levels."""
    levels = next(n for n in itertools.count(1) if (_MERGES_PER_SLOT * rows) ** n >= bands)
    return next(n for n in itertools.count(rows, rows) if n > 1 and n**levels >= bands)


def _wave_time(blocks_each: float, steps: int, load: float) -> float:
    """A smooth maximum of the time that the memory needs and the time that one block needs."""
    return hypot(blocks_each * steps * load, steps * _STEP_LATENCY + _BLOCK_OVERHEAD)
