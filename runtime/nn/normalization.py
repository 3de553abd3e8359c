"""Batch normalisation and its gradients."""

from __future__ import annotations

from contextlib import ExitStack
from math import prod
from typing import Any, NamedTuple

from ..array import Array, ArrayLike
from ..dispatch import operation
from ..operations.outcomes import Impl
from ..plan import Planner
from ..planning.layers.cudnn_layers import add_batch_norm, add_batch_norm_gradient
from ..planning.layers.line_programs import add_line_program
from ..planning.layers.tensors import source_of, writing
from ..planning.regions import whole
from .layer import Layer
from .roles import Role, check_range
from .settings import first_out
from .work import Call, Work


class BatchNormSaved(NamedTuple):
    """What `batch_norm` normalised each channel by, and whether that came from the batch."""

    mean: Array
    inverse_std: Array
    training: bool


def _checked(call: Call, *vectors: str) -> tuple[int, list[int]]:
    """The cells of a channel, and the axes that they lie along."""
    shape = call.shape("x")
    for label in vectors:
        call.expect_like(label, "x", (call.channels("x"),))
    return shape[0] * prod(shape[2:]), [0, *range(2, len(shape))]


def _operands(t: dict[str, Any], *labels: str) -> dict[str, Any]:
    """One value for each channel, or one for all."""
    channels = whole(t["x"].shape[1:2])
    sources = {label: source_of(t[label], label == "gamma") for label in labels}
    return {label: one.broadcast(1).operand(channels) for label, one in sources.items()}


def _by_channel(*vectors: str) -> dict[str, int]:
    return dict.fromkeys(("x", "dy", "out"), 1) | dict.fromkeys(vectors, 0)


def _forward(call: Call, training: bool) -> Work:
    vectors = ("gamma", "beta", "running_mean", "running_var")
    cells, along = _checked(call, *vectors)
    has_running = [label in call.forms for label in vectors[2:]]
    if not all(has_running) and (any(has_running) or not training):
        raise TypeError(
            f"{call.name}: running_mean and running_var may be None only together, in training"
        )
    if training and cells < 2:
        raise ValueError(
            f"{call.name}: training needs more than one value in a channel, but x has shape "
            f"{call.shape('x')}"
        )

    def by_kernel(planner: Planner, t: dict[str, Any]) -> None:
        own = _operands(t, "momentum", "eps", *vectors) | {"training": training}
        own |= {label: t[label].address for label in ("mean", "inverse_std")}
        add_line_program(planner, call.name, {"x": t["x"]}, along, t["out"], training, **own)

    def by_library(planner: Planner, t: dict[str, Any]) -> None:
        add_batch_norm(planner, t, training)

    statistic = call.result(call.shape("x")[1:2], call.element.compute)
    results = {"out": call.result_like("x"), "mean": statistic, "inverse_std": statistic}
    return Work(results, by_kernel, by_library, _by_channel(*vectors, "mean", "inverse_std"))


def _backward(call: Call, training: bool) -> Work:
    vectors, sums = ("gamma", "mean", "inverse_std"), ("dgamma", "dbeta")
    cells, along = _checked(call, *vectors)
    call.expect_like("dy", "x")

    def by_kernel(planner: Planner, t: dict[str, Any]) -> None:
        own, wide = _operands(t, *vectors) | {"share": training / cells}, call.element.compute
        with ExitStack() as stack:
            for label in sums:
                as_it_is = (
                    t[label].is_contiguous and t[label].element is wide and not t[label].accumulate
                )
                own[label] = stack.enter_context(writing(planner, t[label], as_it_is, wide)).address
            add_line_program(
                planner, call.name, {"dy": t["dy"], "x": t["x"]}, along, t["out"], **own
            )

    def by_library(planner: Planner, t: dict[str, Any]) -> None:
        add_batch_norm_gradient(planner, t, training)

    gamma = call.forms.get("gamma")
    like_x = gamma is not None and gamma.element is call.element
    vector = call.result(call.shape("x")[1:2], call.element if like_x else call.element.compute)
    results = {"out": call.result_like("x")} | dict.fromkeys(sums, vector)
    return Work(results, by_kernel, by_library, _by_channel(*vectors, *sums))


_TRAINING, _INFERENCE = (
    Layer(
        "batch_norm",
        _forward,
        {"x": Role.DATA, "gamma": Role.PARAMETER, "beta": Role.PARAMETER}
        | {"running_mean": running, "running_var": running}
        | {"momentum": Role.SCALAR, "eps": Role.SCALAR},
        results=3,
    )
    for running in (Role.STATE, Role.PARAMETER)
)
_BACKWARD = Layer(
    "batch_norm_backward",
    _backward,
    {"dy": Role.DATA, "x": Role.DATA}
    | dict.fromkeys(("gamma", "mean", "inverse_std"), Role.PARAMETER),
    results=3,
)


@operation
def batch_norm(
    x: ArrayLike,
    gamma: ArrayLike | None,
    beta: ArrayLike | None,
    running_mean: ArrayLike | None,
    running_var: ArrayLike | None,
    training: bool,
    momentum: float | Array = 0.1,
    eps: float | Array = 1e-5,
    *,
    out: Array | tuple[Array | None, None] | None = None,
    impl: Impl = None,
) -> tuple[Array, BatchNormSaved]:
    """Normalises each channel, by the batch's statistics in training and else by the running ones.

    Training moves the running ones towards the batch's by `momentum`, in place, with the unbiased
    variance. Returns the result and what `batch_norm_backward` needs.
    """
    check_range("batch_norm", "momentum", momentum, 0, 1)
    check_range("batch_norm", "eps", eps, 0)
    values, training = (x, gamma, beta, running_mean, running_var, momentum, eps), bool(training)
    outs = None if out is None else (first_out("batch_norm", out), None, None)
    y, mean, inverse_std = (_TRAINING if training else _INFERENCE)(
        values, (training,), outs, False, impl
    )
    return y, BatchNormSaved(mean, inverse_std, training)


@operation
def batch_norm_backward(
    dy: ArrayLike,
    x: ArrayLike,
    gamma: ArrayLike | None,
    saved: BatchNormSaved,
    *,
    out: tuple[Array | None, Array | None, Array | None] | None = None,
    accumulate: bool = False,
    impl: Impl = None,
) -> tuple[Array, Array, Array]:
    """The gradients of x, gamma and beta."""
    if not isinstance(saved, BatchNormSaved):
        raise TypeError("batch_norm_backward: saved must be the second result of batch_norm")
    values = (dy, x, gamma, saved.mean, saved.inverse_std)
    result: tuple[Array, Array, Array] = _BACKWARD(values, (saved.training,), out, accumulate, impl)
    return result
