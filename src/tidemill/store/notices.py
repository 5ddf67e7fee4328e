"""What the latest runs noticed: refused files, files still being written, and the last success.

This is advice beside the log. Losing it costs only a second look at those files.
"""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field

from tidemill.store.objects import Store

_KEY = "notices.json"


@dataclass(frozen=True)
class Notices:
    refused: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each file, the `message`, and a digest of the `circumstances` in which it would be refused again."""
    waiting: dict[str, float] = field(default_factory=dict)
    """For each file, since when it has been found being written."""
    last_success: float | None = None


def read_notices(store: Store) -> Notices:
    try:
        return Notices(**json.loads(bytes(store.get(_KEY))))
    except (FileNotFoundError, ValueError, TypeError):
        return Notices()


def write_notices(store: Store, notices: Notices) -> None:
    store.put(_KEY, json.dumps(asdict(notices)).encode())
