"""Whole tables: Tidemill's error over the trees', and the time of its whole command beside CatBoost's fit."""

import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.figures import print_table, with_spread
from benchmarks.quality.contenders import SEEDS, Problem, Trees, error_of_live
from benchmarks.quality.sources import TUNED_ON, Source

DENSE_NET = {"training.optimiser": "momentum"}
# With categories and more classes than this, its fit takes longer than all the rest of the benchmark.
_MOST_CATBOOST_CLASSES = 30
_TURNS = 3
# A fifth of fewer rows is too few to tell by, so each fifth is the test in turn.
_FEW_ROWS = 1_000


class Result(NamedTuple):
    """Each contender's error. What was not run is NaN."""

    rows: float
    error: float
    lightgbm: float
    catboost: float
    dense: float
    seconds: float
    catboost_seconds: float

    @property
    def over_lightgbm(self) -> float:
        return self.error / self.lightgbm

    @property
    def over_catboost(self) -> float:
        return self.error / self.catboost


def compare(title: str, sources: Mapping[str, Source], with_catboost: bool, with_dense: bool = False) -> None:
    results: dict[str, Result] = {}

    def rows() -> Iterator[tuple[object, ...]]:
        for name, source in sources.items():
            first = _measure(source, 4, with_catboost, with_dense)
            fifths = range(4) if first.rows < _FEW_ROWS else ()
            turns = [first, *(_measure(source, fifth, with_catboost, with_dense) for fifth in fifths)]
            results[name] = each = Result(*np.mean(turns, axis=0))
            ratios = [each.over_lightgbm, each.over_catboost, *[each.error / each.dense] * with_dense]
            figures = (
                f"{first.rows:,}", f"{each.error:.4g}", *(f"{ratio:.3f}" for ratio in ratios), f"{each.seconds:.1f}",
                f"{each.catboost_seconds:.1f}",
            )  # fmt: skip
            yield name, *(figure.replace("nan", "") for figure in figures)

    heads = ("Over LightGBM's", "Over CatBoost's", *["Over the dense net's"] * with_dense)
    print_table(title, ("Table", "Rows", "Error", *heads, "Seconds", "CatBoost's seconds"), rows())
    groups = {
        "Tuned on": [each for name, each in results.items() if name in TUNED_ON],
        "Others": [each for name, each in results.items() if name not in TUNED_ON],
        "All": list(results.values()),
    }
    print_table(
        f"{title}, in all",
        ("Tables", "Beats LightGBM", "Median", "Beats CatBoost", "Median", "Time over CatBoost's"),
        ((key, *_summary(each)) for key, each in groups.items() if each),
    )


def _measure(source: Source, fifth: int, with_catboost: bool, with_dense: bool) -> Result:
    with tempfile.TemporaryDirectory() as name:
        work, problem = Path(name), source.problem
        train, test = work / "train.csv", work / "test.csv"
        rows = source.split(train, test, fifth)
        error, seconds = _over_seeds(problem, work, "default", {})
        dense = _over_seeds(problem, work, "dense", DENSE_NET)[0] if with_dense else math.nan
        trees = Trees(problem, [train], test)
    is_feasible = trees.is_regression or trees.y.max() < _MOST_CATBOOST_CLASSES
    catboost, its_seconds = trees.catboost() if with_catboost and is_feasible else (math.nan, math.nan)
    lightgbm = min(trees.lightgbm(), trees.patient_lightgbm())
    return Result(rows, error, lightgbm, catboost, dense, seconds, its_seconds)


def _over_seeds(
    problem: Problem, work: Path, name: str, settings: Mapping[str, object]
) -> tuple[float, float]:
    """The mean error on the folder's test.csv, and the mean seconds of the command."""
    seconds = [command(problem, work, {**settings, "seed": n, "store": f"{name}-{n}"})[1] for n in SEEDS]
    errors = [error_of_live(work / f"{name}-{n}", work / "test.csv") for n in SEEDS]
    return statistics.mean(errors), statistics.mean(seconds)


def scaling(sources: Mapping[str, Source]) -> None:
    """Training's speed on two workers over that on one, and what the command takes besides, as medians."""

    def rows() -> Iterator[tuple[object, ...]]:
        for name, source in sources.items():
            gains, rests, weights = [], [], set()
            with tempfile.TemporaryDirectory() as work:
                count = source.split(Path(work, "train.csv"), Path(work, "test.csv"))
                for turn in range(_TURNS):
                    (one, _), (two, seconds) = (
                        command(source.problem, Path(work), {"cluster.workers": n, "store": f"{turn}-{n}"})
                        for n in (1, 2)
                    )
                    gains.append(one["train_seconds"] / two["train_seconds"])
                    rests.append(seconds - two["train_seconds"])
                    weights |= {one["weights_sha256"], two["weights_sha256"]}
            same = "yes" if len(weights) == 1 else "NO"
            yield (
                name,
                f"{count:,}",
                two["shards"],
                with_spread(gains, ".2f"),
                same,
                with_spread(rests, ".1f"),
            )

    heads = ("Table", "Rows", "Shards", "Two workers over one", "Same weights", "Seconds outside training")
    print_table("Workers", heads, rows())


def command(problem: Problem, work: Path, settings: Mapping[str, object] = {}) -> tuple[dict, float]:
    """What `tidemill train --json` prints for the folder's train.csv, and its seconds."""
    keys = problem.settings | {"data.train": "train.csv", "retrain.settle_seconds": 0, **settings}
    (work / "job.toml").write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items()))
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", "tidemill_flows", "train", "job.toml", "--json"],
        cwd=work,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        check=True,
    )
    return json.loads(done.stdout), time.perf_counter() - started


def _summary(results: list[Result]) -> Iterator[str]:
    timed = [each for each in results if not math.isnan(each.catboost)]
    for ratios in ([each.over_lightgbm for each in results], [each.over_catboost for each in timed]):
        yield f"{sum(each < 1 for each in ratios)} of {len(ratios)}" if ratios else ""
        yield f"{statistics.median(ratios):.3f}" if ratios else ""
    theirs = sum(each.catboost_seconds for each in timed)
    yield f"{sum(each.seconds for each in timed) / theirs:.2f}" if timed else ""
