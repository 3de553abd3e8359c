"""Runs a record's calls on a device and compares the results with its reference."""

import warnings
import zlib

import ml_dtypes
import numpy as np

from precast import runtime as rt
from tests.records.record import Sparse
from tests.support import assert_matches, place, rounded

COUNTING = ("argmin", "argmax", "count_nonzero")


def is_float_array(value):
    return isinstance(value, np.ndarray) and value.dtype == np.float64


def samples_of(record):
    return record.samples(np.random.default_rng(zlib.crc32(record.name.encode())))


def on_device(call, dtype, layouts=("plain",)):
    """The arguments as device arrays, which take the layouts in turn."""
    turns = iter(layouts * 9)

    def move(value):
        if not isinstance(value, np.ndarray) or value.dtype.kind == "c":
            return value
        if isinstance(value, Sparse):
            flipped = next(turns) in ("transposed", "spread")
            matrix = rt.to_csr(rounded(value.T if flipped else value, dtype))
            return matrix.T if flipped else matrix
        return place(rounded(value, dtype) if is_float_array(value) else value, next(turns))

    return call.map(move)


def check(record, call, dtype, layouts=("plain",), function=None, **options):
    def held(value):
        if isinstance(value, float):
            return float(rounded(value, dtype))
        if not is_float_array(value):
            return value
        return rounded(value, dtype).astype(np.float64).view(type(value))

    call = call.map(held)
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        expected = call.to(record.reference)
        scale = record.scale and call.to(record.scale)
    ulps = record.ulps
    if record.library_rounds_parts and options.get("impl") == "library" and dtype.itemsize == 2:
        ulps += float(ml_dtypes.finfo(dtype).eps) / 2 / float(np.finfo(np.float32).eps)
    moved = on_device(call, dtype, layouts)
    if record.creates and not hasattr(function, "kernels"):
        options["dtype"] = dtype
    result = moved.to(function or record.function, **options)
    if record.name == "setitem":
        result = moved.arguments[0]
    result_type = np.dtype(np.int64) if record.name in COUNTING else dtype
    assert_matches(result, expected, result_type, ulps, scale, record.zero_signs)
    return result
