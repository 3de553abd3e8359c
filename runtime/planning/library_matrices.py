"""Matrices as cuBLAS and cuBLASLt can address them, and the workspace that both get."""

from __future__ import annotations

from typing import NamedTuple

from ..launch import Address
from ..plan import Planner
from ..shapes import Shape, dense_strides, merged
from .matrices import add_compact_copy, spare_bytes
from .regions import Region

# The least with which no routine fails, and what NVIDIA recommends for its largest cards.
_LEAST_WORKSPACE_BYTES, _WORKSPACE_BYTES = 16 << 10, 32 << 20
# Some of cuBLAS's kernels give wrong results past this offset, even through the 64-bit entries.
MOST_OFFSET = 2**31 - 1


class LibraryMatrix(NamedTuple):
    """A stack of matrices."""

    address: Address
    by_rows: bool
    leading: int
    stack_stride: int
    misalignment: int


def stored_as_is(shape: Shape, x: Region) -> LibraryMatrix | None:
    (rows, columns), (row, column) = shape[-2:], x.strides[-2:]
    (_, step), *more = merged(shape[:-2], x.strides[:-2]) or [(1, 0)]
    if more or step < 0:
        return None
    if (column == 1 or columns == 1) and (row >= columns or rows == 1):
        return LibraryMatrix(x.address, True, max(row, columns), step, x.misalignment)
    if (row == 1 or rows == 1) and (column >= rows or columns == 1):
        return LibraryMatrix(x.address, False, max(column, rows), step, x.misalignment)
    return None


def stored(planner: Planner | None, shape: Shape, x: Region) -> LibraryMatrix:
    """Copies what has no such layout. With no planner, it only tells what the layout will be."""
    if not any(x.strides[:-2]):
        shape, x = shape[-2:], x._replace(strides=x.strides[-2:])
    if found := stored_as_is(shape, x):
        return found
    unmade = x._replace(strides=dense_strides(shape), misalignment=0)
    found = stored_as_is(shape, add_compact_copy(planner, shape, x) if planner else unmade)
    assert found is not None
    return found


def spans(rows: int, columns: int, x: Region) -> tuple[int, int]:
    """How far each axis reaches. A matrix that repeats its cells reaches further once copied."""
    down, across = (rows - 1) * abs(x.strides[-2]), (columns - 1) * abs(x.strides[-1])
    return max((down, across), ((rows - 1) * columns, columns - 1), key=sum)


def is_addressable(rows: int, columns: int, x: Region) -> bool:
    return sum(spans(rows, columns, x)) < MOST_OFFSET


def workspace_bytes(planner: Planner) -> int:
    return max(min(_WORKSPACE_BYTES, spare_bytes(planner.context)), _LEAST_WORKSPACE_BYTES)
