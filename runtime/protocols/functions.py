"""NumPy's other functions on arrays. For those that are not here, NumPy raises its TypeError."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from ..array import Array
from ..context import call_in
from ..csr import CsrMatrix
from ..dispatch import OPERATIONS, protocol
from ..dtypes import is_boolean
from ..operations.operands import as_array
from ..shapes import Shape, as_axes, broadcast_strides, integers, pick

_KNOWN_TYPES = (Array, CsrMatrix, np.ndarray)


@protocol
def numpy_function(
    first: Array | CsrMatrix, function: Any, types: Iterable[type], given: Any, options: Any
) -> Any:
    for kind in types:
        if kind is not Array and not issubclass(kind, _KNOWN_TYPES):
            return NotImplemented
    if not options and (name := _PLAIN.get(function)):
        return OPERATIONS[name](*given)
    if own := _OPERATIONS.get(function):
        return own(*given, **options)
    context = first._form.context
    if (name := _CREATORS.get(function)) and "order" not in options and "device" not in options:
        return call_in(context, OPERATIONS[name], given, options)
    own = _FUNCTIONS.get(function)
    return NotImplemented if own is None else call_in(context, own, given, options)


def _same(name: str, **renamed: str) -> Callable[..., Any]:
    """An operation whose parameters are in NumPy's order, though some have other names."""

    def call(*given: Any, **options: Any) -> Any:
        if not options or renamed.keys().isdisjoint(options):
            return OPERATIONS[name](*given, **options)
        return OPERATIONS[name](*given, **{renamed.get(k, k): v for k, v in options.items()})

    return call


def _accumulating(name: str) -> Callable[..., Any]:
    """With a whole `dtype`, as Dask gives for counts. Such sums are exact up to 2^53."""

    def call(a: Any, axis: Any = None, dtype: Any = None, *more: Any, **options: Any) -> Any:
        if dtype is None or isinstance(dtype, str) or np.dtype(dtype).kind not in "iu":
            return OPERATIONS[name](a, axis, dtype, *more, **options)
        result = OPERATIONS[name](a.astype(dtype), axis, np.float64, *more, **options)
        return result.astype(dtype, copy=False)

    return call


def _dense(a: Any) -> Array:
    return as_array("NumPy's function", "an argument", a)


def _stand_in(shape: Shape) -> Any:
    """What NumPy can check and reshape, in no memory."""
    return np.broadcast_to(np.empty((), np.uint8), shape)


def _reshaping(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that only adds or drops axes of size 1."""
    return lambda a, *given, **options: _dense(a).reshape(
        function(_stand_in(np.shape(a)), *given, **options).shape
    )


def _permuting(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(a: Any, *given: Any, **options: Any) -> Any:
        return a.transpose(function(_stand_in(tuple(range(a.ndim))), *given, **options).shape)

    return call


def _broadcast_to(array: Array, shape: Any, subok: bool = False) -> Array:
    """A view that cannot be written, as in NumPy."""
    x = _dense(array)
    shape = np.broadcast_to(_stand_in(x.shape), shape).shape
    return x._view(shape, broadcast_strides(x.shape, x._form.strides, len(shape)), writable=False)


def _stack(arrays: Sequence[Any], axis: int = 0, out: Array | None = None) -> Any:
    return OPERATIONS["concatenate"](
        [_FUNCTIONS[np.expand_dims](one, axis) for one in arrays], axis, out
    )


def _vstack(tup: Sequence[Any]) -> Any:
    return OPERATIONS["concatenate"](
        [one if np.ndim(one) > 1 else _dense(one).reshape(1, -1) for one in tup]
    )


def _hstack(tup: Sequence[Any]) -> Any:
    parts = [one if np.ndim(one) else _dense(one).reshape(1) for one in tup]
    return OPERATIONS["concatenate"](parts, int(np.ndim(parts[0]) > 1))


def _like(fill: float | None) -> Callable[..., Any]:
    def call(
        a: Any, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None
    ) -> Any:
        shape = a.shape if shape is None else shape
        dtype = a.dtype if dtype is None or is_boolean(dtype) else dtype
        if fill is None:
            return OPERATIONS["empty"](shape, dtype)
        return OPERATIONS["full"](shape, fill, dtype)

    return call


def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    if not isinstance(axes, Sequence):
        axes = (range(-axes, 0), range(axes))
    a, b = _dense(a), _dense(b)
    summed = [
        as_axes("tensordot", integers("tensordot", "axes", n), x.ndim)
        for n, x in zip(axes, (a, b), strict=True)
    ]
    if pick(a.shape, summed[0]) != pick(b.shape, summed[1]):
        raise ValueError(f"tensordot: the shapes {a.shape} and {b.shape} differ along {axes}")
    matrices, shape = [], list[int]()
    for x, along in zip((a, b), summed, strict=True):
        kept = [axis for axis in range(x.ndim) if axis not in along]
        shape += pick(x.shape, kept)
        matrices.append(
            x.transpose([*kept, *along]).reshape(
                prod(pick(x.shape, kept)), prod(pick(x.shape, along))
            )
        )
    return (matrices[0] @ matrices[1].T).reshape(shape)


def _norm(x: Any, ord: None = None, axis: Any = None, keepdims: bool = False) -> Any:
    if ord is not None:
        return NotImplemented
    return OPERATIONS["sqrt"](x.sum_squares(axis, keepdims=keepdims))


def _any(a: Any, axis: Any = None, out: Array | None = None, keepdims: bool = False) -> Any:
    return OPERATIONS["greater"](a.count_nonzero(axis, keepdims=keepdims), 0, out)


def _all(a: Any, axis: Any = None, out: Array | None = None, keepdims: bool = False) -> Any:
    cells = prod(pick(a.shape, as_axes("all", axis, a.ndim)))
    return OPERATIONS["equal"](a.count_nonzero(axis, keepdims=keepdims), cells, out)


def _creating(name: str) -> Callable[..., Any]:
    def call(*given: Any, order: str = "C", device: None = None, **options: Any) -> Any:
        result = OPERATIONS[name](*given, **options)
        return result.copy("F") if order == "F" else result

    return call


def _array(
    object: Any,
    dtype: Any = None,
    order: str | None = None,
    *,
    copy: bool | None = True,
    ndmin: int = 0,
    subok: bool = False,
) -> Any:
    result = OPERATIONS["asarray"](object, None if is_boolean(dtype) else dtype)
    result = result.astype(bool) if is_boolean(dtype) else result
    result = result.copy(order) if order in ("C", "F") else result
    result = result.copy() if copy and result is object else result
    return result[(None,) * (ndmin - result.ndim)] if ndmin > result.ndim else result


# Without keywords, these are the operations of the same names.
_PLAIN = {
    getattr(np, name): name
    for name in (
        *("mean", "var", "std", "min", "max", "argmin", "argmax", "count_nonzero", "where"),
        *("round", "transpose", "reshape", "concatenate", "copy", "astype"),
    )
}
_CREATORS = {
    getattr(np, name): name for name in ("empty", "zeros", "ones", "full", "arange", "eye")
}
# These take their context from their operands.
_OPERATIONS: dict[Any, Callable[..., Any]] = {
    **{one: _same(name, a="x", correction="ddof") for one, name in _PLAIN.items()},
    **{getattr(np, name): _accumulating(name) for name in ("sum", "prod", "cumsum", "cumprod")},
    **{getattr(np.linalg, name): _same(name) for name in ("solve", "cholesky", "matmul")},
    np.amin: _same("min", a="x"),
    np.amax: _same("max", a="x"),
    np.around: _same("round", a="x"),
    np.clip: _same("clip", a="x", a_min="min", a_max="max"),
    np.dot: _same("dot"),
    np.bincount: _same("bincount", x="indices"),
    np.take: lambda a, indices, axis=None, out=None: OPERATIONS["take"](a, indices, axis, out),
}
# These may make arrays in the current context.
_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{one: _creating(name) for one, name in _CREATORS.items()},
    **{one: _reshaping(one) for one in (np.expand_dims, np.squeeze)},
    **{one: _permuting(one) for one in (np.swapaxes, np.moveaxis, np.matrix_transpose)},
    np.ascontiguousarray: _same("ascontiguousarray", a="x"),
    np.asarray: partial(_array, copy=None),
    np.asanyarray: partial(_array, copy=None),
    np.array: _array,
    np.ravel: lambda a, order="C": a.ravel(order),
    np.outer: lambda a, b, out=None: OPERATIONS["multiply"](
        _dense(a).reshape(-1, 1), _dense(b).reshape(-1), out
    ),
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.size: lambda a, axis=None: np.size(_stand_in(a.shape), axis),
    np.result_type: lambda *given: np.result_type(
        *(one.dtype if isinstance(one, Array | CsrMatrix) else one for one in given)
    ),
    np.empty_like: _like(None),
    np.zeros_like: _like(0),
    np.ones_like: _like(1),
    np.full_like: lambda a, fill_value, *given, **options: _like(fill_value)(a, *given, **options),
    np.broadcast_to: _broadcast_to,
    np.stack: _stack,
    np.vstack: _vstack,
    np.hstack: _hstack,
    np.tensordot: _tensordot,
    np.linalg.norm: _norm,
    np.any: _any,
    np.all: _all,
}
