"""A step of many operations, recorded once and then queued as one."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from .context import Context, current_context
from .devices.base import Executable
from .errors import DeviceError
from .memory.buffers import Buffer, Pin
from .memory.manager import Memory
from .memory.recording import Recording, refuse_in_capture

_Result = TypeVar("_Result")
# NaN in every precision.
_UNSET_BYTE = 0xFF
_MOST_FRESH_BYTES, _FRESH_SHARE = 64 << 20, 64


class Graph(Generic[_Result]):
    """What `capture` returns. It pins every array that it touches until it is closed or collected.

    `result` is what the function returned. Each replay writes the arrays in it anew.
    """

    def __init__(self, context: Context, recording: Recording, result: _Result) -> None:
        self.context, self.result, self._memory = context, result, context.memory
        self._operations, self._buffers = recording.dependencies.operations, recording.buffers
        self._executable: Executable | None = context.memory.despite_shortage(
            lambda: context.device.graph(recording.dependencies.nodes)
        )
        _blank(context, recording)
        self._unpin = weakref.finalize(self, _unpin, context.memory, self._buffers)
        self._unpin.atexit = False

    def replay(self) -> _Result:
        """Queues the step once, and returns `result`."""
        memory = self._memory
        with memory.lock:
            executable = self._executable
            if executable is None:
                raise DeviceError("This graph is closed.")
            if memory.careful:
                self._replay_carefully(executable)
            elif status := executable.start():
                executable.recover(status)
            return self.result

    def _replay_carefully(self, executable: Executable) -> None:
        memory = self._memory
        with memory.using(()):
            if memory.recording is not None:
                memory.add_to_recording(self._buffers)
                for operation in self._operations:
                    memory.recording.dependencies.add(operation)
            else:
                with self.context.running("replay"):
                    if status := executable.start():
                        executable.recover(status)

    def close(self) -> None:
        """Frees the graph's temporaries and unpins its arrays. `result` stays usable."""
        with self.context.lock:
            self._executable = None
            self._unpin()
            self._buffers.clear()
            self._operations.clear()


def capture(function: Callable[[], _Result]) -> Graph[_Result]:
    """Calls the function once to record its operations in the current context, running none.

    Python numbers and host arrays are fixed at capture. Give new input with `x[...] = batch`.
    """
    refuse_in_capture("Another capture")
    if not callable(function):
        raise TypeError(f"capture: function must be callable, not {type(function).__name__}")
    context = current_context()
    with context.lock:
        recording = Recording(min(_MOST_FRESH_BYTES, context.memory.store.limit // _FRESH_SHARE))
        try:
            with context.memory.record(recording):
                result = function()
            return Graph(context, recording, result)
        except BaseException:
            _blank(context, recording)
            _unpin(context.memory, recording.buffers)
            raise


def _blank(context: Context, recording: Recording) -> None:
    """Until a replay writes them, the step's arrays must not show what their memory held before."""
    for buffer in recording.temporaries:
        if not buffer.abandoned:
            context.device.fill(buffer.address, buffer.size, _UNSET_BYTE)


def _unpin(memory: Memory, buffers: Iterable[Buffer]) -> None:
    for buffer in buffers:
        memory.hand_in(buffer, Pin.GRAPH)
