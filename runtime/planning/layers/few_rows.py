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
# Each tile of rows reads the matrix again. By a cell's size, cuBLAS wins past these bytes.
MOST_READ = {2: 8 << 20, 4: 64 << 20, 8: 26 << 20}


def suits_few_rows(context: Context, element: ElementType, rows: int, cells: int) -> bool:
    """For a matrix of so many cells."""
    reads = ceil_div(rows, TILE_VECTORS)
    return (
        (reads == 1 or reads * cells * element.size <= MOST_READ[element.size])
        and (element.size == 2 or context.device.favours_float64)
        and context.function(BUILT_IN.signature(_KERNEL, element)).has_hopper_instructions
    )


def strip_tiles(element: ElementType, turned: bool) -> int:
    """As TILES in few_rows.cuh."""
    return 1 if turned else PACKET_BYTES // element.size // 2


def add_few_rows(planner: Planner, x: Tensor, w: Tensor, turned: bool, sums: Tensor) -> None:
    """x times w or its transpose, in the parts that are the first axis of `sums`."""
    (parts, rows, outputs), depth, element = sums.shape, x.shape[1], x.element
    strips = ceil_div(outputs, strip_tiles(element, turned) * TILE_OUTPUTS)
    planner.launch(
        BUILT_IN.signature(_KERNEL + "_turned" * turned, element),
        parts * strips * ceil_div(rows, TILE_VECTORS),
        rows=rows,
        depth=depth,
        outputs=outputs,
        stretch=round_up(ceil_div(depth, parts), PACKET_BYTES // element.size),
        x_pitch=x.strides[0],
        x=x.address,
        w=w.address,
        sums=sums.address,
    )
