"""CSR weights that act on each position alone, for `linear` and for 1 x 1 convolutions."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from math import prod
from typing import Any

from ..array import Array
from ..csr import CsrMatrix, Stored
from ..linalg.dense import add_product
from ..operations.outcomes import Impl, check_accumulate, deliver
from ..plan import Planner
from ..planning.layers.correlation import add_filter_gradient
from ..planning.layers.finishing import Finishing
from ..planning.layers.sparse import (
    add_picked,
    add_pointwise,
    add_sampled,
    channel_rows,
    strided,
)
from ..planning.layers.tensors import Tensor, add_constant, new_tensor
from ..planning.layers.windows import Span, Windows, outputs_of
from ..planning.matrices import Outcome, turned
from ..planning.products import Product
from ..planning.regions import Region
from ..shapes import Shape
from ..sparse.products import add_scheduled, schedule_of
from ..sparse.structure import picked
from ..sparse.transposition import rewriting
from .layer import Layer
from .roles import Role, SparseBatch
from .settings import activation_code
from .sparse_arguments import stored_like
from .work import Call, Work

SCHEDULE = ("indices", "starts", "bounds", "targets", "seams")
# Above one entry in this many, a dense product is quicker than one inner product for each entry.
_SAMPLED_BELOW = 24


def times(
    planner: Planner, work: Any, given: Mapping[str, Any]
) -> Callable[[int, Region, Outcome], None] | None:
    arrays = {label: given[label].region for label in ("w", *SCHEDULE) if given[label]}

    def add(width: int, x: Region, outcome: Outcome) -> None:
        add_scheduled(planner, work, width, arrays | {"values": arrays["w"], "x": x}, outcome)

    return add if work else None


def scheduled(w: Stored, impl: Impl) -> tuple[Any, list[Array | None]]:
    pattern = w.pattern
    work, arrays = schedule_of(pattern, impl, False) if pattern.entries else (None, {})
    arrays = arrays | {"indices": pattern.indices}
    return work, [w.values, *map(arrays.get, SCHEDULE)]


def _forward(call: Call, work: Any, rows: int, windows: Windows, activation: Any) -> Work:
    code = activation_code(call.name, activation)
    call.expect("bias", (rows,), f"w with {rows} rows")

    def add(planner: Planner, t: dict[str, Any]) -> None:
        x, finishing = strided(t["x"], windows), Finishing(t["bias"], code)
        add_pointwise(planner, times(planner, work, t), x, finishing, t["out"])

    result = {"out": call.result((call.shape("x")[0], rows, *outputs_of(windows)))}
    return Work(result, add, cuts={"x": 0, "out": 0}, of_nothing=None, through=call.widened())


def _backward_data(call: Call, work: Any, rows: int, x_shape: Shape, windows: Windows) -> Work:
    reason = f"x of shape {x_shape} with w of {rows} rows"
    call.expect("dy", (x_shape[0], rows, *outputs_of(windows)), reason)

    def add(planner: Planner, t: dict[str, Any]) -> None:
        visited = strided(t["out"], windows)
        if visited.size < t["out"].size and not visited.accumulate:
            add_constant(planner, t["out"])
        add_pointwise(planner, times(planner, work, t), t["dy"], Finishing(), visited)

    return Work(
        {"out": call.result(x_shape)}, add, cuts={"dy": 0, "out": 0}, through=call.widened()
    )


def _backward_weight(call: Call, rows: int, flipped: bool, windows: Windows) -> Work:
    x_shape, (entries,) = call.shape("x"), call.shape("indices")
    reason = f"x of shape {x_shape} with a pattern of {rows} rows"
    call.expect("dy", (x_shape[0], rows, *outputs_of(windows)), reason)

    def add(planner: Planner, t: dict[str, Any]) -> None:
        left, right = (t["dy"], strided(t["x"], windows))[:: -1 if flipped else 1]
        add_pattern_gradient(planner, left, right, t, call.impl, t["out"])

    return Work(
        {"out": call.result((entries,))}, add, cuts={"dy": 0, "x": 0}, through=call.widened()
    )


def add_pattern_gradient(
    planner: Planner, left: Tensor, right: Tensor, given: Mapping[str, Any], impl: Impl, out: Tensor
) -> None:
    """Left's channels by right's, in the pattern whose `starts` and `indices` are given."""
    pattern = {label: given[label] for label in ("starts", "indices")}
    shape = (left.shape[1], right.shape[1])
    if impl != "library" and out.size * _SAMPLED_BELOW < prod(shape):
        add_sampled(planner, left, right, pattern, out)
        return
    dense = new_tensor(planner, left.element, shape)
    _add_dense_gradient(planner, left, right, impl, dense)
    add_picked(planner, dense, pattern, out)


def _add_dense_gradient(
    planner: Planner, left: Tensor, right: Tensor, impl: Impl, out: Tensor
) -> None:
    if len(left.shape) > 2 and impl != "library":
        add_filter_gradient(planner, left, right, tuple(map(Span, left.shape[2:])), 1, out)
        return
    a, b = (
        turned(x.region) if len(x.shape) == 2 else channel_rows(planner, x) for x in (left, right)
    )
    depth = left.size // left.shape[1]
    add_product(
        planner, Product((), out.shape[0], depth, out.shape[1], a, turned(b)), out.outcome, impl
    )


@cache
def _layer(name: str, describe: Callable[..., Work]) -> Layer:
    schedule = {"w": Role.DATA} | dict.fromkeys(SCHEDULE, Role.INTERNAL)
    roles: dict[Any, dict[str, Role]] = {
        _forward: {"x": Role.DATA, "bias": Role.OPTIONAL} | schedule,
        _backward_data: {"dy": Role.DATA} | schedule,
        _backward_weight: {
            "dy": Role.DATA,
            "x": Role.DATA,
            "starts": Role.INTERNAL,
            "indices": Role.INTERNAL,
        },
    }
    return Layer(name, describe, roles[describe])


def forward(
    name: str,
    x: Any,
    w: Stored,
    bias: Any,
    windows: Windows,
    activation: Any,
    out: Array | None,
    accumulate: bool,
    impl: Impl,
) -> Array:
    work, arrays = scheduled(w, impl)
    settings = (work, w.pattern.rows, windows, activation)
    result: Array = _layer(name, _forward)((x, bias, *arrays), settings, out, accumulate, impl)
    return result


def backward_data(
    name: str,
    dy: Any,
    w: CsrMatrix,
    x_shape: Shape,
    windows: Windows,
    out: Array | None,
    accumulate: bool,
    impl: Impl,
) -> Array:
    work, arrays = scheduled(w.T._by_rows(), impl)
    settings = (work, w.shape[0], x_shape, windows)
    result: Array = _layer(name, _backward_data)((dy, *arrays), settings, out, accumulate, impl)
    return result


def _into_pattern(
    name: str, pattern: CsrMatrix, out: Any, compute: Callable[[Array | None], Array]
) -> CsrMatrix:
    if out is None:
        return pattern._with_values(compute(None))
    with rewriting(stored_like(name, "out", out, pattern, "pattern")) as values:
        compute(values)
    result: CsrMatrix = out
    return result


def backward_weight(
    name: str,
    dy: Any,
    x: Array | SparseBatch | Any,
    pattern: CsrMatrix,
    windows: Windows,
    out: Any,
    accumulate: bool,
    impl: Impl,
) -> CsrMatrix:
    layer, cells = _layer(name, _backward_weight), pattern._stored.pattern
    values = (dy, x, cells.starts, cells.indices)
    settings = (pattern.shape[0], pattern._flipped, windows)
    return _into_pattern(
        name, pattern, out, lambda to: layer(values, settings, to, accumulate, impl)
    )


def restricted(
    name: str, dense: Array, pattern: CsrMatrix, out: Any, accumulate: bool
) -> CsrMatrix:
    """A dense gradient's cells in the pattern."""

    def compute(target: Array | None) -> Array:
        values = picked(name, pattern._stored.pattern, dense.T if pattern._flipped else dense)
        check_accumulate(name, accumulate, target)
        return deliver(name, values, target, accumulate)

    return _into_pattern(name, pattern, out, compute)
