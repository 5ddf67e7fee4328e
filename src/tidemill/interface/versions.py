"""A store's versions from Python: listing, scoring and changing them, as the commands of these names do.

`where` is a store, or a config that names one.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tidemill.interface.display import displayed
from tidemill.interface.tables import as_table
from tidemill.pipeline import lifecycle, overview, serving
from tidemill.pipeline.overview import open_ledger
from tidemill.readers.sources.frames import staged
from tidemill.store.memory import in_memory

Where = str | Path


def status(where: Where) -> dict[str, Any]:
    """The live version, and the files and frames that are pending, held or refused."""
    return overview.status(open_ledger(where))


def list_versions(where: Where) -> list[dict[str, Any]]:
    """Each version with its parent, outcome, scores and settings, oldest first."""
    return overview.versions(open_ledger(where))


def evaluate(
    where: Where, data: Any, version: int | None = None, *, progress: bool = False
) -> dict[str, Any]:
    """A version's scores on a file or a frame that has the target; the live one's by default."""
    with displayed(progress) as shown:
        if isinstance(data, str | os.PathLike):
            return serving.evaluate(str(where), os.fspath(data), version, shown)
        with in_memory() as store, staged(as_table(data), store) as frame:
            return serving.evaluate(str(where), frame, version, shown)


def rollback(where: Where, version: int) -> list[str]:
    """Make an earlier version live, and hold aside the files and frames learned since. Returns their names."""
    return [each.location for each in lifecycle.rollback(open_ledger(where), int(version))]


def promote(where: Where, version: int) -> None:
    """Make any version live, a rejected one too."""
    lifecycle.promote(open_ledger(where), int(version))


def retry(where: Where, files: Where | Sequence[Where] = ()) -> list[str]:
    """Let the next run learn these held files and frames, or all of them. Returns their names."""
    names = [files] if isinstance(files, str | Path) else files
    return [each.location for each in lifecycle.retry(open_ledger(where), list(map(str, names)))]
