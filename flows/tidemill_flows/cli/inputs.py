"""What a command's arguments name: a config's overrides."""

from __future__ import annotations

from argparse import Namespace
from typing import Any

from tidemill.config.loading import parse_setting


def overrides(arguments: Namespace) -> dict[str, Any]:
    flags = {"data.train": arguments.data, "store": arguments.store, "cluster.workers": arguments.workers}
    return dict(map(parse_setting, arguments.set)) | {
        key: each for key, each in flags.items() if each is not None
    }
