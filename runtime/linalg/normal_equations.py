"""Least squares from the products of columns, where that costs no accuracy.

Those products square the condition number. They are summed in float64, which leaves a float32
problem digits to spare. A float64 one is refined once, from its residuals.
"""

from __future__ import annotations

from functools import partial

from ...generated.records import PACKET_BYTES, PROBES, THREADS, TILE, WARP
from ..array import Array
from ..devices.base import Block
from ..dtypes import FLOAT64
from ..forms import Form, dense_form
from ..launch import Address, Fixed
from ..loader import BUILT_IN
from ..plan import Planner
from ..planning.chains import add_chain
from ..planning.matrices import Outcome, as_column, scratch_region, spare_bytes
from ..planning.products import add_diagonal
from ..planning.regions import Region
from ..planning.tiling import tile_side, tiling_of
from ..shapes import round_up
from .conditions import condition_cell, judged

# The scaled products' condition number, times the roundings in each. Columns of a few values make
# those all lean one way. Up to here they cost a float32 result at most its last bit, and the
# refinement squares what they cost a float64 one.
MOST_GROWTH = 2.0**30
# This kernel declares more shared memory than the products' DECLARED_BYTES allow for.
_DECLARED_BYTES = 4 << 10
# The refinement reads a once for each right-hand side.
_MOST_REFINED_SIDES = 8


def solve_normal(a: Array, b: Array) -> Array | None:
    """None if the problem is too large or too badly conditioned. a has cells."""
    forms = (a._form, b._form)
    key = ("lstsq", "normal", *forms)
    if key not in a._form.plans and not _fits(*forms):
        return None
    x, growth = judged(key, partial(_build, *forms), a, b, element=FLOAT64)
    return x if growth <= MOST_GROWTH else None


def _sizes(a: Form, b: Form) -> tuple[int, int, Block]:
    """The number of right-hand sides, the width of the products, and the block that solves."""
    rows, size = a.shape
    sides = b.size // rows
    # The kernel copies both side by side, in whole packets.
    width = round_up(size, PACKET_BYTES // a.element.size) + sides
    return sides, width, Block(THREADS, (size | 1) * (size + sides + PROBES + 1) * FLOAT64.size)


def _fits(a: Form, b: Form) -> bool:
    (rows, size), (sides, width, block), refines = a.shape, _sizes(a, b), a.element is FLOAT64
    # Each warp's sums, and for the refinement a copy of a right-hand side.
    cells = THREADS // WARP * width**2 + (refines and b.strides[0] != 1) * rows
    return (
        size <= rows
        and 0 < sides <= (_MOST_REFINED_SIDES if refines else TILE)
        and width <= TILE
        and block.shared_bytes <= a.context.device.shared_bytes - _DECLARED_BYTES
        and cells * FLOAT64.size <= spare_bytes(a.context)
    )


def _build(a: Form, b: Form, planner: Planner, probes: Address) -> Address:
    (rows, size), element, context = a.shape, a.element, a.context
    sides, width, block = _sizes(a, b)
    matrix, right = (Region.given(planner, one) for one in (a, b))
    result = x = Region.new(planner, dense_form(context, element, (size, *b.shape[1:])))
    if len(b.shape) == 1:
        right, x = as_column(right), as_column(x)
    moments, side = scratch_region(planner, FLOAT64, (width, width)), tile_side(width, TILE)
    tiling = tiling_of(width, width)._replace(depth=rows, height=side, width=side)
    roundings = add_diagonal(planner, tiling, matrix, Outcome(moments), (size, right, sides))

    def add_solution(misfits: Address | Fixed) -> None:
        planner.launch(
            BUILT_IN.signature("solve_normal", element),
            1,
            block,
            size=size,
            sides=sides,
            width=width,
            roundings=roundings + size,
            moments=moments.address,
            probes=probes,
            misfits=misfits,
            x=x.address,
            growth=condition_cell(context),
        )

    add_solution(Fixed(0))
    if element is FLOAT64:
        misfits = scratch_region(planner, FLOAT64, (sides, size))
        for one in planner.rounds(sides):
            v, w = (part.moved(one * part.strides[1]).picked([0]) for part in (x, right))
            row = Outcome(misfits.moved(one * size))
            add_chain(planner, a.shape, matrix, v, w, row, "chain_residuals")
        add_solution(misfits.address)
    return result.address
