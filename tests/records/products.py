"""Records of the products."""

import numpy as np

from tests.records.record import COMPLEX, INF, M4, M23, NAN, Call, Record, on_magnitudes, sparse


def in_long_double(function):
    def reference(*arguments, **options):
        def widened(value):
            return np.array(value, np.longdouble) if isinstance(value, np.ndarray) else value

        return np.asarray(Call(*arguments, **options).map(widened).to(function), np.float64)

    return reference


def product(name, function, calls, edges, *errors):
    reference = in_long_double(function)
    return Record(
        name,
        reference,
        lambda rng: calls(lambda *shape: rng.normal(size=shape)),
        lambda dtype: edges,
        errors,
        ulps=8,
        scale=on_magnitudes(reference),
        zero_signs=False,
        has_impls=True,
    )


def matmul_calls(draw):
    sizes = [(5, 7, 3), (33, 20, 130), (140, 9, 17), (12, 700, 10), (1, 1, 1), (16, 64, 32)]
    return [
        *(Call(draw(m, k), draw(k, n)) for m, k, n in sizes),
        Call(draw(9, 4), draw(4, 6), 0.75),
        Call(sparse(draw(40, 30)), draw(30, 5)),
        Call(draw(70, 300), draw(300)),
        Call(draw(300), draw(300, 70), alpha=-2.0),
        Call(draw(9000), draw(9000)),
        Call(draw(50, 3), draw(3, 1)),
        Call(draw(6, 1), draw(1, 5)),
        Call(draw(3, 5, 4), draw(3, 4, 6)),
        Call(draw(2, 1, 5, 4), draw(3, 4, 2)),
        Call(draw(2, 3, 5, 4), draw(4, 6)),
        Call(draw(7, 1, 4), draw(4, 6)),
        Call(draw(3, 5, 4), draw(4)),
        Call(draw(4), draw(3, 4, 5)),
        Call(sparse(draw(60, 90)), draw(90), 0.5),
        Call(sparse(draw(50, 40), 0.03), draw(40, 1)),
        Call(sparse(draw(9, 400), 0.9), draw(400, 70)),
        Call(draw(6, 30), sparse(draw(30, 40)), 1.5),
        Call(draw(30), sparse(draw(30, 40))),
    ]


def gram_calls(draw):
    shapes = [(9, 4), (300, 21), (50, 70), (20, 100), (1, 1), (3, 128), (11, 270), (900, 2)]
    return [
        *(Call(draw(*shape)) for shape in shapes),
        Call(draw(20, 40), 0.25),
        Call(sparse(draw(300, 9))),
        Call(sparse(draw(20, 70), 0.6), -2.0),
    ]


def mmchain_calls(draw):
    shapes = [(9, 4), (700, 21), (300, 16), (40, 100), (1, 1), (7, 1030), (3, 4100), (5000, 2)]
    return [
        *(Call(draw(m, n) / 4, draw(n) / 4, draw(m)) for m, n in shapes),
        Call(draw(50, 33), draw(33)),
        Call(draw(50, 8), draw(8, 1), draw(50, 1)),
        Call(draw(50, 8), draw(8, 3), draw(50)),
        Call(sparse(draw(80, 30)), draw(30), draw(80)),
        Call(sparse(draw(30, 80)), draw(80, 2)),
    ]


def mmchain_reference(x, v, w=1):
    return x.T @ ((x @ v).T * np.ravel(w)).T


SPECIAL = np.array([[1.0, INF, 2.0], [NAN, 1.0, 3.0], [-1.0, 0.5, 0.0], [2.0, 1.0, -INF]])
FINITE = np.array([[1.0, 0.0], [-2.0, 0.0], [3.0, 1.0]])
NOTHING = sparse(M23, 0)

PRODUCTS = [
    product(
        "matmul",
        lambda a, b, alpha=1: alpha * (a @ b),
        matmul_calls,
        [
            Call(SPECIAL, FINITE),
            Call(SPECIAL, FINITE, 0.0),
            Call(SPECIAL, FINITE[:, 0]),
            Call(np.ones((2, 0)), np.ones((0, 3))),
            Call(np.ones((0, 2)), M23),
            Call(np.ones((0, 3, 2)), M23),
            Call(np.ones(0), np.ones(0)),
            Call(NOTHING, FINITE),
            Call(FINITE, NOTHING),
            Call(sparse(np.ones((2, 0))), np.ones((0, 3))),
            Call(sparse(np.ones((0, 3))), FINITE),
            Call(sparse(M23, 1), np.ones((3, 0))),
        ],
        (Call(M23, M23), ValueError, "do not fit"),
        (Call(M23, 2.0), ValueError, "must each have an axis"),
        (Call(np.ones((2, 3, 2)), np.ones((3, 2, 3))), ValueError, "broadcast"),
        (Call(sparse(M23), np.ones((2, 3, 2))), ValueError, "stack"),
        (Call(M23, M23.T, M4), ValueError, "alpha"),
        (Call(M23, M23.T, impl="fast"), ValueError, "impl"),
        (Call(M23, M23.T, accumulate=True), ValueError, "needs an out"),
        (Call(M23, COMPLEX), TypeError, "complex"),
    ),
    product(
        "dot",
        np.dot,
        lambda draw: [
            Call(draw(5, 7), draw(7, 3)),
            Call(draw(2, 3, 4), draw(5, 4, 2)),
            Call(draw(300), draw(300)),
            Call(draw(3, 4), draw(2, 4, 5)),
            Call(draw(4), draw(2, 4, 5)),
            Call(sparse(draw(9, 8)), draw(8)),
            Call(draw(3, 4), 2.5),
        ],
        [Call(SPECIAL, FINITE), Call(np.ones((2, 0)), np.ones((0, 3)))],
        (Call(M23, M4), ValueError, "do not fit"),
    ),
    product(
        "gram",
        lambda x, alpha=1: alpha * (x.T @ x),
        gram_calls,
        [Call(SPECIAL), Call(np.ones((0, 3))), Call(np.ones((3, 0))), Call(NOTHING)],
        (Call(M4), ValueError, "must be a matrix"),
    ),
    product(
        "mmchain",
        mmchain_reference,
        mmchain_calls,
        [
            Call(FINITE, np.array([INF, 1.0])),
            Call(FINITE, np.array([2.0, 1.0]), np.array([1.0, NAN, 0.0])),
            Call(np.ones((0, 4)), M4),
            Call(np.ones((3, 0)), np.ones(0)),
            Call(NOTHING, np.ones(3)),
        ],
        (Call(M4, M4), ValueError, "must be a matrix"),
        (Call(M23, M4), ValueError, "v of shape"),
        (Call(M23, np.ones(3), M4), ValueError, "w of shape"),
        (Call(M23, sparse(M23.T)), TypeError, "dense"),
    ),
    Record(
        "to_dense",
        np.asarray,
        lambda rng: [
            Call(sparse(rng.normal(size=shape), density))
            for shape in [(9, 4), (130, 37), (1, 3000), (3000, 1)]
            for density in (0.03, 0.9)
        ],
        lambda dtype: [Call(sparse(SPECIAL, 1)), Call(NOTHING), Call(sparse(np.ones((0, 3))))],
        ((Call(M23), TypeError, "CsrMatrix"),),
        zero_signs=False,
    ),
]
