"""What an ONNX file takes, and the nodes that make a net's inputs of it, as `Encoder` does."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tidemill.data.features.bags import LARGEST, SMALLEST, Bag
from tidemill.data.features.inputs import LIMIT, of_date
from tidemill.data.features.schema import Schema
from tidemill.export.onnx_arrays import Array, stacked
from tidemill.export.onnx_categories import category_places
from tidemill.export.onnx_dates import seconds
from tidemill.export.onnx_ops import Writer
from tidemill.readers.spelling import Spelling

MOST_FLOAT32_OFFSET = 1e3
"""A column whose mean is more deviations than this from 0, as a timestamp's is, needs float64 input."""


class Feed(NamedTuple):
    """An input of the file."""

    name: str
    dtype: Any
    row_shape: tuple[int, ...] = ()


def takes_columns(schema: Schema) -> bool:
    """Whether the file has an input for each column. Plain numbers and images come as one array."""
    return any(each.form != "value" or schema.columns.kinds[each.column] == "date" for each in schema.inputs)


def from_array(writer: Writer, schema: Schema, shape: tuple[int, ...]) -> tuple[list[Feed], Array]:
    mean, gain, _ = schema.scaling
    is_precise = (np.abs(mean * gain) > MOST_FLOAT32_OFFSET).any() or (np.abs(mean) > 1e30).any()
    feed = Feed("input", np.float64 if is_precise else np.float32, shape)
    raw = _with_gaps(Array(writer, feed.name), feed.dtype, schema)
    return [feed], _scaled(
        raw, mean.astype(feed.dtype).reshape(shape), gain.astype(feed.dtype).reshape(shape)
    )


def from_sparse_rows(writer: Writer, schema: Schema, bag: Bag) -> tuple[list[Feed], Array]:
    """Dense rows, since few runtimes take sparse ones. A bag's slots are filled as by `BagEncoder`, largest first."""
    columns = schema.columns.of_kind("number")
    feed = Feed("input", np.float32, (len(columns),))
    raw = Array(writer, feed.name).take(np.searchsorted(columns, bag.columns), axis=1).astype(np.float64)
    raw = _with_gaps(raw, np.float64, schema)
    sizes = np.log(np.minimum(abs(raw), LARGEST) / bag.units + 1.0) * bag.weights
    sizes = (abs(raw) >= SMALLEST).where(sizes, 0.0)
    lengths = np.sqrt(sizes.apply("ReduceL2", [1]) * bag.length)
    values = (sizes > 0.0).where((raw < 0.0).where(-sizes, sizes) / lengths, 0.0)
    values = values.apply("Pad", [0, 0, 0, max(0, bag.slots - len(bag.columns))])
    _, places = abs(values).apply_all("TopK", 2, [bag.slots])
    values = values.apply("GatherElements", places, axis=1)
    codes = (abs(values) > 0.0).where(places + 1, 0)
    return [feed], values.astype(np.float32).joined(codes.astype(np.float32), axis=1)


def from_columns(writer: Writer, schema: Schema, taken: Collection[str]) -> tuple[list[Feed], Array]:
    """A column whose name is empty, or is `taken` by an output or an earlier column, gets `_input` after it."""
    columns, names = schema.columns, {"", *taken}
    feeds: dict[int, Feed] = {}
    for column in sorted(
        {*columns.of_kind("number", "date", "category"), *(each.column for each in schema.inputs)}
    ):
        name = columns.names[column]
        while name in names:
            name += "_input"
        names.add(name)
        feeds[column] = Feed(name, np.float64 if columns.kinds[column] == "number" else object)
    given = {column: Array(writer, feed.name) for column, feed in feeds.items()}
    places, blocks = zip(*_of_numbers(given, schema), *_of_categories(given, schema), strict=True)
    first, *others = (block.astype(np.float32) for block in blocks)
    return list(feeds.values()), first.joined(*others, axis=1).take(
        np.argsort(np.concatenate(places)), axis=1
    )


def _of_numbers(given: Mapping[int, Array], schema: Schema) -> Iterator[tuple[list[int], Array]]:
    """Blocks of inputs, each with their places."""
    inputs, columns = schema.inputs, schema.columns
    places = _places(schema, "value")
    if not places:
        return
    values = [inputs[place] for place in places]
    raw = {
        each.column: seconds(given[each.column], schema.spelling_of(each.column), columns.names[each.column])
        if columns.kinds[each.column] == "date"
        else _with_gaps(given[each.column], np.float64, schema)
        for each in values
    }
    numbers, sources = stacked([*raw.values()]), {column: source for source, column in enumerate(raw)}
    low, high = np.array([each.window or (-np.inf, np.inf) for each in values], np.float64).T
    inside = (numbers < low).where(low, (numbers > high).where(high, numbers))
    mean, gain, _ = schema.scaling
    yield places, _scaled(inside, mean[places], gain[places])
    if gaps := _places(schema, "missing"):
        yield gaps, numbers.take([sources[inputs[place].column] for place in gaps], axis=1).apply("IsNaN")
    for place, each in enumerate(inputs):
        if each.form not in ("value", "missing", "is", "code"):
            moments = raw[each.column]
            yield [place], stacked([moments.apply("IsNaN").where(0.0, of_date(each, moments))])


def _of_categories(given: Mapping[int, Array], schema: Schema) -> Iterator[tuple[list[int], Array]]:
    codes, flags = _places(schema, "code"), _places(schema, "is")
    columns = list(dict.fromkeys(schema.inputs[place].column for place in codes + flags))
    if not columns:
        return
    found = category_places({column: given[column] for column in columns}, schema)

    def for_each(places: list[int]) -> Array:
        return found.take([columns.index(schema.inputs[place].column) for place in places], axis=1)

    if codes:
        yield codes, for_each(codes).apply("Max", 0)
    if flags:
        yield flags, for_each(flags).apply("Equal", flags)


def _places(schema: Schema, form: str) -> list[int]:
    return [place for place, each in enumerate(schema.inputs) if each.form == form]


def _with_gaps(numbers: Array, dtype: Any, schema: Schema) -> Array:
    """With NaN for a mark such as -999."""
    for mark in sorted(Spelling(missing=schema.missing).missing_numbers):
        numbers = numbers.apply("Equal", dtype(mark)).where(dtype(np.nan), numbers)
    return numbers


def _scaled(raw: Array, mean: Any, gain: Any) -> Array:
    scaled: Array = (raw - mean) * gain
    number = mean.dtype.type
    inside = scaled.apply("Clip", number(-LIMIT), number(LIMIT))
    return scaled.apply("IsNaN").where(number(0), inside).astype(np.float32)
