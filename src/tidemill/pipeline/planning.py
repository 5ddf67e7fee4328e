"""The plan stage: from the config, the live version and the new deliveries to a plan and a first state."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tidemill.config.settings import Config
from tidemill.data.columns import Columns
from tidemill.data.features.fitting import build_schema
from tidemill.data.features.schema import Schema
from tidemill.data.history.deliveries import Delivery
from tidemill.data.sampling.order import Sampling
from tidemill.engine import Engine
from tidemill.errors import InputError
from tidemill.executor import Mapper, serially
from tidemill.models.sizing import Size
from tidemill.nn.optimisers import Average
from tidemill.pipeline import images
from tidemill.pipeline.nets import Net, carried_slots, first_net, size_for, wants_bag
from tidemill.pipeline.selection import Selection
from tidemill.tasks import task_of
from tidemill.training.plan import Plan, State
from tidemill.training.recipes.dense import Recipe, Retraining
from tidemill.training.recipes.images import ConvnetRecipe
from tidemill.training.recipes.tables import BagRecipe, EnsembleRecipe
from tidemill.training.shards import default_shards
from tidemill.versions.ledger import Ledger
from tidemill.versions.snapshot import Snapshot


@dataclass(frozen=True)
class PlannedRun:
    """A plan with its place in the store. `parent` is None when it starts from fresh weights.

    If it `cross_validates`, folds of its rows may settle on other steps than the plan's.
    """

    plan: Plan
    start: State
    parent: int | None
    deliveries: list[Delivery]
    selection: Selection
    size: Size
    notes: list[str]
    cross_validates: bool


def plan_run(
    config: Config,
    ledger: Ledger,
    parent: Snapshot | None,
    deliveries: list[Delivery],
    engine: Engine,
    run: Mapper = serially,
) -> PlannedRun:
    """`parent` is the live version's snapshot, or None for a first or fresh training."""
    lineage = list(ledger.lineage(ledger.live if parent else None))
    assert ledger.columns
    columns, earlier = Columns.from_json(ledger.columns).under(config.data), parent.schema if parent else None
    origin = (lineage[0].number, earlier.columns) if earlier else None
    selection = Selection(config, ledger, deliveries, columns, origin, run)
    size = size_for(config, columns, selection.rows, parent)
    is_ensemble = bool(size.members)
    schema = build_schema(
        columns,
        selection.arrived,
        ledger.store,
        config.data,
        earlier,
        coded=is_ensemble or config.model.takes_codes,
        trained=selection.trained_on,
        binned=is_ensemble,
        bagged=wants_bag(config, columns),
    )
    on_gpu = engine.device == "cuda"
    recipe = _recipe_for(size, schema)(config.training, schema, selection.rows, selection.holds_out, on_gpu)
    training = recipe.training
    sample = images.sample_of(ledger.store, selection.trained, schema) if size.channels else None
    if sample:
        size = images.with_mirroring(size, training.mirror, sample, bool(parent))
    net = first_net(config, schema, size, parent, sample and sample.x)
    grew = net.disturbed or (earlier and schema.outputs != earlier.outputs)
    novelty = 1.0 if grew else selection.novelty
    retraining = recipe.retraining(novelty, config.retrain.replay, size.epochs) if parent else None
    # By generation and not by version number, so that a rejected run leaves no trace in the next.
    sampling = _sampling(recipe, retraining, selection, net, engine, seed=(config.seed, len(lineage)))
    plan = Plan(
        store=ledger.store,
        schema=schema,
        network=net.network,
        loss=task_of(schema).loss(training.class_weights, training.label_smoothing),
        optimiser=recipe.optimiser(sampling.batch),
        schedule=recipe.schedule(sampling, retraining),
        sampling=sampling,
        engine=engine,
        strategy=recipe.strategy(),
        average=Average(training.average) if training.average else None,
    )
    plan = replace(plan, augmentation=images.augmentation_for(plan, training, size))
    if net.network.takes_statistics and plan.shard_rows < 2:
        advice = "Raise training.batch_size, or lower" if sampling.batch < sampling.rows else "Lower"
        raise InputError(
            f"Batch norm needs at least 2 rows in each shard, but {sampling.shards} shards share a batch of "
            f"{min(sampling.batch, sampling.rows)}. {advice} training.shards."
        )
    zeros = np.zeros(net.network.size, np.float32)
    start = State.of(0, dict.fromkeys(plan.collections, zeros) | {"weights": net.weights})
    if parent and not net.disturbed and not sampling.replicas and tuple(parent.slots) == plan.optimiser.slots:
        plan = replace(plan, earlier_steps=parent.optimiser_steps)
        start = replace(start, slots=carried_slots(parent, net.network, net.frozen))
    number, notes = lineage[0].number if lineage else None, list(_notes(selection, net, sampling))
    notes += [images.described(plan.augmentation)] if plan.augmentation else []
    cross_validates = not parent and recipe.cross_validates()
    return PlannedRun(plan, start, number, deliveries, selection, size, notes, cross_validates)


def _recipe_for(size: Size, schema: Schema) -> type[Recipe]:
    if size.channels:
        return ConvnetRecipe
    return BagRecipe if schema.bag else EnsembleRecipe if size.members else Recipe


def _sampling(
    recipe: Recipe,
    retraining: Retraining | None,
    selection: Selection,
    net: Net,
    engine: Engine,
    seed: tuple[int, ...],
) -> Sampling:
    replayed = selection.old_rows
    if retraining and not net.disturbed:
        replayed = min(round(retraining.replay * selection.new_rows), replayed)
    batch, replicas = recipe.batch(selection.new_rows + replayed), recipe.strategy().replicas
    shards = recipe.training.shards or max(
        default_shards(net.network, min(batch, selection.rows), engine.device),
        recipe.fewest_shards(),
    )
    whole = net.network.mixes_rows and not replicas
    sampling = selection.sampling(replayed, batch, 1 if whole else shards, seed, replicas)
    return replace(sampling, full_batches=recipe.full_batches and sampling.shuffle)


def _notes(selection: Selection, net: Net, sampling: Sampling) -> Iterator[str]:
    if net.disturbed:
        yield "The new inputs or classes change what this net has learned, so all rows are replayed."
    yield from selection.notes()
    if net.network.mixes_rows and not sampling.replicas:
        yield f"The batch stays in one shard, on one worker, because {net.network.mixes_rows}."
