"""Packaging, and the direction of imports."""

import ast
import inspect
import re
import shutil
import sys
import zipfile
from importlib.util import resolve_name

import pytest

from precast import runtime as rt
from precast.generated import registry
from precast.runtime.dispatch import OPERATIONS
from precast.runtime.loader import BUILT_IN
from tests.commands import output_of
from tests.support import ROOT, copy_sources

# Each part of the runtime may use only those before it.
RUNTIME_LAYERS = [
    *("errors", "dtypes", "shapes", "dispatch", "dlpack", "devices", "loader", "faults", "stats"),
    *("memory", "handles", "context", "graphs", "forms", "methods", "array", "csr", "launch"),
    *("plan", "planning", "operations", "sparse", "linalg", "matrices", "random", "nn", "packages"),
    *("protocols", "lookup", "doctor", "dask", "torch"),
]


def imports_of(folder):
    """(module, what it imports), for every module under a folder."""
    for path in (ROOT / folder).rglob("*.py"):
        parts = ("precast", *path.relative_to(ROOT).with_suffix("").parts)
        tree = ast.parse(path.read_text())
        # What is imported for annotations alone does not count.
        tree.body = [
            one for one in tree.body if not ast.unparse(one).startswith("if TYPE_CHECKING")
        ]
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                yield from ((parts, name.name) for name in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), ".".join(parts[:-1]))
                yield from ((parts, f"{base}.{name.name}") for name in node.names)


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        ("runtime", ("precast.codegen", "precast.cli", "jinja2", "cuda.bindings.nvrtc")),
        ("codegen", ("precast.runtime", "precast.generated", "precast.cli")),
        ("generated", ("precast.runtime", "precast.codegen")),
    ],
)
def test_imports_run_one_way(folder, forbidden):
    found = list(imports_of(folder))
    assert found
    assert [pair for pair in found if pair[1].startswith(forbidden)] == []


def test_the_runtime_is_layered():
    for (_, _, part, *_), imported in imports_of("runtime"):
        if part != "__init__" and imported.startswith("precast.runtime."):
            assert RUNTIME_LAYERS.index(imported.split(".")[2]) <= RUNTIME_LAYERS.index(part)


@pytest.fixture
def source(tmp_path):
    folder = tmp_path / "source"
    copy_sources(folder)
    for name in ("pyproject.toml", "README.md", "MANIFEST.in"):
        shutil.copy(ROOT / name, folder)
    shutil.copytree(
        ROOT / "examples", folder / "examples", ignore=shutil.ignore_patterns("svm_kernels")
    )
    return folder


def packed(source, kind):
    output_of([sys.executable, "-m", "build", f"--{kind}", "--no-isolation", source])
    return next(source.glob("dist/*"))


def installed(what, site):
    """The environment in which this copy is `precast`."""
    options = ("--no-deps", "--no-build-isolation", "--no-index", "--target", site)
    output_of([sys.executable, "-m", "pip", "install", *options, what])
    where = output_of(
        [sys.executable, "-P", "-c", "import precast.cli as x; print(x)"], PYTHONPATH=site
    )
    assert str(site) in where
    return {"PYTHONPATH": site}


def test_the_wheel_holds_every_source_under_one_name(source, tmp_path):
    copy_sources(sources := tmp_path / "sources")
    wanted = {
        f"precast/{path.relative_to(sources)}" for path in sources.rglob("*") if path.is_file()
    }
    names = zipfile.ZipFile(packed(source, "wheel")).namelist()
    assert {name for name in names if ".dist-info" not in name} == wanted


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_it_installs_elsewhere_builds_and_runs_an_example(source, tmp_path, monkeypatch, kind):
    monkeypatch.chdir(source)
    if kind == "git":
        for command in ("init", "add .", "-c user.name=a -c user.email=a@a commit -m a"):
            output_of(["git", *command.split()])
    monkeypatch.chdir(tmp_path)
    site = tmp_path / "site"
    environment = installed(
        f"git+{source.as_uri()}" if kind == "git" else packed(source, kind), site
    )
    # All but one module are as the checkout built them, which saves a minute.
    others = shutil.ignore_patterns("sums_d.*")
    shutil.copytree(BUILT_IN.folder / "sim", site / "precast/generated/bin/sim", ignore=others)
    assert "Compiled 1 of" in output_of([site / "bin/gen", "build", "--arch", "sim"], **environment)
    example = [sys.executable, source / "examples/standardize.py"]
    assert "Constant columns: 3." in output_of(example, PRECAST_DEVICE="sim", **environment)


def test_a_wheel_made_after_a_build_needs_none(source, tmp_path, device):
    if device == "sim":
        for name in ("sm_90/a.cubin", "sm_90/a.json", "compute_75/a.ptx", "sim/a.so"):
            (source / "generated/bin" / name).parent.mkdir(parents=True, exist_ok=True)
            (source / "generated/bin" / name).touch()
        names = zipfile.ZipFile(packed(source, "wheel")).namelist()
        assert sorted(one[-5:] for one in names if "/bin/" in one) == [".json", "a.ptx", "cubin"]
        return
    shutil.copytree(
        BUILT_IN.folder, source / "generated/bin", ignore=shutil.ignore_patterns("compute_*")
    )
    environment = installed(packed(source, "wheel"), tmp_path / "site")
    example = [sys.executable, source / "examples/standardize.py"]
    assert "Constant columns: 3." in output_of(example, PRECAST_DEVICE=device, **environment)


def test_the_page_of_operations_has_each_with_its_signature_and_precisions():
    page = (ROOT / "docs/operations.md").read_text()
    rows = re.findall(r"^\| `(?:\w+\.)?(\w+)(\(.*\))` \| ([a-z ]+) \|", page, re.MULTILINE)
    wanted = []
    for name, kernels in registry.OPERATIONS.items():
        signature = inspect.signature(OPERATIONS[name])
        bare = [one.replace(annotation=one.empty) for one in signature.parameters.values()]
        shown = str(inspect.Signature([one for one in bare if one.name != "self"]))
        wanted.append((name, shown, " ".join(registry.KERNELS[kernels[0]].variants)))
    assert sorted(rows) == sorted(wanted)


def test_all_that_is_public_has_a_docstring():
    public = [getattr(rt, name) for name in rt.__all__] + [
        getattr(rt.nn, one) for one in rt.nn.__all__
    ]
    public += [getattr(rt.Array, name) for name in dir(rt.Array) if name[0] != "_"]
    assert [one for one in public if callable(one) and not one.__doc__] == []
