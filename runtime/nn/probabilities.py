"""Softmax, its logarithm, their gradients, and cross-entropy."""

from __future__ import annotations

from math import nan
from typing import Any

from ...generated.records import THREADS
from ..array import Array, ArrayLike
from ..dispatch import operation
from ..dtypes import INT32, INT64
from ..launch import Fixed
from ..loader import BUILT_IN
from ..operations.host_data import whole_number
from ..operations.outcomes import Impl
from ..plan import Planner
from ..planning.layers.cudnn_layers import add_softmax
from ..planning.layers.line_programs import add_line_program
from ..planning.layers.sums import add_over_axes
from ..planning.layers.tensors import compact, new_tensor, require_countable
from ..shapes import as_axis, ceil_div, integer
from .layer import Layer
from .roles import Role
from .work import Call, Work

# Each thread of the loss adds up all the counters.
_MOST_COUNTERS, _LABELS_PER_THREAD = 32, 16


def _softmax(call: Call, axis: Any) -> Work:
    """Or a gradient, by the call's name."""
    *_, like = labels = list(call.forms)
    call.expect_like(labels[0], like)
    rank, logarithm = len(call.shape(like)), call.name.startswith("log_")
    axis = as_axis(call.name, axis, rank)

    def by_kernel(planner: Planner, t: dict[str, Any]) -> None:
        kernel, inputs = call.name.removeprefix("log_"), {label: t[label] for label in labels}
        add_line_program(planner, kernel, inputs, [axis], t["out"], logarithm=logarithm)

    def by_library(planner: Planner, t: dict[str, Any]) -> None:
        add_softmax(planner, t, axis, logarithm, t["out"])

    cuts = dict.fromkeys((*labels, "out"), int(axis == 0)) if rank > 1 else {}
    # cuDNN would round the exponentials to 16 bits before it scales them.
    widens = call.impl == "library"
    return Work(
        {"out": call.result_like(like)}, by_kernel, by_library, cuts, through=call.widened(widens)
    )


def _cross_entropy(call: Call, ignored: Any) -> Work:
    name, shape = call.name, call.shape("logits")
    ignored = whole_number(name, "ignore_index", integer(name, "ignore_index", ignored), INT64)
    if not call.channels("logits"):
        raise ValueError(f"{name}: logits of shape {shape} have no classes")
    call.expect_like("labels", "logits", (shape[0], *shape[2:]))

    def add(planner: Planner, t: dict[str, Any]) -> None:
        lines = t["labels"].size
        require_countable(name, "labels", lines)
        counters = min(ceil_div(lines, THREADS * _LABELS_PER_THREAD), _MOST_COUNTERS)
        labels = {"labels": compact(planner, t["labels"]).address, "ignored": ignored}
        labels["counts"] = planner.scratch(INT32, counters)
        planner.launch(BUILT_IN.signature("count_labels", INT64), counters, lines=lines, **labels)
        losses = new_tensor(planner, call.element.compute, (lines,))
        fault = call.context.faults.cell(name)
        own = labels | {"counters": counters, "fault": Fixed(fault), "losses": losses.address}
        add_line_program(planner, name, {"x": t["logits"]}, [1], t["gradient"], **own)
        add_over_axes(planner, "sum", losses, [0], t["loss"])

    return Work(
        {"loss": call.result(()), "gradient": call.result_like("logits")}, add, of_nothing=nan
    )


_SOFTMAX, _LOG_SOFTMAX = (
    Layer(name, _softmax, {"x": Role.DATA}, in_place=True) for name in ("softmax", "log_softmax")
)
_SOFTMAX_BACKWARD, _LOG_SOFTMAX_BACKWARD = (
    Layer(name, _softmax, {"dy": Role.DATA, "y": Role.DATA})
    for name in ("softmax_backward", "log_softmax_backward")
)
_CROSS_ENTROPY = Layer(
    "cross_entropy", _cross_entropy, {"logits": Role.DATA, "labels": Role.LABELS}, results=2
)


@operation
def softmax(x: ArrayLike, axis: int = -1, *, out: Array | None = None, impl: Impl = None) -> Array:
    """exp(x), scaled to sum to 1 along the axis. A cell of -inf gives 0."""
    result: Array = _SOFTMAX((x,), (axis,), out, False, impl)
    return result


@operation
def log_softmax(
    x: ArrayLike, axis: int = -1, *, out: Array | None = None, impl: Impl = None
) -> Array:
    """The logarithm of `softmax`, which does not underflow."""
    result: Array = _LOG_SOFTMAX((x,), (axis,), out, False, impl)
    return result


@operation
def softmax_backward(
    dy: ArrayLike,
    y: ArrayLike,
    axis: int = -1,
    *,
    out: Array | None = None,
    accumulate: bool = False,
    impl: Impl = None,
) -> Array:
    """The gradient of x, where y = softmax(x)."""
    result: Array = _SOFTMAX_BACKWARD((dy, y), (axis,), out, accumulate, impl)
    return result


@operation
def log_softmax_backward(
    dy: ArrayLike,
    y: ArrayLike,
    axis: int = -1,
    *,
    out: Array | None = None,
    accumulate: bool = False,
    impl: Impl = None,
) -> Array:
    """The gradient of x, where y = log_softmax(x)."""
    result: Array = _LOG_SOFTMAX_BACKWARD((dy, y), (axis,), out, accumulate, impl)
    return result


@operation
def cross_entropy(
    logits: ArrayLike,
    labels: ArrayLike,
    ignore_index: int = -100,
    *,
    out: tuple[Array | None, Array | None] | None = None,
) -> tuple[Array, Array]:
    """The mean loss over the labels that are not `ignore_index`, and its gradient by the logits.

    Classes lie along axis 1. A label out of range raises IndexError at the next wait.
    """
    result: tuple[Array, Array] = _CROSS_ENTROPY((logits, labels), (ignore_index,), out)
    return result
