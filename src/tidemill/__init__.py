"""Tidemill keeps a neural network trained on sample files that keep arriving."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tidemill.errors import TidemillError

if TYPE_CHECKING:
    from tidemill.versions.model import Model, load

__all__ = ["Model", "TidemillError", "load"]


def __getattr__(name: str) -> Any:
    # On first use, so that the command line starts without NumPy.
    if name in __all__:
        return getattr(import_module("tidemill.versions.model"), name)
    raise AttributeError(f"module 'tidemill' has no attribute {name!r}")
