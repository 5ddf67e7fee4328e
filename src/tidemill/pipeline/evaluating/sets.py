"""Which stored rows a run is scored on, which the gate compares it on, and which a delivery is checked against."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import groupby, islice

from tidemill.data.features.schema import Schema
from tidemill.data.history.deliveries import Delivery
from tidemill.data.history.rows import CountedRows
from tidemill.data.segments.portions import count_rows
from tidemill.evaluation import gate
from tidemill.evaluation.checks.excerpts import excerpt
from tidemill.evaluation.checks.inspection import EARLIER_DELIVERIES, Inspection
from tidemill.evaluation.copies import share_of_copies
from tidemill.evaluation.scoring import Sample, Scorer, affordable_rows, draw, read_picks
from tidemill.executor import Mapper
from tidemill.pipeline.planning import PlannedRun
from tidemill.pipeline.selection import FEWEST_HELD_OUT, Portions, SplitRows, split_of
from tidemill.versions.ledger import Ledger, Version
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
    watched: Sample
    """The holdout as it is checked during training: of a costly net only some, unless the checks stop the run."""


def evaluation_sets(
    ledger: Ledger, planned: PlannedRun, live: Snapshot | None, seed: int, run: Mapper
) -> EvaluationSets:
    selection, schema = planned.selection, planned.plan.schema
    inherited, learned = ledger.learned(planned.parent), ledger.learned(ledger.live)
    known = [*(each for each in ledger.usable() if each.number in inherited), *planned.deliveries]
    new = [each for each in planned.deliveries if each.rows and each.number not in learned]
    # What is left of a corrected delivery is a fair sample only together with its corrections.
    corrected = {number for each in new for number in each.corrects}
    revised = [each for each in ledger.usable() if each.number in corrected & learned]
    recent, older = map(
        selection.scored, _recent_and_older(ledger, ledger.live, schema, selection.scored, corrected)
    )
    if ledger.live and live and not planned.parent and selection.holds_out:
        # A fresh candidate may hold out other rows than the live version did, which would then know their answers.
        theirs = _as_learned(ledger, ledger.live, live.schema, run)
        recent, older = (_unseen_by_both(each, theirs) for each in (recent, older))
    held_out, plan = selection.scored(known), planned.plan
    holdout = draw(held_out, schema, seed)
    return EvaluationSets(
        holdout=holdout,
        watched=draw(held_out, schema, seed, affordable_rows(plan.network))
        if plan.schedule.steps
        else _with_copies(holdout, planned, seed),
        new=draw(selection.scored([*new, *revised]), schema, seed),
        recent=draw(recent, schema, seed),
        older=draw(older, schema, seed),
        is_unseen=selection.is_unseen,
        delivered=draw(selection.stored.all(new), schema, seed),
        is_released=any(each.number in ledger.released for each in new),
    )


def _with_copies(holdout: Sample, planned: PlannedRun, seed: int) -> Sample:
    """The rows that stop a run: the holdout, and training rows in place of future copies of them."""
    selection, plan = planned.selection, planned.plan
    if not (selection.holds_out and selection.has_repeats):
        return holdout
    first = read_picks(plan.store, plan.schema, holdout[0])
    share = share_of_copies(first)
    count = round(len(first.y) * len(holdout) * share / (1 - share))
    copies = (
        [pick for task in draw(selection.trained, plan.schema, seed, count) for pick in task] if count else []
    )
    return [*holdout[:-1], holdout[-1] + copies]


def rows_to_check(ledger: Ledger, new: Sequence[Delivery]) -> list[tuple[Delivery, Portions]]:
    """Corrected rows are no fair sample, so the rows they came with join them.

    Those would hide a fault in the rows that a file adds, so where these are most of it, it is checked alone too.
    """
    usable = {each.number: each for each in ledger.usable()}
    counted = CountedRows(ledger.store, ledger.history, usable.values())
    found = []
    for delivery in new:
        corrected = [usable[number] for number in delivery.corrects if number in usable]
        own, others = counted.portions([delivery]), counted.portions(corrected)
        if (
            own
            and others
            and count_rows(own) > 2 * (sum(each.rows for each in corrected) - count_rows(others))
        ):
            found.append((delivery, own))
        if own:
            found.append((delivery, others + own))
    return found


def inspection_of(
    ledger: Ledger, new: Sequence[Portions], version: Version, scorer: Scorer, run: Mapper
) -> Inspection | None:
    """Against the rows that this version has learned. None if none of them is left."""
    schema, learned = scorer.schema, ledger.learned(version.number)
    stored = _as_learned(ledger, version.number, schema, run)
    kept = (stored.all([each]) for each in reversed(ledger.usable()) if each.number in learned)
    history = [*islice(filter(None, kept), EARLIER_DELIVERIES)][::-1]
    if not history:
        return None

    def unseen(deliveries: list[Delivery]) -> Portions:
        return stored.held_out(stored.all(deliveries))

    recent = _recent_and_older(ledger, version.number, schema, unseen)[0]
    has_holdout = version.details["metrics"]["on"] == "holdout"
    held_out = [rows for each in recent if has_holdout and (rows := unseen([each]))]
    return Inspection(
        [excerpt(each, schema) for each in new],
        [excerpt(each, schema, 1 / 2 if each is history[-1] else 1 / 8) for each in history],
        [excerpt(each, schema, 1 / 2 / len(held_out)) for each in held_out],
        scorer,
    )


def _as_learned(ledger: Ledger, version: int, schema: Schema, run: Mapper) -> SplitRows:
    """The rows as a version, which has this schema, was trained and scored on them."""
    learned = ledger.learned(version)
    in_force = [each for each in ledger.usable() if each.number in learned]
    return SplitRows(ledger, in_force, split_of(ledger, version, schema.columns), schema.columns, run)


def _unseen_by_both(portions: Portions, theirs: SplitRows) -> Portions:
    """The gate is better off with rows that one version has seen than with none."""
    unseen = theirs.held_out(portions)
    return unseen if count_rows(unseen) >= FEWEST_HELD_OUT else portions


def _recent_and_older(
    ledger: Ledger,
    live: int | None,
    schema: Schema,
    scored: Callable[[list[Delivery]], Portions],
    without: Collection[int] = (),
) -> tuple[list[Delivery], list[Delivery]]:
    """Recent are the files of the latest versions, as far back as it takes to have enough held-out rows.

    What came before a file that was let in as a real change is never recent.
    """
    counts = schema.class_counts
    events = 1 - max(counts) / sum(counts) if counts else 1
    wanted = min(max(gate.RECENT_ROWS, gate.RECENT_EVENTS / max(events, 1e-9)), _MOST_RECENT_ROWS)
    recent: list[Delivery] = []
    older: list[Delivery] = []
    # By the version that first had them, since one that was trained afresh has them all.
    first = {
        each: number for number in reversed(ledger.versions) for each in ledger.versions[number].deliveries
    }
    learned = sorted(ledger.learned(live) & first.keys(), key=first.__getitem__, reverse=True)
    for version, group in groupby(learned, first.__getitem__):
        numbers = sorted(group)
        kept = [
            ledger.deliveries[each] for each in numbers if each not in ledger.retired and each not in without
        ]
        (recent if wanted > 0 else older).extend(kept)
        wanted -= count_rows(scored(kept)) if wanted > 0 else 0
        if version > 1 and ledger.released.intersection(numbers):
            wanted = 0
    return recent, older
