"""The optimisers' updates, which change their arguments in place."""

import numpy as np
import pytest

from precast import runtime as rt
from precast.runtime import nn
from tests.support import (
    LAYOUTS,
    assert_matches,
    drawn,
    place,
    rounded,
    statistics_type,
)


def test_updates_in_each_precision(context, dtype):
    """Against float64, which is compared with PyTorch."""
    w, grad, m, v = drawn(dtype, *[(5, 7)] * 4)
    for update, states, numbers in [
        (nn.sgd_update, [m], (0.25, 0.5, True, 0.125)),
        (nn.adam_update, [m, abs(v)], (3, 0.25, (0.5, 0.999), 1e-3, 0.125)),
    ]:
        results = []
        for kind in (np.dtype(np.float64), dtype):
            kinds = [kind, kind, *[statistics_type(kind)] * len(states)]
            given = list(map(place, map(rounded, (w, grad, *states), kinds), LAYOUTS))
            assert update(*given, *numbers) is None
            results.append(given)
        for expected, found, kind in zip(*results, kinds, strict=True):
            assert_matches(found, expected.numpy(), kind, 8, 4)


def test_sgd_with_no_velocity(context, dtype):
    hosts = drawn(dtype, (5, 7), (5, 7))
    w, grad = (rt.asarray(one, dtype) for one in hosts)
    nn.sgd_update(w, grad, None, 0.25, weight_decay=0.125)
    assert_matches(w, hosts[0] - (hosts[1] + hosts[0] / 8) / 4, dtype, 8, 4)


def test_updates_take_a_wider_gradient_as_it_is(context):
    w, (m, v) = rt.ones(2, "h"), rt.zeros((2, 2), "f")
    nn.adam_update(w, rt.asarray([1e5, 1e-8], "f"), m, v, 1, 0.25)
    assert w.numpy().tolist() == [0.75, 0.875]


def test_updates_check_their_arguments(context):
    w, state = rt.ones(3), rt.zeros((3, 2))
    for update, arguments, error, words in [
        (nn.sgd_update, (np.ones(3), w, None, 0.1), TypeError, "w is changed in place"),
        (nn.sgd_update, (w, np.ones(4), None, 0.1), ValueError, r"grad has shape \(4,\).*\(3,\)"),
        (nn.sgd_update, (w, w, None, 0.1, 0.9), TypeError, "needs a velocity"),
        (nn.sgd_update, (w, w, w, 0.1, 0.9), ValueError, "w and velocity share memory"),
        (nn.sgd_update, (w, w, None, -1), ValueError, "lr"),
        (nn.sgd_update, (w, w, None, w), ValueError, "lr must be a number or 0-d"),
        (nn.adam_update, (w, w, *state.T, 0, 0.1), ValueError, "step"),
        (nn.adam_update, (w, w, *state.T, 1, 0.1, (0.9, 1)), ValueError, "betas"),
    ]:
        with pytest.raises(error, match=f"{update.__name__}.*{words}"):
            update(*arguments)
    assert w.numpy().tolist() == [1, 1, 1]
    w = rt.asarray([1.0, 2.0, 4.0])
    nn.sgd_update(w, w[::-1], None, 0.5)
    assert w.numpy().tolist() == [-1, 1, 3.5]
    nn.adam_update(w, np.ones(3), *state.T, 1, 0.5, eps=0)
    np.testing.assert_allclose(w.numpy(), [-1.5, 0.5, 3])
