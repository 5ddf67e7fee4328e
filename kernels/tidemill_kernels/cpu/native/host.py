"""The vector unit that Numba compiles for. `NUMBA_CPU_NAME` and `NUMBA_CPU_FEATURES` choose another."""

import platform

from llvmlite import binding
from numba import config
from numba.core.codegen import get_host_cpu_features

MACHINE = platform.machine().lower()
IS_X86 = MACHINE in ("x86_64", "amd64")
IS_ARM = MACHINE in ("aarch64", "arm64")

PROCESSOR: str = binding.get_host_cpu_name() if config.CPU_NAME is None else config.CPU_NAME
FEATURES: str = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
_enabled = FEATURES.split(",")

LANES = 16 if "+avx512f" in _enabled else 8 if "+avx" in _enabled else 4
"""Floats in a vector register."""

REGISTERS = 32 if LANES == 16 or IS_ARM else 16
HAS_FMA = IS_ARM or "+fma" in _enabled

_HAS_SMALL_CACHE = LANES < 16 or PROCESSOR in ("skylake-avx512", "cascadelake", "cooperlake", "znver4")
FIRST_CACHE_BYTES = 32_768 if _HAS_SMALL_CACHE else 49_152
"""The first-level data cache that can be counted on. It affects speed only."""
