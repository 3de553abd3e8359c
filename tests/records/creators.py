"""Records of operations that create arrays."""

import numpy as np

from tests.records.record import INF, M4, NAN, Call, Record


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
