"""Where a `predict` run writes, so that no file's predictions silently replace another's."""

from __future__ import annotations

import fcntl
import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from tidemill.config.locations import public
from tidemill.errors import InputError
from tidemill.progress import Progress
from tidemill.versions.writers import names_a_format
from tidemill.wording import plain
from tidemill_flows.services.home import Home

_SUFFIXES = re.compile(r"(\.[a-z]+)?(\.gz|\.zst)?$", re.IGNORECASE)


@contextmanager
def destination(folder: Path, source: str, chosen: str, home: Home, progress: Progress) -> Iterator[Path]:
    """The file in `folder` for the predictions for `source`. It has the `chosen` name, or else a free one.

    Each output's lock file says whose predictions it holds.
    """
    _prepare(folder, chosen)
    origin = plain(public(source))
    for name in [chosen] if chosen else _names(source):
        path = folder / name
        with home.lock_file(str(path)) as record:
            fcntl.flock(record, fcntl.LOCK_EX)
            record.seek(0)
            owner = record.read()
            if path.exists() and owner != origin:
                if not chosen:
                    progress.say(
                        f"{name} stays, since it holds the predictions for {owner or 'another file'}."
                    )
                    continue
                progress.say(
                    f"This replaces {name}, which held the predictions for {owner or 'another file'}."
                )
            yield path
            record.truncate(0)
            record.write(origin)
            return


def _names(source: str) -> Iterator[str]:
    """For feb/customers.csv: customers.csv, feb-customers.csv, feb-customers-2.csv and so on."""
    path = PurePosixPath(public(source))
    # A glob's own name would be awkward to type.
    stem = re.sub(r"[*?\[\]]", "", _SUFFIXES.sub("", path.name)) or "all"
    yield f"{stem}.csv"
    yield f"{path.parent.name}-{stem}.csv"
    yield from (f"{path.parent.name}-{stem}-{number}.csv" for number in itertools.count(2))


def _prepare(folder: Path, name: str) -> None:
    """A form that could write anywhere could replace a file of code."""
    if name and (Path(name).name != name or not name.isprintable() or not names_a_format(Path(name))):
        raise InputError(f"The output is {name!r}. Give a name like scores.csv; it is written in {folder}.")
    try:
        folder.mkdir(exist_ok=True)
    except OSError as error:
        raise InputError(f"Can't make {folder}: {error.strerror}.") from None
