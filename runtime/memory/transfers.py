"""Copies between pageable host memory and a device, through reused page-locked buffers.

One thread cannot copy as fast as the bus, so several take chunks in turn. Each has two lanes, and
works on one's buffer while the other's is on the bus. Every call into the driver hands the GIL to
another thread, which is slow, so a chunk gets only a copy and a wait.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, cycle
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ..devices.base import Device, Event, Lane
from .interrupts import Uninterrupted

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

Bytes: TypeAlias = "np.ndarray[Any, np.dtype[np.uint8]]"
_Chunks: TypeAlias = Iterator[tuple[int, Bytes]]

_MOST_THREADS = 8
# Up to this many buffers' worth, the driver's own staging beats waking the threads.
_DIRECT_BUFFERS = 4
# Up to this size, a private copy is cheaper than asking whether the memory is page-locked.
_TINY_BYTES = 32 << 10


def _address(host: Any) -> int:
    """`host.ctypes` takes four times as long, but also serves memory that is read-only."""
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(host))
    except TypeError:
        return int(host.ctypes.data)


def _send(lanes: list[Lane], chunks: _Chunks) -> None:
    for lane, (address, chunk) in zip(cycle(lanes), chunks):
        lane.wait()
        ctypes.memmove(lane.buffer, _address(chunk), chunk.size)
        lane.upload(address, chunk.size)


def _receive(lanes: list[Lane], chunks: _Chunks) -> None:
    def deliver(lane: Lane, chunk: Bytes) -> None:
        lane.wait()
        ctypes.memmove(_address(chunk), lane.buffer, chunk.size)

    requested = []
    for lane, (address, chunk) in zip(cycle(lanes), chunks):
        lane.download(address, chunk.size)
        requested.append((lane, chunk))
        if len(requested) == len(lanes):
            deliver(*requested.pop(0))
    for lane, chunk in requested:
        deliver(lane, chunk)


class Transfers:
    """Callers hold the context's lock."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._lanes: list[list[Lane]] = []
        self._helpers: ThreadPoolExecutor | None = None
        self._most_direct = _DIRECT_BUFFERS * device.staging_bytes
        self.bytes_to_device = self.bytes_to_host = 0

    def upload(self, address: int, host: Bytes) -> None:
        """The host's memory may change as soon as this returns."""
        device, size = self._device, host.size
        if size <= _TINY_BYTES:
            host = host.copy()
        elif device.is_page_locked(_address(host)):
            self.queue_upload(address, host).wait()
            return
        if size > self._most_direct:
            with Uninterrupted():
                self._share_out(_send, address, host)
        elif size:
            device.upload(address, _address(host), size)
        self.bytes_to_device += size

    def queue_upload(self, address: int, host: Bytes) -> Event:
        """From page-locked memory, which must stay as it is until the event is reached."""
        self._device.upload(address, host.ctypes.data, host.size)
        self.bytes_to_device += host.size
        return self._device.mark()

    def download(self, host: Bytes, address: int) -> None:
        """The host's memory holds the values after the next wait for the stream."""
        if host.size > self._most_direct:
            with Uninterrupted():
                self._share_out(_receive, address, host)
        elif host.size:
            self._device.download(_address(host), address, host.size)
        self.bytes_to_host += host.size

    def close(self) -> None:
        if self._helpers is not None:
            self._helpers.shutdown(wait=False)

    def _share_out(
        self, work: Callable[[list[Lane], _Chunks], None], address: int, host: Bytes
    ) -> None:
        # Here, since it takes a tenth of the runtime's import.
        from concurrent import futures

        # A short transfer takes smaller chunks, to keep more threads busy.
        size = self._device.staging_bytes
        size //= 2 if host.size < 2 * _MOST_THREADS * size else 1
        parts = [(address + at, host[at : at + size]) for at in range(0, host.size, size)]
        threads = min(_MOST_THREADS, len(os.sched_getaffinity(0)), len(parts))
        while len(self._lanes) < threads:
            self._lanes.append([self._device.lane(), self._device.lane()])

        # The lanes start after the stream's work, and are done before any more is queued.
        self._device.mark().wait()
        chunks, helping = iter(parts), []
        try:
            # Once Python is exiting it starts no helpers, and this thread does all the work.
            with suppress(RuntimeError):
                self._helpers = self._helpers or futures.ThreadPoolExecutor(
                    _MOST_THREADS, "precast"
                )
                for lanes in self._lanes[1:threads]:
                    helping.append(self._helpers.submit(work, lanes, chunks))
            work(self._lanes[0], chunks)
        finally:
            parts.clear()
            started = [future for future in helping if not future.cancel()]
            futures.wait(started)
            for lane in chain(*self._lanes[:threads]):
                lane.wait()
        for future in started:
            future.result()
