"""Inputs that give the target away, and inputs that are merely good."""

import csv

import numpy as np
import pytest

from tests.project import outside
from tidemill.config.data import DataConfig
from tidemill.data.ingest.reading import plan_reading
from tidemill.evaluation.giveaways import giveaways_in_file
from tidemill.readers.sources.files import find

ROWS = 1000
RANDOM = np.random.default_rng(0)
NOISE, AMOUNT, DRAW = RANDOM.normal(size=ROWS), RANDOM.normal(size=ROWS), RANDOM.random(ROWS)
LATE, RARE, LETTER = AMOUNT > 0.3, AMOUNT > 1.8, RANDOM.integers(26, size=ROWS)
WALK = np.sin(np.arange(ROWS) / 50)
CUSTOMER = RANDOM.integers(40, size=ROWS)


def found(path, **settings):
    data = DataConfig(train=[str(path)], **settings)
    return giveaways_in_file(plan_reading(find([str(path)])[0], data, None))


def in_table(folder, column, target):
    rows = (",".join(map(str, row)) for row in zip(NOISE, column, target, strict=False))
    (folder / "a.csv").write_text("\n".join(["noise,x,y", *rows]))
    return found(folder / "a.csv")


GIVEAWAYS = {
    "a copy": (LATE, LATE),
    "renamed": (np.where(RARE, "chased", "closed"), RARE),
    "codes for labels": (LETTER * 7 % 26, [chr(97 + each) for each in LETTER]),
    "finer than the labels": (LETTER, LETTER % 3 == 0),
    "a few slips": (LATE ^ (DRAW < 0.002), LATE),
    "the amount that was cut into classes": (AMOUNT, LATE),
    "empty for one class": (np.where(RARE, NOISE.astype(str), ""), RARE),
    "a copy with gaps": (np.where(DRAW < 0.3, "", AMOUNT.astype(str)), AMOUNT),
    "other units": (32 - 1.8 * AMOUNT, AMOUNT),
    "a logarithm, rounded": (AMOUNT.round(1), np.exp(3 * AMOUNT)),
    "mostly zero": (RARE * AMOUNT * 1.19, RARE * AMOUNT),
}
INNOCENT = {
    "a strong input": (AMOUNT + 0.3 * RANDOM.normal(size=ROWS), AMOUNT),
    "a strong flag": (LATE ^ (DRAW < 0.05), LATE),
    "the time of a smooth series": (np.arange(ROWS), WALK),
    "an identifier": ([f"k{each // 2 if each < 600 else each}" for each in range(ROWS)], np.arange(ROWS) < 8),
    "a constant in a sorted file": (np.ones(ROWS), np.sort(LATE)),
    "a flag as rare as the event": (DRAW < 0.02, RARE),
    "rows that repeat": (AMOUNT[CUSTOMER], DRAW[CUSTOMER] < 0.5),
    "too few rows": (LATE[:12], LATE[:12]),
}


@pytest.mark.parametrize("case", GIVEAWAYS)
def test_an_input_that_determines_the_target_is_named(case, tmp_path):
    assert in_table(tmp_path, *GIVEAWAYS[case]) == ["x"]


@pytest.mark.parametrize("case", INNOCENT)
def test_other_inputs_are_not(case, tmp_path):
    assert in_table(tmp_path, *INNOCENT[case]) == []


def test_no_real_table_raises_an_alarm():
    index = outside("../shared/data/tables/index.tsv")
    for table in csv.DictReader(index.read_text().splitlines(), delimiter="\t"):
        assert not found(index.with_name(table["file"]), target=table["target"], task=table["task"]), table[
            "file"
        ]
