"""Regions with their shapes, and the copies that give a kernel the layout or type that it needs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from math import prod
from typing import NamedTuple

from ...dtypes import ElementType
from ...launch import Address
from ...loader import BUILT_IN
from ...plan import Planner
from ...shapes import Shape, dense_strides, merged, pick
from ..cellwise import add_cellwise
from ..copies import add_copy, is_compact
from ..matrices import ONE, Outcome, add_outcome
from ..regions import Region, Source, Uniform

# Kernels and cuDNN count the cells of one sample with 31 bits.
MOST_CELLS = 2**31 - 1


class Tensor(NamedTuple):
    """`accumulate` says of a result that it is added to what is there."""

    shape: Shape
    region: Region
    accumulate: bool = False

    @property
    def element(self) -> ElementType:
        return self.region.element

    @property
    def address(self) -> Address:
        return self.region.address

    @property
    def strides(self) -> Shape:
        return self.region.strides

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def outcome(self) -> Outcome:
        return Outcome(self.region, ONE, self.accumulate)

    def picked(self, axes: Sequence[int]) -> Tensor:
        return self.laid_out(pick(self.shape, axes), pick(self.strides, axes))

    def laid_out(self, shape: Shape, strides: Shape) -> Tensor:
        return self._replace(shape=shape, region=self.region._replace(strides=strides))

    def moved(self, cells: int) -> Tensor:
        return self._replace(region=self.region.moved(cells))

    def stride_of(self, axes: Sequence[int]) -> int | None:
        """That of the axes together, if they act as one."""
        (_, stride), *more = merged(*self.picked(axes).layout) or [(1, 1)]
        return None if more else stride

    @property
    def layout(self) -> tuple[Shape, Shape]:
        return self.shape, self.strides

    @property
    def is_contiguous(self) -> bool:
        return self.stride_of(range(len(self.shape))) == 1

    @property
    def is_compact(self) -> bool:
        return is_compact(self.shape, self.region)


def new_tensor(planner: Planner, element: ElementType, shape: Shape) -> Tensor:
    address = planner.scratch(element, prod(shape))
    return Tensor(shape, Region(address, element, dense_strides(shape), 0))


def copy_of(planner: Planner, x: Tensor, element: ElementType | None = None) -> Tensor:
    copy = new_tensor(planner, element or x.element, x.shape)
    if x.size:
        add_copy(planner, x.shape, x.region, copy.region)
    return copy


def converted(planner: Planner, x: Tensor, element: ElementType) -> Tensor:
    return x if x.element is element else copy_of(planner, x, element)


def compact(planner: Planner, x: Tensor) -> Tensor:
    return x if x.is_compact else copy_of(planner, x)


def as_rows(planner: Planner, x: Tensor) -> Tensor:
    """A matrix in which all axes but the last count the rows."""
    leading = range(len(x.shape) - 1)
    x = copy_of(planner, x) if x.stride_of(leading) is None else x
    return x.laid_out((prod(x.shape[:-1]), x.shape[-1]), (x.stride_of(leading) or 0, x.strides[-1]))


def source_of(value: Tensor | Uniform | None, default: float = 0) -> Source:
    if value is None:
        return Uniform(default)
    return value.region if isinstance(value, Tensor) else value


@contextmanager
def writing(
    planner: Planner, out: Tensor, as_it_is: bool, element: ElementType | None = None
) -> Iterator[Tensor]:
    """`out` itself, or else compact scratch that is delivered to it afterwards."""
    if as_it_is:
        yield out
        return
    scratch = new_tensor(planner, element or out.element, out.shape)
    yield scratch
    if out.accumulate:
        scratch = converted(planner, scratch, out.element)
    add_outcome(planner, out.shape, scratch.region, out.outcome)


def overwriting(planner: Planner, out: Tensor) -> AbstractContextManager[Tensor]:
    """For a kernel that needs a compact result, and cannot add to it."""
    return writing(planner, out, out.is_compact and not out.accumulate)


def add_constant(planner: Planner, out: Tensor, value: float = 0.0) -> None:
    if out.size:
        add_outcome(planner, out.shape, Uniform(value), out.outcome)


def add_cells(planner: Planner, kernel: str, out: Tensor, **sources: Source) -> None:
    add_cellwise(planner, BUILT_IN.signature(kernel, out.element), out.shape, sources, out.region)


def along_axis(values: Tensor, axis: int, rank: int) -> Region:
    """A vector, laid along one of `rank` axes."""
    strides = tuple(values.strides[0] if one == axis else 0 for one in range(rank))
    return values.region._replace(strides=strides)


def require_countable(operation: str, what: str, cells: int) -> None:
    if cells > MOST_CELLS:
        raise ValueError(f"{operation}: {what} has {cells} cells, past the limit of {MOST_CELLS}")
