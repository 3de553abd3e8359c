"""The `gen` command and the loader, run as a user runs them, on a copy of the project."""

import json
import os
import shutil
import subprocess
import sys
import time

import pytest

from precast.codegen.build import ALL_ARCHITECTURES
from precast.codegen.compilers import Nvrtc
from precast.codegen.render import render
from precast.codegen.table import PRECAST
from precast.runtime.loader import BUILT_IN
from tests.commands import gen
from tests.support import copy_sources, run

BUILT = BUILT_IN.folder
ADD = "from precast import runtime as rt; x = rt.asarray([1, 2], 'f'); print((x + x).numpy())"
# These kernels have code of their own for each generation of cards.
PRODUCTS = """
import numpy as np
from precast import runtime as rt
a = np.random.default_rng(0).integers(-2, 3, (301, 150)).astype("f")
x = rt.asarray(a)
assert (rt.gram(x).numpy() == a.T @ a).all()
assert (rt.matmul(x, x.T, impl="kernel").numpy() == a @ a.T).all()
assert (rt.mmchain(x, x[0]).numpy() == a.T @ (a @ a[0])).all()
"""
# Makes `precast` the copy, wherever the real one is installed.
AS_COPY = """
import sys, types
sys.modules["precast"] = package = types.ModuleType("precast")
package.__path__ = [{root!r}]
"""


class Checkout:
    """A copy of the sources, with the simulator's build."""

    def __init__(self, root):
        self.root, self.generated = root, root / "generated"
        self.bin = self.generated / "bin"
        copy_sources(root)
        shutil.copytree(BUILT / "sim", self.bin / "sim")

    def command(self, code="from precast.cli import main; main(prog_name='gen')"):
        return [sys.executable, "-c", AS_COPY.format(root=str(self.root)) + code]

    def gen(self, *arguments, **options):
        return gen(*arguments, command=self.command(), **options)

    def add(self, device="sim", **environment):
        """What a small program prints, or the last line of its error."""
        done = run(self.command(ADD), PRECAST_DEVICE=device, **environment)
        return (done.stdout + done.stderr).splitlines()[-1]

    def edit(self, name, old, new):
        text = (self.root / name).read_text()
        assert old in text
        (self.root / name).write_text(text.replace(old, new))

    def snapshot(self):
        files = (path for path in self.generated.rglob("*") if "__pycache__" not in path.parts)
        return {path: path.stat().st_mtime_ns for path in files if path.suffix}


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    copy = Checkout(tmp_path / "a checkout")
    monkeypatch.delenv("PRECAST_BUILD_DIR", raising=False)
    return copy


def test_check_reports_changed_missing_and_orphaned_files_and_build_mends_them(checkout):
    assert "up to date" in checkout.gen("check")
    checkout.edit("generated/binary_f.cu", "x_cells[i] + y_cells[i]", "x_cells[i] - 1")
    (checkout.generated / "unary_d.cu").rename(checkout.generated / "old_d.cu")
    before = checkout.snapshot()
    report = checkout.gen("check", fails=True)
    assert checkout.snapshot() == before
    assert "binary_f.cu (changed), old_d.cu (orphaned), unary_d.cu (missing)" in report
    assert "-  store_each(out, walk, [&](int i) { return x_cells[i] - 1; });" in report
    assert "Compiled 0 of" in checkout.gen("build", "--arch", "sim")
    assert "up to date" in checkout.gen("check")


def test_build_never_deletes_a_file_that_it_did_not_write(checkout):
    (checkout.generated / "mine.cu").write_text("// A user's own file.")
    checkout.gen("build", "--arch", "sim")
    assert "move away mine.cu" in checkout.gen("check", fails=True)


@pytest.mark.parametrize("mark", [b"", b"\xef\xbb\xbf"])
def test_a_checkout_saved_on_windows_is_up_to_date(checkout, mark):
    for path in checkout.root.rglob("*.*"):
        if path.is_file() and "bin" not in path.parts:
            path.write_bytes(mark + path.read_bytes().replace(b"\n", b"\r\n"))
    assert "up to date" in checkout.gen("check")
    assert "Compiled 0 of" in checkout.gen("build", "--arch", "sim")
    assert checkout.add() == "[2. 4.]"


def test_build_goes_by_content_not_by_file_times(checkout):
    os.utime(checkout.root / "templates/operand.cuh")
    before = checkout.snapshot()
    assert "Compiled 0 of" in checkout.gen("build", "--arch", "sim")
    assert checkout.snapshot() == before
    checkout.edit("templates/sort.cuh", "#pragma once", "#pragma once\n")
    os.utime(checkout.root / "templates/sort.cuh", (0, 0))
    users = sum("sort.cuh" in module.headers for module in render(PRECAST).modules)
    assert f"Compiled {users} of" in checkout.gen("build", "--arch", "sim")


def test_a_new_cellwise_operation_is_one_row(checkout):
    row = '    _unary("negative", "-x", -x),\n'
    checkout.edit("codegen/table/cellwise.py", row, row + '    _unary("cube", "x^3", x * x * x),\n')
    checkout.gen("build", "--arch", "sim", "--precision", "f")
    program = ADD.replace("x + x", "rt.op('cube_f')(rt.cube(x))")
    assert run(checkout.command(program), PRECAST_DEVICE="sim").stdout == "[  1. 512.]\n"


@pytest.mark.parametrize("architecture", ["sim", "sm_90"])
def test_a_compile_error_shows_the_line_and_its_template(checkout, architecture):
    checkout.edit("templates/cellwise.cu.j2", "walk_cells<", "walk_cels<")
    report = checkout.gen("build", "--arch", architecture, "--precision", "f", fails=True)
    assert "const auto walk = walk_cels<" in report
    assert "cellwise.cu.j2:4" in report


@pytest.mark.parametrize("mistake", [b"variant.lames", b"'a' + 1", b"1 +", b"'caf\xe9'"])
def test_a_template_error_names_the_template(checkout, mistake):
    template = checkout.root / "templates/scan.cu.j2"
    template.write_bytes(template.read_bytes().replace(b"variant.lanes", mistake))
    assert "scan.cu.j2" in checkout.gen("check", fails=True)


def truncate(checkout):
    os.truncate(checkout.bin / "sim/binary_f.so", 1000)


def outdate(checkout):
    checkout.edit("codegen/table/cellwise.py", '"add", "x + y", x + y', '"add", "x + y", y + x')
    checkout.gen("build", "--arch", "sim", "--precision", "d")


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda checkout: (checkout.bin / "sim/binary_f.so").unlink(), "not built"),
        (lambda checkout: (checkout.bin / "sim/binary_f.json").write_text("{"), "cannot be read"),
        (
            lambda c: c.edit("generated/bin/sim/binary_f.json", '"format": 1', '"format": 9'),
            "is in format 9",
        ),
        (truncate, "damaged"),
        (outdate, "stale"),
    ],
)
def test_a_bad_build_gives_the_command_that_mends_it(checkout, damage, words):
    damage(checkout)
    for report in (checkout.add(), checkout.gen("doctor", fails=True)):
        assert words in report
        assert "Run `gen build --arch sim`." in report
    checkout.gen("build", "--arch", "sim")
    assert checkout.add() == "[2. 4.]"
    assert "PROBLEM" not in checkout.gen("doctor")


def test_the_build_folder_can_move(checkout, tmp_path):
    elsewhere = tmp_path / "products"
    assert "has no build of it" in checkout.add(PRECAST_BUILD_DIR=elsewhere)
    shutil.move(checkout.bin, elsewhere / "precast")
    (elsewhere / "precast/sim/binary_f.so").unlink()
    assert "Compiled 1 of" in checkout.gen("build", "--arch", "sim", "--build-dir", elsewhere)
    assert checkout.add(PRECAST_BUILD_DIR=elsewhere) == "[2. 4.]"
    assert not checkout.bin.exists()


def test_racing_builds_all_succeed_and_finish_a_killed_one(checkout):
    for path in checkout.bin.glob("sim/*_f.*"):
        path.unlink()
    command = [*checkout.command(), "build", "--arch", "sim", "-j1"]
    killed = subprocess.Popen(command)
    while not any(checkout.bin.glob("sim/*_f.so")) and killed.poll() is None:
        time.sleep(0.01)
    killed.kill()
    assert killed.wait() < 0
    racing = [subprocess.Popen(command) for _ in range(8)]
    assert [build.wait() for build in racing] == [0] * 8
    assert "PROBLEM" not in checkout.gen("doctor")


def test_a_gpu_build_needs_no_gpu_and_spills_no_register(checkout):
    report = checkout.gen("build", "--precision", "f", "--arch", "sm_90", CUDA_VISIBLE_DEVICES="")
    assert "spill" not in report
    assert (checkout.bin / "sm_90/binary_f.cubin").read_bytes().startswith(b"\x7fELF")
    assert ".entry add_f(" in (checkout.bin / "compute_90/binary_f.ptx").read_text()
    assert not (checkout.bin / "sm_90/binary_d.cubin").exists()
    shown = checkout.gen("show", "add_f")
    assert "CONSTANT Operand<float> y" in shown
    assert "registers, 0 bytes spilled" in shown


@pytest.mark.parametrize("architecture", [ALL_ARCHITECTURES[0], ALL_ARCHITECTURES[-1]])
def test_every_family_compiles_for_the_oldest_and_newest_cards(architecture):
    for module in render(PRECAST).modules:
        if module.suffix == "b" or module.name in ("indexed_l", "csr_i", "csr_d", "solvers_d"):
            assert set(Nvrtc(architecture).compile(module).resources) >= set(module.functions)


@pytest.mark.gpu
@pytest.mark.parametrize("architecture", ["sm_75", "sm_80"])
def test_a_build_for_an_older_card_runs_through_ptx(checkout, architecture):
    assert "built only for sim" in checkout.add("cuda:0")
    checkout.gen("build", "--arch", architecture, "--precision", "f")
    assert checkout.add("cuda:0") == "[2. 4.]"
    done = run(checkout.command(PRODUCTS), PRECAST_DEVICE="cuda:0")
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.gpu
def test_a_truncated_cubin_is_refused(checkout):
    shutil.copytree(BUILT, checkout.bin, dirs_exist_ok=True)
    for cubin in checkout.bin.glob("sm_*/binary_f.cubin"):
        os.truncate(cubin, 1000)
    assert "damaged: its checksum does not match. Run `gen build" in checkout.add("cuda:0")


def test_list(checkout):
    assert "cumsum              d f h b " in checkout.gen("list")
    listed = json.loads(checkout.gen("list", "--json"))
    assert listed["operations"]["add"]["suffixes"] == list("dfhbil")
    parameter = {"name": "y", "kind": "Operand", "element": "float32"}
    assert parameter in listed["functions"]["add_f"]["parameters"]
    assert listed["wrappers"]["cublas_f.gemv"] == "cublasSgemv_v2_64"


@pytest.mark.parametrize(
    ("arguments", "environment", "words"),
    [
        (["show", "ad_f"], {}, "Did you mean add_f"),
        (["build", "--arch", "hopper"], {}, "sm_90, all, or sim"),
        (["build", "--arch", "sm_70"], {}, "It knows sm_75"),
        (["build", "--arch", "sim"], {"CXX": "no-such-compiler"}, "Install g++"),
        (["build", "--arch", "sim", "--build-dir", "/dev/null/x"], {}, "PRECAST_BUILD_DIR"),
        (["build", "--arch", "sim"], {"CXX": '"'}, "Install g++"),
        (["doctor"], {"PRECAST_DEVICE": "bogus"}, "unknown device 'bogus'"),
        (["doctor"], {"PRECAST_DEVICE": "", "CUDA_VISIBLE_DEVICES": ""}, "PRECAST_DEVICE=sim"),
    ],
)
def test_mistakes_get_one_clear_message(checkout, arguments, environment, words):
    assert words in checkout.gen(*arguments, fails=True, **environment)
