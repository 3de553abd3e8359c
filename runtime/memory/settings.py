"""A context's arguments on memory, checked."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass
from numbers import Integral, Real

from ..devices.base import Device
from .policies import POLICIES

_MOST_BYTES = 1 << 62


@dataclass(frozen=True)
class Settings:
    memory_limit: float
    host_limit: float
    eviction: str
    eager_free: bool

    def __post_init__(self) -> None:
        for name in ("memory_limit", "host_limit"):
            value = getattr(self, name)
            wanted = f"Context: {name} must be a number of bytes or a fraction, not {value!r}"
            if isinstance(value, bool) or not isinstance(value, Real):
                raise TypeError(wanted)
            if not (math.isfinite(value) and float(value) > 0):
                raise ValueError(wanted)
        if self.eviction not in tuple(POLICIES):
            raise ValueError(
                f"Context: eviction must be one of {', '.join(POLICIES)}, not {self.eviction!r}"
            )

    def limit_on(self, device: Device) -> int:
        return _in_bytes(self.memory_limit, device.available_bytes())

    def limit_on_host(self) -> int:
        return _in_bytes(self.host_limit, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))


def _in_bytes(limit: float, whole: int) -> int:
    is_fraction = limit <= 1 and not isinstance(limit, Integral)
    return min(int(limit * whole if is_fraction else limit), _MOST_BYTES)
