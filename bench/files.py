"""A run's files. The JSON holds all of it, and is what the other commands read."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import click

from . import report
from .results import Result, Target

runs_argument = click.argument(
    "paths", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
output_option = click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    default="build/benchmarks",
    help="Write this path with .json, .csv and .md.",
)


class Run(NamedTuple):
    results: Sequence[Result]
    setting: Mapping[str, str]


def write(run: Run, output: Path) -> None:
    document = {"setting": run.setting, "results": list(map(dataclasses.asdict, run.results))}
    output.parent.mkdir(parents=True, exist_ok=True)
    # First, so that a fault in a report loses no times.
    Path(f"{output}.json").write_text(json.dumps(document, indent=1), encoding="utf-8")
    Path(f"{output}.csv").write_text(report.comma_separated(run.results), encoding="utf-8")
    Path(f"{output}.md").write_text(report.markdown(run.results, run.setting), encoding="utf-8")


def read(path: Path) -> Run:
    try:
        document = json.loads(path.read_bytes())
        results = [
            Result(**row | {"target": row["target"] and Target(**row["target"])})
            for row in document["results"]
        ]
        return Run(results, document["setting"])
    except (ValueError, KeyError, TypeError) as error:
        raise click.ClickException(f"{path} is not the .json of `python -m bench`.") from error
