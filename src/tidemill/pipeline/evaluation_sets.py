"""Which stored rows a run is scored on, which the gate compares it on, and which a delivery is checked against."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from tidemill.data.features.schema import Schema
from tidemill.data.history.deliveries import Delivery
from tidemill.data.history.rows import CountedRows
from tidemill.data.segments.portions import count_rows
from tidemill.evaluation import gate
from tidemill.evaluation.checks.excerpts import excerpt
from tidemill.evaluation.checks.inspection import EARLIER_DELIVERIES, Inspection
from tidemill.evaluation.scoring import Sample, Scorer, draw
from tidemill.executor import Mapper
from tidemill.pipeline.planning import PlannedRun
from tidemill.pipeline.selection import FEWEST_HELD_OUT, Portions, SplitRows, split_of
from tidemill.versions.ledger import Ledger
from tidemill.versions.snapshot import Snapshot

_MOST_RECENT_ROWS = 10_000


@dataclass(frozen=True)
class EvaluationSets:
    """`holdout` is drawn from all that the candidate learns from, and the next three as the gate names them."""

    holdout: Sample
    new: Sample
    recent: Sample
    older: Sample
    is_unseen: bool
    """Whether no row of `holdout` is trained on."""
    delivered: Sample
    """Rows that the live version has not learned, held out or not."""
    is_released: bool
    """Whether some of them were held, and let in as a real change."""


def evaluation_sets(
    ledger: Ledger, planned: PlannedRun, live: Snapshot | None, seed: int, run: Mapper
) -> EvaluationSets:
    selection, schema = planned.selection, planned.plan.schema
    inherited, learned = ledger.learned(planned.parent), ledger.learned(ledger.live)
    known = [*(each for each in ledger.usable() if each.number in inherited), *planned.deliveries]
    new = [each for each in planned.deliveries if each.rows and each.number not in learned]
    recent, older = map(selection.scored, _recent_and_older(ledger, schema, selection.scored))
    if live and not planned.parent and selection.holds_out:
        # A fresh candidate may hold out other rows than the live version did, which would then know their answers.
        theirs = _as_learned(ledger, live.schema, run)
        recent, older = (_unseen_by_both(each, theirs) for each in (recent, older))
    return EvaluationSets(
        holdout=draw(selection.scored(known), schema, seed),
        new=draw(selection.scored(new), schema, seed),
        recent=draw(recent, schema, seed),
        older=draw(older, schema, seed),
        is_unseen=selection.is_unseen,
        delivered=draw(selection.stored.all(new), schema, seed),
        is_released=any(each.number in ledger.released for each in new),
    )


def rows_to_check(ledger: Ledger, new: Sequence[Delivery]) -> dict[int, Portions]:
    """For each delivery that has any. Corrected rows are no fair sample, so the rows they came with join them."""
    usable = {each.number: each for each in ledger.usable()}
    counted = CountedRows(ledger.store, ledger.history, usable.values())
    return {
        each.number: counted.portions(
            [*(usable[number] for number in each.corrects if number in usable), each]
        )
        for each in new
        if counted.portions([each])
    }


def inspection_of(
    ledger: Ledger, new: Mapping[int, Portions], live: Scorer, run: Mapper
) -> Inspection | None:
    """None if no row that the live version has learned is left to compare with."""
    schema, learned = live.schema, ledger.learned(ledger.live)
    stored = _as_learned(ledger, schema, run)
    history = [rows for each in ledger.usable() if each.number in learned and (rows := stored.all([each]))][
        -EARLIER_DELIVERIES:
    ]
    if not history:
        return None

    def unseen(deliveries: list[Delivery]) -> Portions:
        return stored.held_out(stored.all(deliveries))

    held_out = [rows for each in _recent_and_older(ledger, schema, unseen)[0] if (rows := unseen([each]))]
    return Inspection(
        [excerpt(each, schema) for each in new.values()],
        [excerpt(each, schema, 1 / 2 if each is history[-1] else 1 / 8) for each in history],
        [excerpt(each, schema, 1 / 2 / len(held_out)) for each in held_out],
        live,
    )


def _as_learned(ledger: Ledger, schema: Schema, run: Mapper) -> SplitRows:
    """The rows as the live version, which has this schema, was trained and scored on them."""
    assert ledger.live
    learned = ledger.learned(ledger.live)
    in_force = [each for each in ledger.usable() if each.number in learned]
    return SplitRows(ledger, in_force, split_of(ledger, ledger.live, schema.columns), schema.columns, run)


def _unseen_by_both(portions: Portions, theirs: SplitRows) -> Portions:
    """The gate is better off with rows that one version has seen than with none."""
    unseen = theirs.held_out(portions)
    return unseen if count_rows(unseen) >= FEWEST_HELD_OUT else portions


def _recent_and_older(
    ledger: Ledger, schema: Schema, scored: Callable[[list[Delivery]], Portions]
) -> tuple[list[Delivery], list[Delivery]]:
    """Recent are the files of the latest versions, as far back as it takes to have enough held-out rows.

    What came before a file that was let in as a real change is never recent.
    """
    counts = schema.class_counts
    events = 1 - max(counts) / sum(counts) if counts else 1
    wanted = min(max(gate.RECENT_ROWS, gate.RECENT_EVENTS / max(events, 1e-9)), _MOST_RECENT_ROWS)
    recent: list[Delivery] = []
    older: list[Delivery] = []
    for version in ledger.lineage(ledger.live):
        kept = [ledger.deliveries[each] for each in version.deliveries if each not in ledger.retired]
        (recent if wanted > 0 else older).extend(kept)
        wanted -= count_rows(scored(kept)) if wanted > 0 else 0
        if version.parent and ledger.released.intersection(version.deliveries):
            wanted = 0
    return recent, older
