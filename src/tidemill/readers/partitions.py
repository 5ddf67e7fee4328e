"""Hive's partitions: a folder named `region=east` gives each row of the files in it a column `region`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from tidemill.config.data import DataConfig
from tidemill.errors import InputError
from tidemill.readers.blocks import (
    Block,
    Coded,
    Hints,
    Kind,
    Layout,
    Part,
    Reader,
    Request,
    faults,
    positions,
)
from tidemill.readers.cells import to_block
from tidemill.readers.sources.files import Source
from tidemill.readers.spelling import Spelling, name_key


def with_mixed_keys(sources: Sequence[Source], data: DataConfig) -> list[Source]:
    """One folder can't show that store=101 is a code like store=A7, so each file is told what all of them show."""
    spelling, kinds = Spelling(missing=data.missing), defaultdict[str, set[Kind]](set)
    for key, value in {pair for source in sources for pair in source.partitions}:
        kinds[key].add(spelling.kind([value or ""]))
    mixed = frozenset(key for key, found in kinds.items() if len(found - {"empty"}) > 1)
    return [replace(each, mixed_keys=mixed) if mixed and each.partitions else each for each in sources]


def with_partitions(layout: Layout, source: Source, data: DataConfig, hints: Hints) -> Layout:
    """The keys come after the file's own columns. A key that the file has too is read from the file."""
    own = set(map(name_key, layout.names))
    keys = {key: value for key, value in source.partitions if name_key(key) not in own}
    # Without names, further columns would put a file out of step with a store that began without them.
    is_positional = bool(hints.widths) and (hints.headerless or not layout.named)
    if not keys or layout.targets is not None or (is_positional and not hints.partitioned):
        return layout
    width, values = len(layout.names), tuple(keys.values())
    spelling = Spelling(None, data.date_order or hints.date_order, data.missing, typed=True, alone=True)

    def kind(position: int) -> Kind:
        if position < width:
            return layout.kind(position)
        if list(keys)[position - width] in source.mixed_keys:
            return "category"
        found = spelling.kind([text := values[position - width] or ""])
        return "category" if found == "empty" and spelling.text(text) else found

    return replace(
        layout,
        reader=PartitionReader(source.name, layout.reader, width, tuple(keys), values, spelling),
        names=(*layout.names, *keys) if layout.named else positions(width + len(keys)),
        sample=lambda position: (
            layout.sample(position) if position < width else [values[position - width] or ""]
        ),
        kind=kind,
        folder_keys=len(keys),
    )


@dataclass(frozen=True)
class PartitionReader(Reader):
    name: str
    reader: Reader
    width: int  # of the file itself
    keys: tuple[str, ...]
    values: tuple[str | None, ...]
    spelling: Spelling

    @property
    def unit(self) -> str:  # type: ignore[override]
        return self.reader.unit

    def parts(self, start: int = 0) -> list[Part]:
        return self.reader.parts(start)

    def short_parts(self, rows: int) -> list[Part]:
        return self.reader.short_parts(rows)

    def align(self, part: Part) -> Part:
        return self.reader.align(part)

    def lines_before(self, starts: Sequence[int]) -> list[int]:
        return self.reader.lines_before(starts)

    def read(self, part: Part, request: Request) -> Iterator[Block]:
        row = to_block(
            lambda at: pa.chunked_array([[self.values[at - self.width]]], pa.string()),
            1,
            _restricted(request, lambda at: at >= self.width),
            self.spelling,
        )
        for block in self.reader.read(part, _restricted(request, lambda at: at < self.width)):
            if any(each.fatal for each in block.bad.values()):
                yield block
                return
            whole = self._joined(block, row, request)
            for index, (at, problem) in faults(whole, request).items():
                if index not in block.bad:
                    what = (
                        "a value"
                        if at < self.width
                        else f"the folder {self.keys[at - self.width]}={self.values[at - self.width] or ''}"
                    )
                    raise InputError(
                        f"{self.name}: {what} {problem}. Correct it, or list its column in data.categories."
                    )
            yield whole

    def _joined(self, block: Block, row: Block, request: Request) -> Block:
        """The file's block, with the folders' one row beside each of its own."""
        zeros = np.zeros(len(block), np.int32)

        def merged(wanted: Sequence[int], own: Sequence[Any], others: Sequence[Any]) -> list[Any]:
            sides = iter(own), iter(others)
            return [next(sides[at >= self.width]) for at in wanted]

        def matrix(wanted: Sequence[int], own: Any, others: Any) -> Any:
            return np.array(merged(wanted, own.T, others[zeros].T)).T if others.size else own

        lefts = [[each.remainders.get(at) for at in range(each.numbers.shape[1])] for each in (block, row)]
        remainders = merged(
            request.numbers, lefts[0], [None if each is None else each[zeros] for each in lefts[1]]
        )
        return replace(
            block,
            numbers=matrix(request.numbers, block.numbers, row.numbers),
            targets=matrix(request.targets, block.targets, row.targets),
            texts=merged(
                request.texts, block.texts, [Coded(codes[zeros], values) for codes, values in row.texts]
            ),
            copied=merged(request.copied, block.copied, [each.take(zeros) for each in row.copied]),
            remainders={place: each for place, each in enumerate(remainders) if each is not None},
            hashes=merged(list(dict(request.hashed)), block.hashes, [each[zeros] for each in row.hashes]),
        )


def _restricted(request: Request, is_wanted: Callable[[int], bool]) -> Request:
    has_targets = all(map(is_wanted, request.targets or request.texts[-1:]))
    return replace(
        request,
        numbers=tuple(filter(is_wanted, request.numbers)),
        dates=frozenset(filter(is_wanted, request.dates)),
        targets=tuple(filter(is_wanted, request.targets)),
        one_hot=request.one_hot and has_targets,
        texts=tuple(filter(is_wanted, request.texts)),
        copied=tuple(filter(is_wanted, request.copied)),
        hashed=tuple(each for each in request.hashed if is_wanted(each[0])),
        weight=request.weight
        if request.weight is not None and is_wanted(request.weight) and has_targets
        else None,
    )
