"""DLPack on the simulator, whose memory is the host's; pickles; moves between contexts."""

import copy
import multiprocessing
import pickle
import weakref
from pathlib import Path

import numpy as np
import pytest

from precast import runtime as rt
from tests.support import (
    LAYOUTS,
    MIB,
    PRECISIONS,
    Exporter,
    assert_matches,
    evict_all,
    is_evicted,
    place,
)

EVERY_TYPE = [*PRECISIONS.values(), np.dtype(np.int32), np.dtype(np.int64)]
VALUES = np.arange(24.0).reshape(2, 3, 4)
D = VALUES.dtype


class OldExporter:
    """A producer from before DLPack 1."""

    def __init__(self, x):
        self.__dlpack__ = lambda stream=None: x.__dlpack__(stream=stream)
        self.__dlpack_device__ = x.__dlpack_device__


@pytest.mark.parametrize("producer", [Exporter, OldExporter])
@pytest.mark.parametrize("layout", ["plain", "transposed", "misaligned", "spread"])
@pytest.mark.parametrize("held", EVERY_TYPE, ids=str)
def test_a_round_trip_shares_memory(context, held, layout, producer):
    x = place(VALUES.astype(held), layout)
    twin = rt.from_dlpack(producer(x))
    assert (twin.strides, twin.dtype) == (x.strides, held)
    twin += twin
    assert_matches(x, 2 * VALUES, held)


def test_numpy_sees_strides_and_offsets(sim):
    x = rt.asarray(VALUES)
    np.from_dlpack(x.T[1:, ::2])[...] = -1
    np.from_dlpack(x[::-1], copy=False)[0] += 100
    expected = VALUES.copy()
    expected.T[1:, ::2] = -1
    expected[1] += 100
    assert_matches(x, expected, D)
    for view in (expected[::-1, 1:, ::-2], expected[0, 0, 0, ...], expected[:0]):
        assert_matches(rt.from_dlpack(view), view, D)


def test_reversed_views_are_exported_as_copies_unless_that_is_forbidden(sim):
    x = rt.asarray(VALUES)[::-1]
    exported = np.from_dlpack(x)
    np.testing.assert_array_equal(exported, VALUES[::-1])
    assert min(exported.strides) > 0 > min(np.from_dlpack(x, copy=False).strides)


def test_reversed_views_are_shared_between_contexts(make_context):
    make_context(memory_limit=MIB)
    x = rt.arange(100_000.0)
    there = make_context()
    assert float(x[::-1].to(there)[0]) == 99_999
    rt.from_dlpack(x[::-1])[0] = -1
    rt.from_dlpack(Exporter(x[::-1]), copy=False)[1] = -2
    there.synchronize()
    assert x[-2:].numpy().tolist() == [-2, -1]


def test_asarray_uploads_from_dlpack_on_the_host(context, dtype):
    with rt.Context("sim"):
        source = rt.asarray(VALUES, dtype)
    x = rt.asarray(Exporter(source.T))
    source[...] = 0
    assert_matches(x, VALUES.T, dtype)
    assert_matches(rt.asarray(Exporter(VALUES > 5)), VALUES > 5, D)


def test_copies_on_request(context):
    x = rt.asarray(VALUES)
    rt.from_dlpack(x, copy=True)[...] = 0
    np.from_dlpack(x, device="cpu", copy=True)[...] = 0
    assert_matches(x, VALUES, D)
    assert_matches(rt.from_dlpack(VALUES.T, copy=True), VALUES.T, D)


def test_an_import_keeps_its_owner_for_as_long_as_it_lives_and_is_not_counted():
    with rt.Context("sim", memory_limit=4096) as context:
        host = np.ones(MIB // 8)
        view, owner = rt.from_dlpack(host)[1:], weakref.ref(host)
        del host
        evict_all(context)
        assert float(view.sum()) == MIB // 8 - 1
        assert context.stats().evictions == 0
        del view
        assert owner() is None


def test_an_export_outlives_its_array_and_its_context(device):
    with rt.Context(device) as context:
        capsule = rt.asarray(VALUES).__dlpack__(max_version=(1, 0))
        others = [rt.zeros(VALUES.shape) for _ in range(3)]
    offer = Exporter(others.pop())
    offer.__dlpack__ = lambda **_: capsule
    context.close()
    with rt.Context(device):
        x = rt.from_dlpack(offer)
        assert_matches(x, VALUES, D)
        del x
        rt.current_context().synchronize()
    assert context.stats().live_bytes == 0


def test_an_export_is_pinned_until_its_deleter_runs(make_context):
    context = make_context(memory_limit=32 * MIB)
    first, *rest = (rt.full(MIB, float(n)) for n in range(12))
    exported = rt.from_dlpack(Exporter(first))
    address = first._buffer.address
    for x in rest:
        x[:9] += 1
    assert first._buffer.address == address
    exported[-1] = 77
    del exported
    context.synchronize()
    evict_all(context)
    assert is_evicted(first)
    assert float(first.sum()) == 77


def test_an_unused_capsule_unpins_too(context):
    x = rt.ones(64)
    capsule = x.__dlpack__()
    assert context.stats().pinned_bytes == 512
    del capsule
    assert context.stats().pinned_bytes == 0


def test_imports_of_the_same_memory_are_known_to_overlap(context):
    x = rt.arange(5000.0)
    one, other = (rt.from_dlpack(Exporter(view)) for view in (x[:-1], x[1:]))
    # With a plan already cached, the quick path has to notice.
    rt.add(rt.zeros(4999), 1, out=rt.zeros(5000)[1:])
    rt.add(one, 1, out=other)
    rt.add(one, 1, out=x[1:])
    assert_matches(x, [0, 1, *range(2, 5000)], D)
    rt.negative(one, out=other)
    assert_matches(x[1:], -np.arange(4999.0), D)


READ_ONLY = np.ones(4)
READ_ONLY.flags.writeable = False
REPEATED = np.lib.stride_tricks.as_strided(np.ones(4), (4,), (0,))


@pytest.mark.parametrize("host", [READ_ONLY, REPEATED])
@pytest.mark.parametrize(
    "write",
    [
        lambda x: x.__iadd__(1),
        lambda x: x.T[::-1].__setitem__(..., np.zeros(4)),
        lambda x: rt.cumsum(rt.ones(4), out=x),
        lambda x: rt.index_add(x, [0], 1.0),
        lambda x: np.from_dlpack(x).fill(0),
    ],
)
def test_read_only_memory_is_not_written(sim, host, write):
    write(rt.ones(4))
    x = rt.from_dlpack(host)
    with pytest.raises(ValueError, match="read-only"):
        write(x)
    assert float(x.sum()) == 4


@pytest.mark.parametrize(
    ("data", "error", "words"),
    [
        ([1.0], TypeError, "__dlpack__"),
        (np.ones(3, bool), TypeError, "bool cannot be shared"),
        (np.ones(3, complex), TypeError, "complex128 cannot be shared"),
        (np.ones(17, np.uint8)[1:].view(np.float64), BufferError, "not aligned"),
    ],
)
def test_what_cannot_be_imported(sim, data, error, words):
    with pytest.raises(error, match=f"from_dlpack.*{words}"):
        rt.from_dlpack(data)


def test_asarray_copies_what_is_on_the_host(sim):
    host = np.ones(3)
    x = rt.asarray(host)
    host[:] = 2
    assert np.asarray(x, np.float32).tolist() == [1, 1, 1]


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("held", EVERY_TYPE, ids=str)
def test_a_pickle_keeps_its_type_and_opens_in_the_current_context(context, held, layout, protocol):
    stored = pickle.dumps(place(VALUES.astype(held), layout), protocol)
    with rt.Context("sim", precision="single") as other:
        x = pickle.loads(stored)
    assert x.context is other
    assert_matches(x, VALUES, held)


def test_a_pickle_in_format_1_opens(context):
    stored = Path(__file__).with_name("arrays-format-1.pickle").read_bytes()
    for x, held in zip(pickle.loads(stored), EVERY_TYPE, strict=True):
        assert_matches(x, VALUES.T, held)


def test_a_pickle_from_a_later_version_says_so(sim):
    function, (_, *content) = rt.ones(3).__reduce__()
    with pytest.raises(pickle.UnpicklingError, match=r"format 2.*Upgrade"):
        function(2, *content)


def test_a_generator_goes_on_where_it_was_pickled(context):
    rng = rt.random.default_rng(3)
    rng.uniform()
    twins = pickle.loads(pickle.dumps(rng)), copy.deepcopy(rng)
    assert len({one.uniform(size=9).numpy().tobytes() for one in (rng, *twins)}) == 1


def test_arrays_travel_to_a_spawned_worker(context, device, monkeypatch):
    monkeypatch.setenv("PRECAST_DEVICE", device)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(float, [rt.asarray(VALUES).sum()]) == VALUES.sum()


@pytest.mark.parametrize("evicted", [False, True])
def test_to_another_context(make_context, device, dtype, evicted):
    home = make_context(memory_limit=MIB)
    x = place(VALUES.astype(dtype), "reversed")
    assert x.to(home) is x
    for name in ("sim", device):
        if evicted:
            evict_all(home)
        there = rt.Context(name, precision="half")
        moved = x.to(there)
        moved += 1
        assert moved.context is there
        assert_matches(moved.to(home) - x, np.ones(VALUES.shape), dtype)
        assert home.stats().pinned_bytes == 0
