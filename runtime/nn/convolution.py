"""Convolution and its two gradients."""

from __future__ import annotations

from math import prod
from typing import Any, NamedTuple

import numpy as np

from ..array import Array, ArrayLike
from ..csr import CsrMatrix
from ..dispatch import operation
from ..dtypes import FLOAT32, FLOAT64
from ..forms import Form, dense_form
from ..linalg.products import MatrixLike
from ..operations.outcomes import Impl
from ..operations.shape import reshape
from ..plan import Planner
from ..planning.layers.convolution import add_convolution, add_data_gradient
from ..planning.layers.correlation import add_filter_gradient
from ..planning.layers.cudnn_convolution import add_library_convolution, library_order
from ..planning.layers.finishing import Finishing, finished
from ..planning.layers.stacked import add_mixing, add_mixing_gradient
from ..planning.layers.windows import Windows, outputs_of
from ..shapes import Shape, ShapeLike, as_shape, integer
from . import sparse_weights
from .layer import Layer
from .roles import Role, SparseBatch, is_sparse
from .settings import Activation, Padding, PerAxis, activation_code, windows_over
from .sparse_arguments import checked_csr, checked_pattern, shape_of
from .work import Add, Call, Route, Work

# Multiplications below which a call's time is that of starting it.
_BRIEF = 1 << 26
# Of a group's filters and of their cells. Tiles would be almost empty.
_TINY_GROUP = 128
_FEW_CHANNELS, _LARGE_PLANE, _PART_SHARE = 8, 512, 32
# Where channels are few or not whole packets of 16 bits, cuDNN's tiles are partly empty, and a call
# of it takes the host longer than these multiplications take the kernel.
_THIN_CHANNELS, _PACKET_CHANNELS, _MODEST = 16, 8, 1 << 31


class _Geometry(NamedTuple):
    windows: Windows
    groups: int
    x_shape: Shape
    w_shape: Shape

    @classmethod
    def of(cls, name: str, x_shape: Shape, w_shape: Shape, *settings: Any) -> _Geometry:
        stride, padding, dilation, groups = settings
        groups = integer(name, "groups", groups)
        both = f"x of shape {x_shape} and w of shape {w_shape}"
        if len(w_shape) != len(x_shape):
            raise ValueError(f"{name}: {both} must have as many axes")
        windows = windows_over(name, x_shape, w_shape[2:], stride, padding, dilation)
        if groups < 1 or w_shape[0] % groups:
            raise ValueError(f"{name}: {groups} groups cannot share the {w_shape[0]} filters of w")
        if x_shape[1] != w_shape[1] * groups or not x_shape[1]:
            raise ValueError(
                f"{name}: {both} do not fit: x has {x_shape[1]} channels, and w takes "
                f"{w_shape[1]} in each of {groups} group(s)"
            )
        return cls(windows, groups, x_shape, w_shape)

    @property
    def y_shape(self) -> Shape:
        return (self.x_shape[0], self.w_shape[0], *outputs_of(self.windows))

    @property
    def reason(self) -> str:
        return f"x of shape {self.x_shape} with w of shape {self.w_shape}"

    @property
    def is_pointwise(self) -> bool:
        return self.groups == 1 and all(span.is_pointwise for span in self.windows)

    @property
    def multiplications(self) -> int:
        return prod(self.y_shape) * prod(self.w_shape[1:])

    @property
    def is_first_layer(self) -> bool:
        return self.groups == 1 and self.x_shape[1] < _FEW_CHANNELS

    @property
    def is_awkward_and_modest(self) -> bool:
        counts = self.w_shape[:2]
        is_awkward = max(counts) <= _THIN_CHANNELS or any(one % _PACKET_CHANNELS for one in counts)
        return self.groups == 1 and is_awkward and self.multiplications <= _MODEST

    def route(self, call: Call, by_cudnn: Add, by_cublas: Add | None) -> Route | None:
        """The libraries have the 16-bit tensor cores, and cuDNN has kernels for tiny groups.

        `by_cublas` is given where it wins on a large 1 x 1 convolution.
        """
        if self.groups > 1 and prod(self.w_shape) < self.groups * _TINY_GROUP:
            return Route("cudnn", by_cudnn) if self.multiplications * _TINY_GROUP > _BRIEF else None
        if self.multiplications <= _BRIEF or self.is_first_layer:
            return None
        is_plain = self.is_pointwise and self.y_shape[2:] == self.x_shape[2:]
        if by_cublas and is_plain and prod(self.x_shape[2:]) >= _LARGE_PLANE:
            return Route("cublas", by_cublas)
        suits_kernel = call.element is call.element.compute or self.is_awkward_and_modest
        return None if suits_kernel else Route("cudnn", by_cudnn)


def _images(call: Call, shape: Shape, like: str, route: Route | None) -> dict[str, Form]:
    """The result, in cuDNN's order if that is to compute it."""
    is_cudnns = call.impl == "library" or (not call.impl and route and route.library == "cudnn")
    form = call.forms[like]
    order = library_order(call.element, form.shape, form.strides) if is_cudnns else None
    return {"out": dense_form(call.context, call.element, shape, order)}


def _forward(call: Call, activation: Any, *settings: Any) -> Work:
    geometry = _Geometry.of(call.name, call.shape("x"), call.shape("w"), *settings)
    code, how = activation_code(call.name, activation), geometry[:2]
    call.expect_like("bias", "w", geometry.w_shape[:1])

    def by_kernel(planner: Planner, t: dict[str, Any]) -> None:
        add_convolution(planner, t["x"], t["w"], *how, Finishing(t["bias"], code), t["out"])

    def by_library(planner: Planner, t: dict[str, Any]) -> None:
        with finished(planner, Finishing(t["bias"], code), t["out"], False) as product:
            add_library_convolution(planner, "forward", t["x"], t["w"], *how, product)

    def by_cublas(planner: Planner, t: dict[str, Any]) -> None:
        with finished(planner, Finishing(t["bias"], code), t["out"], True) as product:
            add_mixing(planner, t["w"].picked([0, 1]), t["x"], product)

    route = geometry.route(call, by_library, by_cublas if call.element.size == 2 else None)
    result = _images(call, geometry.y_shape, "x", route)
    return Work(result, by_kernel, by_library, {"x": 0, "out": 0}, route)


def _backward_data(call: Call, x_shape: Any, *settings: Any) -> Work:
    geometry = _Geometry.of(call.name, as_shape(call.name, x_shape), call.shape("w"), *settings)
    call.expect("dy", geometry.y_shape, geometry.reason)
    how = geometry[:2]

    def by_kernel(planner: Planner, t: dict[str, Any]) -> None:
        add_data_gradient(planner, t["dy"], t["w"], *how, t["out"])

    def by_library(planner: Planner, t: dict[str, Any]) -> None:
        add_library_convolution(planner, "backward_data", t["w"], t["dy"], *how, t["out"])

    def by_cublas(planner: Planner, t: dict[str, Any]) -> None:
        add_mixing(planner, t["w"].picked([1, 0]), t["dy"], t["out"])

    route = geometry.route(call, by_library, by_cublas if call.element is not FLOAT32 else None)
    result = _images(call, geometry.x_shape, "dy", route)
    return Work(result, by_kernel, by_library, {"dy": 0, "out": 0}, route)


def _backward_filter(call: Call, w_shape: Any, *settings: Any) -> Work:
    geometry = _Geometry.of(call.name, call.shape("x"), as_shape(call.name, w_shape), *settings)
    call.expect("dy", geometry.y_shape, geometry.reason)
    how = geometry[:2]

    def by_kernel(planner: Planner, t: dict[str, Any]) -> None:
        add_filter_gradient(planner, t["dy"], t["x"], *how, t["out"])

    def by_library(planner: Planner, t: dict[str, Any]) -> None:
        add_library_convolution(planner, "backward_filter", t["x"], t["dy"], *how, t["out"])

    def by_cublas(planner: Planner, t: dict[str, Any]) -> None:
        add_mixing_gradient(planner, t["dy"], t["x"], t["out"])

    # Each image's product goes through memory, and 16 bits would round it.
    (count, channels, *plane), filters = geometry.x_shape, geometry.w_shape[0]
    has_small_parts = min(channels, filters) * _PART_SHARE <= prod(plane) and count >= _PART_SHARE
    suits_cublas = call.element is FLOAT64 and has_small_parts
    result, cuts = {"out": call.result(geometry.w_shape)}, {"dy": 0, "x": 0}
    route = geometry.route(call, by_library, by_cublas if suits_cublas else None)
    # The small tile that suits few channels exists for the wider types alone.
    is_narrow = geometry.is_first_layer or geometry.is_awkward_and_modest
    widens = is_narrow and geometry.multiplications > _BRIEF and call.impl != "library"
    return Work(result, by_kernel, by_library, cuts, route, through=call.widened(widens))


_FORWARD = Layer("conv", _forward, {"x": Role.DATA, "w": Role.DATA, "bias": Role.OPTIONAL})
_BACKWARD_DATA = Layer("conv_backward_data", _backward_data, {"dy": Role.DATA, "w": Role.DATA})
_BACKWARD_FILTER = Layer(
    "conv_backward_filter", _backward_filter, {"dy": Role.DATA, "x": Role.DATA}
)


def _unflattened(name: str, label: str, value: Any, shape: ShapeLike | None, *others: Any) -> Any:
    """A matrix with a row for each image or filter, in its full shape. CSR stays sparse."""
    if shape is None:
        if is_sparse(value):
            raise ValueError(f"{name}: a CSR {label} needs {label}_shape")
        return value
    full, own = as_shape(name, shape), shape_of(name, label, value)
    if own not in (full, (*full[:1], prod(full[1:]))):
        raise ValueError(f"{name}: {label} of shape {own} does not fit {label}_shape {full}")
    if is_sparse(value):
        return SparseBatch(checked_csr(name, label, value, *others)._by_rows(), full)
    return reshape(value, full) if isinstance(value, Array) else np.reshape(value, full)


def _dense_filters(w: SparseBatch) -> Array:
    return reshape(CsrMatrix._of(w.stored).to_dense(), w.shape)


@operation
def conv(
    x: MatrixLike,
    w: MatrixLike,
    bias: ArrayLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    activation: Activation = None,
    *,
    x_shape: ShapeLike | None = None,
    w_shape: ShapeLike | None = None,
    out: Array | None = None,
    accumulate: bool = False,
    impl: Impl = None,
) -> Array:
    """activation(x cross-correlated with w, plus bias). w is (filters, channels / groups, ...).

    `x_shape` and `w_shape` are the full shapes of a matrix, dense or CSR, that has one row for each
    image or filter.
    """
    name, settings = "conv", (stride, padding, dilation, groups)
    images = _unflattened(name, "x", x, x_shape, w, bias, out)
    filters = _unflattened(name, "w", w, w_shape, x, bias, out)
    if isinstance(filters, SparseBatch):
        geometry = _Geometry.of(name, shape_of(name, "x", images), filters.shape, *settings)
        if geometry.is_pointwise:
            options = (geometry.windows, activation, out, accumulate, impl)
            return sparse_weights.forward(name, images, filters.stored, bias, *options)
        filters = _dense_filters(filters)
    result: Array = _FORWARD(
        (images, filters, bias), (activation, *settings), out, accumulate, impl
    )
    return result


@operation
def conv_backward_data(
    dy: ArrayLike,
    w: MatrixLike,
    x_shape: ShapeLike,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    w_shape: ShapeLike | None = None,
    out: Array | None = None,
    accumulate: bool = False,
    impl: Impl = None,
) -> Array:
    """The gradient of `conv`'s x, from that of its result before the activation."""
    name, settings = "conv_backward_data", (stride, padding, dilation, groups)
    filters = _unflattened(name, "w", w, w_shape, dy, out)
    if isinstance(filters, SparseBatch):
        geometry = _Geometry.of(name, as_shape(name, x_shape), filters.shape, *settings)
        if geometry.is_pointwise:
            options = (geometry.x_shape, geometry.windows, out, accumulate, impl)
            return sparse_weights.backward_data(name, dy, CsrMatrix._of(filters.stored), *options)
        filters = _dense_filters(filters)
    result: Array = _BACKWARD_DATA((dy, filters), (x_shape, *settings), out, accumulate, impl)
    return result


@operation
def conv_backward_filter(
    dy: ArrayLike,
    x: MatrixLike,
    w_shape: ShapeLike,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    x_shape: ShapeLike | None = None,
    pattern: CsrMatrix | None = None,
    out: Array | CsrMatrix | None = None,
    accumulate: bool = False,
    impl: Impl = None,
) -> Any:
    """The gradient of `conv`'s w. With a CSR `pattern`, such as w, it is CSR with that pattern."""
    name, settings = "conv_backward_filter", (stride, padding, dilation, groups)
    images = _unflattened(name, "x", x, x_shape, dy, out)
    if pattern is None:
        return _BACKWARD_FILTER((dy, images), (w_shape, *settings), out, accumulate, impl)
    full = as_shape(name, w_shape)
    geometry = _Geometry.of(name, shape_of(name, "x", images), full, *settings)
    pattern = checked_pattern(name, pattern, (full[0], prod(full[1:])), dy, x, out)
    if geometry.is_pointwise:
        options = (geometry.windows, out, accumulate, impl)
        return sparse_weights.backward_weight(name, dy, images, pattern, *options)
    dense = reshape(_BACKWARD_FILTER((dy, images), (full, *settings), impl=impl), pattern.shape)
    return sparse_weights.restricted(name, dense, pattern, out, accumulate)
