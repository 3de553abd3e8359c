"""The order in which a cellwise kernel visits its cells.

That is the order of the output's memory, unless it would fetch an input from memory several times.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from math import prod
from typing import TypeVar

from ...generated.records import THREADS
from ..shapes import Shape, memory_order, offset_of, pick
from .boxes import LINE_BYTES
from .regions import Region, Source, Uniform, arrays_among

_Source = TypeVar("_Source", Region, Source)

# An input stays in the cache between its uses if it takes up no more than this share of it.
_CACHE_SHARE = 8
# A block that takes this many whole rows, of no more cells than this, is a tile already.
_ROWS_IN_A_BLOCK, _WIDEST_ROWS = 3, 340


def repeats_to_interleave(shape: Shape, inputs: Iterable[Region], cache_bytes: int) -> int:
    """How often an input that is too large for the cache repeats along the outermost axes.

    Blocks then take turns between the repeats, so that all of them use one fetch.
    """
    for one in inputs:
        first = next((axis for axis, stride in enumerate(one.strides) if stride), 0)
        if _footprint(shape, one) > cache_bytes // _CACHE_SHARE and prod(shape[:first]) > 1:
            return prod(shape[:first])
    return 1


def _footprint(shape: Shape, region: Region) -> int:
    sizes = (size for size, stride in zip(shape, region.strides, strict=True) if stride)
    return prod(sizes) * region.element.size


def traversals(
    shape: Shape, sources: Mapping[str, Source], out: Region, lanes: int, cache_bytes: int
) -> Iterator[tuple[Shape, Mapping[str, Source], Region]]:
    """Parts of the work, each to be visited in C order. Axes come in the output's order.

    If a large input is transposed, its fastest axis and the output's are cut into tiles of about
    one block, which takes only other index maps.
    """
    tile = _tile(shape, arrays_among(sources.values()), out, lanes, cache_bytes // _CACHE_SHARE)
    if tile is None:
        yield shape, sources, out
        return
    axes, sizes = zip(*tile, strict=True)
    others = [axis for axis in range(len(shape)) if axis not in axes]
    for spans in itertools.product(*(_spans(shape[axis], size) for axis, size in tile)):
        starts, counts, widths = zip(*spans, strict=True)

        def retiled(one: _Source, starts: Shape = starts) -> _Source:
            if isinstance(one, Uniform):
                return one
            within: list[int] = [one.strides[axis] for axis in axes]
            strides = (
                *(one.strides[axis] for axis in others),
                *map(int.__mul__, within, sizes),
                *within,
            )
            return one.moved(offset_of(starts, within))._replace(strides=strides)

        tiled = (*(shape[axis] for axis in others), *counts, *widths)
        yield tiled, {name: retiled(one) for name, one in sources.items()}, retiled(out)


def tiles_poorly(shape: Shape, x: Region, out: Region, lanes: int, cache_bytes: int) -> bool:
    """Whether x would be taken in tiles that are not whole packets, and of small cells."""
    order = memory_order(out.strides)
    x, out = (one.broadcast(len(shape)).picked(order) for one in (x, out))
    tile = _tile(pick(shape, order), [x], out, lanes, cache_bytes // _CACHE_SHARE)
    return (
        tile is not None
        and out.element.size < 8
        and _footprint(pick(shape, order), x) == prod(shape) * x.element.size
        and out.strides[tile[0][0]] % lanes != 0
    )


def _spans(length: int, size: int) -> list[tuple[int, int, int]]:
    """(start, tiles, width) for the whole tiles along an axis, and for what is left over."""
    count, rest = divmod(length, size)
    return [span for span in ((0, count, size), (count * size, 1, rest)) if span[1] and span[2]]


def _tile(
    shape: Shape, inputs: list[Region], out: Region, lanes: int, cached_bytes: int
) -> list[tuple[int, int]] | None:
    """(axis, size) for the outer and the inner side of a tile, if tiles would help."""
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    if len(axes) < 2:
        return None
    inner, block = axes[-1], THREADS * lanes
    if shape[inner] <= min(block // _ROWS_IN_A_BLOCK, _WIDEST_ROWS) and len(axes) == 2:
        return None
    for one in inputs:
        own = [axis for axis in axes if one.strides[axis]]
        if inner not in own or _footprint(shape, one) <= cached_bytes:
            continue
        fastest = memory_order(one.strides, own)[-1]
        if fastest != inner:
            width = min(
                max(LINE_BYTES // out.element.size, block // shape[fastest] // lanes * lanes),
                shape[inner],
            )
            return [(fastest, min(max(block // width, 1), shape[fastest])), (inner, width)]
    return None
