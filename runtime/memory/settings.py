"""A context's arguments on memory, checked."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from ..devices.base import Device
from .buffers import cost_of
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
            wanted = f"Context: {name} must be a fraction or at least 512 bytes, not {value!r}"
            if isinstance(value, bool) or not isinstance(value, Real):
                raise TypeError(wanted)
            if not (
                0 < float(value) < math.inf and (_is_fraction(value) or float(value) >= cost_of(1))
            ):
                raise ValueError(wanted)
        if self.eviction not in tuple(POLICIES):
            raise ValueError(
                f"Context: eviction must be one of {', '.join(POLICIES)}, not {self.eviction!r}"
            )

    def limit_on(self, device: Device) -> int:
        return _in_bytes(self.memory_limit, device.available_bytes())

    def limit_on_host(self) -> int:
        return _in_bytes(self.host_limit, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))


def _is_fraction(limit: Any) -> bool:
    return limit <= 1 and not isinstance(limit, Integral)


def _in_bytes(limit: float, whole: int) -> int:
    return min(int(limit * whole if _is_fraction(limit) else limit), _MOST_BYTES)
