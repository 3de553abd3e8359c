"""Pins buffers for those who use them, and takes them back afterwards."""

from __future__ import annotations

import gc
import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from ..devices.base import Device, Event
from ..errors import FORKED, CaptureError, DeviceError
from .buffers import Buffer, Pin
from .interrupts import Uninterrupted
from .recording import RECORDINGS, Recording, current_recording
from .settings import Settings
from .store import Store
from .transfers import Bytes

_Result = TypeVar("_Result")
# A plain set can be copied in one step, with no lock.
_managers: set[weakref.ref[Memory]] = set()


class Memory:
    """The memory of one context.

    While `careful` is false, every live buffer is on the device and has no host copy. An operation
    that holds the lock may then take cached blocks and use addresses with no further ado. Otherwise
    it must go through `using`.
    """

    def __init__(self, device: Device, settings: Settings, always_careful: bool) -> None:
        self.lock = threading.RLock()
        self.store = Store(
            device, settings, self.hand_in, self._reclaim, self._release_other_caches
        )
        self.recording: Recording | None = None
        self.closed = False
        self.careful = True
        # The clock counts operations.
        self.clock = self.cache_hits = 0
        self._device, self.eager_free = device, settings.eager_free
        self._always_careful = always_careful
        self._pid, self._depth, self._last_evicting = os.getpid(), 0, 0
        # Buffers with the pin that ended, or with None if their arrays are gone.
        self._handed_in: deque[tuple[Buffer, Pin | None]] = deque()
        # The same, where another library may still have work queued on the buffer.
        self._shared: deque[tuple[Buffer, Pin | None]] = deque()
        # Imported buffers that queued work may still use.
        self._loans: deque[tuple[Event, Buffer]] = deque()
        _managers.add(weakref.ref(self, _managers.discard))

    def require_open(self) -> None:
        if self.closed and os.getpid() != self._pid:
            raise DeviceError(FORKED)
        if self.closed:
            raise DeviceError(f"This array's context on {self._device.name} is closed.")

    def cached(self, size: int) -> Callable[[], Buffer]:
        """The quick way to get buffers of one size. It raises IndexError if none is cached."""
        take = self.store.shelf(size).pop
        return (lambda: self._poisoned(take())) if self._device.checks_memory else take

    @contextmanager
    def working(self, in_finalizer: bool = False) -> Iterator[None]:
        """Locks the memory, with what was handed in settled before and after."""
        with Uninterrupted(), self.lock:
            self._depth += 1
            try:
                self._settle(in_finalizer)
                yield
            finally:
                try:
                    self._settle(in_finalizer)
                finally:
                    self._depth -= 1
                    self._review()

    @contextmanager
    def using(
        self, read: Sequence[Buffer], written: Sequence[Buffer] = ()
    ) -> Iterator[Callable[[int], Buffer]]:
        """Has the buffers on the device for a while. Yields a way to get new ones that are."""
        held: list[Buffer] = []

        def hold(buffer: Buffer) -> Buffer:
            self._pin(buffer, Pin.IN_USE)
            held.append(buffer)
            return buffer

        with self.working():
            self.require_open()
            if RECORDINGS and current_recording() not in (None, self.recording):
                raise CaptureError(
                    "The captured function uses another context than the one that is captured. "
                    "Call `capture` inside `with x.context:`."
                )
            try:
                # All are pinned first, so that none is evicted to make room for another.
                for buffer in [hold(buffer) for buffer in (*read, *written)]:
                    if not buffer.address and buffer.host is not None:
                        self.store.restore(buffer)
                for buffer in written:
                    self.store.discard_host_copy(buffer)
                yield lambda size: hold(self._allocate(size, read, written))
            finally:
                self.clock += 1
                for buffer in held:
                    buffer.used = self.clock
                    self._unpin(buffer, Pin.IN_USE)
                    if buffer.abandoned and not buffer.pins:
                        self._retire(buffer)

    def allocate(self, size: int) -> Buffer:
        """A buffer that is not pinned. Unless `careful`, a cached one is spared `using`."""
        with self.lock:
            buffer = None if self.careful else self._from_cache(size)
            if buffer is None:
                with self.using(()) as new_buffer:
                    return new_buffer(size)
            buffer.used = self.clock
            return buffer

    def touch(self, buffer: Buffer) -> None:
        """All that is left of `using` for a caller that holds the lock, unless `careful`."""
        buffer.used = self.clock = self.clock + 1

    def tidy(self) -> None:
        if self.careful:
            with self.working():
                pass

    def despite_shortage(self, action: Callable[[], _Result]) -> _Result:
        """For what takes memory from the driver itself, such as loading a module."""
        with self.working():
            return self.store.despite_shortage(action)

    def from_host(self, content: Bytes) -> Buffer:
        """A buffer that takes over the content, and uploads it when it is first used."""
        with self.working():
            return self.store.create_evicted(content)

    def borrow(self, address: int, lender: object, in_order: bool = False) -> Buffer:
        """A buffer over another library's memory, which is neither counted nor evicted.

        `in_order` says that the lender would reuse it only on this context's stream.
        """
        return Buffer(0, address, (lambda _: None) if in_order else self.hand_in, lender)

    def pin(self, buffer: Buffer, pin: Pin) -> None:
        """Keeps a buffer that is in use where it is, until the pin is handed in."""
        # From now on it can be written unseen.
        self.store.discard_host_copy(buffer)
        buffer.release = self.hand_in
        self._pin(buffer, pin)

    def hand_in(self, buffer: Buffer, pin: Pin | None = None, other_streams: bool = False) -> None:
        """Ends a pin, or with None the buffer's use by arrays.

        The garbage collector calls this on any thread at any moment, so it never waits.
        """
        if pin is None and Pin.INTERFACE in buffer.pins:
            self._shared.append((buffer, Pin.INTERFACE))
        (self._shared if other_streams else self._handed_in).append((buffer, pin))
        self.careful = True
        if not sys.is_finalizing() and os.getpid() == self._pid:
            self._if_free(lambda: None)

    def _if_free(self, action: Callable[[], object]) -> None:
        """Settles the memory and runs the action, unless someone is at work on it."""
        with Uninterrupted():
            if self.lock.acquire(blocking=False):
                try:
                    if not self._depth:
                        with self.working(in_finalizer=True):
                            action()
                finally:
                    self.lock.release()

    @contextmanager
    def record(self, recording: Recording) -> Iterator[None]:
        """Makes plans add their launches to a recording.

        The caller holds the lock, and later hands in the pins of the recording's buffers.
        """
        self.require_open()
        try:
            self._record_to(recording)
            yield
        finally:
            self._record_to(None)

    @contextmanager
    def unrecorded(self) -> Iterator[None]:
        """Runs operations at once even amid a capture, for results that no replay would change."""
        with self.lock:
            recording = self.recording
            if recording is None:
                yield
                return
            try:
                self._record_to(None)
                yield
            finally:
                self._record_to(recording)

    def _record_to(self, recording: Recording | None) -> None:
        self.recording = recording
        if recording is None:
            RECORDINGS.pop(threading.get_ident(), None)
            return
        RECORDINGS[threading.get_ident()] = recording
        # Other contexts must notice too, to refuse work that would escape the capture.
        for manager in _all_managers():
            manager.careful = True

    def add_to_recording(self, buffers: Iterable[Buffer]) -> None:
        assert self.recording is not None
        for buffer in set(buffers) - self.recording.buffers:
            self.recording.buffers.add(buffer)
            self.pin(buffer, Pin.GRAPH)

    def release_cache(self) -> None:
        with self.working():
            if not self.closed:
                self.store.release_cached()
                self._device.trim()

    def close(self) -> None:
        """Frees all but what other libraries still use, which is freed when they are done."""
        if os.getpid() != self._pid:
            return
        with self.working():
            self.closed = self.careful = True
            self.store.release_cached()
            for buffer in list(self.store.buffers):
                if Pin.DLPACK not in buffer.pins and Pin.INTERFACE not in buffer.pins:
                    self.store.destroy(buffer)
            self.store.transfers.close()
            self._device.close()
            self._loans.clear()

    def _allocate(self, size: int, read: Sequence[Buffer], written: Sequence[Buffer]) -> Buffer:
        recording = self.recording
        if recording is not None and (spare := recording.take_spare(size, read, written)):
            return spare
        buffer = self._from_cache(size) or self.store.create(size)
        if self.eager_free:
            buffer.release = self.hand_in
        if recording is not None:
            recording.temporaries.add(buffer)
            self.add_to_recording([buffer])
        return buffer

    def _from_cache(self, size: int) -> Buffer | None:
        shelf = self.store.shelf(size)
        while shelf:
            buffer = shelf.pop()
            if buffer.host is None:
                self.cache_hits += 1
                return self._poisoned(buffer)
            # Its array was collected while it was being evicted.
            self.store.destroy(buffer)
        return None

    def _poisoned(self, buffer: Buffer) -> Buffer:
        if self._device.checks_memory:
            self._device.poison(buffer.address, buffer.size)
        return buffer

    def _pin(self, buffer: Buffer, pin: Pin) -> None:
        buffer.pins.append(pin)
        if self.store.ranking is not None:
            self.store.ranking.remove(buffer)

    def _unpin(self, buffer: Buffer, pin: Pin) -> None:
        buffer.pins.remove(pin)
        movable = buffer.address and not buffer.pins and buffer.lender is None
        if movable and self.store.ranking is not None:
            self.store.ranking.add(buffer)

    def _reclaim(self) -> None:
        gc.collect()
        if self._loans:
            self._loans[-1][0].wait()
        self._settle()

    def _release_other_caches(self) -> None:
        for other in _all_managers():
            if other._device.name == self._device.name:
                other._if_free(other.release_cache)

    def _settle(self, in_finalizer: bool = False) -> None:
        while self._loans and self._loans[0][0].is_reached():
            self._loans.popleft()
        # Waiting for all streams would spoil a capture, and a finalizer may run amid any library's.
        if (count := len(self._shared)) and (self.closed or not in_finalizer):
            if not self.closed:
                self._device.wait_for(None)
            self._handed_in += [self._shared.popleft() for _ in range(count)]
        while self._handed_in:
            buffer, pin = self._handed_in.popleft()
            if pin is None:
                buffer.abandoned = True
            else:
                self._unpin(buffer, pin)
            if buffer.abandoned:
                self._retire(buffer)

    def _retire(self, buffer: Buffer) -> None:
        if buffer.pins:
            if self.recording is not None and buffer in self.recording.temporaries:
                self.recording.spare.append(buffer)
        elif buffer.lender is not None:
            if not self._device.is_idle():
                self._loans.append((self._device.mark(), buffer))
        elif self.closed or self.eager_free or not buffer.address:
            self.store.destroy(buffer)
        else:
            self.store.discard_host_copy(buffer)
            buffer.abandoned = False
            self.store.release_to_cache(buffer)
            buffer.release(buffer)

    def _review(self) -> None:
        store = self.store
        if store.host_copies.count:
            self._last_evicting = self.clock
        elif store.ranking is not None and self.clock - self._last_evicting > len(store.buffers):
            # By now, keeping it sorted has cost as much as sorting it anew.
            store.ranking.dissolve()
            store.ranking = None
        lasting = (store.host_copies.count, store.ranking, self.closed, self._always_careful)
        self.careful = any(lasting) or bool(self._loans)
        # Other threads raise the flag with no lock, after they have added to one of these.
        if self._handed_in or self._shared or RECORDINGS:
            self.careful = True


def _all_managers() -> list[Memory]:
    return [manager for reference in list(_managers) if (manager := reference())]


def _after_fork() -> None:
    """A context that another thread was using is stuck half way, and that thread is gone."""
    for manager in _all_managers():
        if manager.lock.acquire(blocking=False):
            manager.lock.release()
        else:
            manager.lock._at_fork_reinit()  # type: ignore[attr-defined]
            manager.closed = manager.careful = True


os.register_at_fork(after_in_child=_after_fork)
