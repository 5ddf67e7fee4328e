"""Other libraries' trainers, each timed at its best in a process of its own on given cores.

All hold the data in memory, reshuffle it every epoch and take the same momentum step, and all but scikit-learn
start from the same weights. Imports, compilation and a warm-up are not timed. Give them whole batches of rows.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.workloads import Workload

TRAINERS = {
    "PyTorch": "benchmarks.peers.with_torch:eager",
    "torch.compile": "benchmarks.peers.with_torch:compiled",
    "PyTorch DDP": "benchmarks.peers.with_torch:distributed",
    "JAX": "benchmarks.peers.with_jax:stepwise",
    "JAX scan": "benchmarks.peers.with_jax:scanned",
    "scikit-learn": "benchmarks.peers.with_sklearn:perceptron",
}
WARM_UP_STEPS = 3


@dataclass(frozen=True)
class Job:
    """What a trainer is given. `x` holds flat float32 rows and `y` int32 labels."""

    workload: Workload
    x: np.ndarray
    y: np.ndarray
    epochs: int
    cores: list[int]

    def batches(self) -> np.ndarray:
        """Row numbers (epochs, steps, batch size), the same for every trainer."""
        rng, size = np.random.default_rng(0), self.workload.batch_size
        orders = [rng.permutation(len(self.x))[: len(self.x) // size * size] for _ in range(self.epochs)]
        return np.array(orders, np.int32).reshape(self.epochs, -1, size)


@dataclass(frozen=True)
class Result:
    """`loss` is the mean over all rows after training.

    `samples_per_cpu_second` counts the time that one process computed, so on one core it is what
    `samples_per_second` would be with the machine to itself.
    """

    samples_per_second: float
    samples_per_cpu_second: float
    loss: float


def measure(samples: int, train: Callable[[], object], loss: Callable[[], float]) -> Result:
    """Time `train`, which goes through `samples` rows."""
    wall, cpu = time.perf_counter(), time.process_time()
    train()
    return Result(samples / (time.perf_counter() - wall), samples / (time.process_time() - cpu), loss())


def peers_for(workload: Workload, cores: int = 1) -> list[str]:
    """The peers that can train this workload on this many cores."""
    unable = {"PyTorch DDP": cores < 2, "scikit-learn": "hidden" not in workload.model}
    return [name for name in TRAINERS if not unable.get(name)]


def run(peer: str, workload: Workload, data: Path, epochs: int, cores: Collection[int]) -> Result:
    """Train on `data`, an npz file of `x` and `y`. `peer` is a key of `TRAINERS`, or "module:function".

    A peer gets one thread for each core; DDP gets one process for each.
    """
    threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(len(cores)))
    environment = os.environ | threads | {"JAX_PLATFORMS": "cpu"}
    # A machine may tie OpenBLAS to older instructions than it has, which would slow a peer but not us.
    environment.pop("OPENBLAS_CORETYPE", None)
    arguments = [TRAINERS.get(peer, peer), workload.name, data.resolve(), epochs, *cores]
    finished = subprocess.run(
        [sys.executable, "-m", "benchmarks.peers", *map(str, arguments)],
        cwd=Path(__file__).parents[2],
        env=environment,
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
        stdout=subprocess.PIPE,
        check=True,
    )
    return Result(**json.loads(finished.stdout.splitlines()[-1]))
