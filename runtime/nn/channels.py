"""Layers with one value for each channel."""

from __future__ import annotations

from functools import partial
from typing import Any

from ..array import Array, ArrayLike
from ..dispatch import operation
from ..operations.outcomes import Impl
from ..plan import Planner
from ..planning.layers import cudnn_layers
from ..planning.layers.sums import add_over_axes
from ..planning.layers.tensors import add_cells, along_axis
from .layer import Layer
from .roles import Role
from .work import Call, Work


def _bias(kernel: str, call: Call) -> Work:
    call.expect_like("b", "x", (call.channels("x"),))

    def by_kernel(planner: Planner, t: dict[str, Any]) -> None:
        values = along_axis(t["b"], 1, len(t["x"].shape))
        add_cells(planner, kernel, t["out"], x=t["x"].region, y=values)

    def by_library(planner: Planner, t: dict[str, Any]) -> None:
        cudnn_layers.add_bias(planner, t["x"], t["b"], t["out"])

    return Work({"out": call.result_like("x")}, by_kernel, by_library, {"x": 0, "out": 0})


def _sums(call: Call) -> Work:
    result = {"out": call.result((call.channels("dy"),))}

    def by_kernel(planner: Planner, t: dict[str, Any]) -> None:
        add_over_axes(planner, "sum", t["dy"], (0, *range(2, len(t["dy"].shape))), t["out"])

    def by_library(planner: Planner, t: dict[str, Any]) -> None:
        cudnn_layers.add_channel_sums(planner, t["dy"], t["out"])

    # cuDNN's 16-bit sums are not sure to stay in float32.
    return Work(
        result, by_kernel, by_library, {"dy": 0}, through=call.widened(call.impl == "library")
    )


_ADD, _MULTIPLY = (
    Layer(f"bias_{one}", partial(_bias, one), {"x": Role.DATA, "b": Role.DATA}, in_place=True)
    for one in ("add", "multiply")
)
_SUMS = Layer("channel_sums", _sums, {"dy": Role.DATA})


@operation
def bias_add(x: ArrayLike, b: ArrayLike, *, out: Array | None = None, impl: Impl = None) -> Array:
    """x plus one value for each channel."""
    result: Array = _ADD((x, b), (), out, False, impl)
    return result


@operation
def bias_multiply(x: ArrayLike, b: ArrayLike, *, out: Array | None = None) -> Array:
    """x times one value for each channel."""
    result: Array = _MULTIPLY((x, b), (), out)
    return result


@operation
def channel_sums(
    dy: ArrayLike, *, out: Array | None = None, accumulate: bool = False, impl: Impl = None
) -> Array:
    """The sum over all axes but the second, which is the gradient of a bias."""
    result: Array = _SUMS((dy,), (), out, accumulate, impl)
    return result
