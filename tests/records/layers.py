"""The layers that have one result."""

from functools import partial
from math import prod

import numpy as np
from scipy import special

from precast import runtime as rt
from tests.records import layer_references as reference
from tests.records.record import INF, NAN, BeyondLibrary, Call, Record, on_magnitudes, sparse

layer = partial(Record, module=rt.nn, has_impls=True, zero_signs=False)
X, W, Y = np.ones((2, 3, 6, 5)), np.ones((4, 3, 3, 2)), np.ones((2, 4, 4, 4))

# The shapes of x and w, and the settings.
CONVOLUTIONS = [
    ((2, 3, 7, 6), (4, 3, 3, 2), {}),
    ((3, 2, 9, 8), (5, 2, 2, 3), {"stride": (2, 1), "padding": (1, 2)}),
    ((2, 4, 8, 9), (6, 2, 3, 2), {"stride": (1, 3), "dilation": (2, 1), "groups": 2}),
    ((2, 13, 5, 4), (35, 13, 3, 2), {"padding": (1, 3)}),
    ((1, 26, 6, 5), (4, 13, 2, 2), {"dilation": (2, 3), "padding": 1, "groups": 2}),
    ((3, 2, 19), (3, 2, 4), {"stride": 3, "padding": 2, "dilation": 2}),
    ((2, 2, 4, 5, 3), (3, 2, 2, 3, 1), {"stride": (1, 2, 1), "padding": (1, 0, 0)}),
    ((1, 12, 3, 4, 3), (2, 12, 2, 3, 2), {"padding": (0, 1, 1)}),
    ((5, 17, 8, 8), (9, 17, 1, 1), {}),
    ((2, 5, 7, 5), (70, 5, 1, 1), {"stride": 2}),
    ((2, 3, 5, 6), (3, 1, 3, 3), {"groups": 3, "padding": 1}),
    ((2, 2, 13, 16), (3, 2, 3, 4), {"stride": (2, 3), "dilation": (4, 2), "padding": 2}),
    ((2, 1, 7, 8), (9, 1, 3, 4), {"padding": (1, 0), "dilation": (2, 1)}),
    ((1, 140, 2, 3), (3, 140, 2, 2), {}),
    ((2, 8, 3, 150), (3, 8, 1, 5), {"padding": (0, 2)}),
    ((3, 8, 9, 21), (3, 8, 2, 7), {"stride": (1, 2), "padding": (0, 3)}),
    ((2, 12, 5, 6), (3, 12, 3, 2), {"padding": ((1, 2), (0, 1))}),
    ((2, 2, 7), (3, 2, 3), {"padding": ((0, 3),), "stride": 2}),
    ((0, 2, 4, 4), (3, 2, 2, 2), {}),
]
# With the densities of x and w, where they are CSR.
SPARSE_CONVOLUTIONS = [
    ((3, 2, 5, 4), (4, 2, 3, 2), {"padding": (1, 0)}, 0.3, None),
    ((3, 2, 5, 4), (4, 2, 3, 2), {"stride": (1, 2)}, None, 0.3),
    ((3, 9, 5, 4), (7, 9, 1, 1), {}, None, 0.3),
    ((2, 9, 5, 7), (7, 9, 1, 1), {"stride": (2, 3)}, 0.9, 0.3),
    ((2, 4, 6), (3, 4, 1), {}, 0, 0),
]
POOLINGS = [
    ((2, 3, 8, 6), {"window": 2}),
    ((2, 3, 9, 8), {"window": 3, "stride": 2, "padding": 1}),
    ((3, 2, 7, 9), {"window": (3, 2), "stride": (1, 3), "padding": (1, 0)}),
    ((1, 2, 6, 7), {"window": 3, "stride": 1, "padding": 1}),
    ((2, 2, 9, 10), {"window": (5, 4), "stride": (1, 2), "padding": 2}),
    ((3, 2, 23), {"window": 4, "stride": 3, "padding": 1}),
    ((2, 2, 5, 6, 4), {"window": (2, 3, 2), "stride": (1, 2, 2), "padding": (1, 1, 0)}),
    ((3, 5, 4, 3), {"window": (4, 3)}),
    ((1, 1, 3, 300), {"window": (2, 3), "stride": 1}),
    ((2, 2, 6, 5), {"window": (3, 2), "stride": 1, "padding": ((1, 2), (0, 1))}),
    ((0, 2, 4, 4), {"window": 2}),
]
# Lines that a few threads, a warp, a block and several blocks hold, along and across memory.
LINES = [((5, 10), -1), ((3, 200), 1), ((2, 7, 3, 4), 1), ((40, 3), 0), ((2, 2056), -1)]
LINES += [((1, 1100, 33), 1), ((33001,), 0), ((270000,), 0), ((6, 1), 1), ((0, 3), 1), ((3, 0), 1)]


def call_for(settings):
    is_uneven = isinstance(settings.get("padding"), tuple) and np.ndim(settings["padding"]) == 2
    return BeyondLibrary if is_uneven else Call


def as_rows(array, density, label):
    """The array, or else a CSR matrix of it and the option that gives its shape."""
    if density is None:
        return array, {}
    return sparse(array.reshape(len(array), -1), density), {f"{label}_shape": array.shape}


def convolutions(rng):
    """The call's type, x, w, dy and the settings, and what CSR operands add to those."""
    for x_shape, w_shape, settings, *densities in [*CONVOLUTIONS, *SPARSE_CONVOLUTIONS]:
        x, w = rng.normal(size=x_shape), rng.normal(size=w_shape)
        dy = rng.normal(size=reference.conv(x, w, **settings).shape)
        x, w = map(as_rows, (x, w), densities or (None, None), "xw")
        yield partial(call_for(settings), **settings), x, w, dy, x_shape, w_shape


def conv_samples(rng):
    calls = []
    for turn, (call, (x, x_option), (w, w_option), *_, shape) in enumerate(convolutions(rng)):
        bias, activation = rng.normal(size=shape[0]) if turn % 3 else None, (None, "relu")[turn % 2]
        calls.append(call(x, w, bias, activation=activation, **x_option, **w_option))
    return calls


def data_samples(rng):
    return [
        call(dy, w, shape, **option) for call, _, (w, option), dy, shape, _ in convolutions(rng)
    ]


def filter_samples(rng):
    return [
        call(dy, x, shape, **option) for call, (x, option), _, dy, _, shape in convolutions(rng)
    ]


def with_specials(shape):
    x = np.arange(1.0, prod(shape) + 1).reshape(shape) % 7 - 3
    x.flat[[3, -2]] = NAN, INF
    return x


def poolings(rng):
    """Values repeat, so that maxima tie."""
    for shape, settings in POOLINGS:
        x = rng.integers(-6, 4, shape) / 4
        dy = rng.normal(size=reference.max_pool(x, **settings).shape)
        yield partial(call_for(settings), **settings), x, dy


def linear_operands(rng):
    """x, w and dy."""
    shapes = [((5,), 7, 3), ((33,), 70, 18), ((2, 3), 4, 5), ((), 6, 2), ((0,), 3, 2), ((3,), 0, 2)]
    shapes += [((9,), 20, 11), ((1,), 20, 11), ((6,), 9, 13), ((4,), 9, 5), ((3,), 4, 5)]
    densities = [(None, None)] * 6 + [(None, 0.3), (None, 0.9), (0.3, None), (0.3, 0.3), (0, 0)]
    for (batch, inputs, outputs), kept in zip(shapes, densities, strict=True):
        x, w = rng.normal(size=(*batch, inputs)), rng.normal(size=(outputs, inputs))
        x, w = (one if p is None else sparse(one, p) for one, p in zip((x, w), kept, strict=True))
        yield x, w, rng.normal(size=(*batch, outputs))


def tensors(rng):
    shapes = [(2, 3, 4, 5), (7, 6), (3, 2, 9), (2, 3, 2, 3, 4), (1, 5, 1, 1), (0, 3, 2)]
    return [rng.normal(size=shape) for shape in shapes]


def bias_record(name, function, **more):
    return layer(
        name,
        lambda x, b: function(x, reference.by_channel(b, x)),
        lambda rng: [Call(x, rng.normal(size=x.shape[1])) for x in tensors(rng)],
        lambda _: [Call(with_specials((2, 3, 2)), np.array([0.0, -INF, 2.0]))],
        (
            (Call(X, np.ones(4)), ValueError, r"b has shape \(4,\).*x of shape \(2, 3, 6, 5\)"),
            (Call(np.ones(3), np.ones(3)), ValueError, "N, C"),
        ),
        ulps=1,
        **more,
    )


def activation_record(name, gradient):
    def samples(rng):
        forward = reference.ACTIVATIONS[name]
        return [Call(rng.normal(size=x.shape), forward(x)) for x in tensors(rng)]

    return layer(
        f"{name}_backward",
        gradient,
        samples,
        lambda _: [Call(np.array([2.0, 3.0, NAN]), np.array([0.0, 1.0, 0.5]))],
        ((Call(X, Y), ValueError, r"dy has shape \(2, 3, 6, 5\).*y of shape \(2, 4, 4, 4\)"),),
        ulps=2,
        scale=lambda dy, y: abs(dy),
        accumulates=True,
    )


def along_lines(function):
    """SciPy has no maximum of an empty line."""
    return lambda x, axis=-1: function(x, axis) if x.size else x


def softmax_records(name, forward, gradient, scale):
    forward = along_lines(forward)

    def pairs(rng):
        for shape, axis in LINES:
            yield Call(rng.normal(size=shape), forward(rng.normal(size=shape), axis), axis)

    masked = np.array([[-INF, -INF, 5, 5], [0, -1e4, -2e4, 0], [0, NAN, 1, 2]])
    yield layer(
        name,
        forward,
        lambda rng: [Call(2 * rng.normal(size=shape), axis) for shape, axis in LINES],
        lambda _: [Call(masked)],
        ((Call(X, 4), ValueError, "axis 4"), (Call(X, 1.5), TypeError, "axis")),
        # Subtracting the maximum rounds, and exp makes that error relative.
        ulps=24,
        scale=lambda x, axis=-1: abs(forward(x, axis)) + (name == "log_softmax"),
    )
    yield layer(
        f"{name}_backward",
        gradient,
        lambda rng: list(pairs(rng)),
        lambda _: [Call(np.array([[1.0, 2, 3, 5]]), forward(masked[:1]))],
        ((Call(X, Y), ValueError, "dy has shape.*y of shape"),),
        ulps=8,
        scale=scale,
        accumulates=True,
    )


def summed(x, axis):
    return x.sum(axis, keepdims=True)


def summing(name, function, samples, edges, *errors, **more):
    """Of a layer whose results are sums of products."""
    settings = {"ulps": 12, "scale": on_magnitudes(function), "accumulates": True} | more
    return layer(name, function, samples, lambda _: edges, errors, **settings)


LAYERS = [
    summing(
        "conv",
        reference.conv,
        conv_samples,
        [Call(with_specials((1, 2, 5, 6)), np.ones((2, 2, 2, 2)), padding=1)],
        (Call(X, np.ones((4, 2, 3, 3))), ValueError, "x has 3 channels, and w takes 2"),
        (Call(X, np.ones((4, 3, 3))), ValueError, r"\(2, 3, 6, 5\).*\(4, 3, 3\)"),
        (Call(X, np.ones((4, 3, 7, 1))), ValueError, r"spans \(7, 1\).*\(2, 3, 6, 5\)"),
        (Call(X, W, np.ones(3)), ValueError, r"bias has shape \(3,\).*w of shape"),
        (Call(X, W, stride=(1, 2, 3)), ValueError, "stride.*2 spatial axes"),
        (Call(X, W, stride=0), ValueError, "stride must be positive"),
        (Call(X, W, dilation=1.5), TypeError, "dilation"),
        (Call(X, W, padding=-1), ValueError, "padding"),
        (Call(X, W, padding=1 << 29), ValueError, "limit"),
        (Call(X, W, groups=3), ValueError, "3 groups.*4 filters"),
        (Call(X, W, activation="gelu"), ValueError, "activation"),
        (Call(X, W, impl="cudnn"), ValueError, "impl"),
        (Call(X, W, accumulate=True), ValueError, "needs an out"),
        (Call(X, None), TypeError, "w must be"),
        (Call(X, sparse(np.ones((4, 18)))), ValueError, "needs w_shape"),
        (Call(sparse(np.ones((2, 91))), W, x_shape=X.shape), ValueError, r"\(2, 91\).*x_shape"),
        library_rounds_parts=True,
    ),
    summing(
        "conv_backward_data",
        reference.conv_backward_data,
        data_samples,
        [Call(with_specials((1, 2, 3, 3)), np.ones((2, 1, 2, 2)), (1, 1, 7, 6), stride=2)],
        (Call(X, W, X.shape), ValueError, r"dy has shape.*x of shape.*needs \(2, 4, 4, 4\)"),
        (Call(Y, W, (2, 3, -6, 5)), ValueError, "negative"),
        library_rounds_parts=True,
    ),
    summing(
        "conv_backward_filter",
        reference.conv_backward_filter,
        filter_samples,
        [Call(np.ones((1, 2, 4, 5)), with_specials((1, 2, 5, 6)), (2, 2, 2, 2))],
        (Call(Y[:1], X, W.shape), ValueError, r"dy has shape \(1, 4, 4, 4\).*needs \(2, 4"),
        (Call(Y, X, W.shape, pattern=W), TypeError, "pattern must be a CSR"),
        (Call(Y, X, W.shape, pattern=sparse(X[0, 0])), ValueError, r"\(6, 5\).*\(4, 18\)"),
    ),
    summing(
        "channel_sums",
        lambda dy: dy.sum(reference.other_axes(dy)),
        lambda rng: list(map(Call, tensors(rng))),
        [Call(with_specials((2, 3, 2)))],
        (Call(np.ones(3)), ValueError, "N, C"),
    ),
    summing(
        "linear",
        reference.linear,
        lambda rng: [
            Call(x, w, rng.normal(size=len(w)) if turn % 3 else None, "relu" if turn % 2 else None)
            for turn, (x, w, _) in enumerate(linear_operands(rng))
        ],
        [Call(with_specials((3, 4)), np.ones((2, 4)), np.ones(2), "relu")],
        (Call(X, np.ones((4, 6))), ValueError, r"x of shape \(2, 3, 6, 5\).*w of shape \(4, 6\)"),
        (Call(X, np.ones((4, 5)), np.ones(5)), ValueError, "bias.*w of shape"),
        (Call(X[0, 0], sparse(np.ones((4, 5))), np.ones(5)), ValueError, "bias.*4 rows"),
        (Call(sparse(X[0, 0]), np.ones((4, 5)), np.ones(5)), ValueError, "bias.*w of shape"),
        (Call(X, sparse(np.ones((4, 5)))), ValueError, "must be a matrix"),
    ),
    summing(
        "linear_backward_data",
        lambda dy, w: dy @ np.asarray(w),
        lambda rng: [Call(dy, w) for _, w, dy in linear_operands(rng)],
        [Call(with_specials((3, 4)), np.ones((4, 2)))],
        (Call(X, np.ones((4, 5))), ValueError, "dy of shape.*w of shape"),
    ),
    summing(
        "linear_backward_weight",
        reference.linear_backward_weight,
        lambda rng: [Call(dy, x) for x, _, dy in linear_operands(rng)],
        [Call(with_specials((3, 4)), np.ones((3, 2)))],
        (Call(X, Y), ValueError, "dy of shape.*x of shape"),
    ),
    layer(
        "max_pool",
        reference.max_pool,
        lambda rng: [call(x) for call, x, _ in poolings(rng)],
        lambda _: [Call(with_specials((1, 2, 4, 4)), 2), Call(with_specials((2, 1, 9)), 3, 2)],
        (
            (Call(X, 7), ValueError, r"spans \(7, 7\).*\(2, 3, 6, 5\)"),
            (Call(X, (2, 2, 2)), ValueError, "window.*2 spatial axes"),
            (Call(X, 2, padding=2), ValueError, "padding 2.*window 2"),
            (Call(X[0, 0], 2), ValueError, "spatial axes"),
        ),
    ),
    summing(
        "max_pool_backward",
        reference.max_pool_backward,
        lambda rng: [call(dy, x) for call, x, dy in poolings(rng)],
        [Call(with_specials((1, 2, 2, 2)), np.arange(32.0).reshape(1, 2, 4, 4), 2)],
        (Call(Y, X, 2), ValueError, r"dy has shape \(2, 4, 4, 4\).*needs \(2, 3, 3, 2\)"),
        scale=lambda dy, x, *rest, **more: reference.max_pool_backward(abs(dy), x, *rest, **more),
    ),
    summing(
        "avg_pool",
        reference.avg_pool,
        lambda rng: [call(x, count_padding=c) for call, x, _ in poolings(rng) for c in (1, 0)],
        [Call(with_specials((1, 2, 4, 4)), 2)],
        (Call(X, 0), ValueError, "window must be positive"),
        accumulates=False,
    ),
    summing(
        "avg_pool_backward",
        reference.avg_pool_backward,
        lambda rng: [
            call(dy, x.shape, count_padding=c) for call, x, dy in poolings(rng) for c in (1, 0)
        ],
        [Call(with_specials((1, 2, 2, 2)), (1, 2, 5, 4), 2)],
        (Call(Y, X.shape, 2), ValueError, "dy has shape.*x of shape"),
    ),
    bias_record("bias_add", np.add),
    bias_record("bias_multiply", np.multiply, has_impls=False),
    activation_record("relu", lambda dy, y: np.where(y > 0, dy, 0)),
    activation_record("sigmoid", lambda dy, y: dy * (y - y**2)),
    activation_record("tanh", lambda dy, y: dy * (1 + y) * (1 - y)),
    *softmax_records(
        "softmax",
        special.softmax,
        lambda dy, y, axis=-1: y * dy - y * summed(y * dy, axis),
        lambda dy, y, axis=-1: y * (abs(dy) + summed(y * abs(dy), axis)),
    ),
    *softmax_records(
        "log_softmax",
        special.log_softmax,
        lambda dy, y, axis=-1: dy - np.exp(y) * summed(dy, axis),
        lambda dy, y, axis=-1: abs(dy) + np.exp(y) * summed(abs(dy), axis),
    ),
]
