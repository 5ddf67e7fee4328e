"""What a lost worker costs, and whether memory stays flat over thousands of legs."""

import os
import signal
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from unittest.mock import patch

import psutil

from benchmarks.figures import against, print_table
from benchmarks.project import Legs, cluster_of, project_for
from benchmarks.workloads import WORKLOADS
from tidemill.training import loop

WORKLOAD = WORKLOADS["B"]
# The signal, the rank of the worker that gets it, and the most seconds aimed at.
FAULTS = {
    "SIGKILL of a follower": (signal.SIGKILL, 1, 5),
    "SIGKILL of the coordinator": (signal.SIGKILL, 0, 5),
    "SIGSTOP of a follower": (signal.SIGSTOP, 1, 30),
}
# The legs have their full length by then.
QUIET_LEGS = 5


class _EnoughError(Exception):
    pass


def _recovery(name: str) -> Sequence[object]:
    number, rank, aim = FAULTS[name]
    fired: list[float] = []
    with project_for(WORKLOAD) as project, cluster_of(2) as (access, client):
        processes = client.run(os.getpid)
        victim = psutil.Process(processes[sorted(processes)[rank]])

        def fire() -> None:
            victim.send_signal(number)
            fired.append(time.perf_counter())

        def after_leg(legs: int) -> None:
            if legs == QUIET_LEGS:
                threading.Timer(0.5, fire).start()
            if fired:
                raise _EnoughError

        with suppress(_EnoughError):
            project.train_on(access, {"training.epochs": 10**6, "training.shards": 2}, Legs(after_leg))
        seconds = time.perf_counter() - fired[0]
        with suppress(psutil.NoSuchProcess):
            victim.resume()
    return name, against(seconds, aim, at_most=True)


def recovery() -> None:
    header = ("Fault, in mid-leg on two workers", "Seconds until that leg has been done again")
    print_table("Recovery", header, map(_recovery, FAULTS))


def memory(legs: int = 2000) -> None:
    """Each leg is one step. The scheduler runs in the driver's process."""
    rows = []
    with project_for(WORKLOAD, 10 * WORKLOAD.batch_size) as project, cluster_of(2) as (access, client):
        processes = [psutil.Process(), *map(psutil.Process, client.run(os.getpid).values())]

        def after_leg(done: int) -> None:
            if done % (legs // 5) == 0:
                rows.append((f"{done:,}", *(f"{each.memory_info().rss / 1e6:.1f}" for each in processes)))

        with patch.object(loop, "_round_up", lambda *_: 1):
            project.train_on(access, {"training.epochs": legs // 10, "training.shards": 2}, Legs(after_leg))
    print_table("Megabytes in a long run", ("Legs", "Driver and scheduler", "Worker", "Worker"), rows)
