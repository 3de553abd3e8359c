"""Exchange with PyTorch, CuPy and JAX themselves."""

import gc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from precast import runtime as rt
from tests.support import assert_matches, evict_all, is_evicted

VALUES = np.arange(24.0).reshape(2, 3, 4)
F = np.dtype(np.float32)
DELAY_CYCLES = 100_000_000
both_protocols = pytest.mark.parametrize("protocol", ["dlpack", "interface"])


@pytest.fixture
def torch(device):
    module = pytest.importorskip("torch")
    if device != "sim" and not module.cuda.is_available():
        pytest.skip("this build of PyTorch has no CUDA")
    return module


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


def only_interface(x):
    return SimpleNamespace(__cuda_array_interface__=x.__cuda_array_interface__, owner=x)


def delay(torch, stream):
    """About 50 ms of work, which is queued and not waited for."""
    with torch.cuda.stream(stream):
        torch.cuda._sleep(DELAY_CYCLES)


def test_pytorch_both_ways(context, torch, dtype):
    x = rt.asarray(VALUES, dtype)
    tensor = torch.from_dlpack(x.T[1:, ::2])
    assert str(tensor.dtype) == f"torch.{dtype.name}"
    tensor += 100
    expected = VALUES.copy()
    expected.T[1:, ::2] += 100
    assert_matches(rt.from_dlpack(tensor[1:].mT), expected.T[2:, ::2].mT, dtype)
    assert_matches(x, expected, dtype)
    assert torch.from_dlpack(x[::-1]).tolist() == expected[::-1].tolist()
    assert torch.from_dlpack(x[:0]).shape == (0, 3, 4)
    assert_matches(rt.from_dlpack(tensor[:0]), expected.T[:0, ::2], dtype)


@pytest.mark.on_gpu
@both_protocols
@pytest.mark.parametrize("suffix", "dfh")
def test_cupy_both_ways(context, cupy, protocol, dtype):
    theirs = cupy.asarray(VALUES, dtype)
    view = theirs[::-1, 1:, ::2]
    ours = rt.asarray(view if protocol == "dlpack" else only_interface(view))
    ours += 100
    back = cupy.from_dlpack(ours, copy=False) if protocol == "dlpack" else cupy.asarray(ours)
    assert (back.data.ptr, back.strides) == (view.data.ptr, view.strides)
    np.testing.assert_array_equal(view.get(), VALUES[::-1, 1:, ::2] + 100)
    assert context.stats().allocations == 0


@pytest.mark.on_gpu
def test_jax_both_ways(context, suffix, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    jax.config.update("jax_enable_x64", True)
    x = rt.asarray(VALUES, suffix) + 1
    theirs = jax.numpy.from_dlpack(x)
    assert theirs.unsafe_buffer_pointer() == x._buffer.address
    doubled = theirs * 2
    ours = rt.asarray(doubled)
    assert ours._buffer.address == doubled.unsafe_buffer_pointer()
    assert_matches(ours, 2 * VALUES + 2, x.dtype)


@pytest.mark.on_gpu
@both_protocols
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_an_import_waits_for_its_producers_stream(context, torch, cupy, protocol, library):
    float(rt.ones(1024, "f").sum())
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream), cupy.cuda.Stream.from_external(stream):
        theirs = torch.zeros(1024, device="cuda") if library == "torch" else cupy.zeros(1024, F)
        for value in (1, 3):
            delay(torch, stream)
            theirs[...] = value
            total = rt.asarray(theirs if protocol == "dlpack" else only_interface(theirs)).sum()
            assert float(total) == 1024 * value


@pytest.mark.on_gpu
@both_protocols
def test_a_consumer_waits_for_our_stream(context, torch, protocol):
    x = rt.zeros(1024, "f")
    with torch.cuda.stream(torch.cuda.Stream()):
        for value in (1, 3):
            delay(torch, torch.cuda.ExternalStream(context.stream))
            x[...] = value
            theirs = (
                torch.from_dlpack(x) if protocol == "dlpack" else torch.as_tensor(only_interface(x))
            )
            assert theirs.is_cuda
            assert theirs.sum().item() == 1024 * value


@pytest.mark.on_gpu
def test_a_consumers_queued_write_survives_its_dropping_the_export(make_context, torch):
    context = make_context(memory_limit=1 << 20)
    x, stream = rt.zeros(1024, "f"), torch.cuda.Stream()
    for value in (1, 3):
        with torch.cuda.stream(stream):
            theirs = torch.from_dlpack(x)
            delay(torch, stream)
            theirs.fill_(value)
        del theirs
        evict_all(context)
        assert is_evicted(x)
        assert float(x.sum()) == 1024 * value


@pytest.mark.on_gpu
def test_a_producer_cannot_reuse_memory_that_our_queued_work_reads(context, torch):
    for _ in range(2):
        theirs = torch.full((1024,), 3.0, device="cuda")
        x = rt.from_dlpack(theirs)
        delay(torch, torch.cuda.ExternalStream(context.stream))
        total, before = x.sum(), torch.cuda.memory_allocated()
        del x, theirs
        reuse = torch.zeros(1024, device="cuda")
        assert float(total) == 3072
        del reuse
        assert torch.cuda.memory_allocated() == before - 4096


@pytest.mark.on_gpu
def test_dropping_an_export_does_not_spoil_another_librarys_capture(context, torch):
    exported, y = [torch.from_dlpack(rt.ones(9, "f"))], torch.zeros(9, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        exported.clear()
        y += 1
    graph.replay()
    assert (y.sum().item(), context.stats().pinned_bytes) == (9, 0)


@pytest.mark.on_gpu
def test_the_interface_pins_for_the_buffers_life(make_context, cupy):
    context = make_context(memory_limit=1 << 20)
    x = rt.ones(1024)
    theirs = cupy.asarray(x)
    del theirs
    evict_all(context)
    assert not is_evicted(x)
    del x
    gc.collect()
    assert context.stats().pinned_bytes == 0
    assert not hasattr(rt.ones(3, "b"), "__cuda_array_interface__")


@pytest.mark.on_gpu
@pytest.mark.parametrize("kind", ["default", "torch", "cupy", "handle"])
def test_an_adopted_stream_orders_both_libraries(make_context, torch, cupy, kind):
    stream = torch.cuda.default_stream() if kind == "default" else torch.cuda.Stream()
    given = {"cupy": cupy.cuda.Stream.from_external(stream), "handle": stream.cuda_stream}
    context = make_context(stream=given.get(kind, stream))
    assert context.stream == (stream.cuda_stream or 1)
    with torch.cuda.stream(stream):
        theirs = torch.zeros(1024, device="cuda")
        x = rt.from_dlpack(theirs)
        graph = rt.capture(lambda: x.__iadd__(x))
        for _ in range(2):
            delay(torch, stream)
            theirs.fill_(3)
            ThreadPoolExecutor().submit(x.__iadd__, 1).result()
            graph.replay()
            assert theirs.sum().item() == 8192
        context.close()
        assert theirs.sum().item() == 8192


@pytest.mark.on_gpu
@pytest.mark.parametrize("cells", [1024, 1 << 20])
def test_page_locked_input_may_change_after_an_upload(context, torch, cells):
    host = torch.ones(cells).pin_memory().numpy()
    delay(torch, torch.cuda.ExternalStream(context.stream))
    x = rt.asarray(host)
    host[:] = 0
    assert float(x.sum()) == cells


@pytest.mark.on_gpu
def test_types_and_places_that_need_a_copy(make_context, torch):
    make_context(precision="half")
    assert rt.asarray(torch.ones(3, device="cuda")).dtype == np.float16
    assert rt.from_dlpack(torch.ones(3, device="cuda")).dtype == F
    assert_matches(rt.from_dlpack(torch.ones(3)), [1, 1, 1], F)
    with pytest.raises(BufferError, match="on the host"):
        rt.from_dlpack(torch.ones(3), copy=False)
    with rt.Context("sim"), pytest.raises(BufferError, match="current context is on sim"):
        rt.asarray(torch.ones(3, device="cuda"))
    host = np.ones(3)
    with pytest.raises(BufferError, match="not on cuda:0"):
        rt.asarray(SimpleNamespace(__cuda_array_interface__=host.__array_interface__))
