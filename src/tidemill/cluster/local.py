"""What threads and worker processes have in common: this machine's GPUs, and its failures in the user's terms."""

from collections.abc import Iterator
from contextlib import contextmanager

import tidemill_kernels
from tidemill.config.cluster import ClusterConfig
from tidemill.errors import InputError, TidemillError

MOST_WORKERS = 8
"""The most that are started on one machine, unless `cluster.workers` asks for more."""


def count_gpus(settings: ClusterConfig) -> int:
    """How many of this machine's GPUs the settings let a run use."""
    gpus = 0 if settings.device == "cpu" else tidemill_kernels.gpu_count()
    if settings.device == "cuda" and not gpus:
        raise InputError(
            'cluster.device is "cuda", but CuPy finds no GPU here. Install the cuda12 or cuda13 extra on '
            'a machine with an NVIDIA driver, or set cluster.device = "cpu".'
        )
    return gpus


@contextmanager
def explained() -> Iterator[None]:
    """Turn a failure of the device or a lack of memory into a TidemillError."""
    try:
        yield
    except tidemill_kernels.DeviceError as error:
        raise TidemillError(str(error)) from None
    except MemoryError as error:
        raise TidemillError(
            f"A worker ran out of memory ({error}). Use a smaller model, batch_size or cluster.cache_mb."
        ) from None
