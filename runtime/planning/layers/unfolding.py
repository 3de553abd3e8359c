"""The arguments of unfolding.cuh."""

from __future__ import annotations

from math import prod
from typing import Any

from ....generated import records
from ....generated.records import PACKET_BYTES, Unfolding
from ...plan import Planner
from ...shapes import offset_of
from ..regions import whole
from .tensors import MOST_CELLS, Tensor, copy_of
from .windows import Windows, outputs_of, sliding


def unfolded(
    planner: Planner, name: str, x: Tensor, groups: int, windows: Windows, may_pack: bool = True
) -> dict[str, Any]:
    if offset_of((size - 1 for size in x.shape), map(abs, x.strides)) > MOST_CELLS:
        x = copy_of(planner, x)
    (sample, channel, *spatial), channels = x.strides, x.shape[1] // groups
    positions, lanes = (x.shape[0], *outputs_of(windows)), PACKET_BYTES // x.element.size
    corners = x.region._replace(strides=(sample, *spatial)).operand(whole(positions), lanes)
    packed = (
        may_pack
        and all(span.is_pointwise and span.stride == 1 for span in windows)
        and corners.map.access == records.ACCESS_PACKETS
        and not (prod(positions) % lanes or channel % lanes)
    )
    steps = (sample % 2**32, channels * channel % 2**32, channel % 2**32)
    taps = channels * prod(span.window for span in windows)
    unfolding = Unfolding(*steps, taps, sliding(windows, tuple(spatial)), packed)
    return {name: x.address, f"{name}_unfolding": unfolding}
