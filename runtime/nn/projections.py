"""The fully connected layer and its two gradients."""

from __future__ import annotations

from math import prod
from typing import Any

from ...generated.records import ACTIVATION_NONE, PACKET_BYTES
from ..array import Array, ArrayLike
from ..csr import CsrMatrix
from ..dispatch import operation
from ..linalg.dense import add_product, takes_blas, unstacked
from ..linalg.products import MatrixLike, as_matrices, multiply_as
from ..operations.outcomes import Impl
from ..plan import Planner
from ..planning.blas_lt import try_gemm
from ..planning.copies import add_copy
from ..planning.layers.finishing import Finishing, add_finishing, finished
from ..planning.layers.tensors import Tensor, add_constant, as_rows, new_tensor, writing
from ..planning.matrices import Outcome, spare_bytes, turned
from ..planning.padding import add_padded_copy
from ..planning.products import Product
from ..planning.regions import Region
from ..shapes import Shape, round_up
from . import sparse_weights
from .layer import Layer
from .roles import Role, SparseBatch, is_sparse
from .settings import Activation, activation_code
from .sparse_arguments import checked_csr, checked_pattern, shape_of
from .work import Call, Work


def _check(name: str, label: str, shape: Shape, w_shape: Shape, axis: int) -> None:
    """The last axis of the operand must be that `axis` of w."""
    if len(w_shape) != 2 or shape[-1:] != (w_shape[axis],):
        raise ValueError(
            f"{name}: {label} of shape {shape} does not fit w of shape {w_shape}, which must be "
            "(outputs, inputs)"
        )


def _require_matrix(name: str, label: str, shape: Shape) -> None:
    if len(shape) != 2:
        raise ValueError(f"{name}: with a CSR operand, {label} must be a matrix, not {shape}")


def _rows_times(x: Tensor, matrix: Region, out: Tensor) -> tuple[Product, Outcome]:
    stack, rank = x.shape[:-2], max(len(x.shape), 2)
    a, b = x.region.broadcast(rank), matrix.broadcast(rank)
    product = Product(stack, prod(x.shape[-2:-1]), x.shape[-1], out.shape[-1], a, b)
    outcome = out.outcome._replace(out=out.region.broadcast(rank))
    return unstacked(product, outcome)


def _try_with_bias(
    planner: Planner, x: Tensor, w: Tensor, finishing: Finishing, impl: Impl, out: Tensor
) -> bool:
    """The library adds the bias, but does not activate: its ReLU turns NaN into 0."""
    bias, is_plain = finishing.bias, finishing.activation == ACTIVATION_NONE
    # In the wide types, the activation's pass adds the bias at no cost.
    saves_a_pass = is_plain or out.element is not out.element.compute
    if bias is None or out.accumulate or not x.size or not saves_a_pass:
        return False
    product, outcome = _rows_times(x, turned(w.region), out)
    if not (
        takes_blas(planner, product, outcome, impl)
        and try_gemm(planner, product, outcome, bias.region)
    ):
        return False
    if not is_plain:
        add_finishing(planner, out, finishing._replace(bias=None), out)
    return True


def _with_ones(
    planner: Planner, x: Tensor, w: Tensor, finishing: Finishing, impl: Impl, out: Tensor
) -> tuple[Tensor, Tensor, Finishing]:
    """In 16 bits, the bias as one more input, which is 1. Few are less to copy than the results."""
    bias, (outputs, inputs) = finishing.bias, w.shape
    depth = round_up(inputs + 1, PACKET_BYTES // x.element.size)
    if (
        bias is None
        or out.accumulate
        or not x.size
        or x.element.size != 2
        or depth > min(outputs, x.size // inputs)
        or outputs * depth * x.element.size > spare_bytes(planner.context)
        or not takes_blas(planner, *_rows_times(x, turned(w.region), out), impl)
    ):
        return x, w, finishing
    wide_x, wide_w = (new_tensor(planner, x.element, (*one.shape[:-1], depth)) for one in (x, w))
    add_constant(planner, wide_x, 1)
    add_copy(planner, x.shape, x.region, wide_x.region)
    add_padded_copy(planner, w.shape, w.region, wide_w.shape, wide_w.region)
    add_copy(planner, bias.shape, bias.region, wide_w.moved(inputs).picked([0]).region)
    return wide_x, wide_w, finishing._replace(bias=None)


def _batch(call: Call, *labels: str) -> dict[str, int]:
    return dict.fromkeys(labels, 0) if len(call.shape(labels[0])) > 1 else {}


def _forward(call: Call, activation: Any) -> Work:
    shape, w_shape = call.shape("x"), call.shape("w")
    _check(call.name, "x", shape, w_shape, 1)
    call.expect_like("bias", "w", w_shape[:1])
    code = activation_code(call.name, activation)

    def add(planner: Planner, t: dict[str, Any]) -> None:
        finishing = Finishing(t["bias"], code, len(shape) - 1)
        # Only a compact result is sure to take a 16-bit product and its bias with one rounding.
        is_narrow, given = call.element is not call.element.compute, t["out"]
        as_it_is = given.is_compact or given.accumulate or not (is_narrow and t["bias"])
        with writing(planner, given, as_it_is) as out:
            arguments = (planner, t["x"], t["w"], finishing, call.impl, out)
            if not _try_with_bias(*arguments):
                x, w, rest = _with_ones(*arguments)
                with finished(planner, rest, out, True) as product:
                    add_product(planner, *_rows_times(x, turned(w.region), product), call.impl)

    result = {"out": call.result((*shape[:-1], w_shape[0]))}
    return Work(result, add, cuts=_batch(call, "x", "out"), of_nothing=None)


def _finish(call: Call, activation: Any, element: Any) -> Work:
    """For a product that is made already, perhaps in a wider type than the result's `element`."""
    code = activation_code(call.name, activation)

    def add(planner: Planner, t: dict[str, Any]) -> None:
        with writing(planner, t["out"], element is call.element, call.element) as target:
            add_finishing(planner, t["x"], Finishing(t["bias"], code), target)

    return Work({"out": call.result(call.shape("x"), element)}, add)


def _backward_data(call: Call) -> Work:
    shape, w_shape = call.shape("dy"), call.shape("w")
    _check(call.name, "dy", shape, w_shape, 0)

    def add(planner: Planner, t: dict[str, Any]) -> None:
        add_product(planner, *_rows_times(t["dy"], t["w"].region, t["out"]), call.impl)

    result = {"out": call.result((*shape[:-1], w_shape[1]))}
    return Work(result, add, cuts=_batch(call, "dy", "out"))


def _check_batches(name: str, dy: Shape, x: Shape) -> None:
    if not dy or not x or dy[:-1] != x[:-1]:
        raise ValueError(
            f"{name}: dy of shape {dy} and x of shape {x} may differ only in the last axis"
        )


def _backward_weight(call: Call) -> Work:
    dy, x = call.shape("dy"), call.shape("x")
    _check_batches(call.name, dy, x)

    def add(planner: Planner, t: dict[str, Any]) -> None:
        a, b = turned(as_rows(planner, t["dy"]).region), as_rows(planner, t["x"]).region
        product = Product((), dy[-1], prod(t["dy"].shape[:-1]), x[-1], a, b)
        add_product(planner, product, t["out"].outcome, call.impl)

    return Work({"out": call.result((dy[-1], x[-1]))}, add, cuts=_batch(call, "dy", "x"))


_FORWARD = Layer("linear", _forward, {"x": Role.DATA, "w": Role.DATA, "bias": Role.OPTIONAL})
_FINISH = Layer("linear", _finish, {"x": Role.DATA, "bias": Role.OPTIONAL}, in_place=True)
_BACKWARD_DATA = Layer("linear_backward_data", _backward_data, {"dy": Role.DATA, "w": Role.DATA})
_BACKWARD_WEIGHT = Layer(
    "linear_backward_weight", _backward_weight, {"dy": Role.DATA, "x": Role.DATA}
)


def _as_batch(name: str, x: Any, *others: Any) -> Any:
    _require_matrix(name, "x", shape := shape_of(name, "x", x))
    return SparseBatch(checked_csr(name, "x", x, *others)._by_rows(), shape) if is_sparse(x) else x


@operation
def linear(
    x: MatrixLike,
    w: MatrixLike,
    bias: ArrayLike | None = None,
    activation: Activation = None,
    *,
    out: Array | None = None,
    accumulate: bool = False,
    impl: Impl = None,
) -> Array:
    """activation(x @ w.T + bias), where w is (outputs, inputs). x or w may be CSR."""
    name = "linear"
    if not (is_sparse(x) or is_sparse(w)):
        result: Array = _FORWARD((x, w, bias), (activation,), out, accumulate, impl)
        return result
    w_shape = shape_of(name, "w", w)
    _check(name, "x", shape_of(name, "x", x), w_shape, 1)
    if is_sparse(w):
        batch = _as_batch(name, x, w, bias, out)
        stored = checked_csr(name, "w", w, x, bias, out)._by_rows()
        return sparse_weights.forward(
            name, batch, stored, bias, (), activation, out, accumulate, impl
        )

    given = {"x": x, "w": w} if bias is None else {"x": x, "w": w, "bias": bias}
    samples, weights, *offsets = as_matrices(name, given, out)
    if offsets and offsets[0].shape != w_shape[:1]:
        raise ValueError(
            f"{name}: bias of shape {offsets[0].shape} does not fit w of shape {w_shape}"
        )
    element = weights._form.element
    if not offsets and activation is None:
        return multiply_as(name, samples, weights.T, out, accumulate, impl)
    product = multiply_as(
        name, samples.astype(element.compute, copy=False), weights.T, None, False, impl
    )
    finished_product: Array = _FINISH(
        (product, *(offsets or [None])), (activation, element), out, accumulate
    )
    return finished_product


@operation
def linear_backward_data(
    dy: ArrayLike,
    w: MatrixLike,
    *,
    out: Array | None = None,
    accumulate: bool = False,
    impl: Impl = None,
) -> Array:
    """dy @ w: the gradient of `linear`'s x, from that of its result before the activation."""
    if not is_sparse(w):
        result: Array = _BACKWARD_DATA((dy, w), (), out, accumulate, impl)
        return result
    name = "linear_backward_data"
    matrix, shape = checked_csr(name, "w", w, dy, out), shape_of(name, "dy", dy)
    _check(name, "dy", shape, matrix.shape, 0)
    _require_matrix(name, "dy", shape)
    x_shape = (shape[0], matrix.shape[1])
    return sparse_weights.backward_data(name, dy, matrix, x_shape, (), out, accumulate, impl)


@operation
def linear_backward_weight(
    dy: ArrayLike,
    x: MatrixLike,
    pattern: CsrMatrix | None = None,
    *,
    out: Array | CsrMatrix | None = None,
    accumulate: bool = False,
    impl: Impl = None,
) -> Any:
    """dy.T @ x: the gradient of `linear`'s w. With a CSR `pattern`, it is CSR with that pattern."""
    if pattern is None and not is_sparse(x):
        return _BACKWARD_WEIGHT((dy, x), (), out, accumulate, impl)
    name = "linear_backward_weight"
    dy_shape, x_shape = shape_of(name, "dy", dy), shape_of(name, "x", x)
    _check_batches(name, dy_shape, x_shape)
    if pattern is None:
        if is_sparse(dy):
            raise TypeError(f"{name}: dy must be a dense array, not {type(dy).__name__}")
        gradient, samples = as_matrices(name, {"dy": dy, "x": x}, out)
        return multiply_as(name, gradient.T, samples, out, accumulate, impl)
    pattern = checked_pattern(name, pattern, (dy_shape[-1], x_shape[-1]), dy, x, out)
    batch = _as_batch(name, x, dy, pattern)
    return sparse_weights.backward_weight(name, dy, batch, pattern, (), out, accumulate, impl)
