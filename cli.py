"""The `gen` command."""

from __future__ import annotations

import difflib
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import click

from .codegen import build, catalogue, files
from .codegen.compilers import Nvrtc
from .codegen.errors import GenerationError
from .codegen.render import render
from .codegen.table import PRECAST

_SLOWEST_SHOWN = 3
_FLOAT_SUFFIXES = [precision.suffix for precision in PRECAST.precisions if precision.floating]

_build_dir = click.option(
    "--build-dir",
    type=click.Path(file_okay=False, path_type=Path),
    envvar="PRECAST_BUILD_DIR",
    show_envvar=True,
    help="Keep build products here, not beside the generated sources.",
)


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except GenerationError as error:
            raise click.ClickException(str(error)) from error
        except BrokenPipeError:
            raise
        except OSError as error:
            advice = "To keep build products elsewhere, use --build-dir or PRECAST_BUILD_DIR."
            raise click.ClickException(f"{error}. {advice}") from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
def main() -> None:
    """Generate and compile Precast's CUDA kernels."""


def _products(build_dir: Path | None) -> Path:
    return build_dir / PRECAST.name if build_dir else files.GENERATED / "bin"


@main.command("build")
@click.option(
    "--arch",
    "architectures",
    multiple=True,
    metavar="ARCH",
    help="sm_90 or the like, all, or sim. Default: this machine's GPUs, else sm_90. Repeatable.",
)
@click.option(
    "--precision",
    "suffixes",
    multiple=True,
    type=click.Choice(_FLOAT_SUFFIXES),
    help="Compile only this precision. Repeatable.",
)
@click.option("-j", "--jobs", type=click.IntRange(1), help="Compilers to run at once.")
@_build_dir
def build_command(
    architectures: tuple[str, ...],
    suffixes: tuple[str, ...],
    jobs: int | None,
    build_dir: Path | None,
) -> None:
    """Render the sources, then compile what is out of date. Needs no GPU."""
    start = time.perf_counter()
    targets = build.expand_architectures(architectures)
    rendering = render(PRECAST)
    if mended := files.write(rendering.files, files.GENERATED):
        click.echo(f"Updated {len(mended)} of the sources in {files.GENERATED}.")
    targets = targets or build.expand_architectures(_local_architectures())
    folder = _products(build_dir)
    every = build.list_jobs(rendering, folder, targets, suffixes)
    with build.exclusive(folder):
        pending = [job for job in every if not job.is_current]
        running = build.run_jobs(pending, jobs or len(os.sched_getaffinity(0)))
        hidden = not pending or not sys.stderr.isatty()
        with click.progressbar(
            running, len(pending), "Compiling", hidden=hidden, file=sys.stderr
        ) as bar:
            outcomes = sorted(bar, key=lambda outcome: -outcome.seconds)

    click.echo(
        f"Compiled {len(outcomes)} of {len(every)} modules for {', '.join(targets)} "
        f"in {time.perf_counter() - start:.1f} s, into {folder}."
    )
    if outcomes:
        slowest = (
            f"{one.job.module.name} {one.seconds:.1f} s" for one in outcomes[:_SLOWEST_SHOWN]
        )
        click.echo(f"Slowest: {', '.join(slowest)}.")
    for outcome in outcomes:
        if outcome.spilling:
            click.echo(
                f"Registers spill on {outcome.job.architecture} in {', '.join(outcome.spilling)}."
            )


def _local_architectures() -> list[str]:
    # The runtime is imported only now, since it needs the generated sources.
    from .runtime.doctor import gpu_architectures

    return gpu_architectures() or [build.DEFAULT_ARCHITECTURE]


@main.command()
def check() -> None:
    """Print how the generated sources differ from what the templates give. Writes nothing."""
    rendering = render(PRECAST)
    differences = files.differences(rendering.files, files.GENERATED)
    for difference in differences:
        click.echo("\n".join(difference.unified()))
    if differences:
        raise GenerationError(_out_of_date(differences))
    click.echo(f"All {len(rendering.files)} generated files are up to date.")


def _out_of_date(differences: list[files.Difference]) -> str:
    listed = ", ".join(f"{one.name} ({one.kind})" for one in differences[:10])
    more = f" and {len(differences) - 10} more" if len(differences) > 10 else ""
    foreign = ", ".join(one.name for one in differences if one.is_foreign)
    by_hand = f" It leaves alone what it did not write, so move away {foreign}." if foreign else ""
    return f"Generated files are out of date: {listed}{more}. Run `gen build`.{by_hand}"


@main.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with each kernel's parameters.")
def list_command(as_json: bool) -> None:
    """List the operations and library wrappers, with their precision suffixes."""
    if as_json:
        click.echo(json.dumps(catalogue.describe(PRECAST), indent=1))
        return
    for operation in PRECAST.operations:
        click.echo(f"{operation.name:20}{' '.join(operation.suffixes):14}{operation.summary}")
    click.echo("\nLibrary wrappers, in precast.generated:")
    for library in PRECAST.libraries:
        for routine in library.routines:
            name = f"{library.name}.{routine.name}"
            suffixes = " ".join(precision.suffix for precision in routine.precisions)
            click.echo(f"{name:38}{suffixes:10}{routine.summary}")


@main.command()
@click.argument("name")
@_build_dir
def show(name: str, build_dir: Path | None) -> None:
    """Print the source, signature, registers and spills of NAME, such as add_f."""
    symbols = catalogue.symbols_by_name(PRECAST)
    if name not in symbols:
        nearest = difflib.get_close_matches(name, symbols)
        hint = f"Did you mean {' or '.join(nearest)}? " if nearest else ""
        raise GenerationError(f"There is no function {name!r}. {hint}`gen list` shows them all.")
    modules = {symbol: module for module in render(PRECAST).modules for symbol in module.functions}
    for symbol in symbols[name]:
        module = modules[symbol]
        click.echo(f"// In {module.name}.cu\n{module.functions[symbol]}", nl=False)
        reports = catalogue.resources(module, symbol, _products(build_dir))
        for architecture, used in reports.items():
            click.echo(
                f"// {architecture}: {used['registers']} registers, {used['spill_bytes']} bytes "
                f"spilled, {used['stack_bytes']} of stack, {used['shared_bytes']} of shared memory"
            )
        click.echo("" if reports else "// For registers and spills, run `gen build` first.\n")


@main.command()
def doctor() -> None:
    """Check the compiler, sources, driver, GPUs, libraries and build, with a fix for each fault."""
    findings: list[tuple[str, str, bool]] = []
    try:
        findings.append(("compiler", f"NVRTC {Nvrtc(build.DEFAULT_ARCHITECTURE).version}", False))
    except GenerationError as error:
        findings.append(("compiler", str(error), True))
    if differences := files.differences(render(PRECAST).files, files.GENERATED):
        findings.append(("sources", _out_of_date(differences), True))
    else:
        from .runtime.doctor import examine

        findings += [("sources", "up to date", False), *examine()]
    for subject, text, problem in findings:
        click.echo(f"{'PROBLEM' if problem else 'ok':8}{subject}: {text}")
    sys.exit(any(problem for _, _, problem in findings))
