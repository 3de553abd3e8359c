"""The caching allocator."""

import pytest

from precast import runtime as rt


def test_a_freed_block_is_reused(device):
    with rt.Context(device) as context:
        x = rt.ones(1000)
        for _ in range(100):
            x = x + 1
        assert context.memory.reserved_bytes <= 2 * 8192
        assert float(x[0]) == 101


def test_views_keep_their_memory(context):
    view = rt.arange(1000.0)[500:]
    others = [rt.zeros(1000) for _ in range(3)]
    assert (float(view[0]), float(others[-1][500])) == (500, 0)


def test_cached_blocks_give_way_to_a_new_size(sim):
    sim.device.capacity = 1 << 20
    rt.empty(100_000)
    assert rt.empty(120_000).size == 120_000


def test_a_full_device_raises_and_loses_nothing(sim):
    sim.device.capacity = 1 << 20
    x = rt.ones(100_000)
    with pytest.raises(MemoryError, match="800,000 bytes"):
        x + x
    assert float(x[:100].sum()) == 100


def test_ever_changing_sizes_do_not_pile_up(context):
    for size in range(1 << 20, 2 << 20, 1 << 14):
        rt.empty(size)
    assert context.memory.reserved_bytes <= 64 << 20


@pytest.mark.parametrize("shape", [(1 << 21,), (20971, 100), (1 << 17, 16), (1448, 1448)])
@pytest.mark.parametrize("name", ["var", "cumsum"])
def test_scratch_is_far_smaller_than_the_input(device, name, shape):
    with rt.Context(device) as context:
        getattr(rt, name)(rt.ones(100_000, "f"))
        x = rt.ones(shape, "f")
        context.release_cache()
        before = context.memory.reserved_bytes
        result = getattr(rt, name)(x, axis=0)
        assert context.memory.reserved_bytes - before - result.nbytes < x.nbytes / 8
