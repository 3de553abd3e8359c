"""Large transfers, which go through staging buffers on several threads, and convert in chunks."""

import os

import numpy as np
import pytest

from precast import runtime as rt
from tests.support import python


@pytest.fixture(autouse=True)
def eight_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8))


@pytest.mark.parametrize("buffers", [0.001, 1, 4, 4.0001, 16, 41.3])
def test_round_trip(context, buffers):
    cells = int(context.device.staging_bytes * buffers) // 4 + (buffers > 1)
    for start in (0, 7):
        host = np.arange(start, start + cells, dtype=np.int32)
        x = rt.asarray(host)
        expected, host[:] = host + 1, -1
        np.testing.assert_array_equal((x + 1).numpy(), expected)


def test_uploads_keep_their_place_in_the_stream(context):
    cells = 2 * context.device.staging_bytes
    x, total = rt.zeros(cells, "f"), rt.zeros(cells, "f")
    for value in range(1, 5):
        x[...] = np.full(cells, value, np.float32)
        total += x
    assert (float(total.min()), float(total.max())) == (10, 10)


@pytest.mark.parametrize("given", ["<f8", ">f8", "int64", "uint8"])
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0)])
def test_conversion_needs_no_second_copy_on_the_device(make_context, given, order):
    host = np.random.default_rng(0).integers(200, size=(7, 300, 101)).astype(given).transpose(order)
    make_context(memory_limit=host.size * 2 + 50_000)
    x = rt.asarray(host, "h")
    np.testing.assert_array_equal(x.numpy(), host)
    x[::-1, 1::2] = host[:, 1::2]
    np.testing.assert_array_equal(x[::-1, 1::2].numpy(), host[:, 1::2])
    assert x.context.stats().evictions == 0


def test_chunks_shrink_to_the_room_beside_pinned_arrays(make_context):
    context = make_context(memory_limit=1 << 20)
    exported, x = rt.empty(125 << 10).__dlpack__(), rt.empty(4096, "f")
    x[...] = np.arange(4096.0)
    assert x[::-1].numpy().tolist() == list(range(4096))[::-1]
    assert context.stats().pinned_bytes == 1000 << 10
    del exported


def test_conversion_happens_on_the_device(context):
    rt.asarray(np.ones(1000), "h")
    assert context.stats().bytes_to_device == 8000


def test_a_transfer_works_while_python_exits(device):
    code = """
import atexit
from precast import runtime as rt
x = rt.ones(5_000_000)
atexit.register(lambda: print(x.numpy().sum()))
"""
    done = python(code, PRECAST_DEVICE=device)
    assert (done.stdout, done.stderr) == ("5000000.0\n", "")
