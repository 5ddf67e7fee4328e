"""A store in a temporary folder, with the few steps that the tests of readers and samples take."""

import math

import numpy as np
import pytest

from tidemill.config.data import DataConfig
from tidemill.data.features.encoding import SegmentReader
from tidemill.data.features.fitting import build_schema
from tidemill.data.ingest.files import ingest_file
from tidemill.data.segments.holdout import Holdout, Split
from tidemill.data.segments.index import open_index
from tidemill.data.segments.portions import Portion
from tidemill.data.segments.segment import StoredSegment
from tidemill.data.sparse import dense
from tidemill.errors import InputError
from tidemill.executor import serially
from tidemill.readers.sources.files import stat
from tidemill.store.folder import Folder


class UnflushedStore(Folder):
    """Hundreds of tiny segments would spend most of their time waiting for the disk."""

    def _flush(self, *_):
        pass


class Shelf:
    """Keeps the columns and the labels from file to file, as the log does."""

    def __init__(self, folder, **settings):
        self.folder, self.settings = folder, settings
        self.store = UnflushedStore(str(folder / "samples.store"))
        self.columns, self.labels, self.segments = None, set(), []

    @property
    def data(self):
        return DataConfig(train="unused", **self.settings)

    def write(self, content, name="rows.csv"):
        path = self.folder / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def source(self, file):
        """`file` is a path or the content of one."""
        return stat(str(self.write(file) if isinstance(file, str | bytes) else file))

    def ingest(self, file, run=serially, **bounds):
        ingested = ingest_file(
            self.source(file), self.data, self.columns, self.store, run, known_labels=self.labels, **bounds
        )
        self.columns = ingested.columns
        self.labels |= set(ingested.labels)
        self.segments += ingested.segments
        return ingested

    def refusal(self, file):
        """The message, having checked that the file left nothing in the store."""
        before = self.store.list("segments")
        with pytest.raises(InputError) as caught:
            self.ingest(file)
        assert self.store.list("segments") == before
        return str(caught.value)

    def rows(self, file):
        """The rows that a file stores, sorted: its inputs in the store's order, then its targets."""
        return self.stored(self.ingest(file))

    def stored(self, ingested):
        batches = (StoredSegment(self.store, segment).read() for segment in ingested.segments)
        return sorted((row for batch in batches for row in plain_rows(batch)), key=repr)

    def hashes(self, ingested):
        """For each row, sorted: the two hashes that tell it from others, and whether it is held out."""
        holdout = Holdout(Split.asked(self.data, ingested.columns), ingested.columns)
        rows = []
        for segment, held in holdout.of_segments(self.store, ingested.segments, serially).items():
            found = open_index(self.store, segment, segment.basis).in_row_order()
            rows += zip(found.identities.tolist(), found.contents.tolist(), held.mask.tolist(), strict=True)
        return sorted(rows)

    def schema(self, ingested=None, previous=None):
        segments = ingested.segments if ingested else self.segments
        return build_schema(self.columns, list(map(Portion.whole, segments)), self.store, self.data, previous)

    def encoded(self, schema, ingested=None):
        pairs = [
            SegmentReader(self.store, segment, schema).read(chunk)[:2]
            for segment in (ingested.segments if ingested else self.segments)
            for chunk in range(-(-segment.rows // segment.chunk_rows))
        ]
        return tuple(np.concatenate(arrays) for arrays in zip(*pairs, strict=True))


def table(*rows):
    """Rows as CSV, in which None is an empty field."""
    return "".join(",".join("" if cell is None else str(cell) for cell in row) + "\n" for row in rows)


def in_order(rows):
    """Expected rows as `Shelf.rows` gives them."""
    return sorted((tuple(float(c) if isinstance(c, int) else c for c in row) for row in rows), key=repr)


def plain_rows(batch):
    numbers = [
        [None if math.isnan(v) else v for v in column]
        for column in dense(batch.numbers).T.astype(float).tolist()
    ]
    columns = dict(zip(batch.number_columns, numbers, strict=True))
    columns |= {
        column: [values[code] for code in codes] for column, (codes, values) in batch.categories.items()
    }
    if isinstance(batch.targets, np.ndarray):
        targets = batch.targets.T.tolist()
    else:
        targets = [[batch.targets.values[code] for code in batch.targets.codes]]
    return list(zip(*(columns[each] for each in sorted(columns)), *targets, strict=True))
