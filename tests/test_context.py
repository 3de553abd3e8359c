"""Contexts, `op`, launches, threads and processes."""

import array
import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from precast import runtime as rt
from precast.generated.records import Cells, Divisor
from precast.runtime.devices.base import Block
from precast.runtime.dtypes import FLOAT32, FLOAT64
from precast.runtime.launch import Address, Launch, Operand
from precast.runtime.loader import BUILT_IN
from precast.runtime.planning.regions import Region, whole
from tests.support import python


def test_only_modules_in_use_are_loaded(context):
    assert context.loaded_modules == []
    x = rt.asarray(np.ones(2, np.float32))
    (x + x).sum()
    assert context.loaded_modules == ["binary_f", "sums_f"]


def test_operations_use_their_operands_context_and_refuse_a_mix(sim):
    x = rt.ones(3)
    with rt.Context("sim") as other:
        y = rt.ones(3)
        assert ((x + x).context, (x + np.ones(3)).context, y.context) == (sim, sim, other)
    for mixed in (lambda: x + y, lambda: rt.exp(x, out=y), lambda: rt.concatenate([x, y])):
        with pytest.raises(ValueError, match="context"):
            mixed()
    assert float(y.sum()) == 3


def test_each_thread_and_task_has_its_own_current_context(sim):
    async def enter():
        with rt.Context("sim") as own:
            await asyncio.sleep(0)
            return rt.current_context() is own

    async def both():
        return await asyncio.gather(enter(), enter())

    assert ThreadPoolExecutor().submit(asyncio.run, both()).result() == [True, True]
    assert rt.current_context() is sim


def test_a_closed_context_refuses_work(device):
    with rt.Context(device) as context:
        x = rt.ones(3)
        x + x
    context.close()
    context.close()
    for use in (x.numpy, x.sum, lambda: x + x, context.synchronize):
        with pytest.raises(rt.DeviceError, match="closed"):
            use()


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"device": "gpu"}, ValueError, "cuda:0.*sim"),
        (
            {"device": "sim", "memory_limit": "8GB"},
            TypeError,
            "memory_limit.*a fraction or at least",
        ),
        ({"device": "sim", "memory_limit": 1.5}, ValueError, "memory_limit"),
        ({"device": "sim", "host_limit": float("nan")}, ValueError, "host_limit"),
        ({"device": "sim", "eviction": "fifo"}, ValueError, "lru, mru, lfu, min_evict"),
        ({"device": "sim", "stream": 1}, ValueError, "cannot adopt"),
        ({"device": 0}, ValueError, "cuda:0.*sim"),
        ({"device": "cuda:99"}, rt.DeviceError, "GPU"),
        ({"device": "sim", "precision": "quad"}, TypeError, "float64"),
        ({"device": "sim", "precision": "int32"}, TypeError, "floating"),
    ],
)
def test_bad_settings(options, error, words):
    with pytest.raises(error, match=words):
        rt.Context(**options)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("ad_f",), "add_f"),
        (("cumsun", "d"), "cumsum_d"),
        (("add",), "add_d, add_f"),
        (("exp_l",), "exp_b"),
    ],
)
def test_an_unknown_operation_suggests_near_ones(arguments, words):
    with pytest.raises(ValueError, match=f"no operation.*{words}"):
        rt.op(*arguments)


def test_op_never_changes_precision(sim):
    whole, single = rt.asarray([1, 2], "int32"), rt.asarray([1, 2], "f")
    with pytest.raises(TypeError, match="less_i: y is floating"):
        rt.op("less_i")(whole, [1.5, 2.5])
    assert rt.op("add_f")(single, array.array("d", [1, 2])).dtype == np.float32
    assert rt.op("zeros_i")(whole[1]).dtype == np.int32


def test_launches_are_checked_against_the_signature(sim):
    def operand(element):
        return Region(Address(0, element), element, (1,), 0).operand(whole((4,)))

    signature = BUILT_IN.signature("negative", FLOAT32)
    good = {
        "cells": Cells(4, 0, 0, 1, Divisor(0, 0), 0),
        "x": Operand(1.0),
        "out": operand(FLOAT32),
    }
    Launch(sim, signature, 1, Block(), good)
    for change, words in [
        ({"x": operand(FLOAT64)}, "argument x: expected float32"),
        ({"cells": 4}, "argument cells: expected Cells"),
        ({"cells": good["cells"]._replace(total=2**32)}, "argument cells"),
        ({"y": Operand(1.0)}, "takes"),
    ]:
        with pytest.raises(TypeError, match=f"negative_f.*{words}"):
            Launch(sim, signature, 1, Block(), good | change)


def test_threads_share_a_context(context):
    ones = rt.ones((64, 64), "f")
    repeats = 20 if context.device.name == "sim" else 500

    def work(k):
        return {float(cell) for _ in range(repeats) for cell in (ones * (k + 1)).sum(0).numpy()}

    assert list(ThreadPoolExecutor(8).map(work, range(8))) == [{64 * (k + 1)} for k in range(8)]


def test_short_threads_and_failing_calls_leak_nothing(context):
    x = rt.ones((8, 8), "f")

    def churn(times):
        for _ in range(times):
            thread = threading.Thread(target=lambda: x * x)
            thread.start()
            thread.join()
            with pytest.raises(ValueError, match="broadcast"):
                x + np.ones(3)
        return context.stats().peak_bytes

    assert churn(20) >= churn(2000)


def test_importing_starts_no_cuda_and_loads_no_generator():
    slow = ("cuda", "jinja2", "ml_dtypes", "scipy", "precast.codegen")
    slow += ("precast.runtime.linalg", "precast.runtime.sparse")
    done = python(f"import sys, precast.runtime; print([m for m in {slow} if m in sys.modules])")
    assert done.stdout == "[]\n"


@pytest.mark.parametrize(
    ("first_use", "total"),
    [
        ("x @ x", 8),
        ("rt.gram(x)", 8),
        ("rt.op('matmul_f')(x, x)", 8),
        ("rt.op('add_f')(sparse.eye_array(2, dtype='f'), x)", 6),
        ("rt.multiply(sparse.eye_array(2), x)", 2),
        ("rt.CsrMatrix(sparse.eye_array(2))", 2),
        ("exec('from precast.runtime import *') or to_csr(x)", 4),
    ],
)
def test_matrices_load_on_any_first_use(first_use, total):
    start = "from scipy import sparse; from precast import runtime as rt; x = rt.ones((2, 2), 'f')"
    done = python(f"{start}; print(float(({first_use}).sum()))", PRECAST_DEVICE="sim")
    assert (done.stdout, done.stderr) == (f"{total}.0\n", "")


def test_exit_with_arrays_alive_is_silent(device):
    code = """
from precast import runtime as rt
with rt.Context(memory_limit=40_000):
    held = [rt.ones(999) for _ in range(9)]
    held += [held, held[0].__dlpack__(), rt.capture(lambda: held[1] + 1)]
held.append(rt.from_dlpack(held[2]))
"""
    done = python(code, PRECAST_DEVICE=device)
    assert (done.returncode, done.stderr) == (0, "")


def test_with_no_gpu_the_error_names_the_simulator():
    code = "from precast import runtime as rt; rt.ones(3)"
    done = python(code, CUDA_VISIBLE_DEVICES="", PRECAST_DEVICE="")
    assert "DeviceError: No GPU can be used" in done.stderr
    assert "PRECAST_DEVICE=sim" in done.stderr


IN_CHILD = """
import os
from precast import runtime as rt

def in_child(work):
    if child := os.fork():
        return os.waitpid(child, 0)
    try:
        print(float(work()), flush=True)
    except rt.DeviceError as error:
        print(error, flush=True)
    os._exit(0)
"""
FORKING = f"""{IN_CHILD}
in_child(lambda: rt.ones(2).sum())
x = rt.ones(3)
print(float(x.sum()), flush=True)
in_child(x.sum)
in_child(lambda: rt.Context().synchronize())
print(float((x + x).sum()))
"""


def test_a_fork_while_another_thread_is_at_work_does_not_hang(device):
    code = f"""{IN_CHILD}
import threading
x, started, done = rt.ones(3), threading.Event(), threading.Event()
threading.Thread(target=rt.capture, args=[lambda: (started.set(), done.wait())]).start()
started.wait()
in_child(x.sum)
done.set()
print(float(x.sum()))
"""
    child, parent = python(code, PRECAST_DEVICE=device).stdout.splitlines()
    assert ("spawn" in child, parent) == (True, "3.0")


@pytest.mark.gpu
def test_fork():
    before, parent, *after, parent_again = python(
        FORKING, PRECAST_DEVICE="cuda:0"
    ).stdout.splitlines()
    assert (before, parent, parent_again) == ("2.0", "3.0", "6.0")
    assert ["spawn" in line for line in after] == [True, True]
