"""Running one kernel on any back end, and comparing it with the reference in float64."""

import dataclasses

import numpy as np

import tidemill_kernels
from tidemill_kernels import Criterion, Layer, Window

ACTIVATIONS = ["identity", "relu", "tanh", "sigmoid", "softplus"]
GUARD = 32
STALE = 77


class Out:
    """Stands for a buffer that the kernel has to overwrite."""

    def __init__(self, *shape, dtype=np.float32):
        self.shape, self.dtype = shape, dtype


def normal(rng, *shape, scale=1.0):
    return (scale * rng.standard_normal(shape)).astype(np.float32)


def coarse(rng, *shape):
    """Multiples of a quarter: their sums are exact, so every back end sees the same ties and zeros."""
    return rng.integers(-4, 5, shape).astype(np.float32) / 4


def random_window(rng):
    size = tuple(int(side) for side in rng.integers(1, 5, 2))
    stride = tuple(int(step) for step in rng.integers(1, 4, 2))
    return Window(size, stride, tuple(int(rng.integers(0, side // 2 + 1)) for side in size))


def run(backend, kernel, *arguments, precision=np.float32, shift=0):
    """The kernel's outputs on the host, in the order of its arguments.

    Every buffer starts `shift` elements off its alignment. The kernel is called twice over stale outputs, and
    must give the same bits both times, leave its inputs alone, and write nothing outside a buffer.
    """
    blocks, outputs = [], []

    def place(value):
        if isinstance(value, list):
            return [place(item) for item in value]
        if isinstance(value, Layer | Criterion):
            return dataclasses.replace(value, **{name: place(item) for name, item in vars(value).items()})
        if not isinstance(value, Out | np.ndarray):
            return value
        if isinstance(value, np.ndarray) and not value.flags.c_contiguous:
            return place(np.ascontiguousarray(value.T)).T
        size, start = int(np.prod(value.shape)), GUARD + shift
        host = np.full(start + size + GUARD, STALE, precision if value.dtype == np.float32 else value.dtype)
        if isinstance(value, np.ndarray):
            host[start : start + size] = value.ravel()
        block = backend.upload(host)
        view = block[start : start + size].reshape(value.shape)
        written = np.s_[start : start + size] if isinstance(value, Out) else np.s_[:0]
        blocks.append((block, host, written))
        if isinstance(value, Out):
            outputs.append(view)
        return view

    call = backend.capture([getattr(backend, kernel)(*place(list(arguments)))])
    call()
    results = [backend.download(output) for output in outputs]
    call()
    assert_same_bits([backend.download(output) for output in outputs], results)
    for block, before, written in blocks:
        np.testing.assert_array_equal(np.delete(backend.download(block), written), np.delete(before, written))
    return results


def exact(kernel, *arguments):
    reference = tidemill_kernels.load("cpu", "reference")
    with np.errstate(all="ignore"):
        return run(reference, kernel, *arguments, precision=np.float64)


def assert_same_bits(results, others):
    for result, other in zip(results, others, strict=True):
        np.testing.assert_array_equal(result, other)


def assert_close(results, expected, tolerance=2e-5):
    for result, wanted in zip(results, expected, strict=True):
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(result, wanted, rtol=tolerance, atol=tolerance * scale + 1e-30)


def check(backend, kernel, *arguments):
    """Compare with the reference, and with a run whose buffers are aligned differently."""
    results = run(backend, kernel, *arguments)
    assert_close(results, exact(kernel, *arguments))
    if backend.device == "cpu":
        assert_same_bits(run(backend, kernel, *arguments, shift=3), results)
    return results
