"""The importance of each column: by how much the loss on held-out rows rises when its values are shuffled."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tidemill.data.sparse import is_sparse, owners, sparse
from tidemill.evaluation.checks.rows import Rows, rescored
from tidemill.evaluation.scoring import Scorer
from tidemill.readers.blocks import Coded

_MOST_RANKED = 15
_MOST_GROUPS, _KEPT_GROUPS = 32, 8
# Of more columns, the few rows that fit in memory would rank little but noise.
_MOST_COLUMNS = 2500
# Each column costs a pass through the net, so a large net or a wide table gets fewer rows.
_MOST_ROWS, _FEWEST_ROWS = 4000, 100
_FLOPS, _VALUES = 2e10, 1e7


def importance(rows: Rows, scorer: Scorer) -> list[tuple[str, float]]:
    """The most important columns, each with the rise as a share of the loss. Images and very wide tables have none.

    A wide table's columns are shuffled in groups, and only the groups that matter most are split further.
    Of sparse rows, only the likeliest columns are tried.
    """
    columns, random = scorer.schema.columns, np.random.default_rng(0)
    candidates = (
        _telling(rows) if scorer.schema.bag else np.array(columns.of_kind("number", "date", "category"))
    )
    if columns.shape or len(candidates) > _MOST_COLUMNS or len(rows) < 2:
        return []
    affordable = min(_FLOPS / scorer.network.flops_per_row, _VALUES / scorer.schema.features)
    count = int(np.clip(affordable / min(len(candidates), 3 * _MOST_GROUPS), _FEWEST_ROWS, _MOST_ROWS))
    rows = rows.take(random.permutation(len(rows))[:count])
    loss = max(float(rows.scored.losses().sum()), 1e-9)
    while True:
        groups = np.array_split(candidates, min(len(candidates), _MOST_GROUPS))
        rises = np.array([_loss_without(group.tolist(), rows, scorer) / loss - 1 for group in groups])
        best = np.argsort(-rises, kind="stable")[:_MOST_RANKED]
        if len(groups) == len(candidates):
            return [(columns.names[candidates[each]], float(f"{rises[each]:.4g}")) for each in best]
        candidates = np.concatenate([groups[each] for each in best[:_KEPT_GROUPS]])


def _telling(rows: Rows) -> NDArray[np.intp]:
    """The columns of sparse rows whose presence goes most with the outputs."""
    present, outputs = rows.batch.numbers != 0, rows.scored.outputs
    together = np.square(present.T @ (outputs - outputs.mean(axis=0))).sum(axis=1)
    best = np.argsort(-together / np.maximum(present.sum(axis=0), 1), kind="stable")[:_MOST_GROUPS]
    return np.take(rows.batch.number_columns, best)


def _loss_without(group: Sequence[int], rows: Rows, scorer: Scorer) -> float:
    """The rows are in random order, so each may simply take its neighbour's values."""
    batch, numbers = rows.batch, rows.batch.numbers.copy()
    places = np.isin(batch.number_columns, group)
    if is_sparse(numbers):
        moved = (owners(numbers) + places[numbers.indices]) % len(batch)
        numbers = sparse((numbers.data, (moved, numbers.indices)), numbers.shape)
    else:
        numbers[:, places] = np.roll(numbers[:, places], 1, axis=0)
    categories = {
        column: Coded(np.roll(coded.codes, 1), coded.values) if column in group else coded
        for column, coded in batch.categories.items()
    }
    shuffled = rescored(rows, replace(batch, numbers=numbers, categories=categories), scorer)
    return float(shuffled.scored.losses().sum())
