"""A snapshot: all that a version needs to predict and to go on training, as one zarr group.

Arrays are stored by their `state_dict` keys, in PyTorch's layout, so they outlast any change in the kernels.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tidemill.config.data import DataConfig
from tidemill.data.features.schema import Schema
from tidemill.graph.network import Floats as Floats
from tidemill.graph.network import Network
from tidemill.store.groups import Group, write_group
from tidemill.store.names import unique_name
from tidemill.store.objects import Store


@dataclass(frozen=True)
class Snapshot:
    """`slots` are the optimiser's, by name. `default_hidden` keeps a default model's size as the data grows."""

    schema: Schema
    data: DataConfig
    network: Network
    weights: Floats
    slots: Mapping[str, Floats]
    optimiser_steps: int
    default_hidden: tuple[int, ...]
    report: Mapping[str, Any]

    def weights_sha256(self) -> str:
        digest = hashlib.sha256()
        for key, array in sorted(self.network.unpack(self.weights).items()):
            digest.update(key.encode() + array.astype("<f4").tobytes())
        return digest.hexdigest()


def write_snapshot(store: Store, snapshot: Snapshot) -> str:
    name = unique_name("snapshots")
    attributes = {
        "schema": snapshot.schema.to_json(),
        # How to read a file, and not which: the locations may hold secrets.
        "data": snapshot.data.model_dump(mode="json", exclude_unset=True, exclude={"train", "test"}),
        "network": snapshot.network.to_json(),
        "slots": list(snapshot.slots),
        "optimiser_steps": snapshot.optimiser_steps,
        "default_hidden": snapshot.default_hidden,
        "report": snapshot.report,
    }
    write_group(
        store, name, by_key(snapshot.network, {"weights": snapshot.weights, **snapshot.slots}), attributes
    )
    return name


def read_snapshot(store: Store, name: str, with_slots: bool = True) -> Snapshot:
    group = Group(store, name)
    attributes = group.attributes
    network = Network.from_json(attributes["network"])
    return Snapshot(
        Schema.from_json(attributes["schema"]),
        DataConfig.model_validate({**attributes["data"], "train": [store.location]}),
        network,
        read_vector(group, network, "weights"),
        {slot: read_vector(group, network, slot) for slot in attributes["slots"] if with_slots},
        attributes["optimiser_steps"],
        tuple(attributes["default_hidden"]),
        attributes["report"],
    )


def by_key(network: Network, vectors: Mapping[str, Floats]) -> dict[str, Floats]:
    return {
        f"{name}.{key}": array
        for name, vector in vectors.items()
        for key, array in network.unpack(vector).items()
    }


def read_vector(group: Group, network: Network, name: str) -> Floats:
    arrays = (each for each in group.names if each.startswith(f"{name}."))
    return network.pack({each.removeprefix(f"{name}."): group.read(each) for each in arrays})
