"""Convolutions on each route: large sizes, kept digits and gradients that repeat."""

import numpy as np
import pytest

from precast import runtime as rt
from precast.runtime import nn
from tests.records import layer_references as reference
from tests.support import (
    assert_matches,
    drawn,
    place,
    rounded,
)


def test_a_large_batch(context, impl):
    count = 65537
    x = np.broadcast_to(np.arange(count, dtype="f")[:, None, None, None], (count, 1, 3, 3))
    y = nn.conv(x, np.ones((1, 1, 3, 3), "f"), impl=impl)
    np.testing.assert_array_equal(y.numpy().ravel(), 9 * np.arange(count))


def test_convolutions_keep_float32(context, impl):
    x, identity = rt.full((1, 128, 8, 16), 1 + 2**-12, "f"), rt.eye(128, dtype="f")[..., None, None]
    one_hot = rt.eye(128, dtype="f").reshape(x.shape)
    for found in (
        nn.conv(x, identity, impl=impl),
        nn.conv_backward_data(x, identity, x.shape, impl=impl),
        nn.conv_backward_filter(one_hot, x, identity.shape, impl=impl),
    ):
        assert (found.numpy() == 1.000244140625).all()


def test_many_taps_on_few_positions_are_summed_in_parts(context, dtype, planned):
    rng = np.random.default_rng(0)
    x, w, bias = (rng.integers(-1, 2, one) for one in ((1, 300, 4, 5), (7, 300, 3, 2), 7))
    found = nn.conv(*(rt.asarray(one, dtype) for one in (x, w, bias)), impl="kernel")
    assert "finish_convolution" in planned
    assert_matches(found, reference.conv(x, w, bias), dtype, zero_signs=False)


@pytest.mark.on_gpu
@pytest.mark.parametrize("route", ["kernel", "library"])
def test_gradients_repeat(context, dtype, route):
    dy, x = (rt.asarray(one, dtype) for one in drawn(dtype, (32, 16, 30, 30), (32, 8, 30, 30)))

    def gradients():
        dw = nn.conv_backward_filter(dy, x, (16, 8, 3, 3), padding=1, impl=route)
        dx = nn.conv_backward_data(dy, dw / 64, x.shape, padding=1, impl=route)
        pooled = nn.max_pool_backward(dx, x, 3, 1, 1, impl=route)
        return b"".join(one.numpy().tobytes() for one in (dw, dx, pooled))

    assert len({gradients() for _ in range(50)}) == 1


@pytest.mark.on_gpu
@pytest.mark.parametrize(
    ("x_shape", "w_shape", "settings"),
    [
        ((33, 90, 27, 29), (30, 90, 1, 1), {}),
        ((40, 3, 50, 51), (30, 3, 3, 3), {"padding": 1}),
        ((40, 16, 30, 31), (16, 16, 3, 3), {"padding": 1}),
        ((9, 40, 30, 31), (50, 40, 3, 2), {"padding": 1}),
        ((9, 40, 30, 31), (48, 40, 3, 2), {"padding": 1}),
        ((9, 40, 30, 31), (48, 40, 3, 2), {"padding": ((0, 1), (2, 0))}),
        ((9, 40, 30, 31), (40, 1, 3, 3), {"groups": 40}),
    ],
)
def test_the_default_routes_of_large_convolutions(context, dtype, x_shape, w_shape, settings):
    """Few cells are not 0, so that every sum is exact in each precision."""
    rng = np.random.default_rng(0)

    def few(shape, share):
        return rng.choice([-1.0, 0.0, 1.0], shape, p=[share, 1 - 2 * share, share])

    x, w, bias = few(x_shape, 0.02), few(w_shape, 0.3), few(w_shape[0], 0.3)
    y = reference.conv(x, w, bias, activation="relu", **settings)
    dy = few(y.shape, 0.02)
    for layout in ("plain", "spread", "channels last"):
        given = [place(rounded(one, dtype), layout) for one in (x, w, bias, dy)]
        assert_matches(
            nn.conv(*given[:3], activation="relu", **settings), y, dtype, zero_signs=False
        )
        for name, other, shape in [("data", 1, x_shape), ("filter", 0, w_shape)]:
            name, out = f"conv_backward_{name}", place(np.ones(shape, dtype), layout)
            getattr(nn, name)(given[3], given[other], shape, **settings, out=out, accumulate=True)
            expected = getattr(reference, name)(dy, (x, w)[other], shape, **settings)
            assert_matches(out, expected + 1, dtype, zero_signs=False)
