"""python -m bench.merge RESULTS.json... -o PATH: one report from several runs."""

from __future__ import annotations

from pathlib import Path

import click

from . import files


@click.command(context_settings={"show_default": True})
@files.runs_argument
@files.output_option
def main(paths: tuple[Path, ...], output: Path) -> None:
    """Join runs on one model of card. Of a row that was timed twice, the later file's counts."""
    runs = list(map(files.read, paths))
    # The copy rate, which follows the card's name, differs a little from run to run.
    cards = {run.setting["Card"].split(",")[0] for run in runs if "Card" in run.setting}
    if len(cards) > 1:
        raise click.ClickException(f"The runs are on different cards: {', '.join(sorted(cards))}.")
    results = {(one.group, one.work, one.precision): one for run in runs for one in run.results}
    setting = {
        name: "; ".join(dict.fromkeys(run.setting[name] for run in runs if name in run.setting))
        for name in dict.fromkeys(name for run in runs for name in run.setting)
    }
    files.write(files.Run(list(results.values()), setting), output)


main()
