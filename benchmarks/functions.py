"""`g.function` against JAX and the trainer, and how long a net takes to compile."""

import os
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle

import numpy as np

import tidemill_kernels
from benchmarks.figures import against, print_table
from benchmarks.peers import Job
from benchmarks.step import stepper
from benchmarks.workloads import MOMENTUM, WORKLOADS, Workload
from tidemill import graph as g
from tidemill import nn
from tidemill.graph.objective import Gradient, Loss


def _parabola() -> tuple[Callable[[], object], Callable[[], object]]:
    """A step of `examples/parabola.py`, in float64: ours, and JAX's with its data already on the device."""
    import jax

    jax.config.update("jax_enable_x64", True)
    rng, points = np.random.default_rng(0), np.linspace(-1, 1, 300)[:, None]
    heights, start = points**2 - 0.5, [rng.normal(0, 0.5, shape) for shape in ((1, 10), (10,), (10, 1), (1,))]

    def cost(relu: Callable, weights: Sequence, x: object, y: object) -> object:
        return ((relu(x @ weights[0] + weights[1]) @ weights[2] + weights[3] - y) ** 2).mean()

    x, y, rate = g.matrix("x", "float64"), g.matrix("y", "float64"), g.scalar("rate", "float64")
    error = cost(g.relu, weights := list(map(g.shared, start)), x, y)
    descent = {weight: weight - rate * g.grad(error, weight) for weight in weights}
    ours = g.function([x, y, rate], error, updates=descent, defaults={rate: 0.1})

    @partial(jax.jit, donate_argnums=0)
    def step(weights: list, x: object, y: object) -> tuple:
        error, slopes = jax.value_and_grad(partial(cost, jax.nn.relu))(weights, x, y)
        return error, [weight - 0.1 * slope for weight, slope in zip(weights, slopes, strict=True)]

    state, data = jax.device_put(start), jax.device_put((points, heights))

    def theirs() -> None:
        error, state[:] = step(state, *data)
        error.block_until_ready()

    return partial(ours, points, heights), theirs


def _training_step(job: Job) -> Callable[[], object]:
    """The trainer's step, written as a function."""
    net, x, y = job.workload.module(), g.matrix("x"), g.vector("y", "int32")
    loss, updates = nn.cross_entropy(net(x), y), {}
    for weight, slope in zip(net.parameters(), g.grad(loss, list(net.parameters())), strict=True):
        velocity = g.shared(np.zeros_like(weight.data))
        updates[velocity] = MOMENTUM * velocity - job.workload.learning_rate * slope
        updates[weight] = weight + updates[velocity]
    train, batches = g.function([x, y], loss, updates=updates), cycle(job.batches()[0])
    return lambda: train(job.x.take(rows := next(batches), 0), job.y.take(rows))


def _best(call: Callable[[], object], number: int) -> float:
    return min(timeit.repeat(call, number=number, repeat=9)) / number


def steps() -> None:
    job = Job(WORKLOADS["A"], *WORKLOADS["A"].samples(), epochs=1, cores=[])
    bare, (ours, theirs) = stepper(job, 1), _parabola()
    pairs = {
        "The parabola's step, over JAX's `jit`": (_best(ours, 2000), _best(theirs, 2000), 2),
        "Workload A's, over the trainer's": (
            _best(_training_step(job), 400),
            min(bare() for _ in range(9)),
            1,
        ),
    }
    rows = (
        (name, f"{1e6 * a:.1f}", f"{1e6 * b:.1f}", against(b / a, aim)) for name, (a, b, aim) in pairs.items()
    )
    print_table("`g.function`", ("Speed of", "Its µs", "The other's µs", "Ratio"), rows)


def _first_gradient(workload: Workload) -> float:
    """Seconds from a traced net to its first gradient, with Numba imported and started, as in a worker."""
    backend, network = tidemill_kernels.load(), nn.trace(workload.module(), workload.input_shape)
    (x, y), rows = workload.samples(workload.batch_size), np.arange(workload.batch_size, dtype=np.int32)
    weights, out = (
        backend.upload(network.pack(workload.initial_weights())),
        backend.empty((network.size + 1,)),
    )
    with backend.session():
        started = time.perf_counter()
        Gradient(network, Loss("cross_entropy"), backend, weights)(x, y, rows, 0, out)
        return time.perf_counter() - started


def compilation(workloads: Sequence[Workload]) -> None:
    def row(workload: Workload) -> Sequence[str]:
        with tempfile.TemporaryDirectory() as cache:
            command, variables = [sys.executable, "-m", __name__, workload.name], {"NUMBA_CACHE_DIR": cache}
            runs = [subprocess.check_output(command, env=os.environ | variables) for _ in range(2)]
        return workload.name, *(
            against(float(run), aim, at_most=True) for run, aim in zip(runs, (10, 0.5), strict=True)
        )

    print_table(
        "Seconds to the first gradient",
        ("Workload", "With an empty cache", "From the cache"),
        map(row, workloads),
    )


if __name__ == "__main__":
    print(_first_gradient(WORKLOADS[sys.argv[1]]))
