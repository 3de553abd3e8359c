"""Layers under limits: chunks of a batch, sizes past 2^31, and memory that stays level."""

import contextlib
import gc

import numpy as np
import pytest
import scipy.sparse

from precast import runtime as rt
from precast.generated.binding import Owner
from precast.runtime import nn
from precast.runtime.nn import chunks
from tests.records import RECORDS, layer_references as reference
from tests.records.checking import check
from tests.records.record import Call, sparse
from tests.support import KIB, PRECISIONS, place, python

RNG = np.random.default_rng(0)
X, Y, POOLED = (RNG.normal(size=(7, *shape)) for shape in [(3, 9, 6), (4, 8, 4), (3, 4, 3)])
W, POINTS = RNG.normal(size=(4, 3, 2, 3)), sparse(RNG.normal(size=(4, 3)), 0.6)
ROWS, DENSE = sparse(X.reshape(7, -1)), RNG.normal(size=(5, 162))
CALLS = [
    ("conv", Call(X, W, W[:, 0, 0, 0], activation="relu")),
    ("conv", Call(ROWS, W, x_shape=X.shape)),
    ("conv", Call(X, POINTS, stride=2, w_shape=(4, 3, 1, 1))),
    ("conv_backward_data", Call(Y, W, X.shape)),
    ("conv_backward_data", Call(Y, POINTS, (7, 3, 8, 4), w_shape=(4, 3, 1, 1))),
    ("conv_backward_filter", Call(Y, X, W.shape)),
    ("conv_backward_filter", Call(Y, ROWS, W.shape, x_shape=X.shape)),
    ("linear", Call(X.reshape(7, -1), DENSE)),
    ("linear", Call(ROWS, sparse(DENSE))),
    ("linear_backward_data", Call(DENSE.T[:7], sparse(DENSE))),
    ("linear_backward_weight", Call(Y[:, :, 0, 0], X.reshape(7, -1))),
    *((name, Call(X, 2)) for name in ("max_pool", "avg_pool")),
    ("max_pool_backward", Call(POOLED, X, 2)),
    ("avg_pool_backward", Call(POOLED, X.shape, 2)),
    *((name, Call(X, W[0, :, 0, 0])) for name in ("bias_add", "bias_multiply")),
    ("channel_sums", Call(X)),
    *((name, Call(X, 1)) for name in ("softmax", "log_softmax")),
    ("softmax_backward", Call(X, abs(X[::-1]) / 3, 1)),
]


@pytest.fixture
def chunk_sizes(monkeypatch):
    """The samples of each chunk that runs."""
    sizes, ranges = [], chunks._Chunks._ranges

    def noted(self):
        sizes.extend(map(len, ranges(self)))
        return ranges(self)

    monkeypatch.setattr(chunks._Chunks, "_ranges", noted)
    return sizes


@pytest.mark.parametrize(("name", "call"), CALLS, ids=[name for name, _ in CALLS])
def test_a_limit_on_cells_cuts_the_batch(context, dtype, impl, chunk_sizes, name, call):
    context.device.max_cells, record = 3 * X[0].size + 1, RECORDS[name]
    check(record, call, dtype, **({"impl": impl} if record.has_impls else {}))
    assert chunk_sizes == [3, 3, 1]


def test_chunks_add_into_out(context, dtype, impl, chunk_sizes):
    context.device.max_cells = 2 * X[0].size
    dy, x = (rt.asarray(np.round(one), dtype) for one in (Y / 2, X / 2))
    for function, arguments, shape in [
        ("conv_backward_filter", (dy, x, W.shape), W.shape),
        ("conv_backward_data", (dy, rt.ones(W.shape, dtype), X.shape), X.shape),
    ]:
        out = rt.ones(shape, dtype)
        getattr(nn, function)(*arguments, out=out, accumulate=True, impl=impl)
        hosts = (one.numpy().astype(float) for one in arguments[:2])
        np.testing.assert_array_equal(out.numpy(), 1 + getattr(reference, function)(*hosts, shape))
    assert chunk_sizes == [2, 2, 2, 1] * 2


def test_batch_norm_is_cut_by_channels(context, impl, chunk_sizes):
    results = []
    for most in (1 << 30, 2 * X[:, 0].size):
        context.device.max_cells, running = most, [rt.zeros(3), rt.ones(3)]
        context.plans.clear()
        y, saved = nn.batch_norm(X, *W[:2, :, 0, 0], *running, True, impl=impl)
        gradients = nn.batch_norm_backward(X[::-1], X, W[0, :, 0, 0], saved, impl=impl)
        results.append([one.numpy() for one in (y, *running, *gradients)])
    for whole, cut in zip(*results, strict=True):
        np.testing.assert_allclose(cut, whole, 1e-12, 1e-13)
    assert chunk_sizes == [2, 1] * 2


def test_scratch_stays_within_the_workspace_limit(make_context, impl, chunk_sizes):
    """Pooling copies each chunk of a strided input, and needs no other scratch."""
    make_context(workspace_limit=4 * KIB)
    found = nn.max_pool(place(X, "spread")[:, :, :8], 2, out=rt.empty(POOLED.shape), impl=impl)
    np.testing.assert_array_equal(found.numpy(), reference.max_pool(X, 2))
    assert chunk_sizes == [4 * KIB // X[0, :, :8].nbytes] * 2 + [1]


def test_a_sparse_batch_larger_than_the_memory_limit(make_context, impl):
    context = make_context(memory_limit=600 * KIB)
    host = np.asarray(sparse(np.random.default_rng(1).normal(size=(120, 2 * 20 * 20)), 0.03))
    assert host.nbytes > context.stats().memory_limit
    x, shape, w = rt.to_csr(scipy.sparse.csr_array(host)), (120, 2, 20, 20), W[:2, :2]
    y = nn.conv(x, w, stride=4, x_shape=shape, impl=impl)
    np.testing.assert_allclose(
        y.numpy(), reference.conv(host, w, stride=4, x_shape=shape), 0, 1e-13
    )
    graph = rt.capture(lambda: nn.conv_backward_filter(y, x, w.shape, 4, x_shape=shape, impl=impl))
    expected = reference.conv_backward_filter(y.numpy(), host, w.shape, 4, x_shape=shape)
    np.testing.assert_allclose(graph.replay().numpy(), expected, 1e-11)


@pytest.mark.on_gpu
@pytest.mark.parametrize("limit", [0, 1 << 30])
def test_cudnn_with_a_timed_search_or_no_workspace(make_context, dtype, limit):
    make_context(timed_search=True, workspace_limit=limit)
    x, w = (np.round(one / 2) for one in (X, W))
    out = rt.ones(Y.shape, dtype)
    nn.conv(rt.asarray(x, dtype), rt.asarray(w, dtype), out=out, accumulate=True, impl="library")
    np.testing.assert_array_equal(out.numpy(), 1 + reference.conv(x, w))


@pytest.mark.on_gpu
def test_a_card_whose_clusters_are_no_power_of_two(context, monkeypatch):
    monkeypatch.setattr("precast.runtime.devices.cuda._CudaFunction.most_cluster", 6)
    x = np.random.default_rng(0).uniform(1, 2, (4, 50_000))
    found = nn.softmax(rt.asarray(np.log(x), "f")).numpy()
    np.testing.assert_allclose(found, x / x.sum(1, keepdims=True), rtol=1e-5)


@pytest.mark.gpu
def test_cudnn_gives_the_same_bits_in_every_process():
    code = """
import hashlib
from precast import runtime as rt
x, w = (rt.random.default_rng(0).normal(size=(32, 32, n, n), dtype="h") for n in (28, 3))
y = rt.nn.conv(x, w, padding=1, impl="library")
dw = rt.nn.conv_backward_filter(y / 64, x, w.shape, padding=1, impl="library")
print(hashlib.sha256(y.numpy().tobytes() + dw.numpy().tobytes()).hexdigest())
"""
    first, second = (python(code, PRECAST_DEVICE="cuda:0") for _ in range(2))
    assert (first.returncode, first.stdout) == (0, second.stdout), first.stderr


@pytest.mark.on_gpu
@pytest.mark.parametrize("route", ["kernel", "library"])
def test_layers_past_2_to_the_31_cells(context, route):
    x = rt.ones((8200, 4, 256, 256), "h")
    x[-1, -1, -1, -1] = 3
    y = nn.conv(x, rt.ones((1, 4, 1, 1), "h"), impl=route)
    assert (float(y[-1, 0, -1, -1]), float(y.min())) == (6, 4)
    y = nn.max_pool(x, 2, impl=route)
    assert (float(y[-1, -1, -1, -1]), float(y.min())) == (3, 1)
    y = nn.softmax(x, 1, impl=route)
    assert float(y[-1, -1, -1, -1]) == pytest.approx(1 / (1 + 3 * np.exp(-2)), 1e-3)
    del y
    saved = nn.batch_norm(x, None, None, None, None, True, eps=1e-9, out=x, impl=route)[1]
    assert float(saved.inverse_std[-1]) == pytest.approx((4 / (x.size / 4) + 1e-9) ** -0.5, 0.05)


def test_many_changing_calls_leave_memory_level(context, device, impl):
    """A fifth of them raise. There are more shapes than any cache holds."""
    calls = 300 if device == "sim" else 100_000
    pool, w = rt.ones(1 << 16, "f"), rt.ones((2, 2, 2), PRECISIONS["f"])
    shapes = calls // 50
    context.plans.most = context.forms.most = shapes // 3

    def levels(first):
        for turn in range(first, first + calls // 2):
            length = 3 + turn // 25 % (2 * shapes)
            x = pool[: 4 * length].reshape(2, 2, length)
            with (
                pytest.raises(ValueError, match="conv")
                if turn % 5 == 0
                else contextlib.nullcontext()
            ):
                if turn % 5 < 3:
                    nn.conv(x, w, padding=-1 if turn % 5 == 0 else 0, impl=impl)
                else:
                    nn.max_pool(x, 2, impl=impl)
        context.synchronize()
        context.release_cache()
        gc.collect()
        objects = gc.get_objects()
        descriptors = sum(type(one) is Owner for one in objects)
        return descriptors, len(objects), context.stats().live_bytes

    half, whole = levels(0), levels(calls // 2)
    for before, after, slack in zip(half, whole, (shapes, 40 * shapes, 512 * shapes), strict=True):
        assert after <= before + slack
