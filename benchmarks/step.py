"""Our bare training step on one core, by the number of shards: `python -m benchmarks.step [WORKLOAD ...]`.

Only gathering a batch, its gradient and the update are timed, and in processor time. It is the quick check for
whoever tunes a kernel or the formula for the default number of shards.
"""

import argparse
import time
import timeit
from collections.abc import Callable, Sequence
from functools import partial
from statistics import median

import numpy as np

import tidemill_kernels
from benchmarks.figures import print_table, with_spread
from benchmarks.peers import Job
from benchmarks.workloads import MOMENTUM, WORKLOADS, Workload
from tidemill import nn
from tidemill.graph.losses import Loss
from tidemill.graph.objective import Gradient
from tidemill.nn.optimisers import Optimiser, Update

RUN_FLOPS = 1e10
SHARDS = (1, 2, 4, 8)


def stepper(job: Job, shards: int) -> Callable[[], float]:
    """A call that trains on for some steps, and gives the seconds that each took."""
    workload, backend = job.workload, tidemill_kernels.load()
    network, optimiser = nn.trace(workload.module(), workload.input_shape), Optimiser("momentum", MOMENTUM)
    start = network.pack(workload.initial_weights())
    x, y, weights, velocity = map(backend.upload, (job.x, job.y, start, np.zeros_like(start)))
    gradient = Gradient(network, Loss("cross_entropy"), backend, weights)
    total, part = (backend.empty((network.size + 1,)) for _ in range(2))
    steps = max(5, round(RUN_FLOPS / workload.flops_per_row / workload.batch_size))
    batches = [np.array_split(rows, shards) for rows in job.batches()[0, :steps]]
    update = partial(
        Update(optimiser, backend, gradient.sums, weights, (velocity,), total), workload.batch_size
    )

    def train() -> float:
        with backend.session():
            started = time.thread_time()
            for step, (first, *others) in enumerate(batches):
                gradient(x, y, first, step, total)
                for rows in others:
                    gradient(x, y, rows, step, part)
                    backend.add(total, part, total)
                update(workload.learning_rate, step)
            return (time.thread_time() - started) / len(batches)

    train()
    return train


def sgemm_flops(size: int = 1024) -> float:
    """The best rate of a large float32 product on one thread, from NumPy's BLAS or from our own kernel."""
    backend = tidemill_kernels.load()
    a, b, out = (backend.upload(np.ones((size, size), np.float32)) for _ in range(3))
    with backend.session():
        calls = partial(np.matmul, a, b, out=out), backend.matmul(a, b, out)
        return 2 * size**3 / min(min(timeit.repeat(call, number=1, repeat=20)) for call in calls)


def _row(workload: Workload, repeats: int) -> Sequence[object]:
    job = Job(workload, *workload.samples(), epochs=1, cores=[])
    steppers = [stepper(job, shards) for shards in SHARDS]
    whole, *split = 1e6 * np.transpose([[train() for train in steppers] for _ in range(repeats)])
    flops = workload.flops_per_row * workload.batch_size / median(whole) / 1e3
    costs = (f"{median(times / whole):.2f}" for times in split)
    return workload.name, with_spread(whole), f"{flops:.0f}", *costs, workload.default_shards()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    print(f"{tidemill_kernels.load().description}.")
    costs = (f"Cost of {shards} shards" for shards in SHARDS[1:])
    print_table(
        "The bare step",
        ("Workload", "µs", "GFLOP/s", *costs, "Default shards"),
        (_row(WORKLOADS[name], arguments.repeats) for name in arguments.workloads),
    )


if __name__ == "__main__":
    main()
