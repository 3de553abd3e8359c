"""Windows that slide along spatial axes: see sliding.cuh."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from ....generated.records import Axis, Sliding
from ...shapes import Shape
from ..regions import any_divisor


class Span(NamedTuple):
    """A window along one axis. The padding is negative where cells are cut off."""

    size: int
    window: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def reach(self) -> int:
        return (self.window - 1) * self.dilation + 1

    @property
    def padded(self) -> int:
        return self.before + self.size + self.after

    @property
    def outputs(self) -> int:
        return (self.padded - self.reach) // self.stride + 1

    @property
    def is_symmetric(self) -> bool:
        """Whether the padding before, on both sides, gives the same windows."""
        return self._replace(after=self.before).outputs == self.outputs

    @property
    def is_pointwise(self) -> bool:
        return self.window == 1 and not self.before and not self.after


Windows: TypeAlias = tuple[Span, ...]
POINT = Span(1)


def outputs_of(windows: Iterable[Span]) -> Shape:
    return tuple(span.outputs for span in windows)


def three_axes(windows: Windows) -> Windows:
    return (POINT,) * (3 - len(windows)) + windows


def sliding(windows: Windows, strides: Shape = ()) -> Sliding:
    """`strides` are those of the input's spatial axes, for kernels that take any."""
    axes = (
        Axis(
            *(span.size, span.outputs, span.window, span.stride, span.dilation),
            *(span.before % 2**32, step % 2**32),
            *map(any_divisor, (span.size, span.outputs, span.window, span.stride)),
        )
        for span, step in zip(three_axes(windows), (0, 0, 0, *strides)[-3:], strict=True)
    )
    return Sliding(tuple(axes))
