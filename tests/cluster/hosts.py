"""Hosts on one switch, each a network namespace, for tests and benchmarks that run in namespaces of their own."""

import asyncio
import ctypes
import logging
import multiprocessing
import os
import re
import subprocess
from collections import Counter
from contextlib import ExitStack

import dask
from distributed import Client, LocalCluster, Worker

from tests.cluster.faults import wait_until
from tidemill.cluster.transport import shared_memory

# Options of `unshare`. With process numbers of its own, nothing that a script has started outlives it.
NAMESPACES = "net", "mount", "pid", "kill-child", "mount-proc"
SWITCH = "10.77.0.254"
_QUIET = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "1h",
    "distributed.worker.http.routes": [],
}


def ip(words, inside=(), program="ip"):
    subprocess.run([*inside, program, *words.split()], check=True)


def make_switch():
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/run"], check=True)
    for words in ("link add switch up type bridge", f"address add {SWITCH}/32 dev switch", "link set lo up"):
        ip(words)


def host(number, routed=False):
    """Its address, and the prefix of a command that runs there."""
    address, inside = f"10.77.0.{number}", ["ip", "netns", "exec", f"host{number}"]
    ip(f"netns add host{number}")
    ip(f"link add port{number} master switch up type veth peer name eth0 netns host{number}")
    for words in (f"address add {address}/24 dev eth0", "link set eth0 up", "link set lo up"):
        ip(words, inside)
    if routed:
        ip(f"route add {address} dev switch")
    return {"host": address, "inside": inside}


class Hosts(ExitStack):
    """A scheduler in this process, and a worker on each host, forked from a server that has done the imports.

    Each worker first calls `prepare`. `processes` and the methods go by the hosts' numbers, from 1.
    """

    def __init__(self, count, folder, prepare=int):
        super().__init__()
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        dask.config.set(_QUIET | {"temporary-directory": str(folder)})
        self._forks, self._options = multiprocessing.get_context("forkserver"), (str(folder), prepare)
        self._forks.set_forkserver_preload(["tidemill.cluster.dask.preload", __name__, "tests.project"])
        make_switch()
        self.hosts, self.processes = {number: host(number, routed=True) for number in range(1, count + 1)}, {}
        self.cluster = self.enter_context(
            LocalCluster(n_workers=0, host=SWITCH, dashboard_address=None, silence_logs=logging.CRITICAL)
        )
        self.callback(lambda: [process.kill() for process in self.processes.values()])
        self.address = self.cluster.scheduler_address
        self.client = self.enter_context(Client(self.address, set_as_default=False))
        for number in self.hosts:
            self.start(number)
        wait_until(lambda: len(self.cluster.scheduler.running) == count)

    def start(self, number):
        arguments = number, self.hosts[number]["host"], self.address, *self._options
        self.processes[number] = self._forks.Process(target=_work, args=arguments, daemon=True)
        self.processes[number].start()

    def run(self, number, words):
        done = subprocess.run(
            [*self.hosts[number]["inside"], *words.split()], check=True, stdout=subprocess.PIPE
        )
        return done.stdout.decode()

    def received(self, number):
        """The kernel's count of the bytes that a host's open connections have brought from each other worker."""
        counts = Counter()
        for connection in self.run(number, "ss --tcp --info --numeric --oneline --no-header").splitlines():
            peer, count = (
                connection.split()[4].partition(":")[0],
                re.search(r"bytes_received:(\d+)", connection),
            )
            if peer != SWITCH and count:
                counts[peer] += int(count[1])
        return counts


def _work(number, address, scheduler, folder, prepare):
    with open(f"/run/netns/host{number}") as namespace:  # noqa: PTH123
        assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
    # These hosts share their memory, as real ones don't.
    shared_memory._AVAILABLE = False
    dask.config.set(_QUIET)
    logging.disable()
    prepare()

    async def work():
        options = {
            "nthreads": 1,
            "memory_limit": 0,
            "local_directory": folder,
            "dashboard_address": f"{address}:0",
        }
        async with Worker(scheduler, host=address, **options) as worker:
            await worker.finished()

    asyncio.run(work())
