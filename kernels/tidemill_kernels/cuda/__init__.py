"""The kernels on an NVIDIA GPU: CuPy's arrays, cuBLAS's matrix products, and the sources in `sources/`.

Only this file imports CuPy and cuBLAS. The rest is handed them, so that tests can hand it a stand-in.
"""

from importlib import import_module

from tidemill_kernels.cuda.device import CupyBackend, explained
from tidemill_kernels.cuda.fused import FusedBackend
from tidemill_kernels.specs import DeviceError, Kernels

INSTALL = (
    "Install `tidemill[cuda12]` or `tidemill[cuda13]`, after the CUDA version that `nvidia-smi` shows, "
    'or set cluster.device = "cpu".'
)


def load(kernels: Kernels, *, tf32: bool = False) -> CupyBackend:
    """The back end on the first visible GPU. `tf32` lets the fused kernels' matrix products round to TF32."""
    try:
        cupy = import_module("cupy")
        cublas = import_module("nvmath.bindings.cublas")
    except Exception as error:
        # Not only ImportError: a CuPy built for another version of the CUDA bindings raises TypeError.
        raise DeviceError(f"A GPU needs CuPy and nvmath, which did not load ({error}). {INSTALL}") from error
    try:
        cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise DeviceError(
            f"CuPy finds no GPU ({error}). Check that `nvidia-smi` lists one, that its driver is new enough "
            'for this CuPy and that CUDA_VISIBLE_DEVICES does not hide it, or set cluster.device = "cpu".'
        ) from error
    try:
        with explained(cupy):
            return FusedBackend(cupy, cublas, tf32) if kernels == "fused" else CupyBackend(cupy)
    except DeviceError:
        raise
    except Exception as error:
        # Several packages report a missing CUDA library, each with an exception of its own.
        raise DeviceError(f"The GPU could not be set up ({error}). {INSTALL}") from error


def gpu_count() -> int:
    """How many GPUs CuPy can use: none if it fails to load. Asking takes no memory on any of them."""
    try:
        cupy = import_module("cupy")
    except Exception:
        return 0
    return int(cupy.cuda.runtime.getDeviceCount()) if cupy.is_available() else 0
