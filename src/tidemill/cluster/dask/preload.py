"""What the fork server does once, so that no embedded worker has to. It must start no thread."""

import ctypes
import gc
import logging
import platform
import sys
import warnings
from importlib import import_module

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


class _NoPandas:
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


gc.disable()
for name in _MODULES:
    import_module(name)
# Now, so that it describes the code that was imported, whatever is installed later.
import_module("tidemill.cluster.dask.preflight").build()
import_module("tidemill.cluster.dask.internals").forgo_system_certificates()

# Arrow looks for pandas once, at its first array, and importing it takes longer than reading most tables.
sys.meta_path.insert(0, _NoPandas())
import_module("pyarrow").array([0])
del sys.meta_path[0]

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
