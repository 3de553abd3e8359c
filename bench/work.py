"""The rows that are timed on a device: what each library runs, on which shapes, to which target."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from .results import Target

Shape = tuple[int, int]


@dataclass(frozen=True)
class Work:
    """Functions of (library module, *inputs). `numpy` serves each library with none of its own."""

    name: str
    numpy: Callable[..., Any]
    inputs: Callable[[Shape], list[tuple[int, ...]]] = lambda shape: [shape]
    torch: Callable[..., Any] | None = None

    def function(self, spelling: str) -> Callable[..., Any]:
        return self.torch if spelling == "torch" and self.torch else self.numpy


@dataclass(frozen=True)
class Case:
    group: str
    work: Work
    shape: Shape
    target: Target | None
    listed: bool = True
    # Other arrays that each library holds meanwhile.
    bystanders: int = 0

    @property
    def name(self) -> str:
        beside = f", beside {self.bystanders} arrays" if self.bystanders else ""
        return f"{self.work.name}, {self.shape[0]} x {self.shape[1]}{beside}"


ADD = Work("add", lambda _, x, y: x + y, lambda shape: [shape, shape])
ADD_ROW = Work("add a row vector", lambda _, x, y: x + y, lambda shape: [shape, shape[1:]])
TRANSPOSE = Work(
    "transposed copy",
    lambda xp, x: xp.ascontiguousarray(x.T),
    torch=lambda _, x: x.T.contiguous(),
)
SUM = Work("sum", lambda _, x: x.sum())
VAR = Work("var", lambda _, x: x.var(), torch=lambda _, x: x.var(correction=0))
COLUMN_SUM = Work("column sum", lambda _, x: x.sum(0))
ROW_SUM = Work("row sum", lambda _, x: x.sum(1))
COLUMN_VAR = Work("column var", lambda _, x: x.var(0), torch=lambda _, x: x.var(0, correction=0))
COLUMN_CUMSUM = Work("cumsum down columns", lambda _, x: x.cumsum(0))

SQUARE, TALL, NARROW, TINY = (8192, 8192), (671088, 100), (4194304, 16), (32, 32)

# Each work, its bound in floors, and its listed shapes.
_DENSE = (
    (ADD, 1.05, [SQUARE]),
    (ADD_ROW, 1.1, [SQUARE]),
    (TRANSPOSE, 1.15, [SQUARE]),
    (SUM, 1.1, [SQUARE]),
    (VAR, 1.1, [SQUARE]),
    (COLUMN_SUM, 1.15, [TALL, NARROW]),
    (ROW_SUM, 1.15, [TALL, NARROW]),
    (COLUMN_VAR, 1.15, [TALL, NARROW]),
    (COLUMN_CUMSUM, 1.7, [SQUARE, TALL]),
)


def listed_cases() -> Iterator[Case]:
    for work in (ADD, COLUMN_SUM):
        for bystanders in (0, 100_000):
            yield Case("calls", work, TINY, Target("PyTorch", 1.2), bystanders=bystanders)
    for work, floors, shapes in _DENSE:
        for shape in shapes:
            yield Case("dense", work, shape, Target("floor", floors))


def seeded_cases(seed: int) -> Iterator[Case]:
    """For each work an odd, a tall, a wide and a tiny shape. Large ones keep the work's target."""
    draw = random.Random(seed)
    for work, floors, _ in _DENSE:
        cells = draw.randrange(56 << 20, 64 << 20)
        side, short, other = (
            draw.randrange(4001, 12001, 2),
            *(round(2 ** draw.uniform(1, 9)) for _ in "ab"),
        )
        for shape in (
            (side, (cells // side - 1) | 1),
            (cells // short, short),
            (other, cells // other),
        ):
            yield Case("dense", work, shape, Target("floor", floors), listed=False)
        tiny = (draw.randrange(2, 100), draw.randrange(2, 100))
        yield Case("calls", work, tiny, Target("PyTorch", 1.2), listed=False)
