"""`tidemill init`: show every guess about a sample file, and write a config for it."""

from __future__ import annotations

import json
import os
import shlex
from argparse import Namespace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tidemill.config.data import DataConfig
from tidemill.config.loading import parse_setting
from tidemill.config.locations import absolute, is_url, public
from tidemill.data.ingest.guesses import why_to_ignore
from tidemill.data.ingest.identifiers import watched
from tidemill.data.ingest.reading import Reading, plan_reading
from tidemill.errors import InputError, NoRowsError
from tidemill.evaluation.giveaways import giveaways_in_file, warning
from tidemill.readers.sources.files import Source, find
from tidemill.terminal import show, show_json, show_table, tell

_MOST_COLUMNS_SHOWN = 60
_EXAMPLES = 3


def init(arguments: Namespace) -> int:
    location = absolute(arguments.file, Path.cwd())
    given = _given(arguments)
    data = _checked({**given, "train": location})
    sources = find([location], str(Path.cwd()))
    if not sources:
        raise InputError(f"{public(location)} holds no sample file.")
    try:
        while not (reading := _reading(sources, data)):
            del sources[0]
    except InputError as error:
        advice = (
            " Here that is --target COL, or --set data.KEY=VALUE."
            if "data." in str(error).replace(sources[0].name, "")
            else ""
        )
        raise InputError(f"{error}{advice}") from None

    columns, layout = reading.match.columns, reading.layout
    described = _described(reading)
    ignored = [each for each, column in enumerate(described) if column["use"].startswith("ignored")]

    def reference(column: int) -> int | str:
        name = columns.names[column]
        return name if columns.named and columns.names.count(name) == 1 else column

    output = Path(arguments.output or f"{_stem(public(location))}.toml")
    unused = {columns.names[each] for each in ignored}
    leaks = [name for name in giveaways_in_file(reading) if name not in unused]
    for column in described:
        column["use"] += ", but gives the target away" * (column["name"] in leaks)
    targets = [reference(each) for each in columns.targets]
    settings = given | {
        "train": [_as_seen_from(output, location)],
        "target": targets[0] if len(targets) == 1 else targets,
        "ignore": [reference(each) for each in ignored],
    }
    if layout.targets:
        del settings["target"]
    guesses = {key: value for key, value in layout.guesses.items() if value is not None}
    if columns.shape:
        guesses["shape"] = list(columns.shape)
    guesses["task"] = columns.task
    _write(output, {"train": settings.pop("train"), **settings}, guesses)

    if arguments.json:
        summary = {"config": str(output), "file": sources[0].name, **guesses}
        summary |= {"target": targets, "ignore": settings["ignore"], "giveaways": leaks}
        show_json({**summary, "columns": described})
    else:
        _show(
            sources[0].name,
            guesses,
            described,
            0 if columns.shape else _MOST_COLUMNS_SHOWN,
        )
        show("")
    for name in leaks:
        tell(f"{warning(name)}.")
    if not arguments.json:
        tell(
            f"Wrote {output}. Correct any wrong guess there, then run: tidemill train {shlex.quote(str(output))}"
        )
    return 0


def _reading(sources: list[Source], data: DataConfig) -> Reading | None:
    """Of the first file, unless that has no rows and others follow."""
    try:
        return plan_reading(sources[0], data, None)
    except NoRowsError:
        if len(sources) == 1:
            raise
        return None


def _given(arguments: Namespace) -> dict[str, Any]:
    """The keys of [data] that the command line sets."""
    settings = dict(map(parse_setting, arguments.set))
    for key in settings:
        if not key.startswith("data."):
            raise InputError(f"--set {key}: `init` takes only keys of [data], such as data.encoding.")
    given = {key.removeprefix("data."): value for key, value in settings.items()}
    return given if arguments.target is None else {**given, "target": arguments.target}


def _checked(settings: dict[str, Any]) -> DataConfig:
    try:
        return DataConfig.model_validate(settings)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"--set data.{first['loc'][0]}: {first['msg']}.") from None


def _described(reading: Reading) -> list[dict[str, Any]]:
    columns, described = reading.match.columns, []
    inputs = set(columns.inputs)
    for position, (name, kind) in enumerate(zip(columns.names, columns.kinds, strict=True)):
        is_shown = position < _MOST_COLUMNS_SHOWN or position not in inputs or kind != "number"
        values = reading.layout.sample(position) if is_shown else []
        reason = None if columns.shape else why_to_ignore(name, reading.layout.kind(position), values)
        if position in columns.targets:
            use = "target"
        elif position == columns.weight:
            use = "weight"
        elif reason == "an identifier" and position in watched(columns):
            use = "input once its values repeat"
        elif reason:
            use = f"ignored: {reason}"
        else:
            use = "input" if position in inputs else "ignored"
        examples = list(dict.fromkeys(filter(None, map(str.strip, values))))[:_EXAMPLES]
        kind = reading.layout.kind(position) if kind == "ignored" else kind
        described.append({"name": name, "kind": kind, "use": use, "examples": examples})
    return described


def _show(name: str, guesses: dict[str, Any], described: list[dict[str, Any]], most: int) -> None:
    show(name)
    show_table([(key, _toml(value)) for key, value in guesses.items()], "  ")
    rows: list[tuple[object, ...]] = [("", "column", "kind", "use", "examples")]
    for position, column in enumerate(described):
        if position < most or (column["use"], column["kind"]) != ("input", "number"):
            examples = ", ".join(" ".join(text.split())[:24] for text in column["examples"])
            rows.append((position, column["name"], column["kind"], column["use"], examples))
    show("")
    show_table(rows, "  ")
    if hidden := len(described) + 1 - len(rows):
        show(f"  The other {hidden:,} columns are inputs of numbers.")


def _write(output: Path, settings: dict[str, Any], guesses: dict[str, Any]) -> None:
    lines = ["[data]", *(f"{key} = {_toml(value)}" for key, value in settings.items())]
    lines += ["", "# Guessed, and revised as files come. To fix one, remove its #."]
    lines += [f"# {key} = {_toml(value)}" for key, value in guesses.items() if key not in settings]
    try:
        with output.open("x", encoding="utf-8") as file:
            file.write("\n".join(lines) + "\n")
    except FileExistsError:
        raise InputError(
            f"{output} exists, and is left as it is. Name another config with --output."
        ) from None
    except OSError as error:
        raise InputError(f"Could not write {output}: {error.strerror}.") from None


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(each)}" for key, each in value.items()) + "}"
    # JSON's strings, numbers and lists are TOML's too, but for the one character that JSON leaves bare.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _as_seen_from(config: Path, location: str) -> str:
    """Relative if the file is near the config, so that they can be moved together."""
    relative = location if is_url(location) else os.path.relpath(location, config.absolute().parent)
    return location if relative.startswith("../../") else relative


def _stem(location: str) -> str:
    """The last name in a location that is no pattern, without its extensions."""
    names = (part.partition(".")[0] for part in reversed(location.split("/")))
    return next((name for name in names if name and not set(name) & set("*?[")), "tidemill")
