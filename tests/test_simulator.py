"""The simulator's own checks, on small kernels with known faults."""

import ctypes
import dataclasses
from pathlib import Path

import numpy as np
import pytest

from precast import runtime as rt
from precast.codegen.compilers import HostCompiler
from precast.codegen.render import render
from precast.codegen.source_map import Text
from precast.codegen.table import PRECAST
from precast.runtime.devices.base import Image

PROBES = Path(__file__).with_name("probes.cu")


@pytest.fixture(scope="module")
def image():
    rendering = render(PRECAST)
    module = dataclasses.replace(
        rendering.modules[0],
        name="probes",
        source=Text.of(PROBES.read_text()),
        simulator_entries='#include "simulator.h"\n#include "probes.cu"\n',
    )
    content = HostCompiler(rendering.simulator_header).compile(module).images[".so"]
    return Image(PROBES.with_suffix(".so"), "sim", content, 0)


@pytest.fixture
def probe(sim, image):
    def launch(symbol, blocks=2):
        out = rt.zeros(256, "int32")
        address = ctypes.c_uint64(out._buffer.address)
        arguments = ctypes.c_void_p(ctypes.addressof(address))
        function = sim.device.function(image, symbol)
        if status := function.starter(blocks, ctypes.addressof(arguments))()[0]:
            raise function.failure(status)
        return out.numpy()

    return launch


def test_shuffles_barriers_and_atomics(probe):
    assert probe("block_sum")[0] == 2 * sum(range(256))


def test_a_missing_barrier_shows(probe):
    assert probe("read_neighbour_too_early").any()


@pytest.mark.parametrize(
    ("symbol", "words"),
    [
        ("skip_barrier", "not all threads reach the barrier at probes.cu"),
        ("split_barrier", "different places"),
        ("write_past_end", "wrote past a block of 1024 bytes"),
        ("write_before_start", "wrote before"),
        ("write_misaligned", "misaligned"),
        ("wait_for_later_block", "no earlier block"),
    ],
)
def test_faults_are_reported(probe, symbol, words):
    with pytest.raises(rt.DeviceError, match=words):
        probe(symbol)
    assert float(rt.ones(3).sum()) == 3


def test_the_launch_limit_is_enforced(sim, probe):
    sim.device.max_cells = 300
    with pytest.raises(rt.DeviceError, match="launch limit"):
        probe("block_sum", blocks=301)


def test_fresh_and_reused_memory_holds_nan(sim, suffix):
    for _ in range(2):
        x = rt.empty(9, suffix)
        assert np.isnan(x.numpy().astype(float)).all()
        x[...] = 1
        del x
