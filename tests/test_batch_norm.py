"""Batch norm: its statistics, its gradients, and data that costs other libraries digits."""

import numpy as np
import pytest

from precast import runtime as rt
from precast.runtime import nn
from precast.runtime.planning.layers import interleaved
from tests.records import layer_references as reference
from tests.records.record import INF
from tests.support import (
    LAYOUTS,
    assert_matches,
    drawn,
    place,
    rounded,
    statistics_type,
)

# Channels that a few threads, a block and several blocks hold, side by side and in planes.
BATCHES = [
    (6, 4),
    (3, 2, 5),
    (4, 3, 4, 6),
    (2, 2, 3, 2, 3),
    (5, 2, 56, 120),
    (3, 2, 90000),
    (1100, 35),
    # So many pieces that their states meet in two levels.
    (20000, 17),
    # Planes that are not whole packets, in several pieces.
    (300, 2, 37, 9),
]


@pytest.mark.parametrize("training", [True, False])
def test_batch_norm(context, dtype, impl, training):
    wide = statistics_type(dtype)
    for turn, shape in enumerate(BATCHES):
        x, gamma, beta, mean, var = drawn(dtype, shape, *[shape[1]] * 4, seed=turn)
        layouts, var, axes = LAYOUTS[turn % 5 :] * 5, abs(var) + 0.5, reference.other_axes(x)
        given = [
            place(rounded(one, dtype), how)
            for one, how in zip((x, gamma, beta), layouts, strict=False)
        ]
        running = [place(rounded(one, wide), layouts[1]) for one in (mean, var)]
        y, saved = nn.batch_norm(*given, *running, training, 0.25, 1e-3, impl=impl)
        # NumPy adds down a long column one by one, which loses digits in float64.
        exact = x.astype(np.longdouble)
        used = (exact.mean(axes), exact.var(axes)) if training else (mean, var)
        expected = reference.batch_norm(x, gamma, beta, *used, 1e-3)
        assert_matches(y, expected, dtype, 16, 1 + abs(expected), zero_signs=False)
        assert_matches(saved.mean, used[0], wide, 8, 1)
        assert_matches(saved.inverse_std, (used[1] + 1e-3) ** -0.5, wide, 8)
        targets = (used[0], exact.var(axes, ddof=1)) if training else (mean, var)
        for found, before, target in zip(running, (mean, var), targets, strict=True):
            assert_matches(found, 0.75 * before + 0.25 * target, wide, 8, 1 + abs(before))


def test_batch_norm_gradients_in_each_precision(context, dtype, impl):
    """Against the kernel in float64, which the finite differences below check."""
    for turn, shape in enumerate(BATCHES):
        hosts = drawn(dtype, shape, shape, shape[1], seed=turn)
        results = []
        for kind, route in ((np.float64, "kernel"), (dtype, impl)):
            dy, x, gamma = (place(rounded(one, kind), LAYOUTS[turn % 5]) for one in hosts)
            saved = nn.batch_norm(x, gamma, None, None, None, True)[1]
            results.append(nn.batch_norm_backward(dy, x, gamma, saved, impl=route))
        sums = abs(hosts[0] * (1 + abs(hosts[1]))).sum(reference.other_axes(hosts[0]))
        for expected, found, scale in zip(*results, (10, sums, sums), strict=True):
            assert_matches(found, expected.numpy(), dtype, 16, scale, zero_signs=False)


@pytest.mark.parametrize("training", [True, False])
def test_batch_norm_gradients_by_finite_differences(context, training):
    dy, x, gamma, beta, mean = drawn(np.float64, (3, 2, 4), (3, 2, 4), 2, 2, 2)
    fixed = () if training else (mean, gamma**2)
    saved = nn.batch_norm(x, gamma, beta, rt.asarray(mean), rt.asarray(gamma**2), training)[1]
    outs = tuple(place(np.ones(one.shape), "spread") for one in (x, gamma, beta))
    found = nn.batch_norm_backward(dy, x, gamma, saved, out=outs, accumulate=True)
    for place_of, out in enumerate(outs):

        def loss(value, place_of=place_of):
            arguments = [x, gamma, beta]
            arguments[place_of] = value
            return (dy * reference.batch_norm(*arguments, *fixed)).sum()

        assert found[place_of] is out
        expected = reference.slopes(loss, (x, gamma, beta)[place_of])
        np.testing.assert_allclose(out.numpy() - 1, expected, atol=1e-8)


@pytest.mark.parametrize("training", [True, False])
def test_channels_that_take_turns_in_memory(context, device, dtype, training, planned, monkeypatch):
    """Some have a last packet that is not whole, or more channels than a block meets."""
    monkeypatch.setattr(interleaved, "LEAST_BYTES", 0)
    shapes = [(9401, 1, 7), (131, 35, 24), (4300, 1, 37)]
    if device != "sim":
        shapes = [(200_001, 1, 7), (41, 1995, 24), (17001, 1, 1031)]
    for shape in shapes:
        dy, x, gamma, mean = drawn(dtype, shape, shape, shape[-1], shape[-1])
        x, mean = (rounded(one + 9, dtype).astype(float) for one in (x, mean))
        views = [np.moveaxis(rt.asarray(one, dtype), -1, 1) for one in (dy, x)]
        wide, var = statistics_type(dtype), 1 + abs(gamma)
        weights, *running = (rt.asarray(one, wide) for one in (gamma, mean, var))
        planned.clear()
        y, saved = nn.batch_norm(views[1], weights, weights, *running, training, 1.0)
        found = nn.batch_norm_backward(*views, weights, saved)
        assert set(planned) == {"batch_norm_interleaved", "batch_norm_backward_interleaved"}

        # NumPy adds pairwise only along rows.
        dy, x = (one.reshape(-1, shape[-1]).T.copy() for one in (dy, x))
        mean, var = (x.mean(1), x.var(1)) if training else (mean, var)
        inverse = (var[:, None] + 1e-5) ** -0.5
        normal = (x - mean[:, None]) * inverse
        dgamma, dbeta = (dy * normal).sum(1), dy.sum(1)
        through_statistics = training * (dbeta[:, None] + normal * dgamma[:, None]) / x.shape[1]
        for result, expected in [(y, normal + 1), (found[0], (dy - through_statistics) * inverse)]:
            expected = np.moveaxis((expected.T * gamma).reshape(shape), -1, 1)
            assert_matches(result, expected, dtype, 16, 10 + abs(expected), zero_signs=False)
        assert_matches(running[0], mean, wide, 8, 10)
        assert_matches(saved.inverse_std, inverse[:, 0], wide, 8)
        for result, expected in zip(found[1:], (dgamma, dbeta), strict=True):
            assert_matches(result, expected, wide, 16, abs(dy).sum(1))


def test_batch_norm_keeps_16_bit_input_beside_float32_parameters(context):
    x, ones = rt.asarray(drawn(np.float16, (4, 3))[0], "h"), rt.ones(3, "f")
    y, saved = nn.batch_norm(x, ones, ones, None, None, True)
    types = [one.dtype for one in (y, *nn.batch_norm_backward(y, x, ones, saved))]
    assert types == [np.float16, np.float16, np.float32, np.float32]
    wide = rt.ones(3, "d")
    assert nn.batch_norm(x, np.ones(3), None, wide, wide, False)[0].dtype == np.float16


def test_batch_norm_keeps_float32_input_beside_float64_parameters(sim):
    x, ones = rt.ones((4, 1, 8), "f"), np.ones(1)
    assert nn.batch_norm(x, ones, 0 * ones, rt.zeros(1), rt.ones(1), False)[0].dtype == np.float32


def test_batch_norm_survives_cancellation(context):
    x = rt.asarray([[30001], [30002], [30003], [30004]], "f")
    y = nn.batch_norm(x, None, None, None, None, True)[0].numpy().ravel()
    np.testing.assert_allclose(y, [-1.341635, -0.447212, 0.447212, 1.341635], atol=1e-6)
    level = rt.full((70, 2, 500), 1000.1, "f")
    assert not nn.batch_norm(level, None, None, None, None, True)[0].numpy().any()


@pytest.mark.parametrize("spot", [0, 2048, -1])
def test_an_outlier_costs_batch_norm_no_digits(context, spot):
    (x,) = drawn(np.float32, (4, 1, 1024))
    x.flat[spot], ones = 1e6, np.ones(1)
    y, _ = nn.batch_norm(rt.asarray(x, "f"), None, None, None, None, True)
    np.testing.assert_allclose(y.numpy(), reference.batch_norm(x, ones, 0 * ones), 1e-6)
    x.flat[spot] = INF
    assert float(nn.batch_norm(x, None, None, None, None, True)[1].mean) == INF


def test_batch_norm_refuses_before_it_changes_anything(context):
    mean, var, x = rt.zeros(2), rt.ones(2), rt.ones((3, 2))
    for arguments, options, error, words in [
        ((rt.ones((1, 2, 1, 1)), var, mean, mean, var), {}, ValueError, "more than one value"),
        ((x, rt.ones(3), mean, mean, var), {}, ValueError, r"gamma has shape \(3,\).*x of shape"),
        ((x, var, mean, np.zeros(2), var), {}, TypeError, "running_mean is changed in place"),
        ((x, var, mean, mean, var.astype("h")), {}, TypeError, "float32 or float64"),
        ((x, var, mean, mean, None), {}, TypeError, "None only together"),
        ((x, var, mean, var, var), {}, ValueError, "share memory"),
        ((x, var, mean, mean, var), {"momentum": 2}, ValueError, "momentum"),
        ((x, var, mean, mean, var), {"out": rt.ones((2, 3))}, ValueError, "out has shape"),
    ]:
        with pytest.raises(error, match=f"batch_norm.*{words}"):
            nn.batch_norm(*arguments, True, **options)
    assert (mean.numpy().tolist(), var.numpy().tolist()) == ([0, 0], [1, 1])
