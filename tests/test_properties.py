"""Seeded property tests against NumPy, over shapes, strides, broadcasting and special values."""

import warnings

import numpy as np
import pytest
from hypothesis import assume, given, strategies as st
from hypothesis.extra import numpy as hnp

from precast import runtime as rt
from tests.records import RECORDS
from tests.records.checking import COUNTING
from tests.support import PRECISIONS, assert_matches, rounded

SPECIALS = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0]
BINARY = ["add", "subtract", "multiply", "divide", "remainder", "maximum", "less", "logical_xor"]
REDUCTIONS = ["sum", "mean", "sum_squares", "var", "min", "max", "argmax", "count_nonzero"]
SCANS = ["cumsum", "cummin", "cummax"]

dtypes = st.sampled_from(list(PRECISIONS.values()))
small_shapes = hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=6)


@st.composite
def large_shapes(draw, most=40_000):
    """Sides on both sides of packets, warps, blocks and tiles, in any order."""
    sides = []
    for _ in range(draw(st.integers(1, 4))):
        side = 2 ** draw(st.integers(0, most.bit_length() - 1)) * draw(st.sampled_from([1, 1, 3]))
        sides.append(min(max(side + draw(st.sampled_from([0, 0, -1, 1, 4])), 1), most))
        most = max(most // sides[-1], 1)
    return tuple(draw(st.permutations(sides)))


shapes = small_shapes | large_shapes()


@st.composite
def views(draw, shape, dtype, specials=True):
    """The same values as a NumPy view and as a device view, in a drawn layout."""
    rank = len(shape)
    order = draw(st.permutations(range(rank)))
    steps = [draw(st.sampled_from([1, 1, 1, -1, 2, -2])) for _ in shape]
    margins = [draw(st.sampled_from([0, 0, 1, 4])) for _ in shape]
    sides = [size * abs(step) + gap for size, step, gap in zip(shape, steps, margins, strict=True)]
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    values = rng.normal(size=[sides[axis] for axis in order])
    if specials and (share := draw(st.sampled_from([0, 0, 1e-3, 0.3]))):
        special = rng.choice(SPECIALS, values.shape)
        values = np.where(rng.random(values.shape) < share, special, values)
    host = rounded(values, dtype)

    def view(base):
        base = base.transpose(np.argsort(order).tolist())
        inside = base[(*(slice(margin, None) for margin in margins), ...)]
        return inside[(*(slice(None, None, step) for step in steps), ...)]

    return view(host), view(rt.asarray(host))


def check(name, result, dtype, *hosts, **options):
    record, wide = RECORDS[name], [host.astype(np.float64) for host in hosts]
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        expected = record.reference(*wide, **options)
        scale = record.scale and record.scale(*wide, **options)
    assert_matches(result, expected, dtype, record.ulps, scale, record.zero_signs)


@given(st.data(), st.sampled_from(BINARY), dtypes, shapes)
def test_broadcasting(context, data, name, dtype, shape):
    def operand():
        sides = [side if data.draw(st.booleans()) else 1 for side in shape]
        own = shape if data.draw(st.booleans()) else sides[data.draw(st.integers(0, len(shape))) :]
        return data.draw(views(own, dtype))

    (x, device_x), (y, device_y) = operand(), operand()
    result = getattr(rt, name)(device_x, device_y)
    check(name, result, dtype, x, y)
    _, out = data.draw(views(result.shape, dtype))
    check(name, getattr(rt, name)(device_x, device_y, out=out), dtype, x, y)


@given(st.data(), st.sampled_from(REDUCTIONS), dtypes, shapes, st.booleans())
def test_reductions(context, data, name, dtype, shape, keepdims):
    axis = data.draw(st.none() | hnp.valid_tuple_axes(len(shape)))
    assume(0 not in shape or name not in ("min", "max", "argmax"))
    x, device_x = data.draw(views(shape, dtype))
    result = getattr(rt, name)(device_x, axis=axis, keepdims=keepdims)
    own = np.dtype(np.int64) if name in COUNTING else dtype
    check(name, result, own, x, axis=axis, keepdims=keepdims)


@given(st.data(), st.sampled_from(SCANS), dtypes, shapes.filter(len), st.booleans())
def test_scans(context, data, name, dtype, shape, in_place):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    x, device_x = data.draw(views(shape, dtype))
    result = getattr(rt, name)(device_x, axis=axis, out=device_x if in_place else None)
    check(name, result, dtype, x, axis=axis)


@given(st.data(), dtypes, dtypes, shapes)
def test_copies_between_layouts_and_types(context, data, source, target, shape):
    x, device_x = data.draw(views(shape, source))
    _, out = data.draw(views(shape, target))
    out[...] = device_x
    assert_matches(out, x.astype(np.float64), target)
    assert_matches(rt.ascontiguousarray(device_x), x.astype(np.float64), source)


@given(st.data(), small_shapes)
def test_basic_indices_read_and_write_the_same_cells(context, data, shape):
    key = data.draw(hnp.basic_indices(shape, allow_newaxis=True))
    x, device_x = data.draw(views(shape, PRECISIONS["f"]))
    assert_matches(device_x[key], x[key], x.dtype)
    device_x[key][...] = 7
    np.asarray(x[key])[...] = 7
    assert_matches(device_x, x, x.dtype)
    device_x[key] = x[key] = 9
    assert_matches(device_x, x, x.dtype)


@given(st.data(), small_shapes, st.sampled_from("CF"))
def test_reshape_is_a_view_where_numpy_gives_one(context, data, shape, order):
    x, device_x = data.draw(views(shape, PRECISIONS["d"], specials=False))
    sides, left = [], x.size
    while left > 1 and data.draw(st.booleans()):
        sides.append(data.draw(st.sampled_from([n for n in range(1, left + 1) if left % n == 0])))
        left //= sides[-1]
    host, result = (one.reshape((*sides, left), order=order) for one in (x, device_x))
    assert_matches(result, host, x.dtype)
    host[...], result[...] = 7, 7
    assert_matches(device_x, x, x.dtype)


@pytest.mark.parametrize("name", ["add", "cumsum", "copy"])
@given(data=st.data(), length=st.integers(1, 3000))
def test_out_may_overlap_an_input(context, name, data, length):
    def window():
        step = data.draw(st.sampled_from([1, 1, -1, 2]))
        start = data.draw(st.integers(0, 5))
        return lambda base: base[start : start + length * abs(step)][::step]

    host = np.random.default_rng(length).integers(-9, 9, 2 * length + 5).astype(np.float32)
    base, source, other, target = rt.asarray(host), window(), window(), window()
    inputs = (source, other) if name == "add" else (source,)
    getattr(rt, name)(*(one(base) for one in inputs), out=target(base))
    target(host)[...] = getattr(np, name)(*(one(host) for one in inputs))
    assert_matches(base, host, host.dtype)
