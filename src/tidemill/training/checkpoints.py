"""Checkpoints, from which a run with the same plan goes on as if it had never stopped."""

from __future__ import annotations

import hashlib
import json
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from tidemill.errors import DamageError
from tidemill.graph.network import Floats
from tidemill.store.groups import Group, write_group
from tidemill.store.names import delete_own, own_objects, unique_name
from tidemill.store.objects import Store
from tidemill.store.sealed import read_sealed
from tidemill.training.plan import Plan, State
from tidemill.training.plateau import Plateau

_SHORTEST_INTERVAL = 2.0
_MOST_TIME_SPENT = 0.02
# Vectors are stored flat, since an array for each parameter would take several times as long. Only the plan that
# wrote them reads them.
_PIECE_FLOATS = 2**21


@dataclass(frozen=True)
class Checkpoint:
    """Where a run stands between legs. `best` is the state at the plateau rule's best check.

    `seconds` is what the steps so far have taken, also those before a resume.
    """

    state: State
    plateau: Plateau = Plateau()  # noqa: RUF009
    best: State | None = None
    losses: tuple[tuple[int, float], ...] = ()
    checks: tuple[tuple[int, float, float], ...] = ()
    seconds: float = 0.0


def folder_of(live: int | None) -> str:
    """Where runs keep their checkpoints while this version is live."""
    return f"checkpoints/{live or 0}"


def interrupted(store: Store, live: int | None) -> Iterator[list[int]]:
    """The deliveries that each interrupted run was learning, latest run first."""
    for name in _groups(store, folder_of(live)):
        with suppress(DamageError):
            yield read_sealed(store, f"{name}/zarr.json", within="attributes")["deliveries"]


class Checkpoints:
    def __init__(self, plan: Plan, start: State, live: int | None, deliveries: list[int]) -> None:
        self._plan, self._deliveries = plan, deliveries
        self._folder = f"{folder_of(live)}/{_identity(plan, start)}"
        self._due = time.monotonic() + _SHORTEST_INTERVAL

    def latest(self) -> Checkpoint | None:
        for name in _groups(self._plan.store, self._folder):
            # A power cut may tear the newest. The one before, or the start, leads to the same weights.
            with suppress(DamageError):
                return self._read(Group(self._plan.store, name))
        return None

    def offer(self, checkpoint: Checkpoint) -> None:
        """Keep this checkpoint in place of the last, if that is long enough ago to be worth the time."""
        started = time.monotonic()
        if started < self._due:
            return
        store = self._plan.store
        earlier = own_objects(store, self._folder)
        states = {"now": checkpoint.state, **({"best": checkpoint.best} if checkpoint.best else {})}
        pieces = {
            f"{which}-{name}-{start}": vector[start : start + _PIECE_FLOATS]
            for which, state in states.items()
            for name, vector in state.collections.items()
            for start in range(0, len(vector), _PIECE_FLOATS)
        }
        attributes = {
            "deliveries": self._deliveries,
            "steps": {which: state.step for which, state in states.items()},
            "plateau": asdict(checkpoint.plateau),
            "losses": checkpoint.losses,
            "checks": checkpoint.checks,
            "seconds": checkpoint.seconds,
        }
        # A second run of the same plan shares the folder, and may clear it at any moment.
        with suppress(FileNotFoundError):
            write_group(store, unique_name(self._folder), pieces, attributes)
        store.delete(each.key for each in earlier)
        now = time.monotonic()
        self._due = now + max(_SHORTEST_INTERVAL, (now - started) / _MOST_TIME_SPENT)

    def clear(self) -> None:
        delete_own(self._plan.store, self._folder)

    def _read(self, group: Group) -> Checkpoint:
        def vector(key: str) -> Floats:
            starts = range(0, self._plan.network.size, _PIECE_FLOATS)
            return np.concatenate([group.read(f"{key}-{start}") for start in starts])

        saved, names = group.attributes, self._plan.collections
        states = {
            which: State.of(step, {name: vector(f"{which}-{name}") for name in names})
            for which, step in saved["steps"].items()
        }
        losses, checks = (tuple(map(tuple, saved[name])) for name in ("losses", "checks"))
        plateau, seconds = Plateau(**saved["plateau"]), saved["seconds"]
        return Checkpoint(states["now"], plateau, states.get("best"), losses, checks, seconds)


class NoCheckpoints(Checkpoints):
    """For a trial, which neither resumes a run nor leaves one to resume."""

    def latest(self) -> None:
        return None

    def offer(self, checkpoint: Checkpoint) -> None:
        pass

    def clear(self) -> None:
        pass


def _groups(store: Store, folder: str) -> list[str]:
    """The checkpoints under a folder, newest first. Each is checkpoints/<live>/<plan>/<name>."""
    roots = [each for each in own_objects(store, folder) if each.key.count("/") == 4]
    return [each.key.rpartition("/")[0] for each in sorted(roots, key=lambda each: -each.modified)]


def _identity(plan: Plan, start: State) -> str:
    """A digest of what decides the weights. The store's place and the engine may change before a resume."""
    decisive: list[Any] = [plan.schema.to_json(), plan.network.to_json(), plan.loss, plan.optimiser]
    decisive += [plan.schedule, plan.sampling, plan.strategy, plan.earlier_steps, plan.average, _PIECE_FLOATS]
    decisive += [plan.augmentation]
    text = json.dumps(decisive, default=repr)
    digest = hashlib.sha256(text.encode())
    digest.update(start.weights.data)
    return digest.hexdigest()[:16]
