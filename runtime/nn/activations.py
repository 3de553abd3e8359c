"""The gradients of activations, from their outputs."""

from __future__ import annotations

from functools import partial
from typing import Any

from ..array import Array, ArrayLike
from ..dispatch import operation
from ..operations.outcomes import Impl
from ..plan import Planner
from ..planning.layers.cudnn_layers import add_activation_gradient
from ..planning.layers.tensors import add_cells
from ..planning.regions import Uniform
from .layer import Layer
from .roles import Role
from .work import Call, Work


def _gradient(activation: str, call: Call) -> Work:
    call.expect_like("dy", "y")

    def by_kernel(planner: Planner, t: dict[str, Any]) -> None:
        out = t["out"]
        before = out.region if out.accumulate else Uniform(-0.0)
        add_cells(planner, call.name, out, dy=t["dy"].region, y=t["y"].region, before=before)

    def by_library(planner: Planner, t: dict[str, Any]) -> None:
        add_activation_gradient(planner, activation, t["dy"], t["y"], t["out"])

    cuts = (
        dict.fromkeys(("dy", "y", "out"), 0) if call.shape("y") and call.impl == "library" else {}
    )
    return Work({"out": call.result_like("y")}, by_kernel, by_library, cuts)


_RELU, _SIGMOID, _TANH = (
    Layer(
        f"{one}_backward", partial(_gradient, one), {"dy": Role.DATA, "y": Role.DATA}, in_place=True
    )
    for one in ("relu", "sigmoid", "tanh")
)


@operation
def relu_backward(
    dy: ArrayLike,
    y: ArrayLike,
    *,
    out: Array | None = None,
    accumulate: bool = False,
    impl: Impl = None,
) -> Array:
    """dy where y = relu(x) is positive, else 0."""
    result: Array = _RELU((dy, y), (), out, accumulate, impl)
    return result


@operation
def sigmoid_backward(
    dy: ArrayLike,
    y: ArrayLike,
    *,
    out: Array | None = None,
    accumulate: bool = False,
    impl: Impl = None,
) -> Array:
    """dy * y * (1 - y), where y = sigmoid(x)."""
    result: Array = _SIGMOID((dy, y), (), out, accumulate, impl)
    return result


@operation
def tanh_backward(
    dy: ArrayLike,
    y: ArrayLike,
    *,
    out: Array | None = None,
    accumulate: bool = False,
    impl: Impl = None,
) -> Array:
    """dy * (1 - y * y), where y = tanh(x)."""
    result: Array = _TANH((dy, y), (), out, accumulate, impl)
    return result
