"""Times the replay of a captured step of many small operations."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from .device import time_calls
from .libraries import Library
from .results import Result

_ROUNDS, _SHAPE = 25, (64, 128)


def _step(x: Any) -> Any:
    y = x
    for _ in range(_ROUNDS):
        y = (y - y.mean(0)) * x + x
    return y


def graph_rows(libraries: Sequence[Library]) -> Iterator[Result]:
    host = np.random.default_rng(0).uniform(-0.5, 0.5, _SHAPE).astype(np.float32)
    work = f"replay of {4 * _ROUNDS} operations, {_SHAPE[0]} x {_SHAPE[1]}"
    result, expected = Result("graphs", work, "f", {}, listed=False), _step(host)
    for library in libraries:
        x = library.upload(host, "f")
        replay, output = library.capture(partial(library.prepare(_step), x))
        result.times[library.name] = time_calls(replay, library.synchronize)
        if not np.allclose(library.download(output), expected, atol=1e-5):
            result.notes.append(f"{library.name} gave another result")
    yield result
