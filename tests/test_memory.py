"""The cache, the limit, and what a context reports about them."""

import logging

import numpy as np
import pytest

from precast import runtime as rt
from tests.support import KIB, MIB


def test_a_freed_block_is_reused(make_context):
    context = make_context()
    x = rt.ones(1024)
    for _ in range(100):
        x = x + 1
    stats = context.stats()
    assert (stats.allocations, stats.cache_hits, stats.peak_bytes) == (2, 99, 16 * KIB)
    assert (stats.live_bytes, stats.cached_bytes, float(x[0])) == (8 * KIB, 8 * KIB, 101)


def test_eager_free_turns_the_cache_off(make_context):
    context = make_context(eager_free=True)
    x = rt.ones(1024) + 1 + 1
    stats = context.stats()
    assert (stats.allocations, stats.cache_hits, stats.cached_bytes) == (3, 0, 0)
    assert stats.live_bytes == x.nbytes


def test_views_keep_their_memory(context):
    view = rt.arange(1000.0)[500:].reshape(2, -1).T
    others = [rt.zeros(1000) for _ in range(3)]
    assert (float(view[0, 0]), float(others[-1][500])) == (500, 0)


def test_cached_blocks_go_before_arrays_do(make_context):
    context = make_context(memory_limit=MIB)
    kept = rt.ones(32 * KIB)
    rt.empty(90 * KIB)
    rt.empty(96 * KIB)
    assert (context.stats().evictions, context.stats().peak_bytes) == (0, MIB)
    assert float(kept.sum()) == 32 * KIB


def test_fragments_do_not_fail_a_request_that_fits(make_context):
    context = make_context(memory_limit=4 * MIB)
    pieces = [rt.full(8 * KIB, float(n)) for n in range(64)]
    del pieces[::2]
    assert rt.empty(256 * KIB).nbytes == 2 * MIB
    assert context.stats().evictions == 0
    assert rt.empty(512 * KIB).nbytes == 4 * MIB
    assert [piece.numpy()[0] for piece in pieces] == list(range(1, 64, 2))


def test_ever_changing_sizes_do_not_pile_up(context):
    for size in range(1 << 20, 2 << 20, 1 << 14):
        rt.empty(size)
    assert context.stats().peak_bytes <= 64 * MIB


def test_a_fraction_is_of_the_free_memory(make_context):
    half, default = make_context(memory_limit=0.5), make_context()
    assert 0 < half.stats().memory_limit < default.stats().memory_limit
    assert make_context(memory_limit=4e9).stats().memory_limit == 4_000_000_000
    if default.device.name == "sim":
        assert half.stats().memory_limit == half.device.capacity // 2
        assert default.stats().memory_limit == int(default.device.capacity * 0.9)


def test_the_error_shows_the_request_and_what_holds_memory(make_context):
    context = make_context(memory_limit=MIB)
    idle, x, y = rt.ones(KIB), rt.ones(48 * KIB), rt.ones(48 * KIB)
    with pytest.raises(MemoryError) as raised:
        x + y
    heading, _, operands, arrays, _ = str(raised.value).splitlines()
    assert "no room for 393,216 bytes: the context's memory_limit is 1,048,576" in heading
    assert operands.split()[-4:] == ["operation", "2", "786,432", "393,216"]
    assert arrays.split() == ["arrays", "1", "8,192", "8,192"]
    assert (context.stats().evictions, context.stats().pinned_bytes) == (0, 0)
    assert float(rt.add(x, y, out=x).sum() + idle.sum()) == 97 * KIB


def test_garbage_is_collected_before_giving_up(make_context):
    make_context(memory_limit=MIB)
    cycle = [rt.ones(100 * KIB).__dlpack__()]
    cycle.append(cycle)
    del cycle
    assert float(rt.ones(100 * KIB)[0]) == 1


@pytest.mark.parametrize("shape", [(1 << 21,), (20971, 100), (1 << 17, 16), (1448, 1448)])
@pytest.mark.parametrize("name", ["var", "cumsum"])
def test_scratch_is_far_smaller_than_the_input(context, name, shape):
    x = rt.ones(shape, "f")
    result = getattr(rt, name)(x, axis=0)
    assert context.stats().peak_bytes - x.nbytes - result.nbytes < x.nbytes / 8


def test_stats_count_transfers_and_print_as_a_report(make_context):
    context = make_context(memory_limit=MIB, profile=True)
    x = rt.asarray(np.ones(KIB))
    for _ in range(3):
        (x + x).sum()
    rt.zeros(3).astype("f")[...] = 1
    x[:10].numpy()
    stats = context.stats()
    assert (stats.bytes_to_device, stats.bytes_to_host) == (8 * KIB, 80)
    counts = {name: one.count for name, one in stats.operations.items()}
    assert counts == {"add": 3, "sum": 3} | dict.fromkeys(
        ["upload", "zeros", "astype", "setitem", "download"], 1
    )
    assert all(one.seconds > 0 for one in stats.operations.values())
    lines = [line.split() for line in str(stats).splitlines()]
    assert ["limit", "1.0", "MiB"] in lines
    assert ["add", "3"] in [line[:2] for line in lines]
    assert make_context().stats().operations == {}


def test_synchronize_raises_a_fault_in_the_call_that_made_it(make_context):
    make_context(synchronize=True)
    x, good, bad = rt.ones(4), rt.asarray([3]), rt.asarray([4])
    for _ in range(2):
        x.take(good)
        with pytest.raises(IndexError, match="take: index 4"):
            x.take(bad)


def test_the_log(make_context, caplog):
    make_context(memory_limit=8 * KIB)
    first = rt.ones(KIB)
    assert not caplog.records
    with caplog.at_level(logging.DEBUG, "precast"):
        rt.ones(KIB)
    events = [record.getMessage().split()[1:3] for record in caplog.records]
    assert events == [[event, "8192"] for event in ("evicted", "freed", "allocated")]
    assert first.numpy()[0] == 1
