"""Trains LeNet on images of digits, with the whole step captured in one graph.

python examples/lenet.py [MNIST] [--epochs 20] [--precision half]
"""

import math
from pathlib import Path

import click
import numpy as np
from data_files import FILE, bundled, reported_errors
from digit_files import Digits, checked, read_digits, split
from lenet_model import LeNet

from precast import runtime as rt

EVALUATION_BATCH = 1000


def train(model: LeNet, digits: Digits, epochs: int, batch: int, first_rate: float) -> float:
    """Returns the last epoch's mean loss. The rate falls along half a cosine."""
    chosen, rate, total = rt.zeros(batch, "int64"), rt.zeros((), "d"), rt.zeros((), "d")

    def step() -> None:
        rt.add(total, model.step(digits.images[chosen], digits.labels[chosen], rate), total)

    graph, rng = rt.capture(step), np.random.default_rng(0)
    steps = len(digits.labels) // batch
    with click.progressbar(length=epochs * steps, label="Training") as bar:
        for epoch in range(epochs):
            order = rt.asarray(rng.permutation(len(digits.labels)))
            rate[...], total[...] = first_rate * (1 + math.cos(math.pi * epoch / epochs)) / 2, 0
            for start in range(0, steps * batch, batch):
                chosen[...] = order[start : start + batch]
                graph.replay()
                bar.update(1)
            if not math.isfinite(loss := float(total) / steps):
                raise ValueError(f"the loss is {loss} after epoch {epoch + 1}; lower --rate")
    return loss


def accuracy(model: LeNet, digits: Digits) -> float:
    starts = range(0, len(digits.labels), EVALUATION_BATCH)
    logits = (model.forward(digits.images[one : one + EVALUATION_BATCH])[-1] for one in starts)
    guesses = rt.concatenate([one.argmax(axis=1) for one in logits])
    return int((guesses == digits.labels).count_nonzero()) / len(guesses)


@click.command(context_settings={"show_default": True})
@click.argument("path", metavar="[MNIST]", required=False, type=FILE)
@click.option("--epochs", type=click.IntRange(1), default=20)
@click.option("--batch", type=click.IntRange(1), default=64)
@click.option("--rate", type=click.FloatRange(0, min_open=True), default=0.03, help="At the start.")
@click.option(
    "--precision", type=click.Choice(["double", "single", "half", "bfloat16"]), default="single"
)
def main(path: Path | None, epochs: int, batch: int, rate: float, precision: str) -> None:
    """Train on MNIST from a file, or by default on scikit-learn's 8 x 8 digits.

    The file may be Keras's mnist.npz, a .csv table with an image in each row and its label first or
    last, or train-images-idx3-ubyte[.gz] with its labels beside it. Unless it has a test set, a
    fifth of the images is held out.
    """
    with reported_errors(), rt.Context(precision=precision) as context:
        if path is None:
            data = bundled("digits")
            parts = split(checked(data.images, data.target))
        else:
            parts = read_digits(path)
        mean, spread = float(parts[0].images.mean()), float(parts[0].images.std()) or 1.0
        training, held_out = (
            Digits(rt.asarray((images - mean) / spread), rt.asarray(labels))
            for images, labels in parts
        )
        model, count = LeNet(training.images.shape[-1], seed=0), len(training.labels)
        loss = train(model, training, epochs, min(batch, count), rate)
        click.echo(
            f"Trained on {count} images on {context.device.name}. Loss: {loss:.4f}. "
            f"Accuracy on {len(held_out.labels)} held-out images: {accuracy(model, held_out):.2%}."
        )


if __name__ == "__main__":
    main()
