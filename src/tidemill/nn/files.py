"""Weights in safetensors files, which PyTorch reads too."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tidemill.errors import InputError
from tidemill.nn.module import Module


def save(weights: Module | Mapping[str, ArrayLike], path: str | PathLike[str]) -> None:
    """Write a module's `state_dict`, or any arrays by name."""
    Path(path).write_bytes(encode(weights.state_dict() if isinstance(weights, Module) else weights))


def encode(arrays: Mapping[str, ArrayLike], metadata: dict[str, str] | None = None) -> bytes:
    import safetensors.numpy

    # The library takes an array's memory as it lies, whatever its strides say.
    return safetensors.numpy.save(
        {key: np.asarray(value, order="C") for key, value in arrays.items()}, metadata
    )


def load(path: str | PathLike[str]) -> dict[str, NDArray[Any]]:
    """The arrays in a file, by name, as `load_state_dict` takes them."""
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    try:
        return load_file(path)
    except SafetensorError as error:
        raise InputError(f"{path} isn't a whole safetensors file ({error}): save it again") from None
