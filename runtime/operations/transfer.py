"""Moving data between the host and a device."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from ..array import Array, HostArray, allocate
from ..context import Context, current_context
from ..dispatch import operation
from ..dtypes import FLOAT32, FLOAT64, INT64, DTypeLike, ElementType, element_type, held_as
from ..forms import dense_form
from ..shapes import memory_order, pick
from .results import converted, copied


@operation
def asarray(data: Any, dtype: DTypeLike | None = None) -> Array:
    """Uploads what NumPy can make an array of, into the current context.

    Floating input gets the context's precision if it has one, and otherwise keeps its type. An
    `Array` is returned as it is, unless `dtype` asks for another type.
    """
    element = None if dtype is None else element_type("asarray", dtype)
    if isinstance(data, Array):
        return data if element is None else converted(data, element)
    return upload("asarray", "data", data, current_context(), element)


@operation
def to_numpy(x: Array) -> HostArray:
    """Waits for the values and returns them in a new NumPy array."""
    if not isinstance(x, Array):
        raise TypeError(f"to_numpy: x must be an Array, not {type(x).__name__}")
    form, context = x._form, x.context
    order = memory_order(form.strides)
    shape = pick(form.shape, order)
    if not x._view(shape, pick(form.strides, order))._form.is_contiguous:
        x = copied(x, form.element, order)
    host = np.empty(shape, form.element.numpy)
    with context.lock:
        context.require_open()
        if host.size:
            context.device.download(host.ctypes.data, x._buffer.address + x._offset, host.nbytes)
        context.synchronize()
    return host if order == tuple(sorted(order)) else host.transpose(np.argsort(order).tolist())


def upload(
    operation: str, name: str, data: Any, context: Context, element: ElementType | None = None
) -> Array:
    host = host_array(operation, name, data)
    own = held_as(host.dtype)
    if own is None:
        own, natural = _stand_in(operation, name, host, context, element)
    else:
        natural = (context.precision or own) if own.floating else own
    element = element or natural
    _check_range(operation, name, host, element)

    fortran = host.flags.f_contiguous and not host.flags.c_contiguous
    host = np.asarray(host, own.numpy, order="F" if fortran else "C")
    order = range(host.ndim)[:: -1 if fortran else 1]
    result = allocate(dense_form(context, own, host.shape, order))
    write(result, host)
    return converted(result, element)


def write(target: Array, host: HostArray) -> None:
    """Uploads into an array that has the host array's type and layout, with no gaps."""
    with target.context.lock:
        target.context.require_open()
        if host.size:
            address = target._buffer.address + target._offset
            target.context.device.upload(address, host.ctypes.data, host.nbytes)


def host_array(operation: str, name: str, data: Any) -> HostArray:
    # A mask can exist only once its module is loaded, and that import is slow.
    if "numpy.ma" in sys.modules and np.ma.is_masked(data):
        raise TypeError(f"{operation}: {name} has masked cells; fill them first, as with .filled()")
    if hasattr(data, "toarray"):
        raise TypeError(f"{operation}: {name} is sparse; make it dense first, as with .toarray()")
    try:
        return np.asarray(data)
    except ValueError as error:
        raise ValueError(f"{operation}: {name} is not an array: {error}") from None


def _stand_in(
    operation: str, name: str, host: HostArray, context: Context, wanted: ElementType | None
) -> tuple[ElementType, ElementType]:
    """For a dtype that no array has: the type that carries it over, and the one it gets."""
    kind, size = host.dtype.kind, host.dtype.itemsize
    if kind == "u" and size >= 4:
        return FLOAT64 if wanted and wanted.floating else INT64, INT64
    if kind in "biu":
        return FLOAT32, context.default_float
    if kind == "f":
        return FLOAT64, context.default_float
    raise TypeError(
        f"{operation}: {name} has dtype {host.dtype}, but only real numbers are supported"
    )


def _check_range(operation: str, name: str, host: HostArray, element: ElementType) -> None:
    if host.size and not element.floating and not np.can_cast(host.dtype, element.numpy):
        for value in (host.min(), host.max()):
            whole_number(operation, name, value.item(), element)


def whole_number(operation: str, name: str, value: float, element: ElementType) -> int:
    """The number without its fraction, if an integer type can hold that."""
    bound = 1 << 8 * element.size - 1
    if not -bound <= value < bound:
        raise OverflowError(
            f"{operation}: {name} has the value {value}, which {element} cannot hold"
        )
    return int(value)
