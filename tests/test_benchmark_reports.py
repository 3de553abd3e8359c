"""What the benchmark makes of its times, which are made up here."""

import re
import sys

import pytest

from bench import files, lstm, report
from bench.results import Result, Target
from tests.commands import assert_refused, output_of
from tests.support import ROOT, run

MERGE = [sys.executable, "-m", "bench.merge"]


@pytest.fixture(autouse=True)
def in_the_checkout(monkeypatch):
    monkeypatch.chdir(ROOT)


def timed(work, speedup, group="dense", suffix="f", listed=True):
    times = {"Precast": 10.0, "PyTorch": 10.0 * speedup, "CuPy": 1000.0}
    return Result(group, work, suffix, times, None, Target("peer", 0.8), listed)


def saved(path, card, *results):
    files.write(files.Run(results, {"Card": card, "Python": "3.12"}), path)
    return f"{path}.json"


def test_merging_keeps_the_later_time_and_the_targets(tmp_path):
    first = saved(tmp_path / "a", "H200, copying 4.21 TB/s", timed("add", 50), timed("sum", 8))
    second = saved(tmp_path / "b", "H200, copying 4.23 TB/s", timed("add", 0.5))
    output_of([*MERGE, first, second, "-o", tmp_path / "new/all"])
    assert files.read(tmp_path / "new/all.json").results == [timed("add", 0.5), timed("sum", 8)]
    text = (tmp_path / "new/all.md").read_text()
    assert "- Card: H200, copying 4.21 TB/s; H200, copying 4.23 TB/s\n- Python: 3.12\n" in text
    assert "2 rows: geometric mean 2.00x, median 4.25x, lowest 0.50x." in text
    assert "| 0.50 | 0.8 x peer: **missed**, **behind a peer** |" in text


def test_merging_refuses_other_cards_and_other_files(tmp_path):
    first, second = (saved(tmp_path / card, card, timed("add", 1)) for card in ("H100", "H200"))
    output = ("-o", tmp_path / "all")
    assert_refused(run([*MERGE, first, second, *output]), "different cards: H100, H200")
    assert_refused(run([*MERGE, tmp_path / "H100.csv", *output]), "H100.csv is not the .json")
    assert not list(tmp_path.glob("all.*"))


def test_growth_shows_only_its_misses_but_keeps_every_floor():
    rows = [
        Result("growth", work, "f", {"Precast": time}, 100.0, Target("floor", 1.25), False)
        for work, time in (("add", 90.0), ("sum", 100.0), ("conv", 200.0))
    ]
    lines = report.markdown(rows, {}).splitlines()
    assert lines[3] == "Over the floor of each of 3 rows: median 1.00, highest 2.00."
    assert lines[7:] == ["| conv | f | 100 | 200 | 2.00 |  | 1.25 x floor: **missed** |"]
    assert report.comma_separated(rows).splitlines()[1] == "add,f,100.0,90.0,"


def test_the_sweep_is_summed_up_by_kind_with_its_misses():
    rows = [
        timed("add, 3 x 4, plain, function", 4, "sweep", "f", listed=False),
        timed("add, 3 x 4, plain, graph", 1, "sweep", "d", listed=False),
        timed("add, 900 x 900, sliced, function", 0.25, "sweep", "f", listed=False),
    ]
    rows[1].notes.append("PyTorch gave another result")
    lines = report.markdown(rows, {}).splitlines()
    assert lines[5:11] == [
        "| All | 3 | 1.00 | 1.00 | 0.25 | 1 |",
        "| In `f` | 2 | 1.00 | 2.12 | 0.25 | 1 |",
        "| In `d` | 1 | 1.00 | 1.00 | 1.00 | 0 |",
        "| Functions | 2 | 1.00 | 2.12 | 0.25 | 1 |",
        "| Graphs | 1 | 1.00 | 1.00 | 1.00 | 0 |",
        "| Sliced operands | 1 | 0.25 | 0.25 | 0.25 | 1 |",
    ]
    assert [line.split(" | ")[0][2:] for line in lines[14:]] == [rows[2].work, rows[1].work]


@pytest.mark.parametrize(("theirs", "mark"), [(94, "**behind a peer**"), (96, "")])
def test_a_loss_is_marked_where_there_is_no_target(theirs, mark):
    result = Result("dense", "add", "f", {"Precast": 100, "PyTorch": theirs})
    assert report.row(result, []).endswith(f"| 0.{theirs} | {mark} |")


def test_the_listed_lstm_rows_are_the_published_ones():
    page = (ROOT / "docs/benchmarks.md").read_text()
    section = page[page.index("### Listed rows") : page.index("### Other shapes")]
    published = set(re.findall(r"^\| (LSTM .*?) \|", section, re.MULTILINE))
    assert {one.name for one in lstm.listed_lstms() if one.listed} == published
