"""Whether the speed holds: late in a long run, and on far more data than the workers keep in memory."""

import math
import time
from collections.abc import Sequence
from statistics import median

import numpy as np

from benchmarks.figures import against, print_table, with_spread
from benchmarks.project import TWO_CORES, project_for
from benchmarks.workloads import Workload
from tidemill.training.plan import Leg
from tidemill.training.trainer import Trainer

# At a momentum of 0.9, a velocity that gets no gradient is denormal after about 800 steps.
LONG_RUN_STEPS = 1200
COMPARED_EPOCHS = 3
# What the two shuffle buffers of one shard take in any case.
CACHE_MB = 32
STREAMED_AIM = dict.fromkeys("ACD", 0.8)


def _epochs(workload: Workload, steps: int) -> Sequence[object]:
    """A worker's own trainer, here in this process so that each leg can be exactly one epoch."""
    epochs = max(math.ceil(steps / workload.batches), 1) + 2 * COMPARED_EPOCHS
    with project_for(workload) as project:
        planned = project.planned({"training.epochs": epochs, "training.shards": 1})
        trainer, state, rates = Trainer(planned.plan, range(1)), planned.start, []
        trainer.load(state)
        for _ in range(epochs):
            started = time.perf_counter()
            trainer.advance(leg := Leg(state.step, state.step + planned.plan.sampling.steps_per_epoch))
            state = trainer.state(leg.stop)
            rates.append(planned.plan.sampling.rows / (time.perf_counter() - started))
    early, late = rates[1 : 1 + COMPARED_EPOCHS], rates[-COMPARED_EPOCHS:]
    still = f"{np.mean(state.slots['velocity'] == 0):.1%}"
    return (
        workload.name,
        f"{state.step:,}",
        still,
        with_spread(early),
        with_spread(late),
        f"{median(late) / median(early):.2f}",
    )


def long_runs(workloads: Sequence[Workload], steps: int = LONG_RUN_STEPS) -> None:
    header = ("Workload", "Steps", "Velocities that died away", "Epochs 2 to 4", "The last three", "Ratio")
    print_table("Samples a second in a long run", header, (_epochs(each, steps) for each in workloads))


def _streamed(workload: Workload, repeats: int, seconds: float, cache_mb: int) -> Sequence[object]:
    """The cached run takes as many steps, over a tenth of the rows."""
    rows = cache_mb * 2**20 // (4 * workload.features + 4)
    settings = {"cluster.cache_mb": cache_mb, "training.shards": min(workload.default_shards(), 2)}
    cached, streamed, epochs = [], [], 1
    with project_for(workload, rows) as small, project_for(workload, 10 * rows) as large:
        while len(streamed) < repeats:
            run = large.train(TWO_CORES, settings | {"training.epochs": epochs})
            if run.outcome["train_seconds"] < seconds / 2:
                epochs = math.ceil(epochs * seconds / run.outcome["train_seconds"])
                continue
            streamed.append(run.rate)
            cached.append(small.train(TWO_CORES, settings | {"training.epochs": 10 * epochs}).rate)
            # One long run says as much as several short ones.
            if run.outcome["train_seconds"] * len(streamed) > seconds * repeats:
                break
    read = sum(run.outcome["rows_read"].values()) / run.samples
    ratio = against(median(streamed) / median(cached), STREAMED_AIM.get(workload.name))
    return (
        workload.name,
        run.outcome["workers"],
        f"{read:.2f}",
        with_spread(cached),
        with_spread(streamed),
        ratio,
    )


def streaming(workloads: Sequence[Workload], repeats: int, seconds: float, cache_mb: int = CACHE_MB) -> None:
    print_table(
        f"Samples a second on two cores, with a cache of {cache_mb} MB",
        (
            "Workload",
            "Workers",
            "Rows read for each one trained on",
            "Cached",
            "Ten times the cache",
            "Ratio",
        ),
        (_streamed(each, repeats, seconds, cache_mb) for each in workloads),
    )
