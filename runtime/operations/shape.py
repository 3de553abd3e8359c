"""Views and copies."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import partial
from math import prod
from typing import Any

from ...generated.records import PACKET_BYTES
from ..array import Array, ArrayLike, allocate
from ..context import current_context
from ..csr import CsrMatrix, on_csr
from ..dispatch import operation
from ..dtypes import DTypeLike, element_type, is_boolean
from ..forms import Form, dense_form
from ..launch import Address
from ..methods import run
from ..plan import Planner, cached_plan
from ..planning.boxes import SECTOR_BYTES
from ..planning.copies import add_copy
from ..planning.regions import Region
from ..shapes import (
    Shape,
    ShapeLike,
    as_axes,
    as_axis,
    ceil_div,
    dense_strides,
    integers,
    merged,
    round_up,
)
from .operands import as_array, as_values, common_type, shared_context
from .results import check_out, copied, copy_into, delivered, overwrites
from .transfer import upload

# The cache of plans bounds their number, and this their size.
_MOST_PLANNED_PARTS = 16
# For `_band_rows`: the mean bytes of a piece, and the share of the cache that a band takes.
_LONGEST_BANDED_PIECE, _BAND_SHARE = 100, 0.4


def _axis_order(operation: str, x: Array, order: str) -> range | None:
    if order not in ("C", "F", "K"):
        raise ValueError(f'{operation}: order must be "C", "F" or "K", not {order!r}')
    return None if order == "K" else range(x.ndim)[:: 1 if order == "C" else -1]


def duplicate(x: Array, order: range | None = None) -> Array:
    """A copy in the same type, which of a mask is a mask."""
    result = copied(x, x._form.element, order)
    if x._form.is_mask:
        result._form = result._form.as_mask
    return result


@operation
def copy(x: ArrayLike, order: str = "K", out: Array | None = None) -> Array:
    """A new array in the order of x, or in "C" or "F" order."""
    if isinstance(x, CsrMatrix):
        return x.copy() if out is None else x.to_dense(out)
    x = as_array("copy", "x", x, shared_context("copy", (x, out)))
    if out is None:
        return duplicate(x, _axis_order("copy", x, order))
    check_out("copy", out, x.context, x.shape, x._form.element)
    copy_into(out, x)
    return out


@operation
def ascontiguousarray(x: ArrayLike) -> Array:
    """The array in C order, copied only if it is not already."""
    if type(x) is not Array:
        x = as_array("ascontiguousarray", "x", x)
    return x if x._form.is_contiguous else duplicate(x, range(x.ndim))


@operation
def astype(x: ArrayLike, dtype: DTypeLike, *, copy: bool = True) -> Array:
    """The array in another type, rounded to nearest; to an integer type, towards zero."""
    if is_boolean(dtype):
        return run("not_equal", x, 0)
    element = element_type("astype", dtype)
    if isinstance(x, CsrMatrix):
        is_same = x._form.element is element
        return on_csr("csr_astype", "astype", x.copy() if copy and is_same else x, element)
    if not isinstance(x, Array):
        return upload("astype", "x", x, current_context(), element)
    return x if not copy and x._form.element is element else copied(x, element, name="astype")


@operation
def transpose(x: ArrayLike, axes: Sequence[int] | None = None) -> Array:
    """A view with the axes in the given order, by default reversed."""
    if axes is None and type(x) is Array:
        return x._view_as(x._form.transposed)
    x = x if isinstance(x, CsrMatrix) else as_array("transpose", "x", x)
    order = range(x.ndim)[::-1] if axes is None else as_axes("transpose", axes, x.ndim)
    if len(order) != x.ndim:
        raise ValueError(f"transpose: axes {axes} do not name each axis of shape {x.shape}")
    if isinstance(x, CsrMatrix):
        return x.T if order[0] else x
    return x._permuted(order)


@operation
def reshape(x: ArrayLike, shape: ShapeLike, order: str = "C") -> Array:
    """The cells, read and placed in C or F order. A view if strides allow, else a copy."""
    if type(x) is not Array:
        x = as_array("reshape", "x", x)
    asked = integers("reshape", "shape", shape)
    forms, key = x._form.context.forms, ("reshape", x._form, asked)
    if order == "C" and (form := forms.get(key)):
        return x._view_as(form)
    wanted = _resolved(x, asked)
    if order == "F":
        return transpose(reshape(transpose(x), wanted[::-1]))
    if order != "C":
        raise ValueError(f'reshape: order must be "C" or "F", not {order!r}')
    strides = _strides_as(x, wanted)
    if strides is None:
        return reshape(copy(x, "C"), wanted)
    view = x._view(wanted, strides)
    forms.keep(key, view._form)
    return view


def _resolved(x: Array, shape: Shape) -> Shape:
    known = prod(size for size in shape if size != -1)
    full = shape
    if shape.count(-1) == 1 and known > 0:
        full = tuple(x.size // known if size == -1 else size for size in shape)
    if prod(full) != x.size or any(size < 0 for size in full):
        raise ValueError(f"reshape: x of shape {x.shape} does not fit shape {shape}")
    return full


def _strides_as(x: Array, shape: Shape) -> Shape | None:
    """Strides under which x has the shape, if each new axis lies within one stretch of memory."""
    if x._form.is_contiguous:
        return dense_strides(shape)
    stretches = iter(merged(x.shape, x._form.strides))
    left, stride, strides = 1, 1, []
    for size in reversed(shape):
        if left == 1 and size > 1:
            left, stride = next(stretches)
        if left % size:
            return None
        strides.append(stride)
        left, stride = left // size, stride * size
    return tuple(reversed(strides))


@operation
def concatenate(
    arrays: Sequence[ArrayLike], axis: int | None = 0, out: Array | None = None
) -> Array:
    """The arrays joined along an axis, or with None flattened and joined. CSR ones give CSR."""
    name, arrays = "concatenate", list(arrays)
    if not arrays:
        raise ValueError("concatenate: arrays is empty")
    if out is None and type(axis) is int and (joined := _joined_at_once(arrays, axis)) is not None:
        return joined
    if out is None and all(isinstance(part, CsrMatrix) for part in arrays):
        return on_csr("csr_concatenate", arrays, axis)
    context = shared_context(name, (*arrays, out))
    arrays = [part.to_dense() if isinstance(part, CsrMatrix) else part for part in arrays]
    values = as_values(name, {f"arrays[{i}]": part for i, part in enumerate(arrays)}, context)
    parts = [as_array(name, label, value, context) for label, value in values.items()]
    if axis is None:
        parts = [reshape(part, -1) for part in parts]
    along, result = _joined_form(parts, 0 if axis is None else axis)
    if out is not None:
        check_out(name, out, context, result.shape, result.element)
    direct = out is not None and not overwrites(out, parts, in_place=False)
    target = out if out is not None and direct else allocate(result)
    strides, start = target._form.strides, 0
    for part in parts:
        copy_into(target._view(part.shape, strides, start * strides[along]), part, name)
        start += part.shape[along]
    return delivered(target, out)


def _joined_form(parts: Sequence[Array], axis: int) -> tuple[int, Form]:
    """With the axis, counted from the front."""
    context, along = (
        shared_context("concatenate", parts),
        as_axis("concatenate", axis, parts[0].ndim),
    )
    shape = joined_shape([part.shape for part in parts], along)
    form = dense_form(context, common_type(context, parts, integers_stay=True), shape)
    return along, form.as_mask if all(part._form.is_mask for part in parts) else form


def _joined_at_once(parts: Sequence[Any], axis: int) -> Array | None:
    """One plan for a few arrays. It pins them all, so it gives None where memory is short."""
    if len(parts) > _MOST_PLANNED_PARTS:
        return None
    key: tuple[Hashable, ...] = ("concatenate", axis)
    for part in parts:
        if type(part) is not Array:
            return None
        key += (part._form,)
    context = parts[0]._form.context
    if context.memory.careful:
        return None

    try:
        plan = context.plans.get(key) or cached_plan(context, key, partial(_join, parts, axis))
        return plan(*parts)
    except MemoryError:
        return None


def _join(parts: Sequence[Array], axis: int, planner: Planner) -> Address:
    along, result = _joined_form(parts, axis)
    sources = [Region.given(planner, part._form) for part in parts]
    target, rows = Region.new(planner, result), _band_rows(result, along, parts)
    for first in range(0, result.shape[0], rows):
        start = first * result.strides[0]
        for part, source in zip(parts, sources, strict=True):
            if part.size:
                shape = (min(rows, part.shape[0] - first), *part.shape[1:])
                band = source.moved(first * source.strides[0])
                add_copy(planner, shape, band, target.moved(start))
            start += part.shape[along] * result.strides[along]
    return target.address


def _band_rows(result: Form, along: int, parts: Sequence[Array]) -> int:
    """Writing part of a sector is slow, so short pieces of a row should meet in the cache."""
    rows, pieces = result.shape[0], [prod(x.shape[along:]) * result.element.size for x in parts]
    are_short = sum(pieces) <= len(pieces) * _LONGEST_BANDED_PIECE
    if not (along and result.size and are_short and any(one % SECTOR_BYTES for one in pieces)):
        return max(rows, 1)
    bands = ceil_div(result.nbytes, int(result.context.device.cache_bytes * _BAND_SHARE))
    # Each band then begins on a packet.
    return round_up(ceil_div(rows, bands), PACKET_BYTES)


def joined_shape(shapes: Sequence[Shape], axis: int) -> Shape:
    first = shapes[0]
    for i, shape in enumerate(shapes):
        if len(shape) != len(first) or _without(shape, axis) != _without(first, axis):
            raise ValueError(
                f"concatenate: arrays[{i}] of shape {shape} does not match arrays[0] of shape "
                f"{first} outside axis {axis}"
            )
    return (*first[:axis], sum(shape[axis] for shape in shapes), *first[axis + 1 :])


def _without(shape: Shape, axis: int) -> Shape:
    return shape[:axis] + shape[axis + 1 :]
