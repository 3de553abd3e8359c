"""The arguments of unfolding.cuh, and the shapes of the tiles that use it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from math import prod
from typing import Any, NamedTuple

from ....generated.records import PACKET_BYTES, THREADS, Shifting, Unfolding
from ...dtypes import ElementType
from ...loader import BUILT_IN, Signature
from ...plan import Planner
from ...shapes import ceil_div, offset_of
from ..regions import any_divisor
from .tensors import MOST_CELLS, Tensor, copy_of
from .windows import POINT, Span, Windows, outputs_of, sliding

# What the driver and the kernels themselves take of a block's shared memory.
_RESERVED_BYTES = 6 << 10
_SHARED_BY_BLOCKS_FROM = 128 << 10
_HALF_EMPTY_COST = 1.2


class TileShape(NamedTuple):
    """`abreast` blocks share a multiprocessor. `cost` is the relative time of a multiplication."""

    height: int
    width: int
    abreast: int
    cost: float

    def cost_at(self, rows: int) -> float:
        return self.cost * (_HALF_EMPTY_COST if 2 * rows <= self.height else 1)

    def signature(self, kernel: str, element: ElementType) -> Signature:
        return BUILT_IN.signature(f"{kernel}_{self.height}x{self.width}", element)

    def shared_bytes(self, planner: Planner) -> int:
        """For each block. A card with little runs them one at a time."""
        has_much = planner.context.device.shared_bytes > _SHARED_BY_BLOCKS_FROM
        return most_shared_bytes(planner, self.abreast if has_much else 1)


def most_shared_bytes(planner: Planner, blocks: int = 1) -> int:
    return planner.context.device.shared_bytes // blocks - _RESERVED_BYTES


def shapes_for(
    kernel: str, element: ElementType, shapes: Iterable[TileShape]
) -> Iterator[TileShape]:
    return (one for one in shapes if BUILT_IN.has(f"{kernel}_{one.height}x{one.width}", element))


class Shifts(NamedTuple):
    """The taps along the last axis, where they share the rows of a panel. POINT stands for none."""

    span: Span

    @classmethod
    def possible(cls, last: Span, positions: int) -> list[Shifts]:
        shared = cls(last)
        overlaps = last.window > 1 and last.reach > last.stride
        is_countable = positions // last.outputs * shared.row_cells < MOST_CELLS // 2
        return [cls(POINT), shared] if overlaps and is_countable else [cls(POINT)]

    @property
    def taps(self) -> int:
        return self.span.window

    @property
    def gap(self) -> int:
        return self.span.reach - self.span.stride

    @property
    def row_cells(self) -> int:
        return self.span.outputs * self.span.stride + self.gap

    def columns(self, positions: int) -> int:
        """The most cells of a panel's row that consecutive positions need."""
        crossings = ceil_div(positions - 1, self.span.outputs)
        return positions * self.span.stride + (crossings + 1) * self.gap

    def record(self, pitch: int) -> Shifting:
        span = self.span
        counts = (span.window, any_divisor(span.window))
        return Shifting(
            *counts, span.dilation, span.stride, any_divisor(span.outputs), self.gap, pitch
        )


NO_SHIFTS = Shifts(POINT)


def unfolded(
    planner: Planner,
    name: str,
    x: Tensor,
    groups: int,
    windows: Windows,
    tile_positions: int,
    shifts: Shifts = NO_SHIFTS,
) -> dict[str, Any]:
    """For panels of `tile_positions`."""
    if offset_of((size - 1 for size in x.shape), map(abs, x.strides)) > MOST_CELLS:
        x = copy_of(planner, x)
    (sample, channel, *spatial), channels = x.strides, x.shape[1] // groups
    plane, lanes = prod(x.shape[2:]), PACKET_BYTES // x.element.size
    packed = (
        all(span.is_pointwise and span.stride == 1 for span in windows)
        and x.stride_of(range(2, len(x.shape))) == 1
        and not (x.region.misalignment or any(one % lanes for one in (plane, sample, channel)))
    )
    if packed:
        windows, spatial = (Span(plane),), [1]
    elif shifts.taps > 1:
        *outer, (size, *_, before, _) = windows
        windows = (*outer, Span(size, before=before, after=shifts.row_cells - size - before))
    abreast = min(ceil_div(shifts.columns(tile_positions), lanes if packed else 1), THREADS)
    unfolding = Unfolding(
        *(sample % 2**32, channels * channel % 2**32, channel % 2**32),
        taps=channels * prod(span.window for span in windows),
        positions=x.shape[0] * prod(outputs_of(windows)),
        sliding=sliding(windows, tuple(spatial)),
        abreast=abreast,
        by_abreast=any_divisor(abreast),
        turns=THREADS // abreast,
        packed=packed,
    )
    return {name: x.address, f"{name}_unfolding": unfolding}
