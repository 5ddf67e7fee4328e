"""Fitting a schema to stored rows. A later schema only adds to an earlier one, so old weights keep their meaning."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from tidemill.config.data import DataConfig
from tidemill.data.columns import Columns
from tidemill.data.features.bags import fit_bag
from tidemill.data.features.inputs import CYCLE_SECONDS, LIMIT, NEVER, Input, category_key, key_among
from tidemill.data.features.knots import with_knots
from tidemill.data.features.schema import Schema, TargetScale, checked_weights
from tidemill.data.features.survey import Survey, spread, survey
from tidemill.data.labels import aliases_of, check_class_count, in_order
from tidemill.data.segments.portions import Portion, count_rows
from tidemill.errors import InputError
from tidemill.readers.spelling import listed
from tidemill.store.objects import Store

_FEW_CATEGORIES = 10
_MOST_CODES = 100_000
_PIXELS_TO_JUDGE = 500_000
_PERIODS, _ROWS_TO_A_PERIOD, _MOST_PERIODS = (3600.0, 86400.0), 8, 30_000
_MOST_SEEN_ONCE = 100_000
# A cycle gets inputs once the dates have gone nearly round it. In a phase never seen, a net answers at random.
_WHOLE_CYCLE = 0.85


def build_schema(
    columns: Columns,
    portions: Sequence[Portion],
    store: Store,
    data: DataConfig,
    previous: Schema | None = None,
    coded: bool = False,
    trained: Sequence[Portion] | None = None,
    binned: bool = False,
    bagged: bool = False,
) -> Schema:
    """The schema of these rows; or `previous`, with the classes and inputs that they bring added at the end.

    If `coded`, a column of categories is one input that holds a code, and not an input for each category.
    If `binned`, a column of numbers has knots. If `bagged`, rows that are sparse enough make a bag.
    Scaling is fitted to the rows that are `trained` on, if those are not all.
    """
    columns = columns.under(data)
    if previous:
        _check_continues(previous.columns, columns)
    old_bag = previous.bag if previous else None
    is_bag = old_bag or (bagged and not previous)
    bag = fit_bag(columns, trained or portions, store, old_bag) if is_bag else None
    found = survey(columns, portions, store, trained, with_inputs=not bag)
    for column, key in previous.seen_once if previous else ():
        found.categories[column][key] += 1
    inputs = (
        (*(each for each in previous.inputs if each.form != "code"), *previous.vocabulary) if previous else ()
    )
    most = _MOST_CODES if coded and "max_categories" not in data.model_fields_set else data.max_categories
    if not columns.shape:
        inputs = _table_inputs(columns, found, inputs, most)
    elif not inputs:
        inputs = tuple(_image_inputs(columns.shape, found))
    if not inputs and not bag:
        raise InputError(
            "No column can be an input: each is empty, ignored or has another text in every row."
        )
    if binned:
        is_wide = columns.is_wide
        inputs = tuple(with_knots(each, found, is_wide) for each in inputs)
    if binned and not previous:
        inputs = tuple(_with_period(each, found, count_rows(portions)) for each in inputs)
    seen_once = _seen_once(found, inputs)
    inputs, vocabulary = (
        _coded(inputs, _with_codes(columns, previous) if binned else None) if coded else (inputs, ())
    )
    schema = Schema(
        columns,
        inputs,
        missing=data.missing,
        vocabulary=vocabulary,
        seen_once=seen_once,
        mean_weight=previous.mean_weight if previous else _mean_weight(columns, found),
        pixel_range=_pixel_range(found, previous) if columns.shape else None,
        max_unknown=data.max_unknown,
        bag=bag,
    )
    if columns.task == "regression":
        return replace(
            schema, target_scales=_target_scales(found, previous.target_scales if previous else ())
        )
    aliases = {} if columns.one_hot else aliases_of(data)
    classes = _renamed(previous.classes, aliases) if previous else columns.one_hot_classes * columns.one_hot
    counts = Counter(dict(zip(classes, previous.class_counts, strict=True)) if previous else ())
    for label, count in found.labels.items():
        counts[aliases.get(label, label)] += count
    classes += tuple(in_order(counts.keys() - {"", *classes}))
    check_class_count("The store", len(classes))
    return replace(
        schema, classes=classes, class_counts=tuple(counts[each] for each in classes), aliases=aliases
    )


def _pixel_range(found: Survey, previous: Schema | None) -> tuple[float, float] | None:
    bounds = np.concatenate([found.low, found.high, previous.pixel_range or () if previous else ()])
    return None if np.isnan(bounds).all() else (float(np.nanmin(bounds)), float(np.nanmax(bounds)))


def _mean_weight(columns: Columns, found: Survey) -> float:
    if columns.weight is None or not len(found.weights):
        return 1.0
    if not found.weights.any():
        raise InputError(f"data.weight names {columns.names[columns.weight]!r}, which is 0 in every row.")
    return float(checked_weights(found.weights, columns).mean())


def _with_period(value: Input, found: Survey, rows: int) -> Input:
    """The shortest that the dates tell apart, and of which they have enough rows in each."""
    if not (value.window and value.knots):
        return value
    moments = found.samples[value.column]
    moments, span = moments[~np.isnan(moments)], (value.knots[-1] - value.knots[0]) / value.gain
    for period in _PERIODS:
        taken = len(np.unique(moments // period))
        is_distinct = period == _PERIODS[-1] or taken > len(np.unique(moments // _PERIODS[-1]))
        if is_distinct and rows >= _ROWS_TO_A_PERIOD * taken and 1 < span / period < _MOST_PERIODS:
            return value._replace(period=period)
    return value


def _seen_once(found: Survey, inputs: tuple[Input, ...]) -> tuple[tuple[int, str], ...]:
    """So that a category which comes once in each delivery gets an input too. New ones come first."""
    known = {(each.column, category_key(each.detail)) for each in inputs if each.form == "is"}
    once = (
        (column, value)
        for column, counts in found.categories.items()
        for value, count in counts.items()
        if count == 1
    )
    return tuple(
        islice((each for each in once if (each[0], category_key(each[1])) not in known), _MOST_SEEN_ONCE)
    )


def _with_codes(columns: Columns, previous: Schema | None) -> Sequence[int]:
    """The ensemble can't gain a column of codes. So it has one from the start, even if no value has repeated yet."""
    return (
        [each.column for each in previous.inputs if each.form == "code"]
        if previous
        else columns.of_kind("category")
    )


def _coded(
    inputs: tuple[Input, ...], columns: Sequence[int] | None
) -> tuple[tuple[Input, ...], tuple[Input, ...]]:
    """The inputs with a code for each of `columns`, or else each that has categories; and the vocabulary."""
    if columns is None:
        columns = [*dict.fromkeys(each.column for each in inputs if each.form == "is")]
    vocabulary = tuple(Input(*each[:3]) for each in inputs if each.form == "is" and each.column in columns)
    codes = [Input(column, "code") for column in columns]
    return (*(each for each in inputs if each.form != "is"), *codes), vocabulary


def _check_continues(old: Columns, new: Columns) -> None:
    if old.weight != new.weight:
        raise InputError(
            "The config changes data.weight, which the live version was trained by. Train with --fresh."
        )
    changed = [
        old.names[each]
        for each in old.of_kind("number", "date", "category")
        if new.kinds[each] != old.kinds[each]
    ]
    if changed or old.shape != new.shape:
        what = f"how {listed(changed)} is used" if changed else "data.shape"
        raise InputError(
            f"The config changes {what}, so the live version's weights don't fit. Train with --fresh."
        )


def _renamed(classes: tuple[str, ...], aliases: dict[str, str]) -> tuple[str, ...]:
    renamed = tuple(aliases.get(name, name) for name in classes)
    if len(set(renamed)) < len(classes):
        raise InputError("data.aliases joins two classes of the live version. Train with --fresh.")
    return renamed


def _image_inputs(shape: tuple[int, ...], found: Survey) -> Iterator[Input]:
    """One scaling for each channel, since a filter must see the same units wherever it stands."""
    channels = shape[0] if len(shape) == 3 else 1
    pixels = math.prod(shape) // channels
    step = max(1, pixels * found.sample.shape[1] // _PIXELS_TO_JUDGE)
    for start in range(0, channels * pixels, pixels):
        mean, deviation, _ = spread(found.sample[start : start + pixels, ::step].ravel())
        for column in found.number_columns[start : start + pixels]:
            yield Input(column, "value", mean=mean, gain=1 / (deviation or 1))


def _table_inputs(
    columns: Columns, found: Survey, old: tuple[Input, ...], max_categories: int
) -> tuple[Input, ...]:
    inputs = {each[:3]: each for each in old}
    others = []
    for index, column in enumerate(found.number_columns):
        known = inputs.get((column, "value", ""))
        if not np.isnan(found.low[index]) and not (known and known.gain):
            inputs[column, "value", ""] = _value_input(found, index, known)
        elif not known:
            continue
        # Earlier rows lack a column that gets its first values now.
        if found.gaps[index] or (old and not known and not columns.sparse):
            others.append(Input(column, "missing"))
        if columns.kinds[column] == "date":
            inputs[column, "value", ""], cycles = _date_inputs(
                found, index, inputs[column, "value", ""], known
            )
            others += cycles
    for column, counts in found.categories.items():
        known_keys = {category_key(each.detail) for each in old if each.column == column}
        others += _category_inputs(column, counts, known_keys, max_categories)
    for each in others:
        inputs.setdefault(each[:3], each)
    return tuple(inputs.values())


def _value_input(found: Survey, index: int, silent: Input | None) -> Input:
    """A column that begins to vary is measured from the value that it had, so that old rows still give 0."""
    column, low, high = found.number_columns[index], float(found.low[index]), float(found.high[index])
    mean, deviation, _ = spread(found.sample[index])
    if silent:
        low, high = min(low, silent.mean), max(high, silent.mean)
    if high - low <= 4 * math.ulp(max(-low, high)):
        return silent or Input(column, "value", mean=low, gain=0.0)
    if silent:
        mean, deviation = silent.mean, math.hypot(deviation, mean - silent.mean)
    # The sample can miss the few rows in which a column differs.
    return Input(column, "value", mean=mean, gain=min(1e300, 1 / (deviation or high - low)))


def _date_inputs(found: Survey, index: int, value: Input, known: Input | None) -> tuple[Input, list[Input]]:
    """The time with its window, widened to take in the new dates, and the inputs of its cycles."""
    moments = found.sample[index][~np.isnan(found.sample[index])]
    # A version that was trained without a window tells only roughly where its dates lay.
    reach = 2 / known.gain if known and known.gain else 0
    earlier = known.window or (known.mean - reach, known.mean + reach) if known else ()
    real = moments[moments < NEVER]
    # Inside the window, it would draw the answers for all later dates towards its own.
    has_never = found.high[index] > NEVER and bool(len(real) or earlier)
    bounds = [*earlier, *(real if has_never else (found.low[index], found.high[index]))]
    window = float(np.nanmin(bounds)), float(np.nanmax(bounds))
    # A stand-in such as 9999-12-31 lies beyond the scaling's limit, and says nothing of the cycles.
    ordinary = moments[np.abs(moments - value.mean) * value.gain <= LIMIT]
    span = np.ptp(window if known or not len(ordinary) else ordinary)
    cycles = [
        Input(value.column, form, name)
        for name, period in CYCLE_SECONDS.items()
        if len(moments)
        and span >= _WHOLE_CYCLE * period
        and np.ptp(np.append(moments, known.window or () if known else ()) % period)
        for form in ("sine", "cosine")
    ]
    return value._replace(window=window), cycles + [Input(value.column, "never")] * bool(has_never)


def _category_inputs(column: int, counts: Counter[str], known: set[str], most: int) -> list[Input]:
    """The commonest categories. One that was seen once teaches nothing, unless the column has only a few."""
    totals, spelled = Counter[str](), dict[str, str]()
    for value in sorted(counts, key=lambda value: (-counts[value], value)):
        totals[category_key(value)] += counts[value]
        spelled.setdefault(category_key(value), value)
    distinct = len(known | totals.keys())
    fewest = 1 if distinct <= _FEW_CATEGORIES else 2
    new = [key for key, count in totals.most_common() if count >= fewest and key_among(key, known) is None]
    return [
        Input(column, "is", spelled[key], gain=float(distinct > 1))
        for key in sorted(new[: max(0, most - len(known))])
    ]


def _target_scales(found: Survey, old: tuple[TargetScale, ...]) -> tuple[TargetScale, ...]:
    scales = []
    for index, values in enumerate(found.targets):
        mean, deviation, reach = spread(values, with_tails=True)
        scale = old[index] if old else TargetScale(mean, deviation or 1.0, LIMIT, floor=0.0)
        needed = (abs(mean - scale.mean) + reach) / scale.deviation if len(values) else 0.0
        floor = None if (values < 0).any() else scale.floor
        scales.append(scale._replace(limit=min(1e15, max(scale.limit, 2 * needed)), floor=floor))
    return tuple(scales)
