"""What all calls of cuDNN share: descriptors, compact operands, and saying what it cannot do."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from ....generated.binding import LibraryError, Owner
from ...dtypes import ElementType
from ...handles import wrappers
from ...launch import Address
from ...plan import Planner
from ...shapes import Shape, dense_strides
from ..copies import add_copy
from .tensors import Tensor, copy_of, require_countable, writing
from .windows import POINT, Windows

# Plans keep their own descriptors alive, and are bounded too.
descriptor_cache = lru_cache(maxsize=512)


class UnsupportedError(LibraryError):
    """cuDNN cannot do this case. The default then takes the kernel."""

    def __init__(self, planner: Planner, what: str) -> None:
        super().__init__(f'{planner.operation}: cuDNN cannot do {what}. Use impl="kernel".')


def at_least_4d(shape: Shape) -> Shape:
    return (*shape, *[1] * (4 - len(shape)))


def symmetric_2d(planner: Planner, windows: Windows) -> Windows:
    if not all(span.is_symmetric for span in windows):
        raise UnsupportedError(planner, "padding that differs before and after")
    return windows if len(windows) > 1 else (*windows, POINT)


@descriptor_cache
def tensor_descriptor(element: ElementType, shape: Shape, order: Shape | None = None) -> Owner:
    descriptor: Owner = wrappers("cudnn").create_tensor_descriptor()
    shape = at_least_4d(shape)
    own = wrappers("cudnn", element)
    own.set_tensor_nd_descriptor(descriptor, len(shape), shape, dense_strides(shape, order))
    return descriptor


def described(
    planner: Planner, x: Tensor, shape: Shape | None = None, order: Shape | None = None
) -> tuple[Owner, Address]:
    """The two arguments that stand for a compact tensor, whose `shape` may lie in an `order`."""
    planner.context.handles.require(planner.operation, "cudnn")
    require_countable(planner.operation, "a tensor", x.size)
    return tensor_descriptor(x.element, shape or x.shape, order), x.address


@contextmanager
def written(
    planner: Planner, out: Tensor, shape: Shape | None = None, order: Shape | None = None
) -> Iterator[tuple[float, Owner, Address]]:
    """The three arguments that stand for a result: beta, its descriptor and its address."""
    if out.accumulate and not out.is_compact:
        # cuDNN adds to a copy, since a 16-bit result on its own would be rounded or overflow.
        total = copy_of(planner, out)
        yield 1.0, *described(planner, total, shape, order)
        add_copy(planner, out.shape, total.region, out.region)
        return
    with writing(planner, out, out.is_compact) as target:
        yield float(target.accumulate), *described(planner, target, shape, order)


def call(planner: Planner, name: str, element: ElementType, *arguments: Any) -> None:
    planner.call("cudnn", getattr(wrappers("cudnn", element), name), *arguments)
