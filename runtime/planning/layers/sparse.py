"""Sparse weights that act on each position alone: `linear`, and a 1 x 1 convolution.

Tensors are (N, C, ...). The products take copies with one row for each channel.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from math import prod

from ....generated.records import PACKET_BYTES, THREADS, WARP
from ...loader import BUILT_IN
from ...plan import Planner
from ...shapes import Shape, ceil_div, dense_strides, power_below
from ..copies import add_copy
from ..matrices import Outcome, add_outcome, matrix_arguments, scratch_region
from ..regions import Region, Uniform
from .finishing import Finishing, add_finishing
from .tensors import Tensor, add_constant, writing
from .windows import Windows, outputs_of


def strided(x: Tensor, windows: Windows) -> Tensor:
    """The cells that the windows visit."""
    steps = (span.stride * step for span, step in zip(windows, x.strides[2:], strict=True))
    return x.laid_out((*x.shape[:2], *outputs_of(windows)), (*x.strides[:2], *steps))


def _by_channel(planner: Planner, like: Tensor) -> tuple[Region, Tensor]:
    """Scratch as a matrix whose rows are padded to packets, and the same in the shape of `like`."""
    positions: Shape = (like.shape[0], *like.shape[2:])
    lanes = PACKET_BYTES // like.element.size
    matrix = scratch_region(planner, like.element, (like.shape[1], prod(positions)), lanes)
    sample, *spatial = dense_strides(positions)
    return matrix, Tensor(
        like.shape, matrix._replace(strides=(sample, matrix.strides[0], *spatial))
    )


def channel_rows(planner: Planner, x: Tensor) -> Region:
    """The padding holds zeros."""
    matrix, copy = _by_channel(planner, x)
    width = x.size // x.shape[1]
    if padding := matrix.strides[0] - width:
        add_copy(planner, (x.shape[1], padding), Uniform(0.0), matrix.moved(width))
    add_copy(planner, x.shape, x.region, copy.region)
    return matrix


def add_pointwise(
    planner: Planner,
    add_product: Callable[[int, Region, Outcome], None] | None,
    x: Tensor,
    finishing: Finishing,
    out: Tensor,
) -> None:
    """`add_product(width, x, outcome)` multiplies by the weights. It is None if they are all 0."""
    matrix, product = _by_channel(planner, out)
    if add_product:
        add_product(x.size // x.shape[1], channel_rows(planner, x), Outcome(matrix))
    else:
        add_constant(planner, product)
    if finishing.is_needed:
        add_finishing(planner, product, finishing, out)
    else:
        add_outcome(planner, out.shape, product.region, out.outcome)


def add_sampled(
    planner: Planner, left: Tensor, right: Tensor, pattern: Mapping[str, Tensor], out: Tensor
) -> None:
    """Entry (i, j) sums, over the positions, left's channel i times right's channel j."""
    rows = {"left": channel_rows(planner, left), "right": channel_rows(planner, right)}
    packets = rows["left"].strides[0] * out.element.size // PACKET_BYTES
    team = min(power_below(ceil_div(packets, 2)), WARP)
    with writing(planner, out, out.is_contiguous) as target:
        planner.launch(
            BUILT_IN.signature("sample_product", out.element),
            ceil_div(out.size * team, THREADS),
            count=out.size,
            rows=left.shape[1],
            packets=packets,
            team=team,
            accumulate=target.accumulate,
            out=target.address,
            **{name: one.address for name, one in rows.items()},
            **{name: one.address for name, one in pattern.items()},
        )


def add_picked(planner: Planner, dense: Tensor, pattern: Mapping[str, Tensor], out: Tensor) -> None:
    """The pattern's cells of a matrix."""
    with writing(planner, out, out.is_contiguous and not out.accumulate) as target:
        planner.launch(
            BUILT_IN.signature("pick_entries", out.element),
            ceil_div(out.size, THREADS),
            count=out.size,
            rows=dense.shape[0],
            values=target.address,
            **{name: one.address for name, one in pattern.items()},
            **matrix_arguments("dense", dense.region),
        )
