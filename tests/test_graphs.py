"""Captured steps."""

import functools
import pickle

import numpy as np
import pytest

from precast import runtime as rt
from tests.records import RECORDS
from tests.records.checking import check, samples_of
from tests.support import KIB, MIB, PRECISIONS, Exporter, evict_all


def test_replays_survive_allocation_eviction_and_other_graphs(make_context):
    context = make_context(memory_limit=MIB)
    x, bystander = rt.asarray([1.0, 2.0, 3.0]), rt.asarray([7.0, 8.0, 9.0])
    graph, other = rt.capture(lambda: x.__iadd__(2 * x)), rt.capture(lambda: x * x + 1)
    assert x.numpy().tolist() == [1, 2, 3]
    assert graph.replay() is graph.result is x
    assert x.numpy().tolist() == [3, 6, 9]

    fresh = [rt.full(3, 5.0) for _ in range(9)]
    evict_all(context)
    del other
    fresh += [rt.full(3, 5.0) for _ in range(9)]
    graph.replay()
    assert x.numpy().tolist() == [9, 18, 27]
    assert bystander.numpy().tolist() == [7, 8, 9]
    assert {float(one.sum()) for one in fresh} == {15}


# bincount waits for the device.
@pytest.mark.parametrize("name", sorted(set(RECORDS) - {"bincount"}))
def test_every_operation_can_be_captured(context, name):
    record = RECORDS[name]

    def replayed(*arguments, **options):
        return rt.capture(lambda: record.function(*arguments, **options)).replay()

    for call in samples_of(record)[:9]:
        check(record, call, PRECISIONS["f"], function=replayed)


def test_a_captured_loop_gives_the_bits_of_an_eager_one(context):
    def train(captured):
        rng = rt.random.default_rng(2)
        batch, rate, weights = rt.zeros((700, 33), "f"), rt.zeros((), "f"), rt.ones(33, "f")

        def step():
            mask = rng.uniform(size=batch.shape, dtype="f") < 0.5
            gradient = (batch * mask * weights).cumsum(axis=0).mean(axis=0)
            rt.axpy(-rate, gradient, weights, out=weights)
            return mask

        run, masks = rt.capture(step).replay if captured else step, []
        for n in range(4):
            batch[...] = np.random.default_rng(n).normal(size=batch.shape)
            rate[...] = 0.1 / (n + 1)
            masks.append(run().numpy().tobytes())
        return weights.numpy().tobytes(), masks

    weights, masks = train(captured=True)
    assert (weights, masks) == train(captured=False)
    assert len(set(masks)) == 4


def test_numbers_and_host_arrays_are_fixed_at_capture(context):
    x, host, scale = rt.ones(2), np.array([1.0, 2.0]), [2.0]

    def step():
        start = rt.asarray(host)
        start += x * scale[0] + x * 10.0
        return start

    graph = rt.capture(step)
    host[:], scale[0] = -1, -1
    for _ in range(2):
        assert graph.replay().numpy().tolist() == [13, 14]


def test_branches_keep_their_order_where_they_meet(context):
    x, y = rt.asarray([1.0, 2.0]), rt.asarray([10.0, 20.0])
    alias = rt.from_dlpack(Exporter(y))

    def step():
        doubled, first = x * 2, alias + 0
        rt.add(x, 1, x), rt.negative(y, y)
        return [doubled, (x * 3 + 1).sum(), first, alias + 0, (doubled * 5 + 1).sum()]

    results = [one.numpy().tolist() for one in rt.capture(step).replay()]
    assert results == [[2, 4], 17, [10, 20], [-10, -20], 32]


def test_temporaries_are_reused_within_a_step_and_freed_with_the_graph(make_context):
    context = make_context()
    x = rt.zeros(KIB)

    def step():
        y = x
        for _ in range(100):
            y = y + 1
        return y

    graph = rt.capture(step)
    assert context.stats().pinned_bytes == 3 * x.nbytes
    result = graph.replay()
    graph.close()
    assert (context.stats().pinned_bytes, context.stats().live_bytes) == (0, 2 * x.nbytes)
    assert float(result[0]) == 100
    with pytest.raises(rt.DeviceError, match="closed"):
        graph.replay()


def test_temporaries_of_like_sizes_share_memory(make_context):
    make_context(memory_limit=32 * KIB)
    x = rt.zeros(KIB)
    graph = rt.capture(lambda: functools.reduce(lambda y, _: y[1:] + 1, range(20), x))
    assert graph.replay().numpy().tolist() == [20] * (KIB - 20)


def test_a_graph_keeps_inputs_that_nobody_else_does(context):
    inputs = [rt.full(KIB, 2.0)]
    graph = rt.capture(lambda: (inputs.pop() + 1) * 2 + 1)
    others = [rt.zeros(KIB) for _ in range(5)]
    for _ in range(2):
        assert float(graph.replay().min()) == 7
    assert float(rt.concatenate(others).max()) == 0


def test_a_result_is_nan_before_the_first_replay(context):
    x = rt.ones(9)
    x + x
    assert np.isnan(rt.capture(lambda: x + x).result.numpy()).all()


def test_a_graph_can_be_replayed_within_a_capture(context):
    x = rt.ones(3)
    inner = rt.capture(lambda: x.__iadd__(2 * x))
    outer = rt.capture(lambda: (inner.replay(), inner.replay()))
    inner.close()
    assert float(x[0]) == 1
    outer.replay()
    assert float(x[0]) == 9


def test_a_step_with_no_work(context):
    assert rt.capture(lambda: 5).replay() == 5


def test_a_bad_index_in_a_replay_raises_at_the_next_wait(context):
    x, index = rt.ones(4), rt.asarray([0])
    graph = rt.capture(lambda: x[index])
    index[...] = 9
    graph.replay()
    with pytest.raises(IndexError, match="index 9"):
        context.synchronize()


@pytest.mark.parametrize(
    ("action", "words"),
    [
        (lambda x: float(x.sum()), "Reading"),
        (lambda x: pickle.dumps(x), "Reading"),
        (lambda x: rt.bincount([1, 2]), "Reading"),
        (lambda x: x.context.synchronize(), "Waiting"),
        (lambda x: x.context.close(), "Closing"),
        (lambda x: x.__dlpack__(), "Exporting"),
        (lambda x: x.to(rt.Context("sim")), "Moving"),
        (lambda x: rt.capture(lambda: x + 1), "Another capture"),
    ],
)
def test_what_cannot_be_captured_raises_and_changes_nothing(context, action, words):
    x = rt.ones(3)
    with pytest.raises(rt.CaptureError, match=f"{words}.* cannot be captured"):
        rt.capture(lambda: action(x.__iadd__(x + 1)))
    assert context.stats().pinned_bytes == 0
    assert float((x + x).sum()) == 6


def test_work_in_another_context_is_refused(make_context):
    make_context()
    x = rt.ones(3)
    x += 1
    make_context()
    with pytest.raises(rt.CaptureError, match=r"with x\.context"):
        rt.capture(lambda: x.__iadd__(1))
    assert float(x.sum()) == 6


def test_a_step_that_outgrows_the_limit_says_so(make_context):
    make_context(memory_limit=MIB)
    arrays = [rt.ones(40 * KIB) for _ in range(4)]
    with pytest.raises(MemoryError, match="captured graphs"):
        rt.capture(lambda: [x.__iadd__(1) for x in arrays])
    assert [float(x.max()) for x in arrays] == [1] * 4


def test_replays_are_profiled_as_one_operation(make_context):
    context = make_context(profile=True)
    graph = rt.capture(lambda: rt.ones(3) + 1)
    graph.replay()
    graph.replay()
    assert {name: one.count for name, one in context.stats().operations.items()} == {"replay": 2}
