"""One record for each operation: a float64 reference, samples, edge cases and errors."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from scipy import special

from precast import runtime as rt

NAN, INF = np.nan, np.inf


class Call:
    """Arguments. The tests round floating NumPy arrays and Python floats to their precision."""

    def __init__(self, *arguments, **options):
        self.arguments, self.options = arguments, options

    def map(self, function):
        def each(value):
            return [each(one) for one in value] if isinstance(value, list) else function(value)

        options = {name: each(value) for name, value in self.options.items()}
        return Call(*map(each, self.arguments), **options)

    def to(self, function, **more):
        return function(*self.arguments, **self.options, **more)


@dataclass(frozen=True)
class Record:
    name: str
    reference: Callable
    samples: Callable  # (rng) -> calls
    edges: Callable  # (dtype) -> calls
    errors: tuple  # (call, exception, words that the message holds besides the name)
    ulps: int = 0  # of the arithmetic, besides one rounding to the precision; 0 is exact
    scale: Callable | None = None  # the size of what is added up, where terms can cancel
    zero_signs: bool = True
    takes_out: bool = True
    creates: bool = False

    @property
    def function(self):
        return getattr(rt, self.name)


def on_magnitudes(reference):
    def absolute(value):
        is_data = isinstance(value, float) or getattr(value, "dtype", None) == np.float64
        return abs(value) if is_data else value

    return lambda *arguments, **options: Call(*arguments, **options).map(absolute).to(reference)


def specials(dtype, extremes=True):
    info = ml_dtypes.finfo(dtype)
    values = [0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 20.0, INF]
    if extremes:
        values += [float(info.smallest_subnormal), float(info.tiny), float(info.max)]
    return np.array([NAN, *values, *(-value for value in values)])


M23, M4 = np.ones((2, 3)), np.ones(4)
COMPLEX = np.ones(3, complex)


# Cellwise operations


def unary(name, reference, ulps=0, low=-4.0, high=4.0):
    def samples(rng):
        return [Call(rng.uniform(low, high, shape)) for shape in [(), (5,), (37, 130), (3, 4, 8)]]

    def edges(dtype):
        return [Call(specials(dtype)), Call(np.ones((0, 3)))]

    return Record(name, reference, samples, edges, ((Call(COMPLEX), TypeError, "complex"),), ulps)


def broadcasting(name, reference, ulps=0, arity=2, low=-4.0, extremes=True, **settings):
    def samples(rng):
        def draw(shape):
            # Whole numbers among the fractions give ties and zeros.
            values = rng.uniform(low, 4.0, shape)
            return np.where(rng.random(shape) < 0.4, np.round(values), values)

        shapes = [
            [(37, 130), (37, 130), (37, 130)],
            [(33, 64), (64,), (33, 1)],
            [(33, 1), (33, 24), ()],
            [(5, 1, 7), (3, 1), (5, 3, 7)],
        ]
        calls = [Call(*map(draw, group[:arity])) for group in shapes]
        for position, number in itertools.product(range(arity), [0, 0.5, 1, 2, 20.0]):
            arguments = [draw((3, 5)) for _ in range(arity)]
            arguments[position] = number
            calls.append(Call(*arguments))
        return calls

    def edges(dtype):
        grid = np.meshgrid(*[specials(dtype, extremes)] * arity, sparse=True)
        return [Call(*grid), Call(np.ones((0, 1)), *[np.ones(3)] * (arity - 1))]

    errors = ((Call(*[M23] * (arity - 1), M4), ValueError, r"\(2, 3\).*\(4,\)"),)
    return Record(name, reference, samples, edges, errors, ulps, **settings)


def axpy_reference(alpha, x, y):
    return alpha * x + y


def round_samples(rng):
    # Multiples of 1/8 scale exactly, so their ties do not depend on the precision.
    values = rng.integers(-2000, 2000, (9, 31)) / 8
    return [Call(values), Call(values, 1), Call(values, decimals=2), Call(values, -1)]


CELLWISE = [
    broadcasting("add", np.add, 1),
    broadcasting("subtract", np.subtract, 1),
    broadcasting("multiply", np.multiply, 1),
    broadcasting("divide", np.divide, 1),
    broadcasting("power", np.power, 4, low=0.0),
    broadcasting("floor_divide", np.floor_divide, 1),
    broadcasting("remainder", np.remainder, 1),
    # Which zero wins between +0 and -0 differs between NumPy's own builds.
    broadcasting("minimum", np.minimum, zero_signs=False),
    broadcasting("maximum", np.maximum, zero_signs=False),
    broadcasting("clip", np.clip, arity=3, zero_signs=False),
    *(
        broadcasting(name, getattr(np, name))
        for name in ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
    ),
    *(
        broadcasting(f"logical_{how}", getattr(np, f"logical_{how}"))
        for how in ["and", "or", "xor"]
    ),
    broadcasting("where", np.where, arity=3),
    broadcasting("subtract_nonzero", lambda x, y: np.where(x != 0, x - y, 0.0), 1),
    broadcasting(
        "one_minus_multiply",
        lambda x, y: 1 - x * y,
        1,
        extremes=False,
        scale=lambda x, y: 1 + abs(x * y),
    ),
    Record(
        "axpy",
        axpy_reference,
        lambda rng: [
            Call(0.375, rng.normal(size=(37, 130)), rng.normal(size=130)),
            Call(np.array(-1.5), rng.normal(size=(9, 1)), rng.normal(size=(9, 16))),
        ],
        lambda dtype: [
            Call(alpha, *np.meshgrid(*[specials(dtype, False)] * 2)) for alpha in (0.0, 1.0, INF)
        ],
        ((Call(M4, M4, M4), ValueError, "alpha"), (Call(1.0, M23, M4), ValueError, "broadcast")),
        ulps=1,
        scale=on_magnitudes(axpy_reference),
    ),
    unary("negative", np.negative),
    unary("abs", np.abs),
    unary("sign", np.sign),
    unary("square", np.square, 1),
    unary("sqrt", np.sqrt, 1, low=0.0),
    unary("rsqrt", lambda x: 1 / np.sqrt(x), 2, low=0.0),
    unary("floor", np.floor),
    unary("ceil", np.ceil),
    unary("relu", lambda x: np.where(x <= 0, 0.0, x)),
    unary("logical_not", np.logical_not),
    unary("isnan", np.isnan),
    unary("log", np.log, 2, low=0.0),
    unary("log1p", np.log1p, 2, low=-1.0),
    unary("asin", np.arcsin, 3, -1.0, 1.0),
    unary("acos", np.arccos, 3, -1.0, 1.0),
    unary("atan", np.arctan, 3),
    unary("sigmoid", special.expit, 4),
    *(
        unary(name, getattr(np, name), 4)
        for name in ["exp", "expm1", "sin", "cos", "tan", "sinh", "cosh", "tanh"]
    ),
    Record(
        "round",
        np.round,
        round_samples,
        lambda dtype: [Call(specials(dtype)), Call(specials(dtype, False), 1)],
        ((Call(M4, 1.5), TypeError, "decimals"), (Call(M4, 400), ValueError, "limit")),
        ulps=1,
    ),
]


# Reductions and scans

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
    reduction("count_nonzero", count_nonzero_reference, centre=None),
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


# Operations that move cells


def mover(name, reference, calls, *errors, **settings):
    """`calls(draw)` lists calls on arrays from `draw(*shape)`: random, then special values."""

    def samples(rng):
        return calls(lambda *shape: rng.normal(size=shape))

    def edges(dtype):
        # Whether a sum of the largest values overflows depends on its order.
        values = specials(dtype, extremes="scale" not in settings)
        return calls(lambda *shape: np.resize(values, shape))

    return Record(name, reference, samples, edges, errors, **settings)


def copies(draw):
    return [Call(draw(*shape)) for shape in [(), (0, 4), (9,), (130, 67), (3, 40, 36), (700, 3)]]


def setitem_reference(x, key, value):
    x = x.copy()
    x[key] = value
    return x


def index_add_reference(out, indices, x, axis=0):
    out = out.astype(np.longdouble)
    np.add.at(out, (slice(None),) * (axis % out.ndim) + (indices,), x)
    return out.astype(np.float64)


def index_add_calls(draw):
    indices = np.random.default_rng(5).integers
    skewed = np.where(indices(0, 3, 2500), indices(-300, 300, 2500), 7)
    return [
        Call(draw(6, 5), indices(-6, 6, 9), draw(9, 5)),
        Call(draw(300, 3), skewed, draw(2500, 3)),
        Call(draw(70000), indices(0, 70000, 5000), draw(5000)),
        Call(draw(2, 5, 3), indices(0, 5, (4, 20)), draw(2, 4, 20, 3), axis=1),
        Call(draw(4, 3), indices(0, 4, 70), draw(3)),
        Call(draw(4), indices(0, 4, 70), 0.25),
        Call(draw(4, 3), indices(0, 4, 0), draw(0, 3)),
    ]


def bincount_calls(draw):
    indices = np.random.default_rng(6).integers
    return [
        Call(indices(0, 9, 3000), draw(3000)),
        Call(indices(0, 900, 50), weights=draw(50), minlength=1000),
        Call(indices(0, 9, 0), draw(0), minlength=2),
    ]


def bincount_reference(indices, weights, minlength=0):
    return np.bincount(indices, weights, minlength).astype(np.float64)


PICKS = np.array([3, -1, 0, 3, 2], np.int32)

MOVERS = [
    mover("copy", np.copy, copies, (Call(M4, order="Z"), ValueError, "order")),
    mover(
        "ascontiguousarray", np.copy, copies, (Call(COMPLEX), TypeError, "complex"), takes_out=False
    ),
    mover(
        "transpose",
        np.transpose,
        lambda draw: [*copies(draw), Call(draw(3, 4, 5), (1, -1, 0))],
        (Call(M23, (0,)), ValueError, "each axis"),
        takes_out=False,
    ),
    mover(
        "reshape",
        np.reshape,
        lambda draw: [
            Call(draw(6, 20), shape, order=order)
            for shape in [-1, (3, 2, 20), (4, -1, 5), (1, 120, 1)]
            for order in "CF"
        ],
        (Call(M23, (4, -1)), ValueError, "does not fit"),
        (Call(M23, (-1, -1)), ValueError, "does not fit"),
        takes_out=False,
    ),
    mover(
        "concatenate",
        np.concatenate,
        lambda draw: [
            Call([draw(3, 8), draw(0, 8), draw(5, 8)]),
            Call([draw(70, 33), draw(70, 1), draw(70, 64)], axis=-1),
            Call([draw(2, 3), draw(4)], axis=None),
        ],
        (Call([M23, np.ones((2, 4))]), ValueError, r"arrays\[1\]"),
        (Call([]), ValueError, "empty"),
    ),
    mover(
        "getitem",
        lambda x, key: x[key],
        lambda draw: [
            Call(draw(5, 6, 7), key)
            for key in [
                2,
                np.s_[1:4, ::-2],
                np.s_[..., None, 3],
                np.s_[9:],
                np.s_[1, :, PICKS],
                PICKS,
            ]
        ],
        (Call(M23, 2), IndexError, "index 2"),
        (Call(M23, (0, 0, 0)), IndexError, "too many"),
        (Call(M23, 1.0), IndexError, "no index"),
        takes_out=False,
    ),
    mover(
        "setitem",
        setitem_reference,
        lambda draw: [
            Call(draw(5, 16), np.s_[1:4], draw(3, 16)),
            Call(draw(5, 16), np.s_[::-1, 3:9], draw(1, 1, 6)),
            Call(draw(5, 16), np.s_[:, 2], -0.5),
        ],
        (Call(M23, 0, M4), ValueError, "does not fit"),
        takes_out=False,
    ),
    mover(
        "take",
        lambda x, indices, axis=0: np.take(x, indices, axis),
        lambda draw: [
            Call(draw(4, 64), PICKS),
            Call(draw(4, 7), PICKS.astype(np.int64)),
            Call(draw(3, 4, 8), np.resize(PICKS, (2, 700)), axis=1),
            Call(draw(30, 4), np.resize(PICKS, 64), axis=-1),
            Call(draw(3, 4), PICKS, axis=None),
            Call(draw(4, 3), PICKS[:0]),
        ],
        (Call(M23, M4), TypeError, "indices"),
        (Call(M23, [2]), IndexError, "index 2"),
        (Call(np.ones((0, 3)), PICKS), IndexError, "size 0"),
    ),
    mover(
        "index_add",
        index_add_reference,
        index_add_calls,
        (Call(M23, PICKS[:2], M4), ValueError, "does not fit"),
        (Call(M23, [0, 2], 1.0), IndexError, "index 2"),
        takes_out=False,
        ulps=4,
        scale=on_magnitudes(index_add_reference),
    ),
    mover(
        "bincount",
        bincount_reference,
        bincount_calls,
        (Call(PICKS, np.ones(5)), ValueError, "negative"),
        (Call(PICKS, M4), ValueError, "weights"),
        takes_out=False,
        ulps=4,
        scale=on_magnitudes(bincount_reference),
    ),
]


# Creation


def creator(name, reference, samples, edges, *errors, ulps=0):
    def float64(*arguments, **options):
        return reference(*arguments, **options, dtype=np.float64)

    return Record(
        name,
        float64,
        lambda rng: samples,
        lambda dtype: edges,
        errors,
        ulps,
        takes_out=False,
        creates=True,
    )


SHAPES, NO_CELLS = [Call(5), Call((37, 130))], [Call(()), Call((0, 3))]
BAD_SHAPES = ((Call((2, -1)), ValueError, "negative"), (Call(2.5), TypeError, "shape"))

CREATORS = [
    creator("zeros", np.zeros, SHAPES, NO_CELLS, *BAD_SHAPES),
    creator("ones", np.ones, SHAPES, NO_CELLS, *BAD_SHAPES),
    creator(
        "full",
        np.full,
        [Call((37, 130), 0.3), Call((3, 4), np.arange(4.0))],
        [Call(3, value) for value in (NAN, -INF, -0.0)],
        (Call(3, M4), ValueError, "does not fit"),
    ),
    creator(
        "eye",
        np.eye,
        [Call(5), Call(3, 70, 4), Call(70, 3, k=-68)],
        [Call(0), Call(3, k=3), Call(3, k=-5)],
        (Call(-1), ValueError, "negative"),
    ),
    creator(
        "arange",
        np.arange,
        [Call(5000), Call(3, 90, 7), Call(1.0, -2.0, -0.125)],
        [Call(0), Call(5, 2)],
        (Call(0, 5, 0), ValueError, "steps of 0"),
        (Call(0, INF), ValueError, "cannot count"),
    ),
]

RECORDS = {record.name: record for record in [*CELLWISE, *LINES, *MOVERS, *CREATORS]}
