"""A step's cost by the size of an embedding's table: `python -m benchmarks embeddings`. In processor time."""

import time
from collections.abc import Iterator, Sequence

import numpy as np

import tidemill_kernels
from benchmarks.figures import print_table
from tidemill.config.model import ModelConfig
from tidemill.graph.losses import Loss
from tidemill.graph.objective import Gradient
from tidemill.graph.sums import Sums
from tidemill.models.building import build
from tidemill.models.factories import Codes
from tidemill.nn.optimisers import Optimiser, Update
from tidemill.nn.tracing import weights_of

TABLES = (1_000, 10_000, 100_000, 1_000_000)
NUMBERS, COLUMNS, BATCH, STEPS = 8, 4, 256, 300
MODEL = ModelConfig(layers=[{"embedding": 16}, {"dense": 128}, "relu", {"dense": 128}, "relu"])


def step_seconds(categories: int) -> tuple[float, bool]:
    """Of gathering a batch with evenly drawn codes, its gradient and AdamW; and whether the table is sparse."""
    backend, random = tidemill_kernels.load(), np.random.default_rng(0)
    module, network = build(MODEL, (NUMBERS + COLUMNS,), 2, 0, codes=Codes(COLUMNS, categories))
    count = BATCH * STEPS
    x = np.hstack([random.normal(size=(count, NUMBERS)), random.integers(categories, size=(count, COLUMNS))])
    x, y = backend.upload(x.astype(np.float32)), random.integers(2, size=count, dtype=np.int32)
    sums, weights = Sums(network, BATCH), backend.upload(weights_of(module, network))
    slots, total = [backend.upload(np.zeros_like(weights)) for _ in range(2)], backend.empty((sums.size,))
    gradient = Gradient(network, Loss("cross_entropy"), backend, weights, sums)
    update = Update(Optimiser("adamw", weight_decay=0.01), backend, sums, weights, slots, total)
    times = []
    with backend.session():
        for step, rows in enumerate(np.arange(count, dtype=np.int32).reshape(STEPS, BATCH)):
            started = time.thread_time()
            gradient(x, y, rows, step, total)
            update(BATCH, 0.001, step)
            times.append(time.thread_time() - started)
    return float(np.median(times)), bool(sums.tables)


def _rows() -> Iterator[Sequence[object]]:
    first = None
    for categories in TABLES:
        seconds, is_sparse = step_seconds(categories)
        first = first or seconds
        yield (
            f"{categories:,}",
            "sparse" if is_sparse else "dense",
            f"{1e6 * seconds:.0f}",
            f"{seconds / first:.2f}",
        )


def report() -> None:
    print_table("A step with an embedding", ("Rows", "Table", "µs", "Over the smallest"), _rows())
