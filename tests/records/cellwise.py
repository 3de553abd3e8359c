"""Records of cellwise operations."""

import itertools

import numpy as np
from scipy import special

from tests.records.record import COMPLEX, INF, M4, M23, Call, Record, on_magnitudes, specials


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
