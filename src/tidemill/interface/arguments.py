"""From a function's arguments to the config's dotted keys."""

from __future__ import annotations

import difflib
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tidemill.config.data import DataConfig
from tidemill.config.loading import keys
from tidemill.errors import InputError

_TABLES = ("data", "model", "training", "retrain", "gate", "cluster")


def dotted(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A key may be given as `epochs`, as `training.epochs`, or in its table. None leaves it as it is."""
    settings: dict[str, Any] = {}
    for key, value in _flat(arguments):
        if value is not None:
            if key in settings:
                raise InputError(f"{key} is given twice. Keep one.")
            settings[key] = value if holds_rows(key, value) else _plain(value)
    return settings


def holds_rows(key: str, value: Any) -> bool:
    """Whether a setting has rows where a config would name files."""
    locations = value if isinstance(value, list | tuple) else [value]
    return key in ("data.train", "data.test") and not all(
        isinstance(each, str | os.PathLike) for each in locations
    )


def is_data_table(value: Any) -> bool:
    """Whether it is the [data] table. A dict of columns may have a `target` and a `weight` too, but no single value."""
    return (
        isinstance(value, Mapping)
        and value.keys() <= DataConfig.model_fields.keys()
        and ("train" in value or len(value) < 2 or any(np.isscalar(each) for each in value.values()))
    )


def _flat(arguments: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in arguments.items():
        if name in _TABLES and isinstance(value, Mapping):
            yield from ((f"{name}.{key}", each) for key, each in value.items())
        else:
            yield _key_of(name.replace("__", ".")), value


def _key_of(name: str) -> str:
    known = [key for key, _ in keys()]
    if "." in name or name in known:
        return name
    meant = [key for key in known if key.rpartition(".")[2] == name]
    if len(meant) > 1:
        example = f"{meant[-1].partition('.')[0]}={{{name!r}: ...}}"
        raise InputError(f"{name} could be {' or '.join(meant)}. Give it in its table, as in {example}.")
    if not meant:
        near = difflib.get_close_matches(name, [key.rpartition(".")[2] for key in known], 1, 0.7)
        advice = f"Did you mean {near[0]}?" if near else "docs/configuration.md lists the keys."
        raise InputError(f"There is no setting {name}. {advice}")
    return meant[0]


def _plain(value: Any) -> Any:
    """As TOML would give it. Python also has paths, tuples, NumPy's numbers and a frame's `columns`."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(each) for each in value]
    return _plain(value.tolist()) if hasattr(value, "tolist") else value
