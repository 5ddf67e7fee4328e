"""What a run finds out about its columns: which have drifted, which give the target away, and which matter."""

from dataclasses import dataclass

from tidemill.evaluation.checks.excerpts import Excerpt, excerpt
from tidemill.evaluation.checks.inspection import EARLIER_DELIVERIES
from tidemill.evaluation.checks.rows import Rows, periods, rows_of, together
from tidemill.evaluation.drift import Drift, drift
from tidemill.evaluation.giveaways import giveaways, warning
from tidemill.evaluation.importance import importance
from tidemill.evaluation.scoring import Scorer
from tidemill.executor import Mapper
from tidemill.pipeline.planning import PlannedRun
from tidemill.versions.ledger import Ledger

# A delivery of fewer rows can't show a giveaway by itself, so earlier rows make up the number.
_ROWS_FOR_GIVEAWAYS = 1000


@dataclass(frozen=True)
class Findings:
    drift: list[Drift]
    giveaways: list[str]
    importance: list[tuple[str, float]]

    def warnings(self) -> list[str]:
        return [
            *(f"{warning(column)} and train with --fresh." for column in self.giveaways),
            *(f"Column {column} has drifted: {change}." for column, change in self.drift),
        ]


@dataclass(frozen=True)
class _Request:
    new: Excerpt
    earlier: list[Excerpt]
    held_out: Excerpt
    candidate: Scorer


def diagnose(ledger: Ledger, planned: PlannedRun, candidate: Scorer, run: Mapper) -> Findings:
    if ledger.is_scratch:
        return Findings([], [], [])
    schema, inherited = candidate.schema, ledger.learned(planned.parent)
    earlier = [each for each in ledger.usable() if each.rows and each.number in inherited]
    selection = planned.selection
    before = filter(None, (selection.stored.all([each]) for each in earlier[-EARLIER_DELIVERIES:]))
    request = _Request(
        excerpt(
            selection.arrived + selection.stored.all(selection.revised) or selection.stored.all(earlier),
            schema,
            1 / 2,
        ),
        [excerpt(each, schema, 1 / 8) for each in before],
        excerpt(selection.scored([*earlier, *planned.deliveries]), schema, 1 / 4),
        candidate,
    )
    (findings,) = run("evaluate", _diagnose, [request])
    return findings


def _diagnose(request: _Request) -> Findings:
    scorer, columns = request.candidate, request.candidate.schema.columns

    def read(each: Excerpt) -> Rows:
        return rows_of(each.read(scorer.store), scorer, each.total)

    new, earlier = read(request.new), [*map(read, request.earlier)]
    latest = together([*earlier, new]).take(slice(-max(len(new), _ROWS_FOR_GIVEAWAYS), None))
    return Findings(
        drift(new.batch, [each.batch for each in periods(earlier, new.total)], columns) if earlier else [],
        giveaways(latest.batch, columns),
        importance(read(request.held_out), scorer),
    )
