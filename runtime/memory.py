"""A caching allocator: free lists by size, in front of the device's own."""

from __future__ import annotations

import gc
import threading
from collections.abc import Callable

from .devices.base import Device

_GRANULE = 512
_SIZE_BITS = 8
_LEAST_CEILING = 64 << 20


class Buffer:
    """A block of device memory that arrays share. Its address is read anew for every launch."""

    __slots__ = ("_release", "address")

    def __init__(self, address: int, release: Callable[[int], None]) -> None:
        self.address = address
        self._release = release

    def __del__(self) -> None:
        # Runs on any thread at any moment: with the cache on, it is one atomic list append.
        self._release(self.address)


class Memory:
    """The memory of one context. Callers hold the context's lock."""

    def __init__(self, device: Device, lock: threading.RLock, eager_free: bool) -> None:
        self._device, self._lock, self._eager_free = device, lock, eager_free
        self._exact = eager_free or device.checks_memory
        self._shelves: dict[int, list[int]] = {}
        self._sizes: dict[int, int] = {}
        self._ceiling = _LEAST_CEILING
        self.reserved_bytes = 0

    @property
    def cached_bytes(self) -> int:
        return sum(size * len(shelf) for size, shelf in self._shelves.items())

    def allocator(self, size: int) -> Callable[[], Buffer]:
        """A quick way to get buffers of one size."""
        size = self._block_size(size)
        if self._eager_free:
            return lambda: Buffer(self._acquire(size), self._free)
        shelf = self._shelves.setdefault(size, [])
        shelve, unshelve = shelf.append, shelf.pop

        def allocate() -> Buffer:
            return Buffer(unshelve() if shelf else self._acquire(size), shelve)

        def allocate_poisoned() -> Buffer:
            buffer = allocate()
            self._device.poison(buffer.address, size)
            return buffer

        return allocate_poisoned if self._device.checks_memory else allocate

    def release_cached(self) -> None:
        for shelf in list(self._shelves.values()):
            while shelf:
                self._free(shelf.pop())

    def close(self) -> None:
        for address in list(self._sizes):
            self._free(address)
        self._shelves.clear()

    def _block_size(self, size: int) -> int:
        """Rounds up by under 1%, or to the granule, which bounds the number of free lists."""
        if self._exact:
            return size
        unit = max(_GRANULE, 1 << max(size.bit_length() - _SIZE_BITS, 0))
        return -(-size // unit) * unit

    def _acquire(self, size: int) -> int:
        size = max(size, 2)
        if self.reserved_bytes + size > self._ceiling:
            # Blocks of sizes that have gone out of use return to the pool, which can recut them.
            self.release_cached()
            self._ceiling = max(_LEAST_CEILING, 2 * (self.reserved_bytes + size))
        address = self._device.allocate(size)
        if address is None:
            gc.collect()
            self.release_cached()
            self._device.trim()
            address = self._device.allocate(size)
        if address is None:
            raise MemoryError(
                f"{self._device.name} cannot allocate {size:,} bytes; this context's arrays hold "
                f"{self.reserved_bytes:,}"
            )
        self._sizes[address] = size
        self.reserved_bytes += size
        return address

    def _free(self, address: int) -> None:
        with self._lock:
            if address in self._sizes:
                self.reserved_bytes -= self._sizes.pop(address)
                self._device.free(address)
