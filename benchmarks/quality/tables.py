"""Whole tables: every fifth row is the test set, and Tidemill's time is that of the whole command."""

import csv
import gzip
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection, Iterator
from pathlib import Path

from benchmarks.figures import print_table
from benchmarks.quality.contenders import Problem, Trees, error_of_live

# The defaults were chosen on these. The others are reported apart.
TUNED_ON = ("hpc_jobs", "phoneme", "cran_check_times", "magic_telescope", "diamonds", "doctor_visits")


def compare(folder: Path, names: Collection[str], with_catboost: bool) -> None:
    """`folder` has the tables and an `index.tsv` with their file, header, target, task, drop and categories."""
    with (folder / "index.tsv").open(newline="") as file:
        entries = {entry["file"].partition(".")[0]: entry for entry in csv.DictReader(file, delimiter="\t")}
    ratios: dict[bool, list[float]] = {True: [], False: []}

    def rows() -> Iterator[tuple[object, ...]]:
        for name in names or entries:
            with tempfile.TemporaryDirectory() as work:
                train, test = Path(work, "train.csv"), Path(work, "test.csv")
                problem = _split(folder, entries[name], train, test)
                result, seconds = _train(problem, Path(work))
                ours, trees = error_of_live(Path(work, "job.store"), test), Trees(problem, [train], test)
            ratios[name in TUNED_ON].append(ratio := ours / trees.lightgbm())
            theirs = trees.catboost() if with_catboost else None
            beside = (f"{ours / theirs[0]:.3f}", f"{theirs[1]:.1f}") if theirs else ("", "")
            yield name, f"{ours:.4g}", f"{ratio:.3f}", result["workers"], f"{seconds:.1f}", *beside

    print_table(
        "Tables",
        ("Table", "Error", "Over LightGBM's", "Workers", "Seconds", "Over CatBoost's", "Its seconds"),
        rows(),
    )
    groups = {"Tuned on": ratios[True], "Others": ratios[False], "All": ratios[True] + ratios[False]}
    summary = (
        (key, len(each), sum(one < 1 for one in each), f"{statistics.median(each):.3f}")
        for key, each in groups.items()
        if each
    )
    print_table("Against LightGBM", ("Tables", "Count", "Won", "Median"), summary)


def _split(folder: Path, entry: dict[str, str], train: Path, test: Path) -> Problem:
    with (gzip.open if entry["file"].endswith(".gz") else open)(
        folder / entry["file"], "rt", newline=""
    ) as file:
        rows = list(filter(None, csv.reader(file)))
    has_header = entry["header"] == "1"
    header = rows.pop(0) if has_header else [f"c{place}" for place in range(len(rows[0]))]
    target = header.index(entry["target"]) if has_header else int(entry["target"])
    rows = [row for row in rows if row[target] not in ("", "NA")]
    for path in (train, test):
        with path.open("w", newline="") as file:
            csv.writer(file).writerows(
                [header, *(row for place, row in enumerate(rows) if (place % 5 == 4) == (path == test))]
            )
    ignore, categories = (tuple(filter(None, entry[key].split(","))) for key in ("drop", "categories"))
    return Problem(header[target], entry["task"], ignore, categories)


def _train(problem: Problem, work: Path) -> tuple[dict, float]:
    settings = problem.settings | {"data.train": "train.csv", "retrain.settle_seconds": 0}
    (work / "job.toml").write_text(
        "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items())
    )
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", "tidemill_flows", "train", "job.toml", "--json"],
        cwd=work,
        capture_output=True,
        check=True,
    )
    return json.loads(done.stdout), time.perf_counter() - started
