"""Modules that hold a row of other modules."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from tidemill.graph import ShapeError
from tidemill.nn.module import Module


class ModuleList(Module):
    """Modules under the keys 0, 1, 2 and so on."""

    def __init__(self, modules: Iterable[Module] = ()) -> None:
        self.extend(modules)

    def add_module(self, name: str, module: Module) -> None:
        if not isinstance(module, Module):
            hint = f": write {module.__name__}()" if isinstance(module, type) else ""
            raise TypeError(f"{type(self).__name__} holds modules, not {module!r}{hint}")
        setattr(self, name, module)

    def append(self, module: Module) -> Self:
        free = len(self)
        while hasattr(self, str(free)):
            free += 1
        self.add_module(str(free), module)
        return self

    def extend(self, modules: Iterable[Module]) -> Self:
        for module in modules:
            self.append(module)
        return self

    def __getitem__(self, position: int | slice) -> Any:
        """A slice shares the modules, and keeps their keys."""
        if isinstance(position, slice):
            part = Sequential() if isinstance(self, Sequential) else ModuleList()
            vars(part).update(self._items()[position], training=self.training)
            return part
        return self._items()[position][1]

    def __setitem__(self, position: int, module: Module) -> None:
        self.add_module(self._items()[position][0], module)

    def __iter__(self) -> Iterator[Module]:
        return (module for _, module in self._items())

    def __len__(self) -> int:
        return len(self._items())

    def _items(self) -> list[tuple[str, Module]]:
        return [(key, value) for key, value in vars(self).items() if isinstance(value, Module)]


class Sequential(ModuleList):
    """Applies its modules in order. Give them one by one, or as one dict that names them."""

    def __init__(self, *modules: Any) -> None:
        if len(modules) == 1 and isinstance(modules[0], Mapping):
            for name, module in modules[0].items():
                self.add_module(name, module)
        else:
            super().__init__(modules)

    def forward(self, x: Any, *others: Any) -> Any:
        """Only the first module is given the `others`."""
        for key, module in self._items():
            try:
                x, others = module(x, *others), ()
            except ShapeError as error:
                # No line of the user's is in the traceback to show which layer it was.
                error.add_note(f"in layer {key}, {type(module).__name__}")
                raise
        return x
