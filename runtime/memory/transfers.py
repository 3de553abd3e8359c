"""Copies between pageable host memory and a device, through reused page-locked buffers.

One thread cannot copy as fast as the bus, so several take chunks in turn. Each has two buffers, and
works on one while the other is on the bus. All chunks travel on the device's own stream, which
orders them with its kernels.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import suppress
from functools import cached_property
from itertools import cycle
from typing import Any, TypeAlias

import numpy as np

from ..devices.base import Device, Event

Bytes: TypeAlias = "np.ndarray[Any, np.dtype[np.uint8]]"
_Chunks: TypeAlias = Iterator[tuple[int, Bytes]]

_MOST_THREADS = 8
# Short transfers take smaller chunks, down to this share of a buffer, to keep all threads busy.
_LEAST_CHUNK_SHARE = 4


class _Stage:
    """A page-locked buffer, and the point in the stream where the device is done with it."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._address = device.allocate_shared(device.staging_bytes)
        self._done: Event | None = None

    def send(self, address: int, chunk: Bytes) -> None:
        self._wait()
        ctypes.memmove(self._address, chunk.ctypes.data, chunk.size)
        self._device.upload(address, self._address, chunk.size)
        self._done = self._device.mark()

    def request(self, address: int, chunk: Bytes) -> None:
        self._device.download(self._address, address, chunk.size)
        self._done = self._device.mark()

    def deliver(self, chunk: Bytes) -> None:
        self._wait()
        ctypes.memmove(chunk.ctypes.data, self._address, chunk.size)

    def _wait(self) -> None:
        if self._done is not None:
            self._done.wait()


def _send(stages: list[_Stage], chunks: _Chunks) -> None:
    for stage, (address, chunk) in zip(cycle(stages), chunks):
        stage.send(address, chunk)


def _receive(stages: list[_Stage], chunks: _Chunks) -> None:
    requested = []
    for stage, (address, chunk) in zip(cycle(stages), chunks):
        stage.request(address, chunk)
        requested.append((stage, chunk))
        if len(requested) == len(stages):
            _Stage.deliver(*requested.pop(0))
    for stage, chunk in requested:
        stage.deliver(chunk)


class Transfers:
    """Callers hold the context's lock."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._stages: list[list[_Stage]] = []
        self.bytes_to_device = self.bytes_to_host = 0

    def upload(self, address: int, host: Bytes) -> None:
        """The host's memory may change as soon as this returns."""
        if not host.size:
            return
        source = host.ctypes.data
        locked = self._device.is_page_locked(source)
        if locked or host.size <= self._device.staging_bytes:
            self._device.upload(address, source, host.size)
            if locked:
                self._device.mark().wait()
        else:
            self._share_out(_send, address, host)
        self.bytes_to_device += host.size

    def download(self, host: Bytes, address: int) -> None:
        """The host's memory holds the values after the next wait for the stream."""
        if host.size > self._device.staging_bytes:
            self._share_out(_receive, address, host)
        elif host.size:
            self._device.download(host.ctypes.data, address, host.size)
        self.bytes_to_host += host.size

    @cached_property
    def _helpers(self) -> futures.ThreadPoolExecutor:
        return futures.ThreadPoolExecutor(_MOST_THREADS - 1, "precast-transfer")

    def _share_out(
        self, work: Callable[[list[_Stage], _Chunks], None], address: int, host: Bytes
    ) -> None:
        most, threads = self._device.staging_bytes, min(_MOST_THREADS, len(os.sched_getaffinity(0)))
        size = min(max(-(-host.size // (2 * threads)), most // _LEAST_CHUNK_SHARE), most)
        parts = [
            (address + start, host[start : start + size]) for start in range(0, host.size, size)
        ]
        threads = min(threads, len(parts) // 2 or 1)
        while len(self._stages) < threads:
            self._stages.append([_Stage(self._device), _Stage(self._device)])

        chunks, helping = iter(parts), []
        try:
            # Once Python is exiting it starts no helpers, and this thread does all the work.
            with suppress(RuntimeError):
                for stages in self._stages[1:threads]:
                    helping.append(self._helpers.submit(work, stages, chunks))
            work(self._stages[0], chunks)
        finally:
            parts.clear()
            started = [future for future in helping if not future.cancel()]
            futures.wait(started)
        for future in started:
            future.result()
