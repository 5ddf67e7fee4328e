"""Running one kernel on any back end, and comparing it with the reference in float64."""

import numpy as np

import tidemill_kernels
from tidemill_kernels import Stencil, Winners
from tidemill_kernels.loops import Formula, Loop, Output, Term

GUARD = 32
STALE = 77


class Out:
    """Stands for a buffer that the kernel has to overwrite."""

    def __init__(self, *shape, dtype=np.float32, transposed=False):
        self.shape, self.dtype, self.transposed = shape, dtype, transposed


def looping(terms, results, shape, inputs, outputs):
    """A float32 loop. A term is "product", an input's position, or an op with the positions of earlier terms."""

    def term(short):
        if isinstance(short, int):
            return Term("input", "float32", (), short)
        return Term(short, "float32") if short == "product" else Term(short[0], "float32", short[1:])

    results = (Output(*result) if isinstance(result, tuple) else Output(result) for result in results)
    return Loop(Formula(tuple(map(term, terms)), tuple(results)), shape, tuple(inputs), tuple(outputs))


def stored(*shape):
    """The tail that only writes a product."""
    return looping(["product"], [0], shape, [], [Out(*shape)])


def normal(rng, *shape, scale=1.0):
    return (scale * rng.standard_normal(shape)).astype(np.float32)


def coarse(rng, *shape):
    """Multiples of a quarter: their sums are exact, so every back end sees the same ties and zeros."""
    return rng.integers(-4, 5, shape).astype(np.float32) / 4


def random_window(rng):
    size = tuple(int(side) for side in rng.integers(1, 5, 2))
    stride = tuple(int(step) for step in rng.integers(1, 4, 2))
    return Stencil(size, stride, tuple(int(rng.integers(0, side // 2 + 1)) for side in size))


class Buffers:
    """Puts a kernel's arguments on a device, each array between guards and `shift` elements out of line."""

    def __init__(self, backend, precision=np.float32, shift=0):
        self.backend, self.precision, self.start = backend, precision, GUARD + shift
        self.blocks, self.outputs, self.memories = [], [], []

    def place(self, value):
        if isinstance(value, list):
            return [self.place(item) for item in value]
        if isinstance(value, Winners):
            return Winners(value.pool, self.place(value.cells))
        if isinstance(value, Loop):
            inputs, outputs = (tuple(self.place(list(arrays))) for arrays in (value.inputs, value.outputs))
            return Loop(value.formula, value.shape, inputs, outputs)
        if isinstance(value, Out):
            shape = value.shape[::-1] if value.transposed else value.shape
            self.memories.append(out := self._guarded(np.full(shape, STALE, value.dtype), written=True))
            self.outputs.append(out.T if value.transposed else out)
            return self.outputs[-1]
        if isinstance(value, np.ndarray):
            return self._guarded(value) if value.flags.c_contiguous else self._guarded(value.T).T
        return value

    def _guarded(self, array, written=False):
        host = np.pad(array.ravel(), (self.start, GUARD), constant_values=STALE)
        host = host.astype(self.precision) if array.dtype == np.float32 else host
        block, inside = self.backend.upload(host), np.s_[self.start : self.start + array.size]
        self.blocks.append((block, host, inside if written else np.s_[:0]))
        return block[inside].reshape(array.shape)

    def results(self):
        """The outputs on the host, in the order of the arguments. Nothing else may have changed."""
        for block, before, written in self.blocks:
            assert (
                np.delete(self.backend.download(block), written).tobytes()
                == np.delete(before, written).tobytes()
            )
        return [self.backend.download(output) for output in self.outputs]


def run(backend, kernel, *arguments, precision=np.float32, shift=0, **options):
    """The kernel's outputs. It is called twice over stale outputs, and must give the same bits both times."""
    buffers = Buffers(backend, precision, shift)
    call = backend.capture([getattr(backend, kernel)(*buffers.place(list(arguments)), **options)])
    call()
    results = buffers.results()
    for output in buffers.memories:
        backend.fill(output, np.full(output.shape, STALE + 1, output.dtype))
    call()
    assert_same_bits(buffers.results(), results)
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


def check(backend, kernel, *arguments, **options):
    """Compare with the reference, and with a run whose buffers are aligned differently."""
    results = run(backend, kernel, *arguments, **options)
    assert_close(results, exact(kernel, *arguments))
    if backend.device == "cpu":
        assert_same_bits(run(backend, kernel, *arguments, shift=3, **options), results)
    return results
