"""What a call leaves in a cache must not answer for another that only looks like it."""

import copy
import itertools
import pickle

import numpy as np
import pytest

from precast import runtime as rt
from precast.runtime import nn
from precast.runtime.context import Cache
from tests.support import LAYOUTS, place


def test_op_checks_each_type_that_it_meets(sim):
    single, double, whole = (rt.asarray([1, 2], dtype) for dtype in "fdi")
    add, join, zeros = rt.op("add_f"), rt.op("concatenate_f"), rt.op("zeros_f")
    pairs = [
        (lambda: add(single, single), lambda: add(single, double)),
        (lambda: add(single, np.ones(2, "f")), lambda: add(single, np.ones(2))),
        (lambda: add(single, y=single), lambda: add(single, y=double)),
        (lambda: add(1, y=single), lambda: add(1, 1, out=single)),
        (lambda: join([single, single]), lambda: join([single, double])),
        (lambda: zeros(2, "f"), lambda: zeros(2, "d")),
        (lambda: zeros(2, dtype=np.float32), lambda: zeros(2, dtype=np.float64)),
        (lambda: rt.op("add_i")(whole, 1), lambda: rt.op("add_i")(whole, 1.0)),
        (lambda: rt.op("less_i")(whole, [1, 2]), lambda: rt.op("less_i")(whole, [1.5, 2])),
    ]
    for good, bad in pairs * 2:
        good()
        with pytest.raises(TypeError, match=r"_[fi]: "):
            bad()


def test_op_tells_calls_apart_by_their_length_and_keywords(sim, monkeypatch):
    monkeypatch.setattr(Cache, "most", 3)
    x, double, clip = rt.asarray([1, 5], "f"), rt.ones(2, "d"), rt.op("clip_f")
    for _ in range(3):
        assert clip(x, 2, 3).numpy().tolist() == [2, 3]
        assert clip(x, 2).numpy().tolist() == [2, 5]
        assert clip(x, [0, 6]).numpy().tolist() == [1, 6]
        assert clip(x, max=[0, 6]).numpy().tolist() == [0, 5]
        with pytest.raises(TypeError, match="clip_f: out is float64") as caught:
            clip(x, 2, 3, double)
        assert caught.value.__context__ is None


def test_op_holds_each_operand_that_could_widen_a_layer(sim):
    shapes = {"x": (1, 3, 2), "w": (4, 8), "b": 8, "h0": (1, 2), "c0": (1, 2)}
    calls = {
        "lstm_f": shapes,
        "lstm_backward_f": shapes | {"dout": (1, 3, 2), "dh": (1, 2), "dc": (1, 2)},
        "lstm_weights_from_torch_f": {"w_ih": (8, 2), "w_hh": (8, 2), "b_ih": 8, "b_hh": 8},
    }
    for name, operands in calls.items():
        given = {label: rt.ones(shape, "f") for label, shape in operands.items()}
        for label, shape in operands.items():
            listed = rt.op(name)(**given | {label: np.ones(shape).tolist()})
            assert listed[0].dtype == np.float32
            with pytest.raises(TypeError, match=f"{label} is float64"):
                rt.op(name)(**given | {label: rt.ones(shape, "d")})


def test_op_converts_host_data_on_each_call(sim):
    single = rt.asarray([1, 2], "f")
    for number in (3, 4):
        with rt.Context("sim", "half"):
            joined = rt.op("concatenate_f")([single, [number + 2**-20]])
            assert joined.numpy().tolist() == [1, 2, number + 2**-20]
            assert rt.op("concatenate_f")([single, single]).shape == (4,)
            assert rt.op("zeros_f")(2, None).dtype == rt.op("zeros_f")(2).dtype == np.float32


def test_op_does_not_change_an_uploaded_copy(sim):
    host, single = np.ones(2, "f"), rt.ones(2, "f")
    with pytest.raises(TypeError, match="x must be an Array"):
        rt.op("setitem_f")(host, 0, single[0])
    with pytest.raises(TypeError, match="w is changed in place"):
        rt.op("sgd_update_f")(host, single, None, 0.5)
    rt.op("sgd_update_f")(single, host, None, 0.5)
    assert single.numpy().tolist() == [0.5, 0.5]


def test_a_shape_is_read_alike_from_a_tuple_and_a_list(sim):
    for kind in (tuple, list):
        for sizes in ([], [2, 0], [np.int32(2), True]):
            shape = rt.empty(kind(sizes)).shape
            assert shape == tuple(sizes)
            assert {*map(type, shape)} <= {int}
        with pytest.raises(ValueError, match=r"shape \(2, -1\) has a negative size"):
            rt.empty(kind([2, -1]))
        with pytest.raises(TypeError, match="must be an integer"):
            rt.empty(kind([2, 1.0]))


def test_like_lends_its_context_for_the_call_alone(sim):
    with rt.Context("sim") as other:
        x = rt.ones(2)
    for options in ({}, {"order": "F"}, {"device": "cpu"}):
        found = np.zeros((2, 3), "f", like=x, **options)
        assert found.context is other
        assert found.strides == np.zeros((2, 3), "f", **options).strides
    with pytest.raises(ValueError, match="negative size"):
        np.zeros(-2, like=x)
    assert rt.current_context() is sim


def test_a_known_reshape_keeps_each_views_start_and_order(context):
    host = np.arange(24.0)
    x = rt.asarray(host)
    for start, order in itertools.product((0, 4, 1, 5), "CFC"):
        found = x[start : start + 6].reshape((2, 3), order=order)
        np.testing.assert_array_equal(
            found.numpy(), host[start : start + 6].reshape((2, 3), order=order)
        )
    with pytest.raises(TypeError, match="must be an integer"):
        x[:6].reshape((2.0, 3))
    np.broadcast_to(x[:6], (6,)).reshape(2, 3)
    x[:6].reshape(2, 3)[...] = 0
    with pytest.raises(ValueError, match="read-only"):
        np.broadcast_to(x[:6], (6,)).reshape(2, 3)[...] = 0


@pytest.mark.parametrize("count", [1, 3, 40])
def test_concatenations_of_the_same_forms(context, count):
    for first, axis in itertools.product((0, 100), (0, 1, -1, None)):
        hosts = [np.arange(6.0).reshape(2, 3) + first + part for part in range(count)]
        parts = [rt.asarray(one, "fd"[turn % 2]) for turn, one in enumerate(hosts)]
        np.testing.assert_array_equal(
            rt.concatenate(parts, axis).numpy(), np.concatenate(hosts, axis)
        )
    with pytest.raises(TypeError, match="axis must be an integer"):
        rt.concatenate(parts, 1.0)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_concatenation_of_narrow_parts_larger_than_the_cache(context, layout):
    rows = context.device.cache_bytes // 50 + 1
    cells = np.arange(rows * 2 * 9, dtype=np.int32).reshape(rows, 2, 9)
    parts = [place(one, layout) for one in np.split(cells, [5, 5, 6], axis=2)]
    np.testing.assert_array_equal(rt.concatenate(parts, 2).numpy(), cells)


def test_concatenation_needs_room_for_only_one_part(device):
    with rt.Context(device, memory_limit=1 << 20):
        parts = [rt.full(50_000, number, "f") for number in range(3)]
        np.testing.assert_array_equal(rt.concatenate(parts).numpy(), np.arange(3).repeat(50_000))


def test_a_known_fill_takes_each_number(context):
    x = rt.empty(2, "d")
    for number in (0.0, -0.0, 1, True, 1.5):
        x[...] = number
        for found in (x, rt.full(2, number, "d")):
            assert found.numpy().tobytes() == np.full(2, number, "d").tobytes()
    rt.full(2, 1, "i")
    with pytest.raises(OverflowError):
        rt.full(2, 2**31, "i")


def test_a_huge_integer_is_refused_alike_before_and_after_a_plan_is_known(sim):
    x, rng = rt.ones(3), rt.random.default_rng(0)
    calls = {
        "add": lambda number: x + number,
        "clip": lambda number: rt.clip(x, 0, number),
        "normal": rng.normal,
        "sgd_update": lambda number: nn.sgd_update(x, rt.ones(3), None, number),
    }
    for name, call in [*calls.items()] * 2:
        with pytest.raises(OverflowError, match=f"^{name}: an integer is too large for a float"):
            call(10**400)
        call(3)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda rng: pickle.loads(pickle.dumps(rng))])
def test_a_copy_of_a_generator_goes_on_by_itself(context, clone):
    rng = rt.random.default_rng(3)
    rng.normal(size=2)
    other = clone(rng)
    np.testing.assert_array_equal(rng.uniform(size=9).numpy(), other.uniform(size=9).numpy())


def test_an_empty_draw_counts_as_one(context):
    first, second = (rt.random.default_rng(3) for _ in range(2))
    first.normal(size=0), second.integers(5, size=7)
    np.testing.assert_array_equal(first.uniform(size=9).numpy(), second.uniform(size=9).numpy())


def test_read_only_host_data_is_uploaded(context):
    host = np.frombuffer(np.arange(10_000.0).tobytes())
    np.testing.assert_array_equal(rt.asarray(host).numpy(), host)


@pytest.mark.parametrize(("inputs", "units"), [(3, 2), (0, 1), (2, 0), (301, 37)])
@pytest.mark.parametrize("biases", [(), ("b_hh",), ("b_ih", "b_hh")])
def test_lstm_weights_are_repacked(context, inputs, units, biases):
    def reordered(x):
        i, f, g, o = np.split(x, 4, axis=-1)
        return np.concatenate([i, f, o, g], axis=-1)

    rng = np.random.default_rng(0)
    shapes = {"w_ih": (4 * units, inputs), "w_hh": (4 * units, units)}
    for order in "CCF":
        hosts = {
            label: rng.normal(size=shapes.get(label, 4 * units)).copy(order)
            for label in (*shapes, *biases)
        }
        w, b = nn.lstm_weights_from_torch(**{k: rt.asarray(v) for k, v in hosts.items()})
        np.testing.assert_array_equal(
            w.numpy(), reordered(np.hstack([hosts["w_ih"], hosts["w_hh"]]).T)
        )
        total = sum((hosts[label] for label in biases), np.zeros(4 * units))
        np.testing.assert_array_equal(b.numpy(), reordered(total))
