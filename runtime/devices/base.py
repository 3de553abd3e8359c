"""The seam between the runtime and a device."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple


class Image(NamedTuple):
    """A compiled module, checked. `target` is its folder: sm_90, compute_90 or sim."""

    path: Path
    target: str
    content: bytes
    checksum: int


class Function(ABC):
    """A kernel that is loaded on a device."""

    @property
    @abstractmethod
    def resident_blocks(self) -> int:
        """How many of its blocks the device runs at once."""

    @abstractmethod
    def starter(self, blocks: int, arguments: int) -> Callable[[], Sequence[Any]]:
        """A call that queues the kernel and returns `(status,)`, which is false on success.

        `arguments` is the address of an array of pointers to the parameters, read at each call.
        """

    @abstractmethod
    def failure(self, status: Any) -> Exception: ...


class Device(ABC):
    """One stream of work on one processor. Addresses are plain integers.

    Everything is ordered by that stream, so a block may be reused as soon as it is released.
    """

    name: str
    # What `gen build --arch` calls this device, and the folders that it can load from, best first.
    architecture: str
    targets: tuple[str, ...]
    multiprocessors: int
    cache_bytes: int
    capacity: int
    # The most cells, and so the most blocks, of one launch. Kernels index with 31 bits.
    max_cells = 1 << 30
    # Whether the device wants blocks of exact size, and `poison` called when one is reused.
    checks_memory = False

    @abstractmethod
    def function(self, image: Image, symbol: str) -> Function: ...

    @abstractmethod
    def allocate(self, size: int) -> int | None:
        """A block aligned to at least 16 bytes, or None if the device is full."""

    @abstractmethod
    def free(self, address: int) -> None: ...

    @abstractmethod
    def trim(self) -> None:
        """Makes freed memory available to others."""

    @abstractmethod
    def allocate_shared(self, size: int) -> int:
        """Host memory that kernels can write, kept until the device is closed."""

    @abstractmethod
    def upload(self, address: int, host: int, size: int) -> None:
        """Queues a copy. The host's memory may change as soon as this returns."""

    @abstractmethod
    def download(self, host: int, address: int, size: int) -> None:
        """Queues a copy, which is complete after `synchronize`."""

    @abstractmethod
    def synchronize(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def poison(self, address: int, size: int) -> None:
        raise NotImplementedError
