"""The rows of linear algebra: their inputs, what each library runs, and their targets."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import numpy as np
from scipy import sparse

from .results import Target

Function = Callable[..., Any]


@dataclass(frozen=True)
class Problem:
    """Functions of (library module, *inputs). `function` serves each library with no `own`."""

    name: str
    inputs: Callable[[], list[Any]]
    function: Function
    own: Mapping[str, Function] = field(default_factory=dict)
    target: Target | None = None
    listed: bool = True
    # Whether memory bounds it, so that a floor means something, and whether torch.compile takes it.
    has_floor: bool = False
    compiles: bool = True
    # The spellings of libraries that lack the operation.
    lacking: tuple[str, ...] = ()
    group: str = "linalg"
    # For float64 and for the 16-bit types, if they have others.
    double_target: Target | None = None
    narrow_target: Target | None = None
    captured: bool = False
    # On the tolerance of the comparison with the peers.
    slack: float = 1
    # How often the floor has the inputs read.
    reads: int = 1
    # By spelling, more inputs that are made once, as a forward pass leaves them for its gradient.
    saved: Mapping[str, Function] = field(default_factory=dict)


@lru_cache(maxsize=1)
def _pool() -> np.ndarray[Any, Any]:
    return np.random.default_rng(0).standard_normal(1 << 27, np.float32)


def dense_inputs(*shapes: tuple[int, ...]) -> list[Any]:
    pool = _pool()
    return [pool[7 * i :][: np.prod(shape)].reshape(shape) for i, shape in enumerate(shapes)]


@lru_cache(maxsize=1)
def _csr(rows: int, columns: int, entries: int, skew: str) -> Any:
    rng = np.random.default_rng(0)
    if not skew:
        cells = np.cumsum(rng.geometric(entries / (rows * columns), entries)) - 1
        cells = cells[cells < rows * columns]
        starts, indices = np.searchsorted(cells, np.arange(rows + 1) * columns), cells % columns
    else:
        shares = 1 / np.arange(1.0, rows + 1) if skew == POWER_LAW else np.ones(rows)
        shares[0] = shares[0] if skew == POWER_LAW else rows / 2
        lengths = rng.permutation((shares * entries / shares.sum()).astype(int))
        starts = np.append(0, np.cumsum(lengths))
        gaps = columns // np.repeat(lengths, lengths)
        indices = (np.arange(starts[-1]) - np.repeat(starts[:-1], lengths)) * gaps + rng.integers(
            gaps
        )
    arrays = (_pool()[: starts[-1]], indices.astype(np.int32), starts.astype(np.int32))
    return sparse.csr_array(arrays, (rows, columns))


POWER_LAW, LONG_ROW = "by a power law", "a third in one row"
_BY_LIBRARY = {"vendor": lambda xp, a, b: xp.matmul(a, b, impl="library")}


def drawn_size(draw: random.Random, low: int, high: int) -> int:
    return round(math.exp(draw.uniform(math.log(low), math.log(high))))


def size_name(*shape: int) -> str:
    return " x ".join(map(str, shape))


def product(a: tuple[int, ...], b: tuple[int, ...], **settings: Any) -> Problem:
    name = f"product, {size_name(*a)} by {size_name(*b)}"
    return Problem(
        name, partial(dense_inputs, a, b), lambda _, x, y: x @ y, _BY_LIBRARY, **settings
    )


def mmchain(rows: int, columns: int, **settings: Any) -> Problem:
    return Problem(
        f"mmchain, {size_name(rows, columns)}",
        partial(dense_inputs, (rows, columns), (columns,), (rows,)),
        lambda _, x, v, w: x.T @ (w * (x @ v)),
        _ours_and_vendors("mmchain"),
        has_floor="target" in settings,
        **settings,
    )


def gram(rows: int, columns: int, **settings: Any) -> Problem:
    inputs, own = partial(dense_inputs, (rows, columns)), _ours_and_vendors("gram")
    return Problem(
        f"gram, {size_name(rows, columns)}", inputs, lambda _, x: x.T @ x, own, **settings
    )


def lstsq(rows: int, columns: int, **settings: Any) -> Problem:
    return Problem(
        f"lstsq, {size_name(rows, columns)}",
        partial(dense_inputs, (rows, columns), (rows, 1)),
        lambda xp, a, b: xp.linalg.lstsq(a, b, rcond=None)[0],
        _ours_and_vendors("lstsq"),
        compiles=False,
        **settings,
    )


def solve(size: int) -> Problem:
    def inputs() -> list[Any]:
        a, b = dense_inputs((size, size), (size,))
        return [a + np.eye(size, dtype=a.dtype) * 3 * size**0.5, b]

    own = _ours_and_vendors("solve")
    function: Function = lambda xp, a, b: xp.linalg.solve(a, b)  # noqa: E731
    return Problem(
        f"solve, {size_name(size, size)}", inputs, function, own, listed=False, compiles=False
    )


def _ours_and_vendors(name: str) -> dict[str, Function]:
    return {
        "precast": lambda xp, *inputs: getattr(xp, name)(*inputs),
        "vendor": lambda xp, *inputs: getattr(xp, name)(*inputs, impl="library"),
    }


def _csr_name(rows: int, columns: int, entries: int, skew: str = "") -> str:
    return f"CSR {size_name(rows, columns)}, {entries / 1e6:.2g}M values {skew}".rstrip()


def csr_product(
    rows: int, columns: int, entries: int, width: int, skew: str = "", **settings: Any
) -> Problem:
    def inputs() -> list[Any]:
        dense = dense_inputs((columns, width) if width > 1 else (columns,))
        return [_csr(rows, columns, entries, skew), *dense]

    name = f"{_csr_name(rows, columns, entries, skew)}, by {width} column{'s' * (width > 1)}"
    settings |= {"has_floor": True, "compiles": False}
    return Problem(name, inputs, lambda _, a, x: a @ x, _BY_LIBRARY, **settings)


def csr_mmchain(rows: int, columns: int, entries: int, **settings: Any) -> Problem:
    """The peers are given the transpose too, since Precast keeps it."""

    def inputs() -> list[Any]:
        matrix = _csr(rows, columns, entries, "")
        return [matrix, matrix.T.tocsr(), *dense_inputs((columns,), (rows,))]

    return Problem(
        f"mmchain, {_csr_name(rows, columns, entries)}",
        inputs,
        lambda _, x, turned, v, w: turned @ (w * (x @ v)),
        {
            "precast": lambda xp, x, _, v, w: xp.mmchain(x, v, w),
            "vendor": lambda xp, x, _, v, w: xp.mmchain(x, v, w, impl="library"),
        },
        compiles=False,
        **settings,
    )


def csr_chores(rows: int, columns: int, entries: int) -> Iterator[Problem]:
    """Operations besides products. A sparse result is checked by its values."""
    matrix, name = partial(_csr, rows, columns, entries, ""), _csr_name(rows, columns, entries)
    works: dict[str, Function] = {
        "row sums": lambda _, x, y: x.sum(axis=1),
        "column sums": lambda _, x, y: x.sum(axis=0),
        "add": lambda _, x, y: (x + y).data,
        "slice": lambda _, x, y: x[rows // 4 :, : columns // 2].data,
    }
    for work, function in works.items():
        yield Problem(
            f"{work}, {name}",
            lambda: [matrix(), matrix()[::-1]],
            function,
            listed=False,
            compiles=False,
            lacking=("torch",),
        )


def cholesky(size: int) -> Problem:
    def inputs() -> list[Any]:
        (a,) = dense_inputs((size, size))
        return [a + a.T + np.eye(size, dtype=a.dtype) * 6 * size**0.5]

    own = {"precast": lambda xp, a: xp.cholesky(a)}
    name = f"cholesky, {size_name(size, size)}"
    return Problem(
        name, inputs, lambda xp, a: xp.linalg.cholesky(a), own, listed=False, compiles=False
    )


def listed_problems() -> Iterator[Problem]:
    yield product((32, 32), (32, 32), target=Target("PyTorch", 1.2))
    yield product((4096, 4096), (4096, 4096), target=Target("peer", 0.97))
    for shape in [(1048576, 100), (131072, 1000)]:
        yield mmchain(*shape, target=Target("floor", 1.15))
        yield gram(*shape, target=Target("peer", 1.8))
    yield lstsq(524288, 64, target=Target("peer", 4))
    for density, factor in [(0.1, 2), (0.02, 1.5)]:
        yield csr_product(4096, 4096, round(4096**2 * density), 256, target=Target("peer", factor))
    large = (1 << 20, 1 << 16, 34_000_000)
    yield csr_product(*large, 1, target=Target("peer", 1.2))
    yield csr_product(*large, 16, target=Target("peer", 2))
    yield csr_mmchain(*large, target=Target("peer", 1.2))


def seeded_problems(seed: int) -> Iterator[Problem]:
    draw = random.Random(seed)
    other: dict[str, Any] = {"listed": False}
    size = partial(drawn_size, draw)

    for low, high in [(2, 60), (100, 500), (1000, 4000)]:
        m, k, n = (size(low, high) for _ in range(3))
        yield product((m, k), (k, n), **other)
    tall, narrow, side, small = (
        size(200_000, 600_000),
        size(20, 200),
        size(4000, 11000),
        size(4, 40),
    )
    yield product((tall, narrow), (narrow, size(2, 50)), **other)
    yield product((side, side), (side,), has_floor=True, **other)
    yield product((tall,), (tall, narrow), has_floor=True, **other)
    yield product((size(500, 5000), small, small), (small, small), **other)
    for low, high in [(3, 30), (30, 300), (300, 3000)]:
        columns = size(low, high)
        rows = draw.randrange(60 << 20, 120 << 20) // columns
        yield mmchain(rows, columns, target=Target("floor", 1.15), **other)
        yield gram(rows, columns, **other)
    yield mmchain(size(50, 500), size(5, 50), **other)
    yield gram(size(50, 500), size(5, 50), **other)
    yield lstsq(size(100_000, 1_000_000), size(4, 120), **other)
    yield lstsq(size(200, 2000), size(4, 40), **other)
    yield solve(size(20, 200))
    yield solve(size(1000, 3000))
    yield cholesky(size(1000, 3000))
    rows, columns = size(20_000, 400_000), size(5_000, 200_000)
    for width in (1, size(2, 20), size(30, 200)):
        yield csr_product(rows, columns, 8_000_000, width, **other)
    yield csr_mmchain(rows, columns, 8_000_000, **other)
    yield from csr_chores(rows, columns, 8_000_000)
    for skew in (POWER_LAW, LONG_ROW):
        for width in (1, 16):
            yield csr_product(1 << 18, 1 << 22, 9_000_000, width, skew, **other)
