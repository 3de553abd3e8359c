"""NVRTC for GPUs and the host's C++ compiler for the simulator, behind one interface."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from .diagnostics import compile_error
from .errors import GenerationError
from .render import Module

_REPORT = re.compile(
    r"Function properties for (?P<symbol>\w+)\s+"
    r"ptxas\s+\.\s+(?P<stack_bytes>\d+) bytes stack frame, "
    r"(?P<spill_bytes>\d+) bytes spill stores.*\s+"
    r"ptxas info\s+: Used (?P<registers>\d+) registers(?:.*?(?P<shared_bytes>\d+) bytes smem)?"
)


@dataclass(frozen=True)
class Compiled:
    """Images by file ending, and the compiler's report by symbol."""

    images: Mapping[str, bytes]
    resources: Mapping[str, Mapping[str, int]]


class Compiler(Protocol):
    @property
    def identity(self) -> tuple[str, ...]:
        """All that decides the product besides the module: version, flags, architecture."""

    def compile(self, module: Module) -> Compiled: ...


class Nvrtc:
    def __init__(self, architecture: str) -> None:
        from cuda import pathfinder
        from cuda.bindings import nvrtc

        self._nvrtc = nvrtc
        advice = (
            "Reinstall Precast's dependencies: pip install 'cuda-toolkit[nvrtc,cudart]>=13,<14'"
        )
        try:
            version = self._call("nvrtcVersion")
        except RuntimeError as error:
            raise GenerationError(f"NVRTC could not be loaded. {advice}") from error
        self._include = pathfinder.find_nvidia_header_directory("cudart")
        if self._include is None:
            raise GenerationError(f"CUDA's headers were not found. {advice}")
        (known,) = self._call("nvrtcGetSupportedArchs")
        if int(architecture.removeprefix("sm_")) not in known:
            choices = ", ".join(f"sm_{number}" for number in known)
            raise GenerationError(f"NVRTC cannot build for {architecture}. It knows {choices}.")
        self._flags: tuple[str, ...] = (f"-arch={architecture}", "-std=c++17", "-default-device")
        # A hit in NVRTC's own cache would return no resource report.
        self._flags += ("--ptxas-options=-v", "--no-cache")
        self.version = ".".join(map(str, version))
        self.identity = ("nvrtc", self.version, *self._flags)

    def compile(self, module: Module) -> Compiled:
        (program,) = self._call(
            "nvrtcCreateProgram",
            module.source.text.encode(),
            f"{module.name}.cu".encode(),
            len(module.headers),
            [text.encode() for text in module.headers.values()],
            [name.encode() for name in module.headers],
        )
        try:
            options = [os.fsencode(flag) for flag in (*self._flags, f"-I{self._include}")]
            (failed,) = self._nvrtc.nvrtcCompileProgram(program, len(options), options)
            log = self._fetch(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            if failed:
                raise compile_error(module, log)
            images = {".cubin": self._fetch(program, "CUBIN"), ".ptx": self._fetch(program, "PTX")}
        finally:
            self._nvrtc.nvrtcDestroyProgram(program)
        reports = (match.groupdict("0") for match in _REPORT.finditer(log))
        resources = {
            report["symbol"]: {name: int(report[name]) for name in report if name != "symbol"}
            for report in reports
        }
        return Compiled(images, resources)

    def _fetch(self, program: object, what: str) -> bytes:
        (size,) = self._call(f"nvrtcGet{what}Size", program)
        content = bytearray(size)
        self._call(f"nvrtcGet{what}", program, content)
        return bytes(content)

    def _call(self, function: str, *arguments: object) -> list[Any]:
        status, *results = getattr(self._nvrtc, function)(*arguments)
        if status:
            raise GenerationError(f"{function} failed with {status.name}.")
        return list(results)


class HostCompiler:
    # Fibers switch stacks with longjmp, which the hardening options would take for an attack.
    _FLAGS = (
        *("-std=c++17", "-Og", "-shared", "-fPIC", "-fvisibility=hidden", "-w"),
        *("-ffp-contract=off", "-fwrapv", "-fno-strict-aliasing", "-fno-gnu-unique"),
        *("-U_FORTIFY_SOURCE", "-fcf-protection=none"),
    )

    def __init__(self, simulator_header: str) -> None:
        command = os.environ.get("CXX") or "c++"
        self._header = simulator_header
        try:
            self._command = shlex.split(command)
            version = subprocess.check_output([*self._command, "--version"], text=True)
        except (OSError, ValueError, subprocess.CalledProcessError) as error:
            raise GenerationError(
                f"The simulator needs a C++17 compiler, and `{command}` does not "
                "run. Install g++, or name another compiler in CXX."
            ) from error
        self.identity = (version.partition("\n")[0], *self._FLAGS, simulator_header)

    def compile(self, module: Module) -> Compiled:
        sources = {
            **module.headers,
            f"{module.name}.cu": module.source.text,
            "simulator.h": self._header,
            "entries.cpp": module.simulator_entries,
        }
        with tempfile.TemporaryDirectory(prefix="precast-") as folder:
            for name, text in sources.items():
                Path(folder, name).write_text(text, encoding="utf-8")
            command = [*self._command, *self._FLAGS, "entries.cpp", "-o", "module.so"]
            run = subprocess.run(
                command, cwd=folder, capture_output=True, text=True, errors="replace"
            )
            if run.returncode:
                raise compile_error(module, run.stderr)
            return Compiled({".so": Path(folder, "module.so").read_bytes()}, {})
