"""Launches of the project's own dense products: product.cuh, tiling.cuh and mmchain.cuh."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from ...generated import records
from ...generated.records import (
    CHAIN_CELLS,
    PACKET_BYTES,
    PATCH,
    STAGES,
    THREADS,
    TILE,
    WARP,
    Finish,
    RowStream,
    Tiling,
)
from ..devices.base import Block
from ..dtypes import ElementType
from ..launch import Address, Fixed, Operand
from ..loader import BUILT_IN, Signature
from ..plan import Planner
from ..shapes import Shape, ceil_div, round_up
from .boxes import SECTOR_BYTES, Axes
from .matrices import (
    Outcome,
    add_outcome,
    as_column,
    launch_limit,
    matrix_arguments,
    scratch_region,
    spare_bytes,
    turned,
)
from .reductions import add_reduction
from .regions import Piece, Region, cut, whole

# Costs, in the time that a full tile takes for one step along the depth.
_JOB_COST, _PART_COST, _LAUNCH_COST = 40, 60, 60
_LEAST_STRETCH, _LEAST_STAGE_ROWS, _MOST_TILE_ROWS = 32, 8, 32
# Float32 sums of more terms than this would drift.
_LONGEST_SUM = 1 << 15
_MOST_DIAGONAL_STAGE = 64 << 10
_MOST_LAYERS = 1 << 16
_CHAIN_STAGE = 32 << 10
# Room for what a kernel declares itself.
_DECLARED_BYTES = 1 << 10
_PARTS_PER_THREAD = 8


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

    @property
    def terms(self) -> int:
        return prod(self.shape) * self.depth


def add_inner(planner: Planner, product: Product, outcome: Outcome) -> None:
    """A product with a vector, as a reduction. It runs at the speed of memory in any layout."""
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


def add_tiled(planner: Planner, product: Product, outcome: Outcome) -> None:
    height, width = _tile_side(product.rows), _tile_side(product.columns)
    across = ceil_div(product.columns, width)
    tiles = across * ceil_div(product.rows, height)
    stacks = [x._replace(strides=x.strides[:-2]) for x in (product.a, product.b, outcome.out)]
    for stack in cut(product.stack, _MOST_LAYERS, stacks):
        tiling = tiling_of(product.rows, product.columns)._replace(
            depth=product.depth, layers=stack.size, tiles=tiles, across=across
        )
        tiling = tiling._replace(height=height, width=width)
        _add_tiles(planner, tiling, turned(product.a), product.b, outcome, stack)


def add_gram(planner: Planner, rows: int, columns: int, x: Region, outcome: Outcome) -> None:
    side = _tile_side(columns)
    count = ceil_div(columns, side)
    tiling = tiling_of(columns, columns)._replace(depth=rows, height=side, width=side)
    if count > 1:
        below = tiling._replace(cover=records.COVER_BELOW, tiles=count * (count - 1) // 2)
        _add_tiles(planner, below, x, x, outcome, whole(()))

    # As Triangle in product.cuh.
    patches = ceil_div(side, PATCH)
    teams = THREADS // WARP // (1 if patches <= 3 else 2 if patches <= 5 else 4)
    signature = BUILT_IN.signature("multiply_diagonal", x.element)
    row_bytes = _panel_bytes(patches * PATCH, x.element)
    tiling = tiling._replace(cover=records.COVER_DIAGONAL, tiles=count)
    most_rows = _MOST_DIAGONAL_STAGE // row_bytes
    tiling, block = _scheduled(planner, signature, tiling, row_bytes, most_rows, teams)
    parts = _parts(planner, tiling, x.element)
    blocks = launch_limit(planner, tiling.jobs)
    planner.launch(signature, blocks, block, tiling=tiling, parts=parts, **matrix_arguments("x", x))
    add_parts(planner, tiling, parts, outcome)


def tiling_of(rows: int, columns: int, parts: int = 1) -> Tiling:
    """One tile that is the whole result."""
    return Tiling(rows, columns, 0, 0, 1, 1, records.COVER_ALL, 1, 1, rows, columns, parts, 1)


def add_parts(
    planner: Planner, tiling: Tiling, parts: Address, outcome: Outcome, stack: Piece | None = None
) -> None:
    ways = min(_power_above(ceil_div(tiling.parts, _PARTS_PER_THREAD)), WARP)
    planner.launch(
        BUILT_IN.signature("add_parts", outcome.out.element),
        launch_limit(planner, ceil_div(_part_cells(tiling) * ways, THREADS)),
        tiling=tiling,
        ways=ways,
        parts=parts,
        **outcome.arguments(stack or whole(())),
    )


def _add_tiles(
    planner: Planner, tiling: Tiling, left: Region, right: Region, outcome: Outcome, stack: Piece
) -> None:
    signature = BUILT_IN.signature("multiply_tiles", left.element)
    row_bytes = 2 * _panel_bytes(TILE, left.element)
    tiling, block = _scheduled(planner, signature, tiling, row_bytes, _MOST_TILE_ROWS)
    parts = _parts(planner, tiling, left.element) if tiling.parts > 1 else None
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
        add_parts(planner, tiling, parts, outcome, stack)


def _scheduled(
    planner: Planner,
    signature: Signature,
    tiling: Tiling,
    row_bytes: int,
    most_rows: int,
    teams: int = 1,
) -> tuple[Tiling, Block]:
    """Sizes the stages, and cuts the depth so that the blocks fill whole waves."""
    device, depth, tiles = planner.context.device, tiling.depth, tiling.tiles * tiling.layers
    fitting = min(device.shared_bytes // (STAGES * row_bytes), most_rows)
    stage_rows = max(min(_power_below(fitting), _power_above(depth)), _LEAST_STAGE_ROWS)
    block = Block(THREADS, STAGES * stage_rows * row_bytes)
    resident = planner.context.function(signature).resident_blocks(block)

    def cost(stretches: int) -> int:
        waves, is_cut = ceil_div(tiles * stretches, resident), stretches > 1
        each = ceil_div(depth, stretches) + _JOB_COST + is_cut * _PART_COST
        return waves * each + is_cut * _LAUNCH_COST

    part_bytes = teams * _part_cells(tiling) * signature.precision.compute.size
    most = max(min(spare_bytes(planner) // part_bytes, depth // _LEAST_STRETCH), 1)
    least = min(ceil_div(depth, _LONGEST_SUM * teams), most)
    stretches = min(range(least, min(least + resident, most) + 1), key=cost)
    stretch = round_up(ceil_div(depth, stretches), _LEAST_STAGE_ROWS)
    stretches = ceil_div(depth, stretch)
    return tiling._replace(
        stretch=stretch, jobs=tiles * stretches, parts=stretches * teams, stage_rows=stage_rows
    ), block


def _tile_side(size: int) -> int:
    """Even tiles of whole patches. A thread keeps four cells at a time."""
    count = ceil_div(size, TILE)
    return round_up(size, 4) if count == 1 else round_up(ceil_div(size, count), PATCH)


def _panel_bytes(width: int, element: ElementType) -> int:
    """As panel_pitch in patch.cuh."""
    return (width * element.size // SECTOR_BYTES | 1) * SECTOR_BYTES


def _part_cells(tiling: Tiling) -> int:
    return tiling.layers * tiling.tiles * tiling.height * tiling.width


def _parts(planner: Planner, tiling: Tiling, element: ElementType) -> Address:
    return planner.scratch(element.compute, tiling.parts * _part_cells(tiling))


def _power_below(number: int) -> int:
    return 1 << number.bit_length() - 1


def _power_above(number: int) -> int:
    return 1 << (number - 1).bit_length()


def chain_fits(shared_bytes: int, columns: int, element: ElementType) -> bool:
    stage = columns * element.size + 3 * PACKET_BYTES
    return columns <= THREADS * CHAIN_CELLS and STAGES * stage + _DECLARED_BYTES <= shared_bytes


def add_chain(
    planner: Planner, shape: Shape, x: Region, v: Region, w: Region | None, outcome: Outcome
) -> None:
    """`v` and `w` are vectors, and the outcome is a row."""
    (rows, columns), element, device = shape, x.element, planner.context.device
    lanes, team = PACKET_BYTES // element.size, _power_above(ceil_div(columns, CHAIN_CELLS))
    teams = THREADS // team
    # Rows of whole sectors are padded, or the teams of a warp would all read the same banks.
    crowded = team < WARP and columns * element.size % SECTOR_BYTES == 0
    flat = x.strides == (columns, 1) and not crowded
    pitch = columns if flat else round_up(columns, lanes) + lanes * crowded
    room = min(_CHAIN_STAGE, (device.shared_bytes - _DECLARED_BYTES) // STAGES - 2 * PACKET_BYTES)
    height = max(min(room // ((pitch + 1) * element.size), round_up(rows, lanes)), 1)
    height -= next((height % unit for unit in (max(teams, lanes), teams) if height >= unit), 0)
    weights_place = round_up(height * pitch, lanes)
    stage_cells = weights_place + round_up(height, lanes)
    sums_bytes = teams * columns * element.compute.size
    block = Block(THREADS, max(STAGES * stage_cells * element.size, sums_bytes))

    signature = BUILT_IN.signature("chain_rows", element)
    resident = planner.context.function(signature).resident_blocks(block)
    blocks = min(ceil_div(rows, height), round_up(ceil_div(rows, teams * _LONGEST_SUM), resident))
    arguments = matrix_arguments("x", x)
    if flat and not x.misalignment and height * columns % lanes == 0:
        arguments["x_strides"] = arguments["x_strides"]._replace(access=records.ACCESS_PACKETS)
    if w is None:
        arguments |= {"w": Operand(1.0), "w_strides": arguments["x_strides"]}
    else:
        # As rows of one stage each, which decides whether they are packets.
        staged = w._replace(strides=(height * w.strides[0], w.strides[0]))
        arguments |= matrix_arguments("w", staged)
    tiling = tiling_of(1, columns, blocks)
    parts = _parts(planner, tiling, element)
    planner.launch(
        signature,
        blocks,
        block,
        stream=RowStream(rows, columns, team, height, pitch, flat, weights_place, stage_cells),
        v=v.operand(whole((columns,))),
        parts=parts,
        **arguments,
    )
    add_parts(planner, tiling, parts, outcome)
