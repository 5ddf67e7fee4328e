"""The task file (.cfg): a dense net and a sliding window, translated into the tables of a config."""

import configparser
import difflib
import re
from typing import Any

from tidemill.errors import InputError

_KEYS = {
    "network": ("input_nodes", "hidden_layer_size", "output_nodes", "lambda"),
    "performance": ("file_deal_times", "trunk", "iterate_times", "train_step"),
}
_RATE = 0.05
_MOST_NODES = 1_000_000


def read_task_file(text: str, path: str) -> dict[str, Any]:
    values = _values(text, path)

    def count(key: str, written: str | None = None) -> int:
        written = values[key] if written is None else written
        if not re.fullmatch(r"[0-9]{1,18}", written) or int(written) == 0:
            raise InputError(f"{path}: {key} is {values[key]!r}; it takes whole numbers above 0.")
        return int(written)

    try:
        l2 = float(values["lambda"])
    except ValueError:
        raise InputError(f"{path}: lambda is {values['lambda']!r}; it takes a number like 0.0001.") from None
    inputs, outputs = count("input_nodes"), count("output_nodes")
    if inputs + outputs > _MOST_NODES:
        raise InputError(f"{path}: input_nodes and output_nodes add up to more than {_MOST_NODES:,}.")
    hidden = re.findall(r"[^,\s]+", values["hidden_layer_size"])
    # Only one-hot rows are classes, and a lone output is never one.
    task = {"task": "regression"} if outputs == 1 else {}
    return {
        "data": {"width": inputs + outputs, "target": list(range(inputs, inputs + outputs)), **task},
        "model": {"hidden": [count("hidden_layer_size", size) for size in hidden]},
        "training": {
            "epochs": count("file_deal_times"),
            "learning_rate": _RATE,
            "l2": l2,
            "window": {
                "rows": count("trunk"),
                "stride": count("train_step"),
                "iterations": count("iterate_times"),
            },
        },
    }


def _values(text: str, path: str) -> dict[str, str]:
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#", ";"))
    try:
        # Without their indents, since configparser takes an indented key for more of the value above.
        parser.read_file((line.strip() for line in text.splitlines()), path)
    except configparser.Error as error:
        raise InputError(f"{path} is not a task file: {' '.join(error.message.split())}") from None
    values = {}
    for section in parser.sections():
        known = _KEYS.get(section.strip().lower())
        if known is None:
            raise InputError(f"{path}: unknown section [{section}]; there are [network] and [performance].")
        for key, value in parser[section].items():
            if key not in known:
                near = difflib.get_close_matches(key, known, 1, 0)[0]
                raise InputError(f"{path}: unknown key {key} in [{section}]. Did you mean {near}?")
            values[key] = value.strip("\"'")
    for section, keys in _KEYS.items():
        for key in keys:
            if key not in values:
                raise InputError(f"{path}: [{section}] lacks {key}. Add it.")
    return values
