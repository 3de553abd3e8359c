"""Launches of line_program.cuh."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod
from statistics import mode
from typing import Any

from ....generated import records
from ....generated.records import MOST_CLUSTER, MOST_THREADS, THREADS, WARP, Strides, Teams
from ...context import Context
from ...devices.base import Block
from ...dtypes import ElementType
from ...launch import Fixed
from ...loader import BUILT_IN, Signature
from ...plan import Planner
from ...shapes import Shape, ceil_div, pick, power_above, power_below, round_up
from ..boxes import LINE_BYTES, SECTOR_BYTES
from ..regions import any_divisor, fits_index_map, whole
from .interleaved import add_interleaved, interleaving_twin
from .tensors import MOST_CELLS, Tensor, copy_of, require_countable, writing

# Of the blocks that share a line which one cannot hold.
PIECE_THREADS = 256
# The share of the second-level cache that blocks which reduce are ahead of those that apply.
LEAD_SHARE = 0.2
# A larger sheaf would be gone from the cache anyway, so all are reduced before any is applied.
# Lines that lie side by side also fill it with those of their neighbours in other sheaves.
CACHED_SHARE, CACHED_SHARE_ABREAST = 0.35, 0.2
# The largest block where there are clusters. With one of twice that, nothing overlaps its waits.
CLUSTER_THREADS = 512
# The most such blocks on a line. A larger cluster shares the same threads among smaller blocks.
LARGEST_BLOCKS = 8
# The largest block of held_line.cuh, whose threads have more registers, in a cluster and elsewhere.
HELD_THREADS = (256, 512)
# Its usual team on a short line, and the most cells for which that is enough.
HELD_TEAM, HELD_TEAM_CELLS = 8, 224
# The lengths for line_stream.cuh, by the size of a cell. A warp's own loads suit longer lines.
STREAMED_CELLS = {2: range(15, 256), 4: range(13, 256), 8: range(9, 64)}


def add_line_program(
    planner: Planner,
    kernel: str,
    inputs: Mapping[str, Tensor],
    along: Sequence[int],
    out: Tensor,
    reduces: bool = True,
    /,
    **arguments: Any,
) -> None:
    """The first of several axes `along` counts a line's runs. Lines are numbered in C order."""
    shape, signature = out.shape, BUILT_IN.signature(kernel, out.element)
    kept = _kept(shape, along)
    lines, length = whole(pick(shape, kept)), prod(pick(shape, along))
    require_countable(planner.operation, "a line", length)
    require_countable(planner.operation, "a cross-section", lines.size)

    def is_addressable(x: Tensor) -> bool:
        return _runs_of(x, along)[1] is not None and fits_index_map(*x.picked(kept).layout)

    arrays = {name: x if is_addressable(x) else copy_of(planner, x) for name, x in inputs.items()}
    with writing(planner, out, is_addressable(out) and not out.accumulate) as arrays["out"]:
        # Threads lie as most of the arrays do.
        neighbours = mode(
            _neighbours(shape, x.strides, kept, _runs_of(x, along)[1] or 0, out.element.size)
            for x in arrays.values()
        )
        streams = _suits_stream(list(arrays.values()), along, signature)
        threads, teams = _teams(
            planner.context,
            signature,
            lines.size,
            length,
            neighbours,
            len(inputs) * reduces,
            (CLUSTER_THREADS, MOST_THREADS),
            1 if streams else _short_team(length, out.element),
        )
        is_held = teams.pieces == 1 or teams.clustered
        turned = (x.picked([*along, *kept]) for x in arrays.values())
        if twin := not is_held and interleaving_twin(planner, kernel, lines.size, turned):
            described = _described(twin, teams, arrays, along)
            add_interleaved(planner, twin, lines.size, length, reduces, described | arguments)
            return
        blocks, shared = teams.sheaves * teams.pieces, {"ledger": Fixed(0), "tickets": Fixed(0)}
        if reduces and not is_held:
            # A tree has fewer inner nodes than leaves.
            states = 2 * blocks * (threads >> teams.bits)
            arguments["ledger"] = planner.scratch_bytes(states * signature.state_bytes)
            arguments["tickets"], blocks = planner.tickets(blocks), 2 * blocks
        kernels = [signature, BUILT_IN.signature(f"{kernel}_short", out.element)]
        arguments = shared | arguments
        _launch(planner, kernels, blocks, threads, teams, arrays, along, arguments, streams)


def _kept(shape: Shape, along: Sequence[int]) -> list[int]:
    return [axis for axis in range(len(shape)) if axis not in along]


def _suits_stream(arrays: Sequence[Tensor], along: Sequence[int], signature: Signature) -> bool:
    """Of one input and the result. With more, a thread's own loads are quicker."""
    shape = arrays[0].shape
    return (
        len(arrays) == 2
        and list(along) == [len(shape) - 1]
        and shape[-1] in STREAMED_CELLS[signature.precision.size]
        and shape[-1] % signature.lanes != 0
        and all(x.is_compact for x in arrays)
    )


def _held_teams(
    context: Context, signature: Signature, shape: Shape, strides: Shape, axis: int
) -> tuple[int, Teams]:
    kept = _kept(shape, [axis])
    neighbours = _neighbours(shape, strides, kept, strides[axis], signature.precision.size)
    lines, length = prod(pick(shape, kept)), shape[axis]
    # Each reduction shuffles, so large teams cost more than the short kernel saves.
    team = min(_short_team(length, signature.precision), HELD_TEAM << (length > HELD_TEAM_CELLS))
    return _teams(context, signature, lines, length, neighbours, 1, HELD_THREADS, team)


def can_hold_lines(
    context: Context, signature: Signature, shape: Shape, strides: Shape, axis: int
) -> bool:
    """Whether a kernel of held_line.cuh can take the lines of an array with these strides."""
    if max(shape[axis], prod(shape) // shape[axis]) > MOST_CELLS:
        return False
    _, teams = _held_teams(context, signature, shape, strides, axis)
    return bool(teams.pieces == 1 or teams.clustered) and teams.sheaves * teams.pieces <= MOST_CELLS


def add_held_lines(
    planner: Planner,
    kernels: Sequence[Signature],
    arrays: Mapping[str, Tensor],
    strides: Shape,
    axis: int,
    arguments: Mapping[str, Any],
) -> None:
    shape = next(iter(arrays.values())).shape
    threads, teams = _held_teams(planner.context, kernels[0], shape, strides, axis)
    blocks = teams.sheaves * teams.pieces
    _launch(planner, kernels, blocks, threads, teams, arrays, [axis], dict(arguments))


def _runs_of(x: Tensor, along: Sequence[int]) -> tuple[int, int | None]:
    """The strides between runs and within one."""
    if prod(pick(x.shape, along[1:])) == 1:
        return 0, x.strides[along[0]]
    return x.strides[along[0]], x.stride_of(along[1:])


def _neighbours(shape: Shape, strides: Shape, kept: Sequence[int], within: int, size: int) -> int:
    """The lines that lie side by side in memory, and that a block then takes together."""
    fastest = next((axis for axis in reversed(kept) if shape[axis] > 1), None)
    if fastest is None or abs(strides[fastest]) >= abs(within):
        return 1
    return min(power_above(prod(pick(shape, kept))), LINE_BYTES // size, WARP)


def _launch(
    planner: Planner,
    kernels: Sequence[Signature],
    blocks: int,
    threads: int,
    teams: Teams,
    arrays: Mapping[str, Tensor],
    along: Sequence[int],
    arguments: dict[str, Any],
    streams: bool = False,
) -> None:
    """The last of `kernels` is for threads with few cells."""
    short = kernels[-1]
    is_short = teams.pieces == 1 and teams.length <= short.lanes * short.packets << teams.bits
    streams &= not is_short
    access = records.ACCESS_PACKETS if streams else records.ACCESS_CELLS
    staged_cells = streams * (threads >> teams.bits) * teams.length
    planner.launch(
        short if is_short else kernels[0],
        blocks,
        Block(threads, staged_cells * short.precision.size, teams.pieces if teams.clustered else 1),
        **_described(short, teams, arrays, along, access) | arguments,
    )


def _described(
    signature: Signature,
    teams: Teams,
    arrays: Mapping[str, Tensor],
    along: Sequence[int],
    access: int = records.ACCESS_CELLS,
) -> dict[str, Any]:
    """The arguments for the arrays, and the teams with what follows from those."""
    shape, arguments = next(iter(arrays.values())).shape, dict[str, Any]()
    kept = _kept(shape, along)
    run = prod(pick(shape, along[1:]))
    run = run if run > 1 else teams.length
    lanes, size, packed = signature.lanes, signature.precision.size, run % signature.lanes == 0
    for name, x in arrays.items():
        between, within = _runs_of(x, along)
        assert within is not None
        arguments[name] = x.picked(kept).region.operand(whole(pick(shape, kept)))
        gap = between - run * within if run < teams.length else 0
        arguments[f"{name}_strides"] = Strides(gap * size, within * size, access)
        steps = (between, *pick(x.strides, kept))
        packed &= within == 1 and not x.region.misalignment and not any(n % lanes for n in steps)
    return arguments | {"teams": teams._replace(run=run, by_run=any_divisor(run), packed=packed)}


def _short_team(length: int, element: ElementType) -> int:
    """A thread of the short kernel holds a sector.

    A line that a warp could not hold so gets only enough threads to read whole sectors. So does one
    of float64, whose exchanges take longer.
    """
    wanted = ceil_div(length * element.compute.size, SECTOR_BYTES)
    suits_short = wanted <= WARP and element.compute.size < 8
    return wanted if suits_short else min(wanted, SECTOR_BYTES // element.size)


def _teams(
    context: Context,
    signature: Signature,
    lines: int,
    length: int,
    neighbours: int,
    inputs: int,
    largest: tuple[int, int],
    least_team: int,
) -> tuple[int, Teams]:
    """`neighbours` lines are side by side in memory, and threads then lie across them.

    `inputs` are the arrays that are reduced, and `largest` is a block in a cluster and alone.
    """
    device, size = context.device, signature.precision.size
    cells = signature.lanes * signature.packets
    team = power_above(ceil_div(length, cells))
    # A small card or a part of one may allow any number, and teams are powers of two.
    blocks = power_below(context.function(signature).most_cluster) if inputs else 1
    # A block needs a thread on the line for each block that it sends to.
    blocks = min(blocks, MOST_CLUSTER, PIECE_THREADS // neighbours)
    alone = largest[blocks == 1]
    most = alone * min(blocks, LARGEST_BLOCKS)
    if neighbours > 1 and team * neighbours > most >= team * SECTOR_BYTES // size:
        neighbours = most // team
    is_held = team * neighbours <= most
    if team * neighbours <= alone:
        # Small inputs are spread thinly, and short lines get enough threads to read whole sectors.
        wanted = ceil_div(device.multiprocessors * THREADS, lines)
        if neighbours == 1:
            wanted = max(wanted, least_team)
        useful = min(power_above(ceil_div(length, signature.lanes)), THREADS // neighbours)
        team = max(team, min(power_above(wanted), useful))
        threads = max(team * neighbours, THREADS)
    else:
        threads = max(team * neighbours // blocks * is_held, PIECE_THREADS)
        team = threads // neighbours
    abreast, pieces = threads // team, ceil_div(length, team * cells)
    sheaves, sheaf_bytes = ceil_div(lines, abreast), abreast * length * size * max(inputs, 1)
    lead = 1 + round(device.cache_bytes * LEAD_SHARE / sheaf_bytes)
    cached_share = CACHED_SHARE if neighbours == 1 else CACHED_SHARE_ABREAST
    if sheaf_bytes > device.cache_bytes * cached_share:
        lead = sheaves
    return threads, Teams(
        *(lines, length, length, any_divisor(1), False),
        bits=team.bit_length() - 1,
        first_bit=abreast.bit_length() - 1 if neighbours > 1 else 0,
        piece_cells=min(round_up(ceil_div(length, pieces), team * signature.lanes), team * cells),
        pieces=pieces,
        by_pieces=any_divisor(pieces),
        clustered=is_held and pieces > 1,
        sheaves=sheaves,
        lead=min(lead, sheaves),
    )
