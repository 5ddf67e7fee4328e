"""CIFAR-10: the binary batches, and the Python ones, which are pickles and are read without running anything."""

from __future__ import annotations

import io
import pickle
import pickletools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tidemill.errors import InputError
from tidemill.readers import limits
from tidemill.readers.formats.arrays import ArrayReader, Pair, cut_short
from tidemill.readers.sources.files import Source
from tidemill.readers.sources.streams import unpacked

_SHAPE = (3, 32, 32)
_RECORD_BYTES = 1 + 3 * 32 * 32
_CLASSES = 10
_MOST_PICKLE_BYTES = 256 << 20  # eight times a real batch
_NUMPY_CONSTRUCTORS = ("_reconstruct", "_frombuffer", "ndarray", "dtype", "scalar")
_PICKLE_STARTS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")


def is_cifar(source: Source, head: bytes) -> bool:
    """A binary batch has no signature: it is known by its name, and by a first byte that is a label."""
    return head.startswith(_PICKLE_STARTS) or bool(
        head and head[0] < _CLASSES and re.search(r"(?i)\.bin(\.gz|\.zst)?$", source.name)
    )


class CifarReader(ArrayReader):
    def pairs(self) -> Iterator[Pair]:
        name = self.source.name
        with unpacked(self.source, self.data) as stream:
            if stream.peek().startswith(_PICKLE_STARTS):
                yield _unpickled(name, stream.read(_MOST_PICKLE_BYTES + 1))
                return
            while content := stream.read(limits.block_rows(_RECORD_BYTES // 4) * _RECORD_BYTES):
                if len(content) % _RECORD_BYTES:
                    raise cut_short(name)
                records = np.frombuffer(content, np.uint8).reshape(-1, _RECORD_BYTES)
                if records[:, 0].max() >= _CLASSES:
                    raise InputError(
                        f"{name} is not a CIFAR-10 batch: it has the label {records[:, 0].max()}."
                    )
                yield records[:, 1:].reshape(-1, *_SHAPE), records[:, 0]


class _Call:
    """Stands in for NumPy's constructors, and only keeps what they were to be given."""

    state: tuple[Any, ...] = ()

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        is_numpy = module.partition(".")[0] == "numpy" and name in _NUMPY_CONSTRUCTORS
        if is_numpy or (module, name) == ("_codecs", "encode"):
            return type(name, (_Call,), {})
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}")


def _unpickled(name: str, content: bytes) -> Pair:
    if len(content) > _MOST_PICKLE_BYTES:
        raise InputError(
            f"{name} is a pickle of over {_MOST_PICKLE_BYTES >> 20} MiB, which no CIFAR-10 batch is."
        )
    try:
        # The unpickler would set aside whatever memory a length or a memo index claims.
        for operation, argument, _ in pickletools.genops(content):
            if operation.name.endswith("PUT") and isinstance(argument, int) and argument > len(content):
                raise ValueError("a memo index is out of range")
        batch = {
            _bytes(key): value
            for key, value in _Unpickler(io.BytesIO(content), encoding="bytes").load().items()
        }
        images, labels = _array(batch[b"data"]).reshape(-1, *_SHAPE), _array(batch[b"labels"])
        if labels.shape != (len(images),):
            raise ValueError(f"it has {len(images)} images and {labels.size} labels")
    except (
        pickle.UnpicklingError,
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        EOFError,
        OverflowError,
    ) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"{name} is a pickle but no whole CIFAR-10 batch ({reason}). Nothing in it was run."
        ) from None
    return images, labels


def _array(value: Any) -> NDArray[Any]:
    if isinstance(value, list):
        return np.array(
            [_array(each).item() if isinstance(each, _Call) else int(each) for each in value], np.int64
        )
    order = "C"
    if value.state:
        _, shape, dtype, by_column, content = value.state
        order = "F" if by_column else "C"
    elif type(value).__name__ == "scalar":
        shape, (dtype, content) = (), value.arguments
    else:
        content, dtype, shape, order = value.arguments
    code = (_bytes(dtype.state[1]) + _bytes(dtype.arguments[0])).decode()
    if not re.fullmatch("[<>|=][uif][1248]", code):
        raise ValueError(f"it holds an array of type {code}")
    return np.frombuffer(_bytes(content), code).reshape(shape, order="F" if order == "F" else "C")


def _bytes(value: Any) -> bytes:
    """Python 2 wrote bytes as they are. Python 3 writes them, in old protocols, as a call that encodes text."""
    value = value.arguments[0] if isinstance(value, _Call) else value
    return value.encode("latin-1") if isinstance(value, str) else bytes(memoryview(value))
