"""The counter-based generator."""

import numpy as np
import pytest
from scipy import stats

from precast import runtime as rt


def test_the_bits_are_philox(context):
    """The words are Random123's known answer for a zero key and counter."""
    rng = rt.random.default_rng(0)
    rng._state[...] = 0
    words = (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)
    assert rng.uniform(size=4, dtype="f").numpy().tolist() == [(w >> 8) / 2**24 for w in words]


def test_a_seed_fixes_the_stream_and_each_draw_is_new(context):
    def draws(seed):
        rng = rt.random.default_rng(seed)
        return [rng.uniform(size=9).numpy().tobytes() for _ in range(3)]

    assert draws(7) == draws(7)
    assert len({*draws(7), *draws(8), *draws(None), *draws(None)}) == 12


@pytest.mark.parametrize("precision", ["d", "f"])
def test_distributions(context, precision):
    rng = rt.random.default_rng(3)
    uniform, normal = rng.uniform(-2, 3, 20001, precision), rng.normal(5, 2, 20001, precision)
    assert stats.kstest(uniform.numpy(), stats.uniform(-2, 5).cdf).pvalue > 0.001
    assert stats.kstest(normal.numpy(), stats.norm(5, 2).cdf).pvalue > 0.001
    assert abs(np.corrcoef(normal.numpy()[1:], normal.numpy()[:-1])[0, 1]) < 0.03


def test_16_bit_normals_are_rounded_float32_ones(context):
    wide = rt.random.default_rng(1).normal(size=999, dtype="f")
    for suffix in "hb":
        narrow = rt.random.default_rng(1).normal(size=999, dtype=suffix)
        np.testing.assert_array_equal(narrow.numpy(), wide.astype(suffix).numpy())


def test_uniform_stays_within_its_bounds(context, dtype):
    assert float(rt.random.default_rng(4).uniform(0.1, 0.1015, 20000, dtype).min()) >= 0.1
    values = rt.random.default_rng(4).uniform(1, 2, 20000, dtype)
    assert values.dtype == dtype
    assert 1 <= float(values.min()) < 1.01 < 1.99 < float(values.max()) < 2


@pytest.mark.parametrize("held", ["int32", "int64"])
def test_integers(context, held):
    rng = rt.random.default_rng(5)
    values, counts = np.unique(rng.integers(-3, 4, 7000, held).numpy(), return_counts=True)
    assert values.tolist() == list(range(-3, 4))
    assert stats.chisquare(counts).pvalue > 0.001
    info = np.iinfo(held)
    widest = rng.integers(info.min, info.max, 1000, held, endpoint=True).numpy()
    assert widest.min() < info.min * 0.9 < info.max * 0.9 < widest.max()


def upper_halves():
    """With 2^64 choices, a draw is the upper half of a block of Philox."""
    drawn = rt.random.default_rng(6).integers(-(2**63), 2**63, 501).numpy()
    return [one + 2**63 for one in drawn.tolist()]


@pytest.mark.parametrize("choices", [2**32, 3 * 2**61])
def test_many_choices_scale_a_fraction_of_128_bits(context, choices):
    least = np.array([half * choices >> 64 for half in upper_halves()])
    carries = rt.random.default_rng(6).integers(choices, size=501).numpy() - least
    assert set(carries.tolist()) == ({0, 1} if choices > 2**60 else {0})


@pytest.mark.parametrize("choices", [1, 1000, 2**31 - 1, 2**32 - 1])
def test_fewer_choices_scale_each_half_of_a_block(context, choices):
    found = rt.random.default_rng(6).integers(choices, size=1003).numpy()
    assert found[1::2].tolist() == [half * choices >> 64 for half in upper_halves()]
    assert (found[:-1:2] == found[1::2]).mean() <= 2 / choices + 0.01
    if choices < 2**31:
        narrow = rt.random.default_rng(6).integers(choices, size=1003, dtype="int32")
        np.testing.assert_array_equal(narrow.numpy(), found)


@pytest.mark.gpu
def test_every_device_gives_the_same_stream(suffix):
    def draws(device):
        with rt.Context(device, suffix):
            rng = rt.random.default_rng(11)
            made = rng.uniform(-1, 5, 3001), rng.integers(10**12, size=3001), rng.normal(size=3001)
            return [one.numpy().astype(np.float64) for one in made]

    gpu, sim = draws("cuda:0"), draws("sim")
    np.testing.assert_array_equal(gpu[:2], sim[:2])
    rounding = {"d": 1e-14, "f": 1e-6, "h": 2**-10, "b": 2**-7}[suffix]
    np.testing.assert_allclose(gpu[2], sim[2], rtol=rounding, atol=rounding)


@pytest.mark.parametrize(
    ("method", "arguments", "error"),
    [
        ("uniform", (2, 1), ValueError),
        ("uniform", (0, np.inf), ValueError),
        ("uniform", (0, 1, 3, "int64"), TypeError),
        ("uniform", (-1e5, 0, 3, "h"), ValueError),
        ("normal", (0, -1), ValueError),
        ("integers", (3, 3), ValueError),
        ("integers", (0, 2**40, 3, "int32"), OverflowError),
    ],
)
def test_bad_arguments_leave_the_stream_where_it_was(sim, method, arguments, error):
    rng = rt.random.default_rng(1)
    with pytest.raises(error, match=method):
        getattr(rng, method)(*arguments)
    assert float(rng.uniform()) == float(rt.random.default_rng(1).uniform())
