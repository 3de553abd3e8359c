"""What a capture collects, and which threads are capturing."""

from __future__ import annotations

from collections.abc import Sequence
from threading import get_ident

from ..errors import CaptureError
from .buffers import Buffer, cost_of
from .dependencies import Dependencies


class Recording:
    """Up to `fresh_bytes` of temporaries are added, so that branches need not wait in line."""

    def __init__(self, fresh_bytes: int) -> None:
        self.dependencies = Dependencies()
        self._fresh_bytes = fresh_bytes
        # All that the steps touch, each with one pin of the graph's; and those made for them.
        self.buffers: set[Buffer] = set()
        self.temporaries: set[Buffer] = set()
        # Temporaries that no array uses any more. Later steps may.
        self.spare: list[Buffer] = []

    def take_spare(
        self, size: int, read: Sequence[Buffer], written: Sequence[Buffer]
    ) -> Buffer | None:
        """The smallest that fits, unless that would waste more than it saves.

        `read` and `written` are the other buffers of the operation that wants it.
        """
        fitting = [buffer for buffer in self.spare if size <= buffer.size <= 2 * size]
        if not fitting:
            return None
        done = self.dependencies.before(read, written)[1]
        idle = [buffer for buffer in fitting if self.dependencies.is_idle(buffer, done)]
        if not idle and cost_of(size) <= self._fresh_bytes:
            self._fresh_bytes -= cost_of(size)
            return None
        buffer = min(idle or fitting, key=lambda buffer: buffer.size)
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
