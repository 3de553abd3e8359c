"""DLPack capsules, made and consumed by NumPy.

NumPy's C code owns the capsules and their deleters, which Python callbacks cannot do safely. It
knows only host memory and its own types, so a tensor passes through it relabelled as one of
those. Such a NumPy array only describes the memory.
"""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from .dtypes import BY_SUFFIX, ElementType
from .shapes import Shape

CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13
# Streams, as DLPack and the driver number them. To the driver, 0 is the legacy stream too.
NO_STREAM, LEGACY_STREAM, PER_THREAD_STREAM = -1, 1, 2
VERSION = (1, 0)
_KINDS = ("int", "uint", "float", "handle", "bfloat")
_READ_ONLY, _IS_COPIED = 1, 2


class Layout(NamedTuple):
    """An array in memory. Strides are in bytes."""

    address: int
    element: ElementType
    shape: Shape
    strides: Shape
    writable: bool


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _opened(capsule: object) -> tuple[_Tensor, _Versioned | None]:
    name = _capsule_name(capsule)
    if name == b"dltensor":
        return _Tensor.from_address(_capsule_pointer(capsule, name)), None
    if name != b"dltensor_versioned":
        raise BufferError(f"a capsule named {name!r} holds no unused DLPack tensor")
    versioned = _Versioned.from_address(_capsule_pointer(capsule, name))
    if versioned.major != VERSION[0]:
        raise BufferError(f"DLPack {versioned.major}.{versioned.minor} is not supported")
    return versioned.tensor, versioned


class _Described:
    """What NumPy keeps alive as an array's base."""

    def __init__(self, layout: Layout, keeper: object) -> None:
        self._keeper = keeper
        self.__array_interface__ = {
            "version": 3,
            "data": (layout.address, not layout.writable),
            "typestr": f"<u{layout.element.size}",
            "shape": layout.shape,
            "strides": layout.strides,
        }


def make_capsule(
    layout: Layout,
    device: tuple[int, int],
    keeper: object,
    max_version: tuple[int, int] | None,
    is_copy: bool,
) -> object:
    """`keeper` is kept alive until the consumer is done, or the capsule is dropped unused."""
    capsule = np.asarray(_Described(layout, keeper)).__dlpack__(max_version=max_version)
    tensor, versioned = _opened(capsule)
    tensor.device_type, tensor.device_id = device
    tensor.code = _KINDS.index(layout.element.name.rstrip("0123456789"))
    if versioned is not None and is_copy:
        versioned.flags |= _IS_COPIED
    return capsule


def consume_capsule(capsule: object) -> tuple[np.ndarray[Any, Any], bool]:
    """An array that calls the producer's deleter when collected, and whether it may be written."""
    tensor, versioned = _opened(capsule)
    labels = tensor.device_type, tensor.code
    is_bfloat = tensor.code == _KINDS.index("bfloat")
    tensor.device_type, tensor.code = CPU, _KINDS.index("uint") if is_bfloat else tensor.code
    try:
        offered: Any = SimpleNamespace(__dlpack__=lambda **_: capsule)
        described = np.from_dlpack(offered)
    finally:
        tensor.device_type, tensor.code = labels
    writable = versioned is None or not versioned.flags & _READ_ONLY
    return described.view(BY_SUFFIX["b"].numpy) if is_bfloat else described, writable
