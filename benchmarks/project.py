"""A workload as a user would have it: a file of samples, a config, and the `tidemill` command."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from distributed import Client

from benchmarks.workloads import MOMENTUM, Workload
from tidemill.cluster.access import Access
from tidemill.cluster.dask.connection import connect
from tidemill.cluster.dask.embedded import EmbeddedCluster
from tidemill.config.cluster import ClusterConfig
from tidemill.config.loading import load_config
from tidemill.engine import Engine
from tidemill.pipeline import runs
from tidemill.pipeline.planning import PlannedRun, plan_run
from tidemill.progress import Progress
from tidemill.store import open_store
from tidemill.versions.ledger import Ledger

TWO_CORES = sorted(os.sched_getaffinity(0))[-2:]
COMMAND = (sys.executable, "-m", "tidemill_flows")
HELD_OUT_ROWS = 64


@dataclass(frozen=True)
class Run:
    """What `train --json` printed, and the wall-clock time of the whole command."""

    outcome: dict
    seconds: float

    @property
    def rate(self) -> float:
        return self.outcome["samples_per_second"]

    @property
    def samples(self) -> float:
        return self.rate * self.outcome["train_seconds"]


class Legs(Progress):
    """Tells `after_leg` how many legs are done."""

    def __init__(self, after_leg: Callable[[int], None]) -> None:
        self._after_leg, self._done = after_leg, 0

    def advance(self, activity: str, done: int, total: int | None, detail: str = "") -> None:
        if activity == "train":
            self._done += 1
            self._after_leg(self._done)


@contextmanager
def cluster_of(workers: int) -> Iterator[tuple[Access, Client]]:
    settings = ClusterConfig(workers=workers, device="cpu")
    with EmbeddedCluster(settings) as cluster, connect(settings, cluster.access) as client:
        yield cluster.access, client


@dataclass(frozen=True)
class Project:
    workload: Workload
    folder: Path
    rows: int

    @property
    def data(self) -> Path:
        return self.folder / "samples.npz"

    @property
    def environment(self) -> dict[str, str]:
        """With no `tidemill up` and no Prefect server to find, and with this package for factories."""
        homes = dict.fromkeys(("TIDEMILL_HOME", "PREFECT_HOME"), str(self.folder / "home"))
        inherited = {name: value for name, value in os.environ.items() if name != "PREFECT_API_URL"}
        paths = filter(None, [str(Path(__file__).parents[1]), inherited.get("PYTHONPATH")])
        return inherited | homes | {"PYTHONPATH": os.pathsep.join(paths)}

    def execute(
        self, *command: object, cores: Collection[int] = TWO_CORES, **variables: str
    ) -> tuple[subprocess.CompletedProcess, float]:
        """Run a command in the folder, with all its processes on `cores`, and time it."""
        started = time.perf_counter()
        done = subprocess.run(
            list(map(str, command)),
            cwd=self.folder,
            env=self.environment | variables,
            preexec_fn=lambda: os.sched_setaffinity(0, cores),
            capture_output=True,
            text=True,
        )
        # Status 3 is a run whose version scores less than the one before, which has no bearing on its speed.
        if done.returncode not in (0, 3):
            raise SystemExit(f"{' '.join(done.args)} failed:\n{done.stderr}")
        return done, time.perf_counter() - started

    def train(self, cores: Collection[int], settings: Mapping[str, object], **variables: str) -> Run:
        """Train from scratch, with a worker for each core."""
        words = [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
        command = (*COMMAND, "train", "job.toml", "--fresh", "--json", "--workers", len(cores), *words)
        done, seconds = self.execute(*command, cores=cores, **variables)
        return Run(json.loads(done.stdout), seconds)

    def train_on(
        self, access: Access, settings: Mapping[str, object], legs: Legs | None = None, fresh: bool = True
    ) -> runs.Outcome:
        """Train from this process, on a cluster that is already up."""
        return runs.train(load_config(self.folder / "job.toml", settings), legs or Progress(), fresh, access)

    def ledger(self) -> Ledger:
        return Ledger(open_store(str(self.folder / "job.store")))

    def planned(self, settings: Mapping[str, object]) -> PlannedRun:
        """The plan of a first training."""
        config, ledger = load_config(self.folder / "job.toml", settings), self.ledger()
        return plan_run(config, ledger, None, ledger.pending(), Engine())

    def loss(self, run: Run) -> float:
        """The mean over all rows."""
        version = ("--version", run.outcome["version"])
        done, _ = self.execute(*COMMAND, "evaluate", "job.toml", self.data, *version, "--json")
        return json.loads(done.stdout)["loss"]


@contextmanager
def project_for(workload: Workload, rows: int = 0) -> Iterator[Project]:
    """With its samples ingested."""
    x, y = workload.samples(rows)
    tables = {
        "data": {
            "train": "samples.npz",
            "task": "classification",
            "holdout": HELD_OUT_ROWS / len(x),
        },
        "model": workload.config,
        "training": {
            "batch_size": workload.batch_size,
            "learning_rate": workload.learning_rate,
            "momentum": MOMENTUM,
            "schedule": "constant",
        },
        "retrain": {"settle_seconds": 0},
        "cluster": {"device": "cpu"},
    }
    with tempfile.TemporaryDirectory() as folder:
        project = Project(workload, Path(folder), len(x))
        np.savez(project.data, x=x.reshape(-1, *workload.input_shape), y=y)
        config = "".join(f"{name} = {_toml(table)}\n" for name, table in tables.items())
        (project.folder / "job.toml").write_text(config)
        project.execute(*COMMAND, "ingest", "job.toml")
        yield project


def _toml(value: object) -> str:
    return json.dumps(value, separators=(", ", " = "))
