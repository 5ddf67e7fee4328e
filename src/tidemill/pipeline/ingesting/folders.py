"""One attempt to make a delivery of the pictures that are new in a folder.

Each such delivery keeps a listing of the files that it read, so that the next reads only others. A listing saves
work and decides nothing: a picture that is read again, as after a copy or a move, is recognised by its pixels.
"""

from __future__ import annotations

import hashlib
import time
from contextlib import suppress
from dataclasses import replace

import numpy as np

from tidemill.data.columns import Columns
from tidemill.data.history.deliveries import Delivery
from tidemill.data.ingest.contents import Claim, Content, Prefix
from tidemill.data.ingest.files import Ingested, ingest_file
from tidemill.errors import DamageError, InputError
from tidemill.executor import Mapper
from tidemill.pipeline.ingesting.attempt import LOG_SECONDS, Attempt, StillWrittenError
from tidemill.progress import Progress
from tidemill.readers.formats.pictures import class_depth
from tidemill.readers.hashes import Hashes
from tidemill.readers.sources.members import Members
from tidemill.readers.spelling import listed
from tidemill.store.groups import Group, write_group
from tidemill.store.log import Entry
from tidemill.store.names import unique_name

# In a folder that never rests, a picture of this age is taken to be whole.
_SETTLED_SECONDS = 60


class FolderAttempt(Attempt):
    _ARE_DISTINCT = True
    _new: Members
    _listing: str

    def claim(self, progress: Progress) -> Claim | None:
        arrival, members, whole = self._arrival, self._members, Claim(0, self._source.size)
        if arrival.written_for is not None:
            if arrival.written_for <= LOG_SECONDS or arrival.is_replacement:
                raise StillWrittenError
            members = members.take(members.times < time.time() - _SETTLED_SECONDS)
        earlier = [each for each in self._history.active() if each.location == self._source.name]
        if arrival.is_replacement:
            # Pictures may have left the folder since, so mending gives up no sound delivery.
            numbers = {each.number for each in earlier}
            whole = replace(whole, retires=tuple(sorted(numbers & self._incomplete() or numbers)), mends=True)
        else:
            members = members.take(~np.isin(members.stamps(), self._listed(earlier)))
        # Training mixes only so many chunks of rows, which must not each be of one class.
        self._new = members.take(members.names().argsort(kind="stable"))
        return whole if len(members) else None

    @property
    def _members(self) -> Members:
        assert self._source.members is not None
        return self._source.members

    def _listed(self, deliveries: list[Delivery]) -> Hashes:
        """Held pictures are read again, so that moving some of them to the right class brings all of them in."""
        unsettled, stamps = self._incomplete() | self._ledger.held().keys(), [np.empty(0, np.uint64)]
        for each in deliveries:
            if each.listing and unsettled.isdisjoint(
                (each.number, *(each.overlap.repeats if each.overlap else ()))
            ):
                with suppress(DamageError):
                    stamps.append(Group(self._ledger.store, each.listing).read("stamps"))
        return np.concatenate(stamps)

    def _read_content(self) -> Content:
        members, size = self._members, self._source.size
        digest = hashlib.sha256(members.names().tobytes() + members.sizes.tobytes()).hexdigest()
        return Content(size, None, {size: Prefix(digest, True, True)})

    def _read(self, wanted: Claim, run: Mapper) -> Ingested:
        """Pictures that come or change meanwhile are no harm: the next run finds them unlisted."""
        ledger, members = self._ledger, self._members
        data = self._data.model_copy(update={"class_depth": self._data.class_depth or class_depth(members)})
        columns = Columns.from_json(ledger.columns) if ledger.columns else None
        source = replace(self._source, members=self._new)
        try:
            read = ingest_file(source, data, columns, ledger.store, run, known_labels=self._labels(wanted))
        except InputError:
            if not self._arrival.is_written and self._has_changed():
                raise StillWrittenError from None
            raise
        self._listing = unique_name("listings")
        write_group(ledger.store, self._listing, {"stamps": self._new.stamps()}, {})
        notes = list(read.notes)
        if columns is None:
            shape = list(read.columns.shape or ())
            notes.append(
                f"Pictures are stored in the shape {shape} (see data.shape), as {listed(read.labels)}."
            )
        if members.others:
            notes.append(
                f"{source.name}: passed over {listed(members.others)}, which Tidemill takes for no pictures."
            )
        return replace(read, notes=tuple(notes))

    def _entry(self, delivery: Delivery, wanted: Claim, read: Ingested) -> Entry | None:
        return super()._entry(replace(delivery, listing=self._listing), wanted, read)
