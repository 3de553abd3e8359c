"""What `Context.stats` returns, and the timing of operations behind it."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .devices.base import Event

_UNITS = ("B", "KiB", "MiB", "GiB", "TiB")


class OperationStats(NamedTuple):
    count: int  # type: ignore[assignment]
    seconds: float


@dataclass(frozen=True)
class Stats:
    """A context's figures since it was made. docs/memory.md explains each."""

    device: str
    memory_limit: int
    live_bytes: int
    pinned_bytes: int
    cached_bytes: int
    peak_bytes: int
    evicted_bytes: int
    host_bytes: int
    allocations: int
    cache_hits: int
    evictions: int
    restores: int
    bytes_to_device: int
    bytes_to_host: int
    operations: Mapping[str, OperationStats]

    def __str__(self) -> str:
        memory = [
            (f"Memory on {self.device}", ""),
            ("limit", _amount(self.memory_limit)),
            ("peak", _amount(self.peak_bytes)),
            ("in arrays", _amount(self.live_bytes)),
            ("  of which pinned", _amount(self.pinned_bytes)),
            ("cached", _amount(self.cached_bytes)),
            ("on the host", _amount(self.host_bytes)),
            ("  of which evicted now", _amount(self.evicted_bytes)),
            ("allocations", f"{self.allocations:,}"),
            ("cache hits", f"{self.cache_hits:,}"),
            ("evictions", f"{self.evictions:,}"),
            ("restores", f"{self.restores:,}"),
            ("moved to the device", _amount(self.bytes_to_device)),
            ("moved to the host", _amount(self.bytes_to_host)),
        ]
        operations = [
            (name, f"{count:,}", f"{seconds * 1e3:,.3f}", f"{seconds * 1e6 / count:,.1f}")
            for name, (count, seconds) in sorted(self.operations.items(), key=lambda o: -o[1][1])
        ]
        heading = ("Operation", "Count", "Total ms", "Mean us")
        return table(memory) + ("\n\n" + table([heading, *operations]) if operations else "")


def table(rows: Sequence[Sequence[str]]) -> str:
    """Names to the left and figures to the right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ([name.ljust(first), *map(str.rjust, cells, widths)] for name, *cells in rows)
    return "\n".join("  ".join(line).rstrip() for line in lines)


def _amount(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, len(_UNITS) - 1)
    return f"{size / 1024**power:.{1 if power else 0}f} {_UNITS[power]}"


class Profile:
    """Adds up the time between events as the device reaches them."""

    def __init__(self) -> None:
        self._pending: deque[tuple[str, Event, Event]] = deque()
        self._totals: dict[str, OperationStats] = {}

    def add(self, name: str, start: Event, end: Event) -> None:
        self._pending.append((name, start, end))
        while self._pending and self._pending[0][2].is_reached():
            self._take_oldest()

    def totals(self) -> dict[str, OperationStats]:
        while self._pending:
            self._pending[0][2].wait()
            self._take_oldest()
        return dict(self._totals)

    def _take_oldest(self) -> None:
        name, start, end = self._pending.popleft()
        count, seconds = self._totals.get(name, (0, 0.0))
        self._totals[name] = OperationStats(count + 1, seconds + end.seconds_since(start))
