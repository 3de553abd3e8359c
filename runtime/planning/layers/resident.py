"""How a block holds a matrix in its registers: resident_matrix.cuh and resident_tiles.cuh."""

from __future__ import annotations

from typing import NamedTuple

from ....generated.records import (
    PACKET_BYTES,
    RESIDENT_BYTES,
    RESIDENT_PACKETS,
    THREADS,
    TILE_OUTPUTS,
    TILE_STRIDE,
    TILE_VECTORS,
    WARP,
    Slicing,
    TileGrid,
)
from ...dtypes import ElementType
from ...shapes import ceil_div, power_above, round_up

# Nanoseconds to multiply a block's whole room for weights by one vector. In tiles it is by eight,
# for each size of a weight, and there is a cost to start.
ROW_COST, TILE_COSTS, TILES_START = 230, {2: 800, 8: 380}, 200
_QUAD = _QUARTERS = 4
# More threads on an output than it needs cost more in shuffles than they save.
_USUAL_SLICES = 4
_WARPS = THREADS // WARP
_BANKS_BYTES = 128


class Residence(NamedTuple):
    """`cost` is the nanoseconds for `rows` vectors at a time. A sum comes in `parts`."""

    layout: Slicing | TileGrid
    cost: float
    rows: int = 1
    parts: int = 1
    start: float = 0

    def time(self, vectors: int) -> float:
        return self.start + ceil_div(vectors, self.rows) * self.cost


def in_slices(outputs: int, inputs: int, element: ElementType) -> Residence | None:
    quads = outputs // _QUAD
    per_quarter = RESIDENT_PACKETS // _QUARTERS * PACKET_BYTES // element.compute.size
    needed = power_above(ceil_div(inputs, _QUARTERS * per_quarter))
    if needed > WARP or needed * quads > THREADS:
        return None
    slices, quarters = needed, _QUARTERS
    if needed <= _USUAL_SLICES <= THREADS // quads:
        slices = _USUAL_SLICES
        quarters = power_above(ceil_div(inputs, slices * per_quarter))
    share = (quarters + 1) / (_QUARTERS + 1) * ceil_div(2 * quads * slices, THREADS) / 2
    pitch = quarters * slices * per_quarter
    return Residence(Slicing(outputs, slices.bit_length() - 1, quarters, pitch), ROW_COST * share)


def in_tiles(outputs: int, inputs: int, element: ElementType, most_parts: int) -> Residence | None:
    size = element.compute.size
    depth, high = _QUAD * PACKET_BYTES // size, power_above(ceil_div(outputs, TILE_OUTPUTS))
    room = RESIDENT_BYTES * WARP // (TILE_OUTPUTS * depth * element.size)
    down, parts = ceil_div(high, _WARPS), min(ceil_div(_WARPS, high), most_parts)
    steps = round_up(ceil_div(inputs, parts * depth), TILE_STRIDE)
    # Those that come in parts are the forward pass's, which takes fewer tiles abreast.
    if down * steps > room or (most_parts > 1 and down * element.size > 8):
        return None
    # Two vectors' packets are read at a time, from different halves of the banks.
    pitch = parts * steps * depth + _BANKS_BYTES // 2 // size
    grid = TileGrid(outputs, down.bit_length() - 1, parts.bit_length() - 1, steps, pitch)
    cost = TILE_COSTS[element.size] * down * steps / room
    return Residence(grid, cost, TILE_VECTORS, parts, TILES_START)
