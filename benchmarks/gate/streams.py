"""Public tables, cut into the deliveries in which their rows came."""

import csv
import gzip
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np

Row = dict[str, str]


@dataclass(frozen=True)
class Stream:
    """`period` names the delivery of a row, given its number; without it, the rows are shuffled into equal parts.

    `useful` is the column whose loss hurts most, and `numbers` are two useful columns of numbers.
    """

    file: str
    target: str
    useful: str
    numbers: tuple[str, str]
    period: Callable[[int, Row], object] | None = None
    positive: str | None = None
    """The class that is lost; a regression has none."""
    negative: str | None = None
    ignore: tuple[str, ...] = ()
    deliveries: int = 12
    most_rows: int = 2500
    """A larger delivery is thinned, to save time."""

    @property
    def settings(self) -> dict[str, object]:
        task = "classification" if self.positive else "regression"
        return {"data.target": self.target, "data.task": task, "data.date_order": "month-first"}

    def cut(self, folder: Path) -> list[list[Row]]:
        path, random = folder / self.file, np.random.default_rng(0)
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", newline="") as file:
            rows = [row for row in csv.DictReader(file) if row[self.target] not in ("", "NA")]
        if self.period:
            numbered = sorted((self.period(number, row), number) for number, row in enumerate(rows))
            periods = [[number for _, number in each] for _, each in groupby(numbered, lambda pair: pair[0])]
        else:
            periods = np.array_split(random.permutation(len(rows)), self.deliveries)
        kept = [key for key in rows[0] if key not in self.ignore]
        return [
            [
                {key: rows[numbers[place]][key] for key in kept}
                for place in np.sort(random.permutation(len(numbers))[: self.most_rows])
            ]
            for numbers in periods[: self.deliveries]
        ]


def _by(*columns: str) -> Callable[[int, Row], object]:
    return lambda _, row: [int(row[each]) for each in columns]


def _every(rows: int) -> Callable[[int, Row], object]:
    return lambda number, _: number // rows


def _shopping_month(_: int, row: Row) -> int:
    return "Feb Mar May June Jul Aug Sep Oct Nov Dec".split().index(row["Month"])  # noqa: SIM905


# fmt: off
STREAMS = {
    "crashes by year": Stream(
        "tables/nass_crashes.csv", "dead", "dvcat", ("ageOFocc", "yearVeh"), _by("yearacc"), "dead", "alive",
        ("rownames", "injSeverity", "caseid", "weight"), most_rows=5000,
    ),
    "bikes by month": Stream(
        "tables/bike_hourly.csv", "cnt", "hr", ("hr", "temp"), _by("yr", "mnth"), ignore=("instant",), deliveries=24,
    ),
    "bank calls by 2,300": Stream(
        "tables/bank_marketing.csv", "deposit", "month", ("day", "age"), _every(2300), "yes", "no", ("duration",), 20,
    ),
    "air by month": Stream(
        "pollution.csv", "pm2.5", "DEWP", ("DEWP", "TEMP"), _by("year", "month"), ignore=("No",), deliveries=24,
    ),
    "rodents by year": Stream(
        "tables/portal_species.csv", "species_id", "hindfoot_length", ("hindfoot_length", "weight"), _by("year"),
        "DM", "DO", ("rownames", "record_id"), 26,
    ),
    "flights by month": Stream(
        "tables/flights.csv.gz", "arr_delay", "dep_delay", ("dep_delay", "distance"), _by("month"),
        ignore=("year", "arr_time", "air_time", "tailnum"),
    ),
    "shoppers by month": Stream(
        "tables/online_shoppers.csv", "Revenue", "PageValues", ("PageValues", "ExitRates"), _shopping_month, "1", "0",
    ),
    "bikes by week": Stream(
        "tables/bike_hourly.csv", "cnt", "hr", ("hr", "temp"), _every(168), ignore=("instant",), deliveries=26,
    ),
    "air by week": Stream(
        "pollution.csv", "pm2.5", "DEWP", ("DEWP", "TEMP"), _every(168), ignore=("No",), deliveries=20,
    ),
    "letters, shuffled": Stream(
        "letter-recognition.data", "Letter", "13", ("13", "8"), None, "E", "F", deliveries=8, most_rows=1500,
    ),
    "diamonds, shuffled": Stream(
        "tables/diamonds.csv", "price", "carat", ("carat", "depth"), ignore=("rownames",), deliveries=8, most_rows=1000,
    ),
}
# fmt: on
