"""A snapshot: all that a version needs to predict and to go on training, as one zarr group.

Arrays are stored by their `state_dict` keys, in PyTorch's layout, so they outlast any change in the kernels.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tidemill.config.data import DataConfig
from tidemill.data.features.schema import Schema
from tidemill.graph.network import Floats as Floats
from tidemill.graph.network import Network
from tidemill.models.sizing import Size
from tidemill.store.groups import Group, write_group
from tidemill.store.names import unique_name
from tidemill.store.objects import Store


@dataclass(frozen=True)
class Snapshot:
    """`slots` are the optimiser's, by name. `size` is a default net's, which its children keep."""

    schema: Schema
    data: DataConfig
    network: Network
    weights: Floats
    slots: Mapping[str, Floats]
    optimiser_steps: int
    size: Size
    report: Mapping[str, Any]

    def weights_sha256(self) -> str:
        digest = hashlib.sha256()
        places = {key: place for place in self.network.placements for key in place.keys}
        for key in sorted(places):
            digest.update(key.encode() + places[key].copied(self.weights).astype("<f4", copy=False).tobytes())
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
        "default_hidden": snapshot.size.hidden,
        "members": snapshot.size.members,
        "sized_for": snapshot.size.rows,
        "channels": snapshot.size.channels,
        "mirrored": snapshot.size.mirrored,
        "first_epochs": snapshot.size.epochs,
        "number_width": snapshot.size.number_width,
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
        Size(
            tuple(attributes["default_hidden"]),
            attributes.get("members", 0),
            attributes.get("sized_for", 0),
            tuple(attributes.get("channels", ())),
            attributes.get("mirrored", False),
            attributes.get("first_epochs", 0.0),
            attributes.get("number_width", Size.number_width),
        ),
        attributes["report"],
    )


def by_key(network: Network, vectors: Mapping[str, Floats]) -> Iterator[tuple[str, Floats]]:
    """Each vector's arrays under their stored names, copied one at a time."""
    for name, vector in vectors.items():
        for place in network.placements:
            yield from ((f"{name}.{key}", place.copied(vector)) for key in place.keys)


def read_vector(group: Group, network: Network, name: str) -> Floats:
    return network.pack(lambda key: group.read(f"{name}.{key}"))
