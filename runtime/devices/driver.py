"""Starting the CUDA driver, and calling it with its status checked."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from cuda.bindings import driver

from ..errors import FORKED, DeviceError

_SIMULATOR_ADVICE = (
    "To run on the CPU simulator instead, run `gen build --arch sim` and set PRECAST_DEVICE=sim."
)
_LEAST_DRIVER = 13000
_started_in: int | None = None


class Gpu(NamedTuple):
    ordinal: int
    name: str
    capability: int
    multiprocessors: int
    cache_bytes: int
    shared_bytes: int
    memory: int
    # How many times as fast its float32 units are as its float64 ones.
    float64_ratio: int

    @property
    def architecture(self) -> str:
        return f"sm_{self.capability}"


def failure(what: str, status: Any) -> Exception:
    if _started_in not in (None, os.getpid()):
        return DeviceError(FORKED)
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        return MemoryError(f"{what} ran out of memory")
    return DeviceError(f"{what} failed with {status.name}")


def call(function: Any, *arguments: Any) -> Any:
    answer = function(*arguments)
    if answer[0]:
        raise failure(function.__name__, answer[0])
    return answer[1] if len(answer) > 1 else None


def prepared(name: str, *handles: Any) -> Callable[[], int]:
    """A call of the driver that returns the status as a plain integer.

    cuda.bindings would convert the handles each time, and run Python code to name the status.
    """
    address = call(driver.cuGetProcAddress, name.encode(), _LEAST_DRIVER, 0)
    function = ctypes.CFUNCTYPE(ctypes.c_int)(int(address))
    return partial(function, *(ctypes.c_void_p.from_param(int(one)) for one in handles))


class _Threads(threading.local):
    """For each thread, a call that finds its current context, and the cell where it puts that."""

    def __init__(self) -> None:
        cell = ctypes.c_void_p()
        self.question = (prepared("cuCtxGetCurrent", ctypes.addressof(cell)), cell)


class PrimaryContext:
    """A GPU's primary context. It is lent to a thread for each call, and then left as it was."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self.handle = call(driver.cuDevicePrimaryCtxRetain, call(driver.cuDeviceGet, ordinal))
        self._threads = _Threads()
        self._push = prepared("cuCtxPushCurrent", self.handle)
        self._pop = prepared("cuCtxPopCurrent", 0)

    def attempt(self, function: Any, *arguments: Any) -> Any:
        """Returns the status with the results."""
        if status := self._push():
            raise failure("cuCtxPushCurrent", driver.CUresult(status))
        try:
            return function(*arguments)
        finally:
            self._pop()

    def lending(self, start: Callable[[], Any]) -> Callable[[], Any]:
        """`start` through `attempt`, except where another library has left the context current."""
        own, threads = int(self.handle), self._threads

        def run() -> Any:
            ask, current = threads.question
            return self.attempt(start) if ask() or current.value != own else start()

        return run

    def call(self, function: Any, *arguments: Any) -> Any:
        return self.attempt(call, function, *arguments)


def start() -> int:
    """Starts the driver and returns its CUDA version, such as 13000."""
    global _started_in
    try:
        (status,) = driver.cuInit(0)
    except RuntimeError as error:
        raise DeviceError(
            "No GPU can be used: the NVIDIA driver was not found. Precast needs version 580 or "
            f"later. {_SIMULATOR_ADVICE}"
        ) from error
    if status:
        raise DeviceError(f"No GPU can be used: {failure('cuInit', status)}. {_SIMULATOR_ADVICE}")
    _started_in = os.getpid()
    version: int = call(driver.cuDriverGetVersion)
    if version < _LEAST_DRIVER:
        raise DeviceError(
            f"No GPU can be used: the NVIDIA driver is for CUDA {version // 1000}. Install version "
            f"580 or later. {_SIMULATOR_ADVICE}"
        )
    return version


def gpus() -> list[Gpu]:
    start()
    return [_describe(ordinal) for ordinal in range(call(driver.cuDeviceGetCount))]


def _describe(ordinal: int) -> Gpu:
    device = call(driver.cuDeviceGet, ordinal)

    def attribute(name: str) -> int:
        which = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call(driver.cuDeviceGetAttribute, which, device))

    return Gpu(
        ordinal,
        call(driver.cuDeviceGetName, 128, device).partition(b"\0")[0].decode(),
        10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR"),
        attribute("MULTIPROCESSOR_COUNT"),
        attribute("L2_CACHE_SIZE"),
        attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        call(driver.cuDeviceTotalMem, device),
        attribute("SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO"),
    )
