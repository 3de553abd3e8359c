"""Launches of scans: see scan.cuh and look_back.cuh."""

from __future__ import annotations

from collections.abc import Mapping

from ...generated.records import ACCESS_PACKETS, LOOK_BACK_BITS, THREADS, Chain
from ..dtypes import INT64
from ..launch import Address, Fixed
from ..loader import Signature
from ..plan import Planner
from ..shapes import Shape, ceil_div, round_up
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

_WIDEST_STRIP = 64
# Boxes that post into one sector, while others poll it, slow each other down.
_PITCH_BYTES = 64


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
    resident = planner.context.function(signature).resident_blocks()
    for sheaf in sheaves(shape, axes, planner.context.device.max_cells):
        first = sheaf.lines[0]
        length = sum(lines.length for lines in sheaf.lines)
        depth, height, width = _box(first, length, signature, resident)
        bands = sum(ceil_div(lines.length, height) for lines in sheaf.lines)
        nodes = sum(bands >> shift for shift in range(0, 32, LOOK_BACK_BITS))
        ledger: Address | Fixed = Fixed(0)
        pitch = round_up(width, ceil_div(_PITCH_BYTES, signature.state_bytes))
        if bands > 1:
            states = first.outer * ceil_div(first.inner, width) * nodes * pitch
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
            planner.launch(
                signature,
                lines.blocks(boxes),
                partition=boxes,
                runs=runs_for(boxes, signature),
                chain=Chain(0, first_band, bands, nodes, pitch, 1 << LOOK_BACK_BITS),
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

    for widest in range(min(_WIDEST_STRIP, lines.inner), 0, -1):
        width = even_part(lines.inner, widest, lanes)
        height = even_part(lines.length, capacity // width, aligning_rows(width, lanes))
        # Later launches on these lines may add a short band each.
        bands = (
            ceil_div(length, lines.length)
            * ceil_div(lines.length, height)
            * (1 + (length > lines.length))
        )
        if _stretches(bands - 1) * width <= THREADS:
            break
    return 1, height, width


def _stretches(band: int) -> int:
    """As LookBack::stretches. Each of them, in each column, takes one thread."""
    levels = ceil_div(band.bit_length(), LOOK_BACK_BITS)
    return levels + (levels > 2)
