"""The LSTM by each route, against NumPy, finite differences and PyTorch."""

import contextlib
import itertools

import ml_dtypes
import numpy as np
import pytest
from scipy.special import expit

from precast import runtime as rt
from precast.runtime import nn
from precast.runtime.devices.base import Function
from precast.runtime.nn import lstm_dense
from precast.runtime.planning.layers import crews
from tests.records.layer_references import slopes
from tests.support import KIB, LAYOUTS, both_ways, place, rounded

# (N, T, D, M). The simulator's persistent route is one block, which holds 64 units.
SMALL = [(1, 1, 1, 1), (1, 3, 5, 1), (20, 13, 50, 10), (7, 4, 3, 29)]
LARGE = [(7, 5, 9, 37), (1, 1000, 4, 37), (7, 3, 20, 200), (1, 6, 8, 300), (70, 4, 6, 128)]
LARGE += [(600, 3, 2, 64), (3, 1, 5, 512), (150, 2, 3, 500), (33, 5, 7, 256)]
ROUTES = [("sim", "stepwise"), ("sim", "persistent")]
ROUTES += [
    pytest.param("cuda:0", one, marks=pytest.mark.gpu)
    for one in ("stepwise", "persistent", "library", None)
]
every_route = pytest.mark.parametrize(("device", "route"), ROUTES)


def operands(samples, steps, inputs, units, dtype=np.float64):
    """x, w, b, h0, c0, and the gradients of all outputs, of h and of c. No gate saturates."""
    rng, state = np.random.default_rng([samples, steps, inputs, units]), (samples, units)
    shapes = [(samples, steps, inputs), (inputs + units, 4 * units), 4 * units, state, state]
    drawn = [rng.normal(size=one) for one in [*shapes, (samples, steps, units), state, state]]
    drawn[1] /= (inputs + units) ** 0.5
    return [rounded(one / 2, dtype).astype(float) for one in drawn]


def reference(x, w, b, h, c, lengths=None, reverse=False):
    out = np.zeros((*x.shape[:2], h.shape[1]))
    for step in range(x.shape[1])[:: -1 if reverse else 1]:
        i, f, o, g = np.split(np.hstack([x[:, step], h]) @ w + b, 4, axis=1)
        live = np.array(True if lengths is None else step < lengths)[..., None]
        c = np.where(live, expit(f) * c + expit(i) * np.tanh(g), c)
        h = np.where(live, expit(o) * np.tanh(c), h)
        out[:, step] = np.where(live, h, 0)
    return out, h, c


def assert_all_close(found, expected, tolerance=1e-12):
    for one, wanted in zip(found, expected, strict=True):
        one, wanted = (x.numpy() if isinstance(x, rt.Array) else x for x in (one, wanted))
        scale = max(np.abs(wanted).max(initial=0), 1)
        np.testing.assert_allclose(one.astype(float), wanted, 0, tolerance * scale, strict=True)


@every_route
@pytest.mark.parametrize("sequences", [True, False])
def test_everything_matches_pytorch(context, device, route, sequences):
    torch = pytest.importorskip("torch")
    for turn, sizes in enumerate(SMALL if device == "sim" else SMALL + LARGE):
        x, _, _, h0, c0, dout, dh, dc = operands(*sizes)
        torch.manual_seed(turn)
        layer = torch.nn.LSTM(*sizes[2:], batch_first=True, dtype=torch.float64)
        inputs = [torch.tensor(one, requires_grad=True) for one in (x, h0[None], c0[None])]
        out, (h, c) = layer(inputs[0], inputs[1:])
        out, dout = (out, dout) if sequences else (out[:, -1], dout[:, -1])
        torch.autograd.backward((out, h[0], c[0]), list(map(torch.tensor, (dout, dh, dc))))
        w, b = nn.lstm_weights_from_torch(*(one.detach().numpy() for one in layer.parameters()))
        dw, db = nn.lstm_weights_from_torch(*[one.grad.numpy() for one in layer.parameters()][:3])

        layouts = (LAYOUTS * 3)[turn % 5 :]
        x, h0, c0, dout, dh, dc = map(place, (x, h0, c0, dout, dh, dc), layouts)
        given = (x, place(w.numpy(), layouts[1]), b, h0, c0, sequences)
        expected = [one.detach().numpy() for one in (out, h[0], c[0])]
        plain, training = (nn.lstm(*given, one, impl=route) for one in (False, True))
        assert plain.saved is None
        assert_all_close([*plain[:3], *training[:3]], expected * 2)
        dx, dh0, dc0 = (one.grad.numpy() for one in inputs)
        for saved in (training.saved, training.saved, None):
            found = nn.lstm_backward(dout, dc, *given, saved, dh, impl=route)
            assert_all_close(found, (dx, dw, db, dh0[0], dc0[0]))


@every_route
def test_each_precision(context, device, route, dtype):
    """Against float64, with flat sequences, a bias that is a row, and no first state."""
    tolerance = 4 * float(ml_dtypes.finfo(dtype).eps) + 1e-13
    for sizes in SMALL[2:] if device == "sim" else [*SMALL[2:], *LARGE[2:], (5, 3, 4, 1000)]:
        if sizes[3] > 512 and dtype == np.float64:
            continue
        x, w, b, h0, _, dout, _, _ = operands(*sizes, dtype)
        results, flat = [], (len(x), -1)
        for kind, impl in [(np.dtype(np.float64), "stepwise"), (dtype, route)]:
            given = [rt.asarray(one, kind) for one in (x.reshape(flat), w, b[None])] + [None, None]
            forward = nn.lstm(*given, training=True, impl=impl)
            gradient = rt.asarray(dout.reshape(flat), kind)
            results.append(
                [
                    *forward[:3],
                    *nn.lstm_backward(gradient, None, *given, saved=forward.saved, impl=impl),
                ]
            )
        assert {one.dtype for one in results[1]} == {dtype}
        assert_all_close(results[0][:1], [reference(x, w, b, 0 * h0, 0 * h0)[0].reshape(flat)])
        assert_all_close(*results[::-1], tolerance)


@pytest.mark.parametrize("kernel", crews.KERNELS)
def test_every_way_to_hold_the_weights(context, device, dtype, kernel, monkeypatch):
    """Each size of a block and each link that can take a problem, not only the fastest."""
    monkeypatch.setattr(Function, "has_hopper_instructions", True)
    monkeypatch.setattr(crews, "KERNELS", (kernel,))
    tolerance, ran = 4 * float(ml_dtypes.finfo(dtype).eps) + 1e-13, 0
    large = [(37, 5, 3, 100), (300, 3, 2, 250), (45, 6, 3, 500), (3, 5, 2, 900)]
    choices = list(itertools.product(crews.UNITS, crews.LINK_COSTS.items()))
    small = [(9, 3, 2, 7), (3, 2, 2, 13), (2, 2, 3, 30), (3, 3, 2, 59), (2, 3, 2, 85)]
    for sizes in small + large * (device != "sim"):
        *hosts, dout, dh, dc = operands(*sizes, dtype)
        options = {"lengths": np.arange(sizes[0]) % (sizes[1] + 1), "reverse": sizes[0] > 5}

        def results(kind, impl, hosts=(dout, dc, *hosts, dh), options=options):
            *given, dh = (rt.asarray(one, kind) for one in hosts)
            *found, saved = nn.lstm(*given[2:], training=True, **options, impl=impl)
            impl = "stepwise" if kernel == "lstm_block" else impl
            return *found, *nn.lstm_backward(*given, saved=saved, dh=dh, **options, impl=impl)

        expected = results(np.float64, "stepwise")
        for own, link in choices[:1] if kernel in crews.WIDTHS else choices:
            monkeypatch.setattr(crews, "UNITS", (own,))
            monkeypatch.setattr(crews, "LINK_COSTS", dict([link]))
            context.plans.clear()
            with contextlib.suppress(rt.LibraryError):
                assert_all_close(results(dtype, "persistent"), expected, tolerance)
                ran += 1
    lacking = {"lstm_tiles": np.float32, "lstm_block": np.float64}
    assert (ran > 1) == (kernel not in lacking or dtype != lacking[kernel])


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("few_rows", [False, True])
def test_steps_that_are_padded_and_in_parts(
    context, device, dtype, reverse, few_rows, monkeypatch, planned
):
    """Against steps that are neither. The NaN must not reach other samples through the padding."""
    # Only the simulator's functions take this from their class.
    monkeypatch.setattr(Function, "has_hopper_instructions", True)
    if not few_rows:
        monkeypatch.setattr(lstm_dense, "suits_few_rows", lambda *_: False)
    context.device.favours_float64 = True
    tolerance = 4 * float(ml_dtypes.finfo(dtype).eps) + 1e-13
    small = [(3, 4, 2, 13), (64, 4, 1, 5), (2, 2, 3, 9), (2, 4, 2, 16)]
    small += [(11, 4, 1, 6), (1, 4, 1, 70), (1, 12, 1, 8)]
    large = [(29, 5, 3, 1387), (70, 4, 9, 351), (5, 4, 2, 603), (1, 4, 2, 1202), (11, 4, 2, 301)]
    for sizes in small + large * (device != "sim"):
        *hosts, dout, dh, dc = operands(*sizes, dtype)
        hosts[3][1:2, 0] = np.nan
        options = {"lengths": np.maximum(sizes[1] - np.arange(sizes[0]), 0), "reverse": reverse}
        results = []
        for kind, least_units in [(np.float64, 1 << 20), (dtype, 1)]:
            monkeypatch.setattr(lstm_dense, "LEAST_COPIED_UNITS", least_units)
            monkeypatch.setattr(lstm_dense, "LEAST_PART", 2 if sizes in small else 64)
            context.plans.clear()
            *given, gradient = (
                place(rounded(one, kind), "transposed") for one in (dout, dc, *hosts, dh)
            )
            *found, saved = nn.lstm(*given[2:], training=True, **options, impl="stepwise")
            dx, _, _, *of_states = nn.lstm_backward(
                *given, saved=saved, dh=gradient, **options, impl="stepwise"
            )
            every = (one.numpy().astype(float) for one in (*found, dx, *of_states))
            results.append([np.delete(one, np.s_[1:2], 0) for one in every])
        assert np.isfinite(results[0][0]).all()
        assert_all_close(*results[::-1], tolerance)
    has_tiles = device == "sim" or int(context.device.architecture.removeprefix("sm_")) >= 90
    both_ran = {"multiply_few_rows", "multiply_few_rows_turned"} <= planned.keys()
    assert both_ran == (few_rows and has_tiles)


@every_route
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("sequences", [True, False])
def test_lengths_and_reverse_by_finite_differences(context, route, reverse, sequences):
    *hosts, dout, dh, dc = operands(3, 4, 2, 3)
    lengths = None if route == "library" else np.array([4, 0, 2])
    dout, options = dout if sequences else dout[:, 0], {"lengths": lengths, "reverse": reverse}

    def outputs(*arguments):
        out, h, c = reference(*arguments, **options)
        return out if sequences else h, h, c

    def loss_by(place_of):
        return lambda value: sum(
            map(np.vdot, outputs(*hosts[:place_of], value, *hosts[place_of + 1 :]), (dout, dh, dc))
        )

    padded = hosts[0].copy()
    if lengths is not None:
        padded[np.arange(4) >= lengths[:, None]] = np.nan
    given = (padded, *hosts[1:], sequences)
    assert_all_close(nn.lstm(*given, **options, impl=route)[:3], outputs(*hosts))
    outs = tuple(place(np.ones(one.shape), "spread") for one in hosts)
    found = nn.lstm_backward(
        dout, dc, *given, dh=dh, **options, out=outs, accumulate=True, impl=route
    )
    assert all(map(lambda one, out: one is out, found, outs))
    assert_all_close(found, [1 + slopes(loss_by(n), one) for n, one in enumerate(hosts)], 1e-8)


@every_route
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("limit", [None, 160 * KIB])
def test_segments(make_context, route, reverse, limit):
    """The first context cuts nothing. Under the memory limit, no segment keeps its cache."""
    *hosts, dout, dh, dc = operands(4, 45, 3, 5)
    options = {"lengths": None if route == "library" else [45, 7, 0, 30], "reverse": reverse}
    results = []
    for limits in [{}, {"workspace_limit": 8 * KIB} | ({"memory_limit": limit} if limit else {})]:
        if route == "library" and limit and limits:
            # cuDNN's own workspace is far larger than this problem.
            limits = {"workspace_limit": 0}
        make_context(**limits)
        forward = nn.lstm(*hosts, training=True, **options, impl=route)
        gradients = (
            nn.lstm_backward(dout, dc, *hosts, True, saved, dh, **options, impl=route)
            for saved in (forward.saved, None)
        )
        results.append([one.numpy() for part in (forward[:3], *gradients) for one in part])
    kept = [bool(one.cache) for one in forward.saved.checkpoints]
    assert len(kept) > 3
    assert set(kept) == {not limit or route == "library"}
    assert_all_close(*results)


def test_the_parts_of_a_step_respect_the_memory_limit(make_context):
    make_context(memory_limit=3 * KIB * KIB)
    hosts = operands(128, 1, 2, 256, np.float32)[:5]
    found = nn.lstm(*(rt.asarray(one, "f") for one in hosts), impl="stepwise")
    assert_all_close(found[:3], reference(*hosts), 4 * np.finfo(np.float32).eps)


@pytest.mark.on_gpu
@pytest.mark.parametrize("limits", [{}, {"workspace_limit": 100 << 20}])
def test_large_float32_steps_that_go_through_float64(make_context, limits):
    context = make_context(**limits)
    context.device.favours_float64 = True
    *hosts, dout, dh, dc = operands(300, 7, 20, 1030, np.float32)
    results = []
    for kind, impl in [(np.float64, "library"), (np.float32, None)]:
        *given, gradient = (rt.asarray(one, kind) for one in (dout, dc, *hosts, dh))
        *found, saved = nn.lstm(*given[2:], training=True, impl=impl)
        results.append([*found, *nn.lstm_backward(*given, saved=saved, dh=gradient, impl=impl)])
    assert (saved.problem.whole.through.suffix, len(saved.checkpoints) > 1) == ("d", bool(limits))
    assert {one.dtype for one in results[1]} == {np.dtype(np.float32)}
    assert_all_close(*results[::-1], 4 * np.finfo(np.float32).eps)


@pytest.mark.parametrize("density", [0, 0.03, 0.5])
def test_csr_weights(context, density):
    x, w, b, h0, c0, dout, dh, dc = operands(3, 4, 9, 6)
    w *= np.random.default_rng(0).random(w.shape) < density
    expected = nn.lstm_backward(dout, dc, x, w, b, h0, c0, dh=dh)
    for matrix in both_ways(w):
        forward = nn.lstm(x, matrix, b, h0, c0, training=True)
        assert_all_close(forward[:3], reference(x, w, b, h0, c0))
        dx, dw, *rest = nn.lstm_backward(dout, dc, x, matrix, b, h0, c0, True, forward.saved, dh)
        assert dw.nnz == matrix.nnz
        assert_all_close(
            [dx, dw.to_dense(), *rest], [expected[0], expected[1] * (w != 0), *expected[2:]]
        )
        out = (None, dw, None, None, None)
        nn.lstm_backward(dout, dc, x, matrix, b, h0, c0, dh=dh, out=out, accumulate=True)
        assert_all_close([dw.to_dense()], [2 * expected[1] * (w != 0)])


@every_route
def test_both_directions_in_one_graph_repeat_the_same_bits(context, device, route):
    *given, dout, _, _ = (
        rt.asarray(one, "f") for one in operands(5, 6, 4, 9 if device == "sim" else 300)
    )

    def step():
        results = []
        for reverse in (False, True):
            forward = nn.lstm(*given, training=True, reverse=reverse, impl=route)
            backward = nn.lstm_backward(
                dout, None, *given, saved=forward.saved, reverse=reverse, impl=route
            )
            results += [*forward[:3], *backward]
        return results

    graph = rt.capture(step)
    runs = [step, *[graph.replay] * 3]
    assert len({b"".join(one.numpy().tobytes() for one in run()) for run in runs}) == 1


@pytest.mark.parametrize("route", ["stepwise", "persistent"])
@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_gates_keep_their_digits_from_tiny_to_saturated(context, route, kind):
    sizes = np.concatenate([np.geomspace(1e-20, 40, 60), [1e30, np.inf, np.nan]])
    x = np.concatenate([sizes, -sizes]).astype(kind).astype(float)
    w = rt.asarray([[1, 1, 1, 1], [0, 0, 0, 0]], kind)
    found = nn.lstm(rt.asarray(x[:, None], kind), w, None, None, None, impl=route)
    c = expit(x) * np.tanh(x)
    for one, expected in [(found.c, c), (found.h, expit(x) * np.tanh(c))]:
        np.testing.assert_allclose(one.numpy()[:, 0], expected, 8 * np.finfo(kind).eps)


@pytest.mark.on_gpu
def test_more_steps_than_cudnn_takes(context):
    rng = rt.random.default_rng(0)
    x, w = rng.normal(size=(1, 66_000, 2), dtype="d"), rng.normal(0, 0.3, (6, 16), dtype="d")
    found, wanted = (nn.lstm(x, w, None, None, None, impl=one).out for one in ("library", "kernel"))
    np.testing.assert_allclose(found.numpy(), wanted.numpy(), atol=1e-12)


def test_an_empty_batch(context):
    *hosts, dout, _, _ = operands(0, 3, 2, 4)
    assert nn.lstm(*hosts).out.shape == (0, 3, 4)
    dx, dw, *_ = nn.lstm_backward(dout, None, *hosts)
    assert (dx.shape, dw.numpy().any()) == ((0, 3, 2), False)


def test_mistakes_are_named_before_any_launch(make_context):
    context = make_context(profile=True)
    x, w, b, h0, c0, dout, _, dc = map(rt.asarray, operands(3, 4, 5, 2))
    flat, saved = x.reshape(3, 20), nn.lstm(x[:2], w, b, None, None, training=True).saved
    lengths = rt.asarray([1, 2, 3])
    before = context.stats().operations
    for call, error, words in [
        (
            lambda: nn.lstm(x, w, b, h0[:2], c0),
            ValueError,
            r"h0 has shape \(2, 2\).*needs \(3, 2\)",
        ),
        (lambda: nn.lstm(flat[:, :19], w, b, h0, c0), ValueError, r"\(3, 19\).*5 inputs"),
        (lambda: nn.lstm(x[:, :0], w, b, h0, c0), ValueError, "one or more steps"),
        (lambda: nn.lstm(x, w[:, :7], b, h0, c0), ValueError, r"w must be.*\(7, 7\)"),
        (lambda: nn.lstm(x, w, b[:4], h0, c0), ValueError, "b has shape"),
        (lambda: nn.lstm(x, w, b, h0, c0, lengths=h0[:, 0]), TypeError, "lengths must be integers"),
        (lambda: nn.lstm(x, w, b, h0, c0, impl="cudnn"), ValueError, "impl"),
        (
            lambda: nn.lstm(x, w, b, h0, c0, lengths=lengths, impl="library"),
            rt.LibraryError,
            "cannot",
        ),
        (lambda: nn.lstm_backward(dout, dc[:1], x, w, b, h0, c0), ValueError, "dc has shape"),
        (lambda: nn.lstm_backward(dout[:2], dc, x, w, b, h0, c0), ValueError, "dout has shape"),
        (
            lambda: nn.lstm_backward(dout, dc, x, w, b, h0, c0, saved=saved),
            ValueError,
            r"\(2, 4, 5, 2\)",
        ),
        (lambda: nn.lstm_weights_from_torch(w.T, w.T, b, b), ValueError, "shapes"),
    ]:
        with pytest.raises(error, match=f"lstm.*{words}"):
            call()
    assert context.stats().operations == before
    out = nn.lstm(x, w, b, h0, c0, lengths=[1, 5, 2]).out
    with pytest.raises(IndexError, match="lstm: lengths: index 5"):
        out.numpy()
