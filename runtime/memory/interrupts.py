"""Keeps Ctrl-C out of bookkeeping that must not stop half way."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable
from types import FrameType


class Uninterrupted:
    """Within `with`, an interrupt is noted, and it is raised at the end. Instances may nest."""

    def __init__(self) -> None:
        self._handler: Callable[[int, FrameType | None], object] | None = None
        self._interrupted = False

    def __enter__(self) -> None:
        # Only the main thread is interrupted, and only by a handler in Python.
        if threading.current_thread() is threading.main_thread():
            handler = signal.getsignal(signal.SIGINT)
            if callable(handler) and not isinstance(handler, Uninterrupted):
                self._handler = handler
                signal.signal(signal.SIGINT, self)

    def __exit__(self, *exception: object) -> None:
        if self._handler is not None:
            signal.signal(signal.SIGINT, self._handler)
            if self._interrupted:
                self._handler(signal.SIGINT, None)

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self._interrupted = True
