"""The plan stage: from the config, the live version and the new deliveries to a plan and a first state."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tidemill import nn
from tidemill.config.settings import Config
from tidemill.config.training import TrainingConfig
from tidemill.data.columns import Columns
from tidemill.data.features.fitting import build_schema
from tidemill.data.features.schema import Schema
from tidemill.data.ingest.deliveries import Delivery, segments_of
from tidemill.data.sampling.chunks import count_rows, portions_of
from tidemill.data.sampling.order import Sampling
from tidemill.data.segments.segment import Segment, Side
from tidemill.engine import Engine
from tidemill.errors import InputError
from tidemill.graph.network import Network
from tidemill.graph.objective import Loss
from tidemill.nn.optimisers import Optimiser
from tidemill.training import defaults
from tidemill.training.plan import Plan, Schedule, State
from tidemill.training.shards import default_shards
from tidemill.versions.growth import grow, keeps_outputs, same_architecture
from tidemill.versions.ledger import Ledger
from tidemill.versions.snapshot import Floats, Snapshot

# Fewer distinct held-out rows than this measure nothing, and the model can't spare them.
FEWEST_HELD_OUT = 30
_CHANGED = (
    "The config's model is not the live version's. Run `tidemill train --fresh` to train it on all stored "
    "data (the history is kept), or put the [model] table back."
)


@dataclass(frozen=True)
class PlannedRun:
    """A plan with its place in the store. `parent` is None when it starts from fresh weights."""

    plan: Plan
    start: State
    parent: int | None
    deliveries: list[Delivery]
    held_out: tuple[Side, ...]
    """The sides that scores are taken on: the holdout, or all rows where there are too few to hold any out."""
    default_hidden: tuple[int, ...]
    notes: list[str]


def plan_run(
    config: Config, ledger: Ledger, parent: Snapshot | None, deliveries: list[Delivery], engine: Engine
) -> PlannedRun:
    """`parent` is the live version's snapshot, or None for a first or fresh training."""
    training, lineage = config.training, list(ledger.lineage(ledger.live if parent else None))
    learned = ledger.learned(ledger.live) if parent else set()
    new = _in_order(deliveries, training)
    old = _in_order([each for each in ledger.usable() if each.number in learned], training)
    assert ledger.columns
    schema = build_schema(
        Columns.from_json(ledger.columns), new, ledger.store, config.data, parent.schema if parent else None
    )
    rows = count_rows(portions_of([*new, *old], "train", "holdout"))
    hidden = parent.default_hidden if parent else defaults.hidden(rows)
    module, network = _build(config, schema, hidden)
    weights, notes, disturbed = network.pack(module.state_dict()), [], False
    if parent:
        if not same_architecture(_build(config, parent.schema, hidden)[1], parent):
            raise InputError(_CHANGED)
        weights = _grown(parent, parent.weights, network, weights)
        if disturbed := not keeps_outputs(network, weights, parent):
            notes.append(
                "The new inputs or classes change what this net has learned, so all rows are replayed."
            )

    spare = _can_spare_holdout([*new, *old]) and any(segment.train_rows for segment in (*new, *old))
    sides: tuple[Side, ...] = ("train",) if spare else ("train", "holdout")
    if not spare:
        notes.append(
            "Too few distinct rows to hold any out: all are trained on, so the scores are optimistic."
        )
    # A delivery of a row or two may fall wholly in the holdout.
    new_portions, old_portions = (
        portions_of(new, *sides) or portions_of(new, "holdout"),
        portions_of(old, *sides),
    )
    replayed = min(round(config.retrain.replay * count_rows(new_portions)), count_rows(old_portions))
    replayed = count_rows(old_portions) if disturbed else replayed
    batch = training.window.rows if training.window else training.batch_size
    batch = batch or defaults.batch_size(count_rows(new_portions) + replayed)
    replicas = training.local_steps > 1
    shards = training.shards or default_shards(network, min(batch, rows), engine.device)
    if network.mixes_rows and not replicas:
        shards = 1
        notes.append(f"The batch stays in one shard, on one worker, because {network.mixes_rows}.")
    # By generation and not by version number, so that a rejected run leaves no trace in the next.
    seed = (config.seed, len(lineage))
    sampling = Sampling(
        new_portions,
        old_portions if replayed else (),
        replayed,
        batch * shards if replicas else batch,
        shards,
        seed,
        training.shuffle,
        training.window,
        replicas,
    )
    novelty = None
    if parent:
        grew = disturbed or schema.outputs != parent.schema.outputs
        novelty = 1.0 if grew else count_rows(new_portions) / count_rows(new_portions + old_portions)
    clip_norm = training.clip_norm or (None if training.learning_rate else defaults.CLIP_NORM)
    block_momentum = training.block_momentum
    plan = Plan(
        ledger.store,
        schema,
        network,
        _loss(training, schema),
        Optimiser(training.optimiser, training.momentum, training.l2, clip_norm),
        _schedule(training, schema, sampling, novelty),
        sampling,
        engine,
        training.local_steps,
        defaults.block_momentum(shards) if block_momentum is None else block_momentum,
    )
    start = State(0, weights, tuple(np.zeros_like(weights) for _ in plan.outer_optimiser.slots))
    if parent and not disturbed and not replicas and tuple(parent.slots) == plan.optimiser.slots:
        plan = replace(plan, earlier_steps=parent.optimiser_steps)
        start = replace(start, slots=_carried_slots(parent, module, network))
    held_out: tuple[Side, ...] = ("holdout",) if spare else sides
    return PlannedRun(
        plan, start, lineage[0].number if lineage else None, deliveries, held_out, hidden, notes
    )


def _in_order(deliveries: list[Delivery], training: TrainingConfig) -> list[Segment]:
    """By content when rows are shuffled, so that no file's name or time changes the weights."""
    return segments_of(sorted(deliveries, key=lambda each: each.digest) if training.shuffle else deliveries)


def _can_spare_holdout(segments: Sequence[Segment]) -> bool:
    distinct = [segment.distinct_holdout for segment in segments]
    # A handful of rows, much repeated, would be counted again in every segment.
    repeated = sum(segment.holdout_rows for segment in segments) > 2 * sum(distinct)
    return (max if repeated else sum)(distinct) >= FEWEST_HELD_OUT


def _build(config: Config, schema: Schema, hidden: tuple[int, ...]) -> tuple[nn.Module, Network]:
    logits = schema.task == "classification"
    return config.model.build(schema.input_shape, schema.outputs, config.seed, hidden, logits=logits)


def _grown(parent: Snapshot, old: Floats, network: Network, fresh: Floats) -> Floats:
    grown = grow(parent.network.unpack(old), network.unpack(fresh))
    if grown is None:
        raise InputError(_CHANGED)
    return network.pack(grown)


def _carried_slots(parent: Snapshot, module: nn.Module, network: Network) -> tuple[Floats, ...]:
    """A parameter that has been frozen since loses its velocity, or it would coast on."""
    moving = network.pack(
        {key: np.full(each.lengths, each.requires_grad) for key, each in module.named_parameters()}
    )
    return tuple(
        _grown(parent, slot, network, np.zeros_like(moving)) * moving for slot in parent.slots.values()
    )


def _schedule(
    training: TrainingConfig, schema: Schema, sampling: Sampling, novelty: float | None
) -> Schedule:
    """`novelty` is None for a training from scratch."""
    epochs, rate = training.epochs, defaults.learning_rate(training, schema.task)
    if novelty is not None:
        # The holdout can't stop a retraining: its best weights might be the ones that it started from.
        epochs = epochs or defaults.retraining_epochs(sampling.steps_per_epoch, novelty)
        rate *= defaults.retraining_rate_scale(novelty)
    return Schedule(
        training.learning_rate or rate,
        epochs and epochs * sampling.steps_per_epoch,
        training.schedule == "cosine",
        training.warmup_steps,
    )


def _loss(training: TrainingConfig, schema: Schema) -> Loss:
    given = training.class_weights
    if schema.task == "regression":
        if given:
            raise InputError("training.class_weights is set, but the task is a regression. Remove it.")
        return Loss("squared_error", None)
    if not given:
        return Loss("cross_entropy", None)
    counts = np.maximum(schema.class_counts, 1)
    if given == "balanced":
        weights = 1 / counts
    elif unknown := given.keys() - set(schema.classes):
        raise InputError(
            f"training.class_weights names {min(unknown)!r}, which is not a class. "
            f"The classes begin {', '.join(schema.classes[:10])}."
        )
    else:
        weights = np.array([given.get(name, 1.0) for name in schema.classes])
    # The average row weighs 1, so that the weights don't change the rate.
    return Loss("cross_entropy", tuple((weights / np.average(weights, weights=counts)).tolist()))
