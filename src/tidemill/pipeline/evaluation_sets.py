"""Which stored rows a run is scored on, which the gate compares it on, and which a delivery is checked against."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tidemill.data.columns import Columns
from tidemill.data.features.schema import Schema
from tidemill.data.ingest.deliveries import Delivery, segments_of
from tidemill.data.sampling.chunks import count_rows, portions_of
from tidemill.data.segments.segment import SIDES, Side
from tidemill.evaluation import gate
from tidemill.evaluation.checks.excerpts import Excerpt, excerpt
from tidemill.evaluation.checks.inspection import EARLIER_DELIVERIES, Inspection
from tidemill.evaluation.leakage import hashed_alike, shared_inputs, without_twins
from tidemill.evaluation.scoring import Sample, Scorer, draw, rows_in
from tidemill.executor import Mapper
from tidemill.pipeline.planning import PlannedRun
from tidemill.pipeline.selection import FEWEST_HELD_OUT
from tidemill.progress import Progress
from tidemill.versions.ledger import Ledger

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
    ledger: Ledger, planned: PlannedRun, seed: int, run: Mapper, progress: Progress
) -> EvaluationSets:
    def drawn(deliveries: list[Delivery], sides: Sequence[Side]) -> Sample:
        segments = segments_of(sorted(deliveries, key=lambda each: each.digest))
        return draw(portions_of(segments, *sides), planned.plan.schema, seed)

    inherited = ledger.learned(planned.parent)
    known = [*(each for each in ledger.usable() if each.number in inherited), *planned.deliveries]
    recent, older = _recent_and_older(ledger, planned.plan.schema, planned.held_out)
    learned = ledger.learned(ledger.live)
    new = [each for each in planned.deliveries if each.rows and each.number not in learned]
    samples = [drawn(each, planned.held_out) for each in (known, new, recent, older)]
    is_unseen = planned.held_out == ("holdout",)
    involved = list({each.number: each for each in (*known, *recent, *older)}.values())
    if is_unseen and (columns := _columns_if_split_changed(ledger, involved, planned.plan.schema.columns)):
        thinned = without_twins(samples, segments_of(involved), columns, ledger.store, run)
        rows, left = rows_in(samples[0]), rows_in(thinned[0])
        is_unseen = left >= min(rows, FEWEST_HELD_OUT)
        if left < rows:
            optimistic = (
                "Too few others are left, so the scores are optimistic. A new store would split afresh."
            )
            progress.say(
                f"Since the columns or data.holdout changed, {rows - left:,} of {rows:,} held-out rows repeat "
                f"a training row. {'They are not scored.' if is_unseen else optimistic}"
            )
        # The gate is better off with rows that both versions have seen than with none.
        samples = [
            less if rows_in(less) >= FEWEST_HELD_OUT else whole
            for whole, less in zip(samples, thinned, strict=True)
        ]
    holdout, on_new, on_recent, on_older = samples
    return EvaluationSets(
        holdout,
        on_new,
        on_recent,
        on_older,
        is_unseen,
        drawn(new, SIDES),
        any(each.number in ledger.released for each in new),
    )


def excerpt_of(deliveries: Sequence[Delivery], schema: Schema, share: float = 1) -> Excerpt:
    return excerpt(portions_of(segments_of(deliveries), *SIDES), schema, share)


def sample_of(deliveries: Sequence[Delivery], schema: Schema, seed: int) -> Sample:
    """Rows of these deliveries, held out or not."""
    return draw(portions_of(segments_of(deliveries), *SIDES), schema, seed)


def inspection_of(ledger: Ledger, new: Sequence[Delivery], live: Scorer) -> Inspection | None:
    """None if no row that the live version has learned is left to compare with."""
    schema, learned = live.schema, ledger.learned(ledger.live)
    history = [each for each in ledger.usable() if each.rows and each.number in learned][-EARLIER_DELIVERIES:]
    if not history:
        return None
    recent = _recent_and_older(ledger, schema, ("holdout",))[0]
    held_out = [portions for each in recent if (portions := portions_of(each.segments, "holdout"))]
    return Inspection(
        [excerpt_of([each], schema) for each in new],
        [excerpt_of([each], schema, 1 / 2 if each is history[-1] else 1 / 8) for each in history],
        [excerpt(each, schema, 1 / 2 / len(held_out)) for each in held_out],
        live,
    )


def _recent_and_older(
    ledger: Ledger, schema: Schema, sides: Sequence[Side]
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
        wanted -= count_rows(portions_of(segments_of(kept), *sides))
        if version.parent and ledger.released.intersection(version.deliveries):
            wanted = 0
    return recent, older


def _columns_if_split_changed(ledger: Ledger, deliveries: list[Delivery], columns: Columns) -> Columns | None:
    """The columns by which to look for twins, or None if one hash has split all these deliveries."""
    records = (ledger.read_as[each.number] for each in deliveries)
    earlier = [Columns.from_json(each) for each in {record["kinds"]: record for record in records}.values()]
    if len({each.holdout for each in deliveries}) == 1 and all(
        hashed_alike(each, columns) for each in earlier
    ):
        return None
    return shared_inputs(earlier, columns)
