"""Solvers, against LAPACK."""

import itertools

import numpy as np
import pytest
import scipy.linalg
from numpy.linalg import LinAlgError

from precast import runtime as rt
from precast.generated.records import MOST_DEFINITE, PROBES
from precast.runtime.linalg import normal_equations
from tests.support import LAYOUTS, PRECISIONS, place

in_double_and_single = pytest.mark.parametrize("suffix", "df")


@pytest.fixture(params=["any_method", "qr"])
def method(request, monkeypatch):
    """Well-conditioned problems would never reach the QR kernel."""
    if request.param == "qr":
        monkeypatch.setattr(normal_equations, "MOST_GROWTH", 0)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape)


def with_condition(rows, columns, condition, seed=0):
    left, right = (
        np.linalg.qr(normal(rows, columns, seed=seed)).Q,
        np.linalg.qr(normal(columns, columns)).Q,
    )
    return left * np.geomspace(1, 1 / condition, columns) @ right


def assert_near(result, expected, dtype, condition):
    assert (result.shape, result.dtype) == (expected.shape, dtype)
    error = np.linalg.norm(result.numpy() - expected)
    assert error <= 8 * condition * np.finfo(dtype).eps * np.linalg.norm(expected)


def checked_call(function, hosts, layout, **options):
    """Also checks that the operands stay as they are, and that `out` gets the same."""
    operands = [place(one, layout) for one in hosts]
    result = function(*operands, **options)
    out = place(np.zeros(result.shape, result.dtype), layout)
    assert function(*operands, out=out, **options) is out
    np.testing.assert_array_equal(out.numpy(), result.numpy())
    for operand, host in zip(operands, hosts, strict=True):
        np.testing.assert_array_equal(operand.numpy(), host)
    return result


@in_double_and_single
@pytest.mark.usefixtures("method")
def test_lstsq(context, dtype, impl):
    shapes = [
        (1, 1, ()),
        (7, 7, ()),
        (5000, 3, (2,)),
        (600, 20, ()),
        (300, 40, (3,)),
        (9, 2, (300,)),
    ]
    for (rows, columns, sides), layout in zip(shapes, itertools.cycle(LAYOUTS), strict=False):
        a = with_condition(rows, columns, 10).astype(dtype)
        b = normal(rows, *sides, seed=1).astype(dtype)
        expected = np.linalg.lstsq(a.astype(float), b.astype(float))[0]
        assert_near(checked_call(rt.lstsq, (a, b), layout, impl=impl), expected, dtype, 100)


@pytest.mark.on_gpu
@in_double_and_single
@pytest.mark.parametrize(
    "shape", [(300_000, 64), (9000, 100), (3000, 255), (900, 400), (30, 70), (300, 500)]
)
@pytest.mark.usefixtures("method")
def test_large_and_wide_lstsq(context, dtype, shape):
    a, b = normal(*shape).astype(dtype), normal(shape[0], 2, seed=1).astype(dtype)
    expected = np.linalg.lstsq(a.astype(float), b.astype(float))[0]
    for impl in [None, "library", *["kernel"] * (shape[1] <= min(shape[0], 255))]:
        assert_near(rt.lstsq(a, b, impl=impl), expected, dtype, 100)


@pytest.mark.parametrize(
    ("suffix", "condition"),
    [("d", 1), ("d", 1e2), ("d", 3e3), ("d", 1e6), ("d", 1e12), ("f", 1e3), ("f", 1e5)],
)
@pytest.mark.parametrize("noise", [0, 1e-3])
def test_lstsq_is_as_accurate_as_lapack(context, device, impl, dtype, condition, noise):
    rows, columns = (700, 12) if device == "sim" else (20_000, 48)
    ours, lapacks = [], []
    for seed in range(3):
        a = with_condition(rows, columns, condition, seed).astype(dtype)
        b = (a @ normal(columns, 4) + noise / condition * normal(rows, 4, seed=9)).astype(dtype)
        exact = exact_least_squares(a, b)
        ours.append(np.linalg.norm(rt.lstsq(a, b, impl=impl).numpy() - exact))
        lapacks.append(np.linalg.norm(scipy.linalg.lstsq(a, b, lapack_driver="gelsy")[0] - exact))
    assert sum(ours) <= 3 * sum(lapacks)


@in_double_and_single
def test_normal_equations_serve_only_where_they_lose_nothing(context, device, dtype, planned):
    """Powers of a variable are near each other in a way that no scaling mends."""
    points, routes = np.random.default_rng(0).random(900 if device == "sim" else 50_000), []
    for columns in range(2, 10):
        a = np.vander(points, columns).astype(dtype)
        b = (a @ normal(columns, 2) + 1e-6 * normal(len(a), 2)).astype(dtype)
        exact = exact_least_squares(a, b).astype(float)
        planned.clear()
        # Float32 problems are solved in float64, so only their rounding is left.
        condition = np.linalg.cond(a) if dtype == np.float64 else 1
        assert_near(rt.lstsq(a, b), exact, dtype, condition / 8)
        routes.append("fold_rows" in planned)
    assert (routes[:3], routes[5:]) == ([False] * 3, [True] * 3)


@in_double_and_single
@pytest.mark.parametrize("year", [9.1, 60.1, 300.1, 2019.1])
def test_columns_of_few_values_cost_lstsq_no_digits(context, device, dtype, year):
    """An intercept and one of two years. The roundings in their long sums do not cancel."""
    years = year + np.random.default_rng(0).integers(
        2, size=100_000 if device == "sim" else 2 << 20
    )
    a = np.column_stack([np.ones(len(years)), years]).astype(dtype)
    b = (a @ [3.3, 0.7]).astype(dtype)
    exact = exact_least_squares(a, b[:, None])[:, 0].astype(float)
    assert_near(rt.lstsq(a, b), exact, dtype, year if dtype == np.float64 else 1 / 4)


@pytest.mark.parametrize(("shape", "limit"), [((100_000, 2), 3_600_000), ((200, 40), 180_000)])
def test_lstsq_needs_little_room_beside_its_operands(make_context, shape, limit):
    make_context(memory_limit=limit)
    a, b = normal(*shape), normal(shape[0], 2, seed=1)
    assert_near(rt.lstsq(a, b), np.linalg.lstsq(a, b)[0], np.float64, 10)


@in_double_and_single
def test_each_width_of_the_normal_equations(context, device, dtype, planned):
    widths = [1, 5, 15, 16, 31, 47, 64, 77] + [95, 111, 123] * (device != "sim")
    for columns, layout in zip(widths, itertools.cycle(LAYOUTS), strict=False):
        a, b = (normal(301, one).astype(dtype) for one in (columns, columns % 4 + 1))
        expected = np.linalg.lstsq(a.astype(float), b.astype(float))[0]
        assert_near(checked_call(rt.lstsq, (a, b), layout), expected, dtype, 4)
    assert "fold_rows" not in planned


@pytest.mark.parametrize("units", [(1e-160, 1), (1e-90, 1e-230), (1e90, 1e230), (1, 0)])
def test_lstsq_where_products_of_cells_leave_the_range(context, units):
    a, b = normal(50, 3), normal(50)
    found = rt.lstsq(a * units[0], b * units[1]).numpy()
    np.testing.assert_allclose(found, np.linalg.lstsq(a, b)[0] * (units[1] / units[0]), 1e-13)


def test_many_small_singular_values_do_not_add_up_to_a_lost_rank(context, impl):
    left, right = np.linalg.qr(normal(300, 128)).Q, np.linalg.qr(normal(128, 128)).Q
    a, b = (left * np.repeat([1, 1e-5], 64) @ right).astype(np.float32), np.ones(300, np.float32)
    expected = np.linalg.lstsq(a.astype(float), b.astype(float))[0]
    assert_near(rt.lstsq(a, b, impl=impl), expected, np.float32, 1)


def test_the_units_of_columns_do_not_make_a_band_singular(context, impl):
    band, units = 4 * np.eye(6) + np.eye(6, k=1) + np.eye(6, k=-1), 1024.0 ** np.arange(6)
    for solve, a in ((rt.solve, band), (rt.solve_triangular, np.triu(band))):
        found = solve(np.float32(a * units), np.ones(6, np.float32), impl=impl).numpy()
        np.testing.assert_allclose(found * units, np.linalg.solve(a, np.ones(6)), 1e-6)


def exact_least_squares(a, b):
    """By Gram and Schmidt's modified method, in long double."""
    n, both = a.shape[1], np.hstack([a, b]).T.astype(np.longdouble, order="C")
    r = np.zeros((n, len(both)), np.longdouble)
    for j in range(n):
        unit = both[j] / np.sqrt((both[j] ** 2).sum())
        r[j, j:] = (both[j:] * unit).sum(axis=1)
        both[j:] -= r[j, j:, None] * unit
    x = r[:, n:]
    for j in reversed(range(n)):
        x[j] = (x[j] - r[j, j + 1 : n] @ x[j + 1 :]) / r[j, j]
    return x


@in_double_and_single
def test_lstsq_refuses_a_lost_rank_however_many_rows(context, device, impl, dtype):
    for rows in (5, 3000) if device == "sim" else (5, 3000, 5_000_000):
        a, b = normal(rows, 4).astype(dtype), np.ones(rows, dtype)
        for last in (0 * a[:, 0], a[:, 1], a[:, 0] / 3 - a[:, 2], np.nan * a[:, 0]):
            with pytest.raises(LinAlgError, match="lstsq: a is rank deficient"):
                rt.lstsq(np.column_stack([a[:, :3], last]), b, impl=impl)
        a[:, 3] = a[:, 0] + 1000 * np.finfo(dtype).eps * a[:, 3]
        assert np.isfinite(rt.lstsq(a, b, impl=impl).numpy()).all()


@pytest.mark.parametrize(("suffix", "huge"), [("d", 1e200), ("f", 1e25)])
@pytest.mark.usefixtures("method")
def test_units_do_not_matter_to_lstsq(context, impl, dtype, huge):
    a, b, units = normal(50, 3), normal(50), np.array([huge, 1, 1 / huge])
    found = rt.lstsq((a * units).astype(dtype), b.astype(dtype), impl=impl).numpy()
    np.testing.assert_allclose(found * units, np.linalg.lstsq(a, b)[0], 200 * np.finfo(dtype).eps)


def test_nan_in_one_right_side_stays_there(context, impl):
    a, b = normal(30, 3), normal(30, 2)
    b[4, 0] = np.nan
    found = rt.lstsq(a, b, impl=impl).numpy()
    assert np.isnan(found[:, 0]).all()
    np.testing.assert_allclose(found[:, 1], np.linalg.lstsq(a, b[:, 1])[0], 1e-12)


@in_double_and_single
def test_solve_triangular(context, device, impl, dtype):
    choices = itertools.product(
        (1, 37, 300 if device == "sim" else 1100), (0, "T"), (False, True), (False, True)
    )
    for (n, trans, lower, unit), layout in zip(choices, itertools.cycle(LAYOUTS), strict=False):
        a = (normal(n, n) / n + np.diag(2 + np.arange(n) % 3)).astype(dtype)
        a[(np.triu_indices if lower else np.tril_indices)(n, 1 if lower else -1)] = np.nan
        b = normal(n, *[3] * lower).astype(dtype)
        options = {"trans": trans, "lower": lower, "unit_diagonal": unit}
        expected = scipy.linalg.solve_triangular(a.astype(float), b, check_finite=False, **options)
        result = checked_call(rt.solve_triangular, (a, b), layout, impl=impl, **options)
        assert_near(result, expected, dtype, 4)
    with pytest.raises(LinAlgError, match="solve_triangular: a is singular"):
        rt.solve_triangular([[1.0, 2.0], [0.0, 0.0]], [1.0, 1.0], impl=impl)


@in_double_and_single
@pytest.mark.parametrize("n", [1, 17, 32, 33, 79, 111, 129, 160, 161, 256, 513, 2049])
def test_solve_and_cholesky(context, device, dtype, n):
    if device == "sim" and n * (n + 16) * np.dtype(dtype).itemsize > 60_000:
        pytest.skip("needs cuSOLVER, or a GPU's shared memory")
    a, layout = with_condition(n, n, 100).astype(dtype), LAYOUTS[n % 5]
    for b in (normal(n).astype(dtype), normal(n, 3).astype(dtype)):
        expected = np.linalg.solve(a.astype(float), b.astype(float))
        assert_near(checked_call(rt.solve, (a, b), layout), expected, dtype, 100 + n)

    definite = (a.T @ a + np.eye(n) / 10).astype(dtype)
    expected = np.linalg.cholesky(definite.astype(float))
    definite[np.triu_indices(n, 1)] = np.nan
    factor = checked_call(rt.cholesky, [definite], layout)
    assert_near(factor, expected, dtype, 10)
    assert not np.triu(factor.numpy(), 1).any()
    assert_near(rt.cholesky(definite.T, upper=True), expected.T, dtype, 10)
    assert_near(rt.solve_triangular(factor, b, lower=True), np.linalg.solve(expected, b), dtype, 30)


@in_double_and_single
def test_small_systems(context, impl, dtype):
    for n, layout in zip((1, 2, 32, 33, 70), LAYOUTS, strict=True):
        a, b = with_condition(n, n, 100).astype(dtype), normal(n, *[2] * (n % 2)).astype(dtype)
        expected = np.linalg.solve(a.astype(float), b.astype(float))
        assert_near(checked_call(rt.solve, (a, b), layout, impl=impl), expected, dtype, 100)
    for a, b, x in [
        ([[0, 2], [4, 0]], [6, 8], [2, 3]),
        ([[2**-60, 0], [2**40, 2**60]], [2**-60, 2**41], [1, 2**-20]),
    ]:
        assert rt.solve(dtype.type(a), dtype.type(b), impl=impl).numpy().tolist() == x


@in_double_and_single
def test_singular_systems(context, device, impl, dtype):
    n = 60 if impl == "kernel" else 300
    low_rank = normal(n, n - 1) @ normal(n - 1, n)
    for a in (
        [[2, 6], [1, 3]],
        np.arange(9).reshape(3, 3) / 10,
        np.zeros((2, 2)),
        [[np.nan]],
        low_rank,
    ):
        with pytest.raises(LinAlgError, match="solve: a is singular"):
            rt.solve(np.asarray(a, dtype), np.ones(len(a), dtype), impl=impl)


@in_double_and_single
@pytest.mark.parametrize("n", [128, MOST_DEFINITE - PROBES])
def test_the_largest_factors_that_need_no_library(sim, dtype, n):
    a = with_condition(n, n, 100)
    definite = (a.T @ a + np.eye(n) / 10).astype(dtype)
    assert_near(rt.cholesky(definite), np.linalg.cholesky(definite.astype(float)), dtype, 10)


def spoiled(n, row, column, value):
    a = np.eye(n)
    a[row, column] = value
    return a


@in_double_and_single
def test_what_is_not_positive_definite(context, device, dtype):
    n = 40 if device == "sim" else 300
    low_rank = normal(n - 1, n)
    for a in (
        [[1, 2], [2, 1]],
        [[-1]],
        [[0.1, 0.3], [0.3, 0.9]],
        [[np.nan]],
        low_rank.T @ low_rank,
        *(spoiled(n, n - 1, n - 1, value) for value in (0, -1, np.inf, np.nan)),
        *(spoiled(n, n - 1, 3, value) for value in (1, 2, np.inf, np.nan)),
    ):
        with pytest.raises(LinAlgError, match="cholesky: a is not positive definite"):
            rt.cholesky(np.asarray(a, dtype))
    units = dtype.type([2.0**-40, 2.0**40])
    a = dtype.type([[4, 2], [2, 2]]) * units * units[:, None]
    np.testing.assert_allclose(rt.solve(a, units).numpy() * units, [0, 0.5], atol=1e-6)
    np.testing.assert_allclose(rt.cholesky(a).numpy() / units[:, None], [[2, 0], [1, 1]], 1e-6)


@pytest.mark.parametrize(("suffix", "huge"), [("d", 1e150), ("f", 1e18)])
def test_units_do_not_matter_to_cholesky(context, device, dtype, huge):
    n = 20 if device == "sim" else 300
    a, units = with_condition(n, n, 10), np.geomspace(1 / huge, huge, n)
    factor = rt.cholesky((a.T @ a * units * units[:, None]).astype(dtype))
    assert_near(factor / units[:, None].astype(dtype), np.linalg.cholesky(a.T @ a), dtype, 10)


@pytest.mark.parametrize("sides", [40, 100])
def test_small_systems_with_many_right_sides(context, sides):
    a, b = np.triu(normal(9, 9)) + 4 * np.eye(9), normal(9, sides)
    for solve in (rt.solve, rt.solve_triangular):
        assert_near(solve(a, b), np.linalg.solve(a, b), np.float64, 10)


def test_empty_systems(context):
    for function in (rt.solve, rt.solve_triangular, rt.lstsq):
        assert function(np.ones((0, 0)), np.ones((0, 2))).shape == (0, 2)
    assert rt.lstsq(np.ones((0, 3)), np.ones(0)).numpy().tolist() == [0, 0, 0]
    assert rt.lstsq(np.eye(3), np.ones((3, 0))).shape == (3, 0)
    assert rt.cholesky(np.ones((0, 0))).shape == (0, 0)


@pytest.mark.parametrize("name", ["solve", "solve_triangular", "lstsq"])
def test_bad_arguments(sim, name):
    function, eye = getattr(rt, name), np.eye(3)
    for arguments, error, words in [
        ((np.ones(3), np.ones(3)), ValueError, "matrix"),
        ((eye, np.ones(4)), ValueError, "does not fit"),
        ((eye.astype(PRECISIONS["h"]), np.ones(3, np.float16)), TypeError, "float16"),
        ((eye * 1j, eye), TypeError, "complex"),
    ]:
        with pytest.raises(error, match=f"{name}.*{words}"):
            function(*arguments)
    with pytest.raises(ValueError, match=f"{name}.*out"):
        function(eye, eye, out=rt.zeros(3))
    with pytest.raises(rt.CaptureError, match=name):
        rt.capture(lambda: function(eye, eye))
    with pytest.raises(ValueError, match=f"{name}_d, {name}_f"):
        rt.op(name, "h")


def test_a_refusal_leaves_out_alone(context):
    out = rt.full(2, 7.0)
    with pytest.raises(LinAlgError):
        rt.lstsq(np.ones((5, 2)), np.ones(5), out)
    assert out.numpy().tolist() == [7, 7]
