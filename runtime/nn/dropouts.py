"""Dropout and its gradient."""

from __future__ import annotations

from math import prod
from typing import Any, NamedTuple

from ...generated.records import THREADS, WARP
from ..array import Array, ArrayLike
from ..devices.base import Block
from ..dispatch import operation
from ..dtypes import FLOAT64, INT64
from ..loader import BUILT_IN
from ..plan import Planner
from ..planning.layers.tensors import Tensor, compact, converted, overwriting, source_of
from ..planning.regions import cut, fits_index_map, whole
from ..random import Generator
from ..shapes import Shape, ceil_div, memory_order
from .layer import Layer
from .roles import Role, check_range
from .settings import first_out
from .work import Call, Work

# With more cells than this between neighbours in memory, a transposing copy beats a gather.
_MOST_GATHERED_STREAMS = 32


class DropoutSaved(NamedTuple):
    """All that the mask follows from: three integers on the device, and its shape."""

    draw: Array
    shape: Shape


def _reads_well(x: Tensor) -> bool:
    """Whether visiting its cells in C order uses the sectors that it fetches."""
    axes = [axis for axis, size in enumerate(x.shape) if size > 1 and x.strides[axis]]
    fastest = memory_order(x.strides, axes)[-1] if axes else len(x.shape)
    return prod(x.shape[fastest + 1 :]) <= _MOST_GATHERED_STREAMS and fits_index_map(*x.layout)


def _add_drop(planner: Planner, x: Tensor, draw: Tensor, out: Tensor) -> None:
    if not x.size:
        return
    signature = BUILT_IN.signature("drop", x.element)
    lanes = signature.lanes
    most = planner.context.device.max_cells // lanes * lanes
    if x.size > most or not _reads_well(x):
        x = compact(planner, x).laid_out((x.size,), (1,))
    with overwriting(planner, out) as target:
        for number, piece in enumerate(cut(x.shape, most)):
            planner.launch(
                signature,
                ceil_div(piece.size, THREADS * lanes * signature.packets),
                total=piece.size,
                skipped=number * most // lanes,
                draw=draw.address,
                x=x.region.operand(piece, lanes),
                out=target.moved(number * most).address,
            )


def _forward(call: Call) -> Work:
    def add(planner: Planner, t: dict[str, Any]) -> None:
        p = converted(planner, t["p"], FLOAT64) if isinstance(t["p"], Tensor) else t["p"]
        arguments = {"state": t["rng"].address, "draw": t["draw"].address}
        start = BUILT_IN.signature("start_dropout", INT64)
        planner.launch(start, 1, Block(WARP), p=source_of(p).operand(whole(())), **arguments)
        _add_drop(planner, t["x"], t["draw"], t["out"])

    results = {"out": call.result(call.shape("x")), "draw": call.result((3,), INT64)}
    return Work(results, add, of_nothing=None)


def _backward(call: Call, shape: Shape) -> Work:
    call.expect("dy", shape, "the saved mask")

    def add(planner: Planner, t: dict[str, Any]) -> None:
        _add_drop(planner, t["dy"], t["draw"], t["out"])

    return Work({"out": call.result(shape)}, add)


_FORWARD = Layer(
    "dropout", _forward, {"x": Role.DATA, "p": Role.SCALAR, "rng": Role.COUNTERS}, 2, in_place=True
)
_BACKWARD = Layer(
    "dropout_backward", _backward, {"dy": Role.DATA, "draw": Role.INTERNAL}, in_place=True
)


@operation
def dropout(
    x: ArrayLike,
    p: float | Array,
    rng: Generator,
    *,
    out: Array | tuple[Array | None, None] | None = None,
) -> tuple[Array, DropoutSaved]:
    """Multiplies each cell by 0 with the chance p, and else by 1 / (1 - p).

    It takes one draw from the generator. Returns the result and what `dropout_backward` needs.
    """
    check_range("dropout", "p", p, 0, 1)
    if not isinstance(rng, Generator):
        raise TypeError(f"dropout: rng must come from rt.random.default_rng, not be {rng!r}")
    outs = None if out is None else (first_out("dropout", out), None)
    y, draw = _FORWARD((x, p, rng._state), (), outs)
    return y, DropoutSaved(draw, y._form.shape)


@operation
def dropout_backward(
    dy: ArrayLike, saved: DropoutSaved, *, out: Array | None = None, accumulate: bool = False
) -> Array:
    """dy under the same mask and scale."""
    if not isinstance(saved, DropoutSaved):
        raise TypeError("dropout_backward: saved must be the second result of dropout")
    result: Array = _BACKWARD((dy, saved.draw), (saved.shape,), out, accumulate)
    return result
