"""A context's handles of the vendor libraries, made on first use and bound to its stream."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from typing import Any, TypeVar

from ..generated.binding import INSTALL_COMMAND, LibraryError, Owner
from .devices.base import Device
from .dtypes import ElementType
from .memory.manager import Memory

_Result = TypeVar("_Result")
LIBRARIES = ("cublas", "cusparse", "cusolver", "cudnn")
# With less than this free, a handle that cannot be made is taken to lack memory.
_ROOM_FOR_A_HANDLE = 512 << 20


@cache
def wrappers(library: str, element: ElementType | None = None) -> Any:
    """The generated module of a library, or of one of its precisions."""
    name = library if element is None else f"{library}_{element.suffix}"
    return import_module(f"...generated.{name}", __name__)


class Handles:
    """Callers hold the context's lock."""

    def __init__(self, device: Device, memory: Memory) -> None:
        self._device, self._memory, self._pid = device, memory, os.getpid()
        self._handles: dict[str, Owner] = {}
        self._addresses: dict[str, int | None] = {}
        # The address and size of the workspace that cuBLAS has now.
        self.workspace: tuple[int, int] | None = None
        # The stream of the current call, which cuBLASLt takes as an argument.
        self.stream = device.stream

    def has(self, library: str) -> bool:
        return self._obstacle(library) is None

    def require(self, operation: str, library: str) -> None:
        if library in self._handles:
            return
        if obstacle := self._obstacle(library):
            raise LibraryError(f"{operation}: {obstacle}")
        self._handles[library] = self._memory.despite_shortage(
            lambda: self._device.call_apart(lambda: self._create(library))
        )
        self._addresses[library] = self._handles[library]._as_parameter_

    def run(self, library: str, function: Callable[..., _Result], *arguments: Any) -> _Result:
        """`function(handle, *arguments)`, after `require`."""
        result: _Result = self._device.call_library(function, self._addresses[library], *arguments)
        return result

    def bound(self, library: str, function: Callable[..., _Result]) -> Callable[..., _Result]:
        """The same for many calls, none of which may come after `close`."""
        return partial(self._device.call_library, function, self._addresses[library])

    def run_on(
        self, stream: Any, library: str, function: Callable[..., object], *arguments: Any
    ) -> None:
        """The same on another stream, such as one that is being captured."""
        self._set_stream(library, int(stream))
        try:
            self.run(library, function, *arguments)
        finally:
            self._set_stream(library, self._device.stream)

    def close(self) -> None:
        self._addresses.clear()
        while self._handles and os.getpid() == self._pid:
            self._device.call_apart(self._handles.popitem()[1].close)

    def _set_stream(self, library: str, stream: int | None) -> None:
        # cuBLAS forgets its workspace.
        self.workspace = None
        self.run(library, wrappers(library).set_stream, stream)
        self.stream = stream

    def _obstacle(self, library: str) -> str | None:
        binding = wrappers(library).LIBRARY
        if self._device.stream is None:
            return (
                f"this needs {binding.title}, which the simulator lacks. On a machine with a GPU, "
                f"install it with: {INSTALL_COMMAND}"
            )
        try:
            _ = binding.loaded
        except LibraryError as error:
            return str(error)
        return None

    def _create(self, library: str) -> Owner:
        module = wrappers(library)
        try:
            handle: Owner = module.create()
        except LibraryError as error:
            if self._device.available_bytes() < _ROOM_FOR_A_HANDLE:
                raise MemoryError(str(error)) from error
            raise
        module.set_stream(handle, self._device.stream)
        if library == "cublas":
            module.set_math_mode(handle, module.MATH_DISALLOW_REDUCED_PRECISION_REDUCTION)
        return handle
