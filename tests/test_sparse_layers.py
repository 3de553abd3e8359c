"""Gradients in a CSR pattern, and training that changes CSR weights in place."""

import pickle
import weakref

import numpy as np
import pytest

from precast import runtime as rt
from precast.runtime import nn
from tests.records import layer_references as reference
from tests.support import assert_matches, both_ways, host_matrix


def eighths(*shape):
    return np.random.default_rng(shape).integers(-4, 5, shape) / 8


@pytest.mark.parametrize("density", [0, 0.03, 0.3])
def test_gradients_have_the_pattern(context, dtype, impl, density):
    """The values are such that all sums are exact."""
    for x_shape, w_shape, settings in [
        ((5, 30), (21, 30), {}),
        ((3, 30, 5, 4), (21, 30, 1, 1), {"stride": (2, 1)}),
        ((2, 5, 6), (21, 5, 6), {"padding": 1}),
    ]:
        host, x = host_matrix(21, 30, density), eighths(*x_shape)
        if len(x_shape) == 2:
            dy = eighths(5, 21)
            dense = dy.T @ x
        else:
            dy = eighths(*reference.conv(x, np.ones(w_shape), **settings).shape)
            dense = reference.conv_backward_filter(dy, x, w_shape, **settings).reshape(host.shape)
        images = (rt.asarray(x, dtype), rt.to_csr(x.reshape(len(x), -1), dtype))
        for pattern, given in zip(both_ways(host, dtype), images, strict=True):

            def gradient(*, dy=dy, x=given, shapes=(x_shape, w_shape), how=settings, **options):
                if len(shapes[0]) == 2:
                    return nn.linear_backward_weight(rt.asarray(dy, dtype), x, **options)
                options |= how | {"x_shape": shapes[0]}
                return nn.conv_backward_filter(rt.asarray(dy, dtype), x, shapes[1], **options)

            found = gradient(pattern=pattern, impl=impl)
            assert found.indices.numpy().tolist() == pattern.indices.numpy().tolist()
            assert_matches(found.to_dense(), dense * (host != 0), dtype, zero_signs=False)
            assert gradient(pattern=pattern, out=found, accumulate=True, impl=impl) is found
            assert_matches(found.T.data, 2 * dense.T[host.T != 0], dtype, zero_signs=False)


@pytest.mark.parametrize("captured", [False, True])
@pytest.mark.parametrize("flipped", [False, True])
def test_training_follows_masked_dense_weights(context, captured, flipped):
    host, x = host_matrix(6, 9), eighths(4, 9)
    w, images = both_ways(host)[flipped], rt.asarray(x)
    velocity, whole_slice = pickle.loads(pickle.dumps(w * 0)), w.T[:, :]
    # Both ways are kept from here on, and must follow the updates.
    w.sum(0), w.sum(1)

    def step():
        y = nn.linear(images, w)
        dx = nn.linear_backward_data(y, w)
        nn.sgd_update(w, nn.linear_backward_weight(y, images, w), velocity, 0.1, 0.5)
        return dx

    run, expected, speed = rt.capture(step).replay if captured else step, host, 0
    for _ in range(3):
        np.testing.assert_allclose(run().numpy(), x @ expected.T @ expected, 1e-12, 1e-14)
        speed = 0.5 * speed + expected @ x.T @ x * (host != 0)
        expected = expected - 0.1 * speed
        np.testing.assert_allclose(
            w.sum(int(flipped)).numpy(), expected.sum(int(flipped)), 0, 1e-14
        )
    np.testing.assert_array_equal(whole_slice.toarray(), host.T)


def test_updates_leave_copies_alone_and_keep_no_other_pattern(context):
    host = host_matrix(6, 9)
    w, other = rt.to_csr(host), rt.to_csr(host)
    kept, pattern = w.astype(w.dtype), weakref.ref(other._stored.pattern)
    nn.sgd_update(other, w, None, 0.5)
    nn.sgd_update(w, other, None, 1)
    del other
    assert pattern() is None
    np.testing.assert_array_equal([kept.toarray(), w.toarray()], [host, host / 2])


def test_another_pattern_is_refused(context):
    host = host_matrix(6, 9)
    w, other = rt.to_csr(host), rt.to_csr(host[:, ::-1])
    with pytest.raises(ValueError, match="sgd_update: grad does not have the pattern of w"):
        nn.sgd_update(w, other, None, 0.1)
    with pytest.raises(TypeError, match="grad must be a CsrMatrix like w"):
        nn.sgd_update(w, host, None, 0.1)
    with pytest.raises(ValueError, match="out does not have the pattern"):
        nn.linear_backward_weight(np.ones((2, 6)), np.ones((2, 9)), w, out=other)
    np.testing.assert_array_equal(w.toarray(), host)
