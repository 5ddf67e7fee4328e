"""A model's outputs on a bounded, seeded sample of stored rows, computed by the workers."""

import pickle
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial

import numpy as np

from tidemill.data.features.encoding import Samples, SegmentReader
from tidemill.data.features.schema import Schema
from tidemill.data.sampling.chunks import Chunks, Pick
from tidemill.data.segments.portions import Portion
from tidemill.engine import Engine
from tidemill.evaluation.metrics import Scored
from tidemill.executor import Mapper
from tidemill.graph.network import Network
from tidemill.graph.objective import Forward
from tidemill.store.objects import Store
from tidemill.versions.snapshot import Floats

_MOST_ROWS = 20_000
_MOST_OUTPUTS = 4_000_000
# A task's size follows the data alone, so that no score depends on the workers.
_TASK_VALUES = 2_000_000
_TASKS_KEPT = 4
_NETS_KEPT, _MOST_KEPT_WEIGHTS = 4, 2_000_000

Sample = list[list[Pick]]
"""The rows to score, task by task."""


def draw(portions: Sequence[Portion], schema: Schema, seed: int) -> Sample:
    chunks = Chunks(portions)
    most = min(_MOST_ROWS, max(_MOST_OUTPUTS // schema.outputs, 1))
    pieces = chunks.sample(np.arange(len(chunks.rows)), most, np.random.default_rng(seed))
    step, sample = max(_TASK_VALUES // schema.features, 1), []
    for start in range(0, pieces.rows, step):
        task = pieces.cut(start, min(start + step, pieces.rows))
        sample.append([chunks.locate(*piece) for piece in task])
    return sample


@dataclass(frozen=True)
class Scorer:
    store: Store
    schema: Schema
    network: Network
    weights: Floats
    engine: Engine

    def score(self, sample: Sample, run: Mapper) -> Scored:
        return Scored.joined(
            [Scored(self.schema, *each) for each in run("evaluate", partial(_score, self), sample)]
        )

    def outputs(self, x: Floats) -> Floats:
        backend = self.engine.backend()
        with backend.session():
            if self.network.size > _MOST_KEPT_WEIGHTS:
                weights = self.weights if backend.device == "cpu" else backend.upload(self.weights)
                return Forward(self.network, backend, weights)(x)
            forward = _forward(self.network, self.engine, threading.get_ident())
            backend.fill(forward.weights, self.weights)
            return forward(x)


# Compiling a small net takes longer than scoring with it. A large one's copy isn't worth keeping.
@lru_cache(maxsize=_NETS_KEPT)
def _forward(network: Network, engine: Engine, thread: int) -> Forward:
    backend = engine.backend()
    return Forward(network, backend, backend.empty((network.size,), np.float32))


def _score(scorer: Scorer, picks: list[Pick]) -> tuple[Floats, Floats, Floats | None]:
    x, y, weights = _rows(pickle.dumps((scorer.store, scorer.schema, picks)))
    return scorer.outputs(x), y, weights


# A run scores its holdout many times, and that may lie in hundreds of small segments.
@lru_cache(maxsize=_TASKS_KEPT)
def _rows(request: bytes) -> Samples:
    store, schema, picks = pickle.loads(request)
    # Training cuts outliers among the targets off, but a score must not.
    schema = replace(schema, target_scales=tuple(each._replace(limit=1e15) for each in schema.target_scales))
    reader = cache(lambda segment: SegmentReader(store, segment, schema))
    x, y, weights = zip(*(reader(segment).read(chunk, rows) for segment, chunk, rows in picks), strict=True)
    return Samples(
        np.concatenate(x), np.concatenate(y), None if weights[0] is None else np.concatenate(weights)
    )
