"""Pooling and its gradients."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from ..array import Array, ArrayLike
from ..dispatch import operation
from ..operations.outcomes import Impl
from ..planning.layers import cudnn_layers, pooling
from ..planning.layers.windows import Windows, outputs_of
from ..shapes import Shape, ShapeLike, as_shape
from .layer import Layer
from .roles import Role
from .settings import Padding, PerAxis, windows_over
from .work import Add, Call, Work


def _windows(name: str, shape: Shape, window: Any, stride: Any, padding: Any) -> Windows:
    windows = windows_over(name, shape, window, window if stride is None else stride, padding)
    if any(max(span.before, span.after) >= span.window for span in windows):
        raise ValueError(f"{name}: padding {padding} must be less than the window {window}")
    return windows


def _forward(call: Call, count_padding: bool | None, *settings: Any) -> Work:
    shape = call.shape("x")
    windows = _windows(call.name, shape, *settings)

    def by(route: ModuleType) -> Add:
        return lambda planner, t: route.add_pool(planner, t["x"], windows, count_padding, t["out"])

    result = {"out": call.result((*shape[:2], *outputs_of(windows)))}
    return Work(result, by(pooling), by(cudnn_layers), {"x": 0, "out": 0})


def _backward(call: Call, x_shape: Any, count_padding: bool, *settings: Any) -> Work:
    shape = call.shape("x") if "x" in call.forms else as_shape(call.name, x_shape)
    windows = _windows(call.name, shape, *settings)
    reason = f"x of shape {shape} with the window {settings[0]}"
    call.expect("dy", (*shape[:2], *outputs_of(windows)), reason)

    def by(route: ModuleType) -> Add:
        return lambda planner, t: route.add_pool_gradient(
            planner, t["dy"], t.get("x"), windows, count_padding, t["out"]
        )

    return Work(
        {"out": call.result(shape)}, by(pooling), by(cudnn_layers), {"dy": 0, "x": 0, "out": 0}
    )


_MAX, _AVG = (Layer(name, _forward, {"x": Role.DATA}) for name in ("max_pool", "avg_pool"))
_MAX_BACKWARD = Layer("max_pool_backward", _backward, {"dy": Role.DATA, "x": Role.DATA})
_AVG_BACKWARD = Layer("avg_pool_backward", _backward, {"dy": Role.DATA})


@operation
def max_pool(
    x: ArrayLike,
    window: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    *,
    out: Array | None = None,
    impl: Impl = None,
) -> Array:
    """Each window's largest cell, or NaN if it has one. The stride is by default the window."""
    result: Array = _MAX((x,), (None, window, stride, padding), out, False, impl)
    return result


@operation
def avg_pool(
    x: ArrayLike,
    window: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    count_padding: bool = True,
    *,
    out: Array | None = None,
    impl: Impl = None,
) -> Array:
    """Each window's mean. With `count_padding`, padding counts as cells that are 0."""
    result: Array = _AVG((x,), (bool(count_padding), window, stride, padding), out, False, impl)
    return result


@operation
def max_pool_backward(
    dy: ArrayLike,
    x: ArrayLike,
    window: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    *,
    out: Array | None = None,
    accumulate: bool = False,
    impl: Impl = None,
) -> Array:
    """The gradient of `max_pool`'s x. The first of equal maxima gets a window's share."""
    settings = (None, True, window, stride, padding)
    result: Array = _MAX_BACKWARD((dy, x), settings, out, accumulate, impl)
    return result


@operation
def avg_pool_backward(
    dy: ArrayLike,
    x_shape: ShapeLike,
    window: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    count_padding: bool = True,
    *,
    out: Array | None = None,
    accumulate: bool = False,
    impl: Impl = None,
) -> Array:
    """The gradient of `avg_pool`'s x."""
    settings = (x_shape, bool(count_padding), window, stride, padding)
    result: Array = _AVG_BACKWARD((dy,), settings, out, accumulate, impl)
    return result
