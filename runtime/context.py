"""Contexts: one device, one stream and one memory manager each."""

from __future__ import annotations

import ctypes
import os
import threading
import weakref
from collections.abc import Hashable
from contextvars import ContextVar
from functools import cached_property
from typing import Any, Self

from .devices import open_device
from .devices.base import Device, Function, Image
from .dtypes import FLOAT64, DTypeLike, ElementType, element_type
from .errors import DeviceError
from .faults import Faults
from .loader import Signature
from .memory import Buffer, Memory

TICKETS = 1 << 16
_MOST_CACHED = 4096


class Cache(dict[Hashable, Any]):
    """Look-ups are a plain dict's. When it is full it starts again, so memory stays level."""

    def keep(self, key: Hashable, value: Any) -> Any:
        if len(self) >= _MOST_CACHED:
            self.clear()
        self[key] = value
        return value


class Context:
    """Where arrays live and operations run.

    `device` is "cuda:N" or "sim", by default PRECAST_DEVICE or else "cuda:0". `precision` is the
    type for floating input and for creation. `eager_free` turns the memory cache off, for memory
    checkers. `with context:` makes it current for this thread or task, and frees nothing.
    """

    def __init__(
        self,
        device: str | None = None,
        precision: DTypeLike | None = None,
        *,
        eager_free: bool = False,
    ) -> None:
        self.precision = None if precision is None else element_type("Context", precision)
        if self.precision is not None and not self.precision.floating:
            raise TypeError(f"Context: precision must be a floating type, not {self.precision}")
        self.default_float: ElementType = self.precision or FLOAT64
        self.device = open_device(default_device() if device is None else device)
        self.lock = threading.RLock()
        self.memory = Memory(self.device, self.lock, eager_free)
        self.faults = Faults(self.device)
        self.plans, self.forms = Cache(), Cache()
        self.closed = False
        self._images: dict[Hashable, Image] = {}
        self._functions: dict[Signature, Function] = {}
        self._shut = weakref.finalize(self, _shut, self.memory, self.device, os.getpid())
        # At exit the driver frees everything, and may be gone before a finalizer runs.
        self._shut.atexit = False

    def __enter__(self) -> Self:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        _entered.set(_entered.get()[:-1])

    def __repr__(self) -> str:
        precision = self.precision and self.precision.alias
        return f"Context(device={self.device.name!r}, precision={precision!r})"

    @property
    def loaded_modules(self) -> list[str]:
        return sorted(image.path.stem for image in self._images.values())

    def synchronize(self) -> None:
        """Waits for all queued work, and raises what it ran into."""
        with self.lock:
            self.require_open()
            self.device.synchronize()
            self.faults.raise_any()

    def release_cache(self) -> None:
        """Gives memory that no array uses back to the device, for other libraries."""
        with self.lock:
            self.require_open()
            self.memory.release_cached()
            self.device.trim()

    def close(self) -> None:
        """Frees the context's memory and stream. Its arrays cannot be used afterwards."""
        with self.lock:
            self.closed = True
            self.plans.clear()
            self.forms.clear()
            self._shut()

    def require_open(self) -> None:
        if self.closed:
            raise DeviceError(f"This array's context on {self.device.name} is closed.")

    def function(self, signature: Signature) -> Function:
        """Loads a kernel's module when its first kernel is needed."""
        with self.lock:
            self.require_open()
            if signature not in self._functions:
                device, key = self.device, (signature.package, signature.module)
                if key not in self._images:
                    self._images[key] = key[0].image(key[1], device.targets, device.architecture)
                self._functions[signature] = device.function(self._images[key], signature.symbol)
            return self._functions[signature]

    @cached_property
    def tickets(self) -> Buffer:
        """Counters by which a kernel's blocks find the last of them. Kernels leave them at 0."""
        zeros = (ctypes.c_uint32 * TICKETS)()
        with self.lock:
            self.require_open()
            buffer = self.memory.allocator(ctypes.sizeof(zeros))()
            self.device.upload(buffer.address, ctypes.addressof(zeros), ctypes.sizeof(zeros))
        return buffer


def default_device() -> str:
    return os.environ.get("PRECAST_DEVICE") or "cuda:0"


def _shut(memory: Memory, device: Device, owner: int) -> None:
    if os.getpid() == owner:
        memory.close()
        device.close()


_entered: ContextVar[tuple[Context, ...]] = ContextVar("precast_contexts", default=())
_default: Context | None = None
_default_lock = threading.Lock()


def current_context() -> Context:
    """The innermost entered context, or else the default one, which is made on first use."""
    global _default
    entered = _entered.get()
    if entered:
        return entered[-1]
    with _default_lock:
        if _default is None or _default.closed:
            _default = Context()
        return _default
