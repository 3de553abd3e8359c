"""Errors that only a kernel can see, kept in host memory until the next wait."""

import ctypes

from .devices.base import Device


class Faults:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._cells: dict[str, ctypes.Array[ctypes.c_int64]] = {}

    def cell(self, operation: str) -> int:
        """The address where an operation's kernels write a bad index and its limit, never 0."""
        if operation not in self._cells:
            pair = ctypes.c_int64 * 2
            cell = pair.from_address(self._device.allocate_shared(ctypes.sizeof(pair)))
            cell[1] = 0
            self._cells[operation] = cell
        return ctypes.addressof(self._cells[operation])

    def raise_any(self) -> None:
        messages = []
        for operation, cell in self._cells.items():
            if cell[1]:
                messages.append(out_of_range(operation, cell[0], cell[1]))
                cell[1] = 0
        if messages:
            raise IndexError("; ".join(messages))


def out_of_range(operation: str, index: int, limit: int) -> str:
    return f"{operation}: index {index} is out of range for an axis of size {limit}"
