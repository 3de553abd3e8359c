"""The kernels for int32 and int64, on values that no float could tell apart."""

import numpy as np
import pytest

from precast import runtime as rt
from precast.runtime.planning.copies import LEAST_FILLED_BYTES
from tests.support import LAYOUTS, assert_matches, place

pytestmark = pytest.mark.parametrize("kind", [np.int32, np.int64])


def large(kind, *shape, seed=0):
    least = np.iinfo(kind).max // 2 - 3
    return np.random.default_rng(seed).integers(least, least + 3, shape, kind)


def test_comparisons_and_where(context, kind):
    x, y = large(kind, 5, 37), large(kind, 5, 37, seed=1)
    for name in ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"):
        mask, expected = getattr(rt, name)(place(x), place(y)), getattr(np, name)(x, y)
        np.testing.assert_array_equal(mask.numpy(), expected)
        assert_matches(rt.where(mask, place(x), place(y)), np.where(expected, x, y), kind)


def test_movement(context, kind):
    x, rows = large(kind, 70, 45), np.array([69, 0, 3, 3])
    for layout in LAYOUTS:
        assert_matches(place(x, layout).T.copy(order="C"), x.T, kind)
        assert_matches(rt.take(place(x, layout), rows, 0), x[rows], kind)
    cells = LEAST_FILLED_BYTES // x.itemsize + 3
    assert_matches(rt.full(cells, int(x[0, 0]), kind), np.full(cells, x[0, 0]), kind)


@pytest.mark.parametrize(("entries", "columns"), [(300, 5), (5000, 1), (5000, 37)])
def test_index_add(context, kind, entries, columns):
    rng, expected = np.random.default_rng(0), large(kind, 60, columns)
    rows, x = rng.integers(60, size=entries), rng.integers(-9, 9, (entries, columns), kind)
    out = place(expected)
    rt.index_add(out, rows, place(x))
    np.add.at(expected, rows, x)
    assert_matches(out, expected, kind)


@pytest.mark.parametrize("length", [3, 100, 20_000])
def test_positions_of_extremes(context, kind, length):
    x = large(kind, 4, length)
    for name in ("argmin", "argmax"):
        assert_matches(getattr(rt, name)(place(x), 1), getattr(np, name)(x, 1), np.int64)
