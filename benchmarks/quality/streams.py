"""Retraining: streams in time order beside LightGBM on all rows so far, and many small deliveries beside one."""

import csv
import statistics
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.figures import print_table
from benchmarks.gate.streams import STREAMS as STREAMS
from benchmarks.gate.streams import Row, Stream
from benchmarks.quality.contenders import SEEDS, Problem, Trees, error_of_live
from benchmarks.quality.sources import Source
from tidemill.cluster.access import InProcess
from tidemill.config.loading import load_config
from tidemill.pipeline import runs
from tidemill.progress import Progress

IN_TIME_ORDER = ("crashes by year", "bikes by month", "air by month", "shoppers by month")
FIRST_ROWS = 300
SMALL_DELIVERIES = 50


def compare(folder: Path, streams: Mapping[str, Stream]) -> None:
    def rows() -> Iterator[tuple[object, ...]]:
        for name, stream in streams.items():
            ours, theirs = np.array(list(replay(stream, folder))).T
            ratios = ours / theirs
            mean = statistics.mean(ratios)
            yield name, len(ratios), (ratios < 1).sum(), f"{ours.sum() / theirs.sum():.3f}", f"{mean:.3f}"

    heads = ("Stream", "Deliveries", "Won", "Mean error over LightGBM's", "Mean of the ratios")
    print_table("Error on the next delivery", heads, rows())


def replay(stream: Stream, folder: Path) -> Iterator[tuple[float, float]]:
    """Tidemill's error and LightGBM's on each delivery that a live version has not seen."""
    first, *others = stream.cut(folder)
    problem = Problem(stream.target, str(stream.settings["data.task"]))
    with tempfile.TemporaryDirectory() as name:
        work, files, has_live = _job(name), [], False
        for number, rows in enumerate(filter(None, [first[:FIRST_ROWS], first[FIRST_ROWS:], *others])):
            path = _write(work / f"in/{number}.csv", rows)
            if has_live:
                yield error_of_live(work / "job.store", path), Trees(problem, files, path).lightgbm()
            has_live |= _train(work, problem).outcome == "promoted"
            files.append(path)


def compare_with_afresh(sources: Mapping[str, Source]) -> None:
    def rows() -> Iterator[tuple[object, ...]]:
        for name, source in sources.items():
            ratios, steps = np.array([_deliver(source, seed) for seed in SEEDS]).T
            yield (
                name,
                f"{ratios.mean():.3f}",
                f"{ratios.min():.3f} to {ratios.max():.3f}",
                f"{steps.mean():.1f}",
            )

    heads = ("Table", "Error over afresh", "Range", "All steps over afresh")
    print_table(f"After {SMALL_DELIVERIES} deliveries", heads, rows())


def _deliver(source: Source, seed: int) -> tuple[float, float]:
    """The error and the steps of training on a table's shuffled rows in equal deliveries, over those of one run."""
    with tempfile.TemporaryDirectory() as folder:
        work, problem, steps = _job(folder), source.problem, 0
        source.split(work / "train.csv", work / "test.csv")
        frame = pd.read_csv(work / "train.csv", dtype=str, keep_default_na=False)
        order = np.random.default_rng(seed).permutation(len(frame))
        for number, places in enumerate(np.array_split(order, SMALL_DELIVERIES)):
            frame.iloc[places].to_csv(work / f"in/{number}.csv", index=False)
            steps += _train(work, problem, {"seed": seed}).steps
        afresh = _train(work, problem, {"seed": seed, "store": str(work / "afresh.store")})
        grown, whole = (
            error_of_live(work / f"{each}.store", work / "test.csv") for each in ("job", "afresh")
        )
    return grown / whole, steps / afresh.steps


def _job(folder: str) -> Path:
    Path(folder, "in").mkdir()
    Path(folder, "job.toml").write_text(
        '[data]\ntrain = "in"\n[retrain]\nsettle_seconds = 0\n[cluster]\nworkers = 1\n'
    )
    return Path(folder)


def _train(work: Path, problem: Problem, settings: Mapping[str, object] = {}) -> runs.Outcome:
    config = load_config(work / "job.toml", {**problem.settings, **settings})
    return runs.train(config, Progress(), workers=InProcess())


def _write(path: Path, rows: list[Row]) -> Path:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path
