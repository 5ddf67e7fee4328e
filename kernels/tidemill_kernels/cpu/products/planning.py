"""Which code does a product, and in which pieces, so that each piece finds its operands in the cache."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from tidemill_kernels.backend import Backend
from tidemill_kernels.cpu import loops
from tidemill_kernels.cpu.matrices import Matrix, matrix, tiles
from tidemill_kernels.cpu.native.programs import Program, join, program
from tidemill_kernels.cpu.products import blocks, dots, panels, skipping
from tidemill_kernels.cpu.products.tails import Tail, fits
from tidemill_kernels.loops import Loop, multiplying, storing
from tidemill_kernels.specs import Array, Call

MAX_DEPTH = 1024
"""Longer sums are taken in runs, so that a strip and its rows of `a` stay in the cache."""
FEW_ROWS, SHORT_RUN = 128, 64
"""Few rows use each number of `b` too seldom to repay a copy. Short runs then read it in the order of memory."""
GRADIENT_RUN = 128
"""A weight's gradient runs down the rows of both operands, and each takes whole lines of the first cache."""
LARGE_FLOATS, PIECE_DEPTH, PIECE_STRIPS = 1 << 17, 256, 4
"""With weights that outgrow the second cache, `b` is copied a piece at a time, just before the rows use it."""
TINY = 512
"""A stack of products with so few multiplications each is one loop."""


def product(backend: Backend, a: Array, b: Array, tail: Loop, *, sparse: bool = False) -> Call:
    if a.dtype != np.float32 or 0 in (a.size, b.size):
        z = backend.scratch("product", tail.shape, a.dtype)
        return backend.sequence([partial(np.matmul, a, b, out=z), backend.loop(tail.after(z))])
    out = tail.outputs[0]
    is_tiny = b.ndim > 2 and math.prod(tail.shape[-2:]) * b.shape[-2] <= TINY
    by_columns = out.ndim == 2 and out.strides[0] == out.itemsize != out.strides[1]
    by_dots = b.ndim == 2 and not by_columns and dots.suits(a, b)
    if by_columns:
        # The rows go into the lanes, which is the transposed product.
        a, b, tail, sparse = b.T, a.T, tail.transposed((1, 0)), False
    # The sums of earlier runs are kept in the output, and must not overwrite what the tail has yet to read.
    is_aliased = b.shape[-2] > SHORT_RUN and any(np.may_share_memory(out, array) for array in tail.inputs)
    if is_aliased or not (tail.is_copy if is_tiny or by_dots else fits(tail)):
        z = backend.scratch("product", tail.shape)
        return backend.sequence(
            [product(backend, a, b, storing(z), sparse=sparse), backend.loop(tail.after(z))]
        )

    adding = tail.formula.outputs[0].adding
    if is_tiny:
        return loops.compiled(multiplying(a, b, out, adding=adding))
    if by_dots:
        return dots.product(a, b, out, adding=adding)
    if b.ndim > 2:
        return _stack(backend, a, b, tail)
    copies: list[Program] = []
    skips = sparse and skipping.pays(math.prod(a.shape[:-1]), *b.shape)
    if a.strides[-1] != a.itemsize and (skips or (out.size > 2 * LARGE_FLOATS and not by_columns)):
        source, a = a, backend.scratch("rows", a.shape, spaced=True)
        copies.append(loops.copy(source, a))
    work = _skipping(backend, a, b, tail) if skips else multiply(backend, a, b, tail, in_place=by_columns)
    return join([*copies, work])


@program
def _stack(backend: Backend, a: Array, b: Array, tail: Loop) -> Iterator[Program]:
    stack = tail.shape[:-2]
    a, b = (np.broadcast_to(operand, stack + operand.shape[-2:]) for operand in (a, b))
    tail = tail.viewed(tail.shape, lambda array: np.broadcast_to(array, stack + array.shape[-2:]))
    for at in np.ndindex(stack):
        yield multiply(backend, a[at], b[at], tail.viewed(tail.shape[-2:], lambda array: array[at]))  # noqa: B023


@program
def multiply(
    backend: Backend, a: Array | Matrix, b: Array, tail: Loop, *, in_place: bool = False, label: object = None
) -> Iterator[Program]:
    """A tail that `fits` on `a @ b`. `label` tells apart the weights of a kernel that has several."""
    a, ending = matrix(a), Tail.of(tail)
    (rows, depth), width = a.shape, b.shape[1]
    if depth != len(b) or (rows, width) != (math.prod(tail.shape[:-1]), tail.shape[-1]):
        raise ValueError(f"{a.shape} @ {b.shape} does not give {tail.shape}")
    if rows > FEW_ROWS // 2 and (b.size > LARGE_FLOATS or (rows * width > 2 * LARGE_FLOATS and not in_place)):
        yield from _in_pieces(backend, a, b, ending)
        return

    groups = panels.strips(width, blocks.MAX_PARTS, width)
    run = GRADIENT_RUN if a.is_transposed else MAX_DEPTH
    wholes = [group.of(b) for group in groups]
    if not (panels.can_stay(b) and (in_place or a.is_transposed or rows <= FEW_ROWS)):
        sources, wholes = wholes, [panels.room(backend, (label, group), group, depth) for group in groups]
        if backend.is_due((label, "panels"), b):
            yield from map(panels.pack, sources, wholes)
    elif not a.is_transposed and width > blocks.MAX_PARTS * backend.lanes and depth > 4 * SHORT_RUN:
        run = SHORT_RUN
    for span in tiles(depth, run):
        for group, whole in zip(groups, wholes, strict=True):
            yield blocks.product(a.cut(span), whole[:, span], group, ending.for_run(span, depth))


def _in_pieces(backend: Backend, a: Matrix, b: Array, ending: Tail) -> Iterator[Program]:
    groups = panels.strips(b.shape[1], blocks.MAX_PARTS, PIECE_STRIPS)
    pieces = [(span, group) for span in tiles(len(b), PIECE_DEPTH) for group in groups]
    for (span, group), (next_span, next_group) in zip(pieces, pieces[1:] + pieces[-1:], strict=True):
        panel = panels.room(backend, "piece", group, span.stop - span.start)
        yield panels.pack(group.of(b[span]), panel)
        yield blocks.product(
            a.cut(span), panel, group, ending.for_run(span, len(b)), b[next_span, next_group.columns]
        )


@program
def _skipping(backend: Backend, a: Array, b: Array, tail: Loop) -> Iterator[Program]:
    left, ending, depth = matrix(a), Tail.of(tail), len(b)
    masks = backend.scratch("masks", (-(-depth // skipping.RUN), left.shape[0]), np.int64)
    yield skipping.list_nonzeros(a, left.rows, *left.shape, masks)

    # Weights that fit the cache are copied once for all tiles. Anything else, a strip at a time.
    is_kept = b.size <= LARGE_FLOATS and backend.is_steady(b)
    is_due = not is_kept or backend.is_due("strips", b)
    for group in panels.strips(b.shape[1], skipping.MAX_PARTS, 1):
        strip = panels.room(backend, group if is_kept else "strip", group, depth)
        if is_due:
            yield panels.pack(group.of(b), strip)
        for run, mask in enumerate(masks):
            span = slice(run * skipping.RUN, (run + 1) * skipping.RUN)
            yield skipping.product(left.cut(span), mask, strip[0, span], group, ending.for_run(span, depth))
