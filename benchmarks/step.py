"""Our bare training step beside the peers' on one core: `python -m benchmarks.step [WORKLOAD ...]`.

Only gathering a batch, its gradient and the update are timed, so this shows what the kernels can do. Times
are processor time, and each is the median of several runs in turn, with half their range.
"""

import argparse
import os
import statistics
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np

import tidemill_kernels
from benchmarks import peers
from benchmarks.peers import WARM_UP_STEPS, Job, Result
from benchmarks.workloads import MOMENTUM, WORKLOADS, Workload
from tidemill import nn
from tidemill.config.model import ModelConfig
from tidemill.graph.objective import Gradient, Loss
from tidemill.nn.optimisers import Optimiser

OURS = {"Tidemill": "benchmarks.step:whole", "Tidemill, 4 shards": "benchmarks.step:quartered"}
RUN_FLOPS = 3e10
ARENA_FLOATS = 1 << 22


def _train(job: Job, shards: int) -> Result:
    workload, backend = job.workload, tidemill_kernels.load()
    module = ModelConfig(**workload.model).build(workload.input_shape, workload.classes, seed=0)
    network, optimiser = nn.trace(module, workload.input_shape), Optimiser("momentum", MOMENTUM)
    start = network.pack(workload.initial_weights())
    x, y, weights, velocity = map(backend.upload, (job.x, job.y, start, np.zeros_like(start)))
    gradient = Gradient(network, Loss("cross_entropy"), backend, weights)
    total, *others = outs = [backend.empty((network.size + 1,)) for _ in range(shards)]
    batches = [np.array_split(rows, shards) for epoch in job.batches() for rows in epoch]
    update = partial(optimiser.update, backend, network, weights, (velocity,), total, workload.batch_size)

    def train(batches: list[list[np.ndarray]]) -> None:
        for step, batch in enumerate(batches):
            for rows, out in zip(batch, outs, strict=True):
                gradient(x, y, rows, step, out)
            for other in others:
                backend.add(total, other, total)
            update(workload.learning_rate, step)

    def loss() -> float:
        gradient(x, y, np.arange(len(x), dtype=np.int32), 0, total)
        return float(total[-1]) / len(x)

    with backend.session():
        train(batches[:WARM_UP_STEPS])
        weights[...], velocity[...] = start, 0
        return peers.measure(len(batches) * workload.batch_size, partial(train, batches), loss)


whole, quartered = partial(_train, shards=1), partial(_train, shards=4)


def sgemm_flops(size: int = 1024) -> float:
    """The best rate of a large float32 product on one thread, from NumPy's BLAS or from our own kernel."""
    backend = tidemill_kernels.load()
    a, b, out = (backend.upload(np.ones((size, size), np.float32)) for _ in range(3))
    with backend.session():
        calls = partial(np.matmul, a, b, out=out), backend.matmul(a, b, out)
        return 2 * size**3 / min(min(timeit.repeat(call, number=1, repeat=20)) for call in calls)


def compare(workload: Workload, trainers: list[str], repeats: int, sgemm: float) -> None:
    """Print a row of the table for each trainer."""
    steps = max(10, round(RUN_FLOPS / workload.flops_per_row / workload.batch_size))
    epoch = min(steps, 100, ARENA_FLOATS // workload.features // workload.batch_size)
    x, y = workload.samples(epoch * workload.batch_size)
    core = [max(os.sched_getaffinity(0))]
    runs: dict[str, list[Result]] = {name: [] for name in trainers}
    with tempfile.TemporaryDirectory() as folder:
        np.savez(data := Path(folder) / "samples.npz", x=x, y=y)
        for name in trainers * repeats:
            runs[name].append(peers.run(OURS.get(name, name), workload, data, min(steps // epoch, 10), core))

    rates = {name: [run.samples_per_cpu_second for run in results] for name, results in runs.items()}
    fastest_peer = max(statistics.median(rates[name]) for name in trainers if name not in OURS)
    for name in trainers:
        rate = statistics.median(rates[name])
        spread, flops = np.ptp(rates[name]) / 2 / rate, rate * workload.flops_per_row
        print(
            f"| {workload.name} | {name} | {1e6 * workload.batch_size / rate:,.0f} ± {spread:.0%} "
            f"| {rate / fastest_peer:.2f} | {flops / 1e9:.0f} | {flops / sgemm:.0%} | {runs[name][0].loss:.4f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--peers", nargs="+", choices=peers.TRAINERS, default=list(peers.TRAINERS))
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()

    sgemm = sgemm_flops()
    print(f"{tidemill_kernels.load().description}; a large sgemm reaches {sgemm / 1e9:.0f} GFLOP/s.")
    print("GFLOP/s counts dense products, so a trainer that skips zeros can pass 100%.\n")
    print("| Workload | Trainer | µs per step | Over the fastest peer | GFLOP/s | Of sgemm | Loss |")
    print("|---|---|---|---|---|---|---|")
    for workload in (WORKLOADS[name] for name in arguments.workloads):
        rivals = [name for name in peers.peers_for(workload) if name in arguments.peers]
        compare(workload, [*OURS, *rivals], arguments.repeats, sgemm)


if __name__ == "__main__":
    main()
