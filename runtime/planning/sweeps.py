"""Chooses how reduce_sweep.cuh cuts long lines into boxes, by a model of each way's time."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from math import gcd, hypot, prod
from typing import NamedTuple

from ...generated.records import THREADS
from ..loader import Signature
from ..shapes import ceil_div, round_up
from .boxes import SECTOR_BYTES, Lines, aligning_rows, even_part

# A slot adds at most this many chunks one after another, which bounds rounding in long sums.
_MOST_STEPS = 127
_DEPTHS = (1, 2, 4, 8, 16)
_WAVES = (0.25, 0.5, 1, 2, 3, 4, 8)
_HALVINGS = 6
_MERGES_PER_SLOT = 4
# A band's states take up at most this share of its cells' bytes.
_SCRATCH_SHARE = 32
# Bands that lie a multiple of the number of memory stacks apart crowd into the same ones.
_STACK_FACTORS = 3 * 5
# Times are in units of one block's step when memory is the limit and each multiprocessor has one.
_STEP_LATENCY = 1.8
_BLOCK_OVERHEAD = 5.0
_LEVEL_TIME = 5.0


class Sweep(NamedTuple):
    time: float
    depth: int
    height: int
    width: int
    # Of the plane that moves down the box.
    rows: int


class _Plane(NamedTuple):
    depth: int
    width: int
    rows: int


def best_sweep(
    lines: Lines, signature: Signature, resident: int, multiprocessors: int, layered: bool
) -> Sweep:
    """`layered` allows a box to hold several layers."""
    return min(
        sweep
        for depth in (_DEPTHS if layered else (1,))
        for plane in _planes(lines, signature, depth)
        for sweep in _bandings(lines, signature, plane, resident, multiprocessors)
    )


def fan_in(bands: int, rows: int) -> int:
    """The least fan-in, in whole planes of `rows` states, for a tree of the fewest levels."""
    levels = max(_levels(bands, rows), 1)
    return next(n for n in itertools.count(rows, rows) if n > 1 and n**levels >= bands)


def _levels(bands: int, rows: int) -> int:
    return next(n for n in itertools.count() if (_MERGES_PER_SLOT * rows) ** n >= bands)


def _planes(lines: Lines, signature: Signature, depth: int) -> Iterator[_Plane]:
    lanes, slots = signature.lanes, THREADS // depth * signature.lanes
    if depth > lines.outer or (depth > 1 and lines.inner > slots):
        return
    for width in {even_part(lines.inner, slots >> n, lanes) for n in range(_HALVINGS)}:
        if depth == 1 or width == lines.inner:
            unit = aligning_rows(width, lanes) if width == lines.inner else 1
            unit = unit if unit * width <= slots else 1
            needed = round_up(ceil_div(lines.length, signature.packets), unit)
            yield _Plane(depth, width, min(slots // width // unit * unit, needed))


def _bandings(
    lines: Lines, signature: Signature, plane: _Plane, resident: int, multiprocessors: int
) -> Iterator[Sweep]:
    (depth, width, rows), cell_bytes = plane, signature.precision.size
    step_rows = rows * signature.packets
    steps = ceil_div(lines.length, step_rows)
    sheets = ceil_div(lines.outer, depth) * ceil_div(lines.inner, width)
    # How much of a full step's data a step moves. A strip's edges cost part of a sector each.
    load = prod(lines) / (sheets * steps * THREADS * signature.lanes * signature.packets)
    load *= 1 + (width < lines.inner) * SECTOR_BYTES / (width * cell_bytes)

    state_rows = signature.state_bytes / cell_bytes
    least = ceil_div(int(_SCRATCH_SHARE * state_rows), step_rows)
    counts = {1, *(max(int(resident * waves) // sheets, 1) for waves in _WAVES)}
    for wanted in {min(max(ceil_div(steps, count), least), _MOST_STEPS) for count in counts}:
        per_band = min(_uncrowded(wanted), steps)
        bands = ceil_div(steps, per_band)
        if depth > 1 and bands > 1:
            continue
        # Each band writes its states, and another block reads them.
        traffic = load * (1 + (bands > 1) * 2 * state_rows / (per_band * step_rows))
        full, rest = divmod(sheets * bands, resident)
        time = _levels(bands, rows) * _LEVEL_TIME + sum(
            waves * _wave_time(blocks / multiprocessors, per_band, traffic)
            for waves, blocks in ((full, resident), (rest > 0, rest))
        )
        yield Sweep(time, depth, per_band * step_rows, width, rows)


def _uncrowded(steps: int) -> int:
    long_band = steps > _STACK_FACTORS
    return next(n for n in itertools.count(steps) if not long_band or gcd(n, _STACK_FACTORS) == 1)


def _wave_time(blocks_each: float, steps: int, load: float) -> float:
    """A smooth maximum of the time that the memory needs and the time that one block needs."""
    return hypot(blocks_each * steps * load, steps * _STEP_LATENCY + _BLOCK_OVERHEAD)
