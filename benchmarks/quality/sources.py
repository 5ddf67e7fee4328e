"""The public tables of the benchmark, each as a training and a test file. Every fifth row is for the test."""

import csv
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.quality.contenders import Problem

# The defaults were chosen on these. The others are reported apart.
TUNED_ON = (
    "hpc_jobs", "phoneme", "cran_check_times", "magic_telescope", "diamonds", "doctor_visits", "bike_hourly",
    "insteval", "nass_crashes", "flights",
)  # fmt: skip
_PENGUINS_IGNORED = ("studyName", "Sample Number", "Region", "Stage", "Individual ID", "Date Egg", "Comments")


@dataclass(frozen=True)
class Source:
    read: Callable[[], pd.DataFrame]
    problem: Problem

    def split(self, train: Path, test: Path, fifth: int = 4) -> int:
        """Write both files, and count the rows of the first."""
        frame = self.read().rename(columns=lambda name: name if isinstance(name, str) else f"c{name}")
        frame = frame[~frame[self.problem.target].isin(["", "NA"])]
        is_test = np.arange(len(frame)) % 5 == fifth
        frame[~is_test].to_csv(train, index=False)
        frame[is_test].to_csv(test, index=False)
        return int((~is_test).sum())


def indexed(folder: Path) -> dict[str, Source]:
    """Those that `index.tsv` lists, with their file, header, target, task, drop and categories."""
    with (folder / "index.tsv").open(newline="") as file:
        entries = list(csv.DictReader(file, delimiter="\t"))
    sources = {}
    for entry in entries:
        has_header = entry["header"] == "1"
        ignore, categories = (tuple(filter(None, entry[key].split(","))) for key in ("drop", "categories"))
        sources[entry["file"].partition(".")[0]] = Source(
            _text(folder / entry["file"], header=0 if has_header else None),
            Problem(
                entry["target"] if has_header else f"c{entry['target']}", entry["task"], ignore, categories
            ),
        )
    return sources


def classic(folder: Path) -> dict[str, Source]:
    """Well-known tables, most of them small."""
    classes, values = partial(Problem, task="classification"), partial(Problem, task="regression")
    adult = partial(_text, header=None, skipinitialspace=True, comment="|")
    return {
        "sonar": Source(_text(folder / "sonar.csv", header=None), classes("c60")),
        "ecoli": Source(_text(folder / "ecoli.data", header=None, sep=r"\s+"), classes("c8", ignore=("c0",))),
        "penguins": Source(_text(folder / "penguins_raw.csv"), classes("Species", ignore=_PENGUINS_IGNORED)),
        "heart": Source(partial(_libsvm, folder / "heart_scale"), classes("label")),
        "wine": Source(_text(folder / "winequality-white.csv", sep=";"), values("quality")),
        "letters": Source(_text(folder / "letter-recognition.data"), classes("Letter")),
        "adult-train": Source(adult(folder / "adult-train.csv"), classes("c14")),
        "adult-test": Source(adult(folder / "adult-test.csv"), classes("c14")),
        "pollution": Source(_text(folder / "pollution.csv"), values("pm2.5", ignore=("No",))),
    }


def _text(path: Path, **options: object) -> Callable[[], pd.DataFrame]:
    return partial(pd.read_csv, path, dtype=str, keep_default_na=False, **options)


def _libsvm(path: Path) -> pd.DataFrame:
    from sklearn.datasets import load_svmlight_file

    x, y = load_svmlight_file(path)
    return pd.DataFrame(x.toarray()).assign(label=y.astype(int))
