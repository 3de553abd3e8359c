"""python -m bench.chart RESULTS.json... -o docs/speed.svg: the README's chart."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path

import click
import numpy as np
from matplotlib import pyplot, ticker

from . import files

_TITLES = {
    **{"start": "Start and calls", "calls": "Start and calls", "dense": "Dense arrays"},
    **{"memory": "Transfers", "linalg": "Linear algebra", "layers": "Layers", "lstm": "LSTM"},
    "fused": "Fused functions",
}


@click.command()
@files.runs_argument
@click.option("-o", "--output", required=True, type=click.Path(dir_okay=False))
def main(paths: tuple[Path, ...], output: str) -> None:
    """Draw a dot for each listed row's speed-up."""
    speedups = defaultdict(list)
    for result in (result for path in paths for result in files.read(path).results):
        if result.listed and result.speedup:
            speedups[_TITLES[result.group]].append(result.speedup)
    titles = [title for title in dict.fromkeys(_TITLES.values()) if title in speedups]
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "precast"})
    figure, axes = pyplot.subplots(figsize=(7.5, 3), layout="constrained")
    for place, title in enumerate(titles):
        heights = place + np.linspace(-0.2, 0.2, len(speedups[title]))
        axes.scatter(speedups[title], heights, s=14, alpha=0.7, color="tab:blue", linewidths=0)
    axes.axvline(1, color="grey", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}x"))
    axes.set_yticks(range(len(titles)), titles)
    axes.invert_yaxis()
    axes.set_xlabel("Speed-up over the fastest peer, a dot for each listed row")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(output, metadata={"Date": None, "Creator": None})


main()
