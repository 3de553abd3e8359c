"""Products beyond their records: options, skewed rows, graphs, and inputs that broke others."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from scipy import sparse

from precast import runtime as rt
from precast.generated import cublas
from precast.runtime.linalg import dense
from precast.runtime.planning import padding, products
from precast.runtime.sparse.bands import bands_of
from tests.records import RECORDS
from tests.records.checking import check
from tests.records.record import Call, sparse as thinned
from tests.support import KIB, LAYOUTS, PRECISIONS, evict_all, place, python

F, D = PRECISIONS["f"], PRECISIONS["d"]


@pytest.fixture(params=["tiny", "tiles"])
def small_products(request, monkeypatch):
    """Each of the two kernels on all the sizes that it can take."""
    most = 1 << 20 if request.param == "tiny" else 0
    monkeypatch.setattr(products, "TINY_MULTIPLICATIONS", most)


def whole_numbers(seed, *shape):
    """Small enough that every sum here is exact in every precision, in any order."""
    return np.random.default_rng(seed).integers(-2, 3, shape).astype(float)


def calls_with_options():
    a, b, v = whole_numbers(0, 6, 5), whole_numbers(1, 5, 7), whole_numbers(2, 5) % 2
    return [
        (rt.matmul, [a, b], a @ b),
        (rt.matmul, [a, v], a @ v),
        (rt.matmul, [np.stack([a, -a]), b], np.stack([a, -a]) @ b),
        (rt.matmul, [sparse.csr_array(a * [[0], [1], [1], [0], [1], [1]]), v], None),
        (rt.matmul, [sparse.csr_array(a), b], a @ b),
        (rt.matmul, [a, sparse.csr_array(b)], a @ b),
        (rt.matmul, [sparse.csr_array(0 * a), b], 0 * a @ b),
        (rt.gram, [a], a.T @ a),
        (rt.gram, [sparse.csr_array(a)], a.T @ a),
        (rt.mmchain, [a, v], a.T @ (a @ v)),
        (rt.mmchain, [sparse.csr_array(a), v], a.T @ (a @ v)),
    ]


@pytest.mark.parametrize("layout", ["plain", "transposed", "spread"])
def test_alpha_and_accumulate(context, small_products, dtype, impl, layout):
    for function, hosts, expected in calls_with_options():
        expected = hosts[0] @ hosts[1] if expected is None else expected
        operands, before = (
            [rt.asarray(one, dtype) for one in hosts],
            whole_numbers(3, *expected.shape),
        )
        alphas = [None] if function is rt.mmchain else [None, -2.0, rt.asarray(0.5, dtype)]
        for alpha, accumulate in itertools.product(alphas, (False, True)):
            options = {"accumulate": accumulate} | ({} if alpha is None else {"alpha": alpha})
            out = place((before if accumulate else before * np.nan).astype(dtype), layout)
            # The second call takes the short path.
            for _ in range(2):
                assert function(*operands, out=out, impl=impl, **options) is out
            scale = (1 if alpha is None else float(alpha)) * (1 + accumulate)
            np.testing.assert_array_equal(out.numpy(), scale * expected + accumulate * before)


def test_out_may_be_an_operand(context, impl):
    a, b = whole_numbers(0, 140, 140), whole_numbers(1, 140, 140)
    x = rt.asarray(a)
    rt.matmul(x, b, out=x, accumulate=True, impl=impl)
    np.testing.assert_array_equal(x.numpy(), a + a @ b)
    x = alias = rt.asarray(a)
    x @= b
    assert x is alias
    np.testing.assert_array_equal(x.numpy(), a @ b)


@pytest.mark.parametrize("dtype", [PRECISIONS["h"], PRECISIONS["b"]])
@pytest.mark.parametrize("sizes", [(13, 21, 43), (40, 21, 8), (13, 24, 16), (8, 16, 24)])
@pytest.mark.parametrize("spare", [KIB << 10, 4 * KIB])
def test_padded_copies_for_cublas(context, device, dtype, sizes, spare, monkeypatch):
    """The simulator has our own kernel in its place. Its scratch holds NaN, which must not show."""
    gemm, seen = products.add_own_product if device == "sim" else padding.add_gemm, []

    def spy(planner, product, outcome):
        seen.extend((*product[-2:], outcome.out))
        gemm(planner, product, outcome)

    monkeypatch.setattr(dense, "takes_blas", lambda *_: True)
    monkeypatch.setattr(padding, "add_gemm", spy)
    monkeypatch.setattr(padding, "LEAST_MULTIPLICATIONS", 0)
    monkeypatch.setattr(padding, "COPY_COST", 0)
    monkeypatch.setattr(padding, "spare_bytes", lambda _: spare)
    rows, depth, columns = sizes
    a, b, before = map(whole_numbers, range(3), (rows, depth, rows), (depth, columns, columns))
    choices = [LAYOUTS[:3], LAYOUTS[:2] + LAYOUTS[3:], LAYOUTS[:3], (False, True)]
    for *layouts, accumulate in itertools.product(*choices):
        *factors, out = map(place, (one.astype(dtype) for one in (a, b, before)), layouts)
        rt.matmul(*factors, -0.5, out=out, accumulate=accumulate)
        np.testing.assert_array_equal(out.numpy(), accumulate * before - a @ b / 2)
    assert {(x.misalignment, min(x.strides), max(x.strides) % 8) for x in seen} == {(0, 1, 0)}


def test_operators_and_types(context):
    a, b = whole_numbers(0, 3, 4), whole_numbers(1, 4, 2)
    half, single = rt.asarray(a, "h"), rt.asarray(b, "f")
    for result, dtype in [
        (half @ single, F),
        (a @ single, D),
        (half @ b.astype(np.int64), np.float16),
        (rt.asarray(a, "int32").dot(rt.asarray(b, "int64")), D),
        (rt.to_csr(half) @ rt.asarray(b, "b"), F),
        (a.tolist() @ rt.to_csr(single), D),
    ]:
        assert result.dtype == dtype
        np.testing.assert_array_equal(result.numpy(), a @ b)


def test_a_16_bit_product_is_scaled_before_it_is_rounded(context, small_products):
    x = rt.full((300, 40), 100, "h")
    for alpha in (2.0**-10, rt.asarray(2.0**-10, "f")):
        for result in (rt.gram(x, alpha), rt.matmul(x.T, x, alpha), rt.matmul(x.T, x[:, 0], alpha)):
            assert np.all(result.numpy() == np.float16(300e4 / 1024))


@pytest.mark.parametrize("shape", [(200, 37), (20, 150), (500, 5), (9001, 3)])
def test_gram_is_exactly_symmetric(context, small_products, dtype, impl, shape):
    host = np.random.default_rng(0).normal(size=shape)
    for x in (rt.asarray(host, dtype), rt.asarray(host.T, dtype).T, rt.to_csr(host, dtype)):
        found = rt.gram(x, impl=impl).numpy()
        assert found.tobytes() == found.T.tobytes()


@pytest.mark.parametrize("sides", [(2, 3), (4, 4), (5, 8), (3, 12), (13, 9), (16, 16)])
@pytest.mark.parametrize("depth", [257, 2051])
def test_deep_products_with_a_small_result(context, dtype, sides, depth):
    a, b = whole_numbers(0, 2, sides[0], depth), whole_numbers(1, 2, depth, sides[1])
    for layout in LAYOUTS:
        x, y = (place(one.astype(dtype), layout) for one in (a, b))
        for found, expected in (
            (rt.matmul(x, y), a @ b),
            (rt.matmul(x[1], y[0], 0.5), a[1] @ b[0] / 2),
            (rt.gram(y[1]), b[1].T @ b[1]),
        ):
            np.testing.assert_array_equal(found.numpy(), expected.astype(dtype))


def test_an_infinity_stays_in_its_row_and_column_of_a_small_result(context):
    host = np.ones((1001, 3))
    host[-1, -1] = np.inf
    x, expected = rt.asarray(host), np.full((3, 3), np.inf)
    expected[:2, :2] = 1001
    for found in (rt.gram(x), rt.matmul(x.T, x)):
        np.testing.assert_array_equal(found.numpy(), expected)


@settings(max_examples=40)
@given(st.data())
def test_any_sizes_and_layouts(context, small_products, data):
    m, k, n = (data.draw(st.integers(1, 40) | st.integers(120, 140)) for _ in range(3))
    dtype = data.draw(st.sampled_from(list(PRECISIONS.values())))
    layouts = tuple(data.draw(st.lists(st.sampled_from(LAYOUTS), min_size=3, max_size=3)))
    draw = np.random.default_rng([m, k, n]).normal
    density = data.draw(st.sampled_from([None, None, 0.03, 0.5]))
    a = draw(size=(m, k)) / 4 if density is None else thinned(draw(size=(m, k)), density)
    check(RECORDS["matmul"], Call(a, draw(size=(k, n))), dtype, layouts)
    check(RECORDS["gram"], Call(a), dtype, layouts)
    check(RECORDS["mmchain"], Call(a, draw(size=k), draw(size=m)), dtype, layouts)


def skewed(kind, rows, columns, entries):
    rng = np.random.default_rng(0)
    if kind == "power law":
        shares = rng.permutation(1 / np.arange(1, rows + 1))
    else:
        shares = np.where(np.arange(rows) == rows // 2, rows / 2, 1.0)
    at = rng.choice(rows, entries, p=shares / shares.sum()), rng.integers(0, columns, entries)
    return sparse.csr_array((whole_numbers(1, entries), at), (rows, columns))


@pytest.mark.parametrize("kind", ["power law", "one long row"])
@pytest.mark.parametrize("width", [(), (3,), (70,)])
def test_skewed_rows(context, device, impl, kind, width):
    host = skewed(kind, *((900, 5000, 9000) if device == "sim" else (90_000, 900_000, 2_000_000)))
    for matrix, expected in ((rt.to_csr(host, "f"), host), (rt.to_csr(host, "f").T, host.T)):
        x = whole_numbers(2, matrix.shape[1], *width).astype(F)
        np.testing.assert_array_equal(rt.matmul(matrix, x, impl=impl).numpy(), expected @ x)


@pytest.mark.parametrize("suffix", "df")
def test_the_transpose_of_a_tall_matrix_goes_in_bands(context, device, dtype):
    rows, columns = (70_001, 23) if device == "sim" else (1_000_001, 300)
    if device == "sim":
        context.device.multiprocessors = 20
    host, u = skewed("power law", columns, rows, 3 * rows).T.tocsr(), whole_numbers(2, rows)
    x, out = rt.to_csr(host, dtype), rt.ones(columns, dtype)
    rt.matmul(x.T, u.astype(dtype), 2.0, out, accumulate=True)
    np.testing.assert_array_equal(out.numpy(), 1 + 2 * host.T @ u)
    assert x._stored.pattern.derived(bands_of, x._form.element) is not None


def test_implicit_zeros_do_not_meet_the_other_factor(context):
    host = sparse.csr_array([[0.0, 2.0, 0.0], [0.0, 0.0, 0.0], [1.0, 0.0, 0.0], [0.0, 1.0, 1.0]])
    for x in (np.array([np.nan, 1.0, np.inf]), np.array([[np.inf, np.nan], [1, 2], [3, 4]])):
        np.testing.assert_array_equal((rt.to_csr(host) @ x).numpy(), host @ x)


def test_float32_is_not_tf32(context, impl):
    x, identity = rt.full((128, 128), 1 + 2**-12, "f"), rt.eye(128, dtype="f")
    assert np.all(rt.matmul(x, identity, impl=impl).numpy() == 1.000244140625)
    assert np.all(rt.gram(x * identity, impl=impl).numpy().diagonal() == F.type((1 + 2**-12) ** 2))


def test_the_parts_of_a_deep_16_bit_product_stay_in_float32(context, impl):
    # Any stretch of 1024 equal terms is too large for float16, and all sums are exact in float32.
    terms = np.append(np.repeat([8.0, -8.0], 1 << 14), [0.125] * 8)
    a, b = rt.asarray(np.tile(terms, (8, 1)), "h"), rt.full((len(terms), 8), 8, "h")
    assert np.all(rt.matmul(a, b, impl=impl).numpy() == 8)


def test_more_rows_than_a_grid_has(context, impl):
    x = rt.arange(140000.0).reshape(70000, 2)
    for one in (x, x.copy("F")):
        assert float(rt.matmul(one, [1.0, -2.0], impl=impl)[-1]) == -140000


@pytest.mark.on_gpu
def test_long_float32_sums_do_not_stall(context):
    rows = 2**25 + 2000
    x = rt.ones((rows, 2), "f")
    for result in (x.T @ x, rt.gram(x), x[:, 0] @ x, rt.mmchain(x, F.type([0.5, 0.5]))):
        assert np.all(result.numpy() == rows)
    assert np.all((rt.to_csr(x).T @ x).numpy() == rows)


def test_a_long_sparse_column_does_not_drift(context):
    rows = 20_000
    x = rt.CsrMatrix((np.full(rows, 0.1, F), np.zeros(rows, int), np.arange(rows + 1)), (rows, 300))
    assert float(rt.gram(x)[0, 0]) == F.type(rows * float(F.type(0.1)) ** 2)


@pytest.mark.on_gpu
def test_over_two_billion_cells(context):
    x = rt.zeros((2**21 + 1, 1024), "h")
    x[-1, -2:] = [2, 3]
    ones = rt.ones((1024, 2), "h")
    for impl in ("kernel", "library"):
        assert rt.matmul(x, ones, impl=impl)[-1].numpy().tolist() == [5, 5]
        repeated = np.broadcast_to(x[-1], x.shape)
        assert bool(np.all(rt.matmul(repeated, ones, impl=impl) == 5))
        layers = x[:, None]
        assert (
            float(rt.matmul(layers[..., -4:], layers[..., -4:].transpose(0, 2, 1), impl=impl)[-1])
            == 13
        )
        assert rt.gram(x, impl=impl)[-1, -3:].numpy().tolist() == [0, 6, 9]
    assert float((x @ ones[:, 0])[-1]) == 5
    assert rt.mmchain(x, ones[:, 0])[-3:].numpy().tolist() == [0, 10, 15]
    assert rt.to_csr(x).to_scipy()[-1:, -2:].toarray().tolist() == [[2, 3]]


def test_sparse_products_repeat_bit_for_bit(context, device, impl):
    host = sparse.csr_array(np.tile(F.type([1e8, 1, -1e8]), (4, 10000)))
    for flipped, width in itertools.product((False, True), ((), (3,))):
        seen = set()
        for _ in range(2):
            x = rt.to_csr(host).T if flipped else rt.to_csr(host)
            ones = rt.ones((x.shape[1], *width), "f")
            for _ in range(1 if device == "sim" else 100):
                seen.add(rt.matmul(x, ones, impl=impl).numpy().tobytes())
        assert len(seen) == 1


def test_threads_share_a_context(context, device, impl):
    def work(k):
        with context:
            x, ones = rt.full((64, 64), k + 1, "f"), rt.ones((64, 64), "f")
            for _ in range(3 if device == "sim" else 500):
                assert np.all(rt.matmul(x, ones, impl=impl).numpy() == 64 * (k + 1))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_short_threads_and_failed_calls_leak_nothing(device, impl):
    code = f"""
import contextlib, resource, threading
from precast import runtime as rt

x, matrix, sums = rt.ones((8, 8)), rt.to_csr(rt.eye(8)), []

def work():
    sums.append(rt.matmul(matrix, rt.matmul(x, x, impl="{impl}"), impl="{impl}").numpy().sum())
    with contextlib.suppress(ValueError):
        rt.matmul(x, x[1:], impl="{impl}")

def levels():
    for _ in range({100 if device == "sim" else 1000}):
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
    return x.context.stats().peak_bytes, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

(device, host), (device_later, host_later) = levels(), levels()
assert set(sums) == {{512}}
assert device_later == device and host_later - host < 4096, (device, device_later, host, host_later)
"""
    done = python(code, PRECAST_DEVICE=device)
    assert (done.returncode, done.stderr) == (0, "")


def test_products_in_a_graph(context, impl):
    a, b = whole_numbers(0, 40, 30), whole_numbers(1, 30, 6)
    x, matrix, scale = rt.asarray(b), rt.to_csr(a), rt.asarray(1.0)
    dense, total = rt.asarray(a), rt.zeros((40, 6))

    def step():
        rt.matmul(dense, x, scale, total, accumulate=True, impl=impl)
        back = rt.matmul(matrix.T, total, impl=impl)
        scaled = matrix * scale
        return back, rt.gram(total, impl=impl), rt.mmchain(scaled, x[:, 0], impl=impl), scaled

    graph, expected = rt.capture(step), np.zeros((40, 6))
    np.testing.assert_array_equal((matrix.T @ np.ones(40)).numpy(), a.sum(axis=0))
    for factor in (2.0, -3.0):
        scale[...], x[...] = factor, b + factor
        back, gram, chain, scaled = graph.replay()
        expected += factor * a @ (b + factor)
        np.testing.assert_array_equal(back.numpy(), a.T @ expected)
        np.testing.assert_array_equal(gram.numpy(), expected.T @ expected)
        np.testing.assert_array_equal(chain.numpy(), factor**2 * a.T @ (a @ (b[:, 0] + factor)))
        np.testing.assert_array_equal(scaled.T.to_scipy().toarray(), factor * a.T)
        np.testing.assert_array_equal(rt.matmul(dense, b, impl=impl).numpy(), a @ b)


def test_eviction_changes_no_bit(make_context, impl):
    context, draw = make_context(memory_limit=1024 * KIB), np.random.default_rng(0).normal
    a, b = rt.asarray(draw(size=(150, 90))), rt.asarray(draw(size=(90, 20)))
    matrix = rt.to_csr(rt.relu(a))

    def results():
        for x in (a, matrix):
            yield rt.matmul(x, b, impl=impl).numpy().tobytes()
            yield rt.mmchain(x, b[:, 0], impl=impl).numpy().tobytes()

    before, again = list(results()), results()
    for expected in before:
        evict_all(context)
        assert next(again) == expected
    assert context.stats().restores > 8


def test_the_simulator_names_the_missing_library(sim):
    x, matrix = rt.eye(3), rt.to_csr(np.eye(3))
    for call in (
        lambda: rt.matmul(x, x, impl="library"),
        lambda: matrix @ matrix,
        lambda: rt.solve(rt.eye(200), rt.ones(200)),
        lambda: rt.cholesky(rt.eye(200)),
        lambda: rt.lstsq(x[:2], x[:2]),
    ):
        with pytest.raises(rt.LibraryError, match="pip install 'cuda-toolkit"):
            call()


@pytest.mark.on_gpu
def test_without_cublas_the_kernels_serve(context, monkeypatch):
    monkeypatch.setattr(cublas.LIBRARY, "name", "absent")
    monkeypatch.delitem(cublas.LIBRARY.__dict__, "loaded", raising=False)
    a = whole_numbers(0, 300, 300)
    np.testing.assert_array_equal((rt.asarray(a) @ a).numpy(), a @ a)
    with pytest.raises(rt.LibraryError, match=r"matmul: cuBLAS.*pip install 'cuda-toolkit"):
        rt.matmul(a, a, impl="library")
