"""JAX with `jit` and donated buffers: a call for each step, or one `scan` for each epoch."""

from collections.abc import Callable, Iterator
from functools import partial

import jax
import numpy as np
from jax import lax
from jax import numpy as jnp

from benchmarks.peers import WARM_UP_STEPS, Job, Result, measure
from benchmarks.workloads import MOMENTUM, Workload


def stepwise(job: Job) -> Iterator[Result]:
    step = jax.jit(partial(_step, job.workload), donate_argnums=0)
    return _train(job, step, [rows for epoch in job.batches() for rows in epoch], WARM_UP_STEPS)


def scanned(job: Job) -> Iterator[Result]:
    @partial(jax.jit, donate_argnums=0)
    def epoch(state: tuple, x: jax.Array, y: jax.Array, batches: jax.Array) -> tuple:
        return lax.scan(lambda state, rows: (_step(job.workload, state, x, y, rows), None), state, batches)[0]

    return _train(job, epoch, list(job.batches()), 1)


def _initial_state(workload: Workload) -> tuple:
    """The weights in the layouts that XLA is fastest with, channels last, and their velocities."""
    weights, stages = workload.initial_weights(), list(workload.stages())
    for index, stage in enumerate(stages):
        key = f"{index}.weight"
        if stage.kind == "conv":
            weights[key] = weights[key].transpose(2, 3, 1, 0)
        elif stage.kind == "residual":
            weights |= {key: weights[key].T for key in (f"{index}.1.weight", f"{index}.3.weight")}
        elif stage.kind == "dense":
            source = stages[index - 1].inputs if stages[index - 1].kind == "flatten" else stage.inputs
            weights[key] = np.moveaxis(weights[key].reshape(-1, *source), 1, -1).reshape(stage.weight_shape).T
    weights = jax.tree.map(jnp.array, weights)
    return weights, jax.tree.map(jnp.zeros_like, weights)


_gelu = partial(jax.nn.gelu, approximate=False)
_normalised = partial(jax.nn.standardize, epsilon=1e-5)


def _loss(workload: Workload, weights: dict, x: jax.Array, y: jax.Array) -> jax.Array:
    for index, stage in enumerate(workload.stages()):
        weight, bias = weights.get(f"{index}.weight"), weights.get(f"{index}.bias")
        if stage.kind == "dense":
            x = x @ weight + bias
        elif stage.kind == "conv":
            padding, layout = [(stage.padding, stage.padding)] * 2, ("NHWC", "HWIO", "NHWC")
            x = (
                lax.conv_general_dilated(x, weight, (stage.stride,) * 2, padding, dimension_numbers=layout)
                + bias
            )
        elif stage.kind == "max_pool":
            window = (1, stage.size, stage.size, 1)
            x = lax.reduce_window(x, -jnp.inf, lax.max, window, window, "VALID")
        elif stage.kind == "avg_pool":
            window = (1, stage.size, stage.size, 1)
            x = lax.reduce_window(x, 0.0, lax.add, window, window, "VALID") / stage.size**2
        elif stage.kind == "layer_norm":
            x = _normalised(x) * weight + bias
        elif stage.kind == "residual":
            norm, up, down = (
                [weights[f"{index}.{n}.{key}"] for key in ("weight", "bias")] for n in (0, 1, 3)
            )
            x = x + _gelu((_normalised(x) * norm[0] + norm[1]) @ up[0] + up[1]) @ down[0] + down[1]
        elif stage.kind == "gelu":
            x = _gelu(x)
        elif stage.kind == "flatten":
            x = x.reshape(len(x), -1)
        else:
            x = getattr(jax.nn, stage.kind)(x)
    return -jnp.sum(jax.nn.log_softmax(x) * jax.nn.one_hot(y, workload.classes)) / len(y)


def _step(workload: Workload, state: tuple, x: jax.Array, y: jax.Array, rows: jax.Array) -> tuple:
    weights, velocities = state
    gradients = jax.grad(partial(_loss, workload))(weights, x[rows], y[rows])
    velocities = jax.tree.map(lambda v, g: MOMENTUM * v - workload.learning_rate * g, velocities, gradients)
    return jax.tree.map(jnp.add, weights, velocities), velocities


def _train(job: Job, advance: Callable, schedule: list[np.ndarray], warm_up: int) -> Iterator[Result]:
    workload = job.workload
    x, y = jnp.array(np.moveaxis(job.x.reshape(-1, *workload.input_shape), 1, -1)), jnp.array(job.y)
    schedule, mean = jax.device_put(schedule), jax.jit(partial(_loss, workload))

    def train(schedule: list[jax.Array]) -> None:
        nonlocal state
        for rows in schedule:
            state = advance(state, x, y, rows)
        jax.block_until_ready(state)

    def loss() -> float:
        blocks = [slice(start, start + 512) for start in range(0, len(x), 512)]
        return sum(float(mean(state[0], x[block], y[block])) * len(y[block]) for block in blocks) / len(x)

    state = _initial_state(workload)
    train(schedule[:warm_up])
    while True:
        state = jax.block_until_ready(_initial_state(workload))
        yield measure(sum(rows.size for rows in schedule), lambda: train(schedule), loss)
