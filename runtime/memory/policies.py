"""Which buffer to evict next."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .buffers import Buffer

# Each policy's order, with the first to go first.
POLICIES: dict[str, Callable[[Buffer], tuple[int, ...]]] = {
    "lru": lambda buffer: (buffer.used,),
    "mru": lambda buffer: (-buffer.used,),
    "lfu": lambda buffer: (buffer.uses, buffer.used),
    "min_evict": lambda buffer: (buffer.cost, buffer.used),
}


class Ranking:
    """The buffers that could be evicted, kept sorted so that a choice does not scan them all."""

    def __init__(self, policy: str, buffers: Iterable[Buffer]) -> None:
        self._policy, self.bytes = policy, 0
        self._entries = sorted(map(self._enter, buffers))

    def __iter__(self) -> Iterator[Buffer]:
        return (entry[-1] for entry in self._entries)

    def add(self, buffer: Buffer) -> None:
        insort(self._entries, self._enter(buffer))

    def remove(self, buffer: Buffer) -> None:
        if buffer.rank is not None:
            del self._entries[bisect_left(self._entries, buffer.rank)]
            buffer.rank = None
            self.bytes -= buffer.cost

    def choose(self, needed: int) -> Buffer:
        place = 0
        if self._policy == "min_evict":
            # The smallest that suffices alone, or else the largest.
            place = min(bisect_left(self._entries, (needed,)), len(self._entries) - 1)
        chosen: Buffer = self._entries[place][-1]
        return chosen

    def dissolve(self) -> None:
        for buffer in self:
            buffer.rank = None

    def _enter(self, buffer: Buffer) -> tuple[Any, ...]:
        buffer.rank = (*POLICIES[self._policy](buffer), buffer.address, buffer)
        self.bytes += buffer.cost
        return buffer.rank
