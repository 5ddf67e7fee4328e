"""The plan stage: from the config, the live version and the new deliveries to a plan and a first state."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tidemill.config.settings import Config
from tidemill.config.training import TrainingConfig
from tidemill.data.columns import Columns
from tidemill.data.features.fitting import build_schema
from tidemill.data.features.schema import Schema
from tidemill.data.history.deliveries import Delivery
from tidemill.data.sampling.order import Sampling
from tidemill.engine import Engine
from tidemill.errors import InputError
from tidemill.executor import Mapper, serially
from tidemill.models.sizing import Size
from tidemill.nn.optimisers import Average, Optimiser
from tidemill.pipeline import images
from tidemill.pipeline.nets import Net, carried_slots, first_net, size_for, wants_bag
from tidemill.pipeline.selection import Selection
from tidemill.tasks import task_of
from tidemill.training import defaults, image_defaults
from tidemill.training.plan import Plan, Schedule, State
from tidemill.training.shards import default_shards
from tidemill.training.strategies import LocalSteps, Strategy, Synchronous
from tidemill.versions.ledger import Ledger
from tidemill.versions.snapshot import Snapshot


@dataclass(frozen=True)
class PlannedRun:
    """A plan with its place in the store. `parent` is None when it starts from fresh weights."""

    plan: Plan
    start: State
    parent: int | None
    deliveries: list[Delivery]
    selection: Selection
    size: Size
    notes: list[str]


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
    training = (
        defaults.for_ensemble(config.training, selection.rows, selection.holds_out)
        if is_ensemble
        else config.training
    )
    if schema.bag:
        # It takes the ensemble's rate and stopping.
        training, is_ensemble = defaults.for_bag(training, selection.rows), True
    sample = images.sample_of(ledger.store, selection.trained, schema) if size.channels else None
    if sample:
        training = image_defaults.for_convnet(training, selection.rows)
        size = images.with_mirroring(size, training.mirror, sample, bool(parent))
    net = first_net(config, schema, size, parent, sample and sample.x)
    # By generation and not by version number, so that a rejected run leaves no trace in the next.
    strategy = _strategy(training)
    sampling = _sampling(
        training, config.retrain.replay, selection, net, strategy, engine, seed=(config.seed, len(lineage))
    )
    grew = net.disturbed or (earlier and schema.outputs != earlier.outputs)
    novelty = 1.0 if grew else selection.novelty
    plan = Plan(
        store=ledger.store,
        schema=schema,
        network=net.network,
        loss=task_of(schema).loss(training.class_weights, training.label_smoothing),
        optimiser=_optimiser(training, is_ensemble),
        schedule=_schedule(
            training, schema, sampling, novelty if parent else None, is_ensemble, selection.holds_out
        ),
        sampling=sampling,
        engine=engine,
        strategy=strategy,
        average=Average(training.average) if training.average else None,
    )
    if schema.bag:
        plan = replace(plan, optimiser=replace(plan.optimiser, epsilon=defaults.BAG_EPSILON / sampling.batch))
    if size.channels:
        schedule = image_defaults.schedule(training, sampling, schema.features, novelty if parent else None)
        plan = replace(plan, schedule=schedule)
    plan = replace(plan, augmentation=images.augmentation_for(plan, training, size))
    if net.network.takes_statistics and plan.shard_rows < 2:
        raise InputError(
            f"Batch norm needs at least 2 rows in each shard, but {sampling.shards} shards share a batch of "
            f"{min(sampling.batch, sampling.rows)}. Raise training.batch_size, or lower training.shards."
        )
    zeros = np.zeros(net.network.size, np.float32)
    start = State.of(0, dict.fromkeys(plan.collections, zeros) | {"weights": net.weights})
    if parent and not net.disturbed and not sampling.replicas and tuple(parent.slots) == plan.optimiser.slots:
        plan = replace(plan, earlier_steps=parent.optimiser_steps)
        start = replace(start, slots=carried_slots(parent, net.network, net.frozen))
    number, notes = lineage[0].number if lineage else None, list(_notes(selection, net, sampling))
    notes += [images.described(plan.augmentation)] if plan.augmentation else []
    return PlannedRun(plan, start, number, deliveries, selection, size, notes)


def _strategy(training: TrainingConfig) -> Strategy:
    if training.local_steps == 1:
        return Synchronous()
    given = training.block_momentum
    return LocalSteps(
        training.local_steps, defaults.block_momentum(training.shards or 1) if given is None else given
    )


def _sampling(
    training: TrainingConfig,
    replay: float,
    selection: Selection,
    net: Net,
    strategy: Strategy,
    engine: Engine,
    seed: tuple[int, ...],
) -> Sampling:
    replayed = selection.old_rows
    if not net.disturbed:
        replayed = min(round(replay * selection.new_rows), replayed)
    batch = training.window.rows if training.window else training.batch_size
    batch = batch or defaults.batch_size(selection.new_rows + replayed)
    shards = training.shards or default_shards(net.network, min(batch, selection.rows), engine.device)
    whole = net.network.mixes_rows and not strategy.replicas
    return selection.sampling(replayed, batch, 1 if whole else shards, seed, strategy.replicas)


def _notes(selection: Selection, net: Net, sampling: Sampling) -> Iterator[str]:
    if net.disturbed:
        yield "The new inputs or classes change what this net has learned, so all rows are replayed."
    yield from selection.notes()
    if net.network.mixes_rows and not sampling.replicas:
        yield f"The batch stays in one shard, on one worker, because {net.network.mixes_rows}."


def _optimiser(training: TrainingConfig, is_ensemble: bool) -> Optimiser:
    clip_norm = training.clip_norm or (None if training.learning_rate else defaults.CLIP_NORM)
    decay = defaults.WEIGHT_DECAY if training.weight_decay is None else training.weight_decay
    return Optimiser(
        kind=training.optimiser,
        momentum=training.momentum,
        l2=training.l2,
        clip_norm=clip_norm,
        square_decay=defaults.ENSEMBLE_SQUARE_DECAY if is_ensemble else Optimiser.square_decay,
        weight_decay=decay if training.optimiser == "adamw" else 0.0,
    )


def _schedule(
    training: TrainingConfig,
    schema: Schema,
    sampling: Sampling,
    novelty: float | None,
    is_ensemble: bool,
    holds_out: bool,
) -> Schedule:
    """`novelty` is None for a training from scratch."""
    epochs, rate = training.epochs, defaults.learning_rate(training, schema.task, is_ensemble)
    if novelty is not None:
        # The holdout can't stop a retraining: its best weights might be the ones that it started from.
        epochs = epochs or defaults.retraining_epochs(sampling.steps_per_epoch, novelty, is_ensemble)
        rate *= defaults.retraining_rate_scale(novelty)
    elif is_ensemble and not holds_out:
        epochs = epochs or defaults.epochs_without_holdout(sampling.steps_per_epoch)
    return Schedule(
        training.learning_rate or rate,
        epochs and epochs * sampling.steps_per_epoch,
        training.schedule == "cosine",
        training.warmup_steps,
        defaults.stopping(sampling.rows, is_ensemble),
        training.schedule == "linear",
    )
