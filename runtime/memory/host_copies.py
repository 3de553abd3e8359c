"""Where evicted blocks are kept on the host."""

from __future__ import annotations

import mmap
from contextlib import suppress

import numpy as np

from ..devices.base import Device
from .transfers import Bytes

# Page-locking costs about as much as one transfer, so it waits until a copy proves read-only.
_LOCK_AT_RESTORE = 2


class HostCopy:
    __slots__ = ("content", "locked", "restores")

    def __init__(self, content: Bytes) -> None:
        self.content, self.locked, self.restores = content, False, 0


class HostCopies:
    """Counts the copies of one context. At most half of `limit` is page-locked."""

    def __init__(self, device: Device, limit: int) -> None:
        self._device, self.limit = device, limit
        self.count = self.bytes = self._locked_bytes = 0

    def new_content(self, size: int) -> Bytes:
        if size <= self._device.staging_bytes:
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

    def prepare_restore(self, copy: HostCopy) -> None:
        copy.restores += 1
        size = copy.content.size
        fits = self._device.staging_bytes < size <= self.limit // 2 - self._locked_bytes
        if copy.restores == _LOCK_AT_RESTORE and fits:
            copy.locked = self._device.lock_pages(copy.content.ctypes.data, size)
            self._locked_bytes += size * copy.locked

    def discard(self, copy: HostCopy) -> None:
        self.count -= 1
        self.bytes -= copy.content.size
        if copy.locked:
            self._locked_bytes -= copy.content.size
            self._device.unlock_pages(copy.content.ctypes.data)
