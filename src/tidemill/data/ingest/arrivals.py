"""Which sample files there are, and which of them somebody is still writing. This runs where the files are."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Collection, Sequence
from dataclasses import replace

from tidemill.config.locations import is_url, public
from tidemill.errors import AbsentError, InputError
from tidemill.readers.sources import web
from tidemill.readers.sources.files import Source, find, stat
from tidemill.readers.sources.frames import Frame
from tidemill.readers.sources.remote import Description


def training_files(
    train: Sequence[str], test: Sequence[str], known: Collection[str], store: str
) -> list[Source]:
    """The training files in order. Test files and the store's own are never among them, whatever a glob says."""
    found: dict[str, Source] = {}
    for pattern in train:
        try:
            found |= {source.name: source for source in find([pattern], store)}
        except AbsentError:
            # A file or folder that is gone since it was ingested has lost us nothing.
            name = public(pattern).rstrip("/")
            if not any(each == name or each.startswith(f"{name}/") for each in known):
                raise
    tested = [source for source in find(test) if source.name not in train]
    found = {name: _without_pictures_of(tested, source) for name, source in found.items()}
    tests = {source.name for source in tested}
    inside = store.rstrip("/") + "/"
    return [found[name] for name in sorted(found.keys() - tests, key=_natural) if not name.startswith(inside)]


def _without_pictures_of(tested: Sequence[Source], source: Source) -> Source:
    for each in tested:
        if source.members and each.members:
            source = replace(source, members=source.members.without(each.members))
    return source


def _natural(name: str) -> tuple[list[str | int], str]:
    """So that export-10 comes after export-9, and may correct it."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", name))], name


def still_written(task: tuple[Sequence[Source], float]) -> set[str]:
    """Wait until each file has had its seconds to settle, and name those that changed or are open for writing."""
    sources, seconds = task
    files = [file for source in sources for file in (source, *source.companions)]
    time.sleep(min(max(max(file.modified for file in files) + seconds - time.time(), 0), seconds))
    writing = _open_for_writing() if any(not is_url(file.location) for file in files) else set()
    return {
        source.name
        for source in sources
        if has_changed(source)
        or any(os.path.realpath(file.location) in writing for file in (source, *source.companions))
    }


def has_changed(source: Source) -> bool:
    try:
        if web.is_web(source.location):
            return web.has_changed(
                source.location, Description(source.size, source.modified, source.fingerprint)
            )
        return not isinstance(source, Frame) and stat(source.location).fingerprint != source.fingerprint
    except InputError:
        return True


def _open_for_writing() -> set[str]:
    # A writer may pause for longer than any settling time. Only Linux tells a file's mode.
    import psutil

    return {
        file.path
        for process in psutil.process_iter(["open_files"])
        for file in process.info["open_files"] or ()
        if getattr(file, "mode", "r") != "r"
    }
