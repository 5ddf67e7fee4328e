"""What the array formats share: a matrix or a stack of images, with its targets beside it."""

from __future__ import annotations

import io
import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from tidemill.config.data import DataConfig
from tidemill.errors import InputError, NoRowsError
from tidemill.readers import limits
from tidemill.readers.arrow_columns import arrow_column, cell_text
from tidemill.readers.blocks import (
    BadRow,
    Block,
    Coded,
    Layout,
    Part,
    Reader,
    Request,
    faults,
    positions,
    quoted,
)
from tidemill.readers.cells import is_rounded, to_block
from tidemill.readers.sources.files import Source
from tidemill.readers.spelling import Spelling

Pair = tuple[NDArray[Any], NDArray[Any] | None]

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601
_MOST_CHANNELS = 4
_SAMPLE_ROWS = 2000


@dataclass(frozen=True)
class ArrayReader(Reader):
    """The columns are the values of a sample, channel by channel, and then its targets."""

    source: Source
    data: DataConfig

    @abstractmethod
    def pairs(self) -> Iterator[Pair]:
        """Consecutive samples, and their targets if the file has any."""

    def layout(self, name: str, *, labelled: bool = False, plain: bool = False) -> Layout:
        """A `plain` matrix may hold its target in any column, as a table without a header does."""
        samples, targets = next(iter(self.pairs()), (np.empty(0), None))
        if not samples.size:
            raise NoRowsError(f"{self.source.name} has no rows.")
        samples = self._arranged(samples)
        matrices = _matrices(samples, targets)
        inputs, width = matrices[0].shape[1], sum(matrix.shape[1] for matrix in matrices)
        step = max(1, len(samples) // _SAMPLE_ROWS)
        return Layout(
            self,
            names=positions(width),
            named=False,
            sample=lambda position: [_text(value) for value in _column(matrices, position)[::step]],
            kind=lambda position: "number",
            guesses={"format": name},
            targets=None if plain and samples.ndim == 2 else tuple(range(inputs, width)),
            labelled=labelled,
            typed=True,
            shape=samples.shape[1:] if samples.ndim > 2 else None,
        )

    def read(self, part: Part, request: Request) -> Iterator[Block]:
        rows = 0
        for samples, targets in self.pairs():
            yield matrix_block(
                self._arranged(samples),
                targets,
                request,
                Spelling(missing=self.data.missing, typed=True),
                rows,
            )
            rows += len(samples)

    def _arranged(self, samples: NDArray[Any]) -> NDArray[Any]:
        if samples.ndim > 4 or samples.dtype.kind not in "biuf":
            raise InputError(
                f"{self.source.name} holds samples of type {samples.dtype} and shape {samples.shape[1:]}. "
                "Tidemill reads rows of numbers, and images with up to three axes."
            )
        return as_images(samples, grey=self.data.grey)


def as_images(samples: NDArray[Any], *, grey: bool) -> NDArray[Any]:
    """A stack of images as (rows, channels, height, width). A matrix stays as it is."""
    if samples.ndim < 3:
        return samples.reshape(len(samples), math.prod(samples.shape[1:]))
    if samples.ndim == 3:
        return samples[:, None]
    if samples.shape[3] <= _MOST_CHANNELS < samples.shape[1]:
        samples = samples.transpose(0, 3, 1, 2)
    if not grey or samples.shape[1] < 3:
        return samples
    light = sum(samples[:, channel : channel + 1] * weight for channel, weight in enumerate(_LUMA))
    return np.asarray(np.rint(light).astype(np.uint8) if samples.dtype == np.uint8 else light)


def matrix_block(
    samples: NDArray[Any],
    targets: NDArray[Any] | None,
    request: Request,
    spelling: Spelling,
    rows_before: int = 0,
) -> Block:
    matrices = _matrices(samples, targets)

    def coded(position: int) -> Coded:
        values, codes = np.unique(_column(matrices, position), return_inverse=True)
        own = spelling.of_column(request.notations.get(position))
        return Coded(codes, [own.text(_text(value)) for value in values])

    def as_cells(request: Request) -> Block:
        return to_block(lambda at: arrow_column(_column(matrices, at)), len(samples), request, spelling)

    def amounts(wanted: tuple[int, ...]) -> NDArray[Any]:
        if any(each.unit == "%" and at in wanted for at, each in request.notations.items()):
            return np.asarray(as_cells(Request(wanted, notations=request.notations)).numbers)
        return _numbers(matrices, wanted, spelling)

    numbers = amounts(request.numbers)
    is_long = samples.dtype in (np.int64, np.uint64) and is_rounded(numbers).any()
    block = Block(
        numbers,
        amounts(request.targets),
        [coded(position) for position in request.texts],
        [arrow_column(_column(matrices, position)) for position in request.copied],
        remainders=as_cells(Request(request.numbers)).remainders if is_long else {},
        hashes=as_cells(Request(hashed=request.hashed, key=request.key)).hashes if request.hashed else (),
    )
    bad = {
        row: BadRow(rows_before + row + 1, f"{quoted(_column(matrices, at)[row])} {problem}", str(at))
        for row, (at, problem) in faults(block, request).items()
    }
    return replace(block, bad=bad)


def read_rows(
    name: str, stream: IO[bytes] | io.BufferedIOBase, dtype: np.dtype[Any], shape: Sequence[int], at_once: int
) -> Iterator[NDArray[Any]]:
    """An array that is stored row by row, a few rows at a time."""
    limits.check_columns(name, math.prod(shape[1:]))
    for start in range(0, shape[0], at_once):
        rows = min(at_once, shape[0] - start)
        size = rows * math.prod(shape[1:]) * dtype.itemsize
        content = stream.read(size)
        if len(content) < size:
            raise cut_short(name)
        yield (
            np.frombuffer(content, dtype)
            .reshape(rows, *shape[1:])
            .astype(dtype.newbyteorder("="), copy=False)
        )


def cut_short(name: str) -> InputError:
    return InputError(
        f"{name} ends before its last row. If it is still being written, run again when it is whole."
    )


def _matrices(samples: NDArray[Any], targets: NDArray[Any] | None) -> list[NDArray[Any]]:
    return [
        each.reshape(len(each), math.prod(each.shape[1:])) for each in (samples, targets) if each is not None
    ]


def _column(matrices: list[NDArray[Any]], position: int) -> NDArray[Any]:
    inputs = matrices[0].shape[1]
    return matrices[0][:, position] if position < inputs else matrices[1][:, position - inputs]


def _numbers(matrices: list[NDArray[Any]], wanted: tuple[int, ...], spelling: Spelling) -> NDArray[Any]:
    if wanted == tuple(range(matrices[0].shape[1])):
        numbers = matrices[0]
    elif max(wanted, default=0) < matrices[0].shape[1]:
        numbers = matrices[0][:, list(wanted)]
    else:
        numbers = np.stack([_column(matrices, position) for position in wanted], axis=1)
    if numbers.dtype.kind in "SU":
        numbers = np.vectorize(lambda value: spelling.number(_text(value)), otypes=[np.float64])(numbers)
    if numbers.dtype not in (np.uint8, np.float32, np.float64):
        numbers = numbers.astype(np.float64)
    return (
        np.where(np.isin(numbers, spelling.missing_numbers), np.nan, numbers)
        if spelling.missing_numbers
        else numbers
    )


def _text(value: Any) -> str:
    return cell_text(value) or ""
