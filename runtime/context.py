"""Contexts: one device, one stream, one memory manager and library handles each."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, Self

from .devices import open_device
from .devices.base import Function, Image
from .dtypes import FLOAT64, DTypeLike, ElementType, element_type
from .errors import DeviceError
from .faults import Faults
from .handles import Handles
from .loader import Signature
from .memory.buffers import Pin
from .memory.manager import Memory
from .memory.recording import refuse_in_capture
from .memory.settings import Settings
from .memory.store import CACHED, EVICTED
from .shapes import integer
from .stats import Profile, Stats

_WORKSPACE_SHARE = 4
_UNOBSERVED = nullcontext()


class Cache(dict[Hashable, Any]):
    """Look-ups are a plain dict's. When it is full it starts again, so memory stays level."""

    most = 4096

    def keep(self, key: Hashable, value: Any) -> Any:
        if len(self) >= self.most:
            self.clear()
        self[key] = value
        return value


class Context:
    """Where arrays live and operations run.

    `with context:` makes it current for this thread or task, and frees nothing.

    Args:
        device: "cuda:N" or "sim"; by default PRECAST_DEVICE, or else "cuda:0".
        precision: The type for floating input and for creation.
        memory_limit: Bytes, or a fraction of the device's free memory. Past it, arrays are evicted.
        eviction: Which go first: "lru", "mru", "lfu" or "min_evict".
        host_limit: Bytes, or a fraction of the host's memory, that evicted arrays may take.
        workspace_limit: Bytes of scratch for a layer, which cuts its batch to stay within them.
        timed_search: Times cuDNN's convolution algorithms, so that the choice may vary by process.
        stream: Another library's stream to queue work on, or its handle.
        eager_free: Turns the memory cache off, for memory checkers.
        profile: Times each operation, for `stats`.
        synchronize: Waits after each operation, so that a fault is raised where it happens.
    """

    def __init__(
        self,
        device: str | None = None,
        precision: DTypeLike | None = None,
        *,
        memory_limit: float = 0.9,
        eviction: str = "lru",
        host_limit: float = 0.75,
        workspace_limit: int = 1 << 30,
        timed_search: bool = False,
        stream: object = None,
        eager_free: bool = False,
        profile: bool = False,
        synchronize: bool = False,
    ) -> None:
        settings = Settings(memory_limit, host_limit, eviction, eager_free)
        workspace_limit = integer("Context", "workspace_limit", workspace_limit)
        if workspace_limit < 0:
            raise ValueError(f"Context: workspace_limit is negative: {workspace_limit}")
        self.precision = None if precision is None else element_type("Context", precision)
        if self.precision is not None and not self.precision.floating:
            raise TypeError(f"Context: precision must be a floating type, not {self.precision}")
        self.default_float: ElementType = self.precision or FLOAT64
        self.device = open_device(default_device() if device is None else device, stream)
        self.memory = Memory(self.device, settings, always_careful=profile or synchronize)
        self.lock = self.memory.lock
        self.workspace_bytes = min(workspace_limit, self.memory.store.limit // _WORKSPACE_SHARE)
        self.timed_search = bool(timed_search)
        self.faults = Faults(self.device)
        self.handles = Handles(self.device, self.memory)
        self.plans, self.forms = Cache(), Cache()
        self._profile, self._waits = Profile() if profile else None, synchronize
        self._images: dict[Hashable, Image] = {}
        self._functions: dict[Signature, Function] = {}
        self._shut = weakref.finalize(self, _close, self.handles, self.memory)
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

    @property
    def closed(self) -> bool:
        return self.memory.closed

    @property
    def stream(self) -> int | None:
        """The handle of the CUDA stream that work is queued on. None on the simulator."""
        return self.device.stream

    def make_default(self) -> None:
        """Makes it the context of every thread that has entered no other."""
        global _default
        with _default_lock:
            _default = self

    def synchronize(self) -> None:
        """Waits for all queued work, and raises what it ran into."""
        refuse_in_capture("Waiting for the device")
        with self.lock:
            self.memory.require_open()
            self.device.synchronize()
            self.memory.tidy()
            self.faults.raise_any()

    def release_cache(self) -> None:
        """Gives memory that no array uses back to the device, for other libraries."""
        self.memory.release_cache()

    def stats(self) -> Stats:
        """Memory and transfers so far, and under `profile=True` operations, for which it waits."""
        with self.memory.working():
            store = self.memory.store
            held = {holder: sum(costs) for holder, costs in store.holders().items()}
            return Stats(
                device=self.device.name,
                memory_limit=store.limit,
                live_bytes=store.reserved_bytes - held.get(CACHED, 0),
                pinned_bytes=sum(held.get(pin.value, 0) for pin in Pin),
                cached_bytes=held.get(CACHED, 0),
                peak_bytes=store.peak_bytes,
                evicted_bytes=held.get(EVICTED, 0),
                host_bytes=store.host_copies.bytes,
                allocations=store.allocations,
                cache_hits=self.memory.cache_hits,
                evictions=store.evictions,
                restores=store.restores,
                bytes_to_device=store.transfers.bytes_to_device,
                bytes_to_host=store.transfers.bytes_to_host,
                operations=self._profile.totals() if self._profile else {},
            )

    def close(self) -> None:
        """Frees the context's memory and stream. Its arrays cannot be used afterwards."""
        refuse_in_capture("Closing a context")
        with self.lock:
            self._shut()
            self.plans.clear()
            self.forms.clear()

    def require_open(self) -> None:
        self.memory.require_open()

    def running(self, operation: str) -> AbstractContextManager[None]:
        """Around the work that an operation queues: what `profile` and `synchronize` ask for."""
        return self._observing(operation) if self._profile or self._waits else _UNOBSERVED

    @contextmanager
    def _observing(self, operation: str) -> Iterator[None]:
        start = self._profile and self.device.mark(timed=True)
        yield
        if self._profile and start:
            self._profile.add(operation, start, self.device.mark(timed=True))
        if self._waits:
            try:
                self.synchronize()
            except DeviceError as error:
                raise DeviceError(f"{operation}: {error}") from error

    def function(self, signature: Signature) -> Function:
        """Loads a kernel's module when its first kernel is needed."""
        with self.lock:
            self.require_open()
            if signature not in self._functions:
                device, key = self.device, (signature.package, signature.module)
                if key not in self._images:
                    self._images[key] = key[0].image(key[1], device.targets, device.architecture)
                self._functions[signature] = self.memory.despite_shortage(
                    lambda: device.function(self._images[key], signature.symbol)
                )
            return self._functions[signature]


def _close(handles: Handles, memory: Memory) -> None:
    handles.close()
    memory.close()


def default_device() -> str:
    return os.environ.get("PRECAST_DEVICE") or "cuda:0"


_entered: ContextVar[tuple[Context, ...]] = ContextVar("precast_contexts", default=())
_default: Context | None = None
_default_lock = threading.Lock()
os.register_at_fork(after_in_child=_default_lock._at_fork_reinit)  # type: ignore[attr-defined]


def call_in(context: Context, function: Callable[..., Any], given: Any, options: Any) -> Any:
    """As `function(*given, **options)` under `with context:`, in half the time."""
    token = _entered.set((context,))
    try:
        return function(*given, **options)
    finally:
        _entered.reset(token)


def current_context() -> Context:
    """The innermost entered context, or else the default one, which is made on first use."""
    global _default
    entered = _entered.get()
    if entered:
        return entered[-1]
    default = _default
    if default is not None and not default.memory.closed:
        return default
    with _default_lock:
        if _default is None or _default.closed:
            _default = Context()
        return _default
