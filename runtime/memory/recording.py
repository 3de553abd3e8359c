"""What a capture collects, and which threads are capturing."""

from __future__ import annotations

from collections.abc import Callable
from threading import get_ident

from ..errors import CaptureError
from .buffers import Buffer


class Recording:
    def __init__(self) -> None:
        self.steps: list[Callable[[object], None]] = []
        # All that the steps touch, each with one pin of the graph's; and those made for them.
        self.buffers: set[Buffer] = set()
        self.temporaries: set[Buffer] = set()
        # Temporaries that no array uses any more. Later steps may.
        self.spare: list[Buffer] = []

    def take_spare(self, size: int) -> Buffer | None:
        """The smallest that fits, unless that would waste more than it saves."""
        fitting = (buffer for buffer in self.spare if size <= buffer.size <= 2 * size)
        buffer = min(fitting, key=lambda buffer: buffer.size, default=None)
        if buffer is not None:
            self.spare.remove(buffer)
            buffer.abandoned = False
        return buffer


# By thread.
RECORDINGS: dict[int, Recording] = {}


def current_recording() -> Recording | None:
    return RECORDINGS.get(get_ident())


def refuse_in_capture(what: str) -> None:
    if RECORDINGS and current_recording():
        raise CaptureError(
            f"{what} cannot be captured, since a graph runs later and on the device alone. "
            "Do it before the capture or after a replay."
        )
