"""The shapes and densities of SystemML's own tests of its GPU back end, in double."""

import itertools

import numpy as np
import pytest
from scipy import sparse

from precast import runtime as rt
from tests.support import IMPLS

pytestmark = pytest.mark.on_gpu
every_density = pytest.mark.parametrize("density", [0, 0.03, 0.3, 0.9])
SIDES = (1, 64, 130, 1024, 2049)
PRODUCTS = [
    *itertools.product((1, 121), (1, 123), (1, 122)),
    *[(32, 1966, 256), (5000, 50, 1), (5000, 50, 20), (32, 60, 2058), (32, 90, 2058)],
    *itertools.product((1, 128, 1024), repeat=3),
]


def draw(rows, columns, density, seed=0):
    rng = np.random.default_rng([seed, rows, columns])
    return rng.uniform(-10, 10, (rows, columns)) * (rng.random((rows, columns)) < density)


def forms(host):
    """Dense and CSR, each stored as it is and as the view of its transpose."""
    for make in (rt.asarray, rt.to_csr):
        yield make(host)
        yield make(host.T.copy()).T


@pytest.fixture
def assert_close(context):
    """Compares on the device and waits once at the end, since there are thousands of results."""
    excesses = []

    def compare(result, expected):
        dense = result.to_dense() if isinstance(result, rt.CsrMatrix) else result
        assert dense.shape == expected.shape
        excesses.append((abs(dense - expected).max() - 1e-9 * abs(expected).max())[None])

    yield compare
    assert np.flatnonzero(~(rt.concatenate(excesses).numpy() <= 0)).tolist() == []


@every_density
def test_products(assert_close, density):
    for m, k, n in PRODUCTS:
        a, b = draw(m, k, density), draw(k, n, density, seed=1)
        expected, rights = rt.asarray(a @ b), list(forms(b))
        gram, chain = rt.asarray(a.T @ a), rt.asarray(a.T @ (a @ b[:, 0]))
        for x, impl in itertools.product(forms(a), IMPLS):
            is_sparse = isinstance(x, rt.CsrMatrix)
            for y in rights[: 2 if is_sparse and impl == "kernel" else 4]:
                assert_close(rt.matmul(x, y, impl=impl), expected)
            assert_close(rt.gram(x, impl=impl), gram)
            assert_close(rt.mmchain(x, b[:, 0], impl=impl), chain)


@every_density
def test_csr_cellwise_reductions_transposition_and_concatenation(assert_close, density):
    for rows, columns in itertools.product(SIDES, SIDES):
        a, b = draw(rows, columns, density), draw(rows, columns, density, seed=1)
        x, y = rt.asarray(sparse.csr_array(a)), rt.to_csr(b)
        for result, expected in [
            (x + y, a + b),
            (x - y, a - b),
            (x * b[0], a * b[0]),
            (x + b[:, :1], a + b[:, :1]),
            (x * 0.5, a * 0.5),
            (20 - x, 20 - a),
            (rt.concatenate([x, y], 1).T, np.hstack([a, b]).T),
            *((x.sum_squares(axis), (a * a).sum(axis)) for axis in (None, 0, 1)),
            *((x.var(axis), a.var(axis)) for axis in (None, 0, 1)),
            *((x.max(axis), a.max(axis)) for axis in (None, 0, 1)),
        ]:
            assert_close(result, rt.asarray(expected))


@every_density
def test_csr_slices(context, density):
    a = draw(100, 100, density)
    x, bounds = rt.to_csr(a), itertools.combinations_with_replacement((0, 4, 9, 99), 2)
    for key in itertools.product([slice(low, high + 1) for low, high in bounds], repeat=2):
        np.testing.assert_array_equal(x[key].to_scipy().toarray(), a[key])
