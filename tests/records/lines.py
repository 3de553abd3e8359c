"""Records of reductions and scans."""

import itertools

import numpy as np

from tests.records.record import INF, M4, M23, NAN, Call, Record, on_magnitudes

# Short and long lines, lying along the fastest axis, across it, and between others.
LINE_SHAPES = [
    ((7, 5), [0, 1, -1]),
    ((300, 33), [0, 1]),
    ((3, 9001), [0, 1]),
    ((700, 16), [0, 1]),
    ((2, 290, 132), [0, 1, 2]),
]


def line_values(rng, shape, centre):
    return rng.normal(size=shape) if centre is None else centre + rng.normal(size=shape) / 64


def line_edges(dtype, **options):
    rows = np.array(list(itertools.product([NAN, INF, -INF, 0.0, -0.0, 2.0, -3.0], repeat=3)))
    return [
        Call(rows, axis=1, **options),
        Call(rows.T, axis=0, **options),
        Call(np.ones((0, 3)), axis=1, **options),
        Call(np.ones((4, 1)), axis=1, **options),
    ]


AXIS_ERRORS = (
    (Call(M23, axis=2), np.exceptions.AxisError, "axis 2"),
    (Call(M23, axis=0.5), TypeError, "axis"),
)


def reduction(name, reference, ulps=0, *, centre=None, of_nothing=True, variants=({},), **settings):
    def samples(rng):
        calls = []
        for (shape, axes), options in itertools.product(LINE_SHAPES, variants):
            values = line_values(rng, shape, centre)
            calls += [Call(values, axis=axis, **options) for axis in [None, *axes]]
        values = line_values(rng, (5, 6, 7, 3), centre)
        tuples = [(0, 2), (3, 1), (1, 2), (0, 3), ()]
        return calls + [Call(values, axis=axis, keepdims=len(axis) > 1) for axis in tuples]

    def edges(dtype):
        nothing = [Call(np.ones((0, 3)), axis=0), Call(np.ones(0))] if of_nothing else []
        return [*line_edges(dtype), Call(np.array(2.5)), *nothing]

    errors = (*AXIS_ERRORS, (Call(M23, axis=(1, -1)), ValueError, "twice"))
    if not of_nothing:
        errors += ((Call(np.ones((0, 3)), axis=0), ValueError, "no cells"),)
    return Record(name, reference, samples, edges, errors, ulps, **settings)


def widened(function):
    """NumPy's function in long double, so that the reference is better than a float64 result."""
    return lambda x, **options: function(x.astype(np.longdouble), **options).astype(np.float64)


def over_several_axes(function):
    def reference(x, axis=None, keepdims=False):
        axes = sorted(
            np.lib.array_utils.normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
        )
        moved = np.moveaxis(x, axes, range(x.ndim - len(axes), x.ndim))
        kept = moved.shape[: x.ndim - len(axes)]
        result = function(moved.reshape(*kept, int(np.prod(moved.shape[len(kept) :]))), axis=-1)
        return np.expand_dims(result, axes) if keepdims else result

    return reference


def count_nonzero_reference(x, axis=None, keepdims=False):
    return np.sum(x != 0, axis=axis, keepdims=keepdims)


def product_scale(reference):
    """Each factor adds a rounding, and they add up like a random walk."""

    def scale(x, axis=None, **options):
        length = np.prod(np.take(x.shape, range(x.ndim) if axis is None else axis).astype(int))
        return reference(x, axis=axis, **options) * np.sqrt(length)

    return scale


def scan(name, reference, ulps=0, centre=None, **settings):
    def samples(rng):
        drawn = [(line_values(rng, shape, centre), axes) for shape, axes in LINE_SHAPES]
        return [Call(values, axis=axis) for values, axes in drawn for axis in [None, *axes]]

    def edges(dtype):
        return [*line_edges(dtype), Call(np.ones((0, 3)), axis=0), Call(np.array(2.5))]

    return Record(name, reference, samples, edges, AXIS_ERRORS, ulps, **settings)


def accumulated(ufunc):
    return lambda x, axis=None: ufunc.accumulate(x.ravel() if axis is None else x, axis or 0)


def recurrence_reference(a, b):
    a, b = np.broadcast_arrays(a, b)
    y = np.array(a, np.longdouble)
    for i in range(1, len(y)):
        y[i] += b[i] * y[i - 1]
    return y.astype(np.float64)


def recurrence_samples(rng):
    shapes = [(5,), (9001,), (300, 33), (3, 5000), (700, 4, 3)]
    calls = [Call(rng.normal(size=shape), rng.uniform(-1, 1, shape)) for shape in shapes]
    column = rng.uniform(0.5, 1, (900, 1))
    return [*calls, Call(rng.normal(size=(900, 12)), column), Call(rng.normal(size=5000), 0.75)]


def recurrence_edges(dtype):
    late_start = np.zeros(9000)
    late_start[-3:] = 1
    return [
        Call(np.array([1.0, 2.0, 3.0]), np.array([NAN, 2.0, 0.0])),
        Call(np.array([1.0, NAN, 3.0, 4.0]), np.array([1.0, 1.0, 0.0, 1.0])),
        Call(late_start, 2.0),
        Call(np.ones((0, 3)), 1.0),
    ]


SUM, MEAN, PROD = widened(np.sum), widened(np.mean), widened(np.prod)
CUMSUM, CUMPROD = widened(np.cumsum), widened(np.cumprod)
DDOFS = ({}, {"ddof": 1})

LINES = [
    reduction("sum", SUM, 4, scale=on_magnitudes(SUM)),
    reduction("mean", MEAN, 4, scale=on_magnitudes(MEAN)),
    reduction("sum_squares", lambda x, **options: SUM(x * x, **options), 4),
    reduction("prod", PROD, 2, centre=1.0, scale=product_scale(PROD)),
    reduction("var", widened(np.var), 16, centre=1.0, variants=DDOFS),
    reduction("std", widened(np.std), 16, variants=DDOFS),
    reduction("min", np.min, of_nothing=False, zero_signs=False),
    reduction("max", np.max, of_nothing=False, zero_signs=False),
    reduction("argmin", over_several_axes(np.argmin), of_nothing=False),
    reduction("argmax", over_several_axes(np.argmax), of_nothing=False),
    reduction("count_nonzero", count_nonzero_reference),
    scan("cumsum", CUMSUM, 4, scale=on_magnitudes(CUMSUM)),
    scan("cumprod", CUMPROD, 2, centre=1.0, scale=product_scale(CUMPROD)),
    scan("cummin", accumulated(np.minimum), zero_signs=False),
    scan("cummax", accumulated(np.maximum), zero_signs=False),
    Record(
        "linear_recurrence",
        recurrence_reference,
        recurrence_samples,
        recurrence_edges,
        ((Call(M23, M4), ValueError, "broadcast"), (Call(np.array(1.0), 1.0), ValueError, "axis")),
        ulps=8,
        scale=on_magnitudes(recurrence_reference),
    ),
]
