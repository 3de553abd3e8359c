"""`linear` with a bias on the library's route, where cuBLASLt adds it within the product."""

import numpy as np
import pytest

from precast import runtime as rt
from precast.runtime import nn
from precast.runtime.handles import wrappers
from tests.records import layer_references as reference
from tests.support import PRECISIONS, assert_matches, place, rounded

pytestmark = pytest.mark.on_gpu
RNG = np.random.default_rng(0)


@pytest.fixture
def fused(monkeypatch, suffix):
    """The calls of cuBLASLt's product."""
    module, calls = wrappers(f"cublasLt_{suffix}"), []
    matmul = module.matmul
    monkeypatch.setattr(module, "matmul", lambda *given: calls.append(matmul(*given)))
    return calls


def operands(shape=(200, 64), outputs=48):
    """Whole numbers whose sums are exact in float32 but not in 16 bits, so each rounding shows."""
    most = 32 if shape[-1] < 1000 else 8
    sizes = (shape, (outputs, shape[-1]), outputs)
    return [RNG.integers(-most, most, size).astype(float) for size in sizes]


def placed(hosts, dtype, layouts=("plain",) * 3):
    return [place(rounded(one, dtype), how) for one, how in zip(hosts, layouts, strict=True)]


def check(result, expected, dtype):
    assert_matches(result, expected, dtype, zero_signs=False)


def check_route(result, hosts, dtype, fused):
    """cuBLASLt rounds once. Some of cuBLAS's kernels round the product before they add to it."""
    if fused:
        check(result, reference.linear(*hosts), dtype)
        return
    product = reference.linear(*hosts[:2])
    once, twice = (
        rounded(one + hosts[2], dtype) for one in (product, rounded(product, dtype).astype(float))
    )
    assert ((result.numpy() == once) | (result.numpy() == twice)).all()


@pytest.mark.parametrize(
    ("shape", "outputs"),
    [((512, 256), 64), ((4001, 57), 100), ((33, 7), 5), ((3, 50, 64), 24), ((16, 16384), 16)],
)
def test_sizes(context, dtype, fused, shape, outputs):
    hosts = operands(shape, outputs)
    check_route(nn.linear(*placed(hosts, dtype), impl="library"), hosts, dtype, fused)
    # cuBLASLt need not have an algorithm for odd sizes.
    assert fused or shape[-1] % 8


@pytest.mark.parametrize(
    ("layouts", "must_fuse"),
    [
        ("transposed plain plain", True),
        ("plain transposed plain", True),
        ("transposed transposed plain", True),
        ("plain plain misaligned", True),
        ("plain plain reversed", True),
        ("misaligned plain plain", False),
        ("plain misaligned spread", False),
        ("spread reversed plain", True),
    ],
)
def test_layouts(context, dtype, fused, layouts, must_fuse):
    hosts = operands()
    found = nn.linear(*placed(hosts, dtype, layouts.split()), impl="library")
    check_route(found, hosts, dtype, fused)
    assert fused or not must_fuse


@pytest.mark.parametrize("layout", ["plain", "misaligned", "transposed", "spread"])
def test_out_is_overwritten(context, dtype, fused, layout):
    hosts, out = operands(), place(np.full((200, 48), np.nan, dtype), layout)
    nn.linear(*placed(hosts, dtype), out=out, impl="library")
    check(out, reference.linear(*hosts), dtype)
    assert fused or (dtype.itemsize > 2 and layout != "plain")


def test_rows_with_gaps_between_them(context, dtype, fused):
    x, w, bias = operands()
    given, wide = placed((x, w[:, :40], bias), dtype), rt.zeros((200, 64), dtype)
    nn.linear(given[0][:, :40], *given[1:], out=wide[:, 8:56], impl="library")
    check(wide, np.pad(reference.linear(x[:, :40], w[:, :40], bias), ((0, 0), (8, 8))), dtype)
    assert fused


def test_relu_keeps_nan(context, dtype, fused):
    hosts = operands()
    hosts[0][3, 5] = np.nan
    found = nn.linear(*placed(hosts, dtype), "relu", impl="library")
    check(found, np.maximum(reference.linear(*hosts), 0), dtype)
    assert bool(fused) == (dtype.itemsize == 2)


def test_accumulating_adds_to_out(context, dtype, fused):
    hosts, out = [np.sign(one) for one in operands()], place(np.ones((200, 48), dtype))
    nn.linear(*placed(hosts, dtype), out=out, accumulate=True, impl="library")
    check(out, reference.linear(*hosts) + 1, dtype)
    assert not fused


def test_with_no_algorithm_cublas_serves(context, dtype, fused, monkeypatch):
    monkeypatch.setattr(wrappers("cublasLt"), "matmul_algo_get_heuristic", lambda *_: 0)
    hosts = operands()
    check_route(nn.linear(*placed(hosts, dtype), impl="library"), hosts, dtype, fused)
    assert not fused


@pytest.mark.parametrize("dtype", [PRECISIONS["h"], PRECISIONS["b"]])
@pytest.mark.parametrize("shape", [(4001, 6), (3, 50, 15), (300, 8)])
def test_few_inputs_take_the_bias_as_one_more(context, dtype, shape, monkeypatch):
    """So there is one rounding, even with no help from cuBLASLt."""
    monkeypatch.setattr(wrappers("cublasLt"), "matmul_algo_get_heuristic", lambda *_: 0)
    hosts = operands(shape, 37)
    given = placed(hosts, dtype, ("transposed", "spread", "reversed"))
    check(nn.linear(*given, impl="library"), reference.linear(*hosts), dtype)
    check(nn.linear(*given, "relu", impl="library"), np.maximum(reference.linear(*hosts), 0), dtype)


def test_deep_sums_repeat_bit_for_bit(context, dtype):
    given = placed([RNG.normal(size=size) for size in ((16, 16384), (16, 16384), 16)], dtype)
    assert len({nn.linear(*given, impl="library").numpy().tobytes() for _ in range(5)}) == 1


def test_a_graph_keeps_each_calls_bias(context, dtype, fused):
    x, w, bias = operands()
    given, other = placed((x, w, bias), dtype), place(rounded(-bias, dtype))
    outs = [rt.zeros((200, 48), dtype) for _ in range(2)]

    def step():
        for vector, out in zip((given[2], other), outs, strict=True):
            nn.linear(*given[:2], vector, out=out, impl="library")

    graph = rt.capture(step)
    for sign in (-1, 1):
        given[0][...] = rounded(sign * x, dtype)
        graph.replay()
        check(outs[0], reference.linear(sign * x, w, bias), dtype)
        check(outs[1], reference.linear(sign * x, w, -bias), dtype)
    check(nn.linear(*given, impl="library"), reference.linear(x, w, bias), dtype)
    assert len(fused) >= 3
