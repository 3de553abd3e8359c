"""`x[key]` and `x[key] = value`."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from ..array import Array, ArrayLike
from ..csr import CsrMatrix, on_csr
from ..dispatch import operation
from ..faults import out_of_range
from ..shapes import stretches_to
from .host_data import host_array
from .indexed import take
from .operands import as_type, as_value, shared_context
from .results import copied, copy_into
from .shape import transpose
from .transfer import write


class _Selection(NamedTuple):
    view: Array
    # At most one array of indices: the axis of the view that it acts on, and the array.
    gather: tuple[int, Any] | None
    # NumPy moves the indices' axes to the front if slices part them from an integer index.
    scattered: bool


def is_index_array(index: object) -> bool:
    if isinstance(index, Array | np.ndarray):
        return index.ndim > 0
    return isinstance(index, list | tuple | range)


def _select(name: str, x: Array, key: Any) -> _Selection:
    items = key if isinstance(key, tuple) else (key,)
    named = sum(item is not None and item is not Ellipsis for item in items)
    ellipses = sum(item is Ellipsis for item in items)
    if named > x.ndim or ellipses > 1:
        raise IndexError(f"{name}: too many indices for an array of shape {x.shape}")

    axes = iter(zip(x.shape, x._form.strides, strict=True))
    kept: list[tuple[int, int]] = []
    start, gather, picking = 0, None, []
    for place, item in enumerate(items):
        if item is None:
            kept.append((1, 0))
        elif item is Ellipsis:
            kept += [next(axes) for _ in range(x.ndim - named)]
        elif isinstance(item, slice):
            size, stride = next(axes)
            chosen = range(size)[item]
            kept.append((len(chosen), stride * chosen.step if len(chosen) > 1 else stride))
            start += stride * chosen.start if chosen else 0
        elif is_index_array(item):
            if gather is not None:
                raise IndexError(f"{name}: only one axis at a time can take an array of indices")
            gather = (len(kept), item)
            kept.append(next(axes))
            picking.append(place)
        else:
            size, stride = next(axes)
            start += stride * position(name, item, size)
            picking.append(place)
    kept += axes
    view = x._view(tuple([size for size, _ in kept]), tuple([stride for _, stride in kept]), start)
    return _Selection(view, gather, bool(picking) and picking[-1] - picking[0] >= len(picking))


def position(name: str, item: Any, size: int) -> int:
    try:
        index = None if isinstance(item, bool) else operator.index(item)
    except TypeError:
        index = None
    if index is None:
        raise IndexError(
            f"{name}: {item!r} is no index; use integers, slices, ..., None or an integer array"
        )
    if not -size <= index < size:
        raise IndexError(out_of_range(name, index, size))
    return index % size


@operation
def getitem(x: Array, key: Any) -> Array:
    """`x[key]`: a view, but as in NumPy a copy of a single cell or by an array of indices."""
    if isinstance(x, CsrMatrix):
        return on_csr("csr_getitem", "getitem", x, key)
    view, gather, scattered = _select("getitem", x, key)
    if gather is None:
        items = key if isinstance(key, tuple) else (key,)
        is_cell = not view.shape and not any(item is Ellipsis for item in items)
        is_copy = is_cell or any(isinstance(item, np.ndarray) for item in items)
        return copied(view, view._form.element) if is_copy else view
    axis, indices = gather
    if scattered:
        view, axis = transpose(view, (axis, *range(axis), *range(axis + 1, view.ndim))), 0
    return take(view, indices, axis)


@operation
def setitem(x: Array, key: Any, value: ArrayLike) -> None:
    """`x[key] = value`, in stream order. The value is broadcast and converted to the type of x."""
    name = "setitem"
    if not isinstance(x, Array):
        raise TypeError(f"setitem: x must be an Array, not {type(x).__name__}")
    view, gather, _ = _select(name, x, key)
    if gather is not None:
        raise IndexError("setitem: cells cannot be set through an array of indices; see index_add")
    form = view._form
    form.require_writable(name)
    if isinstance(value, np.ndarray) and value.shape == view.shape:
        write(name, "value", view, host_array(name, "value", value))
        return
    source = as_value(name, "value", value, shared_context(name, (x, value)), form.element)
    if not isinstance(source, Array):
        copy_into(view, as_type(name, "value", source, form.element), name)
        return
    extra = max(source.ndim - view.ndim, 0)
    if not stretches_to(source.shape, (1,) * extra + view.shape):
        raise ValueError(f"setitem: value of shape {source.shape} does not fit shape {view.shape}")
    copy_into(
        view,
        source._view(source.shape[extra:], source._form.strides[extra:]) if extra else source,
        name,
    )
