"""A stream delivered to a store, run by run on default settings: as it was, and with one delivery spoilt."""

import csv
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from benchmarks.gate.spoilings import spoilings_of
from benchmarks.gate.streams import Row, Stream
from tidemill.cluster.access import InProcess
from tidemill.config.loading import load_config
from tidemill.pipeline import runs, serving
from tidemill.progress import Progress
from tidemill.store import open_store
from tidemill.versions.ledger import Ledger

HARM = 1.1
_CONFIG = (
    '[data]\ntrain = "incoming"\n[retrain]\nsettle_seconds = 0\n[cluster]\nworkers = 1\ndevice = "cpu"\n'
)


@dataclass(frozen=True)
class Spoilt:
    """`error` is the live version's on the next delivery, over the larger of those after skipping and learning."""

    spoiling: str
    delivery: int
    is_stopped: bool
    error: float


@dataclass
class Replay:
    rejections: list[str | None] = field(default_factory=list)
    """For each real delivery, why it was held or its candidate rejected."""
    spoilt: list[Spoilt] = field(default_factory=list)


@dataclass(frozen=True)
class _Job:
    stream: Stream
    folder: Path
    seed: int

    def deliver(self, number: int, rows: list[Row]) -> runs.Outcome:
        _write(self.folder / f"incoming/{number:03}.csv", rows)
        config = load_config(self.folder / "job.toml", self.stream.settings | {"seed": self.seed})
        return runs.train(config, Progress(), workers=InProcess())

    def copy(self, folder: Path) -> "_Job":
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(self.folder, folder, ignore=shutil.ignore_patterns("*.csv"))
        return _Job(self.stream, folder, self.seed)

    def has_live(self) -> bool:
        return Ledger(open_store(str(self.folder / "job.store"))).live is not None

    def error(self, file: Path) -> float:
        """The live version's log loss or RMSE."""
        scores = serving.evaluate(
            str(self.folder / "job.store"), str(file), None, Progress(), "cpu", {"data.max_unknown": 1}
        )
        return scores.get("rmse", scores["loss"])


def replay(stream: Stream, deliveries: list[list[Row]], seed: int, spoilt_at: dict[int, int]) -> Replay:
    """`spoilt_at` gives the deliveries to spoil, each with the seed of its spoilings."""
    result = Replay()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        job, later = _Job(stream, folder / "real", seed), folder / "later.csv"
        (job.folder / "incoming").mkdir(parents=True)
        (job.folder / "job.toml").write_text(_CONFIG)
        for number, rows in enumerate(deliveries):
            before = job.copy(folder / "before") if number in spoilt_at and job.has_live() else None
            outcome = job.deliver(number, rows)
            result.rejections.append(outcome.reason if outcome.exit_status else None)
            if not before:
                continue
            _write(later, deliveries[number + 1])
            skipped, learned = before.error(later), job.error(later)
            for spoiling, spoil in spoilings_of(stream).items():
                twin = before.copy(folder / "spoilt")
                outcome = twin.deliver(number, spoil(stream, rows, np.random.default_rng(spoilt_at[number])))
                is_stopped = outcome.outcome != "promoted"
                error = skipped if is_stopped else twin.error(later)
                result.spoilt.append(Spoilt(spoiling, number, is_stopped, error / max(skipped, learned)))
    return result


def _write(path: Path, rows: list[Row]) -> None:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
