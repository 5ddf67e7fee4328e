"""Everything that only a GPU can show: `python -m benchmarks.gpu`, from a checkout.

It runs the GPU tests, runs them again under compute-sanitizer if that is on PATH, and times workloads A to D
beside PyTorch. Every trainer has a process of its own, holds its samples on the device, and takes the same
batches from the same weights. The exit status is 1 if a check fails or a target is missed.
"""

import argparse
import hashlib
import multiprocessing
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import tidemill_kernels
from benchmarks.peers import WARM_UP_STEPS, Job
from benchmarks.workloads import MOMENTUM, WORKLOADS
from tidemill import nn
from tidemill.graph.losses import Loss
from tidemill.graph.objective import Gradient
from tidemill.nn.optimisers import Optimiser, Update

# How many times as fast as PyTorch eager each workload should train. None may be slower than its graphs.
TARGETS = {"A": 5, "B": 5, "C": 2, "D": 1}
SANITIZERS = ("memcheck", "racecheck", "synccheck")
STEPS_PER_EPOCH = 100
ROUNDS = 3
PYTEST = [
    *(sys.executable, "-m", "pytest", "-q", "tests/kernels"),
    *("tests/graph/test_ops_on_gpus.py", "tests/training/test_device_check.py"),
    # These leave out the fixtures and tests that need Dask.
    *("--confcutdir=tests/kernels", "--ignore=tests/kernels/cuda/test_runs.py"),
]


@dataclass(frozen=True)
class Timing:
    """The best round's time for a step; and the last batch's mean loss and the weights after all rounds."""

    microseconds: float
    loss: float
    weights_sha256: str = ""


def job_for(name: str, epochs: int) -> Job:
    workload = WORKLOADS[name]
    return Job(workload, *workload.samples(STEPS_PER_EPOCH * workload.batch_size), epochs, cores=[])


def best_round(step: Callable[[int], object], steps: int, wait: Callable[[], object]) -> float:
    times = []
    for _ in range(ROUNDS):
        wait()
        start = time.perf_counter()
        for index in range(steps):
            step(index)
        wait()
        times.append(time.perf_counter() - start)
    return 1e6 * min(times) / steps


def with_tidemill(job: Job, tf32: bool) -> Timing:
    workload, backend = job.workload, tidemill_kernels.load("cuda", "fused", tf32=tf32)
    network, optimiser = nn.trace(workload.module(), workload.input_shape), Optimiser("momentum", MOMENTUM)
    start = network.pack(workload.initial_weights())
    size, rate = workload.batch_size, workload.learning_rate

    with backend.session():
        x, y, batches = map(backend.upload, (job.x, job.y, job.batches().reshape(-1, size)))
        weights, velocity = backend.upload(start), backend.upload(np.zeros_like(start))
        gradient, out = (
            Gradient(network, Loss("cross_entropy"), backend, weights),
            backend.empty((len(start) + 1,)),
        )

        update = Update(optimiser, backend, gradient.sums, weights, (velocity,), out)

        def step(index: int) -> None:
            gradient(x, y, batches[index], index, out)
            update(size, rate, index)

        for index in range(WARM_UP_STEPS):
            step(index)
        backend.fill(weights, start)
        velocity.fill(0)
        microseconds = best_round(step, len(batches), lambda: backend.download(out[-1:]))
        digest = hashlib.sha256(backend.download(weights)).hexdigest()
        return Timing(microseconds, float(backend.download(out)[-1]) / size, digest)


def with_torch(job: Job, tf32: bool, graphed: bool, channels_last: bool, device: str = "cuda") -> Timing:
    # Imported here to keep it out of Tidemill's processes.
    import torch

    from benchmarks.peers.with_torch import module

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = tf32
    torch.backends.cudnn.benchmark = True
    workload = job.workload
    net = module(workload).to(device)
    x = torch.from_numpy(job.x).reshape(-1, *workload.input_shape).to(device)
    if channels_last:
        net, x = net.to(memory_format=torch.channels_last), x.movedim(1, -1).contiguous()
    y = torch.from_numpy(job.y).long().to(device)
    batches = torch.from_numpy(job.batches()).flatten(0, 1).long().to(device)
    optimiser = torch.optim.SGD(net.parameters(), workload.learning_rate, MOMENTUM, fused=True)
    latest = {}

    def learn(rows: torch.Tensor) -> None:
        optimiser.zero_grad()
        batch = x.index_select(0, rows)
        outputs = net(batch.movedim(-1, 1) if channels_last else batch)
        loss = torch.nn.functional.cross_entropy(outputs, y.index_select(0, rows))
        loss.backward()
        optimiser.step()
        latest["loss"] = loss.detach()

    step = (_recorded if graphed else _warmed)(learn, batches[0].clone())
    # In place, since a graph holds the addresses.
    net.load_state_dict({key: torch.from_numpy(array) for key, array in workload.initial_weights().items()})
    for state in optimiser.state.values():
        state["momentum_buffer"].zero_()
    microseconds = best_round(lambda index: step(batches[index]), len(batches), lambda: latest["loss"].item())
    return Timing(microseconds, latest["loss"].item())


def _warmed(learn: Callable, rows: object) -> Callable:
    for _ in range(WARM_UP_STEPS):
        learn(rows)
    return learn


def _recorded(learn: Callable, fixed_rows: object) -> Callable:
    """The whole step as one CUDA graph. PyTorch asks for the warm-up to be on a side stream."""
    import torch

    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        _warmed(learn, fixed_rows)
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        learn(fixed_rows)

    def replay(rows: torch.Tensor) -> None:
        fixed_rows.copy_(rows)
        graph.replay()

    return replay


def alone(function: Callable, *arguments: object):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def describe(tf32: bool) -> str:
    import torch

    description = tidemill_kernels.load("cuda", "fused", tf32=tf32).description
    if not torch.cuda.is_available():
        raise tidemill_kernels.DeviceError(f"PyTorch {torch.__version__} sees no GPU. Install a CUDA build.")
    return f"{description}; PyTorch {torch.__version__}"


def run_tests() -> dict[str, bool | None]:
    """Whether each run passed, or None if it could not be made."""

    def passes(*command: str) -> bool:
        return subprocess.run(command, cwd=Path(__file__).parents[1], check=False).returncode == 0

    verdicts: dict[str, bool | None] = {"the GPU tests pass": passes(*PYTEST, "-k", "real_gpu")}
    sanitizer = shutil.which("compute-sanitizer")
    for tool in SANITIZERS:
        # Some tests make an API call fail on purpose.
        options = ("--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no")
        verdicts[f"compute-sanitizer's {tool} is clean"] = sanitizer and passes(
            sanitizer, *options, *PYTEST, "-k", "real_gpu and not real_gpu-reference"
        )
    return verdicts


def race(name: str, epochs: int, tf32: bool) -> dict[str, bool]:
    """Print a workload's row of the table. PyTorch gets the faster of its two layouts for images."""
    job = job_for(name, epochs)
    ours, again = (alone(with_tidemill, job, tf32) for _ in range(2))
    layouts = (False, True) if len(job.workload.input_shape) == 3 else (False,)
    eager, graphs = (
        min(
            (alone(with_torch, job, tf32, graphed, last) for last in layouts),
            key=lambda each: each.microseconds,
        )
        for graphed in (False, True)
    )
    over_eager, over_graphs = (peer.microseconds / ours.microseconds for peer in (eager, graphs))
    times = " | ".join(f"{each.microseconds:.0f} ({each.loss:.3f})" for each in (ours, eager, graphs))
    print(f"| {name} | {times} | {over_eager:.2f} | {over_graphs:.2f} |", flush=True)
    return {
        f"{name}: two runs give the same weights": ours.weights_sha256 == again.weights_sha256,
        f"{name}: the loss is finite": bool(np.isfinite(ours.loss)),
        f"{name}: {TARGETS[name]} times as fast as PyTorch eager": over_eager >= TARGETS[name],
        f"{name}: no slower than PyTorch with CUDA graphs": over_graphs >= 1,
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tf32", action="store_true", help="let both libraries use TF32")
    parser.add_argument("--epochs", type=int, default=10, help=f"of {STEPS_PER_EPOCH} steps, in each round")
    parser.add_argument("--no-tests", action="store_true", help="only time the workloads")
    arguments = parser.parse_args()
    try:
        description = alone(describe, arguments.tf32)
    except tidemill_kernels.DeviceError as error:
        print(error, file=sys.stderr)
        return 1

    verdicts = {} if arguments.no_tests else run_tests()
    print(f"\n{description}\n\nMicroseconds a step (and the last loss), then Tidemill's speed-up:\n")
    print(
        f"| Workload | Tidemill | PyTorch eager | PyTorch graphs | Over eager | Over graphs |\n{'|---' * 6}|"
    )
    for name in TARGETS:
        verdicts |= race(name, arguments.epochs, arguments.tf32)
    print()
    for claim, verdict in verdicts.items():
        print(f"{ {True: 'yes', False: 'NO', None: 'not run'}[verdict]:8}{claim}")
    return int(False in verdicts.values())


if __name__ == "__main__":
    sys.exit(main())
