"""Which stored rows a run is scored on, and which the gate compares it on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tidemill.data.columns import Columns
from tidemill.data.ingest.deliveries import Delivery, segments_of
from tidemill.data.sampling.chunks import count_rows, portions_of
from tidemill.data.segments.segment import SIDES, Segment, Side
from tidemill.evaluation import gate
from tidemill.evaluation.leakage import hashed_alike, shared_inputs, without_twins
from tidemill.evaluation.scoring import Sample, draw, rows_in
from tidemill.executor import Mapper
from tidemill.pipeline.planning import PlannedRun
from tidemill.pipeline.selection import FEWEST_HELD_OUT
from tidemill.progress import Progress
from tidemill.versions.ledger import Ledger


@dataclass(frozen=True)
class EvaluationSets:
    """`holdout` is drawn from all that the candidate learns from, and the next three as the gate names them."""

    holdout: Sample
    new: Sample
    recent: Sample
    older: Sample
    is_unseen: bool
    """Whether no row of `holdout` is trained on."""
    arrived: list[Segment]
    """What the live version has not learned."""
    delivered: Sample
    """Rows of `arrived`, held out or not."""


def evaluation_sets(
    ledger: Ledger, planned: PlannedRun, seed: int, run: Mapper, progress: Progress
) -> EvaluationSets:
    def drawn(deliveries: list[Delivery], sides: Sequence[Side]) -> Sample:
        segments = segments_of(sorted(deliveries, key=lambda each: each.digest))
        return draw(portions_of(segments, *sides), planned.plan.schema, seed)

    inherited = ledger.learned(planned.parent)
    known = [*(each for each in ledger.usable() if each.number in inherited), *planned.deliveries]
    new, recent, older = _new_recent_and_older(ledger, planned)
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
        holdout, on_new, on_recent, on_older, is_unseen, segments_of(new), drawn(new, SIDES)
    )


def _new_recent_and_older(
    ledger: Ledger, planned: PlannedRun
) -> tuple[list[Delivery], list[Delivery], list[Delivery]]:
    """Recent are the files of the latest versions, as far back as it takes to have enough held-out rows."""
    recent: list[Delivery] = []
    older: list[Delivery] = []
    rows = 0
    for version in ledger.lineage(ledger.live):
        kept = [ledger.deliveries[each] for each in version.deliveries if each not in ledger.retired]
        (recent if rows < gate.RECENT_ROWS else older).extend(kept)
        rows += count_rows(portions_of(segments_of(kept), *planned.held_out))
    learned = ledger.learned(ledger.live)
    return [each for each in planned.deliveries if each.rows and each.number not in learned], recent, older


def _columns_if_split_changed(ledger: Ledger, deliveries: list[Delivery], columns: Columns) -> Columns | None:
    """The columns by which to look for twins, or None if one hash has split all these deliveries."""
    records = (ledger.read_as[each.number] for each in deliveries)
    earlier = [Columns.from_json(each) for each in {record["kinds"]: record for record in records}.values()]
    if len({each.holdout for each in deliveries}) == 1 and all(
        hashed_alike(each, columns) for each in earlier
    ):
        return None
    return shared_inputs(earlier, columns)
