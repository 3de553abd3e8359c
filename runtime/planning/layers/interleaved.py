"""Launches of interleaved_lines.cuh."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from math import lcm
from typing import Any

from ....generated.records import PHASE_APPLY, PHASE_CONCLUDE, PHASE_REDUCE, THREADS, Interleaving
from ...loader import BUILT_IN, Signature
from ...plan import Planner
from ...shapes import ceil_div, power_above
from .tensors import Tensor

# For each thread of one block on each multiprocessor. Fewer do not repay three launches.
LEAST_BYTES = 640


def interleaving_twin(
    planner: Planner, kernel: str, lines: int, arrays: Iterable[Tensor]
) -> Signature | None:
    """The kernel's twin, if it suits arrays whose last axes count the lines."""
    every, name = list(arrays), f"{kernel}_interleaved"
    threads, element = planner.context.device.multiprocessors * THREADS, every[0].element
    suits = 1 < lines <= threads and every[0].size * element.size >= threads * LEAST_BYTES
    if suits and BUILT_IN.has(name, element) and all(x.is_compact for x in every):
        return BUILT_IN.signature(name, element)
    return None


def add_interleaved(
    planner: Planner,
    signature: Signature,
    lines: int,
    length: int,
    reduces: bool,
    arguments: Mapping[str, Any],
) -> None:
    cells, period = lines * length, lcm(lines, signature.lanes)
    block_lanes = THREADS * signature.lanes
    room = planner.context.function(signature).resident_blocks() * block_lanes
    # Rounding the stride down leaves few cells after the last whole batch.
    batches = ceil_div(cells, room // period * period * signature.packets)
    stride = max(cells // (batches * signature.packets * period), 1) * period
    blocks = ceil_div(stride, block_lanes)
    states = 2 * lines + reduces * blocks * min(lines, block_lanes)
    ledger = planner.scratch_bytes(states * signature.state_bytes)
    abreast = power_above(ceil_div(lines, planner.context.device.multiprocessors))
    whole_batches = cells // (stride * signature.packets)
    turns = Interleaving(cells, stride, whole_batches, reduces * blocks, abreast, 0)
    phases = [(PHASE_REDUCE, blocks)] * reduces
    phases += [(PHASE_CONCLUDE, ceil_div(lines, abreast)), (PHASE_APPLY, blocks)]
    for phase, count in phases:
        planner.launch(
            signature, count, ledger=ledger, turns=turns._replace(phase=phase), **arguments
        )
