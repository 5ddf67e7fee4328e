"""Writing a file for the user, so that nobody ever reads half of it."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from tidemill.errors import InputError


@contextmanager
def whole_or_absent(path: Path) -> Iterator[BinaryIO]:
    """A file to write, which takes its name only once it is complete."""
    try:
        if path.exists() and not path.is_file():  # such as /dev/stdout, which must not be replaced
            with path.open("wb") as file:
                yield file
            return
        path = path.resolve()
        draft = path.with_name(f".{uuid.uuid4().hex}.part")
        try:
            with draft.open("xb") as file:
                if path.exists():
                    draft.chmod(path.stat().st_mode)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"Could not write {path}: {error.strerror}.") from error
