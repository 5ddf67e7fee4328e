"""Files' rows as a net takes them, for predicting and scoring without storing anything."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tidemill.config.data import DataConfig
from tidemill.data.batches import batch_of
from tidemill.data.columns import find_columns, places_by_name
from tidemill.data.features.schema import Schema
from tidemill.data.features.screening import Screening
from tidemill.data.ingest import bad_rows
from tidemill.data.ingest.guesses import why_to_ignore
from tidemill.data.ingest.reading import check_dates
from tidemill.data.labels import aliases_of
from tidemill.data.matches import Match, match
from tidemill.errors import InputError, NoRowsError
from tidemill.readers import limits
from tidemill.readers.blocks import BadRow, Block, Coded, Layout, Part, Reader
from tidemill.readers.formats.detection import open_file
from tidemill.readers.sources.files import Source
from tidemill.readers.spelling import listed

_MOST_STREAMED_ROWS = 1 << 14
_LIKE_AN_ID = re.compile(r"(?i:(.*[\s_.-])?(id|uuid|guid))|.*[a-z](Id|ID)")


@dataclass(frozen=True)
class Encoded:
    x: NDArray[np.float32]
    y: NDArray[Any] | None
    row_weights: NDArray[np.float32] | None  # None also where the file lacks them
    copied: Sequence[pa.ChunkedArray]  # the `copied_names`, as the file has them
    unreadable: Sequence[int]  # the rows that `data.max_bad_rows` lets pass, whose inputs mean nothing
    copied_names: Sequence[str] = ()


@dataclass(frozen=True)
class OpenFile:
    """All that is needed to encode any part of one file. It is picklable."""

    name: str
    reader: Reader
    match: Match
    copied: tuple[int | None, ...]  # None for a column that only the first file has
    data: DataConfig
    schema: Schema
    copied_names: Sequence[str]

    def batches(self, screening: Screening, parts: Sequence[Part] | None = None) -> Iterator[Encoded]:
        """The whole file. No batch spans two of the given `parts`."""
        if parts is None:
            whole = self.reader.parts()
            parts = [Part(whole[0].start, whole[-1].stop)] if whole else []
        bad, stop = BadRows(self), 0
        for part in parts:
            start, stop = max(stop, part.start), max(stop, part.stop)
            for block in self.blocks(Part(start, part.stop)):
                stop = block.stop or stop
                bad.add(block.bad.values(), start)
                yield from self.encoded(block, screening)

    def blocks(self, part: Part) -> Iterator[Block]:
        return self.reader.read(part, self.match.request(tuple(at for at in self.copied if at is not None)))

    def encoded(self, block: Block, screening: Screening) -> Iterator[Encoded]:
        schema, batch = self.schema, batch_of(block, self.match, aliases_of(self.data))
        readable = np.ones(len(batch), bool)
        readable[list(block.bad)] = False
        y: NDArray[Any] | None = None
        if self.match.with_targets:
            batch = batch.take(np.flatnonzero(readable & batch.labelled()))
            readable = readable[:0]
        if isinstance(batch.targets, Coded):
            y = schema.class_indices(batch.targets.values).take(batch.targets.codes)
        elif batch.targets is not None:
            y = schema.encode_targets(batch.targets, clipped=False)
        weights = schema.encode_weights(batch) if schema.columns.weight in batch.number_columns else None
        lookups = schema.encoder.lookups({column: coded.values for column, coded in batch.categories.items()})
        screening.add(schema, batch if readable.all() else batch.take(np.flatnonzero(readable)), lookups)
        found = iter(block.copied)
        copied = [
            pa.chunked_array([pa.nulls(len(block))]) if at is None else next(found) for at in self.copied
        ]
        copied += found
        step = min(_MOST_STREAMED_ROWS, limits.block_rows(max(schema.features, schema.outputs)))
        for start in range(0, len(batch), step):
            rows = slice(start, start + step)
            yield Encoded(
                schema.encoder(batch.take(rows), lookups),
                None if y is None else y[rows],
                None if weights is None else weights[rows],
                # Copies, since a pickled slice brings all of its array.
                [pa.chunked_array([pa.concat_arrays(column[rows].chunks)]) for column in copied],
                np.flatnonzero(~readable[rows]).tolist(),
                self.copied_names,
            )


class BadRows:
    """A file's bad rows so far, each with the start of the part from which its line counts."""

    def __init__(self, file: OpenFile) -> None:
        self.file, self._rows, self._starts = file, list[BadRow](), list[int]()

    def add(self, rows: Iterable[BadRow], start: int) -> None:
        """Refuses the file once they are too many."""
        file, self._rows = self.file, [*self._rows, *rows]
        self._starts += [start] * (len(self._rows) - len(self._starts))
        if bad_rows.too_many(self._rows, file.data):
            before = file.reader.lines_before(self._starts)
            numbered = [
                replace(row, line=row.line + each) for row, each in zip(self._rows, before, strict=True)
            ]
            raise bad_rows.refusal(file.name, file.reader.unit, numbered, file.data)


class FileStream:
    """One file or several in encoded batches. With targets, only the rows that can be scored; without, every row.

    Whether the model knows the values is judged on all rows, so that refusal comes after the last batch.
    """

    def __init__(
        self,
        sources: Source | Sequence[Source],
        data: DataConfig,
        schema: Schema,
        targets: bool,
        keep: Sequence[str] = (),
    ) -> None:
        if data.width and not targets:
            data = data.model_copy(update={"width": None, "header": bool(data.header)})
        self._sources = [sources] if isinstance(sources, Source) else sources
        self._data, self._schema, self._targets, self._keep = data, schema, targets, keep
        others = len(self._sources) - 1
        self.name = self._sources[0].name + f" (with {others:,} more)" * bool(others)
        self.copied_names: list[str] = []
        """Known once the first file is open."""

    def __iter__(self) -> Iterator[Encoded]:
        screening = Screening()
        for file in self.files():
            yield from file.batches(screening)
        self.check(screening)

    def check(self, screening: Screening) -> None:
        """Raises whatever refuses the rows as a whole."""
        if self._targets and not screening.rows:
            raise InputError(f"{self.name} has no rows with a target.")
        screening.check(self.name, self._schema, self._data.max_unknown)

    def files(self) -> Iterator[OpenFile]:
        columns, is_first, wanted = self._schema.known.columns, True, list[str]()
        for source in self._sources:
            with suppress(*[NoRowsError] * (len(self._sources) > 1)):
                layout = open_file(source, self._data, columns.hints)
                found = match(source.name, layout, columns, with_targets=self._targets)
                check_dates(source.name, layout, found)
                known = {position: columns.names[each] for each, position in found.places.items()}
                names = [known.get(position, name) for position, name in enumerate(layout.names)]
                if is_first and not self._targets:
                    wanted = [names[at] for at in self._copied(source.name, layout, found, names)]
                    self.copied_names = wanted + ([layout.row_name] if layout.row_name else [])
                places, is_first = places_by_name(wanted, names), False
                copied = tuple(map(places.get, range(len(wanted))))
                yield OpenFile(
                    source.name, layout.reader, found, copied, self._data, self._schema, self.copied_names
                )

    def _copied(self, name: str, layout: Layout, found: Match, names: Sequence[str]) -> list[int]:
        """The ignored columns, the key, identifiers, and those that were asked for."""
        columns, places = found.columns, found.places
        copied = {
            places[each] for each in (*columns.of_kind("ignored"), *columns.identifiers) if each in places
        }
        for wanted in self._keep:
            if not (kept := find_columns("keep", [wanted], names, optional=True)):
                raise InputError(f"--keep names the column {wanted!r}, but {name} has {listed(names, 30)}.")
            copied.update(kept)
        if layout.named:
            ignored = [each for each in self._data.ignore if isinstance(each, str)]
            extra = set(range(len(names))).difference(places.values())
            copied |= extra.intersection(find_columns("ignore", ignored, names, optional=True))
            copied |= {
                at
                for at in extra
                if why_to_ignore(names[at], layout.kind(at), layout.sample(at)) == "an identifier"
            }
            answers = {places.get(each) for each in columns.targets}
            copied |= {
                at for at, each in enumerate(names) if _LIKE_AN_ID.fullmatch(each) and at not in answers
            }
        return sorted(copied)
