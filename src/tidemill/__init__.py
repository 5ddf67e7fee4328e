"""Tidemill keeps a neural network trained on sample files that keep arriving."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tidemill.errors import InputError, TidemillError, check_system

if TYPE_CHECKING:
    from tidemill.interface.training import Run, train
    from tidemill.interface.versions import evaluate, list_versions, promote, retry, rollback, status
    from tidemill.versions.model import Model, load

__all__ = [
    "InputError",
    "Model",
    "Run",
    "TidemillError",
    "evaluate",
    "list_versions",
    "load",
    "promote",
    "retry",
    "rollback",
    "status",
    "train",
]

_MODULES = {
    **dict.fromkeys(("Model", "load"), "versions.model"),
    **dict.fromkeys(("Run", "train"), "interface.training"),
}


def __getattr__(name: str) -> Any:
    # On first use, so that the command line starts without NumPy.
    if name in __all__:
        check_system()
        return getattr(import_module(f"tidemill.{_MODULES.get(name, 'interface.versions')}"), name)
    raise AttributeError(f"module 'tidemill' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
