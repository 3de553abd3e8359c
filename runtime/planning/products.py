"""Launches of the project's own dense products."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from ...generated import records
from ...generated.records import PATCH, STAGES, THREADS, TILE, TINY_TERMS, WARP, Finish, Tiling
from ..devices.base import Block
from ..launch import Fixed
from ..loader import BUILT_IN
from ..plan import Planner
from ..shapes import Shape, ceil_div, power_above, power_below, round_up
from .boxes import Axes
from .matrices import (
    Outcome,
    add_outcome,
    as_column,
    launch_limit,
    matrix_arguments,
    scratch_region,
    turned,
)
from .reductions import add_reduction
from .regions import Piece, Region, cut, whole
from .tiling import (
    LEAST_HEIGHT,
    LEAST_STRETCH,
    LEAST_WIDTH,
    STEP,
    Costs,
    add_parts,
    new_parts,
    panel_bytes,
    stretched,
    tile_side,
    tiles_of,
    tiling_of,
)

_LEAST_STAGES = 8
# Up to these rows and columns, a Gram matrix is quickest as one launch that computes both halves.
_SMALL_GRAM = (256, 64)
# A tiny product's multiplications for each multiprocessor, and its turns of waiting for memory.
TINY_MULTIPLICATIONS, TINY_TURNS = 5000, 4
# Room for the shared memory that a kernel declares itself.
DECLARED_BYTES = 1 << 10
_MOST_LAYERS = 1 << 16
# Those of product.cuh, by the size of a sum.
TILE_COSTS = {4: Costs(77, 200, 10_000, 3300, 2200, 12), 8: Costs(82, 700, 21_000, 2600, 2300, 18)}
# Those of slim_product.cuh. It always goes through scratch, which only a few deep sums repay.
_SLIM_COSTS = Costs(step=8, write=0, launch=0, wait=3)
_LEAST_SLIM_DEPTH, _MOST_SLIM_LAYERS = 257, 64


class Product(NamedTuple):
    """a (rows x depth) times b (depth x columns), for each cell of `stack`."""

    stack: Shape
    rows: int
    depth: int
    columns: int
    a: Region
    b: Region

    @property
    def shape(self) -> Shape:
        return (*self.stack, self.rows, self.columns)


def add_inner(planner: Planner, product: Product, outcome: Outcome) -> None:
    """A product with a vector, as a reduction."""
    a, b, element = product.a, turned(product.b), product.a.element
    a = a._replace(strides=(*a.strides[:-1], 0, a.strides[-1]))
    b = b._replace(strides=(*b.strides[:-2], 0, *b.strides[-2:]))
    target = outcome.out if outcome.is_plain else scratch_region(planner, element, product.shape)
    shape = (*product.shape, product.depth)
    matrix = a if product.columns == 1 else b
    axes = Axes.by_memory(shape, matrix.strides, (len(shape) - 1,), element.size)
    kernels = [BUILT_IN.signature(f"inner_{one}", element) for one in ("sweep", "tile", "short")]
    add_reduction(planner, kernels, shape, axes, {"x": a, "y": b}, as_column(target), Finish(1, 0))
    if not outcome.is_plain:
        add_outcome(planner, product.shape, target, outcome)


def add_own_product(planner: Planner, product: Product, outcome: Outcome) -> None:
    stacks = [x._replace(strides=x.strides[:-2]) for x in (product.a, product.b, outcome.out)]
    for stack in cut(product.stack, _MOST_LAYERS, stacks):
        if is_tiny(planner, product):
            _add_cells(planner, product, outcome, stack)
        elif is_slim(product):
            _add_slim(planner, product, outcome, stack, records.COVER_ALL)
        else:
            _, tiling = best_tiling(planner, product, stack.size)
            _add_tiles(planner, tiling, turned(product.a), product.b, outcome, stack)


def is_tiny(planner: Planner, product: Product) -> bool:
    most = planner.context.device.multiprocessors * TINY_MULTIPLICATIONS
    multiplications = prod(product.shape) * max(product.depth, TINY_TERMS)
    return multiplications <= most and product.depth <= TINY_TURNS * TINY_TERMS * WARP


def _add_cells(planner: Planner, product: Product, outcome: Outcome, stack: Piece) -> None:
    cells = stack.size * product.rows * product.columns
    team = min(power_above(ceil_div(product.depth, TINY_TERMS)), WARP)
    planner.launch(
        BUILT_IN.signature("multiply_cells", product.a.element),
        ceil_div(cells * team, THREADS),
        cells=cells,
        rows=product.rows,
        depth=product.depth,
        columns=product.columns,
        team_bits=team.bit_length() - 1,
        **matrix_arguments("left", turned(product.a), stack),
        **matrix_arguments("right", product.b, stack),
        **outcome.arguments(stack),
    )


def is_slim(product: Product) -> bool:
    return (
        max(product.rows, product.columns) <= PATCH
        and product.depth >= _LEAST_SLIM_DEPTH
        and prod(product.stack) <= _MOST_SLIM_LAYERS
    )


def _add_slim(
    planner: Planner, product: Product, outcome: Outcome, stack: Piece, cover: int
) -> None:
    element, multiprocessors = product.a.element, planner.context.device.multiprocessors
    signature = BUILT_IN.signature("multiply_slim", element)
    abreast = ceil_div(planner.context.function(signature).resident_blocks(), multiprocessors)
    tile = tiles_of(stack.size, *product[1:4], PATCH, PATCH)._replace(cover=cover)
    _, tiling = stretched(planner, tile, element, abreast=abreast, costs=_SLIM_COSTS)
    parts = new_parts(planner, tiling, element)
    planner.launch(
        signature,
        launch_limit(planner, tiling.jobs),
        tiling=tiling,
        parts=parts,
        **matrix_arguments("left", turned(product.a), stack),
        **matrix_arguments("right", product.b, stack),
    )
    add_parts(planner, tiling, parts, outcome.arguments(stack))


def best_tiling(planner: Planner, product: Product, layers: int) -> tuple[float, Tiling]:
    """With its estimated time in nanoseconds. Smaller tiles spread a small product further."""
    element = product.a.element

    def tiled(most_rows: int, most_columns: int) -> tuple[float, Tiling]:
        sizes = (layers, product.rows, product.depth, product.columns)
        tiles = tiles_of(*sizes, most_rows, most_columns)
        return stretched(planner, tiles, element, costs=TILE_COSTS[element.compute.size])

    full = tiled(TILE, TILE)
    if full[1].tiles * layers >= planner.context.device.multiprocessors:
        return full
    return min(full, tiled(LEAST_WIDTH, LEAST_WIDTH), tiled(LEAST_HEIGHT, LEAST_WIDTH))


def add_gram(planner: Planner, rows: int, columns: int, x: Region, outcome: Outcome) -> None:
    # Both halves add the same terms in the same order.
    if is_tiny(planner, product := Product((), columns, rows, columns, turned(x), x)):
        _add_cells(planner, product, outcome, whole(()))
        return
    if is_slim(product):
        _add_slim(planner, product, outcome, whole(()), records.COVER_DIAGONAL)
        return
    side = tile_side(columns, TILE)
    count = ceil_div(columns, side)
    tiling = tiling_of(columns, columns)._replace(depth=rows, height=side, width=side)
    if rows <= _SMALL_GRAM[0] and columns <= _SMALL_GRAM[1]:
        whole_tile = tiling._replace(cover=records.COVER_DIAGONAL, stretch=rows)
        _add_tiles(planner, whole_tile, x, x, outcome, whole(()))
        return
    if count > 1:
        below = tiling._replace(cover=records.COVER_BELOW, tiles=count * (count - 1) // 2)
        _add_tiles(planner, stretched(planner, below, x.element)[1], x, x, outcome, whole(()))
    add_diagonal(planner, tiling._replace(tiles=count), x, outcome)


def add_diagonal(
    planner: Planner,
    tiling: Tiling,
    x: Region,
    outcome: Outcome,
    beside: tuple[int, Region, int] | None = None,
) -> int:
    """`beside` is x's width, then a matrix that fills the last columns, and its width.

    Sums have the type of the outcome's arithmetic. Returns the most roundings that a term meets.
    """
    # As Triangle in gram.cuh.
    patches, sums = ceil_div(tiling.width, PATCH), outcome.out.element.compute
    teams = THREADS // WARP // (1 if patches <= 3 else 2 if patches <= 5 else 4)
    kernel = "multiply_diagonal" if sums is x.element.compute else "multiply_diagonal_in_double"
    row_bytes = panel_bytes(patches * PATCH, x.element)
    _, tiling = stretched(planner, tiling._replace(cover=records.COVER_DIAGONAL), sums, teams)
    tiling, block = _staged(planner, tiling, row_bytes, teams * STEP)
    parts, (x_width, y, y_width) = new_parts(planner, tiling, sums), beside or (TILE, x, 0)
    planner.launch(
        BUILT_IN.signature(kernel, x.element),
        launch_limit(planner, tiling.jobs),
        block,
        tiling=tiling,
        parts=parts,
        x_width=x_width,
        y_width=y_width,
        **matrix_arguments("x", x),
        **matrix_arguments("y", y),
    )
    add_parts(planner, tiling, parts, outcome.arguments())
    return ceil_div(tiling.stretch, teams) + tiling.parts


def _add_tiles(
    planner: Planner, tiling: Tiling, left: Region, right: Region, outcome: Outcome, stack: Piece
) -> None:
    signature = BUILT_IN.signature("multiply_tiles", left.element)
    row_bytes = 2 * panel_bytes(TILE, left.element)
    tiling, block = _staged(planner, tiling, row_bytes, 2 * STEP)
    parts = new_parts(planner, tiling, left.element) if tiling.parts > 1 else None
    planner.launch(
        signature,
        launch_limit(planner, tiling.jobs),
        block,
        tiling=tiling,
        parts=parts or Fixed(0),
        **matrix_arguments("left", left, stack),
        **matrix_arguments("right", right, stack),
        **outcome.arguments(stack),
    )
    if parts:
        add_parts(planner, tiling, parts, outcome.arguments(stack))


def _staged(planner: Planner, tiling: Tiling, row_bytes: int, unit: int) -> tuple[Tiling, Block]:
    """Stages are multiples of `unit` rows, and short enough that the first soon arrives."""
    fitting = (planner.context.device.shared_bytes - DECLARED_BYTES) // (STAGES * row_bytes)
    wanted = round_up(max(ceil_div(tiling.stretch, _LEAST_STAGES), LEAST_STRETCH), unit)
    rows = min(fitting // unit * unit or power_below(fitting), wanted)
    return tiling._replace(stage_rows=rows), Block(THREADS, STAGES * rows * row_bytes)
