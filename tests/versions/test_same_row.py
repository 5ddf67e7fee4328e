"""However a row is handed over, and whichever rows come with it, it gets the same prediction."""

import collections
import csv
import dataclasses
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow.parquet import read_table, write_table

import tidemill
from tests.project import QUICK, Project
from tidemill.errors import InputError
from tidemill.pipeline import serving
from tidemill.progress import Progress

NAMES = ["price", "rate", "member", "active", "zip", "shop", "region", "colour", "size", "day"]
SHOP = 7_300_000_000_000_000_001
ROW = dict(zip(NAMES, [1234.5, 0.125, True, 1, "01001", SHOP, "NA", None, 1.5, "2024-03-05"], strict=True))
OTHER = dict(
    zip(NAMES, [7.0, 0.5, False, 0, "20095", SHOP + 1, "EU", "red", 2.25, "2024-07-01"], strict=True)
)
MISSING = [None, "", "NA", "?", float("nan"), np.float32("nan"), pd.NA, pd.NaT]
SPELLINGS = {
    "price": [
        np.float32(1234.5),
        Decimal("1234.50"),
        "1234.5",
        "$1,234.50",
        " 1,234.50 ",
        "1.234,5",
        b"1234.5",
    ],
    "rate": ["12.5%", "12.5 %", "0.125", "1.25e-1"],
    "member": [np.True_, 1, 1.0, np.int8(1), "1", "true", "TRUE", "t", "T", "yes", "Y"],
    "active": [True, np.True_, 1.0, "1", "True", "true"],
    "zip": [1001, 1001.0, "1001", b"01001"],
    "shop": [str(SHOP), np.int64(SHOP), np.uint64(SHOP), Decimal(SHOP)],
    "region": [" NA", b"NA", np.str_("NA")],
    "colour": MISSING,
    "size": ["1.50", np.float32(1.5), Decimal("1.50")],
    "day": [
        *("5 Mar 2024", "2024-03-05T00", "2024-03-05 00:00:00.000000000", "2024-03-05T01:00+01:00"),
        *(date(2024, 3, 5), datetime(2024, 3, 5), pd.Timestamp("2024-03-05"), np.datetime64("2024-03-05")),
        *(datetime(2024, 3, 5, tzinfo=UTC), datetime(2024, 3, 5, 2, tzinfo=timezone(timedelta(hours=2)))),
    ],
}
Named = collections.namedtuple("Named", NAMES[::-1])
Record = dataclasses.make_dataclass("Record", NAMES[::-1])


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project, random = Project(tmp_path_factory.mktemp("same-row")), np.random.default_rng(0)
    rows = []
    for _ in range(500):
        price, member = random.uniform(1, 3000), bool(random.integers(2))
        values = [
            *(f"${price:,.2f}", f"{random.uniform(0, 60):.1f}%", member, random.integers(2)),
            *(
                random.choice(["01001", "20095"]),
                SHOP + int(random.integers(3)),
                random.choice(["NA", "EU", "AS"]),
            ),
            *(random.choice(["red", "blue", "NA"]), random.choice(["1.50", "2.25"])),
            date(2024, 1, 1) + timedelta(int(random.integers(360))),
        ]
        rows.append(dict(zip(NAMES, values, strict=True)) | {"y": price / 1000 + member})
    write_csv(project.incoming / "1.csv", rows)
    project.train(QUICK | {"data.categories": ["zip", "shop", "size"]})
    return project


@pytest.fixture(scope="module")
def model(project):
    return tidemill.load(project.config_path)


@pytest.fixture(scope="module")
def expected(model):
    return pytest.approx(model.predict([ROW])[0], rel=1e-5)


def predicted(project, path, **settings):
    output = project.folder / "out.parquet"
    serving.predict(str(project.config_path), str(path), output, None, Progress(), settings=settings)
    return read_table(output)["prediction"].to_pylist()


@pytest.mark.parametrize("name", NAMES)
def test_every_column_counts_so_a_misread_would_show(name, model, expected):
    assert model.predict([ROW | {name: OTHER[name]}])[0] != expected
    assert ROW[name] is None or model.predict([ROW | {name: None}])[0] != expected


@pytest.mark.parametrize(
    "handed",
    [
        lambda rows: rows[0],
        lambda rows: tuple(rows),
        lambda rows: iter(rows),
        lambda rows: [{name.upper(): value for name, value in rows[0].items()}, *rows[1:]],
        lambda rows: [list(row.values()) for row in rows],
        lambda rows: list(rows[0].values()),
        lambda rows: np.array([list(row.values()) for row in rows], object),
        lambda rows: [Named(**row) for row in rows],
        lambda rows: Named(**rows[0]),
        lambda rows: [Record(**row) for row in rows],
        lambda rows: {name: [row[name] for row in rows] for name in NAMES},
        lambda rows: {name: np.array([row[name] for row in rows]) for name in NAMES},
        lambda rows: pd.DataFrame(rows, index=range(9, 9 - len(rows), -1)),
        lambda rows: pd.DataFrame(rows).convert_dtypes(),
        lambda rows: pd.DataFrame(rows).convert_dtypes(dtype_backend="pyarrow"),
        lambda rows: pd.DataFrame(rows).astype("category"),
        lambda rows: pd.DataFrame(rows).astype({"day": "datetime64[ns]", "member": int, "zip": int}),
        lambda rows: pd.DataFrame(rows)[NAMES[::-1]].iloc[0],
        lambda rows: [row for _, row in pd.DataFrame(rows)[NAMES[::-1]].iterrows()],
        lambda rows: list(pd.DataFrame(rows)[NAMES[::-1]].itertuples()),
        lambda rows: pd.DataFrame(rows).to_records(),
        lambda rows: pd.DataFrame(rows).to_records()[0],
        lambda rows: pd.DataFrame(rows).to_dict("records"),
        lambda rows: pd.DataFrame(rows).to_numpy(),
        lambda rows: pl.DataFrame(rows),
        lambda rows: pl.LazyFrame(rows).cast({"zip": pl.Int32, "region": pl.Categorical}),
        lambda rows: pl.DataFrame(rows).to_dict(),
        lambda rows: pa.Table.from_pylist(rows),
        lambda rows: pa.RecordBatch.from_pylist(rows),
        lambda rows: pa.Table.from_pylist(rows).to_reader(),
        lambda rows: duckdb.from_arrow(pa.Table.from_pylist(rows)),
    ],
)
def test_any_container_gives_the_same_prediction(handed, model, expected):
    for rows in ([ROW], [ROW, OTHER], [ROW, OTHER] * 10):
        assert model.predict(handed(rows))[0] == expected


@pytest.mark.parametrize("name", NAMES)
def test_any_spelling_gives_the_same_prediction_beside_any_other(name, model, expected):
    rows = [ROW | {name: value} for value in SPELLINGS[name]]
    for row in rows:
        assert model.predict(row)[0] == expected, row[name]
        assert model.predict([OTHER, row])[1] == expected, row[name]
    for order in (rows, rows[::-1]):
        assert model.predict(order).tolist() == [expected] * len(rows)


@pytest.mark.parametrize("respelled", [{}, {"member": 1, "active": True, "zip": 1001, "colour": "NA"}])
def test_any_file_gives_the_same_prediction(respelled, project, expected):
    rows, folder = [ROW | respelled] * 2, project.folder
    write_table(pa.Table.from_pylist(rows), folder / "rows.parquet")
    for path in (write_csv(folder / "rows.csv", rows), folder / "rows.parquet"):
        assert predicted(project, path) == [expected] * 2, path


@pytest.mark.parametrize(
    "faulty",
    [
        {name: value for name, value in ROW.items() if name != "price"},
        ROW | {"price": "€1,234.50"},
        ROW | {"price": "12%"},
        ROW | {"price": float("inf")},
        ROW | {"day": 1709596800},
        ROW | {"day": "01/02/2024"},
        ROW | {"colour": ["red"]},
    ],
)
def test_a_faulty_row_is_refused_beside_any_other(faulty, model):
    (name,) = (each for each in NAMES if faulty.get(each) is not ROW[each])
    for rows in ([faulty], [OTHER, faulty], [faulty, OTHER | {"day": "25/02/2024"}]):
        with pytest.raises(InputError, match=name):
            model.predict(rows)


@pytest.mark.slow
def test_a_column_of_unknown_values_is_refused_by_name(project, model):
    rows = [ROW | {"colour": colour} for colour in ["rot", "blau"] * 10]
    message = "column 'colour': 20 of its 20 values are unknown to the model, such as 'blau', 'rot'"
    with pytest.raises(InputError, match=message):
        model.predict(pd.DataFrame(rows))
    path = write_csv(project.folder / "german.csv", rows)
    assert message in project.command("predict", "job.toml", path, "-o", "german.jsonl", status=2).stderr
    assert not (project.folder / "german.jsonl").exists()
    assert len(predicted(project, path, **{"data.max_unknown": 1})) == 20


def test_new_categories_are_ordinary(model):
    green, pink = ROW | {"colour": "green"}, ROW | {"colour": "pink"}
    for rows in ([green, pink], [green] * 50, [green, pink, OTHER] * 20):
        assert len(model.predict(rows)) == len(rows)
