"""Launches of csr_lines.cuh and csr_product.cuh. `given` holds a schedule's arrays by name."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from ...generated import records
from ...generated.records import PACKET_BYTES, QUAD, THREADS, WARP, RowSpans, RowStrips
from ..devices.base import Block, Device
from ..dtypes import ElementType
from ..launch import Address, Fixed
from ..loader import BUILT_IN, Signature
from ..plan import Planner
from ..shapes import ceil_div, power_below, round_up
from .matrices import (
    Outcome,
    add_compact_copy,
    add_outcome,
    has_packets,
    launch_limit,
    spare_bytes,
)
from .regions import Region, Uniform
from .tiling import add_parts, tiling_of

_MOST_THREADS, _NARROW_THREADS = 1024, 128
# The first-level cache shares its memory with this, and needs some for the loads in flight.
_MOST_HELD_BYTES = 195 << 10
# A block holds the vector only if this share of it fits.
_LEAST_HELD_SHARE = 4
_LEAST_WIDE_TEAM = 8
_LEAST_SHARE = 32


class RowWork(NamedTuple):
    """A matrix's shape, and the sizes of its schedule by spans."""

    rows: int
    columns: int
    spans: RowSpans
    seams: int


class StripWork(NamedTuple):
    """The sizes of a matrix and of its schedule by segments."""

    columns: int
    entries: int
    segments: int
    seams: int
    slots: int


def _addresses(given: Mapping[str, Region], *names: str) -> dict[str, Address | Fixed]:
    return {name: given[name].address if name in given else Fixed(0) for name in names}


def add_row_reduction(
    planner: Planner, combiner: str, work: RowWork, given: Mapping[str, Region], outcome: Outcome
) -> None:
    signature = BUILT_IN.signature(f"reduce_rows_{combiner}", outcome.out.element)
    _add_spans(planner, signature, Block(), combiner, work, given, outcome)


def block_warps(device: Device, spans: RowSpans) -> int:
    """Of a product with a vector, which has one block for each multiprocessor."""
    return max(ceil_div(spans.warps, device.multiprocessors), THREADS // WARP)


def held_cells(device: Device, columns: int, element: ElementType) -> int:
    """How much of the vector a block can keep in shared memory."""
    size = min(columns * element.size, device.shared_bytes, _MOST_HELD_BYTES)
    return size // PACKET_BYTES * PACKET_BYTES // element.size


def add_times_vector(
    planner: Planner, work: RowWork, given: Mapping[str, Region], outcome: Outcome
) -> None:
    x, device, spans = given["x"].picked([0]), planner.context.device, work.spans
    if not has_packets(x):
        x = add_compact_copy(planner, (work.columns,), x)
    warps, held = block_warps(device, spans), held_cells(device, work.columns, x.element)
    is_worth_it = warps * spans.length >= work.columns and held * _LEAST_HELD_SHARE >= work.columns
    held *= spans.banded or is_worth_it
    signature = BUILT_IN.signature("multiply_vector", x.element)
    block = Block(warps * WARP, held * x.element.size)
    vector = {"x": x.address, "held": held} | _addresses(given, "indices", "windows")
    _add_spans(planner, signature, block, "sum", work, given, outcome, **vector)


def _add_spans(
    planner: Planner,
    signature: Signature,
    block: Block,
    combiner: str,
    work: RowWork,
    given: Mapping[str, Region],
    outcome: Outcome,
    **arguments: Any,
) -> None:
    """A row with no values counts as 0."""
    join, spans = BUILT_IN.signature(f"join_rows_{combiner}", signature.precision), work.spans
    if "rows" in given and not outcome.accumulate:
        add_outcome(planner, (work.rows, 1), Uniform(0.0), outcome)
    slots = planner.scratch_bytes(2 * spans.warps * join.state_bytes)
    arguments |= _addresses(given, "ends", "first_ranks", "rows", "values") | outcome.arguments()
    blocks = ceil_div(spans.warps * WARP, block.threads)
    planner.launch(signature, blocks, block, spans=spans, slots=slots, **arguments)
    _add_join(planner, join, work.seams, 1, given, slots, outcome)


def add_times_matrix(
    planner: Planner, work: StripWork, width: int, given: Mapping[str, Region], outcome: Outcome
) -> None:
    x, device = given["x"], planner.context.device
    narrow, wide = (BUILT_IN.signature(f"multiply_{one}", x.element) for one in ("narrow", "wide"))
    lanes = narrow.lanes
    if not has_packets(x) or width % lanes or not 0 <= x.strides[0] * x.element.size < 2**32:
        x = add_compact_copy(planner, (work.columns, width), x, lanes)
    packets = ceil_div(width, lanes)
    if packets * PACKET_BYTES >= 2**32:
        raise ValueError(f"{planner.operation}: a dense row of 4 GiB is past the limit")
    signature = wide if packets >= _LEAST_WIDE_TEAM * wide.packets else narrow
    fitting = power_below(packets // signature.packets)
    team = min(fitting, _widest_team(work)) if signature is wide else packets
    strips = ceil_div(packets, team * signature.packets)
    # One block at a time on each multiprocessor, so that its cache serves one strip.
    most = (_MOST_THREADS if signature is wide else _NARROW_THREADS) // team
    waves = ceil_div(ceil_div(work.segments, most) * strips, device.multiprocessors)
    bands = max(waves * device.multiprocessors // strips, ceil_div(work.segments, most))
    band_segments = max(ceil_div(work.segments, bands), WARP // team)
    bands = ceil_div(work.segments, band_segments)
    slots = planner.scratch(x.element.compute, work.slots * width) if work.slots else None
    row_bytes = x.strides[0] * x.element.size
    planner.launch(
        signature,
        bands * strips,
        Block(round_up(band_segments * team, WARP)),
        strips=RowStrips(
            (work.entries - 1) // QUAD * QUAD,
            work.segments,
            bands,
            band_segments,
            team,
            width,
            row_bytes,
        ),
        x=x.address,
        slots=slots or Fixed(0),
        **_addresses(given, "bounds", "targets", "indices", "values"),
        **outcome.arguments(),
    )
    if slots:
        join = BUILT_IN.signature("join_rows_sum", x.element)
        _add_join(planner, join, work.seams, width, given, slots, outcome)


def _widest_team(work: StripWork) -> int:
    """Whole warps keep in step best, but halves give a block the rows to share what it reads."""
    uses_of_a_row = work.entries * (_MOST_THREADS // WARP) / (work.segments * work.columns)
    return WARP if uses_of_a_row >= 2 else WARP // 2


def _add_join(
    planner: Planner,
    signature: Signature,
    count: int,
    columns: int,
    given: Mapping[str, Region],
    slots: Address,
    outcome: Outcome,
) -> None:
    if count:
        blocks = launch_limit(planner, ceil_div(count * columns * WARP, THREADS))
        arguments = {"seams": given["seams"].address, "slots": slots} | outcome.arguments()
        planner.launch(signature, blocks, count=count, columns=columns, **arguments)


def add_sparse_gram(
    planner: Planner, size: int, entries: int, given: Mapping[str, Region], outcome: Outcome
) -> None:
    element = outcome.out.element
    signature = BUILT_IN.signature("multiply_sparse", element)
    warps = planner.context.function(signature).resident_blocks() * THREADS // WARP
    most = min(
        spare_bytes(planner.context) // (size * size * element.compute.size),
        entries // (size * _LEAST_SHARE),
    )
    shares = max(min(ceil_div(2 * warps, size), most), 1)
    parts = planner.scratch(element.compute, shares * size * size)
    blocks = launch_limit(planner, ceil_div(size * shares * WARP, THREADS))
    planner.launch(
        signature, blocks, size=size, shares=shares, parts=parts, **_addresses(given, *given)
    )
    tiling = tiling_of(size, size, shares)._replace(cover=records.COVER_DIAGONAL)
    add_parts(planner, tiling, parts, outcome.arguments())
