"""`predict` and `evaluate` on ten million rows with the default model, on one worker and on two."""

import filecmp
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks.figures import against, print_table
from benchmarks.project import COMMAND
from tidemill.cluster.access import InProcess
from tidemill.config.loading import load_config
from tidemill.pipeline import runs
from tidemill.progress import Progress

ROWS, TRAINED_ROWS, COLUMNS = 10_000_000, 50_000, 6
AIMS = {"predict": 1.7, "evaluate": None}


def prepare(folder: Path) -> None:
    """A version, and a file that repeats its training rows."""
    x = np.random.default_rng(0).normal(size=(TRAINED_ROWS, COLUMNS)).round(3)
    header = ",".join([*"abcdef", "label"]) + "\n"
    rows = "".join(f"{','.join(map(str, row))},{'no' if row[0] > row[1] else 'yes'}\n" for row in x.tolist())
    (folder / "samples.csv").write_text(header + rows)
    with (folder / "large.csv").open("w") as file:
        file.writelines([header, *[rows] * (ROWS // TRAINED_ROWS)])
    (folder / "job.toml").write_text(
        'data.train = "samples.csv"\ntraining.epochs = 1\nretrain.settle_seconds = 0\n'
    )
    runs.train(load_config(folder / "job.toml"), Progress(), workers=InProcess())
    (folder / "medium.csv").write_text(header + 5 * rows)
    # So that no timed command compiles.
    cost(folder, "evaluate", 1, "medium.csv")


def cost(folder: Path, command: str, workers: int, file: str = "large.csv") -> tuple[float, float]:
    """The whole command's seconds, and its most memory in megabytes."""
    output = ["-o", f"{workers}.csv"] * (command == "predict")
    words, started = (
        [*COMMAND, command, "job.toml", file, f"--workers={workers}", *output],
        time.perf_counter(),
    )
    with subprocess.Popen(words, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(words)} failed.")
    return time.perf_counter() - started, usage.ru_maxrss / 1e3


def _rows(folder: Path) -> Iterator[Sequence[object]]:
    for command, aim in AIMS.items():
        (one, _), (two, memory) = cost(folder, command, 1), cost(folder, command, 2)
        yield command, f"{one:.1f}", f"{two:.1f}", against(one / two, aim), f"{memory:.0f}"
    assert filecmp.cmp(folder / "1.csv", folder / "2.csv", shallow=False)


def report() -> None:
    with tempfile.TemporaryDirectory() as folder:
        prepare(Path(folder))
        header = "Command", "Seconds, one worker", "Two", "Speed-up", "Megabytes with two"
        print_table("Ten million rows", header, _rows(Path(folder)))
