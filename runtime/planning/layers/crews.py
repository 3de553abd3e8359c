"""Launches of lstm_persistent.cuh: how blocks share the recurrent weights and the samples."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from ....generated import records
from ....generated.records import (
    PACKET_BYTES,
    RESIDENT_PACKETS,
    THREADS,
    WARP,
    Crews,
    Slicing,
)
from ...context import Context
from ...devices.base import Block
from ...dtypes import INT32, ElementType
from ...launch import Fixed
from ...loader import BUILT_IN, Signature
from ...plan import Planner
from ...shapes import ceil_div, power_above
from ..copies import add_fill
from ..matrices import matrix_arguments
from ..products import DECLARED_BYTES
from .tensors import Tensor

GATES = _QUARTERS = 4
UNITS = (8, 16, 32, 64)
# Nanoseconds of a step: the gates and the relay, and for each sample the product with all weights
# in use. A sample is also sent to each block of a cluster, or read from global memory.
LINK_COSTS = {records.LINK_NONE: 450, records.LINK_CLUSTER: 600, records.LINK_GRID: 2500}
ROW_COST, BLOCK_COST, BYTE_COST = 200, 10, 0.05
# More threads on an output than it needs cost more in shuffles than they save.
_USUAL_SLICES = 4


class Arrangement(NamedTuple):
    """`time` is the nanoseconds of one step of all samples."""

    time: float
    crews: Crews
    slicing: Slicing
    block: Block
    signature: Signature


def _slicing(quads: int, inputs: int, element: ElementType) -> Slicing | None:
    """One of those that `with_slices` knows."""
    per_quarter = RESIDENT_PACKETS // _QUARTERS * PACKET_BYTES // element.size
    needed = power_above(ceil_div(inputs, _QUARTERS * per_quarter))
    if needed > WARP or needed * quads > THREADS:
        return None
    slices, quarters = needed, _QUARTERS
    if needed <= _USUAL_SLICES <= THREADS // quads:
        slices = _USUAL_SLICES
        quarters = power_above(ceil_div(inputs, slices * per_quarter))
    return Slicing(quads, slices.bit_length() - 1, quarters, quarters * slices * per_quarter)


def _arrangements(
    context: Context, element: ElementType, samples: int, units: int, backward: bool
) -> Iterator[Arrangement]:
    device = context.device
    signature = BUILT_IN.signature("lstm_persistent" + "_backward" * backward, element)
    function = context.function(signature)
    for own in UNITS:
        blocks = ceil_div(units, own)
        shape = (blocks * own // GATES, GATES * own) if backward else (own, units)
        slicing = _slicing(*shape, element)
        link = records.LINK_CLUSTER if blocks <= function.most_cluster else records.LINK_GRID
        link = records.LINK_NONE if blocks == 1 else link
        is_far = link == records.LINK_GRID
        if slicing is None or (blocks > 1 and not device.runs_blocks_together):
            continue
        tray = blocks * own if backward else slicing.pitch
        cells = (2 * slicing.pitch if backward else GATES * own) + tray * (1 if is_far else 2)
        most_rows = min(
            THREADS // own, (device.shared_bytes - DECLARED_BYTES) // (cells * element.size)
        )
        block = Block(THREADS, 0, blocks if link == records.LINK_CLUSTER else 1, is_far)
        at_once = min(function.resident_blocks(block), device.multiprocessors) // blocks
        if not (at_once and most_rows):
            continue
        rounds = ceil_div(samples, at_once * most_rows)
        rows = ceil_div(samples, at_once * rounds)
        count = min(at_once, ceil_div(samples, rows))
        warps = ceil_div(slicing.quads << slicing.bits, WARP)
        row_cost = ROW_COST * (slicing.quarters + 1) / (_QUARTERS + 1) * ceil_div(warps, 4) / 2
        row_cost += tray * element.size * BYTE_COST if is_far else blocks * BLOCK_COST
        yield Arrangement(
            rounds * (LINK_COSTS[link] + rows * row_cost),
            Crews(count, blocks, link, rows, own.bit_length() - 1, rows * tray),
            slicing,
            block._replace(shared_bytes=rows * cells * element.size),
            signature,
        )


def best_arrangement(
    context: Context, element: ElementType, samples: int, units: int, backward: bool
) -> Arrangement | None:
    """None if the device cannot hold the weights."""
    every = _arrangements(context, element, samples, units, backward)
    return min(every, key=lambda one: one.time, default=None)


def add_persistent(planner: Planner, chosen: Arrangement, w: Tensor, **arguments: Any) -> None:
    _, crews, slicing, block, signature = chosen
    arguments |= {"far": Fixed(0), "counters": Fixed(0)}
    if crews.link == records.LINK_GRID:
        is_backward = "dz" in arguments
        cells = crews.abreast * (crews.blocks if is_backward else 1) * 2 * crews.tray_cells
        arguments["far"] = planner.scratch(w.element, cells)
        arguments["counters"] = planner.scratch(INT32, crews.abreast * WARP)
        add_fill(planner, arguments["far"], cells, 0)
        add_fill(planner, arguments["counters"], crews.abreast * WARP, 0)
    weights = matrix_arguments("w", w.region)
    planner.launch(
        signature,
        crews.abreast * crews.blocks,
        block,
        crews=crews,
        slicing=slicing,
        **weights,
        **arguments,
    )
