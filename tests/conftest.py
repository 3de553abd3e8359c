"""Builds what the tests need, and runs them on every device that is present."""

import functools
import subprocess

import pytest
from hypothesis import HealthCheck, settings

from precast import runtime as rt
from tests.support import GEN, PRECISIONS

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


def pytest_sessionstart(session):
    if not hasattr(session.config, "workerinput"):
        subprocess.run([*GEN, "build", "--arch", "sim"], check=True)
        if not why_no_gpu():
            subprocess.run([*GEN, "build"], check=True)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and why_no_gpu():
        pytest.skip(why_no_gpu())


def pytest_addoption(parser):
    parser.addoption(
        "--eager-free", action="store_true", help="turn the memory cache off, for compute-sanitizer"
    )


@pytest.fixture(params=["sim", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def context(device, pytestconfig):
    """A fresh context, entered for the test. Its last wait checks the simulator's guards."""
    with rt.Context(device, eager_free=pytestconfig.getoption("eager_free")) as entered:
        yield entered
    entered.synchronize()
    entered.close()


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
