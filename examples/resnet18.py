"""Classifies images with ResNet-18, whose weights come from a safetensors file.

python examples/resnet18.py [IMAGE ...] [--weights FILE] [-o LOGITS.npy]
"""

from pathlib import Path
from typing import Any

import click
import ml_dtypes  # noqa: F401  Lets NumPy hold weights that are stored as bfloat16.
import numpy as np
from data_files import FILE, read_arrays, reported_errors
from safetensors import SafetensorError
from safetensors.numpy import load_file

from precast import runtime as rt
from precast.runtime import nn

HUB_MODEL = "timm/resnet18.a1_in1k"
SIDE, CROPPED_SHARE, BATCH, SHOWN, EPS = 224, 0.875, 64, 5, 1e-5
# ImageNet's, for red, green and blue.
MEAN, SPREAD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


class ResNet18:
    """Takes torchvision's and timm's names. Each batch norm is folded into its convolution."""

    def __init__(self, tensors: dict[str, Any]) -> None:
        unused = {name.removeprefix("module."): value for name, value in tensors.items()}

        def take(name: str) -> rt.Array:
            if name not in unused:
                raise ValueError(f"the weights lack {name}, so they are not those of ResNet-18")
            return rt.asarray(unused.pop(name), "float64")

        def folded(conv: str, norm: str) -> tuple[rt.Array, rt.Array]:
            filters = take(f"{conv}.weight")
            scale = take(f"{norm}.weight") * rt.rsqrt(take(f"{norm}.running_var") + EPS)
            bias = take(f"{norm}.bias") - take(f"{norm}.running_mean") * scale
            return (filters * scale[:, None, None, None]).astype(kind), bias.astype(kind)

        kind = rt.current_context().default_float
        self.stem, self.blocks = folded("conv1", "bn1"), []
        for name in (f"layer{stage}.{block}" for stage in range(1, 5) for block in range(2)):
            convolutions = [folded(f"{name}.conv{one}", f"{name}.bn{one}") for one in (1, 2)]
            if name.endswith(".0") and name != "layer1.0":
                convolutions.append(folded(f"{name}.downsample.0", f"{name}.downsample.1"))
            self.blocks.append(convolutions)
        self.head = take("fc.weight").astype(kind), take("fc.bias").astype(kind)
        if others := [name for name in unused if not name.endswith("num_batches_tracked")]:
            raise ValueError(f"the weights have {min(others)}, so they are not those of ResNet-18")

    def __call__(self, x: rt.Array) -> rt.Array:
        x = nn.conv(x, *self.stem, stride=2, padding=3, activation="relu")
        x = nn.max_pool(x, 3, stride=2, padding=1)
        for first, second, *shortcut in self.blocks:
            inner = nn.conv(x, *first, stride=2 if shortcut else 1, padding=1, activation="relu")
            x = nn.conv(x, *shortcut[0], stride=2) if shortcut else x
            x = rt.relu(nn.conv(inner, *second, padding=1, out=x, accumulate=True), x)
        return nn.linear(x.mean(axis=(2, 3)), *self.head)


def read_weights(path: Path | None) -> dict[str, Any]:
    if path is None:
        from huggingface_hub import hf_hub_download

        path = Path(hf_hub_download(HUB_MODEL, "model.safetensors"))
    try:
        return dict(load_file(path))
    except SafetensorError as error:
        raise ValueError(f"{path} is not a whole safetensors file: {error}") from error


def read_images(path: Path) -> Any:
    """A picture's normalised centre, or the normalised images of a .npy file as they are."""
    if path.suffix.lower() == ".npy":
        (images,) = read_arrays(path)
        if images.dtype.kind != "f" or images.ndim not in (3, 4) or images.shape[-3] != 3:
            raise ValueError(f"{path} must hold floats as (N, 3, H, W), not {images.shape}")
        return images.reshape(-1, *images.shape[-3:])

    from PIL import Image, ImageOps

    with Image.open(path) as file:
        picture = ImageOps.exif_transpose(file)
        if picture.mode in ("I", "F"):
            raise ValueError(f"{path} has 32-bit pixels, whose range is unknown; save 8 or 16 bits")
        if picture.mode.startswith("I;16"):
            # Converting would clip 16-bit grey to white.
            picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
        full = round(SIDE / CROPPED_SHARE)
        square = ImageOps.fit(picture.convert("RGB"), (full, full))
    pixels = np.asarray(ImageOps.crop(square, (full - SIDE) // 2)) / 255
    return ((pixels - MEAN) / SPREAD).transpose(2, 0, 1)[None]


def sample_photo() -> Path:
    from sklearn.datasets import load_sample_images

    return Path(load_sample_images().filenames[-1])


@click.command(context_settings={"show_default": True})
@click.argument("paths", metavar="[IMAGE]...", nargs=-1, type=FILE)
@click.option("--weights", type=FILE, help=f"By default {HUB_MODEL} from Hugging Face.")
@click.option(
    "--precision", type=click.Choice(["double", "single", "half", "bfloat16"]), default="single"
)
@click.option("-o", "--output", type=Path, help="Save the logits as .npy.")
def main(
    paths: tuple[Path, ...], weights: Path | None, precision: str, output: Path | None
) -> None:
    """Print each image's likeliest classes. The default is scikit-learn's photo of a flower.

    An IMAGE is a picture, or a .npy file of normalised images as (N, 3, H, W).
    """
    with reported_errors(), rt.Context(precision=precision):
        model = ResNet18(read_weights(weights))
        results: list[Any] = []
        for path in paths or [sample_photo()]:
            images = read_images(path)
            for start in range(0, len(images), BATCH):
                logits = model(rt.asarray(images[start : start + BATCH])).astype("float64")
                results.extend(logits.numpy())
                for chances in nn.softmax(logits).numpy():
                    best = (f"{one} ({chances[one]:.1%})" for one in np.argsort(-chances)[:SHOWN])
                    click.echo(f"{path.name}: {', '.join(best)}")
        if output:
            np.save(output, results)


if __name__ == "__main__":
    main()
