"""The failures that Tidemill explains in one message, without a traceback."""

import sys


class TidemillError(Exception):
    """A failure whose message says what happened and what to do next."""

    exit_status = 1


class InputError(TidemillError):
    """A config, a file or an argument is wrong. Running again won't help until it is changed."""

    exit_status = 2


class AbsentError(InputError):
    """A sample file or folder does not exist."""


class NoRowsError(InputError):
    """A sample file is whole and has no rows, as many a part of an export has."""


class DamageError(TidemillError):
    """Something in the store is missing or fails its checksum: the object `key` has the `problem`."""

    def __init__(self, message: str, key: str = "", problem: str = "") -> None:
        super().__init__(message)
        self.key, self.problem = key, problem


class PassingError(TidemillError):
    """The cluster, the network or the disk let the run down. Running again resumes it."""


class UnfitStoreError(TidemillError):
    """The store's place can't hold one. Unlike an InputError, no sample file is blamed for it."""

    exit_status = InputError.exit_status


def check_system() -> None:
    """Before any import that needs POSIX's locks, signals and forks."""
    if sys.platform == "win32":
        raise InputError("Tidemill doesn't run on Windows itself. Run it in WSL 2 or in a Linux container.")
