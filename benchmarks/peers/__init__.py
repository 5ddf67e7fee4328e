"""Other libraries' trainers, each timed at its best in a process of its own on given cores.

All hold the data in memory, reshuffle it every epoch and take the same momentum step, and all but scikit-learn
start from the same weights. Imports, compilation and a warm-up are not timed. Give them whole batches of rows.
A trainer is a generator, which trains from the start again for each result.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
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
    convolves = len(workload.input_shape) > 1
    is_plain = "hidden" in workload.model and workload.model.get("activation") != "gelu"
    # Inside a scan, XLA's convolutions on a CPU are over ten times slower than outside.
    unable = {"PyTorch DDP": cores < 2, "scikit-learn": not is_plain, "JAX scan": convolves}
    return [name for name in TRAINERS if not unable.get(name)]


@contextmanager
def started(
    peer: str, workload: Workload, data: Path, epochs: int, cores: Collection[int]
) -> Iterator[Callable[[], Result]]:
    """A call that trains on `data`, an npz file of `x` and `y`. Between calls the peer's process sleeps.

    `peer` is a key of `TRAINERS`, or "module:function". It gets one thread for each core; DDP one process.
    """
    threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(len(cores)))
    environment = os.environ | threads | {"JAX_PLATFORMS": "cpu", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    # By default glibc hands a step's large tensors back to the system, and faults them in again for the next.
    environment |= dict.fromkeys(("MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"), str(2**30))
    # A machine may tie OpenBLAS to older instructions than it has, which would slow a peer but not us.
    environment.pop("OPENBLAS_CORETYPE", None)
    arguments = [TRAINERS.get(peer, peer), workload.name, data.resolve(), epochs, *cores]

    def train() -> Result:
        print(file=process.stdin, flush=True)
        if not (answer := process.stdout.readline()):
            raise SystemExit(f"{peer} failed on workload {workload.name}.")
        return Result(**json.loads(answer))

    with subprocess.Popen(
        [sys.executable, "-m", "benchmarks.peers", *map(str, arguments)],
        cwd=Path(__file__).parents[2],
        env=environment,
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        yield train
