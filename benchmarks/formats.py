"""Each format beside its library's bare read, on one thread: `python -m benchmarks.formats [ROWS]`.

"Read" is the reader alone, which checks and converts every value. "Ingest" also hashes the rows, and writes and
flushes the segments with their index. Each time is the least of several runs in turn, in seconds of the processor.
"""

import argparse
import bz2
import lzma
import tempfile
import time
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv, feather, parquet
from pyarrow import json as arrow_json
from python_calamine import CalamineWorkbook

from benchmarks.figures import against, print_table
from tidemill.config.data import DataConfig
from tidemill.data.ingest.files import ingest_file
from tidemill.data.ingest.reading import plan_reading
from tidemill.executor import serially
from tidemill.readers.sources.files import stat
from tidemill.store import open_store
from tidemill.versions.writers import prepared, write_table

DATA = DataConfig(train=("unused",), target=("label",))
AIM = 2
# These take far longer to write than to read.
SHARE_OF_ROWS = {"xlsx": 0.05, "csv.xz": 0.4, "csv.bz2": 0.4}
BARE: dict[str, Callable[[Path], object]] = {
    "jsonl": lambda path: arrow_json.read_json(path, arrow_json.ReadOptions(use_threads=False)),
    "xlsx": lambda path: (
        CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False).to_python()
    ),
    "csv.bz2": lambda path: parsed(bz2.decompress(path.read_bytes())),
    "csv.xz": lambda path: parsed(lzma.decompress(path.read_bytes())),
    "csv.zip": lambda path: parsed(zipfile.ZipFile(path).read("rows.csv")),
    "feather": lambda path: feather.read_table(path, use_threads=False),
    "parquet": lambda path: parquet.ParquetFile(path).read(use_threads=False),
    "csv": lambda path: parsed(path.read_bytes()),
}


def parsed(text: bytes) -> pa.Table:
    return csv.read_csv(pa.py_buffer(text), csv.ReadOptions(use_threads=False))


def write(path: Path, rows: int) -> None:
    """Eight columns of numbers, one of categories, and a label."""
    random = np.random.default_rng(0)
    columns = {f"x{each}": random.normal(size=rows).round(5) for each in range(8)}
    words = {"shop": [f"shop {each}" for each in range(50)], "label": ["stay", "leave"]}
    table = pa.table(
        columns
        | {name: pa.array(each).take(random.integers(len(each), size=rows)) for name, each in words.items()}
    )
    text = path.with_name("rows.csv")
    if path.suffix == ".feather":
        feather.write_feather(table, path)
    elif path.suffix == ".zip":
        write_table([prepared(text, table)], text)
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.write(text, text.name)
    elif path.suffix == ".xz":
        write_table([prepared(text, table)], text)
        path.write_bytes(lzma.compress(text.read_bytes(), preset=0))
    else:
        write_table([prepared(path, table)], path)


def read(path: Path) -> None:
    reading = plan_reading(stat(str(path)), DATA, None)
    for part in map(reading.layout.reader.align, reading.layout.reader.parts()):
        for _ in reading.layout.reader.read(part, reading.match.request()):
            pass


def ingest(path: Path) -> None:
    ingest_file(stat(str(path)), DATA, None, open_store(str(path.with_name("job.store"))), serially)


def measured(name: str, rows: int, runs: int) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder, f"table.{name}"), rows)
        times = np.empty((runs, 3))
        for run, place in np.ndindex(times.shape):
            started = time.process_time()
            (BARE[name], read, ingest)[place](path)
            times[run, place] = time.process_time() - started
    bare, *ours = times.min(axis=0).tolist()
    ratios = [against(each / bare, AIM, at_most=True) for each in ours]
    return [name, f"{rows:,}", f"{bare:.3f}", *ratios, f"{rows / ours[1]:,.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="?", type=int, default=500_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--formats", nargs="+", choices=BARE, default=list(BARE))
    arguments = parser.parse_args()
    print_table(
        "Formats",
        ["Format", "Rows", "Bare read, s", "Read over it", "Ingest over it", "Rows ingested a second"],
        (
            measured(name, int(arguments.rows * SHARE_OF_ROWS.get(name, 1)), arguments.runs)
            for name in arguments.formats
        ),
    )


if __name__ == "__main__":
    main()
