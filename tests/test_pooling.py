"""Pooling at special values, and with rows or windows that are hard to stage."""

import numpy as np
import pytest

from precast import runtime as rt
from precast.runtime import nn
from tests.records import layer_references as reference
from tests.records.record import INF, NAN
from tests.support import PRECISIONS, assert_matches, drawn, place, rounded


def test_a_long_average_does_not_drift(context):
    assert float(nn.avg_pool(rt.full((1, 1, 300_001), 0.1, "f"), 300_000)) == np.float32(0.1)


def test_pooling_with_nan_and_minus_infinity(context, dtype):
    def plane(rows):
        return rt.asarray([[rows]], dtype)

    assert np.isnan(float(nn.max_pool(plane([[4, NAN], [9, 1]]), 2)))
    lowest = plane([[-INF] * 4] * 2)
    assert_matches(nn.max_pool(lowest, 2), [[[[-INF, -INF]]]], dtype)
    found = nn.max_pool_backward(plane([[2, 3]]), lowest, 2)
    assert_matches(found, [[[[2.0, 0, 3, 0], [0, 0, 0, 0]]]], dtype)
    negative = [[-4.0, -3], [-2, -1]]
    assert_matches(nn.max_pool(plane(negative), 2, 2, 1), [[negative]], dtype)


def test_pooling_rows_too_long_to_stage(context):
    x, dy = drawn(np.float64, (1, 2, 4, 9000), (1, 2, 2, 4500))
    for name, arguments in [
        ("max_pool", [x]),
        ("max_pool_backward", [dy, x]),
        ("avg_pool_backward", [dy, x.shape]),
    ]:
        found = getattr(nn, name)(*arguments, 3, 2, 1).numpy()
        np.testing.assert_allclose(found, getattr(reference, name)(*arguments, 3, 2, 1), 0, 1e-14)


@pytest.mark.parametrize("dtype", [PRECISIONS["f"], PRECISIONS["h"]], ids="fh")
def test_the_gradient_of_overlapping_maxima_is_staged(sim, dtype, planned):
    """With a stride of 1, a whole band's gradients and winners would not fit."""
    shape = (sim.device.multiprocessors, 24, 77, 37)
    x, dy = (np.random.default_rng(seed).integers(-9, 9, shape).astype(float) for seed in (0, 1))
    found = nn.max_pool_backward(rt.asarray(dy, dtype), rt.asarray(x, dtype), 3, 1, 1)
    assert planned["route_to_winners"]["bands"].staged_bytes
    expected = reference.max_pool_backward(dy[-1:], x[-1:], 3, 1, 1)
    assert_matches(found[-1:], expected, dtype, zero_signs=False)


@pytest.mark.parametrize(
    ("shape", "window", "stride", "padding"),
    [
        ((3, 5, 77, 37), 3, 1, 1),
        ((3, 5, 113, 112), 3, 2, 1),
        ((2, 3, 40, 301), 2, 2, 0),
        ((2, 3, 45, 130), (2, 5), (4, 2), (1, 3)),
        ((1, 2, 9, 2100), 3, 2, 1),
        ((1, 1, 4, 9001), 3, 2, 1),
        ((2, 2, 9001), 4, 3, 2),
        ((9, 4, 30, 21), (30, 21), (30, 21), 0),
        ((1, 2, 31, 9, 12), (3, 2, 3), (2, 1, 2), 1),
    ],
)
def test_gradients_across_bands(context, dtype, shape, window, stride, padding):
    """Whole numbers give ties, and sums that are exact in any order."""
    rng, settings = np.random.default_rng(0), (window, stride, padding)
    x, before = rng.integers(-9, 9, (2, *shape)).astype(float)
    dy = rng.integers(-9, 9, reference.max_pool(x, *settings).shape).astype(float)
    expected = reference.max_pool_backward(dy, x, *settings)
    for layout in ("plain", "misaligned"):
        *given, out = (place(rounded(one, dtype), layout) for one in (dy, x, before))
        nn.max_pool_backward(*given, *settings, out=out, accumulate=True)
        assert_matches(out, before + expected, dtype, zero_signs=False)
        nn.max_pool_backward(*given, *settings, out=out)
        assert_matches(out, expected, dtype, zero_signs=False)
        means, sizes = (reference.avg_pool_backward(one, shape, *settings) for one in (dy, abs(dy)))
        found = nn.avg_pool_backward(given[0], shape, *settings)
        assert_matches(found, means, dtype, 4, sizes, zero_signs=False)
