"""Builds what the tests need, and runs them on every device that is present."""

import contextlib
import fcntl
import functools
import importlib.metadata
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from precast import runtime as rt
from precast.runtime.plan import Planner
from precast.runtime.planning import copies
from tests.support import GEN, IMPLS, PRECISIONS, run

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=150,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@functools.cache
def why_no_gpu():
    try:
        rt.Context("cuda:0").close()
    except rt.DeviceError as error:
        return str(error).partition(". ")[0]
    return None


@functools.cache
def has_libraries():
    """As wheels, since a system's toolkit would hide a mistake in the extras."""
    installed = {one.name.replace("_", "-") for one in importlib.metadata.distributions()}
    return installed >= {
        "nvidia-cusolver",
        "nvidia-cudnn-cu13",
        "nvidia-cuda-crt",
        "nvidia-cuda-cccl",
    }


def pytest_sessionstart(session):
    if not hasattr(session.config, "workerinput"):
        subprocess.run([*GEN, "build", "--arch", "sim"], check=True)
        if not why_no_gpu():
            subprocess.run([*GEN, "build"], check=True)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and why_no_gpu():
        pytest.skip(why_no_gpu())
    if item.get_closest_marker("libs") and not has_libraries():
        pytest.skip("needs the extras libs and headers")


def pytest_addoption(parser):
    parser.addoption(
        "--eager-free", action="store_true", help="turn the memory cache off, for compute-sanitizer"
    )
    parser.addoption("--soak", type=float, default=3, help="seconds for which the soak test runs")


def _names_devices(metafunc):
    return any("device" in one.args[0] for one in metafunc.definition.iter_markers("parametrize"))


def pytest_generate_tests(metafunc):
    """Every device, and with `impl` each one that exists there."""
    gpu = pytest.mark.gpu
    if "impl" in metafunc.fixturenames:
        pairs = [("sim", "kernel"), *(pytest.param("cuda:0", one, marks=gpu) for one in IMPLS)]
        metafunc.parametrize(("device", "impl"), pairs)
    elif "device" in metafunc.fixturenames and not _names_devices(metafunc):
        devices = [pytest.param("cuda:0", marks=gpu)]
        on_gpu_alone = metafunc.definition.get_closest_marker("on_gpu")
        metafunc.parametrize("device", devices if on_gpu_alone else ["sim", *devices])


@pytest.fixture
def make_context(device):
    """Makes contexts, entered for the test. Their last wait checks the simulator's guards."""

    def finish(context):
        if not context.closed:
            context.synchronize()
            context.close()

    def make(**options):
        context = rt.Context(device, **options)
        stack.callback(finish, context)
        return stack.enter_context(context)

    with contextlib.ExitStack() as stack:
        yield make


@pytest.fixture
def context(make_context, pytestconfig):
    return make_context(eager_free=pytestconfig.getoption("eager_free"))


@pytest.fixture(autouse=True)
def gpu_to_itself(request, tmp_path_factory):
    """A test that fills the GPU runs while those of other workers do not."""
    if not request.node.get_closest_marker("gpu"):
        yield
        return
    alone = request.node.get_closest_marker("whole_gpu")
    folder = tmp_path_factory.getbasetemp().parent
    with open(folder / "gpu-queue", "a") as queue, open(folder / "gpu", "a") as gpu:
        fcntl.flock(queue, fcntl.LOCK_EX)
        fcntl.flock(gpu, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        fcntl.flock(queue, fcntl.LOCK_UN)
        yield


@pytest.fixture(autouse=True)
def same_draws_in_any_order(request):
    """A module's `RNG` starts afresh for each test, whichever others its worker has run."""
    if hasattr(request.module, "RNG"):
        request.module.RNG.bit_generator.state = np.random.default_rng(0).bit_generator.state


@pytest.fixture(autouse=True)
def small_transpositions_in_boxes(monkeypatch):
    """Otherwise only large arrays would reach that kernel. The smallest still take the gather."""
    monkeypatch.setattr(copies, "LEAST_TRANSPOSED_SHARE", 0)


@pytest.fixture(scope="session")
def package_of(tmp_path_factory):
    """Builds a file's package for a device and imports it. Workers share the builds."""
    folder = tmp_path_factory.getbasetemp().parent / "packages"

    @functools.cache
    def build(spec, device, *options):
        name = f"{spec.stem}_kernels"
        architecture = ["--arch", "sim"] * (device == "sim")
        done = run([*GEN, "build", spec, "-o", folder / name, *architecture, *options])
        assert done.returncode == 0, done.stderr
        importlib.invalidate_caches()
        return importlib.import_module(name)

    sys.path.append(str(folder))
    yield build
    sys.path.remove(str(folder))


@pytest.fixture
def planned(monkeypatch):
    """By kernel, the arguments of the last launch that was planned."""
    launch, seen = Planner.launch, {}

    def noting(planner, signature, *given, **arguments):
        seen[signature.kernel] = arguments
        launch(planner, signature, *given, **arguments)

    monkeypatch.setattr(Planner, "launch", noting)
    return seen


@pytest.fixture
def sim():
    with rt.Context("sim") as entered:
        yield entered
    entered.close()


@pytest.fixture(params=list(PRECISIONS))
def suffix(request):
    return request.param


@pytest.fixture
def dtype(suffix):
    return PRECISIONS[suffix]
