"""Arithmetic on shapes, axes and strides. Strides here count cells, not bytes."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex, TypeAlias

from numpy.exceptions import AxisError

Shape: TypeAlias = tuple[int, ...]
ShapeLike: TypeAlias = SupportsIndex | Sequence[SupportsIndex]


def integers(operation: str, name: str, value: Any) -> Shape:
    """Reads an argument that is one integer or several."""
    if type(value) is int:
        return (value,)
    try:
        several = isinstance(value, (tuple, list, range)) or getattr(value, "ndim", 0) > 0
        return tuple(map(operator.index, value if several else (value,)))
    except TypeError:
        raise TypeError(
            f"{operation}: {name} must be an integer or integers, not {value!r}"
        ) from None


def integer(operation: str, name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{operation}: {name} must be an integer, not {value!r}") from None


def as_shape(operation: str, value: ShapeLike) -> Shape:
    if type(value) is tuple:
        for size in value:
            if type(size) is not int or size < 0:
                break
        else:
            return value
    shape = integers(operation, "shape", value)
    for size in shape:
        if size < 0:
            raise ValueError(f"{operation}: shape {shape} has a negative size")
    return shape


def as_axis(operation: str, axis: Any, rank: int) -> int:
    index = integer(operation, "axis", axis)
    if not -rank <= index < rank:
        raise AxisError(index, rank, operation)
    return index % rank


def as_axes(operation: str, axis: Any, rank: int) -> Shape:
    """Reads `axis`, where None means all."""
    if axis is None:
        return tuple(range(rank))
    axes = tuple(as_axis(operation, one, rank) for one in integers(operation, "axis", axis))
    if len(set(axes)) < len(axes):
        raise ValueError(f"{operation}: axis {axis} names an axis twice")
    return axes


def pick(values: Sequence[int], axes: Iterable[int]) -> Shape:
    return tuple([values[axis] for axis in axes])


def offset_of(index: Iterable[int], strides: Iterable[int]) -> int:
    return sum(map(int.__mul__, index, strides))


def dense_strides(shape: Shape, order: Sequence[int] | None = None) -> Shape:
    """Strides with no gaps. `order` lists the axes from slowest to fastest, by default as in C."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return tuple(strides)


def memory_order(strides: Shape, axes: Iterable[int] | None = None) -> Shape:
    """Axes from slowest to fastest."""
    chosen = range(len(strides)) if axes is None else axes
    return tuple(sorted(chosen, key=lambda axis: -abs(strides[axis])))


def merged(shape: Shape, strides: Shape) -> list[tuple[int, int]]:
    """(size, stride) pairs, innermost first, with neighbours that act as one axis joined."""
    axes: list[tuple[int, int]] = []
    for size, stride in zip(reversed(shape), reversed(strides), strict=True):
        if size == 1:
            continue
        if axes and stride == axes[-1][0] * axes[-1][1]:
            axes[-1] = (size * axes[-1][0], axes[-1][1])
        else:
            axes.append((size, stride))
    return axes


def broadcast_shape(operation: str, shapes: dict[str, Shape]) -> Shape:
    rank = max(map(len, shapes.values()))
    result = []
    for sizes in zip(
        *((1,) * (rank - len(shape)) + shape for shape in shapes.values()), strict=True
    ):
        stretched = set(sizes) - {1}
        if len(stretched) > 1:
            listed = " and ".join(f"{name} of shape {shape}" for name, shape in shapes.items())
            raise ValueError(f"{operation}: {listed} do not broadcast together")
        result.append(stretched.pop() if stretched else 1)
    return tuple(result)


def stretches_to(shape: Shape, target: Shape) -> bool:
    if shape == target:
        return True
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(size in (1, wanted) for size, wanted in pairs)


def broadcast_strides(shape: Shape, strides: Shape, rank: int) -> Shape:
    own = [stride if size != 1 else 0 for size, stride in zip(shape, strides, strict=True)]
    return (0,) * (rank - len(shape)) + tuple(own)


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def round_up(value: int, unit: int) -> int:
    return ceil_div(value, unit) * unit


def power_above(number: int) -> int:
    """The least power of two that is not below the number."""
    return 1 << (number - 1).bit_length()


def power_below(number: int) -> int:
    return 1 << number.bit_length() - 1
