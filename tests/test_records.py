"""Generic tests that every record feeds, on each device and in each precision."""

import inspect

import numpy as np
import pytest

from precast import runtime as rt
from precast.generated import registry
from precast.runtime.dispatch import OPERATIONS, load_layers, load_matrices
from tests.records import RECORDS
from tests.records.checking import check, on_device, samples_of
from tests.records.record import BeyondLibrary
from tests.support import LAYOUTS, PRECISIONS, assert_matches, place

# Their results are not a function of their arguments alone, or not in the arguments' precision.
TESTED_ELSEWHERE = {"asarray", "to_numpy", "astype", "empty", "uniform", "normal", "integers"}
# Their errors depend on the condition number, or their result is no array.
TESTED_ELSEWHERE |= {"solve", "solve_triangular", "lstsq", "cholesky", "to_csr"}
# They have several results or change their arguments.
TESTED_ELSEWHERE |= {"batch_norm", "batch_norm_backward", "dropout", "dropout_backward"}
TESTED_ELSEWHERE |= {"cross_entropy", "sgd_update", "adam_update"}
TESTED_ELSEWHERE |= {"lstm", "lstm_backward", "lstm_weights_from_torch"}

every_record = pytest.mark.parametrize("record", RECORDS.values(), ids=RECORDS)


def test_every_operation_is_registered_on_both_sides_and_has_a_record():
    load_matrices(), load_layers()
    assert set(OPERATIONS) == set(registry.OPERATIONS) == set(RECORDS) | TESTED_ELSEWHERE


@every_record
def test_samples(context, record, dtype):
    for call in samples_of(record):
        check(record, call, dtype)


@every_record
def test_edge_cases(context, record, dtype):
    for call in record.edges(dtype):
        check(record, call, dtype)


@every_record
def test_layouts(context, record, dtype):
    for turn, call in enumerate(samples_of(record)):
        for first in (turn % 2 + 1, turn % 2 + 3):
            check(record, call, dtype, LAYOUTS[first:] + LAYOUTS[:first])


@every_record
def test_small_launch_limit(context, record, dtype):
    """A low limit sends small inputs down the paths of those past 2^30 cells."""
    context.device.max_cells = 5003
    for call in samples_of(record):
        check(record, call, dtype)


@pytest.mark.parametrize("name", [name for name, record in RECORDS.items() if record.takes_out])
def test_out(context, name, dtype):
    record = RECORDS[name]
    for turn, call in enumerate(samples_of(record)[:8]):
        first = check(record, call, dtype)
        out = place(np.full(first.shape, 77, first.dtype), LAYOUTS[turn % len(LAYOUTS)])
        assert check(record, call, dtype, out=out) is out

    out = rt.full((2, 3, 2, 3, 5), 77, first.dtype)[..., :0]
    with pytest.raises(ValueError, match=f"{name}.*out"):
        on_device(samples_of(record)[1], dtype).to(record.function, out=out)


@pytest.mark.parametrize("name", [name for name, record in RECORDS.items() if record.has_impls])
def test_each_impl(context, name, dtype, impl):
    record = RECORDS[name]
    for turn, call in enumerate([*samples_of(record), *record.edges(dtype)]):
        layouts = LAYOUTS[turn % 3 :] + LAYOUTS[: turn % 3]
        if impl == "library" and isinstance(call, BeyondLibrary):
            with pytest.raises(rt.LibraryError, match=f"{name}: cuDNN cannot"):
                check(record, call, dtype, impl=impl)
        else:
            check(record, call, dtype, layouts, impl=impl)


@pytest.mark.parametrize("name", [name for name, record in RECORDS.items() if record.accumulates])
def test_accumulate(context, name, impl):
    record, dtype = RECORDS[name], PRECISIONS["d"]
    for turn, call in enumerate(samples_of(record)):
        if impl == "kernel" or not isinstance(call, BeyondLibrary):
            expected = call.to(record.reference)
            before = np.random.default_rng(turn).normal(size=np.shape(expected))
            out = place(before, LAYOUTS[turn % len(LAYOUTS)])
            moved = on_device(call, dtype, LAYOUTS[turn % 2 :])
            assert moved.to(record.function, out=out, accumulate=True, impl=impl) is out
            np.testing.assert_allclose(out.numpy(), before + expected, 1e-12, 1e-12)


@every_record
def test_errors(context, record):
    assert record.errors
    for call, exception, words in record.errors:
        with pytest.raises(exception, match=f"{record.name}.*{words}"):
            on_device(call, PRECISIONS["f"]).to(record.function)
    check(record, samples_of(record)[0], PRECISIONS["f"])


@every_record
def test_op_is_fixed_to_its_precision(sim, record, suffix, dtype):
    fixed, call = rt.op(record.name, suffix), samples_of(record)[0]
    assert fixed is rt.op(f"{record.name}_{suffix}")
    assert inspect.signature(fixed) == inspect.signature(record.function)
    assert fixed.kernels
    assert all(kernel.endswith(f"_{suffix}") for kernel in fixed.kernels)
    check(record, call, dtype, function=fixed)

    other = PRECISIONS["f" if suffix == "d" else "d"]
    with pytest.raises(TypeError, match=f"{record.name}_{suffix}.*float"):
        on_device(call, other).to(fixed, **({"dtype": other} if record.creates else {}))


@pytest.mark.parametrize("wrong", [np.nan, 1.001, np.inf])
def test_the_comparison_can_fail(sim, wrong):
    with pytest.raises(AssertionError):
        assert_matches(rt.asarray([1.0, wrong], "f"), [1.0, 1.0], PRECISIONS["f"], ulps=4)
