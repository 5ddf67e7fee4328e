"""One table, from any library and in any format, partitioned or not, gives the same rows and predictions."""

import bz2
import gzip
import lzma
import zipfile
from datetime import date, datetime, timedelta

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from pyarrow import csv, feather, parquet

import tidemill
from tests.data.storing import Shelf
from tests.project import QUICK, Project
from tidemill.data.ingest.files import ingest_file
from tidemill.executor import serially
from tidemill.pipeline import serving
from tidemill.progress import Progress
from tidemill.readers.sources.files import find

ROWS = 240
RANDOM = np.random.default_rng(0)
AMOUNTS = RANDOM.integers(-9000, 9000, ROWS) / 4
TABLE = pa.table(
    {
        "id": np.arange(ROWS),
        "amount": pa.array(AMOUNTS, mask=RANDOM.random(ROWS) < 0.1),
        "count": pa.array(RANDOM.integers(50, size=ROWS), mask=RANDOM.random(ROWS) < 0.1),
        "member": pa.array(RANDOM.random(ROWS) < 0.5, mask=RANDOM.random(ROWS) < 0.1),
        "city": RANDOM.choice(["Zürich", "a, b", 'say "hi"', "東京", None], ROWS),
        "market": RANDOM.choice(["EU", "NA", "AS"], ROWS),
        "day": [date(2024, 1, 1) + timedelta(int(each)) for each in RANDOM.integers(365, size=ROWS)],
        "at": [
            datetime(2024, 1, 1) + timedelta(seconds=int(each)) for each in RANDOM.integers(10**7, size=ROWS)
        ],
        "region": RANDOM.choice(["east", "far west", "a/b"], ROWS),
        "label": np.where(AMOUNTS > 0, "yes", "no"),
    }
)
PANDAS, POLARS = TABLE.to_pandas(), pl.from_arrow(TABLE)


def copied(options):
    return lambda path: duckdb.from_arrow(TABLE).query("rows", f"COPY rows TO '{path}' ({options})")


def streamed(path):
    with pa.ipc.new_stream(path, TABLE.schema) as writer:
        writer.write_table(TABLE, 7)


def zipped(content, path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in ("export/rows", "__MACOSX/export/._rows", "README.txt"):
            archive.writestr(name, content)


def packed(name, pack):
    def write(path):
        WRITERS[name](path)
        pack(path.read_bytes(), path)

    return write


WRITERS = {
    "pandas.csv": lambda path: PANDAS.to_csv(path, index=False),
    "pandas-with-index.csv": PANDAS.to_csv,
    "pandas.parquet": PANDAS.astype({"city": "category"}).to_parquet,
    "pandas.feather": PANDAS.to_feather,
    "pandas.jsonl": lambda path: PANDAS.to_json(path, orient="records", lines=True, date_format="iso"),
    "pandas.xlsx": lambda path: PANDAS.to_excel(path, index=False, engine="xlsxwriter"),
    "pandas-partitioned": lambda path: PANDAS.to_parquet(path, partition_cols=["region"]),
    "polars.csv": POLARS.write_csv,
    "polars.parquet": POLARS.write_parquet,
    "polars.arrow": POLARS.cast({"city": pl.Categorical}).write_ipc,
    "polars.arrows": POLARS.write_ipc_stream,
    "polars.jsonl": POLARS.write_ndjson,
    "polars.xlsx": POLARS.write_excel,
    "polars-partitioned": lambda path: POLARS.write_parquet(path, partition_by="region"),
    "pyarrow.csv": lambda path: csv.write_csv(TABLE, path),
    "pyarrow.parquet": lambda path: parquet.write_table(
        TABLE, path, 50, use_deprecated_int96_timestamps=True
    ),
    "pyarrow.feather": lambda path: feather.write_feather(TABLE, path, "zstd", chunksize=50),
    "pyarrow.arrows": streamed,
    **{
        f"pyarrow-partitioned-{each}": lambda path, each=each: ds.write_dataset(
            TABLE, path, format=each, partitioning=["region"], partitioning_flavor="hive"
        )
        for each in ("csv", "parquet", "arrow")
    },
    **{f"duckdb.{each}": copied(f"FORMAT {each}") for each in ("csv", "parquet", "json")},
    **{
        f"duckdb-partitioned-{each}": copied(f"FORMAT {each}, PARTITION_BY region")
        for each in ("csv", "parquet", "json")
    },
    "pandas.csv.bz2": lambda path: PANDAS.to_csv(path, index=False),
    "pandas.csv.xz": lambda path: PANDAS.to_csv(path, index=False),
    "pandas.csv.zip": lambda path: PANDAS.to_csv(path, index=False),
    "polars.jsonl.bz2": packed(
        "polars.jsonl", lambda raw, path: path.write_bytes(bz2.compress(raw[:99]) + bz2.compress(raw[99:]))
    ),
    "polars.arrow.xz": packed("polars.arrow", lambda raw, path: path.write_bytes(lzma.compress(raw))),
    "polars.parquet.gz": packed("polars.parquet", lambda raw, path: path.write_bytes(gzip.compress(raw))),
    "polars.xlsx.zip": packed("polars.xlsx", zipped),
}


def stored(location, folder):
    """The rows of a store that begins with these files, with the hashes that tell them apart."""
    shelf, rows, hashes = Shelf(folder, target="label", ignore="id"), [], []
    for source in find([str(location)]):
        ingested = ingest_file(source, shelf.data, shelf.columns, shelf.store, serially)
        shelf.columns = ingested.columns
        rows += shelf.stored(ingested)
        hashes += shelf.hashes(ingested)
    return sorted(rows, key=repr), sorted(hashes)


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("reference"))
    parquet.write_table(TABLE, project.incoming / "rows.parquet")
    project.train(QUICK | {"data.ignore": "id", "training.epochs": 40})
    chances = tidemill.load(project.config_path).predict_proba(TABLE)[:, 1]
    return project, stored(project.incoming, project.folder), chances


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.slow
def test_the_same_rows_and_predictions(name, reference, tmp_path):
    project, (rows, hashes), chances = reference
    WRITERS[name](path := tmp_path / name)
    found_rows, found_hashes = stored(path, tmp_path)
    assert found_rows == rows
    # A hash has each value's place in it, and these have their columns in other places.
    assert found_hashes == hashes or "with-index" in name or ("partitioned" in name and "polars" not in name)
    serving.predict(project.store.location, str(path), tmp_path / "p.parquet", None, Progress())
    written = parquet.read_table(tmp_path / "p.parquet")
    assert written["p_yes"].to_numpy() == pytest.approx(chances[written["id"].cast(pa.int64())], abs=1e-5)
    assert len(written) == ROWS
