"""A user's folder: a config, an `incoming` folder and a store, with the pipeline and the command at hand."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tidemill.cluster.access import InProcess
from tidemill.config.loading import load_config
from tidemill.data.columns import Columns
from tidemill.data.segments.holdout import Split
from tidemill.data.segments.portions import count_rows
from tidemill.executor import serially
from tidemill.pipeline import runs
from tidemill.pipeline.selection import SplitRows
from tidemill.progress import Progress
from tidemill.store import open_store
from tidemill.versions.ledger import Ledger

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "tidemill_flows"]
CONFIG = """
[data]
train = ["incoming"]

[retrain]
settle_seconds = 0

[cluster]
device = "cpu"
"""
IN_PROCESS = InProcess()
QUICK = {"model.hidden": [16], "training.epochs": 4}


def outside(path):
    """A file that is not part of the repository. The test is skipped without it."""
    if not (found := ROOT / path).exists():
        pytest.skip(f"{path} is not on this machine")
    return found


def unshared(*kinds):
    """The prefix of a command that runs in namespaces of its own. The test is skipped where there are none."""
    prefix = ["unshare", "--map-root-user", *(f"--{kind}" for kind in kinds)]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("this needs Linux's user namespaces")
    return prefix


def customers(rows, seed):
    """CSV text with a column of so many categories that the default net's table for it is sparse."""
    random = np.random.default_rng(seed)
    tastes, who, x = (
        random.normal(size=rows // 4),
        random.integers(rows // 4, size=rows),
        random.normal(size=rows),
    )
    y = tastes[who] + x + random.normal(size=rows)
    return "who,x,y\n" + "".join(f"c{a},{b:.3f},{c:.3f}\n" for a, b, c in zip(who, x, y, strict=True))


def blobs(rows, seed, classes="abc", spread=0.4):
    """Rows of x, y and a label. Each letter's class has its own place on a circle."""
    random = np.random.default_rng(seed)
    labels = random.choice(list(classes), rows)
    angles = np.array([ord(label) for label in labels]) * 2 * np.pi / 5
    points = 2 * np.stack([np.cos(angles), np.sin(angles)], axis=1) + random.normal(0, spread, (rows, 2))
    return [(f"{x:.5f}", f"{y:.5f}", str(label)) for (x, y), label in zip(points, labels, strict=True)]


def csv(rows, header="x,y,label"):
    return "".join(
        f"{line}\n" for line in [*filter(None, [header]), *(",".join(map(str, row)) for row in rows)]
    )


def held_out(project, deliveries, share=0.1):
    """How many rows of these deliveries a first training would hold out."""
    ledger = project.ledger()
    rows = SplitRows(ledger, deliveries, Split(share, ()), Columns.from_json(ledger.columns), serially)
    return count_rows(rows.held_out(rows.all(deliveries)))


class Listener(Progress):
    """Keeps what a run says, and calls `on_leg(step, total)` after each leg and `on_stage(name)` before each stage."""

    def __init__(self, on_leg=None, on_stage=None):
        self.said, self._on_leg, self._on_stage = [], on_leg, on_stage

    def say(self, message):
        self.said.append(message)

    def stage(self, name, work):
        if self._on_stage:
            self._on_stage(name)
        return work()

    def advance(self, activity, done, total, detail=""):
        if activity == "train" and self._on_leg:
            self._on_leg(done, total)


class Project:
    """Settings are overrides by dotted key. Runs use threads of this process, unless `workers` is a cluster's."""

    def __init__(self, folder, workers=IN_PROCESS):
        self.folder, self.workers = Path(folder), workers
        self.incoming, self.config_path = self.folder / "incoming", self.folder / "job.toml"
        self.incoming.mkdir(parents=True)
        self.config_path.write_text(CONFIG)
        self.store = open_store(str(self.folder / "job.store"))
        self.said = ""

    def sibling(self, name):
        return Project(self.folder / name, self.workers)

    def deliver(self, name, content):
        path = self.incoming / name
        path.write_text(content if isinstance(content, str) else csv(content))
        return path

    def config(self, settings=None):
        return load_config(self.config_path, settings)

    def ledger(self):
        return Ledger(self.store)

    def train(self, settings=QUICK, fresh=False, progress=None):
        progress = progress or Listener()
        outcome = runs.train(self.config(settings), progress, fresh, self.workers)
        self.said = "\n".join(progress.said)
        return outcome

    def ingest(self, settings=None, replacing=()):
        progress = Listener()
        ingested = runs.ingest(
            self.config(settings), progress, [str(path) for path in replacing], self.workers
        )
        self.said = "\n".join(progress.said)
        return ingested

    def command(self, *words, status=0):
        """The real command in a process of its own. With --json, the result has the parsed value as `json`."""
        done = subprocess.run([*COMMAND, *map(str, words)], cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        done.json = json.loads(done.stdout) if "--json" in words and done.stdout else None
        return done
