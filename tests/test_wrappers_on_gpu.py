"""Computes with the wrappers that no operation calls, as a user of them would."""

import numpy as np
import pytest
from scipy import sparse

from precast import runtime as rt
from precast.generated import cublas, cusparse
from precast.runtime.dtypes import BY_SUFFIX
from precast.runtime.handles import wrappers

pytestmark = pytest.mark.on_gpu
in_double_and_single = pytest.mark.parametrize("suffix", "df")
A = np.array([[4.0, 0, 1], [0, 3, 0], [2, 0, 5]])
B = np.array([[0.0, 1, 0], [0, -2, 0], [3, 0, 1]])
X, Y = np.array([1.0, -2, 3]), np.array([2.0, 0, -1])


def at(x):
    return x._buffer.address


@pytest.fixture
def call(context, suffix):
    """Calls `library.function` with the context's handle, and addresses for arrays."""

    def call(name, *arguments):
        library, function = name.split(".")
        module = wrappers(library, BY_SUFFIX[suffix])
        function = getattr(module if hasattr(module, function) else wrappers(library), function)
        context.handles.require("test", library)
        words = [at(one) if isinstance(one, rt.Array) else one for one in arguments]
        return context.handles.run(library, function, *words)

    return call


def test_dot_and_axpy(call, suffix):
    x, y, result = rt.asarray(X, suffix), rt.asarray(Y, suffix), rt.zeros((), suffix)
    call("cublas.axpy", 3, 2.0, x, 1, y, 1)
    call("cublas.set_pointer_mode", cublas.POINTER_MODE_DEVICE)
    call("cublas.dot", 3, x, 1, y, 1, result)
    assert float(result) == X @ (2 * X + Y)


@in_double_and_single
def test_gemv_geam_and_getrs(call, suffix):
    a, b, x, y = (rt.asarray(one, suffix) for one in (A.T.copy(), B.T.copy(), X, Y))
    call("cublas.gemv", cublas.OP_N, 3, 3, 2.0, a, 3, x, 1, -1.0, y, 1)
    np.testing.assert_array_equal(y.numpy(), 2 * A @ X - Y)
    c = rt.zeros((3, 3), suffix)
    call("cublas.geam", cublas.OP_N, cublas.OP_T, 3, 3, 2.0, a, 3, -1.0, b, 3, c, 3)
    np.testing.assert_array_equal(c.numpy().T, 2 * A - B.T)

    workspace = rt.empty(call("cusolver.getrf_buffer_size", 3, 3, a, 3), suffix)
    pivots, info = rt.zeros(3, "i"), rt.ones((), "i")
    call("cusolver.getrf", 3, 3, a, 3, workspace, pivots, info)
    call("cusolver.getrs", cublas.OP_N, 3, 1, a, 3, pivots, x, 3, info)
    assert int(info) == 0
    np.testing.assert_allclose(x.numpy(), np.linalg.solve(A, X), 1e-6)


@in_double_and_single
def test_potrs(call, suffix):
    factor, x = rt.cholesky(rt.asarray(A @ A.T, suffix)).copy("F"), rt.asarray(X, suffix)
    call("cusolver.potrs", cublas.FILL_MODE_LOWER, 3, 1, factor, 3, x, 3, rt.ones((), "i"))
    np.testing.assert_allclose(x.numpy(), np.linalg.solve(A @ A.T, X), 1e-5)


def new_csr(entries, suffix):
    return rt.zeros(entries, suffix), rt.zeros(4, "i"), rt.zeros(entries, "i")


def dense(values, starts, indices):
    return sparse.csr_array(
        (values.numpy().astype(float), indices.numpy(), starts.numpy())
    ).toarray()


def test_conversions(call, suffix):
    own, source = wrappers("cusparse", BY_SUFFIX[suffix]), rt.asarray(A, suffix)
    values, starts, indices = made = new_csr(5, suffix)
    with (
        own.create_dn_mat(3, 3, 3, at(source), cusparse.ORDER_ROW) as full,
        own.create_csr(3, 3, 0, at(starts), 0, 0) as matrix,
    ):
        scratch = rt.empty(call("cusparse.dense_to_sparse_buffer_size", full, matrix))
        call("cusparse.dense_to_sparse_analysis", full, matrix, scratch)
        assert cusparse.sp_mat_get_size(matrix) == (3, 3, 5)
        cusparse.csr_set_pointers(matrix, at(starts), at(indices), at(values))
        call("cusparse.dense_to_sparse", full, matrix, scratch)
        np.testing.assert_array_equal(dense(*made), A)

        source[...] = 9
        scratch = rt.empty(call("cusparse.sparse_to_dense_buffer_size", matrix, full))
        call("cusparse.sparse_to_dense", matrix, full, scratch)
        np.testing.assert_array_equal(source.numpy(), A)

    turned = new_csr(5, suffix)
    scratch = rt.empty(call("cusparse.csr2csc_buffer_size", 3, 3, 5, *made, *turned))
    call("cusparse.csr2csc", 3, 3, 5, *made, *turned, scratch)
    np.testing.assert_array_equal(dense(*turned), A.T)


@in_double_and_single
def test_sparse_add(call, suffix):
    a, b, count = rt.to_csr(A, suffix), rt.to_csr(B, suffix), np.zeros(1, np.int32)
    total = new_csr(6, suffix)
    with cusparse.create_mat_descr() as kind:
        parts = [(kind, x.nnz, x.data, x.indptr, x.indices) for x in (a, b)]
        problem = (3, 3, 1.0, *parts[0], 2.0, *parts[1], kind, *total)
        scratch = rt.empty(call("cusparse.csrgeam2_buffer_size", *problem))
        patterns = [one for part in parts for one in (*part[:2], *part[3:])]
        call("cusparse.csrgeam2_nnz", 3, 3, *patterns, kind, total[1], count.ctypes.data, scratch)
        call("cusparse.csrgeam2", *problem, scratch)
    assert count[0] == 6
    np.testing.assert_array_equal(dense(*total), A + 2 * B)
