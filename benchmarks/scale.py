"""The terms of the cost model in docs/scale.md, and its predictions for two workers beside the measured steps."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median
from unittest.mock import patch

import numpy as np

from benchmarks.figures import print_table
from benchmarks.project import Legs, cluster_of, project_for
from benchmarks.workloads import WORKLOADS, Workload
from tidemill.cluster.transport import shared_memory
from tidemill.engine import Engine
from tidemill.training import loop
from tidemill.training.feed import Feed

RUN_FLOPS = 3e11
TINY_STEPS = 1500
LINKS = {"shared memory": True, "TLS socket": False}


def _allow_shared_memory(allowed: bool) -> None:
    shared_memory._AVAILABLE = allowed


def _steps(workload: Workload) -> Iterator[Sequence[object]]:
    """The exchange is what a second worker adds to a step in which each has a single row."""
    shards, flops = workload.default_shards(), workload.flops_per_row * workload.batch_size * workload.batches
    with (
        project_for(workload) as whole,
        project_for(workload, TINY_STEPS) as tiny,
        cluster_of(1) as (one, _),
        cluster_of(2) as (two, client),
    ):

        def step(project, access, batch: int, shards: int, epochs: int) -> float:
            settings = {"batch_size": batch, "shards": shards, "epochs": epochs, "learning_rate": 1e-4}
            runs = (
                project.train_on(access, {f"training.{k}": v for k, v in settings.items()}) for _ in range(3)
            )
            return median(1e6 * run.train_seconds / run.steps for run in runs)

        real = workload.batch_size, shards, max(round(RUN_FLOPS / flops), 1)
        compute, lone_row = step(whole, one, *real), step(tiny, one, 1, 1, 1)
        weights = sum(each.size for each in workload.initial_weights().values())
        for link, allowed in LINKS.items():
            client.run(_allow_shared_memory, allowed)
            exchange = step(tiny, two, 2, 2, 2) - lone_row
            figures = weights, compute, exchange, compute / 2 + exchange, step(whole, two, *real)
            yield workload.name, link, *(f"{each:,.0f}" for each in figures)


def _leg(workers: int) -> Sequence[object]:
    workload, ends = WORKLOADS["B"], []
    with (
        project_for(workload, 10 * workload.batch_size) as project,
        cluster_of(workers) as (access, _),
        patch.object(loop, "_round_up", lambda *_: 1),
    ):
        legs = Legs(lambda _: ends.append(time.perf_counter()))
        project.train_on(access, {"training.epochs": 10, "training.shards": workers}, legs)
    return workers, f"{1e3 * np.median(np.diff(ends)):.0f}"


def _reading(workload: Workload) -> Sequence[object]:
    with project_for(workload) as project:
        plan = project.planned({"training.shards": 1}).plan
        feed = Feed(replace(plan, engine=Engine(cache_bytes=0)), range(1), plan.engine.backend())
        started = time.perf_counter()
        for _ in feed.batches(0, plan.sampling.steps_per_epoch):
            pass
        rate = feed.rows_read / (time.perf_counter() - started)
    return workload.name, f"{rate:,.0f}", f"{rate * 4 * workload.features / 1e6:,.0f}"


def costs(workloads: Sequence[Workload]) -> None:
    header = ("Workload", "Link", "Weights", "One worker", "Exchange", "Two workers, predicted", "Measured")
    print_table("Microseconds a step", header, (row for each in workloads for row in _steps(each)))
    print_table("A leg of one small step", ("Workers", "Milliseconds"), map(_leg, (1, 2, 4, 8)))
    header = ("Workload", "Rows a second", "Megabytes of float32 a second")
    print_table("Reading, checking, scaling and shuffling, from a folder", header, map(_reading, workloads))
