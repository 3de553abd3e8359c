"""Arrays handed to other libraries and other contexts."""

from __future__ import annotations

import weakref
from typing import Any

from .. import dlpack
from ..array import Array
from ..context import Context
from ..dispatch import protocol
from ..dlpack import Layout
from ..memory.buffers import Pin
from ..memory.recording import refuse_in_capture
from .imports import imported
from .results import copied
from .transfer import to_numpy, upload


class _Export:
    """A DLPack pin, which ends when this is collected."""

    def __init__(self, x: Array, other_streams: bool) -> None:
        memory = x.context.memory
        memory.pin(x._buffer, Pin.DLPACK)
        weakref.finalize(self, memory.hand_in, x._buffer, Pin.DLPACK, other_streams).atexit = False


def _layout(x: Array) -> Layout:
    form = x._form
    return Layout(x._buffer.address + x._offset, form.element, form.shape, x.strides, form.writable)


@protocol
def to_dlpack(
    x: Array,
    stream: int | None,
    max_version: tuple[int, int] | None,
    dl_device: tuple[int, int] | None,
    copy: bool | None,
) -> object:
    refuse_in_capture("Exporting an array")
    device, element = x.context.device, x._form.element
    if dl_device is not None and tuple(dl_device) != device.dlpack_device:
        if tuple(dl_device) != (dlpack.CPU, 0) or copy is False:
            raise BufferError(f"an array on {device.name} cannot be shared with device {dl_device}")
        host = to_numpy(x)
        layout = Layout(host.ctypes.data, element, host.shape, host.strides, writable=True)
        return dlpack.make_capsule(layout, (dlpack.CPU, 0), host, max_version, is_copy=True)
    if stream is not None and (not isinstance(stream, int) or stream < dlpack.NO_STREAM):
        raise TypeError(f"__dlpack__: stream must be a stream's handle, not {stream!r}")

    # Negative strides make PyTorch abort the process.
    is_copy = any(stride < 0 for stride in x.strides) if copy is None else copy
    x = copied(x, element) if is_copy else x
    consumer = stream or dlpack.LEGACY_STREAM
    with x.context.memory.using([x._buffer]):
        export = _Export(x, other_streams=consumer != device.stream)
        if consumer != dlpack.NO_STREAM:
            device.hold_back(consumer)
        return dlpack.make_capsule(_layout(x), device.dlpack_device, export, max_version, is_copy)


@protocol
def to_interface(x: Array) -> dict[str, Any]:
    context, buffer = x.context, x._buffer
    if context.stream is None or x.dtype.kind not in "fi":
        raise AttributeError(
            f"__cuda_array_interface__ cannot describe {x.dtype} on {context.device.name}; "
            "use DLPack"
        )
    refuse_in_capture("Exporting an array")
    with context.memory.using([buffer]):
        if Pin.INTERFACE not in buffer.pins:
            context.memory.pin(buffer, Pin.INTERFACE)
        # Some consumers ignore the stream that this protocol can name, so the wait happens here.
        context.synchronize()
        layout = _layout(x)
    return {
        "version": 3,
        "data": (layout.address if x.size else 0, not layout.writable),
        "typestr": x.dtype.str,
        "shape": layout.shape,
        "strides": None if x._form.is_contiguous else layout.strides,
        "stream": None,
    }


@protocol
def to_context(x: Array, context: Context) -> Array:
    if not isinstance(context, Context):
        raise TypeError(f"to: context must be a Context, not {type(context).__name__}")
    if context is x.context:
        return x
    refuse_in_capture("Moving an array to another context")
    element = x._form.element
    if context.device.dlpack_device == x.context.device.dlpack_device and x._buffer.address:
        moved = copied(imported("to", x, context), element)
        # The source stays pinned until the copy is done.
        context.synchronize()
        return moved
    return upload("to", "x", to_numpy(x), context, element)
