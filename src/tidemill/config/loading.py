"""From a file and the command line's overrides to a checked Config, or to one message that names the key."""

from __future__ import annotations

import difflib
import json
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from pydantic import ValidationError

from tidemill.config.cluster import ClusterConfig
from tidemill.config.data import READING_KEYS, DataConfig
from tidemill.config.locations import absolute
from tidemill.config.section import Section
from tidemill.config.settings import Config
from tidemill.config.task_file import read_task_file
from tidemill.errors import InputError

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

_MOST_BYTES = 16 * 2**20


def load_config(path: str | Path | None, overrides: Mapping[str, Any] | None = None) -> Config:
    """Read a config. Its paths are relative to it; those in `overrides` (by dotted key), to the working folder.

    Without a file, the overrides are all that there is.
    """
    tables = _tables(None if path is None else Path(path), overrides or {})
    if isinstance(data := tables.setdefault("data", {}), dict) and not data.get("train"):
        if path is None:
            raise InputError("There is nothing to train on. Give a config, or a frame or files as data.")
        raise InputError(f"{path}: data.train is missing. Name the sample files there, or with --data.")
    try:
        return Config.model_validate(tables)
    except ValidationError as error:
        raise InputError(f"{path}: " * bool(path) + _explain(error.errors(), tables)) from None


def find_store(where: str | Path) -> str:
    """The store that `where` is, or that the config at `where` names."""
    if str(where).lower().endswith((".toml", ".cfg")) and not Path(where).exists():
        raise InputError(f"There is no config {where}. Check the path.")
    if not Path(where).is_file():
        return absolute(str(where), Path.cwd())
    return str(_tables(Path(where), {})["store"])


def sample_locations(where: str | Path) -> list[str]:
    """The training and test files of the config at `where`. A store names none."""
    data = _data_table(where)
    return [each for key in ("train", "test") if isinstance(data.get(key), list) for each in data[key]]


def cluster_for_reading(where: str | Path, workers: int | None) -> ClusterConfig:
    """The [cluster] table of the config at `where`, or else so many `workers` on this machine."""
    if workers is not None:
        table: Any = {"workers": workers}
    else:
        table = _tables(Path(where), {}).get("cluster", {}) if Path(where).is_file() else {}
    try:
        return ClusterConfig.model_validate(table)
    except ValidationError as error:
        raise InputError(f"cluster.{_explain(error.errors(), table)}") from None


def data_for_reading(trained: DataConfig, where: str | Path, overrides: Mapping[str, Any]) -> DataConfig:
    """How to read a file for a version: as it was trained, unless the config at `where` or `overrides` now differ."""
    for key in overrides:
        if not key.startswith("data.") or key.removeprefix("data.") not in READING_KEYS:
            raise InputError(
                f"--set {key} doesn't apply to a trained version. These keys of [data] do: {', '.join(READING_KEYS)}."
            )
    table = {
        **trained.model_dump(exclude_unset=True),
        **{key: value for key, value in _data_table(where).items() if key in READING_KEYS},
        **{key.removeprefix("data."): value for key, value in overrides.items()},
    }
    try:
        return DataConfig.model_validate(table)
    except ValidationError as error:
        raise InputError(f"data.{_explain(error.errors(), table)}") from None


def _data_table(where: str | Path) -> dict[str, Any]:
    data = _tables(Path(where), {}).get("data") if Path(where).is_file() else None
    return data if isinstance(data, dict) else {}


def parse_setting(setting: str) -> tuple[str, Any]:
    """KEY=VALUE, where the value is TOML or else plain text."""
    key, equals, text = setting.partition("=")
    if not equals:
        raise InputError(f"--set {setting} has no value. Write it like --set training.epochs=20.")
    try:
        return key.strip(), tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return key.strip(), text


def _tables(path: Path | None, overrides: Mapping[str, Any]) -> dict[str, Any]:
    tables, folder = (_parse(path), path.absolute().parent) if path else ({}, Path.cwd())
    for key in ("store", "data.train", "data.test", "model.factory"):
        section, _, name = key.rpartition(".")
        table = tables.get(section) if section else tables
        if isinstance(table, dict) and name in table:
            table[name] = _anchored(key, table[name], folder)
    for key, value in overrides.items():
        *sections, name = key.split(".")
        table = tables
        for section in sections:
            table = table.setdefault(section, {})
            if not isinstance(table, dict):
                raise InputError(f"Can't set {key}: {section} is not a table.")
        table[name] = _anchored(key, value, Path.cwd())
    tables.setdefault("name", (path or Path(str(tables.get("store", "")))).stem or "tidemill")
    tables.setdefault("store", absolute(f"{tables['name']}.store", folder))
    return tables


def _parse(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise InputError(f"{path} is too large for a config. `tidemill init {path}` writes one for it.")
        if path.suffix.lower() == ".cfg":
            # Its values are ASCII, so comments in any other encoding do no harm.
            return read_task_file(path.read_text("utf-8-sig", "replace"), str(path))
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"Can't read the config {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save the config as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Mend it, or write a config with `tidemill init SAMPLE_FILE`."
        ) from None


def _anchored(key: str, value: Any, folder: Path) -> Any:
    if key in ("data.train", "data.test") and isinstance(value, str | list):
        locations = [value] if isinstance(value, str) else value
        return [_anchored("store", location, folder) for location in locations]
    if key in ("store", "model.factory") and isinstance(value, str) and value:
        return absolute(value, folder)
    return value


def _explain(errors: list[ErrorDetails], tables: dict[str, Any]) -> str:
    # A misspelt key often causes the other errors.
    # Among the branches of a union, a list of the allowed words tells a mistyped word the most.
    error = min(
        errors,
        key=lambda each: (
            each["type"] != "extra_forbidden",
            -len(each["loc"]),
            not (each["type"] == "literal_error" and isinstance(each["input"], str)),
        ),
    )
    key, value = _written(error["loc"], tables)
    if error["type"] == "extra_forbidden":
        return f"unknown key {key}.{_suggestion(key)}"
    if error["type"] == "missing" and isinstance(value, list):
        return f"{key} is {value!r}, but it should be one number, or two as [down, across]."
    if error["type"] == "tuple_type":
        return f"{key} is {value!r}, but it should be a list, like {json.dumps([value], default=str)}."
    if error["type"] == "missing":
        return f"{key} lacks {error['loc'][-1]}. Add it."
    reason = error["msg"].removeprefix("Value error, ").rstrip(".")
    reason = reason[0].lower() + reason[1:]
    if isinstance(value, dict):
        return f"{key}: {reason}."
    return f"{key} is {value!r}, but {reason.replace('input should', 'it should', 1)}."


def _written(location: tuple[int | str, ...], value: Any) -> tuple[str, Any]:
    """The key as the user wrote it, and its value. Pydantic's location also holds the branches of unions."""
    key = ""
    for part in location:
        if isinstance(value, dict) and part in value:
            key, value = f"{key}.{part}", value[part]
        elif isinstance(value, list) and isinstance(part, int) and part < len(value):
            key, value = f"{key}[{part}]", value[part]
    return key.lstrip("."), value


def _suggestion(key: str) -> str:
    section, _, name = key.rpartition(".")
    known = [each for each, _ in keys()]
    # A table's own keys come first, since the right name in the wrong table is the rarer slip.
    for candidates in ([each for each in known if each.rpartition(".")[0] == section], known):
        by_name = {each.rpartition(".")[2]: each for each in candidates}
        for near in difflib.get_close_matches(name.lower(), by_name, 1, 0.7):
            return f" Did you mean {by_name[near]}?"
    return " docs/configuration.md lists the keys."


def keys(section: type[Section] = Config, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Every dotted key, with its pydantic field."""
    for name, field in section.model_fields.items():
        yield prefix + name, field
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, Section):
                yield from keys(kind, f"{prefix}{name}.")
