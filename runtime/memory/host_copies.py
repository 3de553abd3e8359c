"""Where evicted blocks are kept on the host."""

from __future__ import annotations

import mmap
from contextlib import suppress

import numpy as np

from ..devices.base import Device, Event
from .transfers import Bytes, Transfers

# Page-locking costs about as much as one transfer, so it waits until a copy proves read-only.
_LOCK_AT_RESTORE = 2
_LEAST_LOCKED_BYTES = 1 << 20


class HostCopy:
    __slots__ = ("content", "last_read", "locked", "restores")

    def __init__(self, content: Bytes) -> None:
        self.content, self.locked, self.restores = content, False, 0
        # Where the stream is done with a page-locked copy.
        self.last_read: Event | None = None


class HostCopies:
    """Counts the copies of one context. At most half of `limit` is page-locked."""

    def __init__(self, device: Device, transfers: Transfers, limit: int) -> None:
        self._device, self._transfers, self.limit = device, transfers, limit
        self.count = self.bytes = self._locked_bytes = 0

    def new_content(self, size: int) -> Bytes:
        if size < _LEAST_LOCKED_BYTES:
            return np.empty(size, np.uint8)
        # Whole pages can be locked, and go back to the system at once.
        try:
            pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        except OSError as error:
            raise MemoryError(f"the host has no {size:,} bytes for an evicted array") from error
        with suppress(OSError):
            pages.madvise(mmap.MADV_HUGEPAGE)
        return np.frombuffer(pages, np.uint8)

    def keep(self, content: Bytes) -> HostCopy:
        self.count += 1
        self.bytes += content.size
        return HostCopy(content)

    def upload(self, address: int, copy: HostCopy) -> None:
        """From a page-locked copy it only queues, so that Python's work overlaps the transfer."""
        copy.restores += 1
        size = copy.content.size
        fits = _LEAST_LOCKED_BYTES <= size <= self.limit // 2 - self._locked_bytes
        if copy.restores == _LOCK_AT_RESTORE and fits:
            copy.locked = self._device.lock_pages(copy.content.ctypes.data, size)
            self._locked_bytes += size * copy.locked
        if copy.locked:
            copy.last_read = self._transfers.queue_upload(address, copy.content)
        else:
            self._transfers.upload(address, copy.content)

    def discard(self, copy: HostCopy) -> None:
        self.count -= 1
        self.bytes -= copy.content.size
        if copy.last_read is not None:
            copy.last_read.wait()
        if copy.locked:
            self._locked_bytes -= copy.content.size
            self._device.unlock_pages(copy.content.ctypes.data)
