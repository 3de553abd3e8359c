"""A CUDA GPU, through the driver API and its primary context."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property, partial
from typing import Any

from cuda.bindings import driver

from ...generated.records import THREADS
from ..errors import BuildError, DeviceError
from .base import Device, Function, Image
from .driver import call, failure, gpus

_OLDEST = 75
_OVERLAPS_LAUNCHES_FROM = 90
_Status = driver.CUresult
_UNUSABLE_IMAGE = (
    _Status.CUDA_ERROR_UNSUPPORTED_PTX_VERSION,
    _Status.CUDA_ERROR_INVALID_PTX,
    _Status.CUDA_ERROR_INVALID_IMAGE,
    _Status.CUDA_ERROR_NO_BINARY_FOR_GPU,
    _Status.CUDA_ERROR_JIT_COMPILER_NOT_FOUND,
    _Status.CUDA_ERROR_JIT_COMPILATION_DISABLED,
)
_libraries: dict[tuple[str, int], Any] = {}


@cache
def _primary_context(ordinal: int) -> Any:
    # Kept for the life of the process, like the libraries that are loaded into it.
    return call(driver.cuDevicePrimaryCtxRetain, call(driver.cuDeviceGet, ordinal))


class CudaDevice(Device):
    def __init__(self, ordinal: int) -> None:
        present = gpus()
        if ordinal >= len(present):
            raise DeviceError(
                f"There is no cuda:{ordinal}: this process sees {len(present)} GPU(s)."
            )
        gpu = present[ordinal]
        if gpu.capability < _OLDEST:
            raise DeviceError(
                f"{gpu.name} is {gpu.architecture}; Precast needs sm_{_OLDEST} or later."
            )
        self.name = f"cuda:{ordinal}"
        self.architecture = gpu.architecture
        self.multiprocessors, self.cache_bytes = gpu.multiprocessors, gpu.cache_bytes
        self.capacity = gpu.memory
        older = range(gpu.capability, _OLDEST - 1, -1)
        self.targets = (
            *(f"sm_{number}" for number in older if number // 10 == gpu.capability // 10),
            *(f"compute_{number}" for number in older),
        )
        self._context = _primary_context(ordinal)
        self._shared: list[int] = []
        with self.current():
            self.stream = call(driver.cuStreamCreate, driver.CUstream_flags.CU_STREAM_NON_BLOCKING)
            self._pool = _make_pool(ordinal)

    @contextmanager
    def current(self) -> Iterator[None]:
        """Lends the thread this GPU's context, and leaves it as other libraries had it."""
        call(driver.cuCtxPushCurrent, self._context)
        try:
            yield
        finally:
            driver.cuCtxPopCurrent()

    def function(self, image: Image, symbol: str) -> Function:
        def load(function: Any, *arguments: Any) -> Any:
            status, result = function(*arguments)
            if status in _UNUSABLE_IMAGE:
                raise BuildError(
                    f"The driver cannot load {image.path} ({status.name}). "
                    f"Run `gen build --arch {self.architecture}`."
                )
            if status:
                raise failure(f"Loading {symbol}", status)
            return result

        key = (str(image.path), image.checksum)
        with self.current():
            if key not in _libraries:
                _libraries[key] = load(
                    driver.cuLibraryLoadData, image.content, [], [], 0, [], [], 0
                )
            kernel = load(driver.cuLibraryGetKernel, _libraries[key], symbol.encode())
            loaded = load(driver.cuKernelGetFunction, kernel)
        # What counts is the binary, not the card: older code does not wait for its predecessor.
        overlaps = int(image.target.partition("_")[2]) >= _OVERLAPS_LAUNCHES_FROM
        return _CudaFunction(self, symbol, kernel, loaded, overlaps)

    def allocate(self, size: int) -> int | None:
        status, address = driver.cuMemAllocFromPoolAsync(size, self._pool, self.stream)
        if status == _Status.CUDA_ERROR_OUT_OF_MEMORY:
            return None
        if status:
            raise failure("cuMemAllocFromPoolAsync", status)
        return int(address)

    def free(self, address: int) -> None:
        call(driver.cuMemFreeAsync, address, self.stream)

    def trim(self) -> None:
        self.synchronize()
        call(driver.cuMemPoolTrimTo, self._pool, 0)

    def allocate_shared(self, size: int) -> int:
        with self.current():
            address = int(call(driver.cuMemHostAlloc, size, driver.CU_MEMHOSTALLOC_DEVICEMAP))
        self._shared.append(address)
        return address

    def upload(self, address: int, host: int, size: int) -> None:
        call(driver.cuMemcpyHtoDAsync, address, host, size, self.stream)
        # The driver has read pageable memory by now, but not memory that someone has pinned.
        if not driver.cuMemHostGetFlags(host)[0]:
            self.synchronize()

    def download(self, host: int, address: int, size: int) -> None:
        call(driver.cuMemcpyDtoHAsync, host, address, size, self.stream)

    def synchronize(self) -> None:
        call(driver.cuStreamSynchronize, self.stream)

    def close(self) -> None:
        with self.current():
            self.synchronize()
            for address in self._shared:
                call(driver.cuMemFreeHost, address)
            call(driver.cuMemPoolDestroy, self._pool)
            call(driver.cuStreamDestroy, self.stream)


def _make_pool(ordinal: int) -> Any:
    properties = driver.CUmemPoolProps()
    properties.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    properties.location.id = ordinal
    pool = call(driver.cuMemPoolCreate, properties)
    # By default the pool would hand its free memory back at every wait.
    threshold = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
    call(driver.cuMemPoolSetAttribute, pool, threshold, driver.cuuint64_t(2**64 - 1))
    return pool


class _CudaFunction(Function):
    def __init__(
        self, device: CudaDevice, symbol: str, kernel: Any, loaded: Any, overlaps: bool
    ) -> None:
        self._device, self._symbol, self._loaded, self._overlaps = device, symbol, loaded, overlaps
        # A library's kernel takes its context from the stream, so any thread can launch it.
        self._kernel = driver.CUfunction(int(kernel))

    @cached_property
    def resident_blocks(self) -> int:
        with self._device.current():
            each = call(
                driver.cuOccupancyMaxActiveBlocksPerMultiprocessor, self._loaded, THREADS, 0
            )
        return int(each) * self._device.multiprocessors

    def starter(self, blocks: int, arguments: int) -> Callable[[], Sequence[Any]]:
        config = driver.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = blocks, 1, 1
        config.blockDimX, config.blockDimY, config.blockDimZ = THREADS, 1, 1
        config.hStream = self._device.stream
        if self._overlaps:
            config.attrs, config.numAttrs = [_overlap_attribute()], 1
        return partial(driver.cuLaunchKernelEx, config, self._kernel, arguments, 0)

    def failure(self, status: Any) -> Exception:
        return failure(f"The launch of {self._symbol}", status)


@cache
def _overlap_attribute() -> Any:
    """Programmatic dependent launch: see await_previous_kernel in prelude.cuh."""
    attribute = driver.CUlaunchAttribute()
    attribute.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    attribute.value.programmaticStreamSerializationAllowed = 1
    return attribute
