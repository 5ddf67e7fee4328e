"""Predictions from Python, beside LightGBM and ONNX Runtime: `python -m benchmarks.predictions`, on one core.

Both tables are generated and have a dozen columns. The model is the default one. Contenders take turns, and each time
is the median of the turns, in the processor's time.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import lightgbm
import numpy as np
import onnxruntime
import pandas as pd
from threadpoolctl import threadpool_limits

import tidemill
from benchmarks.figures import against, print_table
from tidemill.cluster.access import InProcess
from tidemill.config.loading import load_config
from tidemill.export.files import export
from tidemill.pipeline import runs
from tidemill.progress import Progress

TRAINED_ROWS, FRAME_ROWS, RECORDS, TURNS = 20_000, 50_000, 500, 5
TABLES = {"12 numbers": False, "7 numbers, 4 categories and a date": True}
FIRST = """
import sys, time, tidemill.versions.model
started = time.perf_counter()
tidemill.load(sys.argv[1]).predict(RECORD)
print(time.perf_counter() - started)
"""


def table(rows: int, is_mixed: bool) -> tuple[pd.DataFrame, pd.DataFrame, np.ndarray]:
    """Raw columns, the same as numbers for LightGBM, and the labels."""
    random = np.random.default_rng(rows)
    numbers = pd.DataFrame(random.normal(size=(rows, 12)), columns=[f"c{place}" for place in range(12)])
    labels = numbers.c0 * numbers.c1 + np.sin(2 * numbers.c2) + numbers.c7 + random.normal(0, 0.5, rows) > 0
    raw = numbers.copy()
    if is_mixed:
        for name, spread in {"c7": 1, "c8": 2, "c9": 5, "c10": 30}.items():
            numbers[name] = (numbers[name] * spread).round()
            raw[name] = "kind " + numbers[name].astype(int).astype(str)
        raw["c11"] = (
            (pd.Timestamp("2024-01-01") + pd.to_timedelta(numbers.c11 * 1e7, "s")).dt.floor("s").astype(str)
        )
        raw.loc[::20, "c3"] = numbers.loc[::20, "c3"] = np.nan
    return raw, numbers, labels.to_numpy(int)


def trained(folder: Path, is_mixed: bool, epochs: int = 2) -> Path:
    """The config of a new version. How long it has learned has no bearing on its speed."""
    raw, _, labels = table(TRAINED_ROWS, is_mixed)
    raw.assign(label=labels).to_csv(folder / "rows.csv", index=False)
    (config := folder / "job.toml").write_text(
        f'data.train = "rows.csv"\ntraining.epochs = {epochs}\nretrain.settle_seconds = 0\ncluster.device = "cpu"\n'
    )
    runs.train(load_config(config), Progress(), True, InProcess())
    return config


def race(contenders: Mapping[str, Callable[[], object]]) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for name in [*contenders] * (1 + TURNS):
        started = time.process_time()
        contenders[name]()
        times[name].append(time.process_time() - started)
    return {name: statistics.median(taken[1:]) for name, taken in times.items()}


def measure(folder: Path, is_mixed: bool) -> Iterator[str]:
    config = trained(folder, is_mixed)
    model, options = tidemill.load(config), onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    export(model, folder / "model.onnx")
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    _, numbers, labels = table(TRAINED_ROWS, is_mixed)
    booster = lightgbm.train(
        {"objective": "binary", "verbose": -1}, lightgbm.Dataset(numbers.to_numpy(), labels)
    )

    frame, numbers, _ = table(FRAME_ROWS, is_mixed)
    records, arrays = frame[:RECORDS].to_dict("records"), numbers.to_numpy()[:RECORDS, None].copy()
    one = race(
        {
            "ours": lambda: [model.predict_proba(record) for record in records],
            "theirs": lambda: [booster.predict(array) for array in arrays],
        }
    )
    yield from (f"{seconds / RECORDS * 1e6:.0f} µs" for seconds in one.values())
    yield against(one["ours"] / one["theirs"], 2, at_most=True)

    # ONNX Runtime gets its arrays ready-made, and in the blocks that suit it best.
    columns = (
        {name: frame[name].to_numpy() for name in frame}
        if is_mixed
        else {"input": frame.to_numpy("f4", True)}
    )

    def in_onnxruntime(block: int) -> Callable[[], object]:
        feeds = [
            {name: np.ascontiguousarray(values[start : start + block]) for name, values in columns.items()}
            for start in range(0, FRAME_ROWS, block)
        ]
        return lambda: [session.run(["probabilities"], feed) for feed in feeds]

    many = race(
        {"ours": lambda: model.predict_proba(frame), **{str(n): in_onnxruntime(n) for n in (256, 2048)}}
    )
    ours, theirs = many.pop("ours"), min(many.values())
    yield from (f"{FRAME_ROWS / seconds:,.0f}" for seconds in (ours, theirs))
    yield against(theirs / ours, 1)
    script = FIRST.replace("RECORD", repr(records[1]))
    yield f"{float(subprocess.check_output([sys.executable, '-c', script, config])) * 1e3:.0f} ms"


def main() -> None:
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    header = (
        "A record",
        "LightGBM",
        "Ratio",
        "A frame, rows a second",
        "ONNX Runtime",
        "Ratio",
        "Load and first record",
    )

    def rows() -> Iterator[tuple[str, ...]]:
        for name, is_mixed in TABLES.items():
            with tempfile.TemporaryDirectory() as folder:
                yield name, *measure(Path(folder), is_mixed)

    # LightGBM would otherwise start a thread for each of the machine's cores, to take turns on this one.
    with threadpool_limits(1):
        print_table("Predictions", ("Table", *header), rows())


if __name__ == "__main__":
    main()
