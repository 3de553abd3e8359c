"""Inputs of kinds that have broken other GPU libraries, and the paths of very large arrays."""

import numpy as np
import pytest

from precast import runtime as rt
from precast.runtime.planning import copies, sweeps
from tests.support import assert_matches, place

F = np.dtype(np.float32)


def whole_numbers(*shape):
    """Small enough that their sums are exact in any order."""
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(F)


@pytest.mark.on_gpu
def test_more_than_two_billion_cells(context):
    column, row = rt.zeros((65537, 1), "f"), rt.zeros((1, 32768), "f")
    column[-1], row[0, -1] = 2, 3
    x = column + row
    assert x.size > 2**31
    assert (float(x[-1, -1]), float(x.sum()), int(x.argmax())) == (5, 262147, 2147516415)
    assert int(x.count_nonzero()) == 65537 + 32768 - 1
    assert x.sum(axis=0)[-2:].numpy().tolist() == [2, 196613]
    assert x.sum(axis=1)[-2:].numpy().tolist() == [3, 65539]
    assert x[[-1, 0]][:, -2:].numpy().tolist() == [[2, 5], [0, 3]]
    assert rt.ascontiguousarray(x.T)[-2:, -2:].numpy().tolist() == [[0, 2], [3, 5]]
    assert float(x.cumsum(axis=0)[-1, -1]) == 196613
    assert float(x.cumsum()[-1]) == 262147
    del x
    assert int(rt.arange(2**31 + 5)[-1]) == 2**31 + 4


def test_more_rows_than_a_grid_has(context):
    x = rt.arange(140000.0).reshape(70000, 2)
    assert float(x.sum(axis=1)[-1]) == float(x.T.sum(axis=0)[-1]) == 279997
    assert float(rt.ascontiguousarray(x.T).sum(axis=0)[-1]) == 279997
    assert float((x * [1, -2]).sum(axis=1)[-1]) == -140000


def test_starting_values_never_show(context, suffix):
    highs, lows = rt.full(5, np.inf, suffix), rt.full(5, -np.inf, suffix)
    assert (float(highs.min()), float(lows.max()), int(lows.argmax())) == (np.inf, -np.inf, 0)
    holed = rt.asarray([2, np.nan, 7], suffix)
    assert np.isnan(float(holed.max()))
    assert int(holed.argmax()) == 1


def test_variance_survives_a_large_offset(context):
    x = rt.asarray([30001, 30002, 30003, 30004], "f")
    assert float(x.var()) == 1.25
    tall = rt.asarray(np.tile(x.numpy()[:, None], (5000, 3)))
    assert_matches(tall.var(axis=0), [1.25] * 3, F, ulps=4)


def test_variance_does_not_overflow_early(context):
    lone = np.array([1.5e19] + [0] * 99, F)
    for host in (lone, lone[::-1], np.array([-1e19, 1e19], F)):
        assert_matches(rt.var(host), host.astype(np.float64).var(), F, ulps=16)


def test_half_precision_accumulates_in_single(context):
    x = rt.full(5000, 20, "h")
    assert float(x.mean()) == 20
    assert float(rt.ones(5000, "h").cumsum()[-1]) == 5000


def test_long_sums_do_not_stall(context):
    assert rt.ones((16778216, 2), "f").sum(axis=0).numpy().tolist() == [16778216] * 2


@pytest.mark.on_gpu
def test_long_sums_do_not_drift(context):
    cells, tenth = 1 << 26, float(np.float32(0.1))
    x = rt.full(cells, 0.1, "f")
    assert_matches(x.sum(), cells * tenth, F, ulps=8)
    assert_matches(x.cumsum()[::4099], (np.arange(cells)[::4099] + 1) * tenth, F, ulps=8)


def test_empty_columns(context):
    x = rt.empty((0, 3))
    assert x.sum(axis=0).numpy().tolist() == [0, 0, 0]
    with pytest.raises(ValueError, match=r"max.*no cells"):
        x.max(axis=0)


def test_partial_products_do_not_overflow(context):
    assert float(rt.arange(20000, dtype="f").prod()) == 0
    x = rt.asarray([2.0**100, 2.0**100, 2.0**-100, 2.0**-100], "f")
    assert x.cumprod().numpy().tolist() == [2.0**100, np.inf, 2.0**100, 1]


def test_results_repeat_bit_for_bit(context):
    rows = 600 if context.device.name == "sim" else 300_000
    rng = rt.random.default_rng(1)
    x, picks = rng.normal(0, 1e4, (rows, 100), "f"), rng.integers(7, size=rows)

    def everything():
        totals = rt.index_add(rt.zeros((7, 100), "f"), picks, x)
        results = (x.sum(), x.var(axis=0), x.cumsum(axis=0)[-1], x.cumsum()[-1], totals)
        return b"".join(result.numpy().tobytes() for result in results)

    assert len({everything() for _ in range(3 if context.device.name == "sim" else 50)}) == 1


@pytest.mark.parametrize("shape", [(4_400_000,), (70_001, 64), (9000, 131)])
def test_scans_over_many_blocks(context, shape):
    """Over 512 bands, so that every level of the look-back tree takes part."""
    x = whole_numbers(*shape)
    np.testing.assert_array_equal(rt.cumsum(x, axis=0).numpy(), x.cumsum(axis=0))


@pytest.mark.parametrize(
    "shape", [(300, 257), (70, 701), (70, 708), (5, 9001), (9001, 5), (3, 130, 67)]
)
def test_inputs_that_do_not_fit_the_cache(context, dtype, shape):
    """Transposed inputs are visited in tiles or copied first, and repeated ones by turns."""
    context.device.cache_bytes = 1 << 12
    x, y = whole_numbers(*shape), whole_numbers(*shape[::-1]).T
    own, turned = rt.asarray(x, dtype), rt.asarray(y.T, dtype).T
    assert_matches(own - turned, x - y, dtype)
    assert_matches(own - rt.asarray(x[-1], dtype), x - x[-1], dtype)
    turned -= own
    assert_matches(turned, y - x, dtype)


@pytest.mark.parametrize("shape", [(257, 33), (280, 130), (283, 64), (2, 331, 67)])
@pytest.mark.parametrize("layout", ["plain", "misaligned", "spread"])
def test_transposition_into_misaligned_rows(context, shape, layout, dtype):
    host = whole_numbers(*shape).astype(dtype)
    out = place(np.zeros_like(host.mT), layout)
    out[...] = rt.asarray(host).transpose(*range(host.ndim - 2), -1, -2)
    assert_matches(out, host.mT, dtype)


def test_sixteen_rows_in_a_box(context, dtype, planned, monkeypatch):
    monkeypatch.setattr(sweeps, "_DEPTHS", (16,))
    host = whole_numbers(37, 4100)
    x = rt.asarray(host, dtype)[:, :-3]
    np.testing.assert_array_equal(x.argmax(axis=1).numpy(), host[:, :-3].argmax(axis=1))
    assert_matches(x.sum(axis=1), host[:, :-3].sum(axis=1), dtype)
    assert planned["sum_sweep"]["partition"].depth == 16


def test_more_axes_than_an_index_map_holds(context):
    host = whole_numbers(*[3] * 10)
    key, order = (slice(0, 2),) * 10, (3, 1, 4, 0, 5, 9, 2, 6, 8, 7)
    x, host = rt.asarray(host)[key].transpose(order), host[key].transpose(order)
    assert_matches(x + x.T, host + host.T, F)
    assert_matches(x.sum(axis=(0, 2, 5, 7)), host.sum(axis=(0, 2, 5, 7)), F)
    assert_matches(x.cumsum(axis=4), host.cumsum(axis=4), F)
    assert_matches(x.take([1, 0, 1], axis=3), host.take([1, 0, 1], axis=3), F)
    rt.negative(x, out=x)
    assert_matches(x, -host, F)


@pytest.mark.parametrize(
    ("rows", "count", "columns"),
    [
        *[(3, 4096, 37), (1, 700, 1), (900, 60, 300), (40, 40, 5)],
        *[(70_000, 70_001, 1), (256, 4097, 8), (5, 9000, 6), (700, 4100, 3), (600, 4100, 9)],
    ],
)
def test_index_add_with_and_without_a_sort(context, rows, count, columns):
    """The second call finds the plan at once, and in the third an index is out of range."""
    draw = np.random.default_rng(2).integers
    picks = np.where(draw(0, 3, count), draw(-rows, rows, count), rows // 2)
    x, expected = draw(-9, 9, (count, columns)), draw(-9, 9, (rows, columns))
    out, given = rt.asarray(expected), (rt.asarray(picks), rt.asarray(x))
    for _ in range(2):
        assert rt.index_add(out, *given) is out
        np.add.at(expected, picks, x)
    given[0][-1] = rows
    rt.index_add(out, *given)
    with pytest.raises(IndexError, match=f"index {rows} "):
        context.synchronize()
    np.add.at(expected, picks[:-1], x[:-1])
    np.testing.assert_array_equal(out.numpy(), expected)


def test_index_add_with_a_known_plan_reads_what_it_overwrites_first(context):
    host, picks = whole_numbers(6, 4), rt.asarray([1, 2, 3, 4, 5, 0])
    x = rt.asarray(host)
    rt.index_add(rt.asarray(host), picks, x)
    assert_matches(rt.index_add(x, picks, x), host + np.roll(host, 1, axis=0), F)


def test_index_add_of_axes_that_do_not_merge(context):
    picks, x = np.arange(12).reshape(3, 4) % 5, whole_numbers(3, 1, 2)
    expected = np.zeros((5, 2), F)
    np.add.at(expected, picks, x)
    assert_matches(rt.index_add(rt.zeros((5, 2), F), rt.asarray(picks.T.copy()).T, x), expected, F)


@pytest.mark.parametrize("name", ["take", "index_add"])
@pytest.mark.parametrize("index", [4, -5, 2**40])
def test_a_bad_index_on_the_device_raises_at_the_next_wait(context, name, index):
    x, indices = rt.ones((4, 8)), rt.asarray([1, index])
    rt.take(x, indices) if name == "take" else rt.index_add(x, indices, 0.0)
    with pytest.raises(IndexError, match=f"{name}: index {index} .* size 4"):
        context.synchronize()
    assert float(x.sum()) == 32


def test_absurd_sizes_are_refused_at_once(context):
    for shape in [(2**40, 2**40), (2**25, 2**25)]:
        with pytest.raises(MemoryError):
            rt.zeros(shape)
    with pytest.raises(MemoryError):
        rt.bincount([2**63 - 1])
    column = rt.zeros((2**21, 1), "h")
    with pytest.raises(MemoryError):
        column + column.T
    assert float(rt.ones(3).sum()) == 3


@pytest.mark.parametrize("value", [0, -0.0, 3, np.inf, np.nan])
def test_large_fills(context, dtype, value, monkeypatch):
    monkeypatch.setattr(copies, "LEAST_FILLED_BYTES", 1000)
    x, expected = rt.full((7, 1001), value, dtype), np.full((7, 1001), value, dtype)
    assert_matches(x, expected, dtype)
    for number, key in enumerate((np.s_[:3], np.s_[3:6], np.s_[:, :500])):
        x[key] = expected[key] = number + 5
    assert_matches(x, expected, dtype)
    assert rt.full(1001, 2**62 + 1).numpy().tolist() == [2**62 + 1] * 1001
