"""`tidemill ingest` beside `pyarrow.csv.read_csv` on the same cores: `python -m benchmarks.ingest [ROWS ...]`.

Ingest hashes the file, parses and checks it, and writes checksummed segments that are flushed to disk. Arrow only
parses, with all cores, and is timed at the first size alone, since it holds the whole table in memory. Each time
is the median of several runs in turn. Memory is the highest peak of any one process.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
from pyarrow import csv

CONFIG = '[data]\ntrain = "rows.csv"\ntarget = [2, 3, 4]\n[retrain]\nsettle_seconds = 0\n'
BLOCK_ROWS = 1_000_000
ARROW = """
import sys, time
from pyarrow import csv
started = time.perf_counter()
csv.read_csv(sys.argv[1], csv.ReadOptions(autogenerate_column_names=True))
print(time.perf_counter() - started)
"""


def write_rows(path: Path, rows: int, seed: int = 0) -> None:
    """Points and their one-hot regions, 25 bytes to a row."""
    random = np.random.default_rng(seed)
    with path.open("wb") as file:
        for start in range(0, rows, BLOCK_ROWS):
            x, y = random.uniform(-1, 1, (2, min(rows - start, BLOCK_ROWS))).round(6)
            regions = np.eye(3, dtype=np.int8)[:, (x > 0).astype(int) + (x * y > 0.1)]
            csv.write_csv(
                pa.table([x, y, *regions], list("xyabc")), file, csv.WriteOptions(include_header=False)
            )


def tidemill(folder: Path, *words: str) -> tuple[dict, int]:
    """The command's JSON, and the most bytes that any of its processes held."""
    command = [sys.executable, "-m", "tidemill_flows", *words, "--json"]
    peak = 0
    with psutil.Popen(command, cwd=folder, stdout=subprocess.PIPE) as process:
        while process.poll() is None:
            with suppress(psutil.Error, OSError):
                peak = max(peak, *map(peak_bytes, [process, *process.children(recursive=True)]))
            with suppress(psutil.TimeoutExpired):
                process.wait(0.1)
        return json.load(process.stdout), peak


def peak_bytes(process: psutil.Process) -> int:
    """Linux keeps the peak. Elsewhere this is the present size."""
    status = Path(f"/proc/{process.pid}/status")
    lines = status.read_text().splitlines() if status.exists() else []
    return next(
        (int(line.split()[1]) << 10 for line in lines if line.startswith("VmHWM")), process.memory_info().rss
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, default=[10_000_000, 100_000_000])
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument(
        "--train", action="store_true", help="also measure the memory of one epoch of training"
    )
    arguments = parser.parse_args()
    first_rate = None
    for rows in arguments.rows:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_rows(folder / "rows.csv", rows)
            (folder / "job.toml").write_text(CONFIG)
            ours, arrow, peak = [], [], 0
            for _ in range(arguments.runs):
                shutil.rmtree(folder / "job.store", ignore_errors=True)
                result, memory = tidemill(folder, "ingest", "job.toml")
                if result["new_rows"] != rows:
                    raise SystemExit(f"Stored {result['new_rows']:,} of {rows:,} rows.")
                ours.append(result["ingest_seconds"])
                peak = max(peak, memory)
                if first_rate is None:
                    arrow.append(
                        float(subprocess.check_output([sys.executable, "-c", ARROW, folder / "rows.csv"]))
                    )
            seconds, megabytes = statistics.median(ours), (folder / "rows.csv").stat().st_size / 1e6
            print(
                f"{rows:,} rows, {megabytes:,.0f} MB: {seconds:.2f} s, at most {peak / 1e6:,.0f} MB in a process"
            )
            if first_rate is None:
                first_rate, parsing = seconds / rows, statistics.median(arrow)
                print(f"  {seconds / parsing:.2f} times the {parsing:.2f} s of pyarrow.csv.read_csv")
            else:
                print(f"  {seconds / rows / first_rate:.2f} times the first size's time per row")
            if arguments.train:
                settings = ("--set", "training.epochs=1", "--set", "model.hidden=[16]")
                print(
                    f"  training: at most {tidemill(folder, 'train', 'job.toml', *settings)[1] / 1e6:,.0f} MB"
                )


if __name__ == "__main__":
    main()
