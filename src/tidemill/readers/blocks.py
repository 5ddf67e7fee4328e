"""What every format offers: a layout that describes the file, and a reader that turns its parts into blocks."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tidemill.config.data import DateOrder

# An "empty" column has shown no value yet. An "ignored" one is never read for training.
Kind = Literal["number", "date", "category", "empty", "ignored"]

Matrix = Any
"""(rows, columns) of numbers: a NumPy array, or from a sparse format SciPy's `csr_array`."""


class Coded(NamedTuple):
    """A column of text, as indices into its values. A missing value is the empty string."""

    codes: NDArray[np.integer[Any]]
    values: Sequence[str]


class Notation(NamedTuple):
    """How one column is written. The file that first shows it decides, so a value means the same in every file."""

    unit: str = ""  # a currency, % or a word, which its numbers may have beside them
    fractions: bool = False  # its numbers lay between -1 and 1, so 12% can only be 0.12
    truths: tuple[str, ...] = ()  # how false and true are stored, if it has nothing else
    values: tuple[str, ...] = ()  # marks such as NA that are categories of it
    gaps: tuple[str, ...] = ()  # marks that mean missing in it, even in a format that has nulls
    optional: bool = False  # records leave out its key where it is missing
    largest_share: float = 0.0  # of its percentages, if any was beyond 100%

    @property
    def bare_limit(self) -> float:
        """Among percentages, a larger number without the sign can't be a share: 8.0 would be 800%."""
        return max(1.0, self.largest_share) if self.unit == "%" else np.inf


PLAIN = Notation()


@dataclass(frozen=True)
class Hints:
    """What the config and earlier files lead a reader to expect."""

    names: tuple[str, ...] = ()
    widths: tuple[int, ...] = ()
    headerless: bool = False
    date_order: DateOrder | None = None
    decimal: str | None = None
    start: int = 0  # the bytes before this offset have been read before
    shape: tuple[int, ...] | None = None
    optional: tuple[str, ...] = ()  # the keys that earlier records left out now and then
    partitioned: bool = False  # the first file got columns from its folders' names
    numbers: tuple[str, ...] = ()  # the names of the columns of that kind
    categories: tuple[str, ...] = ()


@dataclass(frozen=True)
class Request:
    """The columns to read, by their positions in the file."""

    numbers: tuple[int, ...] = ()
    dates: frozenset[int] = frozenset()  # those of `numbers` to give in seconds since 1970
    targets: tuple[int, ...] = ()
    one_hot: bool = False  # the targets of a row must be a single 1 among zeros
    texts: tuple[int, ...] = ()
    copied: tuple[int, ...] = ()
    hashed: tuple[tuple[int, Kind], ...] = ()  # wanted only to tell rows apart, each with how it is read
    key: frozenset[int] = frozenset()  # those of `hashed` that a row can't do without
    weight: int | None = None  # the one of `numbers` that must be 0 or more in every row with a target
    to_learn_from: bool = False  # so a last row that merely seems cut off is bad
    notations: Mapping[int, Notation] = field(default_factory=dict)

    @property
    def values(self) -> tuple[int, ...]:
        """The columns that must hold one value in each row."""
        return (*self.numbers, *self.targets, *self.texts)

    @property
    def positions(self) -> list[int]:
        return sorted({*self.values, *self.copied, *dict(self.hashed)})


@dataclass(frozen=True)
class BadRow:
    """A row that can't be read. `line` counts from 1 at the start of the part. A fatal one can't be set aside."""

    line: int
    problem: str
    column: str | None = None
    text: str = ""
    fatal: bool = False


@dataclass(frozen=True)
class Block:
    """Consecutive rows of a file, bad ones included. A missing number is NaN.

    float64 rounds whole numbers past 2**53. `remainders` has what it left off, for such columns of `numbers`.
    """

    numbers: Matrix
    targets: NDArray[Any]
    texts: Sequence[Coded] = ()
    copied: Sequence[pa.ChunkedArray] = ()
    bad: Mapping[int, BadRow] = field(default_factory=dict)  # by row of the block
    stop: int | None = None  # in text, the offset after the last row
    remainders: Mapping[int, NDArray[np.int16]] = field(default_factory=dict)
    hashes: Sequence[NDArray[np.uint64]] = ()

    def __len__(self) -> int:
        return len(self.targets)


class Part(NamedTuple):
    """A stretch of a file that one task reads: bytes of text, or row groups of Parquet."""

    start: int
    stop: int


class Reader(ABC):
    """Reads a file's parts as blocks. It is small and picklable. A format that can't be split is one part."""

    unit = "row"

    def parts(self, start: int = 0) -> list[Part]:
        return [Part(0, 1)]

    def short_parts(self, rows: int) -> list[Part]:
        """Parts of about so many rows each, or none if the file can't be cut so fine."""
        return []

    def align(self, part: Part) -> Part:
        """The part, from where its first row seems to begin."""
        return part

    def lines_before(self, starts: Sequence[int]) -> list[int]:
        """How many lines or rows precede each of these ascending starts of parts."""
        return [0] * len(starts)

    @abstractmethod
    def read(self, part: Part, request: Request) -> Iterator[Block]: ...


@dataclass(frozen=True)
class Layout:
    """What the beginning of a file shows."""

    reader: Reader
    names: tuple[str, ...]  # positions as text, unless `named`
    named: bool
    sample: Callable[[int], list[str]]  # some values of a column
    kind: Callable[[int], Kind]
    guesses: Mapping[str, Any]  # by the key in [data] that overrides each
    targets: tuple[int, ...] | None = None  # where the format itself says which columns are targets
    labelled: bool = False  # the format's targets are classes
    shape: tuple[int, ...] | None = None
    sparse: bool = False  # columns that the file doesn't mention are zero
    row_name: str | None = None  # what its rows are known by, which each block has as a last `copied` column
    typed: bool = False  # the format has nulls, so its text is never a mark for a missing category
    empty: bool = False  # it is whole, and has no rows
    folder_keys: int = 0  # how many of the columns, the last, come from the names of its folders
    optional: frozenset[int] = frozenset()  # the keys that some of its records leave out


def positions(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


def faults(block: Block, request: Request) -> dict[int, tuple[int, str]]:
    """The bad rows of a block, each with its column and what is wrong. Unreadable values arrive as infinity."""
    found: dict[int, tuple[int, str]] = {}
    if request.one_hot:
        ones = zeros = np.zeros(len(block), np.int16)
        for values in block.targets.T:
            ones, zeros = ones + (values == 1), zeros + (values == 0)
        suspects = np.flatnonzero((ones != 1) | (zeros != len(request.targets) - 1))
        for row in suspects[~np.isnan(block.targets[suspects]).all(axis=1)].tolist():
            found[row] = (request.targets[0], "begins targets that are not one-hot (a single 1 among zeros)")
    for (column, _), hashes in zip(request.hashed, block.hashes, strict=True):
        if column in request.key:
            found |= dict.fromkeys(np.flatnonzero(hashes == 0).tolist(), (column, "is no key (see data.key)"))
    if request.weight is not None:
        weights = _column(block.numbers, request.numbers.index(request.weight))
        rows = np.flatnonzero(
            ~(weights >= 0) & labelled(block.targets if request.targets else block.texts[-1])
        )
        found |= dict.fromkeys(rows.tolist(), (request.weight, "is no weight of 0 or more (see data.weight)"))
    for matrix, columns in ((block.targets, request.targets), (block.numbers, request.numbers)):
        stored = matrix if isinstance(matrix, np.ndarray) else matrix.data
        if matrix.dtype.kind == "f" and np.isinf(stored).any():
            # Backwards, so that a row is left with its first fault.
            for row, place in reversed(np.transpose((abs(matrix) == np.inf).nonzero()).tolist()):
                found[row] = (columns[place], _unreadable(columns[place], request))
    return dict(sorted(found.items()))


def _unreadable(position: int, request: Request) -> str:
    if position in request.dates:
        return "is not a date"
    if request.notations.get(position, PLAIN).unit == "%":
        return "is neither a percentage, such as 8%, nor a share, such as 0.08"
    return "is not a finite number"


def labelled(targets: Coded | NDArray[Any]) -> NDArray[np.bool_]:
    """Which rows have all their targets."""
    if isinstance(targets, Coded):
        present: NDArray[np.bool_] = np.array([bool(label) for label in targets.values], bool)
        return present.take(targets.codes)
    return np.asarray(~np.isnan(targets).any(axis=1))


def _column(matrix: Matrix, place: int) -> NDArray[Any]:
    return matrix[:, place] if isinstance(matrix, np.ndarray) else np.ravel(matrix[:, [place]].toarray())


def quoted(value: object) -> str:
    """A value for a message: short, and with no character that a terminal would act on."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")
