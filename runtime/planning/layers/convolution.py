"""Launches of convolution.cuh. Images are (N, C, ...), and filters (K, C / groups, ...)."""

from __future__ import annotations

from math import prod
from typing import Any, NamedTuple

import numpy as np

from ....generated import records
from ....generated.records import (
    OUTSIDE,
    PACKET_BYTES,
    PATCH,
    STAGES,
    THREADS,
    Strides,
    Tiling,
    Unfolding,
)
from ...devices.base import Block
from ...dtypes import ElementType
from ...launch import Fixed
from ...loader import BUILT_IN
from ...plan import Planner
from ...shapes import Shape, ceil_div, dense_strides, offset_of, power_below, round_up
from ..matrices import matrix_arguments
from ..products import STEP, add_parts, new_parts, panel_bytes, stretched, tiles_of
from ..regions import whole
from .finishing import Finishing
from .tensors import MOST_CELLS, Tensor, compact, converted, copy_of, new_tensor, writing
from .windows import Span, Windows, outputs_of, sliding, three_axes


class TileShape(NamedTuple):
    """`abreast` blocks share a multiprocessor. `cost` is the relative time of a multiplication."""

    height: int
    width: int
    abreast: int
    cost: float


CONVOLVE_SHAPES = [
    TileShape(32, 256, 2, 1.3),
    TileShape(64, 128, 2, 1.1),
    TileShape(128, 128, 1, 1),
]
CORRELATE_SHAPES = [TileShape(64, 128, 2, 1.1), TileShape(128, 128, 1, 1)]
# The first-level cache shares its memory with the stages, and serves each cell to many taps.
MOST_STAGE_BYTES = 192 << 10
MOST_STAGE_ROWS, MOST_STAGE_POSITIONS = 32, 128
# With fewer input channels, most of a tile of their gradient would be empty.
_LEAST_TILED_CHANNELS = 12
_PLACES_OF_A_THREAD = 4


def _tiling(
    planner: Planner,
    shapes: list[TileShape],
    element: ElementType,
    sizes: tuple[int, int, int, int],
) -> tuple[TileShape, Tiling]:
    """`sizes` are the groups, and each product's rows, depth and columns."""

    def timed(shape: TileShape) -> tuple[float, TileShape, Tiling]:
        tiling = tiles_of(*sizes, shape.height, shape.width)
        time, tiling = stretched(planner, tiling, element, abreast=shape.abreast)
        return time * shape.cost, shape, tiling

    return min(map(timed, shapes))[1:]


def _stage_bytes(planner: Planner, shape: TileShape) -> int:
    device_bytes = planner.context.device.shared_bytes
    abreast = shape.abreast if device_bytes > MOST_STAGE_BYTES // 2 else 1
    return min(device_bytes, MOST_STAGE_BYTES) // abreast // STAGES


def _taps(channels: int, strides: Shape, windows: Windows, backwards: bool) -> Any:
    """Rows of a Tap, in the order of a filter's cells."""
    spans, order = three_axes(windows), -1 if backwards else 1
    axes = [np.arange(span.window)[::order] * span.dilation for span in spans]
    channel, *steps = (one.ravel() for one in np.meshgrid(range(channels), *axes, indexing="ij"))
    offsets = sum(map(np.multiply, steps[-len(windows) :], strides[1:]), channel * strides[0])
    table = np.zeros((round_up(channel.size, STEP), 4), np.int32)
    table[:, 1] = -OUTSIDE
    table[: channel.size] = np.stack([offsets, *steps], axis=1)
    return table


def _unfolded(
    planner: Planner, name: str, x: Tensor, groups: int, windows: Windows, backwards: bool = False
) -> dict[str, Any]:
    channels = x.shape[1] // groups

    def farthest_tap(x: Tensor) -> int:
        steps = (channels - 1, *(span.reach - 1 for span in windows))
        return offset_of(steps, map(abs, x.strides[1:]))

    if farthest_tap(x) > MOST_CELLS:
        x = copy_of(planner, x)
    if farthest_tap(x) > MOST_CELLS:
        raise ValueError(f"{planner.operation}: a window spans more than {MOST_CELLS} cells")
    sample, channel, *spatial = x.strides
    corners = x.region.moved(-offset_of((span.before for span in windows), spatial))._replace(
        strides=(sample, *(span.stride * step for span, step in zip(windows, spatial, strict=True)))
    )
    positions, lanes = whole((x.shape[0], *outputs_of(windows))), PACKET_BYTES // x.element.size
    operand = corners.operand(positions, lanes)
    packed = (
        operand.map.access == records.ACCESS_PACKETS
        and all(span.is_pointwise for span in windows)
        and not (positions.size % lanes or channel % lanes)
    )
    table = (channels, x.strides[1:], tuple(span._replace(size=0) for span in windows), backwards)
    group_bytes = channels * channel * x.element.size
    return {
        name: operand,
        f"{name}_unfolding": Unfolding(group_bytes, sliding(windows), packed),
        f"{name}_taps": planner.table(_taps, *table),
    }


def _destination(planner: Planner, out: Tensor, finishing: Finishing) -> dict[str, Any]:
    sample, channel, *spatial = out.strides
    positions, lanes = whole((out.shape[0], *out.shape[2:])), _PLACES_OF_A_THREAD
    operand = out.region._replace(strides=(sample, *spatial)).operand(positions, lanes)
    packed = operand.map.access == records.ACCESS_PACKETS
    packed &= not (positions.size % lanes or channel % lanes)
    access = records.ACCESS_PACKETS if packed else records.ACCESS_CELLS
    return {
        "bias": compact(planner, finishing.bias).address if finishing.bias else Fixed(0),
        "activation": finishing.activation,
        "alpha": out.outcome.alpha.operand(positions),
        "accumulate": out.accumulate,
        "out": operand,
        "out_strides": Strides(channel * out.element.size, 0, access),
    }


def _by_group(w: Tensor, groups: int) -> Tensor:
    count = w.shape[0] // groups
    return w.laid_out((groups, count, *w.shape[1:]), (count * w.strides[0], *w.strides))


def _matrices(planner: Planner, w: Tensor, split: int, copied: bool = False) -> Tensor:
    """The first axis, then those before `split` as one, and the others as one."""
    parts = (range(1, split), range(split, len(w.shape)))
    if copied or any(w.stride_of(axes) is None for axes in parts):
        w = copy_of(planner, w)
    shape = (w.shape[0], prod(w.shape[1:split]), prod(w.shape[split:]))
    return w.laid_out(shape, (w.strides[0], *(w.stride_of(axes) or 0 for axes in parts)))


def _add_tiles(
    planner: Planner,
    x: Tensor,
    filters: Tensor,
    windows: Windows,
    finishing: Finishing,
    out: Tensor,
    backwards: bool = False,
) -> None:
    """`filters` is (group, tap, filter)."""
    (groups, depth, rows), element = filters.shape, x.element
    positions = out.size // out.shape[1]
    shape, tiling = _tiling(planner, CONVOLVE_SHAPES, element, (groups, rows, depth, positions))
    row_bytes = panel_bytes(shape.height, element) + panel_bytes(shape.width, element)
    fitting = min(_stage_bytes(planner, shape) // row_bytes, MOST_STAGE_ROWS)
    stage_rows = min(fitting // STEP * STEP or fitting, tiling.stretch)
    tiling = tiling._replace(stage_rows=stage_rows)
    stages = min(ceil_div(tiling.stretch, stage_rows), STAGES)
    parts = new_parts(planner, tiling, element) if tiling.parts > 1 else None
    destination = _destination(planner, out, finishing)
    planner.launch(
        BUILT_IN.signature(f"convolve_{shape.height}x{shape.width}", element),
        tiling.jobs,
        Block(THREADS, stages * stage_rows * row_bytes),
        tiling=tiling,
        parts=parts or Fixed(0),
        **matrix_arguments("w", filters.region, whole((groups,))),
        **_unfolded(planner, "x", x, groups, windows, backwards),
        **destination,
    )
    if parts:
        add_parts(planner, tiling, parts, destination, "finish_convolution")


def add_convolution(
    planner: Planner,
    x: Tensor,
    w: Tensor,
    windows: Windows,
    groups: int,
    finishing: Finishing,
    out: Tensor,
) -> None:
    rank = len(w.shape) + 1
    by_taps = _by_group(w, groups).picked([0, *range(2, rank), 1])
    # Filters that many blocks read are worth turning once, so that they move in packets.
    is_reused = out.size // out.shape[1] > planner.context.device.multiprocessors * 64
    copied = is_reused and w.size // w.shape[0] > MOST_STAGE_ROWS
    _add_tiles(planner, x, _matrices(planner, by_taps, rank - 1, copied), windows, finishing, out)


def add_data_gradient(
    planner: Planner, dy: Tensor, w: Tensor, windows: Windows, groups: int, out: Tensor
) -> None:
    """With strides of 1 it is a convolution too. Otherwise each window's gradient is folded in."""
    rank, is_pointwise = len(w.shape) + 1, all(span.is_pointwise for span in windows)
    is_wide = w.shape[1] >= _LEAST_TILED_CHANNELS or is_pointwise
    if is_wide and all(span.stride == 1 for span in windows):
        by_taps = _by_group(w, groups).picked([0, 1, *range(3, rank), 2])
        opposite = tuple(
            one._replace(
                size=one.outputs, before=one.reach - 1 - one.before, after=one.reach - 1 - one.after
            )
            for one in windows
        )
        filters = _matrices(planner, by_taps, rank - 1)
        _add_tiles(planner, dy, filters, opposite, Finishing(), out, backwards=True)
        return

    wide = out.element.compute
    filters = _matrices(planner, _by_group(converted(planner, w, wide), groups), 2)
    unfolded = new_tensor(planner, wide, (dy.shape[0], groups * filters.shape[2], *dy.shape[2:]))
    points = tuple(map(Span, dy.shape[2:]))
    _add_tiles(planner, converted(planner, dy, wide), filters, points, Finishing(), unfolded)
    planner.launch(
        BUILT_IN.signature("fold", out.element),
        ceil_div(out.size, THREADS),
        count=out.size,
        sliding=sliding(windows),
        windows=unfolded.address,
        accumulate=out.accumulate,
        out=out.region.operand(whole(out.shape)),
    )


def add_filter_gradient(
    planner: Planner, dy: Tensor, x: Tensor, windows: Windows, groups: int, out: Tensor
) -> None:
    element, rows, columns = x.element, out.shape[0] // groups, prod(out.shape[1:])
    positions = dy.size // dy.shape[1]
    shape, tiling = _tiling(planner, CORRELATE_SHAPES, element, (groups, rows, positions, columns))
    panel_rows = round_up(tiling.height, PATCH) + round_up(tiling.width, PATCH)
    # As turned_pitch in patch.cuh.
    padding = 8 if element.size == 2 else 4
    fitting = _stage_bytes(planner, shape) // (panel_rows * element.size) - padding
    length = max(power_below(min(fitting, tiling.stretch, MOST_STAGE_POSITIONS)), STEP // 2)
    tiling = tiling._replace(stage_rows=length)
    parts = new_parts(planner, tiling, element)
    planner.launch(
        BUILT_IN.signature(f"correlate_{shape.height}x{shape.width}", element),
        tiling.jobs,
        Block(THREADS, STAGES * panel_rows * (length + padding) * element.size),
        tiling=tiling,
        parts=parts,
        **_unfolded(planner, "dy", dy, groups, tuple(map(Span, dy.shape[2:]))),
        **_unfolded(planner, "x", x, groups, windows),
    )
    with writing(planner, out, out.is_contiguous) as target:
        stack = (groups, rows, columns)
        outcome = target.laid_out(stack, dense_strides(stack)).outcome
        add_parts(planner, tiling, parts, outcome.arguments(whole((groups,))))
