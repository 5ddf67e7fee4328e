"""Device memory, which starts as NaN and lies between guards, and pinned host memory."""

import threading
import weakref
from contextlib import contextmanager

import numpy as np

from tests.kernels.cuda.double.streams import CUDARuntimeError, get_current_stream

ALIGNMENT = 512
UNSET = 0xFF

by_address = weakref.WeakValueDictionary()
"""The memory behind each bare address that has been asked for."""
_pinned = weakref.WeakValueDictionary()
_thread = threading.local()


class OutOfMemoryError(MemoryError):
    pass


class Memory:
    """One allocation. It counts as freed once this object is gone, though NumPy's views keep its bytes."""

    def __init__(self, size):
        block = np.full(size + 3 * ALIGNMENT, UNSET, np.uint8)
        start = ALIGNMENT + -block.ctypes.data % ALIGNMENT
        self.bytes = block[start : start + size]
        self._guards = (block[start - ALIGNMENT : start], block[start + size :][:ALIGNMENT])

    def check_guards(self):
        if any(guard.tobytes().count(UNSET) != ALIGNMENT for guard in self._guards):
            raise CUDARuntimeError("cudaErrorIllegalAddress: a write outside an allocation")


class MemoryPool:
    largest = 1 << 30
    allocations = 0

    def malloc(self, size):
        if size > self.largest:
            raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes")
        self.allocations += 1
        return Memory(size)


pool = MemoryPool()


def alloc(size):
    allocator = getattr(_thread, "allocator", None)
    if allocator is None:
        get_current_stream().refuse_in_capture("an allocation that the graph does not own")
    return (allocator or pool.malloc)(size)


@contextmanager
def using_allocator(allocator):
    previous, _thread.allocator = getattr(_thread, "allocator", None), allocator
    try:
        yield
    finally:
        _thread.allocator = previous


def alloc_pinned_memory(size):
    block = np.empty(size, np.int8)
    _pinned[id(block)] = block
    return block.data


def is_pinned(array):
    return any(np.may_share_memory(array, block) for block in _pinned.values())
