"""Times cases on a device, and checks each peer's result against Precast's."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from math import inf, prod
from typing import Any, NamedTuple

import numpy as np

from precast import runtime as rt
from precast.runtime.dtypes import BY_SUFFIX

from .libraries import Library
from .results import Result
from .work import Case

LOOPS = 5
_SAMPLED_CELLS = 50_000
_COPY_BYTES = 1 << 30
# Of the largest magnitude. Peers add long columns one by one in the input's precision.
_TOLERANCES = {"d": 1e-9, "f": 1e-3, "h": 2e-2, "b": 1e-1}


class Timed(NamedTuple):
    call: Callable[[], object]
    synchronize: Callable[[], None]

    def loop(self, calls: int) -> float:
        """Seconds for a call."""
        call = self.call
        self.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        self.synchronize()
        return (time.perf_counter() - start) / calls


def time_in_turns(
    timed: Mapping[str, Timed], seconds: float = 0.02, patience: float = inf
) -> dict[str, float]:
    """Microseconds for each call: the median of five synchronised loops that take `seconds`.

    The calls take turns, so that a spell of a slow host or a hot card falls on all of them. One
    that takes more than `patience` seconds is timed once.
    """
    times: dict[str, list[float]] = {name: [] for name in timed}
    lengths = {}
    for name, one in timed.items():
        one.loop(1)
        once = one.loop(1)
        if once > patience:
            times[name].append(once)
        else:
            lengths[name] = max(round(seconds / one.loop(max(round(seconds / 4 / once), 1))), 1)
    for _ in range(LOOPS):
        for name, calls in lengths.items():
            times[name].append(timed[name].loop(calls))
    return {name: statistics.median(loops) * 1e6 for name, loops in times.items()}


def time_calls(call: Callable[[], object], synchronize: Callable[[], None]) -> float:
    return time_in_turns({"": Timed(call, synchronize)})[""]


def copy_rate() -> float | None:
    """Bytes read and written in a microsecond by the driver's own copy. None on the simulator."""
    from cuda.bindings import driver

    context = rt.current_context()
    stream = context.stream
    if stream is None:
        return None
    source, target = (
        rt.random.default_rng(0).uniform(size=_COPY_BYTES // 8, dtype="d") for _ in "st"
    )
    copy = partial(
        driver.cuMemcpyDtoDAsync,
        target._buffer.address,
        source._buffer.address,
        _COPY_BYTES,
        stream,
    )
    return 2 * _COPY_BYTES / time_calls(copy, context.synchronize)


def sample(library: Library, result: Any) -> tuple[np.ndarray[Any, Any], int]:
    """Some of a result's cells, and how many it has."""
    flat = result.reshape(-1)
    return library.to_float64(flat[:: len(flat) // _SAMPLED_CELLS | 1]), len(flat)


def differs(
    found: np.ndarray[Any, Any], expected: np.ndarray[Any, Any], suffix: str, slack: float = 1
) -> bool:
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return not np.allclose(found, expected, 0, slack * _TOLERANCES[suffix] * scale)


def run_cases(
    cases: Sequence[Case], suffixes: Iterable[str], libraries: Sequence[Library], rate: float | None
) -> Iterator[Result]:
    """The first library is Precast."""
    cells = max(prod(case.shape) for case in cases)
    draw = np.random.default_rng(0).standard_normal
    pools = [draw(cells, np.float32) for _ in range(2)]
    for suffix in suffixes:
        able = [library for library in libraries if library.supports(suffix)]
        data = {library: [library.upload(pool, suffix) for pool in pools] for library in able}
        for case in cases:
            yield _run_case(case, suffix, data, rate)
        del data
        for library in able:
            library.release()


def _run_case(
    case: Case, suffix: str, data: dict[Library, list[Any]], rate: float | None
) -> Result:
    result = Result(case.group, case.name, suffix, {}, None, case.target, case.listed)
    expected, timed, bystanders = None, {}, []
    for library, pools in data.items():
        shapes = case.work.inputs(case.shape)
        inputs = [
            pool[: prod(shape)].reshape(shape) for pool, shape in zip(pools, shapes, strict=False)
        ]
        call = partial(
            library.prepare(case.work.function(library.spelling)), library.module, *inputs
        )
        found, results = sample(library, call())
        if expected is None:
            expected = found
            if rate and case.group != "calls":
                result.floor = (sum(map(prod, shapes)) + results) * BY_SUFFIX[suffix].size / rate
        elif differs(found, expected, suffix):
            result.notes.append(f"{library.name} gave another result")
        bystanders += [inputs[0] + inputs[0] for _ in range(case.bystanders)]
        timed[library.name] = Timed(call, library.synchronize)
    result.times = time_in_turns(timed)
    return result
