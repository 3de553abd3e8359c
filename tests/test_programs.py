"""The example, the benchmark command and the code in the docs."""

import json
import re
import sys

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.preprocessing import scale

from precast.generated import registry
from tests.commands import assert_refused, example_command, output_of
from tests.support import GEN, ROOT, python, run

STANDARDIZE = example_command("standardize")
PAGES = [
    path
    for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    if "```python" in path.read_text()
]


def test_standardize_digits(device, suffix, tmp_path):
    done = run(
        [*STANDARDIZE, "--precision", suffix, "-o", tmp_path / "z.npy"], PRECAST_DEVICE=device
    )
    assert done.returncode == 0, done.stderr
    assert "Constant columns: 3." in done.stdout
    rounding = {"d": 1e-12, "f": 1e-6, "h": 2**-9, "b": 2**-6}[suffix]
    expected = scale(load_digits().data)
    np.testing.assert_allclose(np.load(tmp_path / "z.npy"), expected, rounding, 2 * rounding)


@pytest.mark.parametrize("saved", [np.asarray, np.asfortranarray, lambda x: x.astype(">f8")])
def test_standardize_awkward_columns(device, saved, tmp_path):
    steps = np.array([0.0, 1.0, 1.0, 4.0, 9.0, 3.0, 2.0])
    table = np.stack([np.full(7, 0.1), 1e15 + steps, 1e300 * steps, 1e-300 * steps], axis=1)
    np.save(tmp_path / "x.npy", saved(table))
    output_of([*STANDARDIZE, tmp_path / "x.npy", "-o", tmp_path / "z.npy"], PRECAST_DEVICE=device)
    expected = np.stack([np.zeros(7), *[scale(steps)] * 3], axis=1)
    np.testing.assert_allclose(np.load(tmp_path / "z.npy"), expected, rtol=1e-13)


@pytest.mark.parametrize(
    ("save", "words"),
    [
        (lambda path: path.write_text("1,2\n3,4\n"), "not a whole .npy file"),
        (lambda path: np.save(path, np.array([None])), "not a whole .npy file"),
        (lambda path: np.save(path, np.ones((2, 2, 2))), "no table"),
        (lambda path: np.save(path, [["a"]]), "only real numbers"),
        (lambda path: np.save(path, [[1, 2], [np.nan, 3]]), "cell [1, 0] holds nan"),
        (lambda path: np.save(path, [[1, 1e6]]), "no finite float16"),
    ],
)
def test_standardize_names_what_is_wrong_with_a_file(save, words, tmp_path):
    save(tmp_path / "x.npy")
    done = run([*STANDARDIZE, tmp_path / "x.npy", "--precision", "half"], PRECAST_DEVICE="sim")
    assert_refused(done, words)


def test_the_benchmark_writes_json_and_a_table(device, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    options = ("--match", r"^add, \d+ x \d+$", "--seed", 1, "--peer", "none")
    command = [sys.executable, "-m", "bench", "calls", *options, "-o", tmp_path / "out"]
    output_of(command, PRECAST_DEVICE=device)
    results = json.loads((tmp_path / "out.json").read_text())["results"]
    assert [(one["precision"], one["listed"]) for one in results] == [
        (suffix, listed) for suffix in "fd" for listed in (True, False)
    ]
    assert "| add, 32 x 32 | f |" in (tmp_path / "out.md").read_text()
    first = (tmp_path / "out.csv").read_text().splitlines()[1]
    assert first == f'"add, 32 x 32",f,{round(results[0]["times"]["Precast"], 2)},'


def test_the_sweep_takes_every_operation_and_agrees_with_pytorch(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.chdir(ROOT)
    options = ("--precision", "f", "--peer", "torch", "-o", tmp_path / "out")
    output_of([sys.executable, "-m", "bench", "sweep", "growth", *options], PRECAST_DEVICE="sim")
    results = json.loads((tmp_path / "out.json").read_text())["results"]
    compared = {re.split("[ ,]", one["work"])[0] for one in results if "PyTorch" in one["times"]}
    grown = {re.split("[ ,]", one["work"])[0] for one in results if one["group"] == "growth"}
    assert compared == grown == set(registry.OPERATIONS)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_in_the_docs_runs(device, page):
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    if "import torch" in blocks[0]:
        pytest.importorskip("torch")
    done = python("\n".join(blocks), PRECAST_DEVICE=device)
    assert (done.returncode, done.stderr) == (0, "")


def test_the_page_on_own_kernels(device, tmp_path, monkeypatch):
    """A block that starts with a file's name is that file."""
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/own-kernels.md").read_text()
    blocks = re.findall(r"```(?:py|cuda)\n(?:(?:#|//) (\S+)\n)?(.*?)```", page, re.DOTALL)
    for name, text in blocks:
        (tmp_path / (name or "use.py")).write_text(text)
    architecture = ["--arch", "sim"] * (device == "sim")
    for command in [
        *(
            [*GEN, "build", f"{one}.py", "-o", f"my{one}", *architecture]
            for one in ("kernels", "scaling")
        ),
        [*GEN, "verify", "scaling.py", "-o", "myscaling"],
        [sys.executable, "use.py"],
    ]:
        output_of(command, PRECAST_DEVICE=device)
