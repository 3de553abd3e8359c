"""Reads images of digits with their labels, in the forms in which MNIST is passed around."""

import gzip
import zipfile
import zlib
from math import isqrt
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

HELD_OUT_SHARE, LEAST_SIDE = 5, 4
SEPARATORS = ",;\t"
IDX_BYTES = b"\0\0\x08"


class Digits(NamedTuple):
    images: Any
    labels: Any


def read_digits(path: Path) -> tuple[Digits, Digits]:
    """The images to train on, and those held out."""
    name = path.name.lower().removesuffix(".gz")
    try:
        if name.endswith(".npz"):
            return _read_archive(path)
        if name.endswith(".csv"):
            return split(_read_table(path))
        if "images" in path.name and name.endswith("ubyte"):
            labels = path.with_name(path.name.replace("images", "labels").replace("idx3", "idx1"))
            return split(checked(_read_idx(path), _read_idx(labels)))
    except (ValueError, EOFError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} cannot be read as digits: {error}") from error
    raise ValueError(f"{path} must be a .npz or .csv file, or one like train-images-idx3-ubyte.gz")


def split(digits: Digits) -> tuple[Digits, Digits]:
    order = np.random.default_rng(0).permutation(len(digits.labels))
    held, kept = np.split(order, [-(-len(order) // HELD_OUT_SHARE)])
    return Digits(*(one[kept] for one in digits)), Digits(*(one[held] for one in digits))


def checked(images: Any, labels: Any) -> Digits:
    """With the images as (N, 1, side, side)."""
    if images.ndim < 2 or not images.size or labels.size != len(images):
        raise ValueError(
            f"images of shape {images.shape} do not fit labels of shape {labels.shape}"
        )
    side = isqrt(images[0].size)
    if [n for n in images.shape[1:] if n > 1] not in ([side**2], [side, side]) or side < LEAST_SIDE:
        raise ValueError(f"an image of shape {images.shape[1:]} is no grey square of 4 x 4 or more")
    if images.dtype.kind not in "buif" or not np.isfinite(images).all():
        raise ValueError("some pixels are no finite numbers")
    labels = labels.astype(float)
    if (wrong := ~np.isin(labels, range(10))).any():
        raise ValueError(f"labels must be 0 to 9, not {labels[wrong][0]:g}")
    if labels.min() == labels.max():
        raise ValueError(f"all labels are {labels.min():g}, so there is nothing to learn")
    return Digits(
        images.reshape(-1, 1, side, side).astype(np.float32), labels.ravel().astype(np.int64)
    )


def _opener(path: Path) -> Any:
    return gzip.open if path.suffix.lower() == ".gz" else open


def _read_archive(path: Path) -> tuple[Digits, Digits]:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        arrays = {name.lower(): archive[name] for name in archive.files}
    if arrays.keys() >= {"x_train", "y_train", "x_test", "y_test"}:
        train, test = (checked(arrays[f"x_{one}"], arrays[f"y_{one}"]) for one in ("train", "test"))
        if train.images.shape[1:] != test.images.shape[1:]:
            raise ValueError("the images of x_train and x_test differ in size")
        return train, test
    if arrays.keys() >= {"x", "y"}:
        return split(checked(arrays["x"], arrays["y"]))
    raise ValueError(
        f"it must hold x_train, y_train, x_test and y_test, or X and y, not {[*arrays]}"
    )


def _read_table(path: Path) -> Digits:
    with _opener(path)(path, "rt", encoding="utf-8-sig") as text:
        lines = [row for line in text if (row := line.rstrip(SEPARATORS + " \n"))]
    if not lines:
        raise ValueError("it is empty")
    separator = max(SEPARATORS, key=lines[0].count)
    names = [cell.strip("\"' ").lower() for cell in lines[0].split(separator)]
    is_numbering = names == list(map(str, range(len(names))))
    has_header = (
        is_numbering
        or (names[0][:1].isalpha() and names[0] not in ("nan", "inf"))
        or names[-1].isalpha()
    )
    table = np.loadtxt(lines[has_header:], "f", None, separator, quotechar='"', ndmin=2)
    # The label stands first or last. The corner pixels are the same in nearly every image.
    first, last = (len(set(one)) * (set(one) <= set(range(10))) for one in table.T[[0, -1]])
    column = -1 if last > max(first, 1) else 0
    return checked(np.delete(table, column, axis=1), table[:, column])


def _read_idx(path: Path) -> Any:
    with _opener(path)(path, "rb") as file:
        content = file.read()
    if not content.startswith(IDX_BYTES) or len(content) < 4:
        raise ValueError(f"{path.name} is no IDX file of bytes")
    shape = np.frombuffer(content, ">u4", content[3], 4)
    return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)
