"""Running sums and their kin."""

from __future__ import annotations

from typing import Any

from ..array import Array, ArrayLike
from ..dispatch import operation
from ..dtypes import DTypeLike, ElementType
from ..forms import dense_form
from ..loader import BUILT_IN
from ..plan import Planner
from ..planning.boxes import Axes
from ..planning.cellwise import result_order
from ..planning.regions import Region, Source
from ..planning.scans import add_scan
from ..shapes import as_axis, broadcast_shape, dense_strides, integer
from .operands import (
    arithmetic_type,
    as_array,
    as_type,
    as_values,
    common_type,
    shapes_of,
    shared_context,
)
from .results import Value, compute
from .shape import reshape


def _scan(
    name: str, values: dict[str, Value], element: ElementType, axis: int, out: Array | None
) -> Array:
    shape = broadcast_shape(name, shapes_of(values))
    along = as_axis(name, axis, len(shape))
    given = [as_type(name, parameter, value, element) for parameter, value in values.items()]
    forms = [value._form for value in given if isinstance(value, Array)]
    order = result_order(shape, forms)

    def add_launches(planner: Planner, sources: list[Source], target: Region) -> None:
        axes = Axes.by_memory(shape, dense_strides(shape, order), (along,), element.size)
        inputs = {
            name: one.broadcast(len(shape)) for name, one in zip(values, sources, strict=True)
        }
        add_scan(planner, BUILT_IN.signature(name, element), shape, axes, inputs, target)

    result = dense_form(forms[0].context, element, shape, order)
    return compute((name, axis), given, result, out, add_launches, in_place=True)


def _cumulate(
    name: str, data: Any, axis: int | None, dtype: DTypeLike | None, out: Array | None
) -> Array:
    if type(data) is Array and type(axis) is int and dtype is None and out is None:
        plan = data._form.plans.get((name, axis, data._form))
        if plan is not None:
            result: Array = plan(data)
            return result
    x = as_array(name, "x", data, shared_context(name, (data, out)))
    if axis is None or x.ndim == 0:
        x = reshape(x, -1)
    axis = 0 if axis is None else integer(name, "axis", axis)
    return _scan(name, {"x": x}, arithmetic_type(name, x, dtype, out), axis, out)


@operation
def cumsum(
    x: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None, out: Array | None = None
) -> Array:
    """The running sum along an axis, or with None over the flattened array."""
    return _cumulate("cumsum", x, axis, dtype, out)


@operation
def cumprod(
    x: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None, out: Array | None = None
) -> Array:
    """The running product. A value that overflows or underflows does not spoil later ones."""
    return _cumulate("cumprod", x, axis, dtype, out)


@operation
def cummin(x: ArrayLike, axis: int | None = None, out: Array | None = None) -> Array:
    """The running minimum; NaN from the first NaN on."""
    return _cumulate("cummin", x, axis, None, out)


@operation
def cummax(x: ArrayLike, axis: int | None = None, out: Array | None = None) -> Array:
    """The running maximum; NaN from the first NaN on."""
    return _cumulate("cummax", x, axis, None, out)


@operation
def linear_recurrence(a: ArrayLike, b: ArrayLike, out: Array | None = None) -> Array:
    """y[0] = a[0] and y[i] = a[i] + b[i] * y[i - 1], along axis 0. The operands broadcast."""
    name = "linear_recurrence"
    context = shared_context(name, (a, b, out))
    values = as_values(name, {"a": a, "b": b}, context)
    return _scan(name, values, common_type(context, values.values(), integers_stay=False), 0, out)
