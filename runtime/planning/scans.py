"""Launches of scans: see scan.cuh and look_back.cuh."""

from __future__ import annotations

from collections.abc import Mapping

from ...generated.records import ACCESS_PACKETS, LOOK_BACK_BITS, LOOK_BACK_STATES, Chain
from ..dtypes import INT64
from ..launch import Address, Fixed
from ..loader import Signature
from ..plan import Planner
from ..shapes import Shape, ceil_div
from .boxes import (
    LINE_BYTES,
    Axes,
    Lines,
    aligning_rows,
    even_part,
    partition,
    runs_for,
    sheaves,
    tile_capacity,
    whole_lines,
)
from .copies import add_fill, mappable
from .regions import Region, Source

_STRIP_BYTES = 256
_WIDEST_FLAT = 128
_WIDEST_STRIP = 64
_MOST_PROMPT_BANDS = 1 << 2 * LOOK_BACK_BITS
_LAG_PER_MULTIPROCESSOR = 2


def add_scan(
    planner: Planner,
    signature: Signature,
    shape: Shape,
    axes: Axes,
    inputs: Mapping[str, Source],
    out: Region,
) -> None:
    order = axes.order
    regions = {
        name: mappable(planner, shape, order, one).picked(order) for name, one in inputs.items()
    }
    regions["out"] = out.picked(order)
    resident = planner.context.function(signature).resident_blocks
    for sheaf in sheaves(shape, axes, planner.context.device.max_cells):
        first = sheaf.lines[0]
        length = sum(lines.length for lines in sheaf.lines)
        depth, height, width = _box(first, length, signature, resident)
        bands = sum(ceil_div(lines.length, height) for lines in sheaf.lines)
        nodes = sum(bands >> shift for shift in range(0, 32, LOOK_BACK_BITS))
        ledger: Address | Fixed = Fixed(0)
        if bands > 1:
            states = first.outer * ceil_div(first.inner, width) * nodes * width
            words = ceil_div(states * signature.state_bytes, INT64.size)
            ledger = planner.scratch(INT64, words)
            add_fill(planner, ledger, words, -1)

        first_band = 0
        for piece, lines in zip(sheaf.pieces, sheaf.lines, strict=True):
            operands = {
                name: region.operand(piece, signature.lanes) for name, region in regions.items()
            }
            packed = operands["out"].map.access == ACCESS_PACKETS
            boxes = partition(lines, depth, min(height, lines.length), width, packed)
            blocks = lines.blocks(boxes)
            lag = 0
            if bands > _MOST_PROMPT_BANDS and blocks > resident:
                lag = min(_LAG_PER_MULTIPROCESSOR * planner.context.device.multiprocessors, blocks)
            planner.launch(
                signature,
                blocks + lag,
                lag=lag,
                partition=boxes,
                runs=runs_for(boxes, signature),
                chain=Chain(0, first_band, bands, nodes, 1 << LOOK_BACK_BITS),
                ledger=ledger,
                **operands,
            )
            first_band += boxes.bands


def _box(lines: Lines, length: int, signature: Signature, resident: int) -> tuple[int, int, int]:
    """A tile's (depth, height, width). `length` is that of the lines over all their launches."""
    capacity, lanes = tile_capacity(signature), signature.lanes
    cell_bytes = signature.precision.size
    if length == lines.length and length * min(lines.inner, LINE_BYTES // cell_bytes) <= capacity:
        depth, width = whole_lines(lines, signature, resident)
        return depth, length, width

    width = lines.inner
    if width > _WIDEST_FLAT or _levels(length, capacity // width) * width > LOOK_BACK_STATES:
        widest = min(_STRIP_BYTES // cell_bytes, _WIDEST_STRIP)
        widest = min(widest, LOOK_BACK_STATES // _levels(length, capacity // widest))
        width = even_part(lines.inner, widest, lanes)
    return 1, even_part(lines.length, capacity // width, aligning_rows(width, lanes)), width


def _levels(length: int, height: int) -> int:
    """At least the height of the look-back tree."""
    return ceil_div((2 * ceil_div(length, height)).bit_length(), LOOK_BACK_BITS)
