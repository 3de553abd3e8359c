"""Launches of convolution.cuh and folding.cuh. Filters are (K, C / groups, ...)."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from math import prod
from typing import Any, NamedTuple

from ....generated import records
from ....generated.records import PATCH, STAGES, THREADS, Shifting, Strides, Tiling
from ...devices.base import Block
from ...launch import Address, Fixed
from ...loader import BUILT_IN
from ...plan import Planner
from ...shapes import ceil_div, offset_of, round_up
from ..products import STEP, add_parts, new_parts, panel_bytes, stretched, tiles_of
from ..regions import any_divisor, whole
from .finishing import Finishing
from .tensors import MOST_CELLS, Tensor, compact, converted, copy_of, new_tensor, require_countable
from .unfolding import unfolded
from .windows import POINT, Span, Windows, sliding


class TileShape(NamedTuple):
    """`abreast` blocks share a multiprocessor. `cost` is the relative time of a multiplication."""

    height: int
    width: int
    abreast: int
    cost: float


class _Way(NamedTuple):
    time: float
    shape: TileShape
    tiling: Tiling
    shifting: Shifting
    block: Block


SHAPES = [TileShape(32, 128, 3, 1.3), TileShape(32, 256, 2, 1.15), TileShape(64, 128, 2, 1)]
MOST_STAGE_TAPS = records.MOST_STAGE_ROWS
# The time of copying a cell into a panel, in multiplications by it.
COPY_COST = 24
SHIFTS = (False, True)
# With fewer input channels, most of a tile of their gradient would be empty.
_LEAST_TILED_CHANNELS = 12
# What the driver and the kernels themselves take of a block's shared memory.
_RESERVED_BYTES = 6 << 10


def shared_share(planner: Planner, shape: TileShape) -> int:
    """The shared memory of each block. A card with little of it runs them one at a time."""
    whole_bytes = planner.context.device.shared_bytes
    return whole_bytes // (shape.abreast if whole_bytes > 128 << 10 else 1) - _RESERVED_BYTES


def _row_cells(span: Span) -> int:
    return (span.outputs - 1) * span.stride + span.reach


def _columns(span: Span, positions: int) -> int:
    """The most cells that consecutive positions need of a row of the panel."""
    crossings = ceil_div(positions - 1, span.outputs)
    return (positions - 1) * span.stride + span.reach + crossings * max(span.reach - span.stride, 0)


def _ways(planner: Planner, filters: Tensor, last: Span, positions: int) -> Iterator[_Way]:
    """Each shape of tile, with a row of the panel for each tap or for all along the last axis."""
    (groups, count, *taps), element = filters.shape, filters.element
    can_shift = (
        last.window > 1
        and last.reach > last.stride
        and positions * _row_cells(last) // last.outputs < MOST_CELLS
    )
    most_bytes = planner.context.device.shared_bytes - _RESERVED_BYTES
    for shape, shifts in product(SHAPES, SHIFTS if can_shift else [False]):
        span, width = last if shifts else POINT, shape.width
        while width > PATCH and _columns(span, width) > 2 * shape.width:
            width -= PATCH
        rows = round_up(prod(taps) // span.window, STEP)
        tiling = tiles_of(groups, count, rows, positions, shape.height, width)
        columns = _columns(span, tiling.width)
        pitch_bytes = panel_bytes(round_up(columns, 32 // element.size), element)
        row_bytes = span.window * panel_bytes(shape.height, element) + pitch_bytes
        time, tiling = stretched(planner, tiling, element, 1, shape.abreast, span.window)
        fitting = shared_share(planner, shape) // (STAGES * row_bytes)
        stage_rows = (
            min(fitting, MOST_STAGE_TAPS // span.window, tiling.stretch) // STEP * STEP or STEP
        )
        size = min(ceil_div(tiling.stretch, stage_rows), STAGES) * stage_rows * row_bytes
        if columns > 2 * shape.width or size > most_bytes:
            continue
        copies = columns / (tiling.width * span.window * round_up(tiling.height, 2 * PATCH))
        time *= (shape.cost if count > shape.height else 1) + COPY_COST * copies
        time *= 1.3 if size > shared_share(planner, shape) else 1
        shifting = Shifting(
            *(span.window, span.dilation, span.stride, span.outputs, any_divisor(span.outputs)),
            *(
                _row_cells(span),
                pitch_bytes // element.size,
                max(columns - 1, STEP - 1).bit_length(),
                tiling.tiles // tiling.across,
            ),
        )
        tiling = tiling._replace(stage_rows=stage_rows)
        yield _Way(time, shape, tiling, shifting, Block(THREADS, size))


def _add_packing(planner: Planner, filters: Tensor, way: _Way) -> Address:
    tiling, shifts, element = way.tiling, way.shifting.shifts, filters.element
    pitch = panel_bytes(way.shape.height, element) // element.size
    count = tiling.layers * tiling.tiles // tiling.across * tiling.depth * shifts * pitch
    require_countable(planner.operation, "the padded copy of w", count)
    packed = planner.scratch(element, count)
    planner.launch(
        BUILT_IN.signature("pack_filters", element),
        ceil_div(count, THREADS),
        count=count,
        tiling=tiling,
        rows=prod(filters.shape[2:]) // shifts,
        shifts=shifts,
        pitch=pitch,
        w=filters.region.operand(whole(filters.shape)),
        packed=packed,
    )
    return packed


def _destination(planner: Planner, out: Tensor, finishing: Finishing) -> dict[str, Any]:
    (sample, channel, *spatial), positions = out.strides, whole((out.shape[0], *out.shape[2:]))
    operand = out.region._replace(strides=(sample, *spatial)).operand(positions, 2)
    paired = operand.map.access == records.ACCESS_PACKETS and not (
        positions.size % 2 or channel % 2
    )
    access = records.ACCESS_PACKETS if paired else records.ACCESS_CELLS
    return {
        "bias": compact(planner, finishing.bias).address if finishing.bias else Fixed(0),
        "activation": finishing.activation,
        "accumulate": out.accumulate,
        "out": operand,
        "out_strides": Strides(channel * out.element.size, 0, access),
    }


def _add_tiles(
    planner: Planner,
    x: Tensor,
    filters: Tensor,
    windows: Windows,
    finishing: Finishing,
    out: Tensor,
) -> None:
    """`filters` is (group, filter), and then the axes of the taps."""
    *outer, last = windows
    way = min(_ways(planner, filters, last, out.size // out.shape[1]))
    _, shape, tiling, shifting, block = way
    if shifting.shifts > 1:
        last = Span(last.size, before=last.before, after=_row_cells(last) - last.size - last.before)
    parts = new_parts(planner, tiling, x.element) if tiling.parts > 1 else None
    destination = _destination(planner, out, finishing)
    planner.launch(
        BUILT_IN.signature(f"convolve_{shape.height}x{shape.width}", x.element),
        tiling.jobs,
        block,
        tiling=tiling,
        shifting=shifting,
        filters=_add_packing(planner, filters, way),
        parts=parts or Fixed(0),
        **unfolded(planner, "x", x, tiling.layers, (*outer, last), shifting.shifts == 1),
        **destination,
    )
    if parts:
        add_parts(planner, tiling, parts, destination, "finish_convolution")


def _by_group(w: Tensor, groups: int) -> Tensor:
    count = w.shape[0] // groups
    return w.laid_out((groups, count, *w.shape[1:]), (count * w.strides[0], *w.strides))


def add_convolution(
    planner: Planner,
    x: Tensor,
    w: Tensor,
    windows: Windows,
    groups: int,
    finishing: Finishing,
    out: Tensor,
) -> None:
    _add_tiles(planner, x, _by_group(w, groups), windows, finishing, out)


def _flipped(w: Tensor) -> Tensor:
    """Filters by group, with their channels exchanged and their windows reversed."""
    w, spatial = w.picked([0, 2, 1, *range(3, len(w.shape))]), w.strides[3:]
    last = w.region.moved(offset_of((size - 1 for size in w.shape[3:]), spatial))
    return Tensor(w.shape, last._replace(strides=(*w.strides[:3], *(-one for one in spatial))))


def add_data_gradient(
    planner: Planner, dy: Tensor, w: Tensor, windows: Windows, groups: int, out: Tensor
) -> None:
    """With strides of 1 it is a convolution too. Otherwise each window's gradient is folded in."""
    is_wide = w.shape[1] >= _LEAST_TILED_CHANNELS or all(span.is_pointwise for span in windows)
    if is_wide and all(span.stride == 1 for span in windows):
        opposite = tuple(
            one._replace(
                size=one.outputs, before=one.reach - 1 - one.before, after=one.reach - 1 - one.after
            )
            for one in windows
        )
        _add_tiles(planner, dy, _flipped(_by_group(w, groups)), opposite, Finishing(), out)
        return

    wide, taps = out.element.compute, prod(w.shape[1:])
    w, tap_axes = converted(planner, w, wide), range(1, len(w.shape))
    w = w if w.stride_of(tap_axes) else copy_of(planner, w)
    matrix = w.laid_out((w.shape[0], taps), (w.strides[0], w.stride_of(tap_axes) or 0))
    filters = _by_group(matrix, groups).picked([0, 2, 1])
    gradients = new_tensor(planner, wide, (dy.shape[0], groups * taps, *dy.shape[2:]))
    points = tuple(map(Span, dy.shape[2:]))
    _add_tiles(planner, converted(planner, dy, wide), filters, points, Finishing(), gradients)
    planner.launch(
        BUILT_IN.signature("fold", out.element),
        ceil_div(out.size, THREADS),
        count=out.size,
        sliding=sliding(windows),
        windows=gradients.address,
        accumulate=out.accumulate,
        out=out.region.operand(whole(out.shape)),
    )
