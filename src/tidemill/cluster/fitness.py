"""What each worker is asked before it gets work: is it the same Tidemill, and does it reach the store?"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from distributed import get_worker

import tidemill
import tidemill_kernels
from tidemill.errors import TidemillError
from tidemill.readers.sources.files import stat
from tidemill.store import open_store


@dataclass(frozen=True)
class Fitness:
    gpus: int
    threads: int
    blind: str | None
    """Why the worker can't read the sample files, if it can't. It can still train from the store."""


class UnfitError(TidemillError):
    """The message goes on from "Worker X"."""


@cache
def build() -> str:
    """The version with a digest of the source, which tells two checkouts of one version apart."""
    digest = hashlib.sha256()
    for package in (tidemill, tidemill_kernels):
        for file in sorted(Path(package.__path__[0]).rglob("*")):
            if file.suffix in (".py", ".cu", ".cuh"):
                digest.update(file.read_bytes())
    return f"{version('tidemill')} ({digest.hexdigest()[:8]})"


def examine(wanted: str, store: str, marker: str, files: Sequence[str], count_gpus: bool) -> Fitness:
    """`marker` is an object that the driver has just written. The arguments are plain, for any build to read."""
    if build() != wanted:
        raise UnfitError(f"has Tidemill {build()}, and this machine {wanted}. Install the same on both.")
    try:
        open_store(store).get(marker)
    except FileNotFoundError:
        raise UnfitError(
            f"doesn't see the store {store}. Mount it at that path on every worker, or use a bucket."
        ) from None
    except TidemillError as error:
        raise UnfitError(f"can't reach the store. {error}") from None
    blind = None
    try:
        for location in files:
            stat(location)
    except TidemillError as error:
        blind = str(error)
    return Fitness(tidemill_kernels.gpu_count() if count_gpus else 0, get_worker().state.nthreads, blind)


def fault(outcome: Any, needs_gpu: bool) -> str | None:
    """What an examination's outcome has against its worker."""
    if isinstance(outcome, UnfitError):
        return str(outcome)
    if not isinstance(outcome, Fitness):
        return f"can't run Tidemill ({outcome!r}). Install Tidemill {build()} there."
    if needs_gpu and not outcome.gpus:
        return "has no GPU that CuPy can use. Install the cuda12 or cuda13 extra, or set cluster.device."
    return None
