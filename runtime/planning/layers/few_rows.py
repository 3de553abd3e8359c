"""Launches of few_rows.cuh."""

from __future__ import annotations

from ....generated.records import PACKET_BYTES, TILE_OUTPUTS, TILE_VECTORS
from ...context import Context
from ...dtypes import ElementType
from ...loader import BUILT_IN
from ...plan import Planner
from ...shapes import ceil_div, round_up
from .tensors import Tensor

_KERNEL = "multiply_few_rows"
# By the size of a cell. Each tile of rows reads the matrix again.
MOST_ROWS = {2: 32, 4: 16, 8: 16}


def suits_few_rows(context: Context, element: ElementType, rows: int) -> bool:
    return (
        rows <= MOST_ROWS[element.size]
        and (element.size == 2 or context.device.favours_float64)
        and context.function(BUILT_IN.signature(_KERNEL, element)).has_hopper_instructions
    )


def add_few_rows(planner: Planner, x: Tensor, w: Tensor, sums: Tensor) -> None:
    """x times the transpose of a compact w, in parts. The rows of both are aligned packets."""
    (parts, rows, outputs), depth = sums.shape, x.shape[1]
    planner.launch(
        BUILT_IN.signature(_KERNEL, x.element),
        parts * ceil_div(rows, TILE_VECTORS) * ceil_div(outputs, TILE_OUTPUTS),
        rows=rows,
        depth=depth,
        outputs=outputs,
        stretch=round_up(ceil_div(depth, parts), PACKET_BYTES // x.element.size),
        x_pitch=x.strides[0],
        x=x.address,
        w=w.address,
        sums=sums.address,
    )
