"""CSR matrices: where they come from, what is done with them, and where they go."""

import copy
import dataclasses
import inspect
import itertools
import operator
import pickle
import warnings

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from scipy import sparse

from precast import runtime as rt
from tests.records import RECORDS
from tests.records.cellwise import CELLWISE
from tests.records.checking import check
from tests.records.record import Call, Sparse
from tests.support import (
    KIB,
    LAYOUTS,
    PRECISIONS,
    ROOT,
    assert_matches,
    both_ways,
    evict_all,
    host_matrix,
    place,
)

REDUCTIONS = [
    *("sum", "sum_squares", "mean", "min", "max", "prod", "var", "std"),
    *("count_nonzero", "argmin", "argmax"),
]


def assert_holds(matrix, expected, tidy=False):
    """With `tidy`, no zero may be stored."""
    assert isinstance(matrix, rt.CsrMatrix)
    assert matrix.shape == expected.shape
    found = matrix.to_scipy()
    found.check_format(full_check=True)
    assert found.has_canonical_format
    np.testing.assert_array_equal(found.toarray(), expected)
    np.testing.assert_array_equal(matrix.to_dense().numpy().astype(float), expected)
    assert not tidy or matrix.nnz == np.count_nonzero(expected)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_to_csr_and_transposition(context, dtype, layout):
    for shape in [(0, 3), (3, 0), (1, 1), (70, 33), (3, 1500), (1100, 2)]:
        host = host_matrix(*shape)
        host[:1, :1], host[-1:, -1:] = np.nan, -0.0
        x = rt.to_csr(place(host.astype(dtype), layout))
        assert x.dtype == dtype
        assert_holds(x, host, tidy=True)
        assert_holds(rt.transpose(x), host.T, tidy=True)
        assert_holds(x.T.T, host)
        expected = sparse.csr_array(host.T)
        assert x.T.indptr.numpy().tolist() == expected.indptr.tolist()
        assert x.T.indices.numpy().tolist() == expected.indices.tolist()


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "dia", "dok", "lil"])
@pytest.mark.parametrize("family", [sparse.csr_array, sparse.csr_matrix])
def test_every_scipy_format(context, form, family):
    host = host_matrix(6, 8)
    for make in (rt.asarray, rt.to_csr, rt.CsrMatrix):
        assert_holds(make(family(host).asformat(form)), host)


@pytest.mark.parametrize(
    ("given", "precision", "held"),
    [
        (bool, None, "d"),
        (np.int8, "f", "f"),
        (np.int64, None, "d"),
        (np.float32, None, "f"),
        (float, "h", "h"),
    ],
)
def test_value_types(make_context, given, precision, held):
    make_context(precision=precision)
    x = rt.asarray(sparse.csr_array(np.eye(3).astype(given)))
    assert x.dtype == PRECISIONS[held]
    assert_holds(x, np.eye(3))
    assert x.astype("b").dtype == rt.astype(x, "b").dtype == PRECISIONS["b"]


def test_untidy_input_is_tidied_and_left_alone(context):
    parts = ([1.0, 2, 4, 5, -5], [2, 0, 2, 1, 1], [0, 3, 5])
    host = sparse.csr_array(parts, (2, 3))
    host.has_canonical_format = True
    coordinates = (parts[0], ([0, 0, 0, 1, 1], parts[1]))
    for x in (rt.asarray(host), rt.CsrMatrix(parts, (2, 3)), rt.CsrMatrix(coordinates)):
        assert_holds(x, np.array([[2, 0, 5], [0, 0, 0]]))
        assert float(x.sum_squares()) == 29
    assert (host.data.tolist(), host.indices.tolist(), host.indptr.tolist()) == parts


@pytest.mark.parametrize("make", [sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize(
    ("indices", "starts"),
    [
        ([0, 3], [0, 1, 2, 2]),
        ([0, -1], [0, 1, 2, 2]),
        ([0, 1], [0, 2, 1, 2]),
        ([0, 1], [0, 9, 0, 0]),
    ],
)
def test_invalid_input_is_refused(sim, make, indices, starts):
    host = make(np.diag([1.0, 1.0, 0.0]))
    host.indices[:], host.indptr[:] = indices, starts
    with pytest.raises(ValueError, match=r"asarray.*not a valid sparse matrix"):
        rt.asarray(host)
    with pytest.raises(ValueError, match="CsrMatrix"):
        rt.CsrMatrix(([1.0, 1.0], indices, starts), (3, 3))
    assert sim.stats().allocations == 0


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (
            lambda: sparse.csr_array(([1.0], [2**32 + 1], [0, 1]), (1, 2**32 + 2)),
            ValueError,
            "limit",
        ),
        (lambda: sparse.csr_array(np.eye(2) * 1j), TypeError, "complex"),
        (lambda: sparse.coo_array(np.ones(3)), ValueError, "must be a matrix"),
        (lambda: np.ones(3), ValueError, "must be a matrix"),
        (lambda: ([1.0], [0.5], [0, 1]), TypeError, "integers"),
        (lambda: ([1.0, 2.0], [0, 1], [0, 1]), ValueError, "indptr"),
        (lambda: ([1.0], 4), ValueError, "give"),
        (lambda: ([1.0, 2.0], ([0, 1], [1])), ValueError, "same length"),
    ],
)
def test_what_cannot_be_held(sim, make, error, words):
    with pytest.raises(error, match=f"CsrMatrix.*{words}"):
        rt.CsrMatrix(make())


def test_values_cannot_be_changed_or_made_dense_unasked(sim):
    x = rt.to_csr(np.eye(3))
    for part in (x.data, x.indices, x.indptr):
        with pytest.raises(ValueError, match="read-only"):
            part[0] = 1
    x.to_scipy().indptr[:] = 0
    assert_holds(x[1:], np.eye(3)[1:])
    for call in (np.asarray, rt.cumsum, lambda x: rt.reshape(x, -1), lambda x: rt.lstsq(x, x)):
        with pytest.raises(TypeError, match="to_dense"):
            call(x)


@pytest.mark.parametrize("name", REDUCTIONS)
def test_reductions_count_implicit_zeros(context, name, dtype):
    special = np.array(
        [[0, -1, -2, 0], [-3, -1, -2, -1], [0, 0, 0, 0], [2, np.inf, 0, 1], [1, 0, np.nan, np.nan]]
    )
    hosts = [
        special,
        special[:3],
        host_matrix(40, 9, 0.9),
        host_matrix(3, 700, 0.95),
        np.zeros((2, 3)),
    ]
    record = dataclasses.replace(RECORDS[name], zero_signs=False)
    for host, axis, layout in itertools.product(hosts, (None, 0, -1), ("plain", "transposed")):
        call = Call(host.view(Sparse), axis=axis, keepdims=layout == "plain")
        check(record, call, dtype, (layout,))


def test_reductions_see_stored_zeros_and_take_options(context):
    x = rt.CsrMatrix(([-1.0, 0.0, 0.0, -2.0], [0, 2, 0, 2], [0, 2, 4]), (2, 4))
    host, out = x.to_dense().numpy(), rt.zeros(4, "f")
    assert x.argmax(1).numpy().tolist() == [1, 0]
    assert int(x.count_nonzero()) == 2
    assert x.sum(0, out=out) is out
    assert out.numpy().tolist() == host.sum(0).tolist()
    assert_matches(x.var(1, "f", ddof=1), host.var(1, ddof=1), np.float32, ulps=4)
    assert x[:0].sum(0).numpy().tolist() == [0] * 4
    with pytest.raises(ValueError, match=r"max.*no cells"):
        x[:0].max(0)


@pytest.mark.parametrize("record", CELLWISE, ids=lambda record: record.name)
def test_cellwise_keeps_the_pattern_where_zero_stays_zero(context, record):
    arrays = len(inspect.signature(record.function).parameters.keys() - {"out", "decimals"})
    host = host_matrix(5, 7, 0.5)
    for place_of_matrix, number in itertools.product(
        range(record.name == "axpy", arrays), (0.0, 2.0, np.inf)
    ):
        for x in both_ways(host):

            def arguments(matrix, place_of_matrix=place_of_matrix, number=number):
                return [matrix if i == place_of_matrix else number for i in range(arrays)]

            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                expected = record.reference(*arguments(host))
                keeps = record.reference(*arguments(np.zeros(1))) == 0
            result = record.function(*arguments(x))
            assert isinstance(result, rt.CsrMatrix) == keeps
            dense = result.to_dense() if keeps else result
            assert_matches(dense, expected, np.float64, record.ulps, zero_signs=False)


@pytest.mark.parametrize("function", [operator.add, operator.sub, operator.mul, operator.lt])
def test_two_csr_matrices_give_one_with_no_stored_zeros(context, dtype, function):
    for densities in [(0.3, 0.3), (0.03, 0.9), (0, 0.3), (0, 0)]:
        a, b = (host_matrix(30, 41, density, seed) for seed, density in enumerate(densities))
        for x, y in itertools.product(both_ways(a, dtype), both_ways(b, dtype)):
            assert_holds(function(x, y), function(a, b), tidy=True)
        assert_holds(function(x, x), function(a, a), tidy=True)


@pytest.mark.parametrize("density", [0, 0.3])
@pytest.mark.parametrize("name", ["where", "clip"])
def test_three_csr_matrices_give_one_too(context, dtype, name, density):
    hosts = [host_matrix(9, 14, (0.4, density, 0.5)[seed], seed) for seed in range(3)]
    for turn in range(2):
        operands = [both_ways(one, dtype)[(turn * place) % 2] for place, one in enumerate(hosts, 1)]
        assert_holds(getattr(rt, name)(*operands), getattr(np, name)(*hosts), tidy=True)
    nothing = [rt.CsrMatrix((9, 14), dtype=dtype) for _ in hosts]
    assert_holds(getattr(rt, name)(*nothing), np.zeros((9, 14)), tidy=True)
    x, host = operands[0], hosts[0]
    assert_holds(rt.where(x > 0, x, x * 2), np.where(host > 0, host, host * 2), tidy=True)


def test_csr_with_dense(context):
    a, b = host_matrix(6, 5), host_matrix(6, 5, 1, seed=1) + 0.125
    for x, other in itertools.product(both_ways(a), (b, b[0], b[:, :1], np.array(2.0))):
        dense = rt.asarray(other)
        assert_holds(x * dense, a * other)
        assert_holds(other * x, a * other)
        assert_holds(x / dense, a / other)
        np.testing.assert_array_equal((x + dense).numpy(), a + other)
        np.testing.assert_array_equal((dense - x).numpy(), other - a)
    assert_holds(x * np.full(5, np.inf), np.where(a == 0, 0, np.copysign(np.inf, a)))
    assert_holds(x[:1] * x, a[:1] * a)
    np.testing.assert_array_equal((x == x).numpy(), np.ones_like(a))
    total = rt.asarray(b)
    total += x
    np.testing.assert_array_equal(total.numpy(), a + b)
    with pytest.raises(ValueError, match=r"add.*broadcast"):
        x + x.T


def keys(size):
    bound = st.none() | st.integers(-size - 1, size + 1)
    index = st.integers(-size, size - 1)
    return (
        st.builds(slice, bound, bound, st.sampled_from([None, None, 2, -1]))
        | index
        | st.lists(index, max_size=6)
    )


@settings(max_examples=120)
@given(keys(9), keys(12), st.booleans(), st.sampled_from(list(PRECISIONS)))
def test_slices(context, rows, columns, flipped, suffix):
    host = host_matrix(9, 12, 0.4)
    x = both_ways(host, suffix)[flipped]
    if isinstance(rows, list) and isinstance(columns, list):
        with pytest.raises(IndexError, match="one axis at a time"):
            x[rows, columns]
    elif isinstance(rows, int) or isinstance(columns, int):
        np.testing.assert_array_equal(x[rows, columns].numpy(), host[rows, columns])
    else:
        assert_holds(x[rows, columns], host[rows, columns], tidy=True)


def test_take_and_concatenate(context):
    a, b, picks = host_matrix(6, 5), host_matrix(6, 5, seed=1), [4, -1, 0, 4]
    for x, y in itertools.product(both_ways(a), both_ways(b, "f")):
        assert_holds(x[rt.asarray(picks)], a[picks])
        assert_holds(rt.take(x, picks, axis=1), a[:, picks])
        assert_holds(x[..., 1:3], a[:, 1:3])
        for axis in (0, 1):
            assert_holds(rt.concatenate([x, y, x], axis), np.concatenate([a, b, a], axis))
    np.testing.assert_array_equal(rt.concatenate([x, b]).numpy(), np.concatenate([a, b]))
    for key in ([6], (0, 5), (0, 0, 0), None, [[0]]):
        with pytest.raises(IndexError, match="getitem"):
            x[key]
    with pytest.raises(ValueError, match=r"concatenate.*does not match"):
        rt.concatenate([x, x.T])


def test_nothing_dense_is_built(make_context):
    make_context(memory_limit=4096 * KIB)
    size, rng = 20_000, np.random.default_rng(0)
    host = sparse.csr_array(
        (rng.integers(1, 5, 900), rng.integers(0, size, (2, 900))), (size, size), float
    )
    x, ones = rt.asarray(host), np.ones(size)
    for found, expected in [
        ((x + x.T).sum(0), (host + host.T).sum(0)),
        (rt.sqrt(x * x * ones).max(1), host.max(1).toarray()),
        (x[100:, ::2].count_nonzero(), host[100:, ::2].count_nonzero()),
        (x.argmax(), host.argmax()),
        (rt.mmchain(x, ones), host.T @ (host @ ones)),
        (rt.gram(x[:, :200]), (host.T @ host)[:200, :200].toarray()),
    ]:
        np.testing.assert_array_equal(found.numpy(), expected)


def test_eviction_pickles_copies_and_contexts(make_context, dtype):
    other, context = make_context(), make_context(memory_limit=256 * KIB)
    host = host_matrix(30, 20)
    for x in both_ways(host, dtype):
        evict_all(context)
        copies = [pickle.loads(pickle.dumps(x)), copy.deepcopy(x), rt.copy(x), x.to(other)]
        for one in (x, *copies):
            assert one.dtype == dtype
            assert_holds(one, host)
        assert [one.context for one in copies] == [context] * 3 + [other]
    assert context.stats().restores
    with pytest.raises(ValueError, match="different contexts"):
        x + copies[-1]


def test_pickles_of_format_1_open(sim):
    matrices = pickle.loads((ROOT / "tests/csr-format-1.pickle").read_bytes())
    assert [one.dtype for one in matrices] == list(PRECISIONS.values())
    for x in matrices:
        assert_holds(x, np.array([[0, 1.5, 0], [-2, 0, np.inf]]))
    with pytest.raises(pickle.UnpicklingError, match="Upgrade"):
        rt.unpickle_csr(2)


def test_a_graph_cannot_make_a_pattern(context):
    x, dense = rt.to_csr(np.eye(3)), rt.eye(3)
    for step in (lambda: x + x, lambda: x[1:], lambda: rt.to_csr(dense), lambda: x @ x):
        with pytest.raises(rt.CaptureError, match="pattern"):
            rt.capture(step)
    assert rt.capture(lambda: rt.sqrt(x * 4).max(0)).replay().numpy().tolist() == [2, 2, 2]


@pytest.mark.on_gpu
@pytest.mark.parametrize("limit", [0.5, 8192 * KIB])
def test_csr_times_csr(make_context, dtype, limit):
    make_context(memory_limit=limit)
    for densities in [(0.3, 0.3), (0.03, 0.03), (0, 0.3)]:
        a, b = (
            np.sign(host_matrix(150, 90, densities[0])),
            np.sign(host_matrix(90, 130, densities[1])),
        )
        for x, y in itertools.product(both_ways(a, dtype), both_ways(b, dtype)):
            assert_holds(x @ y, a @ b, tidy=True)
        assert_holds(rt.matmul(x, y, -0.5), -0.5 * a @ b)
    assert_holds(rt.to_csr([[1.0, 0.0]]) @ rt.to_csr([[0.0], [1.0]]), np.zeros((1, 1)), tidy=True)


@pytest.mark.on_gpu
def test_csr_times_csr_repeats_bit_for_bit(context):
    a = rt.to_csr(sparse.random_array((400, 3000), density=0.1, rng=0), "f")
    assert len({(a @ a.T).data.numpy().tobytes() for _ in range(20)}) == 1


def test_op_takes_csr(sim):
    x = rt.op("to_csr_f")(sparse.eye_array(3, dtype=np.float32))
    assert_holds(rt.op("multiply_f")(x, 2), 2 * np.eye(3))
    with pytest.raises(TypeError, match=r"sum_d.*float32"):
        rt.op("sum_d")(x)


def test_host_data_is_not_narrowed_on_its_way(make_context):
    make_context(precision="single")
    host = np.array([[1 + 1e-12, 1e-60, 1e60]])
    x = rt.CsrMatrix(host, dtype="d")
    assert_holds(x, host)
    assert_holds(x * host, host * host)
    assert_holds(rt.CsrMatrix((np.uint8([200, 200]), ([0, 0], [1, 1]))), np.array([[0, 400]]))


def test_what_a_scipy_user_writes(context):
    a = host_matrix(6, 6)
    x, theirs, mask = rt.to_csr(a), sparse.csr_array(a.T), a[:, 0] > 0
    assert_holds(x.multiply(theirs), a * a.T)
    assert_holds(x[mask][:, ~mask], a[mask][:, ~mask])
    assert_holds(rt.CsrMatrix((3, 4)), np.zeros((3, 4)))
    np.testing.assert_array_equal((rt.asarray(a) @ theirs).numpy(), x.toarray() @ a.T)
    with pytest.raises(TypeError, match=r"multiply.*cannot be changed"):
        rt.multiply(x, 2, out=x)


def test_0_d_operands_and_broadcasts_stay_sparse(context):
    a = abs(host_matrix(6, 5))
    for x in both_ways(a):
        assert_holds(x > x.mean(), a > a.mean())
        assert_holds(rt.axpy(rt.asarray(2.0), x, x), 3 * a)
        assert_holds(x[:1] * x[:, :1], a[:1] * a[:, :1])
        assert_holds(x - x[:1], a - a[:1])
        assert_holds(x[:1] * np.full((3, 1), np.inf), np.tile(np.where(a[:1], np.inf, 0), (3, 1)))
    with pytest.raises(rt.CaptureError, match="greater"):
        rt.capture(lambda: x > x.mean())


def test_a_transpose_follows_the_graph_that_writes_its_values(context):
    a, factor = host_matrix(4, 3, 0.9), rt.asarray(1.0)
    x = rt.to_csr(a)
    graph = rt.capture(lambda: x * x * factor)
    same = graph.result.astype("d", copy=False)
    for value in (1.0, 10.0):
        factor[...] = value
        graph.replay()
        assert_holds(same.T, (a * a * value).T)


def test_row_starts_reach_the_host_on_first_need_even_in_a_capture(context):
    host = np.arange(12000.0).reshape(3000, 4) % 7
    before = context.stats().bytes_to_host
    x, v = rt.to_csr(rt.asarray(host))[5:, 1:3], rt.ones(2)
    x.to_dense()
    assert context.stats().bytes_to_host - before < 100
    graph = rt.capture(lambda: x @ v)
    graph.replay()
    np.testing.assert_array_equal(graph.result.numpy(), host[5:, 1:3].sum(axis=1))
