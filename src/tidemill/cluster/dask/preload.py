"""What the fork server does once, so that no embedded worker has to. It must start no thread."""

import gc
import logging

import zarr  # noqa: F401
from numba.core.registry import cpu_target

import tidemill.cluster.dask.worker
import tidemill.data.history.repeats
import tidemill.data.ingest.files
import tidemill.evaluation.scoring  # noqa: F401
import tidemill_kernels.cpu.backend  # noqa: F401
from tidemill.cluster.dask.preflight import build

# Now, so that it describes the code that was imported, whatever is installed later.
build()
# Numba would import most of itself at the first kernel.
cpu_target.target_context.refresh()
logging.getLogger("distributed").setLevel(logging.CRITICAL)
# A collection would touch every object, and so give each worker its own copy of these pages.
gc.freeze()
