"""What the fork server does once, so that no embedded worker has to. It must start no thread."""

import ctypes
import gc
import logging
import platform
import warnings
from importlib import import_module

from tidemill.cluster.dask import forks

_MODULES = (
    "tidemill.cluster.dask.processes",
    "tidemill.cluster.dask.executor",
    "tidemill.data.history.repeats",
    "tidemill.data.ingest.files",
    "tidemill.evaluation.scoring",
    "tidemill_kernels.cpu.backend",
    "numpy.ma",
    "tidemill.store.encoding",
)
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


gc.disable()
for name in _MODULES:
    import_module(name)
# Now, so that it describes the code that was imported, whatever is installed later.
import_module("tidemill.cluster.dask.preflight").build()
import_module("tidemill.cluster.dask.internals").forgo_system_certificates()

forks.forgo_pandas()
# The first kernel that is loaded takes as long as the next ten.
with import_module("tidemill_kernels").load().session():
    pass

if platform.libc_ver()[0] == "glibc":
    # At its own thresholds, glibc maps and unmaps every chunk that a worker reads.
    ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 128 << 20)
    ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 32 << 20)

logging.getLogger("distributed").setLevel(logging.CRITICAL)
# Our own limit on a picture is lower than Pillow's, and makes a bad row.
warnings.filterwarnings("ignore", "Image size .* decompression bomb")
# A collection would touch every object, and so give each worker its own copy of these pages.
gc.freeze()
gc.enable()
