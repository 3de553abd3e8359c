"""Launches of the persistent LSTM: how blocks share the recurrent weights and the samples."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any, NamedTuple

from ....generated.records import (
    LINK_CLUSTER,
    LINK_GRID,
    LINK_NONE,
    MOST_BLOCK_UNITS,
    MOST_WARP_UNITS,
    PACKET_BYTES,
    THREADS,
    WARP,
    WARP_STATE_BYTES,
    Crews,
)
from ...context import Context
from ...devices.base import Block
from ...dtypes import ElementType
from ...launch import Fixed
from ...loader import BUILT_IN, Signature
from ...plan import Planner
from ...shapes import ceil_div, power_above
from ..copies import add_fill
from ..matrices import matrix_arguments
from ..products import DECLARED_BYTES
from .resident import in_slices, in_tiles
from .tensors import Tensor

GATES = 4
# The widths that each kernel of lstm_warp.cuh has room for.
WIDTHS = {"lstm_warp": (8, 16, 32, MOST_WARP_UNITS), "lstm_block": (MOST_BLOCK_UNITS,)}
KERNELS, UNITS = (*WIDTHS, "lstm_slices", "lstm_tiles"), (8, 16, 32, 64)
# Nanoseconds of a step's gates and relay, and what the gates take longer in float64.
LINK_COSTS, DOUBLE_COST = {LINK_NONE: 520, LINK_CLUSTER: 600, LINK_GRID: 1050}, 180
# To send a sample to a block of a cluster, and for a byte through global memory, forward and
# backward. There, backward also adds up a part from each block.
BLOCK_COST, BYTE_COSTS, PART_COST = 5, (0.04, 0.07), 8
# For each byte of a value: a step of lstm_warp.cuh, and each unit that it has room for.
WARP_COST, UNIT_COST = 35, 1
# The share of that which each further warp on a scheduler adds.
CROWDING_COST, _SCHEDULERS = 0.17, 4


class Arrangement(NamedTuple):
    """`time` is the nanoseconds of one step of all samples. `far_cells` are those of the relay."""

    time: float
    signature: Signature
    blocks: int
    block: Block
    arguments: dict[str, Any]
    far_cells: int = 0


def _in_warps(
    context: Context, signature: Signature, samples: int, units: int, widths: Iterable[int]
) -> Iterator[Arrangement]:
    if width := next((one for one in widths if one >= units), 0):
        size = signature.precision.compute.size
        # As Lineup in lstm_warp.cuh.
        parts = power_above(ceil_div(width * size, WARP_STATE_BYTES))
        block = Block(max(width * parts, WARP))
        blocks = ceil_div(samples * width * parts, block.threads)
        at_once = min(context.function(signature).resident_blocks(block), blocks)
        warps = ceil_div(at_once, context.device.multiprocessors) * block.threads // WARP
        crowding = 1 + CROWDING_COST * (ceil_div(warps, _SCHEDULERS) - 1)
        time = ceil_div(blocks, at_once) * crowding * size * (WARP_COST + width * UNIT_COST)
        yield Arrangement(time, signature, blocks, block, {"unit_bits": width.bit_length() - 1})


def _in_crews(
    context: Context, signature: Signature, samples: int, units: int, backward: bool
) -> Iterator[Arrangement]:
    device, function, element = context.device, context.function(signature), signature.precision
    size, has_tiles = element.compute.size, "tiles" in signature.symbol
    if has_tiles and not function.has_hopper_instructions:
        return
    for own, link in product(UNITS, LINK_COSTS):
        blocks, is_far = ceil_div(units, own), link == LINK_GRID
        shape = (blocks * own, GATES * own) if backward else (GATES * own, blocks * own)
        held = (
            in_tiles(*shape, element, most_parts=1 if backward else THREADS)
            if has_tiles
            else in_slices(*shape, element)
        )
        most_blocks = {LINK_CLUSTER: function.most_cluster, LINK_GRID: device.multiprocessors}
        if not held or (blocks == 1) != (link == LINK_NONE) or blocks > most_blocks.get(link, 1):
            continue
        if is_far and not device.runs_blocks_together:
            continue
        # The padding spreads the sums of different samples over the banks.
        pitch, sum_pitch = held.layout.pitch, GATES * own + PACKET_BYTES // size
        tray = blocks * own if backward else pitch
        sums = held.parts * sum_pitch * (2 if link == LINK_CLUSTER else 1)
        cells = (2 * pitch if backward else sums) + tray * (1 if is_far else 2)
        most_rows = min(THREADS // own, (device.shared_bytes - DECLARED_BYTES) // (cells * size))
        block = Block(THREADS, 0, blocks if link == LINK_CLUSTER else 1, is_far)
        at_once = min(function.resident_blocks(block), device.multiprocessors) // blocks
        if not (at_once and most_rows):
            continue
        rounds = ceil_div(samples, at_once * most_rows)
        rows = ceil_div(samples, at_once * rounds)
        count = min(at_once, ceil_div(samples, rows))
        step = LINK_COSTS[link] + DOUBLE_COST * (size == 8) + held.time(rows)
        if is_far:
            step += blocks * (rows * own * size * BYTE_COSTS[backward] + PART_COST * backward)
        elif link == LINK_CLUSTER:
            step += blocks * rows * BLOCK_COST
        crews = Crews(count, blocks, link, rows, own.bit_length() - 1, rows * tray, sum_pitch)
        yield Arrangement(
            rounds * step,
            signature,
            count * blocks,
            block._replace(shared_bytes=rows * cells * size),
            {"crews": crews, "layout": held.layout, "far": Fixed(0)},
            is_far * count * (blocks if backward else 1) * 2 * crews.tray_cells,
        )


def arrangements(
    context: Context, element: ElementType, samples: int, units: int, backward: bool
) -> Iterator[Arrangement]:
    for kernel in KERNELS:
        name = kernel + "_backward" * backward
        if not BUILT_IN.has(name, element):
            continue
        signature = BUILT_IN.signature(name, element)
        if kernel in WIDTHS:
            yield from _in_warps(context, signature, samples, units, WIDTHS[kernel])
        else:
            yield from _in_crews(context, signature, samples, units, backward)


def best_arrangement(
    context: Context, element: ElementType, samples: int, units: int, backward: bool
) -> Arrangement | None:
    """None if the device cannot hold the weights."""
    every = arrangements(context, element, samples, units, backward)
    return min(every, key=lambda one: one.time, default=None)


def add_persistent(planner: Planner, chosen: Arrangement, w: Tensor, **arguments: Any) -> None:
    arguments |= chosen.arguments | matrix_arguments("w", w.region)
    if chosen.far_cells:
        arguments["far"] = planner.scratch(w.element.compute, chosen.far_cells)
        add_fill(planner, arguments["far"], chosen.far_cells, 0)
    planner.launch(chosen.signature, chosen.blocks, chosen.block, **arguments)
