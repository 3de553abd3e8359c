"""python -m bench: see docs/benchmarks.md."""

from __future__ import annotations

import platform
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import click

from precast import runtime as rt
from precast.runtime.devices.driver import gpus

from . import (
    adapter,
    device,
    files,
    fused,
    graphs,
    layers,
    lenet,
    lstm,
    memory,
    problems,
    processes,
    report,
    solving,
    work,
)
from .libraries import PEERS, CompiledTorch, Library, Vendor
from .results import Result
from .sweep.growth import growth_rows
from .sweep.rows import sweep_rows

GROUPS = (
    "start",
    "calls",
    "dense",
    "linalg",
    "layers",
    "lstm",
    "fused",
    "adapter",
    "memory",
    "graphs",
    "build",
)
# These have thousands of rows, and run only if they are named.
SWEEPS = ("sweep", "growth")


@click.command(context_settings={"show_default": True})
@click.argument("groups", nargs=-1, type=click.Choice([*GROUPS, *SWEEPS]))
@click.option("--match", default="", help="Of the timed operations, only those that match.")
@click.option("--seed", type=int, help="Also time odd, tall, wide and tiny shapes from this seed.")
@click.option(
    "--precision", "suffixes", multiple=True, type=click.Choice("dfhb"), default=("f", "d")
)
@click.option(
    "--peer", "peers", multiple=True, type=click.Choice([*PEERS, "none"]), default=tuple(PEERS)
)
@files.output_option
def main(
    groups: tuple[str, ...],
    match: str,
    seed: int | None,
    suffixes: tuple[str, ...],
    peers: tuple[str, ...],
    output: Path,
) -> None:
    """Time the chosen groups of rows, by default all but the sweeps, beside the peers."""
    setting = {"Command": " ".join(["`python -m bench", *_without_output(sys.argv[1:])]) + "`"}
    setting["Python"] = platform.python_version()
    # Now, so that a bad path costs no run.
    output.parent.mkdir(parents=True, exist_ok=True)
    results = []
    try:
        for result in _measure(groups or GROUPS, re.compile(match), seed, suffixes, peers, setting):
            click.echo(report.row(result, list(result.times)))
            results.append(result)
    except ImportError as error:
        raise click.ClickException(
            f"{error}. Run `pip install '.[peers]'`, or use --peer."
        ) from error
    except (rt.PrecastError, re.error) as error:
        raise click.ClickException(str(error)) from error
    finally:
        if results:
            files.write(files.Run(results, setting), output)
    if not results:
        raise click.ClickException(f"No row matches {match!r}.")
    if any(result.notes for result in results):
        raise click.ClickException("Some results differ, or take too much memory: see the table.")


def _without_output(arguments: list[str]) -> list[str]:
    pairs = zip(["", *arguments], arguments, strict=False)
    return [word for before, word in pairs if not {before, word} & {"-o", "--output"}]


def _measure(
    groups: tuple[str, ...],
    pattern: re.Pattern[str],
    seed: int | None,
    suffixes: tuple[str, ...],
    peers: tuple[str, ...],
    setting: dict[str, str],
) -> Iterator[Result]:
    chosen: list[type[Library]] = [Library, *(PEERS[name] for name in peers if name in PEERS)]
    if "build" in groups:
        yield from processes.build_rows()
    if "start" in groups:
        # First, so that this process holds no context on the card while others start theirs.
        setting["Card"] = gpus()[0].name
        yield from processes.start_rows([library.name for library in chosen])
    every = [*work.listed_cases(), *(() if seed is None else work.seeded_cases(seed))]
    cases = [case for case in every if case.group in groups and pattern.search(case.name)]
    posed = [*problems.listed_problems(), *(() if seed is None else problems.seeded_problems(seed))]
    posed += [*layers.listed_layers(), *(() if seed is None else layers.seeded_layers(seed))]
    posed += [*lstm.listed_lstms(), *(() if seed is None else lstm.seeded_lstms(seed))]
    posed += [*fused.listed_fusions(), *(() if seed is None else fused.seeded_fusions(seed))]
    posed = [one for one in posed if one.group in groups and pattern.search(one.name)]
    trains = "layers" in groups and pattern.search("LeNet training step")
    if not (cases or posed or trains) and not {"adapter", "memory", "graphs", *SWEEPS} & set(
        groups
    ):
        return
    libraries, rate = [library() for library in chosen], device.copy_rate()
    setting["Card"] = f"{gpus()[0].name}, copying {rate / 1e6:.2f} TB/s" if rate else "simulator"
    setting["Versions"] = ", ".join(f"{one.name} {one.version()}" for one in libraries)
    if cases:
        yield from device.run_cases(cases, suffixes, libraries, rate)
    yield from solving.run_problems(posed, suffixes, libraries + [Vendor()] * bool(rate), rate)
    if trains:
        yield from lenet.lenet_rows(suffixes, libraries)
    if "adapter" in groups:
        yield from adapter.adapter_rows(suffixes, libraries)
    if "graphs" in groups:
        yield from graphs.graph_rows(libraries)
    if "memory" in groups:
        eager = [library for library in libraries if not isinstance(library, CompiledTorch)]
        yield from memory.memory_rows(eager, seed)
    if "sweep" in groups:
        yield from sweep_rows(seed or 0, pattern, suffixes, libraries, on_gpu=bool(rate))
    if "growth" in groups:
        yield from growth_rows(seed or 0, pattern, suffixes, on_gpu=bool(rate))


main()
