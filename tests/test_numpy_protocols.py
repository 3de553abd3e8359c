"""NumPy's own functions, given arrays of the device."""

import numpy as np
import pytest
from scipy import sparse, special

from precast import runtime as rt

HOST = np.random.default_rng(0).uniform(0.1, 0.9, (3, 3))
UFUNCS = [
    *(np.add, np.subtract, np.multiply, np.divide, np.power, np.floor_divide),
    *(np.remainder, np.minimum, np.maximum, np.equal, np.not_equal, np.less, np.less_equal),
    *(np.greater, np.greater_equal, np.logical_and, np.logical_or, np.logical_xor, np.matmul),
    *(np.negative, np.positive, np.abs, np.fabs, np.sign, np.square, np.sqrt, np.exp, np.expm1),
    *(np.log, np.log1p, np.floor, np.ceil, np.rint, np.sin, np.cos, np.tan, np.arcsin, np.arccos),
    *(np.arctan, np.sinh, np.cosh, np.tanh, np.logical_not, np.isnan, np.conjugate, special.expit),
]
CALLS = [
    *(
        f"np.{one}(x, axis=0)"
        for one in ("sum", "mean", "prod", "var", "std", "min", "max", "amin")
    ),
    *(
        f"np.{one}(x, 1)"
        for one in ("amax", "argmin", "argmax", "count_nonzero", "cumsum", "cumprod")
    ),
    *(f"np.{one}(x)" for one in ("transpose", "copy", "ravel", "zeros_like", "ones_like", "any")),
    *(f"np.{one}([x, y])" for one in ("concatenate", "stack", "vstack", "hstack")),
    *(f"np.{one}(x, y)" for one in ("dot", "outer", "tensordot", "linalg.solve", "linalg.matmul")),
    *(
        f"np.{one}.{way}(x)"
        for one in ("add", "multiply", "minimum")
        for way in ("reduce", "accumulate")
    ),
    *("np.var(a=x, correction=1)", "np.sum(x > 0.5, dtype=int)"),
    *("np.mean(x, (0, 1), None, None, True)", "np.where(x > 0.5, x, y)"),
    *("np.clip(x, a_min=0.3, a_max=0.6)", "np.round(x, 1)", "np.around(x)"),
    *("np.reshape(x, (9, 1), order='F')", "np.take(x, [7, 1])", "np.take(x, [2], axis=1)"),
    *("np.expand_dims(x, (0, -1))", "np.squeeze(x[:1, None], 0)", "np.swapaxes(x[None], 0, 2)"),
    *("np.moveaxis(x[:2, None], 0, -1)", "np.matrix_transpose(x[None])"),
    *("np.broadcast_to(x, (2, 3, 3))", "np.hstack([x[0], 2.0])", "np.vstack([x[0], y])"),
    *("np.stack([x, y], -1)", "np.all(x > 0.2, 0)", "np.full_like(x, 2, shape=4)"),
    *("np.tensordot(x[None], y, ([1], [1]))", "np.linalg.norm(x, axis=0)", "x.T.ravel()"),
    *("np.linalg.norm(x)", "np.bincount(np.argmax(x, 0))", "np.astype(x, np.int64)"),
    *("np.zeros(2, like=x)", "np.ones(3, like=x)", "np.full(3, 2.0, like=x)", "np.eye(3, like=x)"),
    *("np.asarray(y, like=x)", "np.array(x, like=x)", "np.arange(3, like=x)"),
    *("np.maximum.reduce(x, None, keepdims=True)", "np.divide(x, 2, dtype=float)", "y - x"),
    "y @ x",
]


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda one: one.__name__)
def test_ufuncs_stay_on_the_device(context, ufunc):
    x, out = rt.asarray(HOST), rt.empty(HOST.shape)
    given = [x, HOST.T][: ufunc.nin]
    assert ufunc(*given, out=out) is out
    found = ufunc(*given)
    assert context.stats().bytes_to_host == 0
    for one in (found, out):
        np.testing.assert_allclose(one.numpy(), ufunc(*[HOST, HOST.T][: ufunc.nin]), 1e-14)


@pytest.mark.parametrize("call", CALLS)
def test_functions_give_numpys_results(make_context, call):
    context = make_context()
    x = rt.asarray(HOST)
    make_context()
    found = eval(call, {"np": np, "x": x, "y": HOST.T + 1})
    expected = eval(call, {"np": np, "x": HOST, "y": HOST.T + 1})
    assert (found.context, found.shape) == (context, np.shape(expected))
    np.testing.assert_allclose(found.numpy(), expected, 1e-12)


def test_facts_about_an_array(context):
    x = rt.ones((2, 3), "f")
    assert (np.shape(x), np.ndim(x), np.size(x, 1), np.result_type(x, 2.0)) == ((2, 3), 2, 3, "f")
    assert (np.empty_like(x).dtype, np.add(x, x, dtype=np.float64).dtype) == ("f", "d")
    with pytest.raises(ValueError, match="read-only"):
        np.broadcast_to(x, (4, 2, 3))[...] = 0


@pytest.mark.parametrize(
    "call",
    [
        *("np.sort(x)", "np.allclose(x, y)", "np.fft.fft(x)", "np.linalg.norm(x, 1)", "np.cbrt(x)"),
        *("np.add.outer(x, x)", "np.add(x, x, out=y)", "np.exp(x, where=y > 0)", "y.__iadd__(x)"),
        *("np.sum(x, initial=1)", "np.add(x, 'a')", "np.where(x)", "np.add(x, x, dtype=complex)"),
    ],
)
def test_the_rest_is_refused_and_nothing_is_copied(context, call):
    with pytest.raises(TypeError):
        eval(call, {"np": np, "x": rt.asarray(HOST), "y": HOST.copy()})
    assert context.stats().bytes_to_host == 0


def test_a_view_of_a_mask_is_not_taken_for_indices_nor_a_mask_by_a_csr_matrix(sim):
    x, column = rt.eye(3), rt.asarray([[5], [0], [5]]) == 5
    for matrix in (x, rt.to_csr(x)):
        for mask in (column[:, 0], column.ravel(), column.T[0], column.squeeze().copy()):
            with pytest.raises(TypeError, match="mask"):
                matrix[mask]
    assert x[column.ravel().astype(np.int64)].numpy().argmax(1).tolist() == [1, 0, 1]


def test_a_mask_can_be_counted_with_weights(sim):
    mask = rt.asarray([5, 0, 5]) == 5
    assert np.bincount(mask).numpy().tolist() == [1, 2]
    assert np.bincount(mask, [1.0, 2.0, 4.0]).numpy().tolist() == [2, 5]


def test_a_mask_of_integers_is_not_taken_for_indices(context):
    x, counts = rt.asarray(HOST), rt.asarray([10, 20, 30])
    for mask in (counts > 15, np.any(x > 0.5, axis=1), x.argmax(1) == 1):
        with pytest.raises((TypeError, IndexError), match="mask"):
            x[mask]


def test_a_csr_matrix(context):
    x = rt.asarray(sparse.csr_array(np.tril(HOST)))
    assert np.sqrt(x).nnz == 6
    np.testing.assert_allclose(np.sum(HOST @ x, axis=0).numpy(), (HOST @ np.tril(HOST)).sum(0))


def test_repr_shows_a_few_values(context, device):
    facts = f"dtype=bfloat16, device={device!r})"
    assert repr(rt.asarray([1, 2.5], "b")) == f"Array([1. , 2.5], shape=(2,), {facts}"
    host = np.arange(7 * 6 * 5000).reshape(7, 6, 5000)
    x, before = rt.asarray(host), context.stats().bytes_to_host
    assert np.array2string(host, separator=", ", prefix="Array(") in repr(x)
    assert context.stats().bytes_to_host - before < 4000
    assert rt.capture(lambda: repr(x)).result.startswith("Array(shape=(7, 6, 5000), dtype=int64")
    context.close()
    assert repr(x).startswith("Array(shape=")


def test_a_mask_stays_one_when_gathered_or_joined(sim):
    numbers = rt.arange(4)
    mask = numbers > 1
    for moved in (rt.take(mask, [3, 0]), rt.concatenate([mask] * 2), rt.concatenate([mask] * 20)):
        with pytest.raises(TypeError, match="mask"):
            numbers[moved]
    assert numbers[rt.concatenate([numbers, mask])].numpy().tolist() == [0, 1, 2, 3, 0, 0, 1, 1]
