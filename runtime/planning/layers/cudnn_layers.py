"""The layers besides convolution, by cuDNN."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from math import prod
from typing import Any

from ....generated.binding import Owner
from ...handles import wrappers
from ...launch import Address
from ...plan import Planner
from ...shapes import Shape
from ..copies import add_copy
from ..regions import Uniform
from .cudnn import UnsupportedError, call, described, descriptor_cache, symmetric_2d, written
from .tensors import Tensor, add_cells, add_constant, compact, new_tensor, source_of, writing
from .windows import Windows, outputs_of


def _read(planner: Planner, x: Tensor, shape: Shape | None = None) -> tuple[Owner, Address]:
    return described(planner, compact(planner, x), shape)


def _around(shape: Shape, axis: int) -> Shape:
    """Three axes, of which the second is `axis`."""
    return prod(shape[:axis]), shape[axis], prod(shape[axis + 1 :])


@descriptor_cache
def _pooling_descriptor(windows: Windows, count_padding: bool | None) -> Owner:
    common = wrappers("cudnn")
    mode = {
        None: common.POOLING_MAX_DETERMINISTIC,
        True: common.POOLING_AVERAGE_COUNT_INCLUDE_PADDING,
        False: common.POOLING_AVERAGE_COUNT_EXCLUDE_PADDING,
    }[count_padding]
    descriptor: Owner = common.create_pooling_descriptor()
    settings = zip(*((span.window, span.before, span.stride) for span in windows), strict=True)
    common.set_pooling_nd_descriptor(
        descriptor, mode, common.PROPAGATE_NAN, len(windows), *settings
    )
    return descriptor


def add_pool(
    planner: Planner, x: Tensor, windows: Windows, count_padding: bool | None, out: Tensor
) -> None:
    source = _read(planner, x)
    pooling = _pooling_descriptor(symmetric_2d(planner, windows), count_padding)
    with written(planner, out) as result:
        call(planner, "pooling_forward", x.element, pooling, 1.0, *source, *result)


def add_pool_gradient(
    planner: Planner,
    dy: Tensor,
    x: Tensor | None,
    windows: Windows,
    count_padding: bool,
    out: Tensor,
) -> None:
    gradient, kind = _read(planner, dy), None if x else count_padding
    pooling = _pooling_descriptor(symmetric_2d(planner, windows), kind)
    with written(planner, out) as result:
        # For the mean, cuDNN reads neither x nor y.
        y, source = gradient, result[1:]
        if x:
            x = compact(planner, x)
            largest = new_tensor(planner, x.element, (*x.shape[:2], *outputs_of(windows)))
            add_pool(planner, x, windows, None, largest)
            y, source = described(planner, largest), described(planner, x)
        call(planner, "pooling_backward", dy.element, pooling, 1.0, *y, *gradient, *source, *result)


@descriptor_cache
def _activation_descriptor(name: str) -> Owner:
    common = wrappers("cudnn")
    descriptor: Owner = common.create_activation_descriptor()
    mode = getattr(common, f"ACTIVATION_{name.upper()}")
    common.set_activation_descriptor(descriptor, mode, common.PROPAGATE_NAN, 0.0)
    return descriptor


def add_activation_gradient(
    planner: Planner, name: str, dy: Tensor, y: Tensor, out: Tensor
) -> None:
    """The output stands in for the input too, whose sign alone is used."""
    flat = (1, 1, 1, out.size)
    outputs, gradient = (_read(planner, one, flat) for one in (y, dy))
    with written(planner, out, flat) as result:
        arguments = (_activation_descriptor(name), 1.0, *outputs, *gradient, *outputs, *result)
        call(planner, "activation_backward", out.element, *arguments)


def add_softmax(
    planner: Planner, inputs: Mapping[str, Tensor], axis: int, logarithm: bool, out: Tensor
) -> None:
    """Of x, or its gradient from y and dy."""
    shape, labels = _around(out.shape, axis), ("x",) if "x" in inputs else ("y", "dy")
    sources = [word for label in labels for word in _read(planner, inputs[label], shape)]
    common, name = wrappers("cudnn"), "softmax_forward" if "x" in inputs else "softmax_backward"
    kind = (
        common.SOFTMAX_LOG if logarithm else common.SOFTMAX_ACCURATE,
        common.SOFTMAX_MODE_CHANNEL,
    )
    with written(planner, out, shape) as result:
        call(planner, name, out.element, *kind, 1.0, *sources, *result)


def add_bias(planner: Planner, x: Tensor, bias: Tensor, out: Tensor) -> None:
    source = _read(planner, bias, (1, bias.size))
    with writing(planner, out, out.is_compact) as target:
        add_copy(planner, x.shape, x.region, target.region)
        result = described(planner, target, _around(x.shape, 1))
        call(planner, "add_tensor", out.element, 1.0, *source, 1.0, *result)


def add_channel_sums(planner: Planner, dy: Tensor, out: Tensor) -> None:
    source = _read(planner, dy, _around(dy.shape, 1))
    with written(planner, out, (1, out.size)) as result:
        call(planner, "convolution_backward_bias", out.element, 1.0, *source, *result)


def _per_channel(planner: Planner, values: Tensor | None, like: Tensor, default: float) -> Address:
    if values is None:
        values = new_tensor(planner, like.element, like.shape)
        add_constant(planner, values, default)
    return compact(planner, values).address


def add_batch_norm(planner: Planner, given: Mapping[str, Any], training: bool) -> None:
    x, mean, inverse_std = given["x"], given["mean"], given["inverse_std"]
    shape, momentum, eps = _around(x.shape, 1), given["momentum"], given["eps"]
    source, channels = _read(planner, x, shape), described(planner, mean, (1, mean.size))[0]
    if not isinstance(momentum, Uniform) or not isinstance(eps, Uniform):
        raise UnsupportedError(planner, "a momentum or eps that is an array")
    scaling = [_per_channel(planner, given[one], mean, one == "gamma") for one in ("gamma", "beta")]
    with ExitStack() as stack:
        _, *y = stack.enter_context(written(planner, given["out"], shape))
        running, saved = [], []
        for one in (given["running_mean"], given["running_var"]):
            copy = one and compact(planner, one)
            running.append(copy.address if copy else 0)
            if training and copy is not one:
                stack.callback(add_copy, planner, one.shape, copy.region, one.region)
        common = (wrappers("cudnn").BATCHNORM_SPATIAL, 1.0, 0.0, *source, *y, channels, *scaling)
        if training:
            saved = [stack.enter_context(written(planner, one))[2] for one in (mean, inverse_std)]
            arguments = (*common, momentum.value, *running, eps.value, *saved)
            call(planner, "batch_normalization_forward_training", x.element, *arguments)
            return
        call(
            planner,
            "batch_normalization_forward_inference",
            x.element,
            *common,
            *running,
            eps.value,
        )
    add_copy(planner, mean.shape, given["running_mean"].region, mean.region)
    add_cells(planner, "add", inverse_std, x=given["running_var"].region, y=source_of(eps))
    add_cells(planner, "rsqrt", inverse_std, x=inverse_std.region)


def add_batch_norm_gradient(planner: Planner, given: Mapping[str, Any], training: bool) -> None:
    x, mean = given["x"], given["mean"]
    shape, channels = _around(x.shape, 1), described(planner, mean, (1, mean.size))[0]
    if not training:
        raise UnsupportedError(planner, "the gradient of a batch norm that was not training")
    sources = (*_read(planner, x, shape), *_read(planner, given["dy"], shape))
    gamma = _per_channel(planner, given["gamma"], mean, 1)
    saved = [compact(planner, given[one]).address for one in ("mean", "inverse_std")]
    with ExitStack() as stack:
        beta, *dx = stack.enter_context(written(planner, given["out"], shape))
        sums = [
            stack.enter_context(writing(planner, given[one], False, mean.element)).address
            for one in ("dgamma", "dbeta")
        ]
        # It takes an eps, which with saved statistics it does not use.
        arguments = (1.0, beta, 1.0, 0.0, *sources, *dx, channels, gamma, *sums, 1.0, *saved)
        mode = wrappers("cudnn").BATCHNORM_SPATIAL
        call(planner, "batch_normalization_backward", x.element, mode, *arguments)
