"""Trains an LSTM on the characters of a text, and writes more text in its manner.

python examples/char_lstm.py [TEXT] [--steps 2000] [--units 256]
"""

import math
from pathlib import Path
from pydoc_data.topics import topics

import click
import numpy as np
from char_model import CharModel
from data_files import FILE, reported_errors

from precast import runtime as rt

WIDTH, STEPS_PER_REPORT, START_LENGTH = 64, 50, 20


def read_text(path: Path | None, encoding: str) -> str:
    if path is None:
        return "\n".join(topics.values())
    try:
        text = path.read_text(encoding)
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"{path} cannot be read as {encoding}; use --encoding ({error})"
        ) from error
    if "\0" in text:
        raise ValueError(
            f"{path} holds NUL characters, so it is no {encoding} text; use --encoding"
        )
    return text.removeprefix("\ufeff")


def train(
    model: CharModel, text: rt.Array, steps: int, batch: int, length: int, rate: float
) -> float:
    """Returns the mean loss of the last few steps. Each takes stretches from random places."""
    rng, offsets, total = rt.random.default_rng(0), rt.arange(length + 1), rt.zeros((), "float64")

    def step() -> None:
        places = rng.integers(len(text) - length, size=(batch, 1)) + offsets
        rt.add(total, model.step(text[places], rate), total)

    graph = rt.capture(step)
    with click.progressbar(length=steps, label="Training") as bar:
        for done in range(0, steps, STEPS_PER_REPORT):
            count, total[...] = min(STEPS_PER_REPORT, steps - done), 0
            for _ in range(count):
                graph.replay()
            if not math.isfinite(loss := float(total) / count):
                raise ValueError(f"the loss is {loss} after {done + count} steps; lower --rate")
            bar.label = f"Loss {loss:.3f}"
            bar.update(count)
    return loss


POSITIVE, COUNT = click.FloatRange(0, min_open=True), click.IntRange(1)


@click.command(context_settings={"show_default": True})
@click.argument("path", metavar="[TEXT]", required=False, type=FILE)
@click.option("--encoding", default="utf-8")
@click.option("--steps", type=COUNT, default=2000)
@click.option("--batch", type=COUNT, default=32)
@click.option("--length", type=COUNT, default=100, help="Characters in a stretch.")
@click.option("--units", type=COUNT, default=256)
@click.option("--rate", type=POSITIVE, default=0.004)
@click.option("--sample", type=click.IntRange(0), default=400, help="Characters to write.")
@click.option("--temperature", type=POSITIVE, default=0.6)
@click.option(
    "--precision", type=click.Choice(["double", "single", "half", "bfloat16"]), default="single"
)
def main(
    path: Path | None,
    encoding: str,
    steps: int,
    batch: int,
    length: int,
    units: int,
    rate: float,
    sample: int,
    temperature: float,
    precision: str,
) -> None:
    """Train on a text file, or by default on the language reference that comes with Python."""
    with reported_errors(), rt.Context(precision=precision) as context:
        characters = np.frombuffer(read_text(path, encoding).encode("utf-32-le"), "<u4")
        if len(characters) <= length:
            raise ValueError(
                f"the text has {len(characters)} characters; lower --length below that"
            )
        alphabet, numbers = np.unique(characters, return_inverse=True)
        model, text = CharModel(len(alphabet), WIDTH, units, seed=0), rt.asarray(numbers)
        loss = train(model, text, steps, batch, length, rate)
        click.echo(f"Trained on {len(text)} characters on {context.device.name}. Loss: {loss:.4f}.")
        start = text[:START_LENGTH]
        written = rt.concatenate([start, model.sample(start, sample, temperature, seed=1)])
        click.echo("".join(map(chr, alphabet[written.numpy()])))


if __name__ == "__main__":
    main()
