"""CUDA's streams, events and graphs."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

from cuda.bindings import driver

from ..dlpack import LEGACY_STREAM, PER_THREAD_STREAM
from .base import Event, Executable, Lane, Node
from .driver import PrimaryContext, call, failure, prepared

# Waiting for a whole context would spoil a capture that is under way on another thread.
capture_lock = threading.RLock()


def new_stream(context: PrimaryContext) -> Any:
    return context.call(driver.cuStreamCreate, driver.CUstream_flags.CU_STREAM_NON_BLOCKING)


def adopted_stream(context: PrimaryContext, stream: Any) -> Any:
    """The handle of another library's stream, checked."""
    if hasattr(stream, "__cuda_stream__"):
        handle = stream.__cuda_stream__()[1]
    else:
        handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(handle, int | driver.CUstream) or int(handle) < 0:
        raise TypeError(f"Context: stream must be a CUDA stream or its handle, not {stream!r}")
    if int(handle) == PER_THREAD_STREAM:
        raise ValueError("Context: the per-thread stream cannot serve a context that threads share")
    handle = driver.CUstream(int(handle) or LEGACY_STREAM)
    if int(context.call(driver.cuStreamGetCtx, handle)) != int(context.handle):
        raise ValueError(f"Context: stream does not belong to cuda:{context.ordinal}")
    return handle


def is_done(context: PrimaryContext, query: Any, handle: Any) -> bool:
    (status,) = context.attempt(query, handle)
    if status and status != driver.CUresult.CUDA_ERROR_NOT_READY:
        raise failure(query.__name__, status)
    return not status


def _destroy_with(owner: object, destroy: Any, handle: Any) -> None:
    pid = os.getpid()
    # A forked child does not own the handle, and at exit the driver may be gone.
    weakref.finalize(owner, lambda: os.getpid() == pid and destroy(handle)).atexit = False


class CudaEvent(Event):
    """Marks the work queued so far on a stream, or with None on all of the context's."""

    def __init__(self, context: PrimaryContext, stream: Any, timed: bool = False) -> None:
        flags = driver.CUevent_flags
        self._context = context
        self._handle = context.call(
            driver.cuEventCreate, flags.CU_EVENT_DEFAULT if timed else flags.CU_EVENT_DISABLE_TIMING
        )
        _destroy_with(self, driver.cuEventDestroy, self._handle)
        if stream is not None:
            context.call(driver.cuEventRecord, self._handle, stream)
        else:
            with capture_lock:
                context.call(driver.cuCtxRecordEvent, context.handle, self._handle)

    def hold_back(self, stream: Any) -> None:
        self._context.call(driver.cuStreamWaitEvent, stream, self._handle, 0)

    def is_reached(self) -> bool:
        return is_done(self._context, driver.cuEventQuery, self._handle)

    def wait(self) -> None:
        call(driver.cuEventSynchronize, self._handle)

    def seconds_since(self, earlier: CudaEvent) -> float:
        return float(call(driver.cuEventElapsedTime, earlier._handle, self._handle)) / 1000


class CudaLane(Lane):
    def __init__(self, context: PrimaryContext, buffer: int) -> None:
        self.buffer, self.stream = buffer, new_stream(context)

    def upload(self, address: int, size: int) -> None:
        call(driver.cuMemcpyHtoDAsync, address, self.buffer, size, self.stream)

    def download(self, address: int, size: int) -> None:
        call(driver.cuMemcpyDtoHAsync, self.buffer, address, size, self.stream)

    def wait(self) -> None:
        call(driver.cuStreamSynchronize, self.stream)


class CudaGraph(Executable):
    """Captured on a stream of its own, since the legacy stream cannot be."""

    def __init__(self, context: PrimaryContext, stream: Any, nodes: Sequence[Node]) -> None:
        self._context = context
        graph = _captured(context, nodes)
        try:
            handle = context.call(driver.cuGraphInstantiate, graph, 0)
        finally:
            driver.cuGraphDestroy(graph)
        _destroy_with(self, driver.cuGraphExecDestroy, handle)
        self.start = self._start = prepared("cuGraphLaunch", handle, stream)
        # The legacy stream takes its context from the thread.
        if int(stream) == LEGACY_STREAM:
            self.start = context.lending(self._start)

    def recover(self, status: Any) -> None:
        """Lending the context is slow, so it is done only once the driver has refused without."""
        if self.start is self._start:
            self.start = self._context.lending(self._start)
            status = self.start()
        if status:
            raise failure("cuGraphLaunch", driver.CUresult(status))


def _captured(context: PrimaryContext, nodes: Sequence[Node]) -> Any:
    stream, mode = new_stream(context), driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    try:
        with capture_lock:
            context.call(driver.cuStreamBeginCapture, stream, mode)
            try:
                _queue(context, stream, nodes)
            finally:
                status, graph = context.attempt(driver.cuStreamEndCapture, stream)
    finally:
        driver.cuStreamDestroy(stream)
    if status:
        raise failure("cuStreamEndCapture", status)
    return graph


def _queue(context: PrimaryContext, stream: Any, nodes: Sequence[Node]) -> None:
    """Tells the capturing stream, before each node, what its work follows."""
    ends: list[list[Any]] = []

    def follow(numbers: Iterable[int]) -> None:
        earlier = list({int(end): end for number in numbers for end in ends[number]}.values())
        replace = driver.CUstreamUpdateCaptureDependencies_flags.CU_STREAM_SET_CAPTURE_DEPENDENCIES
        update = driver.cuStreamUpdateCaptureDependencies
        context.call(update, stream, earlier, None, len(earlier), replace)

    for node in nodes:
        follow(node.after)
        for step in node.steps:
            step(stream)
        status, _, _, _, last, *_ = context.attempt(driver.cuStreamGetCaptureInfo, stream)
        if status:
            raise failure("cuStreamGetCaptureInfo", status)
        ends.append([driver.CUgraphNode(int(one)) for one in last])
    follow(set(range(len(nodes))).difference(*(node.after for node in nodes)))
