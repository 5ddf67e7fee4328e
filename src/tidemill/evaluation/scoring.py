"""A model's outputs on a bounded, seeded sample of stored rows, computed by the workers."""

import pickle
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache, partial

import numpy as np

from tidemill.data.features.encoding import Samples, SegmentReader
from tidemill.data.features.schema import Schema
from tidemill.data.sampling.chunks import Chunks, Pick, joined
from tidemill.data.segments.portions import Portion
from tidemill.engine import Engine
from tidemill.evaluation.metrics import Scored
from tidemill.executor import Mapper
from tidemill.graph.network import Network
from tidemill.graph.objective import Forward
from tidemill.store.objects import Store
from tidemill.versions.snapshot import Floats

_MOST_ROWS = 20_000
_ROUGH_FLOPS, _FEWEST_ROUGH_ROWS = 1e11, 1000
_MOST_OUTPUTS = 4_000_000
# A task's size follows the data alone, so that no score depends on the workers.
_TASK_VALUES = 2_000_000
_TASKS_KEPT = 4
_NETS_KEPT, MOST_KEPT_WEIGHTS = 4, 2_000_000
_BLOCK_ROWS = {"cpu": 128, "cuda": 1024}
# Ranks that are threads of one process would else each read the same rows.
_SHARED_READ = threading.Lock()

Sample = list[list[Pick]]
"""The rows to score, task by task."""


def draw(portions: Sequence[Portion], schema: Schema, seed: int, most: int = _MOST_ROWS) -> Sample:
    chunks = Chunks(portions)
    most = min(most, _MOST_ROWS, max(_MOST_OUTPUTS // schema.outputs, 1))
    pieces = chunks.sample(np.arange(len(chunks.rows)), most, np.random.default_rng(seed))
    step, sample = max(_TASK_VALUES // schema.features, 1), []
    for start in range(0, pieces.rows, step):
        task = pieces.cut(start, min(start + step, pieces.rows))
        sample.append([chunks.locate(*piece) for piece in task])
    return sample


def affordable_rows(network: Network) -> int:
    """For a score that needn't be exact, so that a costly net's run is not spent on scoring."""
    return max(int(_ROUGH_FLOPS / network.flops_per_row), _FEWEST_ROUGH_ROWS)


@dataclass(frozen=True)
class Scorer:
    store: Store
    schema: Schema
    network: Network
    weights: Floats
    engine: Engine

    def score(self, sample: Sample, run: Mapper) -> Scored:
        return Scored.joined(
            [Scored(self.schema, *each) for each in run("evaluate", partial(score_picks, self), sample)]
        )

    def check(self, sample: Sample, run: Mapper, weights: Floats) -> tuple[float, float]:
        """The loss and the main score of other weights."""
        return replace(self, weights=weights).score(sample, run).loss_and_score()

    def outputs(self, x: Floats) -> Floats:
        # As predictions are made, whatever the training rounds to.
        engine = replace(self.engine, precision="float32")
        backend = engine.backend()
        with backend.session():
            if self.network.size > MOST_KEPT_WEIGHTS:
                weights = self.weights if backend.device == "cpu" else backend.upload(self.weights)
                return Forward(self.network, backend, weights)(x)
            idle = _idle_forwards(self.network, engine)
            try:
                forward = idle.pop()
            except IndexError:
                forward = Forward(self.network, backend, backend.empty((self.network.size,), np.float32))
            backend.fill(forward.weights, self.weights)
            outputs = forward(x) if self.network.mixes_rows else _in_blocks(forward, x)
            idle.append(forward)
            return outputs


@dataclass(frozen=True)
class SharedScorer:
    """One task's rows, of which each rank of a training computes a share. The result is that of `Scorer.check`."""

    scorer: Scorer
    picks: list[Pick]

    def share(self, own: range, shards: int) -> slice:
        """The rows of these shards. They are whole blocks, so that no output depends on who computes it."""
        rows, scorer = self._rows, self.scorer
        size = rows if scorer.network.mixes_rows else _BLOCK_ROWS[scorer.engine.device]
        blocks = -(-rows // size)
        return slice(*(-(-blocks * edge // shards) * size for edge in (own.start, own.stop)))

    def outputs(self, weights: Floats, share: slice) -> Floats:
        """Room for all rows' outputs, with those of the share filled in."""
        outputs = np.empty((self._rows, self.scorer.network.outputs), np.float32)
        if len(outputs[share]):
            outputs[share] = replace(self.scorer, weights=weights).outputs(self._samples.x[share])
        return outputs

    def loss_and_score(self, outputs: Floats) -> tuple[float, float]:
        _, targets, weights = self._samples
        return Scored(self.scorer.schema, outputs, targets, weights).loss_and_score()

    @cached_property
    def _rows(self) -> int:
        return sum(len(each.rows) for each in self.picks)

    @cached_property
    def _samples(self) -> Samples:
        with _SHARED_READ:
            return read_picks(self.scorer.store, self.scorer.schema, self.picks)


# Compiling a small net takes longer than scoring with it. A large one's copy isn't worth keeping.
@lru_cache(maxsize=_NETS_KEPT)
def _idle_forwards(network: Network, engine: Engine) -> list[Forward]:
    return []


def _in_blocks(forward: Forward, x: Floats) -> Floats:
    """The last block is filled up, since every number of rows would have to be compiled."""
    size = _BLOCK_ROWS[forward.backend.device]
    outputs = np.empty((len(x), forward.network.outputs), np.float32)
    for start in range(0, len(x), size):
        block = x[start : start + size]
        whole = block if len(block) == size else np.resize(block, (size, x.shape[1]))
        outputs[start : start + size] = forward(whole)[: len(block)]
    return outputs


def score_picks(scorer: Scorer, picks: list[Pick]) -> tuple[Floats, Floats, Floats | None]:
    """One task's outputs, targets and rows' weights."""
    x, y, weights = read_picks(scorer.store, scorer.schema, picks)
    return scorer.outputs(x), y, weights


def read_picks(store: Store, schema: Schema, picks: list[Pick]) -> Samples:
    return _rows(pickle.dumps((store, schema, picks)))


# A run scores its holdout many times, and that may lie in hundreds of small segments.
@lru_cache(maxsize=_TASKS_KEPT)
def _rows(request: bytes) -> Samples:
    return read_samples(*pickle.loads(request), clipped=False)


def read_samples(store: Store, schema: Schema, picks: list[Pick], *, clipped: bool = True) -> Samples:
    """Training has outliers among the targets `clipped`, but a score must not."""
    reader = cache(lambda segment: SegmentReader(store, segment, schema, clipped=clipped))
    parts = (reader(segment).read(chunk, rows) for segment, chunk, rows in joined(picks))
    x, y, weights = zip(*parts, strict=True)
    return Samples(
        np.concatenate(x), np.concatenate(y), None if weights[0] is None else np.concatenate(weights)
    )
