"""The arguments of unfolding.cuh."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from ....generated import records
from ....generated.records import OUTSIDE, PACKET_BYTES, PATCH, Unfolding
from ...plan import Planner
from ...shapes import Shape, offset_of
from ..regions import whole
from .tensors import MOST_CELLS, Tensor, copy_of
from .windows import Windows, outputs_of, sliding, three_axes


def _taps(channels: int, strides: Shape, windows: Windows) -> Any:
    """Rows of a Tap, in the order of a filter's cells, and then some that lie outside."""
    axes = [np.arange(span.window) * span.dilation for span in three_axes(windows)]
    channel, *steps = (one.ravel() for one in np.meshgrid(range(channels), *axes, indexing="ij"))
    offsets = sum(map(np.multiply, steps[-len(windows) :], strides[1:]), channel * strides[0])
    table = np.zeros((channel.size + PATCH, 4), np.int64)
    table[:, 1] = -OUTSIDE
    table[: channel.size] = np.stack([offsets, *steps], axis=1)
    return table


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
    steps = (sample % 2**32, channels * channel % 2**32)
    shapes = tuple(span._replace(size=0) for span in windows)
    return {
        name: x.address,
        f"{name}_unfolding": Unfolding(*steps, sliding(windows, tuple(spatial)), packed),
        f"{name}_taps": planner.table(_taps, channels, x.strides[1:], shapes),
    }
