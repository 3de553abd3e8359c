"""Runs the kernels that fill a new array from each cell's position: see sequences.cuh."""

from __future__ import annotations

from ...generated.records import THREADS
from ..array import Array
from ..context import Context
from ..dtypes import ElementType
from ..forms import Form, dense_form
from ..loader import BUILT_IN
from ..plan import Planner
from ..planning.regions import Region, Source
from ..shapes import ceil_div
from .results import Value, compute

_PACKETS_PER_THREAD = 4


def sequence(kernel: str, result: Form, **values: Value) -> Array:
    def add_launches(planner: Planner, sources: list[Source], target: Region) -> None:
        signature = BUILT_IN.signature(kernel, result.element)
        blocks = ceil_div(result.size, THREADS * signature.lanes * _PACKETS_PER_THREAD)
        arguments = (one.address if isinstance(one, Region) else one.value for one in sources)
        planner.launch(
            signature,
            min(blocks, planner.context.device.max_cells),
            total=result.size,
            out=target.address,
            **dict(zip(values, arguments, strict=True)),
        )

    return compute((kernel, result), tuple(values.values()), result, None, add_launches)


def counting(context: Context, element: ElementType, length: int) -> Array:
    """0, 1, 2 and so on."""
    form = dense_form(context, element, (length,))
    return sequence("arange", form, start=0.0, step=1.0, whole_start=0, whole_step=1)
