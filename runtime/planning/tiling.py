"""The tiles and stretches of a product, and the sum of their parts: see tiling.cuh."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from ...generated import records
from ...generated.records import PART_LANES, PATCH, THREADS, TILE, Tiling
from ..dtypes import ElementType
from ..launch import Address
from ..loader import BUILT_IN
from ..plan import Planner
from ..shapes import ceil_div, power_above, round_up
from .boxes import SECTOR_BYTES
from .matrices import launch_limit, spare_bytes

_LONE_COST = 1.3
# The smallest tile that gives each warp a patch.
LEAST_HEIGHT, LEAST_WIDTH = 2 * PATCH, 4 * PATCH
# The most rows that a patch takes at a time.
STEP = 8
LEAST_STRETCH, _MOST_STRETCH = 32, 1 << 30
# Float32 sums of more terms than this would drift.
_LONGEST_SUM = 1 << 15
_PARTS_PER_THREAD, _SUMMING_BLOCKS, _MOST_WAYS = 4, 2, 64


class Costs(NamedTuple):
    """Nanoseconds. The first three are for a full tile."""

    step: int = 80  # along the depth
    write: int = 1500
    part: int = 4000  # its way through scratch
    job: int = 2500
    launch: int = 4000  # of add_parts
    wait: int = 0  # for a step's copies, however small the tile


_USUAL_COSTS = Costs()


def tiling_of(rows: int, columns: int, parts: int = 1) -> Tiling:
    """One tile that is the whole result."""
    return Tiling(rows, columns, 0, 0, 1, 1, records.COVER_ALL, 1, 1, rows, columns, parts, 1)


def tiles_of(
    layers: int, rows: int, depth: int, columns: int, most_rows: int, most_columns: int
) -> Tiling:
    height, width = tile_side(rows, most_rows), tile_side(columns, most_columns)
    across = ceil_div(columns, width)
    return tiling_of(rows, columns)._replace(
        depth=depth,
        layers=layers,
        tiles=across * ceil_div(rows, height),
        across=across,
        height=height,
        width=width,
    )


def add_parts(
    planner: Planner,
    tiling: Tiling,
    parts: Address,
    destination: Mapping[str, Any],
    kernel: str = "add_parts",
) -> None:
    """`destination` is the kernel's other arguments, such as those of an outcome."""
    runs = _part_cells(tiling) // (1 if tiling.width % PART_LANES else PART_LANES)
    # Few cells are spread over more threads, each of which then waits for memory less often.
    spread = max(planner.context.device.multiprocessors * THREADS * _SUMMING_BLOCKS // runs, 1)
    ways = min(
        power_above(ceil_div(tiling.parts, _PARTS_PER_THREAD)), power_above(spread), _MOST_WAYS
    )
    planner.launch(
        BUILT_IN.signature(kernel, destination["out"].source.element),
        launch_limit(planner, ceil_div(runs * ways, THREADS)),
        tiling=tiling,
        ways=ways,
        parts=parts,
        **destination,
    )


def stretched(
    planner: Planner,
    tiling: Tiling,
    element: ElementType,
    teams: int = 1,
    abreast: int = 1,
    terms: int = 1,
    costs: Costs = _USUAL_COSTS,
) -> tuple[float, Tiling]:
    """Cuts the depth so that blocks, `abreast` on each multiprocessor, fill whole waves.

    A step along the depth adds `terms` to each sum.
    """
    depth, tiles = tiling.depth, tiling.tiles * tiling.layers
    multiprocessors = planner.context.device.multiprocessors
    resident = multiprocessors * abreast
    area = round_up(tiling.height, LEAST_HEIGHT) * round_up(tiling.width, LEAST_WIDTH) / TILE**2

    def cost(stretches: int) -> float:
        waves, is_cut = ceil_div(tiles * stretches, resident), stretches > 1
        steps = ceil_div(depth, stretches) * terms
        each = steps * costs.step + costs.write + is_cut * costs.part
        # A block that could share its multiprocessor does not keep it busy alone.
        turns = max(ceil_div(tiles * stretches, multiprocessors), _LONE_COST * (abreast > 1))
        idle = costs.job + steps * costs.wait
        return waves * idle + turns * area * each + is_cut * costs.launch

    part_bytes = teams * _part_cells(tiling) * element.compute.size
    most = max(
        min(spare_bytes(planner.context) // part_bytes, depth * terms // LEAST_STRETCH),
        ceil_div(depth, _MOST_STRETCH),
    )
    least = min(ceil_div(depth * terms, _LONGEST_SUM * teams), most)
    stretches = min(range(least, min(least + resident, most) + 1), key=cost)
    stretch = round_up(ceil_div(depth, stretches), STEP)
    stretches = ceil_div(depth, stretch)
    cut_up = tiling._replace(stretch=stretch, jobs=tiles * stretches, parts=stretches * teams)
    return cost(stretches), cut_up


def tile_side(size: int, most: int) -> int:
    """Even tiles of whole patches. A thread keeps four cells at a time."""
    count = ceil_div(size, most)
    return round_up(size, 4) if count == 1 else round_up(ceil_div(size, count), PATCH)


def panel_bytes(width: int, element: ElementType) -> int:
    """As panel_pitch in patch.cuh."""
    return (width * element.size // SECTOR_BYTES | 1) * SECTOR_BYTES


def _part_cells(tiling: Tiling) -> int:
    return tiling.layers * tiling.tiles * tiling.height * tiling.width


def new_parts(planner: Planner, tiling: Tiling, element: ElementType) -> Address:
    return planner.scratch(element.compute, tiling.parts * _part_cells(tiling))
