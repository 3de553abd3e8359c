"""What the planners of matrix kernels share. A matrix is the last two axes of a region."""

from __future__ import annotations

from typing import Any, NamedTuple

from ...generated import records
from ...generated.records import PACKET_BYTES, Strides
from ..context import Context
from ..dtypes import ElementType
from ..loader import BUILT_IN
from ..plan import Planner
from ..shapes import Shape, dense_strides, round_up
from .cellwise import add_cellwise
from .copies import add_copy
from .regions import Piece, Region, Source, Uniform, whole

ONE = Uniform(1.0)
_NO_STACK = whole(())
# Scratch that is only there for speed takes at most this, and this share of the memory limit.
_MOST_SPARE_BYTES, _SPARE_SHARE = 256 << 20, 16


class Outcome(NamedTuple):
    """Where a product goes, and how: see outcome.cuh."""

    out: Region
    alpha: Source = ONE
    accumulate: bool = False

    @property
    def is_plain(self) -> bool:
        return self.alpha is ONE and not self.accumulate

    def arguments(self, stack: Piece = _NO_STACK) -> dict[str, Any]:
        scaling = {"alpha": self.alpha.operand(_NO_STACK), "accumulate": self.accumulate}
        return scaling | matrix_arguments("out", self.out, stack)


def turned(x: Region) -> Region:
    return x._replace(strides=(*x.strides[:-2], x.strides[-1], x.strides[-2]))


def as_column(vector: Region) -> Region:
    return vector._replace(strides=(*vector.strides, 0))


def has_packets(x: Region) -> bool:
    """Whether every row starts with an aligned packet."""
    *outer, column = (stride * x.element.size for stride in x.strides)
    return column == x.element.size and not any(n % PACKET_BYTES for n in (x.misalignment, *outer))


def matrix_arguments(name: str, x: Region, stack: Piece = _NO_STACK) -> dict[str, Any]:
    row, column = (stride * x.element.size for stride in x.strides[-2:])
    access = records.ACCESS_COLUMNS if 0 < abs(row) < abs(column) else records.ACCESS_CELLS
    return {
        name: x._replace(strides=x.strides[:-2]).operand(stack),
        f"{name}_strides": Strides(
            row, column, records.ACCESS_PACKETS if has_packets(x) else access
        ),
    }


def scratch_region(planner: Planner, element: ElementType, shape: Shape, unit: int = 1) -> Region:
    """In C order, with each row padded to a multiple of `unit` cells."""
    padded = (*shape[:-1], round_up(shape[-1], unit))
    strides = dense_strides(padded)
    region = Region(planner.scratch(element, padded[0] * strides[0]), element, strides, 0)
    if padded != shape and planner.context.memory.eager_free:
        # Kernels read the padding and ignore it, which a memory checker would report.
        add_copy(planner, padded, Uniform(0.0), region)
    return region


def add_compact_copy(planner: Planner, shape: Shape, x: Region, unit: int = 1) -> Region:
    copy = scratch_region(planner, x.element, shape, unit)
    add_copy(planner, shape, x, copy)
    return copy


def spare_bytes(context: Context) -> int:
    return min(_MOST_SPARE_BYTES, context.memory.store.limit // _SPARE_SHARE)


def add_outcome(planner: Planner, shape: Shape, product: Source, outcome: Outcome) -> None:
    """For a product that was made with no regard to the outcome."""
    if outcome.is_plain:
        add_copy(planner, shape, product, outcome.out)
        return
    before = outcome.out if outcome.accumulate else Uniform(0.0)
    sources = {"alpha": outcome.alpha, "x": product, "y": before}
    add_cellwise(
        planner, BUILT_IN.signature("axpy", outcome.out.element), shape, sources, outcome.out
    )


def launch_limit(planner: Planner, blocks: int) -> int:
    """For kernels whose blocks take several jobs if they must."""
    return min(blocks, planner.context.device.max_cells)
