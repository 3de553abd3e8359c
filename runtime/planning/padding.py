"""Products in 16 bits whose sizes are not whole packets.

cuBLAS is several times slower on those, so large ones go through padded copies.
"""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from ...generated.records import PACKET_BYTES
from ..plan import Planner
from ..shapes import Shape, ceil_div, pick, power_below, round_up
from .blas import add_gemm
from .copies import add_copy
from .matrices import Outcome, has_packets, scratch_region, spare_bytes, turned
from .products import Product
from .regions import Region, Uniform

# Fewer multiplications take less time than the host needs for the further launches.
LEAST_MULTIPLICATIONS = 3 << 30
# What copying a cell costs, in the time that padding saves on a multiplication.
COPY_COST = 250
_LANES = PACKET_BYTES // 2
# Of rows, depth and columns, those that a, b and the result have.
_AXES, _RESULT = ((0, 1), (1, 2), (0, 2)), 2


def _by_columns(x: Region) -> bool:
    return abs(x.strides[-2]) < abs(x.strides[-1])


def _new_like(planner: Planner, shape: Shape, x: Region) -> Region:
    if _by_columns(x):
        return turned(scratch_region(planner, x.element, shape[::-1]))
    return scratch_region(planner, x.element, shape)


def add_padded_copy(planner: Planner, shape: Shape, x: Region, padded: Shape, out: Region) -> None:
    """`out` has the shape `padded`, and gets zeros where x ends."""
    add_copy(planner, shape, x, out)
    for axis, size in enumerate(shape):
        margin = (*shape[:axis], padded[axis] - size, *padded[axis + 1 :])
        if prod(margin):
            add_copy(planner, margin, Uniform(0.0), out.moved(size * out.strides[axis]))


def _shapes(sizes: Shape) -> list[Shape]:
    return [pick(sizes, axes) for axes in _AXES]


class _Padding(NamedTuple):
    """A product's rows, depth and columns, and its a, b and result."""

    sizes: Shape
    matrices: list[Region]

    @property
    def padded(self) -> Shape:
        fastest = {axes[not _by_columns(x)] for axes, x in zip(_AXES, self.matrices, strict=True)}
        return tuple(round_up(n, _LANES if i in fastest else 1) for i, n in enumerate(self.sizes))

    @property
    def copies(self) -> dict[int, Shape]:
        """By the matrix's place."""
        every = zip(self.matrices, _shapes(self.sizes), _shapes(self.padded), strict=True)
        return {
            place: padded
            for place, (x, shape, padded) in enumerate(every)
            if shape != padded or not has_packets(turned(x) if _by_columns(x) else x)
        }

    @property
    def cells(self) -> int:
        return sum(map(prod, self.copies.values()))

    def band(self, axis: int, first: int, most: int) -> _Padding:
        sizes = tuple(min(most, n - first) if i == axis else n for i, n in enumerate(self.sizes))
        moved = [
            x.moved(first * x.strides[axes.index(axis)]) if axis in axes else x
            for axes, x in zip(_AXES, self.matrices, strict=True)
        ]
        return _Padding(sizes, moved)

    def add(self, planner: Planner, outcome: Outcome) -> None:
        held, shapes, copies = self.matrices.copy(), _shapes(self.sizes), self.copies
        for place, padded in copies.items():
            held[place] = _new_like(planner, padded, self.matrices[place])
            if place != _RESULT or outcome.accumulate:
                add_padded_copy(planner, shapes[place], self.matrices[place], padded, held[place])
        (rows, depth, columns), (a, b, out) = self.padded, held
        add_gemm(planner, Product((), rows, depth, columns, a, b), outcome._replace(out=out))
        if _RESULT in copies:
            add_copy(planner, shapes[_RESULT], out, self.matrices[_RESULT])


def add_padded_gemm(planner: Planner, product: Product, outcome: Outcome) -> None:
    """As `add_gemm`, which is all that it does where copies would not repay."""
    if product.a.element.size != 2 or prod(product.stack) != 1:
        add_gemm(planner, product, outcome)
        return
    whole = _Padding(product[1:4], [x.picked([-2, -1]) for x in (*product[-2:], outcome.out)])
    # The longer side is cut into bands until their copies fit. The last may have its own scratch.
    axis, spare = 0 if product.rows > product.columns else 2, spare_bytes(planner.context) // 2
    width = size = whole.sizes[axis]
    while whole.band(axis, 0, width).cells * (1 + (width < size)) > spare and width > _LANES:
        width = power_below(width - 1)
    first = whole.band(axis, 0, width)
    repays = prod(first.sizes) >= max(LEAST_MULTIPLICATIONS, COPY_COST * first.cells)
    if not repays or first.cells > spare:
        add_gemm(planner, product, outcome)
        return
    for number in planner.rounds(ceil_div(size, width)):
        whole.band(axis, number * width, width).add(planner, outcome)
