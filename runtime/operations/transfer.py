"""Moving data between the host and a device. Types and layouts change on the device, in chunks."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np

from ..array import Array, HostArray, allocate
from ..context import Context, current_context
from ..csr import CsrMatrix, on_csr
from ..dispatch import operation
from ..dtypes import DTypeLike, ElementType, element_type
from ..forms import dense_form
from ..memory.buffers import Buffer
from ..memory.recording import refuse_in_capture
from ..memory.transfers import Bytes
from ..planning.regions import cut
from ..shapes import dense_strides, memory_order, offset_of
from .host_data import carrier, host_array, is_scipy_sparse, natural_type
from .imports import imported, is_on_gpu
from .results import converted, copy_into

_MOST_CHUNK_BYTES = 128 << 20
# A chunk takes at most this share of the limit, so that it evicts little.
_CHUNK_SHARE = 16


@operation
def asarray(data: Any, dtype: DTypeLike | None = None) -> Array:
    """Uploads what NumPy can make an array of, into the current context.

    Floating input gets the context's precision if it has one, and otherwise keeps its type. An
    `Array` is returned as it is, and another library's GPU array shared, unless the type changes.
    A sparse matrix of SciPy's becomes a `CsrMatrix`, as with `to_csr`.
    """
    if isinstance(data, CsrMatrix) or is_scipy_sparse(data):
        return on_csr("as_csr", "asarray", "data", data, dtype)
    element = None if dtype is None else element_type("asarray", dtype)
    if isinstance(data, Array):
        return data if element is None else converted(data, element)
    return upload("asarray", "data", data, current_context(), element)


@operation
def to_numpy(x: Array) -> HostArray:
    """Waits for the values and returns them in a new NumPy array."""
    if not isinstance(x, Array):
        raise TypeError(f"to_numpy: x must be an Array, not {type(x).__name__}")
    refuse_in_capture("Reading an array's values")
    form, context = x._form, x._form.context
    if form.is_contiguous:
        host = ordered_host = np.empty(form.shape, form.element.numpy)
    else:
        order = memory_order(form.strides)
        x = x._permuted(order)
        ordered_host = np.empty(x.shape, form.element.numpy)
        host = ordered_host.transpose(np.argsort(order).tolist())
    with context.lock:
        _read(x, ordered_host)
        context.synchronize()
    return host


def upload(
    operation: str,
    name: str,
    data: Any,
    context: Context,
    element: ElementType | None = None,
    floats_as: ElementType | None = None,
) -> Array:
    """As `element`. With none, floating data becomes `floats_as` or the context's precision."""
    if is_on_gpu(data):
        shared = imported(operation, data, context)
        own = shared._form.element
        return converted(
            shared, element or (own.floating and (floats_as or context.precision)) or own
        )
    host = host_array(operation, name, data)
    element = (
        element
        or (host.dtype.kind not in "biu" and floats_as)
        or natural_type(operation, name, host, context)
    )
    order = range(host.ndim)[::-1] if host.flags.fnc else None
    own = carrier(operation, name, host, element)
    result = allocate(dense_form(context, element, host.shape, order))
    _write(result, host, own)
    return result


def write(operation: str, name: str, target: Array, host: HostArray) -> None:
    """Uploads into an array of the same shape, in stream order."""
    _write(target, host, carrier(operation, name, host, target._form.element))


def _write(target: Array, host: HostArray, own: ElementType) -> None:
    """The data travels as `own`."""
    if not host.size:
        return
    if not host.flags.c_contiguous:
        order = memory_order(host.strides)
        target, host = target._permuted(order), host.transpose(order)
    form = target._form
    context, memory = form.context, form.context.memory
    with context.lock:
        if memory.recording is not None:
            # The graph gets a constant of its own, so that each replay starts from these values.
            constant = memory.from_host(_bytes(np.array(host, own.numpy, order="C")))
            copy_into(target, Array(dense_form(context, own, host.shape), constant))
        elif own is form.element and form.is_contiguous:
            _send(target, host)
        else:
            with memory.using((), [target._buffer]), _staging(target, own) as staging:
                for part, chunk, cells in _chunks(target, staging):
                    _send(chunk, host[cells])
                    copy_into(part, chunk, "astype")


def _send(target: Array, host: HostArray) -> None:
    content = _bytes(np.asarray(host, target._form.element.numpy, "C"))
    context, buffer = target._form.context, target._buffer
    with _holding(context, "upload", buffer, written=True):
        context.memory.store.transfers.upload(buffer.address + target._offset, content)


def _read(x: Array, host: HostArray) -> None:
    buffer = x._buffer
    if not buffer.address and buffer.host is not None:
        if host.size:
            host[...] = np.ndarray(x.shape, x.dtype, buffer.host.content, x._offset, x.strides)
    elif x._form.is_contiguous:
        _receive(host, x)
    else:
        with x.context.memory.using([buffer]), _staging(x, x._form.element) as staging:
            for part, chunk, cells in _chunks(x, staging):
                copy_into(chunk, part)
                _receive(host[cells], chunk)


def _receive(host: HostArray, x: Array) -> None:
    context, buffer = x._form.context, x._buffer
    with _holding(context, "download", buffer, written=False):
        context.memory.store.transfers.download(_bytes(host), buffer.address + x._offset)


def _holding(
    context: Context, name: str, buffer: Buffer, written: bool
) -> AbstractContextManager[object]:
    """Around a transfer, by a caller that holds the lock."""
    if context.memory.careful:
        return _pinned(context, name, buffer, written)
    context.memory.touch(buffer)
    return context.lock


@contextmanager
def _pinned(context: Context, name: str, buffer: Buffer, written: bool) -> Iterator[None]:
    memory = context.memory
    with memory.using((), [buffer]) if written else memory.using([buffer]), context.running(name):
        yield


@contextmanager
def _staging(x: Array, element: ElementType) -> Iterator[Array]:
    """A pinned array through which x passes in chunks."""
    memory = x.context.memory
    most = min(_MOST_CHUNK_BYTES, memory.store.limit // _CHUNK_SHARE, x.size * element.size)
    cells = memory.store.room_for(most) // element.size
    form = dense_form(x.context, element, (max(cells, 1),))
    with memory.using(()) as new_buffer:
        yield Array(form, new_buffer(form.nbytes))


def _chunks(x: Array, staging: Array) -> Iterator[tuple[Array, Array, Any]]:
    """Parts of x in C order, each with a view of `staging` in its shape and its NumPy subscript."""
    strides = x._form.strides
    for start, shape in cut(x.shape, staging.size):
        part = x._view(shape, strides, offset_of(start, strides))
        cells = (slice(first, first + size) for first, size in zip(start, shape, strict=True))
        yield part, staging._view(shape, dense_strides(shape)), (*cells, ...)


def _bytes(host: HostArray) -> Bytes:
    return host.ravel().view(np.uint8)
