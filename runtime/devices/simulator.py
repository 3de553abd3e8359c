"""The simulator: the generated kernels, compiled for the CPU against templates/simulator.h."""

from __future__ import annotations

import ctypes
import tempfile
import time
from collections.abc import Callable, Sequence
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

import numpy as np

from ...generated.records import PACKET_BYTES
from ..dlpack import CPU
from ..errors import BuildError, DeviceError
from ..shapes import round_up
from .base import PLAIN_BLOCK, Block, Device, Event, Executable, Function, Image, Lane, Node

# NaN in every precision. Not all ones, which a scan's ledger is cleared to.
_POISON = np.frombuffer(b"\xfe\x7f", np.uint16)[0]
_GUARD_BYTES = 4 * PACKET_BYTES
_INTACT_GUARD = np.full(_GUARD_BYTES // 2, _POISON).tobytes()
_libraries: dict[tuple[str, int], ctypes.PyDLL] = {}


class Simulator(Device):
    """Few multiprocessors, poisoned and guarded memory, and limits that a test may lower.

    Set `max_cells` before the context's first operation. Lowering `capacity`, the bytes of memory,
    acts like another library that takes some. Kernels have run by the time they are queued.
    """

    name = architecture = "sim"
    targets = ("sim",)
    dlpack_device = (CPU, 0)
    stream = None
    multiprocessors = 2
    staging_bytes = 1 << 16
    cache_bytes = 1 << 16
    shared_bytes = 1 << 16
    checks_memory = True
    capacity = 1 << 34

    def __init__(self) -> None:
        self._blocks: dict[int, tuple[object, int]] = {}
        self._used = 0
        self._shared: list[object] = []
        self._locked: set[int] = set()
        self._damage: str | None = None

    def function(self, image: Image, symbol: str) -> Function:
        key = (str(image.path), image.checksum)
        if key not in _libraries:
            # From a copy: the dynamic loader would answer a rebuilt file's path with the old code.
            with tempfile.TemporaryDirectory(prefix="precast-") as folder:
                copy = Path(folder, image.path.name)
                copy.write_bytes(image.content)
                try:
                    # PyDLL holds the GIL, which keeps launches from sharing the fibers.
                    _libraries[key] = ctypes.PyDLL(str(copy))
                except OSError as error:
                    raise BuildError(
                        f"{image.path} does not load here ({error}). Run `gen build --arch sim`."
                    ) from error
        return _SimulatedFunction(self, symbol, _libraries[key][f"launch_{symbol}"])

    def graph(self, nodes: Sequence[Node]) -> Executable:
        return _SimulatedGraph(nodes)

    def available_bytes(self) -> int:
        return max(self.capacity - self._used, 0)

    def allocate(self, size: int) -> int:
        if size > self.available_bytes():
            raise MemoryError("the simulator is full")
        memory = np.full((size + 2 * _GUARD_BYTES + PACKET_BYTES) // 2, _POISON)
        address = round_up(memory.ctypes.data, PACKET_BYTES) + _GUARD_BYTES
        self._blocks[address] = (memory, size)
        self._used += size
        return address

    def poison(self, address: int, size: int) -> None:
        ctypes.memmove(address, np.full(size // 2, _POISON).tobytes(), size)

    def free(self, address: int) -> None:
        self._check_guards(address, self._blocks[address][1])
        # A stale address must not find the old values, wherever the host reuses the memory.
        self.poison(address, self._blocks[address][1])
        self._used -= self._blocks.pop(address)[1]

    def retain_at_most(self, size: int) -> None:
        """Freed memory is the host's again at once."""

    def trim(self) -> None:
        """There is nothing to hand back."""

    def holds(self, address: int) -> bool:
        return True

    def allocate_shared(self, size: int) -> int:
        memory = np.full(size // 2, _POISON)
        self._shared.append(memory)
        return memory.ctypes.data

    def lane(self) -> Lane:
        return _SimulatedLane(self.allocate_shared(self.staging_bytes))

    def lock_pages(self, host: int, size: int) -> bool:
        self._locked.add(host)
        return True

    def unlock_pages(self, host: int) -> None:
        self._locked.remove(host)

    def is_page_locked(self, host: int) -> bool:
        return host in self._locked

    def upload(self, address: int, host: int, size: int) -> None:
        ctypes.memmove(address, host, size)

    def download(self, host: int, address: int, size: int) -> None:
        ctypes.memmove(host, address, size)

    def fill(self, address: int, size: int, byte: int) -> None:
        ctypes.memset(address, byte, size)

    def mark(self, timed: bool = False) -> Event:
        return _Moment()

    def wait_for(self, stream: int | None) -> None:
        """There are no other streams."""

    def hold_back(self, stream: int) -> None:
        """There are no other streams."""

    def is_idle(self) -> bool:
        return True

    def synchronize(self) -> None:
        for address, (_, size) in self._blocks.copy().items():
            self._check_guards(address, size)
        damage, self._damage = self._damage, None
        if damage:
            raise DeviceError(damage)

    def close(self) -> None:
        self._shared.clear()

    def _check_guards(self, address: int, size: int) -> None:
        for side, guard in (("before", address - _GUARD_BYTES), ("past", address + size)):
            if ctypes.string_at(guard, _GUARD_BYTES) != _INTACT_GUARD:
                self._damage = f"A kernel wrote {side} a block of {size} bytes."
                self.poison(guard, _GUARD_BYTES)


class _SimulatedGraph(Executable):
    """The latest node that is ready goes first, so that a missing dependency shows."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        sorter = TopologicalSorter({number: node.after for number, node in enumerate(nodes)})
        sorter.prepare()
        ready: list[int] = []
        steps: list[Callable[[object], None]] = []
        while ready := sorted([*ready, *sorter.get_ready()]):
            steps += nodes[ready[-1]].steps
            sorter.done(ready.pop())

        def start() -> None:
            for step in steps:
                step(None)

        self.start = start


class _SimulatedLane(Lane):
    """It copies only when it is waited for, so that a missing wait shows."""

    def __init__(self, buffer: int) -> None:
        self.buffer = buffer
        self._queued: list[tuple[int, int, int]] = []

    def upload(self, address: int, size: int) -> None:
        self._queued.append((address, self.buffer, size))

    def download(self, address: int, size: int) -> None:
        self._queued.append((self.buffer, address, size))

    def wait(self) -> None:
        while self._queued:
            ctypes.memmove(*self._queued.pop(0))


class _Moment(Event):
    def __init__(self) -> None:
        self._time = time.perf_counter()

    def is_reached(self) -> bool:
        return True

    def wait(self) -> None:
        """It is past already."""

    def seconds_since(self, earlier: _Moment) -> float:
        return self._time - earlier._time


class _SimulatedFunction(Function):
    def __init__(self, device: Simulator, symbol: str, entry: Any) -> None:
        entry.argtypes = (ctypes.c_uint, ctypes.c_uint, ctypes.c_uint, ctypes.c_void_p)
        entry.restype = ctypes.c_char_p
        self._device, self._symbol, self._entry = device, symbol, entry

    def resident_blocks(self, block: Block = PLAIN_BLOCK) -> int:
        return 2 * self._device.multiprocessors

    def starter(
        self, blocks: int, arguments: int, stream: object = None, block: Block = PLAIN_BLOCK
    ) -> Callable[[], Sequence[Any]]:
        if not 0 < blocks <= self._device.max_cells:
            return lambda: (f"{blocks} blocks are outside the launch limit".encode(),)
        return lambda: (self._entry(blocks, block.threads, block.shared_bytes, arguments),)

    def failure(self, status: Any) -> Exception:
        return DeviceError(f"{self._symbol} failed on the simulator: {status.decode()}")
