"""Streams in time order: Tidemill is retrained on each delivery, and LightGBM on all rows so far."""

import csv
import statistics
import tempfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from benchmarks.figures import print_table
from benchmarks.gate.streams import STREAMS, Row, Stream
from benchmarks.quality.contenders import Problem, Trees, error_of_live
from tidemill.cluster.access import InProcess
from tidemill.config.loading import load_config
from tidemill.pipeline import runs
from tidemill.progress import Progress

IN_TIME_ORDER = ("crashes by year", "bikes by month", "air by month", "shoppers by month")
FIRST_ROWS = 300


def compare(folder: Path, names: Collection[str]) -> None:
    def rows() -> Iterator[tuple[object, ...]]:
        for name in names or IN_TIME_ORDER:
            ratios = list(replay(STREAMS[name], folder))
            yield (
                name,
                len(ratios),
                f"{statistics.geometric_mean(ratios):.3f}",
                sum(each < 1 for each in ratios),
            )

    print_table("Error on the next delivery", ("Stream", "Deliveries", "Over LightGBM's", "Won"), rows())


def replay(stream: Stream, folder: Path, settings: Mapping[str, object] = {}) -> Iterator[float]:
    """Tidemill's error over LightGBM's on each delivery that a live version has not seen."""
    first, *others = stream.cut(folder)
    problem = Problem(stream.target, str(stream.settings["data.task"]))
    with tempfile.TemporaryDirectory() as name:
        work, files, has_live = Path(name), [], False
        (work / "in").mkdir()
        (work / "job.toml").write_text(
            '[data]\ntrain = "in"\n[retrain]\nsettle_seconds = 0\n[cluster]\nworkers = 1\n'
        )
        for number, rows in enumerate([first[:FIRST_ROWS], first[FIRST_ROWS:], *others]):
            if not rows:
                continue
            path = _write(work / f"in/{number}.csv", rows)
            if has_live:
                yield error_of_live(work / "job.store", path) / Trees(problem, files, path).lightgbm()
            outcome = runs.train(
                load_config(work / "job.toml", {**problem.settings, **settings}),
                Progress(),
                workers=InProcess(),
            )
            files.append(path)
            has_live |= outcome.outcome == "promoted"


def _write(path: Path, rows: list[Row]) -> Path:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path
