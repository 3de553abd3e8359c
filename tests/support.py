"""Comparing results, and placing arrays in awkward layouts or on the host."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np

from precast import runtime as rt

ROOT = Path(__file__).resolve().parent.parent
GEN = [sys.executable, "-c", "from precast.cli import main; main(prog_name='gen')"]
PRECISIONS = {
    "d": np.dtype(np.float64),
    "f": np.dtype(np.float32),
    "h": np.dtype(np.float16),
    "b": np.dtype(ml_dtypes.bfloat16),
}
KIB, MIB = 1 << 10, 1 << 20
POLICIES = ("lru", "mru", "lfu", "min_evict")
IMPLS = ("kernel", "library")
LAYOUTS = ("plain", "transposed", "misaligned", "spread", "reversed")


def run(command, **environment):
    environment = os.environ | {name: str(value) for name, value in environment.items()}
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, env=environment)


def python(code, **environment):
    return run([sys.executable, "-c", code], **environment)


def rounded(values, dtype):
    with np.errstate(all="ignore"):
        return np.asarray(values).astype(dtype)


def drawn(dtype, *shapes, seed=0):
    """Values that the precision holds exactly, as float64."""
    rng = np.random.default_rng(seed)
    return [rounded(rng.normal(size=shape), dtype).astype(float) for shape in shapes]


def statistics_type(dtype):
    return np.dtype(np.float64 if dtype == np.float64 else np.float32)


def assert_matches(result, expected, dtype, ulps=0, scale=None, zero_signs=True):
    """Checks a result against a float64 reference.

    It may be off by one rounding to `dtype`, plus `ulps` of the arithmetic's precision, relative to
    `scale`, which is by default the expected value. NaN and infinities must match exactly.
    """
    expected = np.asarray(expected)
    assert (result.shape, result.dtype) == (expected.shape, dtype)
    found = result.numpy()
    if found.dtype.kind == "i":
        np.testing.assert_array_equal(found, expected)
        return
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    nearest = rounded(expected, dtype).astype(np.float64)
    stored = ml_dtypes.finfo(dtype)
    arithmetic = np.finfo(np.float64 if dtype == np.float64 else np.float32)
    with np.errstate(all="ignore"):
        allowed = ulps * (float(arithmetic.eps) * np.abs(expected if scale is None else scale))
        if ulps:
            allowed += np.abs(expected) * (float(stored.eps) / 2) + float(stored.smallest_subnormal)
        close = np.isfinite(expected) & np.isfinite(found) & (np.abs(found - expected) <= allowed)
    good = close | (found == nearest) | (np.isnan(found) & np.isnan(expected))
    if zero_signs:
        good &= (found != 0) | (expected != 0) | (np.signbit(found) == np.signbit(expected))
    wrong = np.argwhere(~good)[:5]
    details = [
        (tuple(map(int, at)), float(found[tuple(at)]), float(expected[tuple(at)])) for at in wrong
    ]
    assert good.all(), f"{(~good).sum()} of {good.size} wrong; (index, found, expected): {details}"


def place(host, layout="plain"):
    """Uploads the values as a view in that layout. Cells between them hold NaN or a bad index."""
    host = np.asarray(host)
    if layout == "transposed":
        return rt.asarray(host.T.copy(), host.dtype).T
    if layout == "channels last" and host.ndim > 2:
        return np.moveaxis(place(np.moveaxis(host, 1, -1)), -1, 1)
    if layout == "reversed":
        flip = (slice(None, None, -1),) * host.ndim
        return rt.asarray(np.array(host[flip]), host.dtype)[flip]
    filler = 2**30 if host.dtype.kind == "i" else np.nan
    if layout == "misaligned":
        padded = np.concatenate([np.full(1, filler, host.dtype), host.ravel()])
        return rt.asarray(padded, host.dtype)[1:].reshape(host.shape)
    if layout == "spread":
        padded = np.full([2 * size + 1 for size in host.shape], filler, host.dtype)
        every_other = (slice(1, None, 2),) * host.ndim
        padded[every_other] = host
        return rt.asarray(padded, host.dtype)[every_other]
    return rt.asarray(np.array(host, order="C"), host.dtype)


def host_matrix(rows, columns, density=0.3, seed=0):
    rng = np.random.default_rng([seed, rows, columns])
    return rng.integers(-8, 9, (rows, columns)) * (rng.random((rows, columns)) < density) / 4


def both_ways(host, dtype=None):
    """The matrix stored by rows, and as the view of its transpose."""
    return rt.to_csr(host, dtype), rt.to_csr(host.T, dtype).T


def is_evicted(x):
    return not x._buffer.address


def evict_all(context):
    stats = context.stats()
    rt.empty((stats.memory_limit - stats.pinned_bytes) // 8, "d")


class Exporter:
    """Hides an array behind DLPack, as if it were another library's."""

    def __init__(self, x):
        self.__dlpack__, self.__dlpack_device__ = x.__dlpack__, x.__dlpack_device__


def copy_sources(target):
    """What the package is made of, with no build products."""
    skipped = shutil.ignore_patterns("bin", "__pycache__")
    for folder in ("codegen", "generated", "runtime", "templates"):
        shutil.copytree(ROOT / folder, target / folder, ignore=skipped)
    for path in (*ROOT.glob("*.py"), ROOT / "py.typed"):
        shutil.copy(path, target)
