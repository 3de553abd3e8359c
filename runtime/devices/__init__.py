"""The devices that kernels run on: CUDA GPUs and the simulator."""

import re

from .base import Device


def open_device(name: str, stream: object = None) -> Device:
    """Opens "cuda", "cuda:N" or "sim". Each kind's module is imported only when it is used."""
    if name == "sim":
        from .simulator import Simulator

        if stream is not None:
            raise ValueError("Context: the simulator cannot adopt a stream")
        return Simulator()
    match = re.fullmatch(r"cuda(?::([0-9]{1,9}))?", str(name))
    if match is None:
        raise ValueError(f'unknown device {name!r}: use "cuda:0", "cuda:1" and so on, or "sim"')
    from .cuda import CudaDevice

    return CudaDevice(int(match[1] or 0), stream)
