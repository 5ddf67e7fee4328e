"""The ingest stage: store what is new in the sample files, one log entry to a delivery."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.metadata import version

from tidemill.config.settings import Config
from tidemill.data.columns import Columns
from tidemill.data.history.deliveries import Delivery
from tidemill.data.history.repeats import Deduplicated, Precedents, deduplicate
from tidemill.data.ingest.arrivals import has_changed, still_written
from tidemill.data.ingest.contents import (
    Claim,
    Content,
    claim,
    is_corrected_since,
    read_content,
    stored_prefixes,
    superseded,
)
from tidemill.data.ingest.files import Ingested, ingest_file
from tidemill.data.segments.holdout import Split
from tidemill.errors import InputError
from tidemill.pipeline.context import RunContext
from tidemill.progress import Progress
from tidemill.readers.sources.files import Source
from tidemill.store.integrity import damage_in
from tidemill.store.log import Entry
from tidemill.store.names import delete_own
from tidemill.store.notices import read_notices, write_notices
from tidemill.versions.ledger import Ledger

# A file that runs this far apart have both found being written is a log that never rests.
_LOG_SECONDS = 600


@dataclass
class IngestReport:
    """What one look at the sample files came to. `refused` gives each such file's message.

    `new_rows` leaves out the `repeated_rows` that earlier files had, and includes the `corrected_rows`.
    """

    new_rows: int = 0
    repeated_rows: int = 0
    corrected_rows: int = 0
    bad_rows: int = 0
    unlabelled_rows: int = 0
    ingest_seconds: float = 0.0
    files_found: int = 0
    refused: dict[str, str] = field(default_factory=dict)
    waiting: list[str] = field(default_factory=list)


class _StillWrittenError(Exception):
    pass


class _BadLogError(Exception):
    """The fault is in a log's whole lines, so waiting for its writer won't mend it."""


class Ingester:
    def __init__(self, config: Config, ledger: Ledger, context: RunContext, progress: Progress) -> None:
        self._config, self._ledger, self._context, self._progress = config, ledger, context, progress
        self._notices = read_notices(ledger.store)
        self._intake = IngestReport()
        self._damaged: set[str] = set()
        self._unremarkable: dict[str, str] = {}
        self._refusals: dict[str, dict[str, str]] = {}

    def ingest(self, replacing: Sequence[str] = ()) -> IngestReport:
        """Ingest the config's files; or, whole, only those of `replacing`, retiring their earlier rows."""
        ledger, intake = self._ledger, self._intake
        self._damaged = self._find_damage() if replacing else set()
        known = () if replacing else ledger.fingerprints
        sources = self._context.sources(replacing or self._config.data.train, known)
        intake.files_found = len(sources)
        changed = [
            each for each in sources if replacing or ledger.fingerprints.get(each.name) != _stamp(each)
        ]
        for source in changed:
            refusal = self._notices.refused.get(source.name)
            if refusal and not replacing and refusal["circumstances"] == self._circumstances(source):
                self._refuse(source, refusal["message"])
        if unread := [source for source in changed if source.name not in intake.refused]:
            settle = (unread, self._config.retrain.settle_seconds)
            (written,) = self._context.near_files("settle", still_written, [settle])
            for source in unread:
                self._receive(source, source.name in written, bool(replacing))
        ledger.commit(lambda: {"fingerprints": self._unremarkable} if self._unremarkable else None)
        self._leave_notices(sources, whole_view=not replacing)
        return intake

    def _receive(self, source: Source, written: bool, replacing: bool) -> None:
        started = time.perf_counter()
        try:
            while not self._store(source, written, replacing):
                self._progress.say(f"Another run changed the store, so {source.name} is read again.")
        except _StillWrittenError:
            self._wait_for(source)
        except _BadLogError as error:
            self._refuse(source, str(error))
        except InputError as error:
            if written or self._has_changed(source):
                self._wait_for(source)
            else:
                self._refuse(source, str(error))
        self._intake.ingest_seconds += time.perf_counter() - started

    def _store(self, source: Source, written: bool, replacing: bool) -> bool:
        """False if what this file adds is no longer what it was when we looked."""
        ledger = self._ledger
        content = self._content(source)
        wanted, columns, history = (
            self._claim(source, content, written, replacing),
            ledger.columns,
            ledger.history,
        )
        if wanted is None:
            if not written:
                self._unremarkable[source.name] = _stamp(source)
            return True
        started = time.perf_counter()
        pool = self._context.executor.map
        self._intake.ingest_seconds -= time.perf_counter() - started
        labels = {
            label for each in ledger.usable() if each.number not in wanted.retires for label in each.labels
        }
        is_log = written or wanted.extends is not None

        def has_only_grown() -> bool:
            return is_log and self._content(source).prefixes == content.prefixes

        try:
            ingested = ingest_file(
                source,
                self._config.data,
                Columns.from_json(columns) if columns else None,
                ledger.store,
                pool,
                wanted.start,
                wanted.stop,
                sorted(labels),
            )
        except InputError as error:
            if has_only_grown():
                raise _BadLogError(str(error)) from None
            raise
        if self._has_changed(source) and not has_only_grown():
            raise _StillWrittenError
        own = history.parts_of(wanted.extends)
        mended = wanted.retires if replacing else ()
        precedents = Precedents(history.after(wanted.retires, self._damaged), ledger.held(), own, mended)
        split = Split.asked(self._config.data, ingested.columns)
        kept = deduplicate(ledger.store, ingested.segments, ingested.columns, split, precedents, pool)
        delivery = Delivery(
            number=ledger.length,
            location=source.name,
            digest=content.prefixes[wanted.stop].digest,
            start=wanted.start,
            stop=wanted.stop,
            extends=wanted.extends,
            segments=kept.segments,
            labels=ingested.labels,
            bad_rows_key=ingested.bad_rows_key,
            bad_rows_checksum=ingested.bad_rows_checksum,
            overlap=kept.overlap,
            repeated_rows=kept.repeated_rows,
        )

        def entry() -> Entry | None:
            # Another run's delivery may have some of the same rows.
            return (
                self._entry(source, delivery, wanted, ingested, written)
                if ledger.history is history
                else None
            )

        if not ledger.commit(entry):
            ledger.store.delete([delivery.bad_rows_key] if delivery.bad_rows_key else [])
            ledger.store.map(partial(delete_own, ledger.store), delivery.groups)
            return False
        before = sum(each.rows + each.repeated_rows for each in map(history.deliveries.__getitem__, own))
        self._report(
            source, content, wanted, ingested, replace(kept, repeated_rows=kept.repeated_rows + before)
        )
        return True

    def _claim(self, source: Source, content: Content, written: bool, replacing: bool) -> Claim | None:
        ledger = self._ledger
        known = stored_prefixes(content, ledger.deliveries.values())
        if known and is_corrected_since(known[-1], content, source.name, ledger.active()):
            known = []
        earlier = [each for each in known if each.number in ledger.history.whole]
        watched = time.time() - self._notices.waiting.get(source.name, time.time())
        is_log = content.whole_lines is not None and not replacing and (earlier or watched > _LOG_SECONDS)
        if written and not is_log:
            raise _StillWrittenError
        if replacing:
            old = superseded(content, source.name, ledger.history, self._incomplete()) - ledger.retired
            return Claim(0, content.size, retires=tuple(sorted(old)))
        if known and known[-1].stop == content.size:
            if known[-1].location != source.name:
                self._progress.say(f"Skipped {source.name}: it has the same bytes as {known[-1].location}.")
            return None
        wanted = claim(content, earlier, written)
        if wanted is None:
            self._progress.say(f"{source.name} has grown by less than a line, which waits for its line end.")
        return wanted

    def _find_damage(self) -> set[str]:
        """A file may be replaced because its rows are damaged, and other damage must not stand in the way."""
        store = self._ledger.store
        names = [name for each in self._ledger.active() for name in each.groups - {each.bad_rows_key}]
        return {
            name
            for name, errors in zip(names, store.map(partial(damage_in, store), names), strict=True)
            if errors
        }

    def _incomplete(self) -> set[int]:
        return {each.number for each in self._ledger.active() if each.without(self._damaged).is_incomplete}

    def _entry(
        self, source: Source, delivery: Delivery, wanted: Claim, ingested: Ingested, written: bool
    ) -> Entry:
        ledger = self._ledger
        entry: Entry = {
            "delivery": replace(delivery, number=ledger.length).to_json(),
            "retire": wanted.retires,
        }
        if not written:
            entry["fingerprints"] = {source.name: _stamp(source)}
        if ingested.columns.to_json() != ledger.columns:
            entry["columns"] = ingested.columns.to_json()
        for old in map(ledger.deliveries.__getitem__, self._incomplete().intersection(wanted.retires)):
            entry.setdefault("drop", []).extend(sorted(old.groups & self._damaged))
            # Reading the same bytes again is no reason to let them in.
            if old.digest == delivery.digest and (reason := ledger.held().get(old.number)):
                entry["hold"] = {"deliveries": [ledger.length], "reason": reason}
        return entry

    def _report(
        self, source: Source, content: Content, wanted: Claim, ingested: Ingested, kept: Deduplicated
    ) -> None:
        intake, rows = self._intake, sum(segment.rows for segment in kept.segments)
        intake.new_rows += rows
        intake.repeated_rows += kept.repeated_rows
        intake.corrected_rows += kept.corrected_rows
        intake.bad_rows += ingested.bad_rows
        intake.unlabelled_rows += ingested.unlabelled_rows
        line = f"Stored {rows:,} rows from {'the tail of ' * bool(wanted.start)}{source.name}"
        if wanted.retires:
            retired = sum(self._ledger.deliveries[number].rows for number in wanted.retires)
            line += f", in place of {retired:,} earlier ones"
        if wanted.stop < content.size:
            line += "; its last line waits for its line end"
        held = self._ledger.held().keys() & (kept.overlap.repeats if kept.overlap else ())
        notes = (
            (
                kept.repeated_rows,
                f"Passed over {kept.repeated_rows:,} rows that earlier files had delivered.",
            ),
            (held, "Some of those are held aside, and stay so. `tidemill status` lists their files."),
            (
                kept.outdated_rows,
                f"Passed over {kept.outdated_rows:,} rows whose key comes again later in the file.",
            ),
            (
                kept.corrected_rows,
                f"{kept.corrected_rows:,} of the stored rows correct earlier ones, which no longer count.",
            ),
            (kept.unkeyed, "Rows from before data.key was set are recognised only by their other columns."),
        )
        self._progress.say(" ".join([f"{line}.", *(note for applies, note in notes if applies)]))
        for note in ingested.notes:
            self._progress.say(note)

    def _content(self, source: Source) -> Content:
        lengths = {delivery.stop for delivery in self._ledger.deliveries.values()}
        return read_content(source, lengths, self._context.near_files)

    def _has_changed(self, source: Source) -> bool:
        return self._context.near_files("settle", has_changed, [source])[0]

    def _wait_for(self, source: Source) -> None:
        self._intake.waiting.append(source.name)
        self._progress.say(f"{source.name} is still being written, so it is left for the next run.")

    def _refuse(self, source: Source, message: str) -> None:
        self._intake.refused[source.name] = message
        self._refusals[source.name] = {"message": message, "circumstances": self._circumstances(source)}

    def _circumstances(self, source: Source) -> str:
        """All that a refusal depends on."""
        settings = self._config.data.model_dump_json(exclude={"train", "test"})
        usable = [delivery.number for delivery in self._ledger.usable()]
        return hashlib.sha256(
            repr([_stamp(source), settings, usable, version("tidemill")]).encode()
        ).hexdigest()

    def _leave_notices(self, sources: list[Source], whole_view: bool) -> None:
        intake, before = self._intake, self._notices
        looked_at = {source.name for source in sources}
        refused = {} if whole_view else {k: v for k, v in before.refused.items() if k not in looked_at}
        refused |= self._refusals
        waiting = {name: before.waiting.get(name, time.time()) for name in intake.waiting}
        after = replace(before, refused=refused, waiting=waiting if whole_view else before.waiting)
        if after != before and self._ledger.is_durable:
            write_notices(self._ledger.store, after)


def _stamp(source: Source) -> str:
    return " ".join(file.fingerprint for file in (source, *source.companions))
