"""Which net a run trains, and the weights that it starts from: fresh ones, or its parent's grown to fit."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from tidemill import nn
from tidemill.config.settings import Config
from tidemill.data.columns import Columns
from tidemill.data.features.inputs import LIMIT, Input
from tidemill.data.features.schema import Schema
from tidemill.errors import InputError
from tidemill.graph.network import Network
from tidemill.models.bag import build_bag
from tidemill.models.building import build, build_ensemble
from tidemill.models.convnet import build_convnet
from tidemill.models.ensemble import Periods, TableShape
from tidemill.models.factories import Codes
from tidemill.models.growth import grow, keeps_outputs, same_architecture
from tidemill.models.sizing import Size, are_seldom, convnet_size, dense_size, ensemble_size, resized
from tidemill.nn.tracing import weights_of
from tidemill.pipeline.images import wants_convnet
from tidemill.training.recipes.images import smoothing
from tidemill.versions.snapshot import Floats, Snapshot

_MARGIN = 1 / 128
_CHANGED = (
    "The config's model is not the live version's. Run `tidemill train --fresh` to train it on all stored "
    "data (the history is kept), or put the [model] table back."
)


@dataclass(frozen=True)
class Net:
    """A run's net and its first weights. It is `disturbed` if growing has changed what the parent computed."""

    frozen: set[str]
    network: Network
    weights: Floats
    disturbed: bool = False


def wants_ensemble(config: Config, columns: Columns) -> bool:
    model, is_table = config.model, not (columns.shape or _is_wide_and_sparse(columns))
    if model.members or model.width:
        if not is_table:
            raise InputError(
                "model.members and model.width size the net for a table, not for images or wide sparse rows."
            )
        return True
    return is_table and _is_open(config)


def wants_bag(config: Config, columns: Columns) -> bool:
    return _is_wide_and_sparse(columns) and not columns.of_kind("category", "date") and _is_open(config)


def _is_wide_and_sparse(columns: Columns) -> bool:
    return columns.sparse and not columns.shape and columns.is_wide


def _is_open(config: Config) -> bool:
    """An optimiser other than Adam, a window and local steps keep the dense net, for which they are tuned."""
    training = config.training
    names_descent = "optimiser" in training.model_fields_set and not training.optimiser.startswith("adam")
    is_tuned = names_descent or training.window or training.local_steps > 1
    return not (config.model.describes_net or is_tuned)


def is_outgrown(config: Config, live: Snapshot, now: Columns, rows: int, retrainings: int) -> bool:
    """Whether to try a new default net on all `rows`: the data has grown much, or the net is an older default.

    Nor has the ensemble a place for a column that has only `now` become one of categories.
    """
    columns, is_current = live.schema.columns, live.size.members or live.size.channels
    may_choose = (
        not config.model.describes_net
        if is_current
        else wants_ensemble(config, columns) or wants_bag(config, columns) or wants_convnet(config, columns)
    )
    lacks_a_column = live.size.members and set(now.of_kind("category")) > set(columns.of_kind("category"))
    is_due = live.size.is_outgrown(rows, retrainings) or lacks_a_column or needs_new_net(config, live, now)
    return may_choose and bool(is_due)


def needs_new_net(config: Config, live: Snapshot, now: Columns) -> bool:
    """Whether the ensemble can't go on: it gets its first numbers or categories, or sparse rows have grown wide."""
    schema = live.schema
    had_numbers, columns = schema.features > schema.codes, schema.columns
    gets_first = any(
        not had and len(now.of_kind(*kinds)) > len(columns.of_kind(*kinds))
        for had, kinds in ((had_numbers, ("number", "date")), (schema.codes, ("category",)))
    )
    has_widened = wants_bag(config, now) and not wants_ensemble(config, now)
    return bool(live.size.members) and (gets_first or has_widened)


def size_for(config: Config, columns: Columns, rows: int, parent: Snapshot | None) -> Size:
    model = config.model
    if not parent:
        if wants_ensemble(config, columns):
            return ensemble_size(model, rows, len(columns.inputs), columns.is_wide)
        if wants_bag(config, columns):
            return replace(dense_size(rows), rows=rows)
        return convnet_size(columns.shape or (), rows) if wants_convnet(config, columns) else dense_size(rows)
    if parent.size.members and not model.describes_net:
        return resized(parent.size, model)
    if parent.size.members or model.members or model.width or (parent.size.channels and model.describes_net):
        raise InputError(_CHANGED)
    return parent.size


def first_net(
    config: Config, schema: Schema, size: Size, parent: Snapshot | None, images: Floats | None = None
) -> Net:
    """A new convolutional net is fitted to a sample of the `images`."""
    module, network = _build(config, schema, size, images)
    weights = weights_of(module, network)
    frozen = {key for key, each in module.named_parameters() if not each.requires_grad}
    del module
    if not parent:
        return Net(frozen, network, weights)
    if bool(schema.codes) != bool(parent.schema.codes) or not same_architecture(
        _build(config, parent.schema, replace(size, mirrored=parent.size.mirrored))[1],
        parent.network,
        parent.weights,
    ):
        raise InputError(_CHANGED)
    weights = _grown(parent, parent.weights, network, weights)
    return Net(
        frozen,
        network,
        weights,
        # New classes need new filters, and learning those from a sample of the old rows would lose the rest.
        disturbed=network != parent.network
        and bool(size.channels or not keeps_outputs(network, weights, parent.network, parent.weights)),
    )


def _build(
    config: Config, schema: Schema, size: Size, images: Floats | None = None
) -> tuple[nn.Module, Network]:
    if size.channels:
        share = smoothing(config.training)
        return build_convnet(size, schema.input_shape, schema.outputs, config.seed, images, share)
    if bag := schema.bag:
        if config.model.describes_net:
            raise InputError(_CHANGED)
        return build_bag(bag.slots, len(bag.columns), schema.outputs, config.seed)
    logits = schema.task == "classification"
    codes = Codes(schema.codes, len(schema.vocabulary) + 1) if schema.codes else None
    if size.members:
        return build_ensemble(size, _table(schema, size), schema.outputs, config.seed, logits=logits)
    return build(
        config.model, schema.input_shape, schema.outputs, config.seed, size.hidden, logits=logits, codes=codes
    )


def _table(schema: Schema, size: Size) -> TableShape:
    numbers = [each for each in schema.inputs if each.form != "code"]
    categories = Counter(each.column for each in schema.vocabulary)
    return TableShape(
        [each.knots for each in numbers],
        [are_seldom(categories[each.column], size.rows) for each in schema.inputs if each.form == "code"],
        len(schema.vocabulary) + 1,
        [_periods(place, each) for place, each in enumerate(numbers) if each.period],
        size.number_width,
    )


def _periods(place: int, date: Input) -> Periods:
    """From the first date that the net was built for. The last period is left out, as all later dates count as it."""
    assert date.window
    first = date.mean + date.knots[0] / date.gain
    last = min(date.window[1], date.mean + LIMIT / date.gain)
    # Just before the period's true start, so that rounding can't move a time such as midnight to the one before.
    start = (first // date.period - _MARGIN) * date.period
    count = max(int((last - start) / date.period), 0)
    return Periods(place, (start - date.mean) * date.gain, date.period * date.gain, count)


def _grown(parent: Snapshot, old: Floats, network: Network, fresh: Floats) -> Floats:
    grown = grow(parent.network, old, network, fresh)
    if grown is None:
        raise InputError(_CHANGED)
    return grown


def carried_slots(parent: Snapshot, network: Network, frozen: set[str]) -> dict[str, Floats]:
    """A parameter that has been frozen since loses its velocity, or it would coast on."""
    zeros, slots = np.zeros(network.size, np.float32), {}
    for name, slot in parent.slots.items():
        slots[name] = _grown(parent, slot.copy() if frozen else slot, network, zeros)
        for place in network.placements:
            if place.keys[0] in frozen:
                place.within(slots[name]).fill(0)
    return slots
