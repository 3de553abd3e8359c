"""Results as the Markdown tables of docs/benchmarks.md, and as CSV."""

from __future__ import annotations

import csv
import io
import statistics
from collections.abc import Iterator, Mapping, Sequence

from .results import OURS, Result

_LEAST_SPEEDUP = 0.95


def markdown(results: Sequence[Result], setting: Mapping[str, str]) -> str:
    lines = [f"- {name}: {value}" for name, value in setting.items()]
    for title, listed in (("Listed rows", True), ("Other shapes", False)):
        if chosen := [result for result in results if result.listed == listed]:
            lines += ["", f"### {title}", "", *_summary(chosen), *_table(chosen)]
    return "\n".join(lines) + "\n"


def comma_separated(results: Sequence[Result]) -> str:
    """Times are in microseconds."""
    libraries, text = _libraries(results), io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["Work", "Type", *libraries, "Speed-up"])
    for result in results:
        numbers = [*map(result.times.get, libraries), result.speedup]
        writer.writerow(
            [result.work, result.precision, *(one and round(one, 2) for one in numbers)]
        )
    return text.getvalue()


def _libraries(results: Sequence[Result]) -> list[str]:
    return list(dict.fromkeys([OURS, *(name for result in results for name in result.times)]))


def _summary(results: Sequence[Result]) -> Iterator[str]:
    if speedups := [result.speedup for result in results if result.speedup]:
        yield (
            f"Against the fastest peer of each of {len(speedups)} rows: geometric mean "
            f"{statistics.geometric_mean(speedups):.2f}x, "
            f"median {statistics.median(speedups):.2f}x, lowest {min(speedups):.2f}x."
        )
        yield ""


def _table(results: Sequence[Result]) -> Iterator[str]:
    libraries = _libraries(results)
    columns = ["Work", "Type", "Floor", *libraries, "Over floor", "Speed-up", "Target"]
    yield "| " + " | ".join(columns) + " |"
    yield "|---|---|" + "--:|" * (len(columns) - 3) + "---|"
    for result in results:
        yield row(result, libraries)


def row(result: Result, libraries: Sequence[str]) -> str:
    cells = [
        result.work,
        result.precision,
        _time(result.floor, result),
        *(_time(result.times.get(name), result) for name in libraries),
        f"{result.ours / result.floor:.2f}" if result.floor else "",
        f"{result.speedup:.2f}" if result.speedup else "",
        "; ".join(filter(None, [_verdict(result), *result.notes])),
    ]
    return "| " + " | ".join(cells) + " |"


def _time(microseconds: float | None, result: Result) -> str:
    if microseconds is None:
        return ""
    if microseconds >= 3e5 or result.group in ("start", "build"):
        return f"{microseconds / 1e6:.2f} s"
    return f"{microseconds:.{0 if microseconds >= 100 else 1}f}"


def _verdict(result: Result) -> str:
    if result.target is None or result.meets_target is None:
        return ""
    factor = result.target.factor
    kind = result.target.kind
    bound = _time(factor, result) if kind == "time" else f"{factor} x {kind}"
    behind = result.speedup is not None and result.speedup < _LEAST_SPEEDUP
    verdict = "met" if result.meets_target else "**missed**"
    return f"{bound}: {verdict}" + (", **behind a peer**" if behind else "")
