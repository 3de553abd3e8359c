"""The seam between the runtime and a device."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ...generated.records import THREADS

_Result = TypeVar("_Result")
# Kernels may read, and ignore, what follows a block up to a multiple of this many bytes.
READABLE_UNIT = 32


class Image(NamedTuple):
    """A compiled module, checked. `target` is its folder: sm_90, compute_90 or sim."""

    path: Path
    target: str
    content: bytes
    checksum: int


class Block(NamedTuple):
    """A launch's block: its threads, and its shared memory besides what the kernel declares.

    `cluster` consecutive blocks run together, up to the function's `most_cluster`. With
    `cooperative`, all do, if the device `runs_blocks_together`.
    """

    threads: int = THREADS
    shared_bytes: int = 0
    cluster: int = 1
    cooperative: bool = False


PLAIN_BLOCK = Block()


class Node(NamedTuple):
    """Steps of a graph that run in order, after the nodes with the numbers `after`.

    Each step is given a stream to queue its work on.
    """

    steps: Sequence[Callable[[object], None]]
    after: tuple[int, ...]


class Function(ABC):
    """A kernel that is loaded on a device."""

    # Whether its code is for sm_90 or later.
    has_hopper_instructions = False

    @property
    def most_cluster(self) -> int:
        return 1

    @abstractmethod
    def resident_blocks(self, block: Block = PLAIN_BLOCK) -> int:
        """How many of its blocks the device runs at once."""

    @abstractmethod
    def starter(
        self, blocks: int, arguments: int, stream: object = None, block: Block = PLAIN_BLOCK
    ) -> Callable[[], Sequence[Any]]:
        """A call that queues the kernel and returns `(status,)`, which is false on success.

        `arguments` is the address of an array of pointers to the parameters, read at each call.
        `stream` is the one that `Device.graph` hands to its steps, or None for the device's own.
        """

    @abstractmethod
    def failure(self, status: Any) -> Exception: ...


class Executable(ABC):
    """A graph that is ready to run."""

    # Queues all the nodes, and returns a status that is false on success.
    start: Callable[[], Any]

    def recover(self, status: Any) -> None:
        """After `start` has failed: queues the nodes in another way, or raises."""
        raise NotImplementedError


class Event(ABC):
    """A point in a device's stream."""

    @abstractmethod
    def is_reached(self) -> bool: ...

    @abstractmethod
    def wait(self) -> None: ...

    @abstractmethod
    def seconds_since(self, earlier: Any) -> float:
        """Both events must be timed ones, and reached."""


class Lane(ABC):
    """A queue of copies beside the device's stream, with a page-locked buffer of its own."""

    buffer: int

    @abstractmethod
    def upload(self, address: int, size: int) -> None: ...

    @abstractmethod
    def download(self, address: int, size: int) -> None: ...

    @abstractmethod
    def wait(self) -> None: ...


class Device(ABC):
    """One stream of work on one processor. Addresses are plain integers.

    Everything is ordered by that stream, so a block may be reused as soon as it is released. A
    method that runs out of the device's memory raises MemoryError.
    """

    name: str
    # What `gen build --arch` calls this device, and the folders that it can load from, best first.
    architecture: str
    targets: tuple[str, ...]
    # DLPack's (device type, number), and its name for the stream.
    dlpack_device: tuple[int, int]
    stream: int | None
    multiprocessors: int
    cache_bytes: int
    # The most shared memory of one block.
    shared_bytes: int
    # The most cells, and so the most blocks, of one launch. Kernels index with 31 bits.
    max_cells = 1 << 30
    # The size of a lane's buffer.
    staging_bytes = 4 << 20
    # Whether its stream is another library's.
    shares_stream = False
    runs_blocks_together = False
    # Whether large products are quicker in float64, on tensor cores, than in float32.
    favours_float64 = False
    # Whether the device wants `poison` called when a block is reused.
    checks_memory = False
    # Calls a vendor library's function, with some arguments, on a device that has a `stream`.
    call_library: Callable[..., Any] = operator.call

    @abstractmethod
    def function(self, image: Image, symbol: str) -> Function: ...

    @abstractmethod
    def graph(self, nodes: Sequence[Node]) -> Executable:
        """Nodes that do not wait for each other may overlap."""

    @abstractmethod
    def available_bytes(self) -> int: ...

    @abstractmethod
    def allocate(self, size: int) -> int:
        """A block aligned to at least 16 bytes."""

    @abstractmethod
    def free(self, address: int) -> None:
        """Also works after `close`."""

    @abstractmethod
    def retain_at_most(self, size: int) -> None:
        """Bounds the memory that the device holds on to for later allocations."""

    @abstractmethod
    def trim(self) -> None:
        """Makes freed memory available to others."""

    @abstractmethod
    def holds(self, address: int) -> bool:
        """Whether kernels can use an address that another library allocated."""

    @abstractmethod
    def allocate_shared(self, size: int) -> int:
        """Page-locked host memory that kernels can write, kept until the device is closed."""

    @abstractmethod
    def lane(self) -> Lane:
        """A new one, kept until the device is closed."""

    @abstractmethod
    def lock_pages(self, host: int, size: int) -> bool:
        """Page-locks host memory, if the system allows it."""

    @abstractmethod
    def unlock_pages(self, host: int) -> None: ...

    @abstractmethod
    def is_page_locked(self, host: int) -> bool: ...

    @abstractmethod
    def upload(self, address: int, host: int, size: int) -> None:
        """Queues a copy. Pageable memory has been read when this returns, page-locked has not."""

    @abstractmethod
    def download(self, host: int, address: int, size: int) -> None:
        """Queues a copy."""

    @abstractmethod
    def fill(self, address: int, size: int, byte: int) -> None: ...

    @abstractmethod
    def mark(self, timed: bool = False) -> Event:
        """The point after all that is queued so far."""

    @abstractmethod
    def wait_for(self, stream: int | None) -> None:
        """Holds later work back until another stream's is done, or with None that of all others."""

    @abstractmethod
    def hold_back(self, stream: int) -> None:
        """Holds another stream's later work back until this one's is done."""

    @abstractmethod
    def is_idle(self) -> bool: ...

    @abstractmethod
    def synchronize(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def call_apart(self, function: Callable[[], _Result]) -> _Result:
        """As `call_library`, for a call that may wait for the whole device."""
        return function()

    def clear_padding(self, address: int, size: int) -> None:
        """Of a new block, so that a memory checker does not report what kernels read and ignore."""
        return

    def poison(self, address: int, size: int) -> None:
        raise NotImplementedError
