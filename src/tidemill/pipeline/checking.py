"""The check stage: hold aside the new deliveries that the live version finds spoilt, before any is learned."""

from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any

from tidemill.config.settings import Config
from tidemill.data.columns import Columns
from tidemill.data.history.deliveries import Delivery
from tidemill.evaluation.checks.inspection import inspect
from tidemill.evaluation.metrics import summarise
from tidemill.evaluation.scoring import Scorer, draw
from tidemill.pipeline.context import RunContext
from tidemill.pipeline.evaluation_sets import inspection_of, rows_to_check
from tidemill.progress import Progress
from tidemill.store.log import Entry
from tidemill.versions.ledger import Ledger
from tidemill.versions.snapshot import Snapshot


@dataclass(frozen=True)
class Checked:
    held: dict[int, str] = field(default_factory=dict)
    """The deliveries that this run has held, each with the reason."""
    real_changes: frozenset[str] = frozenset()
    before: dict[str, Any] | None = None
    """The live version's metrics on the rows that were held."""


def check_deliveries(
    config: Config, ledger: Ledger, live: Snapshot, context: RunContext, progress: Progress
) -> Checked:
    """A delivery that the user has released is not checked again."""
    real, run, held = _real_changes(ledger, config.gate.follow_after), ledger.length, {}
    unchecked = [each for each in ledger.pending() if each.number not in ledger.released]
    if not unchecked or not can_read(live, config, ledger):
        return Checked(real_changes=real)
    scorer = Scorer(ledger.store, live.schema, live.network, live.weights, context.engine)
    rows = rows_to_check(ledger, unchecked)
    if not (inspection := inspection_of(ledger, rows, scorer, context.executor.map)):
        return Checked(real_changes=real)
    (found,) = context.executor.map("check", inspect, [inspection])
    for delivery, faults in zip(map(ledger.deliveries.__getitem__, rows), found, strict=True):
        if not faults:
            continue
        reason, changes = "; ".join(each.message for each in faults), {each.change for each in faults}
        entry: Entry
        if None not in changes and changes & real:
            entry = {"release": [delivery.number]}
            progress.say(
                f"Taking it as a real change, since earlier files had it too: in {delivery.location}, {reason}."
            )
        else:
            held[delivery.number], named = reason, sorted(filter(None, changes))
            entry = {
                "hold": {"deliveries": [delivery.number], "reason": reason, "run": run, "changes": named}
            }
        ledger.commit(partial(_unless_settled, ledger, delivery, entry))
    sample = draw([portion for each in held for portion in rows[each]], live.schema, config.seed)
    before = summarise(live.schema, [scorer.score(sample, context.executor.map)]) if sample else None
    return Checked(held, real, before)


def can_read(live: Snapshot, config: Config, ledger: Ledger) -> bool:
    """Whether new rows still have the target and the columns that the live version was trained on."""
    assert ledger.columns
    before, now = live.schema.columns, Columns.from_json(ledger.columns).under(config.data)
    return before.task == now.task and set(before.inputs).isdisjoint(now.of_kind("ignored"))


def _real_changes(ledger: Ledger, follow_after: int) -> frozenset[str]:
    """Those of the files that the user has just released, and those that runs keep holding files for.

    A file that is learned starts the count again. Runs count and not files,
    since one broken export may write many, and somebody has been told of each run.
    """
    learned = ledger.learned(ledger.live)
    newest, pending = max(learned, default=-1), {each.number for each in ledger.pending()}
    released = _changes([each for each in ledger.holds if pending.intersection(each["deliveries"])])
    since = [each for each in ledger.holds if "run" in each and min(each["deliveries"], default=-1) > newest]
    runs = Counter(change for _, holds in groupby(since, itemgetter("run")) for change in _changes([*holds]))
    return released | {change for change, count in runs.items() if 0 < follow_after <= count}


def _changes(holds: list[dict[str, Any]]) -> frozenset[str]:
    return frozenset(change for each in holds for change in each.get("changes", ()))


def _unless_settled(ledger: Ledger, delivery: Delivery, entry: Entry) -> Entry | None:
    """Another run, or the user, may have decided on it meanwhile."""
    is_open = delivery.number not in ledger.released and delivery in ledger.pending()
    return entry if is_open else None
