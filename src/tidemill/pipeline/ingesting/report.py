"""What an ingest came to: in figures for the whole run, and in words for each file."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from tidemill.data.history.deliveries import Delivery
from tidemill.data.history.repeats import Deduplicated
from tidemill.data.ingest.files import Ingested


@dataclass(frozen=True)
class Delivered:
    """A file's committed delivery, what was read for it, and what was kept of that."""

    delivery: Delivery
    read: Ingested
    kept: Deduplicated
    unread_rows: int
    """Those of the file's beginning, whose bytes were stored already."""
    retired_rows: int
    is_cut: bool
    """Whether a last line without its line end was left for later."""
    repeats_held_rows: bool

    def sentences(self) -> Iterator[str]:
        delivery, kept = self.delivery, self.kept
        line = (
            f"Stored {delivery.rows:,} rows from {'the tail of ' * bool(delivery.start)}{delivery.location}"
        )
        if self.retired_rows:
            line += f", in place of {self.retired_rows:,} earlier ones"
        yield f"{line}; its last line waits for its line end." if self.is_cut else f"{line}."
        if repeated := kept.repeated_rows + self.unread_rows:
            yield f"Passed over {repeated:,} rows that were delivered before."
        if self.repeats_held_rows:
            yield "Some of those are held aside, and stay so. `tidemill status` lists their files."
        if kept.outdated_rows:
            yield f"Passed over {kept.outdated_rows:,} rows whose key comes again later in the file."
        if kept.corrected_rows:
            yield f"{kept.corrected_rows:,} of the stored rows correct earlier ones, which no longer count."
        if kept.unkeyed:
            yield "Rows from before data.key was set are recognised only by their other columns."


@dataclass
class IngestReport:
    """What one look at the sample files came to. `refused` gives each such file's message.

    `new_rows` leaves out the `repeated_rows` that were delivered before, and includes the `corrected_rows`.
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

    def add(self, delivered: Delivered) -> None:
        self.new_rows += delivered.delivery.rows
        self.repeated_rows += delivered.kept.repeated_rows + delivered.unread_rows
        self.corrected_rows += delivered.kept.corrected_rows
        self.bad_rows += delivered.read.bad_rows
        self.unlabelled_rows += delivered.read.unlabelled_rows
