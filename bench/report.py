"""Results as the Markdown tables of docs/benchmarks.md, and as CSV."""

from __future__ import annotations

import csv
import io
import statistics
from collections.abc import Iterator, Mapping, Sequence

from .results import OURS, Result

_LEAST_SPEEDUP = 0.95
_LISTED, _OTHERS = "Listed rows", "Other shapes"
# Groups whose rows, where they are not listed, have a section of their own.
_SECTIONS = {
    "lstm": "LSTM, eager and on other shapes",
    "adapter": "Inside PyTorch",
    "sweep": "Every operation",
    "growth": "Growth",
}
# A sweep's row names its layout and its interface last.
_KINDS = {
    "function": "Functions",
    "operator": "Operators",
    "rt.op": "`rt.op`",
    "NumPy": "NumPy's protocols",
    "graph": "Graphs",
    "adapter": "The PyTorch adapter",
    "transposed": "Transposed operands",
    "sliced": "Sliced operands",
    "misaligned": "Misaligned operands",
}


def markdown(results: Sequence[Result], setting: Mapping[str, str]) -> str:
    lines = [f"- {name}: {value}" for name, value in setting.items()]
    for title in (_LISTED, _OTHERS, *_SECTIONS.values()):
        if chosen := [result for result in results if _section(result) == title]:
            digests = {_SECTIONS["sweep"]: _digest, _SECTIONS["growth"]: _growth_digest}
            body = digests.get(title, _in_full)(chosen)
            lines += ["", f"### {title}", "", *body]
    return "\n".join(lines) + "\n"


def _section(result: Result) -> str:
    return _LISTED if result.listed else _SECTIONS.get(result.group, _OTHERS)


def comma_separated(results: Sequence[Result]) -> str:
    """Times are in microseconds."""
    libraries, text = _libraries(results), io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    has_floors = any(result.floor for result in results)
    writer.writerow(["Work", "Type", *["Floor"] * has_floors, *libraries, "Speed-up"])
    for result in results:
        numbers = [*[result.floor] * has_floors, *map(result.times.get, libraries), result.speedup]
        writer.writerow(
            [result.work, result.precision, *(one and round(one, 2) for one in numbers)]
        )
    return text.getvalue()


def _libraries(results: Sequence[Result]) -> list[str]:
    return list(dict.fromkeys([OURS, *(name for result in results for name in result.times)]))


def _spread(results: Sequence[Result]) -> list[str]:
    """The count, geometric mean, median and lowest of the speed-ups, if there are any."""
    speedups = [result.speedup for result in results if result.speedup]
    measures = (statistics.geometric_mean, statistics.median, min)
    return [str(len(speedups)), *(f"{one(speedups):.2f}" for one in measures)] if speedups else []


def _summary(results: Sequence[Result]) -> Iterator[str]:
    if spread := _spread(results):
        count, mean, median, lowest = spread
        yield (
            f"Against the fastest peer of each of {count} rows: "
            f"geometric mean {mean}x, median {median}x, lowest {lowest}x."
        )
        yield ""


def _in_full(results: Sequence[Result]) -> Iterator[str]:
    yield from _summary(results)
    yield from _table(results)


def _growth_digest(results: Sequence[Result]) -> Iterator[str]:
    ratios = [result.ours / result.floor for result in results if result.floor]
    yield (
        f"Over the floor of each of {len(ratios)} rows: "
        f"median {statistics.median(ratios):.2f}, highest {max(ratios):.2f}."
    )
    yield from _flagged(results)


def _digest(results: Sequence[Result]) -> Iterator[str]:
    """The sweep's thousands of rows by kind, and then those that need a look."""
    kinds = {"All": results}
    for suffix in dict.fromkeys(result.precision for result in results):
        kinds[f"In `{suffix}`"] = [one for one in results if one.precision == suffix]
    for word, title in _KINDS.items():
        kinds[title] = [one for one in results if word in one.work.split(", ")[-2:]]
    yield _line(["Rows", "Count", "Geometric mean", "Median", "Lowest", "Missed"])
    yield "|---|" + "--:|" * 5
    for title, chosen in kinds.items():
        if spread := _spread(chosen):
            yield _line([title, *spread, str(sum(one.meets_target is False for one in chosen))])
    yield from _flagged(results)


def _flagged(results: Sequence[Result]) -> Iterator[str]:
    if flagged := [one for one in results if one.meets_target is False or one.notes]:
        yield ""
        yield from _table(sorted(flagged, key=lambda one: one.speedup or 0))


def _line(cells: Sequence[str]) -> str:
    return "| " + " | ".join(cells) + " |"


def _table(results: Sequence[Result]) -> Iterator[str]:
    libraries = _libraries(results)
    columns = ["Work", "Type", "Floor", *libraries, "Over floor", "Speed-up", "Target"]
    yield _line(columns)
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
        "; ".join(filter(None, [_marks(result), *result.notes])),
    ]
    return _line(cells)


def _time(microseconds: float | None, result: Result) -> str:
    if microseconds is None:
        return ""
    if microseconds >= 3e5 or result.group in ("start", "build"):
        return f"{microseconds / 1e6:.2f} s"
    return f"{microseconds:.{0 if microseconds >= 100 else 1}f}"


def _marks(result: Result) -> str:
    is_behind = result.speedup is not None and result.speedup < _LEAST_SPEEDUP
    return ", ".join(filter(None, [_verdict(result), "**behind a peer**" * is_behind]))


def _verdict(result: Result) -> str:
    if result.target is None or result.meets_target is None:
        return ""
    factor = result.target.factor
    kind = result.target.kind
    bound = _time(factor, result) if kind == "time" else f"{factor} x {kind}"
    return f"{bound}: {'met' if result.meets_target else '**missed**'}"
