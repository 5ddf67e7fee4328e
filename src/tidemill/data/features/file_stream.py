"""A file's rows as a net takes them, for predicting and scoring without storing anything."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tidemill.config.data import DataConfig
from tidemill.data.batches import batch_of
from tidemill.data.columns import find_columns
from tidemill.data.features.schema import Schema
from tidemill.data.ingest import bad_rows
from tidemill.data.ingest.reading import check_dates
from tidemill.data.labels import aliases_of
from tidemill.data.matches import match
from tidemill.errors import InputError
from tidemill.readers import limits
from tidemill.readers.blocks import BadRow, Block, Coded, Part
from tidemill.readers.formats.detection import open_file
from tidemill.readers.sources.files import Source

_MOST_STREAMED_ROWS = 1 << 14


@dataclass(frozen=True)
class Encoded:
    x: NDArray[np.float32]
    y: NDArray[Any] | None
    row_weights: NDArray[np.float32] | None  # None also where the file lacks them
    copied: Sequence[Sequence[str]]  # the ignored columns, as the file has them
    unreadable: Sequence[int]  # the rows that `data.max_bad_rows` lets pass, whose inputs mean nothing


class FileStream:
    """A file in encoded batches. With targets, only the rows that can be scored; without, every row."""

    def __init__(self, source: Source, data: DataConfig, schema: Schema, targets: bool) -> None:
        if data.width and not targets:
            data = data.model_copy(update={"width": None, "header": bool(data.header)})
        columns = schema.columns
        self._name, self._data, self._schema = source.name, data, schema
        layout = open_file(source, data, columns.hints)
        self._reader, self._match = layout.reader, match(source.name, layout, columns, with_targets=targets)
        check_dates(source.name, layout, self._match)
        places = self._match.places
        copied = {places[each]: columns.names[each] for each in columns.of_kind("ignored") if each in places}
        named = [each for each in data.ignore if isinstance(each, str) and layout.named]
        for position in set(find_columns("ignore", named, layout.names, optional=True)) - set(
            places.values()
        ):
            copied[position] = layout.names[position]
        self._copied = () if targets else tuple(sorted(copied))
        self.copied_names = [copied[position] for position in self._copied]
        self.copied_names += [layout.row_name] if layout.row_name else []

    def __iter__(self) -> Iterator[Encoded]:
        parts, rows, bad = self._reader.parts(), 0, list[BadRow]()
        whole = Part(parts[0].start, parts[-1].stop) if parts else None
        for block in self._reader.read(whole, self._match.request(self._copied)) if whole else ():
            bad += block.bad.values()
            if whole and bad_rows.too_many(bad, self._data):
                (lines,) = self._reader.lines_before([whole.start])
                numbered = [replace(row, line=row.line + lines) for row in bad]
                raise bad_rows.refusal(self._name, self._reader.unit, numbered, self._data)
            for encoded in self._encoded(block):
                rows += len(encoded.x)
                yield encoded
        if self._match.with_targets and not rows:
            raise InputError(f"{self._name} has no rows with a target.")

    def _encoded(self, block: Block) -> Iterator[Encoded]:
        schema, batch = self._schema, batch_of(block, self._match, aliases_of(self._data))
        readable = np.ones(len(batch), bool)
        readable[list(block.bad)] = False
        y: NDArray[Any] | None = None
        if self._match.with_targets:
            batch = batch.take(np.flatnonzero(readable & batch.labelled()))
            readable = readable[:0]
        if isinstance(batch.targets, Coded):
            y = schema.class_indices(batch.targets.values).take(batch.targets.codes)
        elif batch.targets is not None:
            y = schema.encode_targets(batch.targets, clipped=False)
        weights = schema.encode_weights(batch) if schema.columns.weight in batch.number_columns else None
        lookups = schema.encoder.lookups({column: coded.values for column, coded in batch.categories.items()})
        step = min(_MOST_STREAMED_ROWS, limits.block_rows(max(schema.features, schema.outputs)))
        for start in range(0, len(batch), step):
            rows = slice(start, start + step)
            yield Encoded(
                schema.encoder(batch.take(rows), lookups),
                None if y is None else y[rows],
                None if weights is None else weights[rows],
                [column[rows] for column in block.copied],
                np.flatnonzero(~readable[rows]).tolist(),
            )
