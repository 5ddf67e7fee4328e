"""The ways in which a delivery goes wrong upstream. Each takes a stream, its rows and a generator of random numbers."""

from collections.abc import Callable, Iterable

from numpy.random import Generator

from benchmarks.gate.streams import Row, Stream

Spoiling = Callable[[Stream, list[Row], Generator], list[Row]]


def _with(rows: list[Row], column: str, values: Iterable[object]) -> list[Row]:
    return [{**row, column: str(value)} for row, value in zip(rows, values, strict=True)]


def _column(rows: list[Row], column: str) -> list[str]:
    return [row[column] for row in rows]


def _positives_lost(share: float, blank: bool = False) -> Spoiling:
    def spoil(stream: Stream, rows: list[Row], random: Generator) -> list[Row]:
        instead = "" if blank else stream.negative
        labels = _column(rows, stream.target)
        lost = (instead if each == stream.positive and random.random() < share else each for each in labels)
        return _with(rows, stream.target, lost)

    return spoil


def _target_times(factor: float) -> Spoiling:
    """Rounded, so that fractions in a column of counts don't give it away."""
    return lambda stream, rows, _: _with(
        rows, stream.target, (round(float(each) * factor) for each in _column(rows, stream.target))
    )


def _shuffled(stream: Stream, rows: list[Row], random: Generator) -> list[Row]:
    return _with(rows, stream.target, random.permutation(_column(rows, stream.target)))


def _slipped(stream: Stream, rows: list[Row], random: Generator) -> list[Row]:
    labels, by = _column(rows, stream.target), random.choice([-1, 1])
    return _with(rows, stream.target, labels[by:] + labels[:by])


def _emptied(stream: Stream, rows: list[Row], _: Generator) -> list[Row]:
    return _with(rows, stream.useful, [""] * len(rows))


def _other_units(stream: Stream, rows: list[Row], random: Generator) -> list[Row]:
    column, factor = random.choice(stream.numbers), random.choice([0.001, 1 / 60, 2.54, 12, 1000])
    return _with(rows, column, (each and f"{float(each) * factor:.6g}" for each in _column(rows, column)))


def _swapped(stream: Stream, rows: list[Row], _: Generator) -> list[Row]:
    one, other = stream.numbers
    return [{**row, one: row[other], other: row[one]} for row in rows]


OF_CLASSES = {
    "positives lost": _positives_lost(1),
    "positives blank": _positives_lost(1, blank=True),
    "four positives in five lost": _positives_lost(0.8),
}
OF_VALUES = {"target all zero": _target_times(0), "target halved": _target_times(0.5)}
OF_BOTH = {
    "labels shuffled": _shuffled,
    "labels slipped by a row": _slipped,
    "most useful column empty": _emptied,
    "a column in other units": _other_units,
    "two columns swapped": _swapped,
}


def spoilings_of(stream: Stream) -> dict[str, Spoiling]:
    return (OF_CLASSES if stream.positive else OF_VALUES) | OF_BOTH
