"""Launches of mmchain.cuh."""

from __future__ import annotations

from ...generated.records import CHAIN_CELLS, PACKET_BYTES, STAGES, THREADS, WARP, RowStream
from ..devices.base import Block
from ..dtypes import ElementType
from ..launch import Fixed
from ..loader import BUILT_IN
from ..plan import Planner
from ..shapes import Shape, ceil_div, power_above, round_up
from .boxes import SECTOR_BYTES
from .matrices import Outcome, add_compact_copy, matrix_arguments
from .products import DECLARED_BYTES
from .regions import Region, whole
from .tiling import add_parts, tiling_of

# Of the rows that a thread adds one by one. More would drift in float32.
_LONGEST_SUM = 2048
# Two blocks share a multiprocessor.
_STAGE_BYTES = 36 << 10
# The packets by which a stage's two parts may be shifted.
_SLACK_BYTES = 4 * PACKET_BYTES


def chain_fits(shared_bytes: int, columns: int, element: ElementType) -> bool:
    stage = columns * element.size + 2 * _SLACK_BYTES
    return columns <= THREADS * CHAIN_CELLS and STAGES * stage + DECLARED_BYTES <= shared_bytes


def add_chain(
    planner: Planner,
    shape: Shape,
    x: Region,
    v: Region,
    w: Region | None,
    outcome: Outcome,
    kernel: str = "chain_rows",
) -> None:
    """`v` and `w` are vectors, and the outcome is a row."""
    (rows, columns), element, device = shape, x.element, planner.context.device
    lanes, team = PACKET_BYTES // element.size, power_above(ceil_div(columns, CHAIN_CELLS))
    teams = THREADS // team
    # Rows of whole sectors are padded, or the teams of a warp would all read the same banks.
    crowded = team < WARP and columns * element.size % SECTOR_BYTES == 0
    flat = x.strides == (columns, int(columns > 1)) and not crowded
    pitch = columns if flat else round_up(columns, lanes) + lanes * crowded
    room = min(_STAGE_BYTES, (device.shared_bytes - DECLARED_BYTES) // STAGES)
    height = max(min((room - _SLACK_BYTES) // ((pitch + 1) * element.size), rows), 1)
    # Teams of several warps take two rows at a time in float32.
    unit = teams * (2 if team > WARP and element.compute.size == 4 and height >= 2 * teams else 1)
    if unit < height < rows:
        height -= height % unit
    weights_place = round_up(height * pitch, lanes) + lanes
    stage_cells = weights_place + round_up(height, lanes) + lanes
    sums_bytes = teams * columns * element.compute.size
    block = Block(THREADS, max(STAGES * stage_cells * element.size, sums_bytes))

    signature = BUILT_IN.signature(kernel, element)
    resident = planner.context.function(signature).resident_blocks(block)
    blocks = min(ceil_div(rows, height), round_up(ceil_div(rows, teams * _LONGEST_SUM), resident))
    if w is not None and w.strides != (1,):
        w = add_compact_copy(planner, (rows,), w)
    parts, bits = planner.scratch(element.compute, blocks * columns), team.bit_length() - 1
    planner.launch(
        signature,
        blocks,
        block,
        stream=RowStream(rows, columns, bits, height, pitch, flat, weights_place, stage_cells),
        v=v.operand(whole((columns,))),
        w=Fixed(0) if w is None else w.address,
        parts=parts,
        **matrix_arguments("x", x),
    )
    add_parts(planner, tiling_of(1, columns, blocks), parts, outcome.arguments())
