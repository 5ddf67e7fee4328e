"""Runs on six hosts under faults at random moments, each of which must end in the undisturbed weights.

A fault is brief, or else lasts until the run has gone on without its victim. The next may come while it lasts. The
waits after which a worker or a link is given up are shortened, or the soak would take hours.
"""

import os
import random
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from benchmarks.figures import print_table
from tests.cluster.faults import wait_until
from tests.cluster.hosts import Hosts
from tests.project import Listener, Project, blobs
from tidemill.cluster.dask import membership
from tidemill.cluster.transport import sockets
from tidemill.errors import PassingError
from tidemill.training import loop

HOSTS, LEGS = 6, 30
# Two pieces of weights, so that the exchange has its second thread. Some workers have two shards, and some one.
JOB = {"model.hidden": [260, 260], "training.epochs": 4, "training.batch_size": 60, "training.shards": 8}
JOB |= {"cluster.kernels": "reference"}
ODDS = {"Killed": 4, "Frozen": 3, "Cut off from all": 2, "Cut off from the other workers": 1}
BRIEF_SECONDS = 2


def impatient() -> None:
    membership.FROZEN_SECONDS, membership._AVOID_SECONDS = 3, 15
    sockets._PROBE_SECONDS, sockets._PROBES, sockets._CALL_SECONDS, sockets._CALLING_SECONDS = 1, 2, 1, 2


class Saboteur:
    def __init__(self, hosts: Hosts, faults: int, seed: int) -> None:
        self._hosts, self._random, self.left = hosts, random.Random(seed), faults
        self.done: Counter[tuple[str, bool]] = Counter()
        self._timer, self._lock = threading.Timer(0, int), threading.Lock()
        # By host: what ends its fault, and the count of legs at which that is due.
        self._remedies: dict[int, tuple[Callable[[], object], int]] = {}
        self._legs, self._leg_ended, self._leg_seconds = 0, time.monotonic(), 1.0

    def after_leg(self, step: int, steps: int) -> None:
        earlier, self._leg_ended, self._legs = self._leg_ended, time.monotonic(), self._legs + 1
        self._leg_seconds = min(self._leg_ended - earlier, 1.2 * self._leg_seconds)
        self._mend(lambda _, due: due <= self._legs)
        is_early = step < 0.9 * steps
        if self.left and is_early and not self._timer.is_alive():
            self._timer = threading.Timer(self._random.uniform(0, 1.2 * self._leg_seconds), self._strike)
            self._timer.start()

    def after_run(self) -> None:
        self._timer.cancel()
        wait_until(self._is_whole, 600)

    def _is_whole(self) -> bool:
        self._mend(lambda *_: True)
        return len(self._hosts.cluster.scheduler.running) == HOSTS

    def _strike(self) -> None:
        with self._lock:
            self._replace_the_dead()
            victim = self._random.choice(sorted(self._hosts.hosts.keys() - self._remedies.keys()))
            (kind,) = self._random.choices(list(ODDS), list(ODDS.values()))
            # The leg that is running may end without having noticed.
            self._remedies[victim] = fault = self._harm(victim, kind), self._legs + 2
            is_brief = self._random.random() < 0.3
            self.done[kind, is_brief] += 1
            self.left -= 1
        if is_brief:
            mending = [lambda number, _: self._remedies[number] is fault]
            threading.Timer(self._random.uniform(0, BRIEF_SECONDS), self._mend, mending).start()

    def _harm(self, victim: int, kind: str) -> Callable[[], object]:
        hosts, process = self._hosts, self._hosts.processes[victim]
        if kind == "Killed":
            process.kill()
            return lambda: hosts.start(victim)
        if kind == "Frozen":
            os.kill(process.pid, signal.SIGSTOP)
            return lambda: process.is_alive() and os.kill(process.pid, signal.SIGCONT)
        if kind == "Cut off from all":
            hosts.run(victim, "ip link set eth0 down")
            return lambda: hosts.run(victim, "ip link set eth0 up")
        for each in hosts.hosts.values():
            hosts.run(victim, f"ip neighbour replace {each['host']} lladdr 02:00:00:00:00:00 dev eth0")
        return lambda: hosts.run(victim, "ip neighbour flush dev eth0 nud permanent")

    def _mend(self, is_due: Callable[[int, int], bool]) -> None:
        with self._lock:
            for number in [number for number, (_, due) in self._remedies.items() if is_due(number, due)]:
                self._remedies.pop(number)[0]()
            self._replace_the_dead()

    def _replace_the_dead(self) -> None:
        """A worker that has lost its scheduler for long closes itself."""
        for number in self._hosts.hosts.keys() - self._remedies.keys():
            if not self._hosts.processes[number].is_alive():
                self._hosts.start(number)


def report(folder: Path, faults: int, seed: int) -> None:
    def project(name: str) -> Project:
        (made := Project(folder / name)).deliver("a.csv", blobs(1000, 0))
        return made

    expected = project("alone").train(JOB | {"cluster.workers": 1}).weights_sha256
    loop._FEWEST_LEGS, counts = LEGS, Counter()
    impatient()
    with Hosts(HOSTS, folder, impatient) as hosts:
        saboteur = Saboteur(hosts, faults, seed)
        while saboteur.left:
            counts["Runs"] += 1
            job, outcome = project(f"run {counts['Runs']}"), None
            while not outcome:
                try:
                    outcome = job.train(
                        JOB | {"cluster.address": hosts.address}, progress=Listener(saboteur.after_leg)
                    )
                except PassingError as error:
                    print(f"Run {counts['Runs']} stopped, and is resumed: {error}", flush=True)
                    counts["Resumed"] += 1
                saboteur.after_run()
            counts["With the undisturbed weights"] += outcome.weights_sha256 == expected
            counts["Recoveries"] += outcome.recoveries
            print(f"{saboteur.left} faults to go: {dict(counts)}", flush=True)
    rows = [(kind, saboteur.done[kind, True], saboteur.done[kind, False]) for kind in ODDS]
    print_table("Faults", ("A worker is", "Briefly", "Until the run has gone on"), rows)
    names = "Runs", "With the undisturbed weights", "Recoveries", "Resumed"
    print_table("Outcome", names, [[counts[name] for name in names]])
    if counts["With the undisturbed weights"] != counts["Runs"]:
        raise SystemExit("Some runs ended in other weights.")
