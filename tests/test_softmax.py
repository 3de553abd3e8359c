"""Softmax and cross entropy, with their gradients and at extreme values."""

import numpy as np
import pytest
from scipy import special

from precast import runtime as rt
from precast.runtime import nn
from tests.records import layer_references as reference
from tests.records.record import INF
from tests.support import (
    LAYOUTS,
    assert_matches,
    drawn,
    place,
    rounded,
)


def test_cross_entropy(context, dtype):
    for turn, shape in enumerate([(7, 10), (3, 4, 5), (2, 3, 2, 4), (2, 33001), (4200, 3)]):
        (logits,) = drawn(dtype, shape, seed=turn)
        labels = np.random.default_rng(turn).integers(shape[1], size=(shape[0], *shape[2:]))
        labels.flat[0] = ignored = (-100, 1)[turn % 2]
        given = place(labels.astype(("i4", "i8")[turn % 2]), LAYOUTS[turn - 1])
        loss, gradient = nn.cross_entropy(
            place(rounded(logits, dtype), LAYOUTS[turn]), given, ignored
        )
        assert_matches(loss, reference.cross_entropy(logits, labels, ignored), dtype, 8)
        shares = ((labels != ignored) / (labels != ignored).sum())[:, None]
        own = reference.by_channel(np.arange(shape[1]), logits) == labels[:, None]
        chances = special.softmax(logits, 1)
        assert_matches(
            gradient, (chances - own) * shares, dtype, 16, (chances + own) * shares, False
        )


def test_cross_entropy_at_its_edges(context):
    logits, labels = drawn(np.float64, (4, 3))[0], np.array([2, -100, 0, 1])
    slopes = reference.slopes(lambda x: reference.cross_entropy(x, labels), logits)
    np.testing.assert_allclose(nn.cross_entropy(logits, labels)[1].numpy(), slopes, atol=1e-9)
    loss, gradient = nn.cross_entropy(logits, [-100] * 4)
    assert np.isnan(float(loss))
    assert not gradient.numpy().any()
    assert np.isnan(float(nn.cross_entropy(logits[:0], labels[:0])[0]))
    assert float(nn.cross_entropy([[0.0, 2000.0, -INF]], [0])[0]) == 2000
    for label in (3, -1):
        loss = nn.cross_entropy(logits, [0, label, 0, 0])[0]
        with pytest.raises(IndexError, match=f"cross_entropy: index {label} .* size 3"):
            float(loss)
    with pytest.raises(TypeError, match="labels must be integers"):
        nn.cross_entropy(logits, np.zeros(4))
    with pytest.raises(ValueError, match=r"labels has shape \(3,\).*logits of shape \(4, 3\)"):
        nn.cross_entropy(logits, labels[:3])


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax_gradients_by_finite_differences(context, name):
    dy, x = drawn(np.float64, (2, 4, 3), (2, 4, 3))
    found = getattr(nn, f"{name}_backward")(dy, getattr(nn, name)(x, 1), 1)
    expected = reference.slopes(lambda x: (dy * getattr(special, name)(x, 1)).sum(), x)
    np.testing.assert_allclose(found.numpy(), expected, atol=1e-9)


@pytest.mark.parametrize("length", [9, 17, 33, 69, 130, 255])
def test_many_short_lines_that_are_not_whole_packets(context, dtype, length):
    """Enough of them that a thread holds many cells, and the last block is not full."""
    lines = 256 * context.device.multiprocessors + 3
    x, dy = drawn(dtype, *[(lines, length)] * 2)
    x[1, 1:] = -INF
    chances = special.softmax(x, 1)
    y = rt.asarray(x, dtype)
    assert_matches(nn.softmax(y, out=y), chances, dtype, 16)
    kept = y.numpy().astype(float)
    terms = (dy * kept).sum(1, keepdims=True), abs(dy * kept).sum(1, keepdims=True)
    found = nn.softmax_backward(rt.asarray(dy, dtype), y)
    assert_matches(found, kept * (dy - terms[0]), dtype, 8, kept * (abs(dy) + terms[1]), False)
    labels = np.arange(lines) % length * (np.arange(lines) != 1)
    loss, gradient = nn.cross_entropy(rt.asarray(x, dtype), labels)
    own = np.arange(length) == labels[:, None]
    assert_matches(loss, reference.cross_entropy(x, labels), dtype, 8)
    assert_matches(gradient, (chances - own) / lines, dtype, 16, (chances + own) / lines, False)


def test_a_large_offset_costs_softmax_no_digits(context):
    np.testing.assert_allclose(nn.log_softmax([1e9, 1e9]).numpy(), -np.log(2), 1e-15)


def test_softmax_keeps_its_digits_down_to_subnormal_numbers(context):
    gaps = np.concatenate([-np.geomspace(1e-9, 760, 2000), [-1e300, -INF]])
    found = nn.softmax(np.stack([np.zeros_like(gaps), gaps], 1)).numpy()[:, 1]
    np.testing.assert_allclose(found, np.exp(gaps) / (1 + np.exp(gaps)), 1e-15, 5e-324)


def test_a_long_softmax_with_masked_pieces_in_place(context, dtype):
    host = np.full((3, 40000), -INF)
    host[0, [5, -1]], host[1, 20000] = 5, -3
    x = rt.asarray(host, dtype)
    assert nn.softmax(x, out=x) is x
    with np.errstate(invalid="ignore"):
        assert_matches(x, special.softmax(host, 1), dtype)
