"""Arrays as Dask's chunks, and on real worker processes."""

import importlib
import os
import signal

import dask.array as da
import numpy as np
import pytest
from dask.sizeof import sizeof
from distributed import Client
from scipy import sparse
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LinearRegression, Ridge

from precast import runtime as rt
from precast.runtime import dask as scale_out
from precast.runtime.devices.driver import Gpu
from tests.commands import example_command
from tests.support import ROOT, run

HOST = np.random.default_rng(0).normal(size=(40, 12))
FORMULAS = [
    *("np.exp(x) * 2 - x[0]", "x.sum()", "x.sum(axis=0)", "x.mean(axis=1)", "x.std(axis=0)"),
    *("x.min(axis=0)", "x.max()", "(x > 0).sum(axis=0)", "x.T @ x", "x.dot(x[0])"),
    *("x[3:33:2, ::-1]", "np.where(x > 0, x, 0)", "x.cumsum(axis=0)", "np.concatenate([x, x])"),
    *("x.reshape(20, 2, 12)", "x.astype('float32')", "np.stack([x, x]).prod(axis=0)"),
    *("x[[5, 30, 1]]", "x.clip(0, 1)"),
]


@pytest.mark.parametrize("formula", FORMULAS)
def test_chunks_stay_on_the_device(context, formula):
    x = da.from_array(HOST, chunks=(10, 5)).map_blocks(rt.asarray)
    found = eval(formula, {"np": np, "x": x.rechunk((16, 6))}).compute(scheduler="synchronous")
    assert context.stats().bytes_to_host == 0
    np.testing.assert_allclose(found.numpy(), eval(formula, {"np": np, "x": HOST}), 1e-7, 1e-12)


def test_dask_knows_the_sizes(sim):
    assert sizeof(rt.empty((100, 10), "f")) == 4000
    assert sizeof(rt.asarray(sparse.eye_array(100))) == 1600


def test_each_worker_has_its_own_card_first(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4, 2,7")
    monkeypatch.setattr(scale_out, "gpus", lambda: [Gpu] * 3)
    monkeypatch.setattr(scale_out, "_Cluster", lambda _describe, workers, *_, **__: workers)
    workers = [one["options"] for one in scale_out.local_cluster(4, device="cuda:0").values()]
    cards = [one["env"]["CUDA_VISIBLE_DEVICES"] for one in workers]
    assert cards == ["4,2,7", "2,7,4", "7,4,2", "4,2,7"]
    assert [one["plugins"][0].options["memory_limit"] for one in workers] == [0.45, 0.9, 0.9, 0.45]
    assert len(scale_out.local_cluster(device="cuda:0")) == 3
    with pytest.raises(ValueError, match="eviction"):
        scale_out.local_cluster(device="sim", eviction="oldest")


@pytest.fixture
def client(context, device):
    with (
        scale_out.local_cluster(2, device=device, memory_limit=1 << 28) as cluster,
        Client(cluster) as own,
    ):
        yield own


def test_arrays_travel_between_workers(client, device):
    first, second = client.nthreads()
    matrix = sparse.csr_array(HOST * (HOST > 0))
    parts = [client.submit(rt.asarray, one, "b", workers=first) for one in (HOST, matrix)]
    found = client.submit(
        lambda x, m: (m.T @ x, x.context.stats().memory_limit), *parts, workers=second
    )
    product, limit = found.result()
    assert (product.dtype.name, product.context.device.name, limit) == ("bfloat16", device, 1 << 28)
    np.testing.assert_allclose(product.astype("d").numpy(), matrix.T @ HOST, 0.02, 0.05)
    x = da.from_array(HOST, chunks=(10, 12)).map_blocks(rt.asarray).persist()
    np.testing.assert_allclose((x - x.mean(axis=0)).var(axis=0).compute().numpy(), HOST.var(axis=0))


def test_a_cluster_grows_and_rechunks_between_its_workers(client):
    client.cluster.scale(3)
    client.wait_for_workers(3, timeout=60)
    x = da.from_array(HOST, chunks=(2, 12)).map_blocks(rt.asarray)
    x[:3, 0] = 1.0
    found = x.rechunk((40, 1)).compute().numpy()
    assert (found[3:] == HOST[3:]).all()
    assert (found[:3, 0] == 1).all()


def test_a_fit_outlives_a_worker_that_is_killed_half_way(client, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    example = importlib.import_module("distributed_regression")
    x, y = load_diabetes(return_X_y=True)
    blocks, homes = example.place(client, x, y, "double"), []

    def on_step(_):
        homes.append({key: set(held) for key, held in client.who_has(blocks).items()})
        if len(homes) == 5:
            os.kill(next(iter(client.run(os.getpid).values())), signal.SIGKILL)

    fitted, model = example.fit(client, blocks, 0.1, 1e-14, on_step), Ridge(0.1).fit(x, y)
    np.testing.assert_allclose(fitted, np.append(model.coef_, model.intercept_), 1e-9)
    assert homes[0] == homes[4] != homes[-1]
    assert len(set.union(*homes[0].values())) == 2


def test_the_example_locally_and_at_an_address(client, device, tmp_path):
    command = [*example_command("distributed_regression"), "-o", tmp_path / "w.npy"]
    table = HOST * (HOST > -0.5) + 1e6 * (np.arange(12) == 3)
    sparse.save_npz(tmp_path / "x.npz", sparse.csr_array(table))
    for arguments, own_device, model in [
        (["--workers", 2], device, LinearRegression().fit(*load_diabetes(return_X_y=True))),
        (
            [tmp_path / "x.npz", "--scheduler", client.scheduler.address, "--alpha", 2],
            "none",
            Ridge(2).fit(table[:, :-1], table[:, -1]),
        ),
    ]:
        done = run([*command, *arguments], PRECAST_DEVICE=own_device)
        assert (done.returncode, done.stderr) == (0, "")
        assert "on 2 workers" in done.stdout
        np.testing.assert_allclose(
            np.load(tmp_path / "w.npy"), np.append(model.coef_, model.intercept_), 1e-7
        )
