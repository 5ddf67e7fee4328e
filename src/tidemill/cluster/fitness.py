"""What each worker is asked before it gets work: is it the same Tidemill, and does it reach the store?"""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path

import tidemill
import tidemill_kernels
from tidemill.errors import PassingError
from tidemill.store.objects import Store


@dataclass(frozen=True)
class Fitness:
    build: str
    gpus: int


@cache
def build() -> str:
    """The version with a digest of the source, which tells two checkouts of one version apart."""
    digest = hashlib.sha256()
    for package in (tidemill, tidemill_kernels):
        for file in sorted(Path(package.__path__[0]).rglob("*")):
            if file.suffix in (".py", ".cu", ".cuh"):
                digest.update(file.read_bytes())
    return f"{version('tidemill')} ({digest.hexdigest()[:8]})"


def examine(store: Store, marker: str, count_gpus: bool) -> Fitness:
    """`marker` is an object that the driver has just written."""
    try:
        store.get(marker)
    except FileNotFoundError:
        raise PassingError(f"{store.location} there is not the store that this machine sees") from None
    return Fitness(build(), tidemill_kernels.gpu_count() if count_gpus else 0)
