"""Faults that fire inside a real worker at a chosen step or task, and leave proof that they did."""

import json
import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from distributed import get_worker

from tidemill.cluster.dask import tasks
from tidemill.evaluation.scoring import SharedScorer
from tidemill.training.feed import Feed

# 16 epochs of 28 steps. A run has at least four legs, so step 200 is in neither the first nor the last.
JOB = {
    "model.layers": [{"dense": 16}, "relu", {"dropout": 0.1}],
    "training.epochs": 16,
    "training.batch_size": 64,
    "training.shards": 6,
}
ROWS = 2000
MIDDLE = 200
# More than two rounds of local steps, by which replicas may be apart.
_WITNESSED = 20

_batches, _attempt, _outputs = Feed.batches, tasks._attempt, SharedScorer.outputs


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


def resize(cluster, workers):
    """Scale an embedded cluster, and wait until the scheduler has just so many workers running."""
    cluster.scale(workers)
    wait_until(lambda: len(cluster.scheduler.running) == len(cluster.scheduler.workers) == workers)


class Trap:
    """`action` is a signal for the worker itself, or a command that it runs."""

    def __init__(self, folder, action=signal.SIGKILL):
        self.folder, self.action = Path(folder), action
        self.folder.mkdir()

    def at_step(self, step, shard):
        """Run this on every worker. Whichever has the shard fires, once; shard 0 is the coordinator's."""

        def batches(feed, start, stop):
            for at, batch in enumerate(_batches(feed, start, stop), start):
                if step - _WITNESSED <= at < step and not self.fired:
                    (self.folder / f"computing-{quote(get_worker().address, safe='')}").touch()
                if at == step and shard in feed._shards:
                    self._fire(step=at, leg=[start, stop])
                yield batch

        Feed.batches = batches

    def in_check(self, number, is_coordinator, dask_worker):
        """Run this on every worker. One of that role fires, once, as it scores its share of that check."""
        seen = []

        def outputs(scorer, weights, share):
            seen.append(None)
            if len(seen) == number and (share.start == 0) == is_coordinator:
                self._fire(dask_worker, check=number)
            return _outputs(scorer, weights, share)

        SharedScorer.outputs = outputs

    def in_task(self, name, after=0):
        """Run this on every worker. It fires once, in a task of that name, after the worker's first few."""
        seen = []

        def attempt(*call):
            if get_worker().get_current_task()[0].startswith(f"{name}-"):
                seen.append(None)
                if len(seen) > after:
                    self._fire(task=name)
            return _attempt(*call)

        tasks._attempt = attempt

    @property
    def fired(self):
        with suppress(FileNotFoundError, ValueError):
            return json.loads((self.folder / "fired").read_text())

    @property
    def computing(self):
        """How many workers took part in the steps just before."""
        return len(list(self.folder.glob("computing-*")))

    def _fire(self, worker=None, **facts):
        address = (worker or get_worker()).address
        with suppress(FileExistsError):
            with (self.folder / "fired").open("x") as proof:
                json.dump({"worker": address, "process": os.getpid(), **facts}, proof)
            if isinstance(self.action, list):
                subprocess.run(self.action, check=True)
            else:
                os.kill(os.getpid(), self.action)


def disarm():
    Feed.batches, tasks._attempt, SharedScorer.outputs = _batches, _attempt, _outputs
