"""Launches of pooling.cuh, routing.cuh and spreading.cuh. Rows are counted through all planes."""

from __future__ import annotations

from collections.abc import Callable
from itertools import product
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ....generated.records import (
    PACKET_BYTES,
    SPREAD_COLUMNS,
    THREADS,
    Overlap,
    Overlaps,
    RowBands,
)
from ...devices.base import Block
from ...dtypes import INT32
from ...launch import Fixed
from ...loader import BUILT_IN
from ...plan import Planner
from ...shapes import Shape, ceil_div, round_up
from ..boxes import SECTOR_BYTES
from ..regions import any_divisor
from .sums import add_over_axes
from .tensors import Tensor, copy_of, new_tensor, writing
from .windows import POINT, Span, Windows, sliding

# Of the input or its gradient, for each block. Several blocks must fit on a multiprocessor.
BAND_BYTES, ROUTE_BYTES, SPREAD_BYTES, _MOST_STAGED_BYTES = 24 << 10, 26 << 10, 32 << 10, 56 << 10
_LEAST_BLOCKS_EACH = 4
_MOST_UNROLLED = 3
# The first rows of some bands, and their ends.
_Ranges: TypeAlias = tuple[Any, Any]


def _reached(span: Span, outputs: _Ranges) -> _Ranges:
    """As in pooling.cuh."""
    (plane, top), (last_plane, bottom) = (np.divmod(outputs[i] - i, span.outputs) for i in (0, 1))
    first, end = top * span.stride - span.before, bottom * span.stride - span.before + span.window
    return plane * span.size + first.clip(0), last_plane * span.size + end.clip(max=span.size)


def _covering(span: Span, inputs: _Ranges) -> _Ranges:
    """As in pooling.cuh."""
    (plane, top), (last_plane, bottom) = (np.divmod(inputs[i] - i, span.size) for i in (0, 1))
    first, end = (
        ((row + span.before) // span.stride + 1).clip(0, span.outputs)
        for row in (top - span.window, bottom)
    )
    return plane * span.outputs + first, last_plane * span.outputs + end


def _most_cells(rows: _Ranges, x: Tensor) -> int:
    return int((rows[1] - rows[0]).max()) * prod(x.shape[3:])


def _room(cells: int, size: int) -> int:
    """A copy starts and ends on whole packets."""
    return round_up(cells * size, PACKET_BYTES) + PACKET_BYTES


class _Bands(NamedTuple):
    """`rooms` are the bytes of shared memory for each thing that is staged, if any is."""

    rows: int
    per_block: int
    abreast: int
    rooms: list[int]


def _bands(
    planner: Planner,
    out: Tensor,
    wanted: float,
    threads: int,
    rooms: Callable[[_Ranges], list[int]],
    unit: int = 1,
    limits: Shape = (_MOST_STAGED_BYTES,),
) -> _Bands:
    """Of about `wanted` rows of `out`, where `unit` rows have work for so many `threads`."""
    height, rows = out.shape[2], prod(out.shape[:3])
    abreast = ceil_div(threads, ceil_div(threads, THREADS))
    least_blocks = planner.context.device.multiprocessors * _LEAST_BLOCKS_EACH
    at_once = THREADS // abreast * unit
    most = min(max(int(wanted), 1), round_up(ceil_div(rows, least_blocks), at_once))
    # A smaller band that is staged beats one that is not, as long as it has rows for all threads.
    bands = [most // at_once * at_once or most // unit * unit or most]
    bands += [band for share in (2, 4) if (band := most // share // at_once * at_once)]
    for limit, band in product(limits, bands):
        tops = np.arange(min(ceil_div(rows, band), height)) * band % height
        if sum(needed := rooms((tops, tops + band))) <= limit:
            return _Bands(rows, band, abreast, needed)
    return _Bands(rows, bands[0], abreast, [0])


def _spans(windows: Windows) -> Windows:
    """Two axes are the first and last of three."""
    return (windows[0], *[POINT] * (3 - len(windows)), *windows[1:])


def _launch(
    planner: Planner,
    kernel: str,
    x: Tensor,
    windows: Windows,
    bands: _Bands,
    unrolled: int,
    /,
    **arguments: Any,
) -> None:
    planner.launch(
        BUILT_IN.signature(kernel, x.element),
        ceil_div(bands.rows, bands.per_block),
        Block(THREADS, sum(bands.rooms)),
        sliding=sliding(_spans(windows)),
        bands=RowBands(*bands[:3], bands.rooms[0], unrolled),
        **arguments,
    )


def _contiguous(planner: Planner, x: Tensor) -> Tensor:
    return x if x.is_contiguous else copy_of(planner, x)


def _divisor(windows: Windows, count_padding: bool) -> int:
    is_padded = any(span.before or span.after for span in windows)
    return prod(span.window for span in windows) if count_padding or not is_padded else 0


def _unrolled_side(windows: Windows) -> int:
    sides = [span.window for span in windows]
    return sides[0] if sides in ([2, 2], [3, 3]) else 0


def _overlap(span: Span) -> int:
    return min(ceil_div(span.window, span.stride), span.outputs)


def _add_pool(
    planner: Planner, kernel: str, x: Tensor, windows: Windows, divisor: int, out: Tensor
) -> None:
    x = _contiguous(planner, x)
    row_bytes = prod(x.shape[2:]) * x.element.size / out.shape[2]

    def rooms(band: _Ranges) -> list[int]:
        return [_room(_most_cells(_reached(windows[0], band), x), x.element.size)]

    bands = _bands(planner, out, BAND_BYTES / row_bytes, prod(out.shape[3:]), rooms)
    with writing(planner, out, out.is_contiguous) as target:
        arguments = {"divisor": divisor, "x": x.address, "out": target.address}
        _launch(planner, kernel, x, windows, bands, _unrolled_side(windows), **arguments)


def add_pool(
    planner: Planner, x: Tensor, windows: Windows, count_padding: bool | None, out: Tensor
) -> None:
    """`count_padding` is None for the maximum."""
    largest = count_padding is None
    if all(span.window == span.size == span.padded for span in windows):
        add_over_axes(planner, "max" if largest else "mean", x, range(2, len(x.shape)), out)
        return
    kernel = "pool_largest" if largest else "pool_average"
    _add_pool(planner, kernel, x, windows, _divisor(windows, bool(count_padding)), out)


def _add_spread(
    planner: Planner,
    dy: Tensor,
    winners: Tensor | None,
    windows: Windows,
    divisor: int,
    out: Tensor,
) -> None:
    threads = width = prod(out.shape[3:])
    size, side = dy.element.size, max(map(_overlap, windows))
    unrolled = side if divisor and side <= _MOST_UNROLLED and len(windows) < 3 else 0
    if unrolled:
        threads = max(ceil_div(width, SPREAD_COLUMNS), min(width, SECTOR_BYTES // size))

    def rooms(band: _Ranges) -> list[int]:
        cells = _most_cells(_covering(windows[0], band), dy)
        return [0 if winners else PACKET_BYTES + _room(cells, size)]

    _launch(
        planner,
        "spread_to_winners" if winners else "spread_evenly",
        dy,
        windows,
        _bands(planner, out, SPREAD_BYTES / (width * size), threads, rooms),
        unrolled,
        divisor=divisor,
        dy=dy.address,
        winners=winners.address if winners else Fixed(0),
        accumulate=out.accumulate,
        out=out.address,
    )


def _add_to_winners(planner: Planner, dy: Tensor, x: Tensor, windows: Windows, out: Tensor) -> None:
    span, size, wide = windows[0], x.element.size, x.element.compute.size

    def rooms(band: _Ranges) -> list[int]:
        over = _covering(span, band)
        staged = _room(_most_cells(_reached(span, over), x), size)
        sums = _room(_most_cells(band, x) + PACKET_BYTES // size, wide)
        outputs = _most_cells(over, dy)
        return [max(staged, sums), _room(outputs, INT32.size), _room(outputs, size)]

    wanted = ROUTE_BYTES / (prod(x.shape[3:]) * wide)
    # Even two blocks on a multiprocessor beat two passes that stage nothing.
    limits = (_MOST_STAGED_BYTES, min(2 * _MOST_STAGED_BYTES, planner.context.device.shared_bytes))
    bands = _bands(planner, out, wanted, prod(dy.shape[3:]), rooms, span.stride, limits)
    if not any(bands.rooms):
        winners = new_tensor(planner, INT32, dy.shape)
        _add_pool(planner, "pool_winner", x, windows, 0, winners)
        _add_spread(planner, dy, winners, windows, 0, out)
        return
    overlaps = (Overlap(one, any_divisor(one)) for one in map(_overlap, _spans(windows)))
    _launch(
        planner,
        "route_to_winners",
        x,
        windows,
        bands,
        _unrolled_side(windows),
        overlaps=Overlaps(tuple(overlaps)),
        x=x.address,
        dy=dy.address,
        accumulate=out.accumulate,
        out=out.address,
    )


def add_pool_gradient(
    planner: Planner,
    dy: Tensor,
    x: Tensor | None,
    windows: Windows,
    count_padding: bool,
    out: Tensor,
) -> None:
    """That of the maximum if `x` is given, else of the mean."""
    dy = _contiguous(planner, dy)
    with writing(planner, out, out.is_contiguous) as target:
        if x:
            _add_to_winners(planner, dy, _contiguous(planner, x), windows, target)
        else:
            _add_spread(planner, dy, None, windows, _divisor(windows, count_padding), target)
