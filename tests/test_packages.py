"""Users' packages, from `gen init` to a wheel, by the commands that they run."""

import importlib
import inspect
import shutil
import sys
import zipfile

import numpy as np
import pytest

from precast.codegen.compilers import HostCompiler, Nvrtc
from precast.codegen.products import Product
from precast.codegen.render import TEMPLATES, Module
from precast.codegen.source_map import Text
from tests.commands import gen, output_of
from tests.support import ROOT, python, run

START = "import math\nimport numpy as np\nfrom precast.codegen import fused, kernel\n"
DOUBLE = "@fused\ndef double(x):\n    return 2 * x\n"
BY_HAND = """@kernel("copy.cu.j2", inputs={"x": "*n"}, outputs={"y": "*n"}, blocks=1, threads=1)
def same(x):
    return x
"""
COPY = "{{ signature }} {\n  for (i64 i = 0; i < n; ++i) y[i] = x[i];\n}"
QUICKLY = ("--arch", "sim", "--precision", "d")
FROM_THE_WHEEL = """
import os, sys
def watch(event, arguments):
    if event == "os.mkdir" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
        print("writes", arguments[0])
sys.addaudithook(watch)
import numpy as np, my_kernels
x = np.float32([1, 2, 3])
print(float(my_kernels.hinge(x, -x)), my_kernels.scale(x, 2.5).numpy().tolist())
print([one for one in ("jinja2", "precast.codegen") if one in sys.modules])
print("nvrtc" in open("/proc/self/maps").read(), my_kernels.__file__)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    own = tmp_path / "with spaces é"
    own.mkdir()
    monkeypatch.chdir(own)
    monkeypatch.syspath_prepend(own)
    yield own
    for name in [one for one in sys.modules if one.partition(".")[0] == "built"]:
        del sys.modules[name]


def build(folder, source, *options, fails=False, template=COPY):
    (folder / "spec.py").write_text(START + source, encoding="utf-8")
    (folder / "copy.cu.j2").write_text(template, encoding="utf-8")
    return gen("build", "spec.py", "-o", "built", *(options or QUICKLY), fails=fails)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_new_project_follows_its_readme_to_a_wheel(folder, monkeypatch):
    gen("init", "my-kernels")
    assert "not empty" in gen("init", "my-kernels", fails=True)
    monkeypatch.chdir("my-kernels")
    own = ("definitions.py", "-o", "my_kernels")
    assert "up to date" in gen("check", *own)
    assert "Run `gen build SPEC.py -o my_kernels --arch sim`" in gen("verify", *own, fails=True)
    assert "spill" not in gen("build", *own, "--arch", "sim", "--arch", "sm_90")
    assert gen("verify", *own).count("ok") == 8
    for command in (["pytest", "-q"], ["build", "--no-isolation"]):
        output_of([sys.executable, "-m", *command], PRECAST_DEVICE="sim")
    (wheel,) = folder.glob("*/dist/*.whl")
    packed = {f"my_kernels/{one}" for one in ("py.typed", "bin/sm_90/hinge_h.cubin")}
    assert packed <= set(zipfile.ZipFile(wheel).namelist())


def test_a_wheel_runs_read_only_with_no_compiler(folder, device, monkeypatch):
    gen("init", "my_kernels")
    own = ("my_kernels/definitions.py", "-o", "my_kernels/my_kernels", "--precision", "f")
    architecture = "sim" if device == "sim" else "sm_75"
    gen("build", *own, "--arch", architecture, "--arch", "sm_90", CUDA_VISIBLE_DEVICES="")
    output_of([sys.executable, "-m", "build", "-wn", "my_kernels"])
    site = folder / "site"
    zipfile.ZipFile(next(folder.glob("*/dist/*.whl"))).extractall(site)
    if device == "sim":
        shutil.copytree("my_kernels/my_kernels/bin/sim", site / "my_kernels/bin/sim")
    for path in [*site.rglob("*"), site]:
        path.chmod(0o555)
    monkeypatch.chdir(site)
    done = python(FROM_THE_WHEEL, PRECAST_DEVICE=device, PYTHONDONTWRITEBYTECODE=1)
    # The simulator loads each module from a private copy.
    lines = [one for one in done.stdout.splitlines() if device != "sim" or "writes" not in one]
    assert lines == ["129.0 [2.5, 5.0, 7.5]", "[]", f"False {site}/my_kernels/__init__.py"], (
        done.stderr
    )


def test_a_package_of_format_1_still_runs(folder, context, device):
    """Its sources are stored, and compile to what the version that made them would have built."""
    zipfile.ZipFile(ROOT / "tests/package-format-1.zip").extractall(folder / "built")
    built = importlib.import_module("built")
    headers = {one.name: one.read_text() for one in (folder / "built").glob("*.cuh")}
    target, ending = ("sim", ".so") if device == "sim" else (context.device.architecture, ".cubin")
    compiler = (
        HostCompiler((TEMPLATES / "simulator.h").read_text()) if device == "sim" else Nvrtc(target)
    )
    for path in (folder / "built").glob("*_f.cu"):
        kernels = built.registry.KERNELS.items()
        entries = [
            f"SIMULATED({name}_f)" for name, one in kernels if f"{one.family}_f" == path.stem
        ]
        start = ['#include "simulator.h"', f'#include "{path.name}"']
        source = Text(path.read_text(), ())
        module = Module(path.stem, "f", source, headers, {}, "\n".join(start + entries), "")
        image = compiler.compile(module).images[ending]
        product = Product(folder / "built/bin" / target / (path.stem + ending))
        product.write(image, built.registry.MODULES[path.stem], "", {})
    for shape in [(3, 5), (50, 100), (3, 20000), (4000, 40), (2, 140000)]:
        x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
        found = [*built.stored(x, x[0], 2.0), built.same(x)]
        wide = x.astype(float)
        centred = wide - wide.mean(axis=1, keepdims=True)
        expected = [centred * wide[0], 2 * wide.var(axis=0), wide.argmax(axis=0), x]
        for one, wanted in zip(found, expected, strict=True):
            np.testing.assert_allclose(one.numpy(), wanted, 1e-5, 1e-5)


@pytest.mark.parametrize("saved", [bytes, lambda x: b"\xef\xbb\xbf" + x.replace(b"\n", b"\r\n")])
def test_users_names_and_text_stay_what_they_are(folder, sim, saved):
    source = '''
@fused
def template(float: float, größe, cells=-np.inf, /, *, int=1):
    """Say "hi" \\\\ {{ 1/0 }} {% x %} */ \\x1f ''\\'"""
    return np.maximum(größe, cells) * float + int
@fused
def 平均(registry):
    """Plain {{ text }},

    in two parts."""
    return registry.mean()
Template = registry = Array = 平均
'''
    build(folder, source + BY_HAND)
    before = contents(folder / "built")
    for path in (folder / "spec.py", folder / "copy.cu.j2"):
        path.write_bytes(saved(path.read_bytes()))
    assert "Compiled 0 of" in gen("build", "spec.py", "-o", "built", *QUICKLY)
    assert contents(folder / "built") == before
    built = importlib.import_module("built")
    assert built.template(2.0, [1.0, 2.0], int=3).numpy().tolist() == [5, 7]
    assert built.template.__doc__ == "Say \"hi\" \\ {{ 1/0 }} {% x %} */ \x1f '''"
    assert inspect.getdoc(built.平均) == "Plain {{ text }},\n\nin two parts."
    assert {float(one([1.0, 2.0])) for one in (built.平均, built.Template, built.registry)} == {1.5}


def test_the_package_is_typed(folder):
    pytest.importorskip("mypy")
    build(folder, DOUBLE + "@fused\ndef pair(x, a: float):\n    return x, x * a\n")
    (folder / "precast").symlink_to(ROOT)
    (folder / "use.py").write_text("import built\nreveal_type(built.pair(1, 'a'))")
    options = ["--strict", "--follow-imports=silent", "--explicit-package-bases"]
    report = run([sys.executable, "-m", "mypy", *options, "use.py", "built"]).stdout
    assert "tuple[precast.runtime.array.Array, precast.runtime.array.Array]" in report
    assert 'incompatible type "str"' in report
    assert "Found 1 error" in report


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("if x.sum() > 0: return x", "A branch on data"),
        ("return max(x, 0)", "A branch on data"),
        ("return x * math.exp(a)", "only at run time"),
        ("x[x < 0] = 0", "Use np.where"),
        ("x += 1", "Changing an argument"),
        ("a = x * 2; b = a; a += 1; return b", "Another name of an array"),
        ("m = x.sum(1); v = m[:, None]; m *= 2; return v", "Another name of an array"),
        ("return x if x.shape == (2,) else -x", "The whole shape"),
        ("return np.exp(x > 0)", "in float16"),
        ("return x[0]", "This indexing"),
        ("return np.sort(x)", "numpy.sort cannot be traced"),
        ("return x @ x", "A matrix product"),
        ("return x.T", ".T cannot be traced"),
        ("return x * np.ones(3)", "Make it a parameter"),
        ("return (x > 0) - (x < 0)", "boolean subtract"),
        ("return ~x", "invert"),
        ("return np.exp(x, out=x)", "with out="),
        ("return x + np.finfo(x.dtype).eps", "finfo"),
        ("return x if x.dtype == np.float32 else -x", "all precisions"),
        ("return x * 1j", "complex"),
        ("return x / len(x)", "x.shape[0]"),
        ("return (", "was never closed"),
    ],
)
def test_what_cannot_be_traced_is_an_error_at_the_users_line(folder, line, words):
    report = build(folder, f"@fused\ndef f(x, a: float):\n    {line}\n", fails=True)
    assert "spec.py:6" in report
    assert words in report
    assert not (folder / "built").exists()


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("@fused\ndef f(x): pass", "spec.py:4: TypeError: the function returns nothing"),
        ("@fused\ndef f(*x): return 1", "spec.py:4: f: each parameter needs a name"),
        ("@fused\ndef f(out): return 1", "no parameter may be called out"),
        ("@fused\ndef f(x, y=None): return x", "default of y must be a number"),
        ("x = 1", "no public function"),
        ("import functools\n@functools.cache\n" + DOUBLE, "its top decorator"),
        (BY_HAND.replace('{"x": "*n"}', '["x"]'), "inputs must be a dict"),
        (BY_HAND.replace("copy", "lost"), "spec.py:4: same: there is no template"),
        (BY_HAND.replace('"y"', '"new"'), "new is a keyword of C++"),
        (BY_HAND.replace('"y"', '"é"'), "ASCII name"),
        (BY_HAND.replace('"y"', '"n"'), "n names two things"),
        (BY_HAND.replace('"x"', '"z"'), "exactly ['x']"),
        (BY_HAND.replace("blocks=1", "blocks='n / 2'"), "may have only sizes"),
        (BY_HAND.replace("blocks=1", "blocks='open(m)'"), "uses open"),
        (BY_HAND.replace("threads=1", "threads=2048"), "threads is 1 to 1024"),
    ],
)
def test_a_bad_definition_is_named(folder, source, words):
    assert words in build(folder, source, fails=True)


@pytest.mark.parametrize(
    ("template", "architecture", "words"),
    [
        (COPY.replace("x[i]", "z[i]"), "sim", "copy.cu.j2:2"),
        (COPY.replace("x[i]", "z[i]"), "sm_90", "copy.cu.j2:2"),
        (COPY.replace("x[i]", "bit_cast<char>(x[i])"), "sm_90", "copy.cu.j2:2"),
        (COPY.replace("x[i]", "{{ lost }}"), "sim", "copy.cu.j2:2: 'lost' is undefined"),
        (COPY.replace("x[i]", "{% x %}"), "sim", "copy.cu.j2:2: "),
        ('\n#include "lost.cuh"\n' + COPY, "sim", "copy.cu.j2:2: there is no header lost.cuh"),
        (COPY[:-1], "sim", "copy.cu.j2, did not compile"),
        ("// Nothing.", "sim", "copy.cu.j2 must have {{ signature }}"),
    ],
)
def test_an_error_in_a_template_points_at_the_users_file(folder, template, architecture, words):
    assert words in build(folder, BY_HAND, "--arch", architecture, fails=True, template=template)


@pytest.mark.parametrize("architecture", ["sim", "sm_90"])
def test_a_template_can_include_all_headers_at_once(folder, architecture):
    includes = "".join(f'#include "{one.name}"\n' for one in sorted(TEMPLATES.glob("*.cuh")))
    report = build(
        folder, BY_HAND, "--arch", architecture, "--precision", "d", template=includes + COPY
    )
    assert "Compiled 1 of 1" in report


@pytest.mark.parametrize(
    "name", ["__init__.py", "operand.cuh", "py.typed", "bin/sim/double_d.so", "bin"]
)
def test_a_build_overwrites_nothing_of_the_users(folder, name):
    (folder / "built" / name).parent.mkdir(parents=True)
    (folder / "built" / name).write_text("mine")
    assert f"holds {name.partition('/')[0]}, which no build wrote" in build(
        folder, DOUBLE, fails=True
    )
    assert list(contents(folder / "built").values()) == [b"mine"]


def test_a_build_removes_only_what_it_wrote(folder):
    build(folder, DOUBLE + BY_HAND)
    mine = [folder / "built" / one for one in ("edited.cu", "helpers.py", "bin/sim/mine.so")]
    for path in mine:
        shutil.copy(folder / "built/same_d.cu", path)
    (folder / "spec.py").write_text(START + DOUBLE)
    report = gen("check", "spec.py", "-o", "built", fails=True)
    assert "same_d.cu (orphaned)" in report
    assert "Run `gen build spec.py -o built`." in report
    build(folder, DOUBLE)
    assert "up to date" in gen("check", "spec.py", "-o", "built")
    assert not list(folder.rglob("same_*"))
    assert all(path.exists() for path in mine)


@pytest.mark.parametrize(
    ("output", "words"),
    [("my kernels", "Python can import"), ("class", "Python"), ("json", "clash"), ("spec", "hide")],
)
def test_the_folder_must_be_importable(folder, output, words):
    (folder / "spec.py").write_text(START + DOUBLE)
    assert words in gen("build", "spec.py", "-o", output, fails=True)


@pytest.mark.parametrize("wrong", ["y[i] = x[i] * (1 + 1e-13)", "if (i != 2999) y[i] = x[i]"])
def test_verify_finds_a_wrong_kernel(folder, wrong):
    build(folder, DOUBLE + BY_HAND, template=COPY.replace("y[i] = x[i]", wrong))
    report = gen("verify", "spec.py", "-o", "built", "--precision", "d", fails=True)
    assert "ok     double in float64" in report
    assert "WRONG  same in float64: result 0 differs" in report


@pytest.mark.parametrize("spec", ["by_hand", "formulas"])
def test_verify_passes_right_kernels(package_of, device, spec):
    path = ROOT / f"tests/specs/{spec}.py"
    built = package_of(path, device).__path__[0]
    assert "WRONG" not in gen(
        "verify", path, "-o", built, "--precision", "f", PRECAST_DEVICE=device
    )


def test_a_moved_build_folder_does_not_hide_a_packages_own_products(folder):
    build(folder, DOUBLE)
    done = python(
        "import built; print(built.double([2.0]).numpy())",
        PRECAST_DEVICE="sim",
        PRECAST_BUILD_DIR="nowhere",
    )
    assert done.stdout == "[4.]\n"


def test_a_long_chain_of_reductions_is_rendered(folder):
    steps = "for axis in [0, 1] * 30: x = x / x.sum(axis, keepdims=True)"
    (folder / "spec.py").write_text(f"{START}@fused\ndef f(x):\n    {steps}\n    return x")
    assert "f_pass61_d(" in gen("check", "spec.py", "-o", "built", fails=True)
