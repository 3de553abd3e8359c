"""Launches of correlation.cuh."""

from __future__ import annotations

from math import prod

from ....generated.records import PATCH, STAGES, THREADS, Tiling
from ...devices.base import Block
from ...loader import BUILT_IN
from ...plan import Planner
from ...shapes import dense_strides, power_below, round_up
from ..products import STEP, add_parts, new_parts, stretched, tiles_of
from ..regions import whole
from .convolution import TileShape, shared_share
from .tensors import Tensor, writing
from .unfolding import unfolded
from .windows import Span, Windows

SHAPES = [TileShape(32, 128, 3, 1.3), TileShape(64, 128, 2, 1)]
MOST_STAGE_POSITIONS = 128


def add_filter_gradient(
    planner: Planner, dy: Tensor, x: Tensor, windows: Windows, groups: int, out: Tensor
) -> None:
    element, rows, columns = x.element, out.shape[0] // groups, prod(out.shape[1:])

    def timed(shape: TileShape) -> tuple[float, TileShape, Tiling]:
        tiling = tiles_of(groups, rows, dy.size // dy.shape[1], columns, shape.height, shape.width)
        time, tiling = stretched(planner, tiling, element, abreast=shape.abreast)
        return time * (shape.cost if rows > shape.height else 1), shape, tiling

    _, shape, tiling = min(map(timed, SHAPES))
    stages_rows = STAGES * (round_up(tiling.height, PATCH) + round_up(tiling.width, PATCH))
    # As turned_pitch in patch.cuh.
    padding = 8 if element.size == 2 else 4
    fitting = shared_share(planner, shape) // (stages_rows * element.size) - padding
    length = power_below(max(min(fitting, tiling.stretch, MOST_STAGE_POSITIONS), STEP))
    tiling = tiling._replace(stage_rows=length)
    parts = new_parts(planner, tiling, element)
    planner.launch(
        BUILT_IN.signature(f"correlate_{shape.height}x{shape.width}", element),
        tiling.jobs,
        Block(THREADS, stages_rows * (length + padding) * element.size),
        tiling=tiling,
        parts=parts,
        **unfolded(planner, "dy", dy, groups, tuple(map(Span, dy.shape[2:]))),
        **unfolded(planner, "x", x, groups, windows),
    )
    with writing(planner, out, out.is_contiguous) as target:
        stack = (groups, rows, columns)
        outcome = target.laid_out(stack, dense_strides(stack)).outcome
        add_parts(planner, tiling, parts, outcome.arguments(whole((groups,))))
