"""A CUDA GPU, through the driver API and its primary context."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from typing import Any, TypeVar

from cuda.bindings import driver

from ..dlpack import CUDA, LEGACY_STREAM
from ..errors import BuildError, DeviceError
from ..shapes import round_up
from .base import PLAIN_BLOCK, READABLE_UNIT, Block, Device, Event, Function, Image, Lane, Node
from .driver import PrimaryContext, call, failure, gpus
from .streams import (
    CudaEvent,
    CudaGraph,
    CudaLane,
    adopted_stream,
    capture_lock,
    is_done,
    new_stream,
)

_Result = TypeVar("_Result")
_OLDEST = 75
_HOPPER = 90
_Status = driver.CUresult
_Pointer = driver.CUpointer_attribute
_UNUSABLE_IMAGE = (
    _Status.CUDA_ERROR_UNSUPPORTED_PTX_VERSION,
    _Status.CUDA_ERROR_INVALID_PTX,
    _Status.CUDA_ERROR_INVALID_IMAGE,
    _Status.CUDA_ERROR_NO_BINARY_FOR_GPU,
    _Status.CUDA_ERROR_JIT_COMPILER_NOT_FOUND,
    _Status.CUDA_ERROR_JIT_COMPILATION_DISABLED,
)
_libraries: dict[tuple[str, int], Any] = {}
# Kept for the life of the process, like the libraries that are loaded into them.
_primary_context = cache(PrimaryContext)


class CudaDevice(Device):
    runs_blocks_together = True

    def __init__(self, ordinal: int, adopted: object = None) -> None:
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
        self.shared_bytes = gpu.shared_bytes
        self.favours_float64 = gpu.capability == _HOPPER and gpu.float64_ratio <= 2
        older = range(gpu.capability, _OLDEST - 1, -1)
        self.targets = (
            *(f"sm_{number}" for number in older if number // 10 == gpu.capability // 10),
            *(f"compute_{number}" for number in older),
        )
        self.dlpack_device = (CUDA, ordinal)
        self.context = context = _primary_context(ordinal)
        self.call_library = context.attempt
        # The library's stream object is kept, so that it does not destroy the stream.
        self._adopted, self.shares_stream = adopted, adopted is not None
        self.queue = new_stream(context) if adopted is None else adopted_stream(context, adopted)
        self.stream = int(self.queue)
        # The legacy stream alone takes its context from the thread.
        self._on_stream = context.call if self.stream == LEGACY_STREAM else call
        self._pool = _make_pool(ordinal)
        self._shared: list[int] = []
        self._lanes: list[CudaLane] = []
        self._closed = False

    def function(self, image: Image, symbol: str) -> Function:
        def load(function: Any, *arguments: Any) -> Any:
            status, result = self.context.attempt(function, *arguments)
            if status in _UNUSABLE_IMAGE:
                raise BuildError(
                    f"The driver cannot load {image.path} ({status.name}). "
                    f"Run `gen build --arch {self.architecture}`."
                )
            if status:
                raise failure(f"Loading {symbol}", status)
            return result

        key = (str(image.path), image.checksum)
        if key not in _libraries:
            _libraries[key] = load(driver.cuLibraryLoadData, image.content, [], [], 0, [], [], 0)
        kernel = load(driver.cuLibraryGetKernel, _libraries[key], symbol.encode())
        loaded = load(driver.cuKernelGetFunction, kernel)
        # What counts is the binary, not the card: older code does not wait for its predecessor.
        for_hopper = int(image.target.partition("_")[2]) >= _HOPPER
        return _CudaFunction(self, symbol, kernel, loaded, for_hopper)

    def graph(self, nodes: Sequence[Node]) -> CudaGraph:
        return CudaGraph(self.context, self.queue, nodes)

    def available_bytes(self) -> int:
        return int(self.context.call(driver.cuMemGetInfo))

    def allocate(self, size: int) -> int:
        size = round_up(size, READABLE_UNIT)
        return int(self._on_stream(driver.cuMemAllocFromPoolAsync, size, self._pool, self.queue))

    def free(self, address: int) -> None:
        if self._closed:
            with capture_lock:
                self.context.call(driver.cuCtxSynchronize)
                self.context.call(driver.cuMemFree, address)
        else:
            self._on_stream(driver.cuMemFreeAsync, address, self.queue)

    def retain_at_most(self, size: int) -> None:
        threshold = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        call(driver.cuMemPoolSetAttribute, self._pool, threshold, driver.cuuint64_t(size))

    def trim(self) -> None:
        self.synchronize()
        call(driver.cuMemPoolTrimTo, self._pool, 0)

    def holds(self, address: int) -> bool:
        kind, ordinal = self._describe(address)
        on_a_card = kind == driver.CUmemorytype.CU_MEMORYTYPE_DEVICE.value
        return ordinal == self.context.ordinal if on_a_card else bool(kind)

    def _describe(self, address: int) -> tuple[int, int]:
        """The kind of memory, which is 0 if the driver does not know it, and its card."""
        wanted = [
            _Pointer.CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            _Pointer.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        ]
        kind, ordinal = self.context.call(driver.cuPointerGetAttributes, 2, wanted, address)
        return int(kind), int(ordinal)

    def allocate_shared(self, size: int) -> int:
        address = self.context.call(driver.cuMemHostAlloc, size, driver.CU_MEMHOSTALLOC_DEVICEMAP)
        self._shared.append(address)
        return int(address)

    def lane(self) -> Lane:
        self._lanes.append(CudaLane(self.context, self.allocate_shared(self.staging_bytes)))
        return self._lanes[-1]

    def lock_pages(self, host: int, size: int) -> bool:
        return not self.context.attempt(driver.cuMemHostRegister, host, size, 0)[0]

    def unlock_pages(self, host: int) -> None:
        self.context.call(driver.cuMemHostUnregister, host)

    def is_page_locked(self, host: int) -> bool:
        return bool(self._describe(host)[0])

    def upload(self, address: int, host: int, size: int) -> None:
        self._on_stream(driver.cuMemcpyHtoDAsync, address, host, size, self.queue)

    def download(self, host: int, address: int, size: int) -> None:
        self._on_stream(driver.cuMemcpyDtoHAsync, host, address, size, self.queue)

    def fill(self, address: int, size: int, byte: int) -> None:
        self.context.call(driver.cuMemsetD8Async, address, byte, size, self.queue)

    def clear_padding(self, address: int, size: int) -> None:
        self.fill(address + round_up(max(size, 1), READABLE_UNIT) - READABLE_UNIT, READABLE_UNIT, 0)

    def mark(self, timed: bool = False) -> Event:
        return CudaEvent(self.context, self.queue, timed)

    def wait_for(self, stream: int | None) -> None:
        if stream != self.stream:
            CudaEvent(self.context, stream).hold_back(self.queue)

    def hold_back(self, stream: int) -> None:
        if stream != self.stream:
            CudaEvent(self.context, self.queue).hold_back(stream)

    def is_idle(self) -> bool:
        return self._closed or is_done(self.context, driver.cuStreamQuery, self.queue)

    def synchronize(self) -> None:
        self._on_stream(driver.cuStreamSynchronize, self.queue)

    def call_apart(self, function: Callable[[], _Result]) -> _Result:
        with capture_lock:
            result: _Result = self.call_library(function)
        return result

    def close(self) -> None:
        self.synchronize()
        self._closed = True
        for lane in self._lanes:
            self.context.call(driver.cuStreamDestroy, lane.stream)
        for address in self._shared:
            self.context.call(driver.cuMemFreeHost, address)
        # The driver puts this off until blocks that other libraries still use are freed.
        self.context.call(driver.cuMemPoolDestroy, self._pool)
        if self._adopted is None:
            self.context.call(driver.cuStreamDestroy, self.queue)


def _make_pool(ordinal: int) -> Any:
    properties = driver.CUmemPoolProps()
    properties.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    properties.location.id = ordinal
    return _primary_context(ordinal).call(driver.cuMemPoolCreate, properties)


class _CudaFunction(Function):
    def __init__(
        self, device: CudaDevice, symbol: str, kernel: Any, loaded: Any, for_hopper: bool
    ) -> None:
        self._device, self._symbol, self._loaded = device, symbol, loaded
        self.has_hopper_instructions = for_hopper
        # A library's kernel takes its context from the stream, so any thread can launch it.
        self._kernel = driver.CUfunction(int(kernel))
        self._resident: dict[Block, int] = {}

    @cached_property
    def most_cluster(self) -> int:
        if not self.has_hopper_instructions:
            return 1
        call, names = self._device.context.call, driver.CUfunction_attribute
        allowed = names.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED
        call(driver.cuFuncSetAttribute, self._loaded, allowed, 1)
        config = _config(self._device.max_cells, PLAIN_BLOCK, [])
        return int(call(driver.cuOccupancyMaxPotentialClusterSize, self._loaded, config))

    def resident_blocks(self, block: Block = PLAIN_BLOCK) -> int:
        if block not in self._resident:
            self._permit(block)
            call = self._device.context.call
            if block.cluster > 1:
                config = _config(block.cluster, block, [_cluster_attribute(block.cluster)])
                count = (
                    call(driver.cuOccupancyMaxActiveClusters, self._loaded, config) * block.cluster
                )
            else:
                occupancy = driver.cuOccupancyMaxActiveBlocksPerMultiprocessor
                count = call(occupancy, self._loaded, *block[:2]) * self._device.multiprocessors
            self._resident[block] = int(count)
        return self._resident[block]

    def _permit(self, block: Block) -> None:
        """Always raised to the card's limit, since all contexts share the setting."""
        if block.shared_bytes:
            context, attribute = self._device.context, driver.CUfunction_attribute
            declared = context.call(
                driver.cuFuncGetAttribute,
                attribute.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
                self._loaded,
            )
            context.call(
                driver.cuFuncSetAttribute,
                self._loaded,
                attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                self._device.shared_bytes - declared,
            )

    def starter(
        self, blocks: int, arguments: int, stream: object = None, block: Block = PLAIN_BLOCK
    ) -> Callable[[], Sequence[Any]]:
        self._permit(block)
        attributes = [_cluster_attribute(block.cluster)] * (block.cluster > 1)
        if block.cooperative:
            attributes.append(_cooperative_attribute())
        elif self.has_hopper_instructions:
            attributes.append(_overlap_attribute())
        config = _config(blocks, block, attributes)
        config.hStream = self._device.queue if stream is None else stream
        start = partial(driver.cuLaunchKernelEx, config, self._kernel, arguments, 0)
        if self._device.stream == LEGACY_STREAM:
            return self._device.context.lending(start)
        return start

    def failure(self, status: Any) -> Exception:
        return failure(f"The launch of {self._symbol}", status)


def _config(blocks: int, block: Block, attributes: list[Any]) -> Any:
    config = driver.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = blocks, 1, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = block.threads, 1, 1
    config.sharedMemBytes = block.shared_bytes
    if attributes:
        config.attrs, config.numAttrs = attributes, len(attributes)
    return config


@cache
def _cooperative_attribute() -> Any:
    attribute = driver.CUlaunchAttribute()
    attribute.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_COOPERATIVE
    attribute.value.cooperative = 1
    return attribute


@cache
def _overlap_attribute() -> Any:
    """Programmatic dependent launch: see await_previous_kernel in prelude.cuh."""
    attribute = driver.CUlaunchAttribute()
    attribute.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    attribute.value.programmaticStreamSerializationAllowed = 1
    return attribute


@cache
def _cluster_attribute(blocks: int) -> Any:
    attribute = driver.CUlaunchAttribute()
    attribute.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
    size = attribute.value.clusterDim
    size.x, size.y, size.z = blocks, 1, 1
    return attribute
