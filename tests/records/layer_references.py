"""The layers in NumPy. A gradient is the adjoint of the same gathering that its layer does."""

from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

summed = partial(np.einsum, optimize=True)
ACTIVATIONS = {
    None: lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": special.expit,
    "tanh": np.tanh,
}


def each_axis(value, rank):
    return list(value) if isinstance(value, tuple | list) else [value] * rank


def places(shape, window, stride, padding, dilation=1):
    """(*outputs, taps): the flat spatial index of each window's cells, or -1 for padding."""
    rank = len(shape) - 2
    window, stride, dilation = (
        each_axis(one, rank) for one in (window, stride or window, dilation)
    )
    pairs = [each_axis(one, 2) for one in each_axis(padding, rank)]
    cells = np.pad(np.arange(np.prod(shape[2:])).reshape(shape[2:]), pairs, constant_values=-1)
    views = sliding_window_view(
        cells, [(n - 1) * d + 1 for n, d in zip(window, dilation, strict=True)]
    )
    views = views[tuple(slice(None, None, step) for step in (*stride, *dilation))]
    return views.reshape(*views.shape[:rank], -1)


def gathered(x, at, padding=0.0):
    flat = x.reshape(*x.shape[:2], np.prod(x.shape[2:]))
    return np.where(at < 0, padding, flat[..., at])


def scattered(values, at, shape):
    """Padding goes to one more cell, which is dropped."""
    flat = np.zeros((*shape[:2], np.prod(shape[2:]) + 1))
    samples, channels = np.ogrid[: shape[0], : shape[1]]
    lead = (..., *[None] * (values.ndim - 2))
    np.add.at(flat, (samples[lead], channels[lead], at), values)
    return flat[..., :-1].reshape(shape)


def full(array, shape):
    return np.asarray(array).reshape(shape or array.shape)


def grouped(array, axis, groups, trailing):
    """Splits an axis into groups, and merges what follows into the `trailing` sizes."""
    return array.reshape(*array.shape[:axis], groups, array.shape[axis] // groups, *trailing)


def conv(x, w, bias=None, stride=1, padding=0, dilation=1, groups=1, activation=None, **shapes):
    x, w = full(x, shapes.get("x_shape")), full(w, shapes.get("w_shape"))
    at = places(x.shape, w.shape[2:], stride, padding, dilation)
    positions, taps = at[..., 0].size, at.shape[-1]
    windows = grouped(gathered(x, at), 1, groups, (positions, taps))
    y = summed("ngcpt,gkct->ngkp", windows, grouped(w, 0, groups, (w.shape[1], taps)))
    y = y.reshape(len(x), len(w), positions) + (0 if bias is None else bias[:, None])
    return ACTIVATIONS[activation](y).reshape(len(x), len(w), *at.shape[:-1])


def conv_backward_data(dy, w, x_shape, stride=1, padding=0, dilation=1, groups=1, w_shape=None):
    w = full(w, w_shape)
    at = places(x_shape, w.shape[2:], stride, padding, dilation)
    filters = grouped(w, 0, groups, (w.shape[1], at.shape[-1]))
    windows = summed("ngkp,gkct->ngcpt", grouped(dy, 1, groups, [at[..., 0].size]), filters)
    return scattered(windows.reshape(*x_shape[:2], *at.shape), at, x_shape)


def conv_backward_filter(dy, x, w_shape, stride=1, padding=0, dilation=1, groups=1, x_shape=None):
    x = full(x, x_shape)
    at = places(x.shape, w_shape[2:], stride, padding, dilation)
    positions = at[..., 0].size
    windows = grouped(gathered(x, at), 1, groups, (positions, at.shape[-1]))
    sums = summed("ngkp,ngcpt->gkct", grouped(dy, 1, groups, [positions]), windows)
    return sums.reshape(w_shape)


def linear(x, w, bias=None, activation=None):
    return ACTIVATIONS[activation](np.asarray(x) @ np.asarray(w).T + (0 if bias is None else bias))


def linear_backward_weight(dy, x):
    leading = list(range(dy.ndim - 1))
    return np.tensordot(dy, np.asarray(x), (leading, leading))


def max_pool(x, window, stride=None, padding=0):
    return gathered(x, places(x.shape, window, stride, padding), -np.inf).max(-1)


def max_pool_backward(dy, x, window, stride=None, padding=0):
    at = places(x.shape, window, stride, padding)
    # Padding loses to -inf too, and argmax takes the first of equals.
    ranks = gathered(np.maximum(x, -1e300), at, -np.inf)
    winners = np.take_along_axis(np.broadcast_to(at, ranks.shape), ranks.argmax(-1)[..., None], -1)
    return scattered(dy[..., None], winners, x.shape)


def counts(at, count_padding):
    return at.shape[-1] if count_padding else (at >= 0).sum(-1)


def avg_pool(x, window, stride=None, padding=0, count_padding=True):
    at = places(x.shape, window, stride, padding)
    return gathered(x, at).sum(-1) / counts(at, count_padding)


def avg_pool_backward(dy, x_shape, window, stride=None, padding=0, count_padding=True):
    at = places(x_shape, window, stride, padding)
    shares = (dy / counts(at, count_padding))[..., None]
    return scattered(np.broadcast_to(shares, (*dy.shape, at.shape[-1])), at, x_shape)


def by_channel(values, x):
    return values.reshape(-1, *[1] * (x.ndim - 2))


def other_axes(x):
    return (0, *range(2, x.ndim))


def batch_norm(x, gamma, beta, mean=None, var=None, eps=1e-5):
    mean = x.mean(other_axes(x)) if mean is None else mean
    var = x.var(other_axes(x)) if var is None else var
    normal = (x - by_channel(mean, x)) / np.sqrt(by_channel(var, x) + eps)
    return normal * by_channel(gamma, x) + by_channel(beta, x)


def cross_entropy(logits, labels, ignore_index=-100):
    kept = labels != ignore_index
    own = np.take_along_axis(special.log_softmax(logits, 1), (labels * kept)[:, None], 1)[:, 0]
    return -own[kept].mean()


def slopes(function, x, step=1e-5):
    """The gradient of a scalar function, by central differences."""
    steps = np.eye(x.size).reshape(-1, *x.shape) * step
    return np.array([function(x + h) - function(x - h) for h in steps]).reshape(x.shape) / (
        2 * step
    )
