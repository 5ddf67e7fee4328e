"""Modules and their parameters, with PyTorch's names and `state_dict` keys."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tidemill.graph import ShapeError, Shared
from tidemill.graph.shapes import axes_of
from tidemill.nn.calling import call_forward
from tidemill_kernels import Device


class Parameter(Shared):
    """A module's float32 shared variable. Training leaves it alone if `requires_grad` is False.

    `decays` says whether weight decay applies: by default, to any but a vector or a `bias`. `input_axes` run
    over a unit's inputs, which get no weight when they are new: by default, all axes but the first.
    `sparse` is for a table that is only looked up, as `Embedding` describes.
    """

    def __init__(
        self,
        data: ArrayLike,
        requires_grad: bool = True,
        *,
        decays: bool | None = None,
        input_axes: Sequence[int] | None = None,
        sparse: bool | None = None,
    ) -> None:
        super().__init__(np.asarray(data, np.float32))
        self.requires_grad, self.decays, self.sparse = requires_grad, decays, sparse
        self.input_axes = axes_of(self.shape, range(1, self.ndim) if input_axes is None else input_axes)

    def __repr__(self) -> str:
        return f"Parameter({np.array2string(self.data, prefix='Parameter(', threshold=24, precision=4)})"


class Buffer(Shared):
    """A module's variable that is saved with its parameters, but has no gradient. It computes as float32."""

    def __init__(self, data: ArrayLike) -> None:
        super().__init__(np.asarray(data, np.float32))
        self.is_whole = np.asarray(data).dtype.kind in "iu"

    def get_value(self) -> NDArray[Any]:
        return np.array(self.data, np.int64 if self.is_whole else np.float32)


Variable = Parameter | Buffer


class Module:
    """Subclass it and write `forward` in terms of symbols; the gradient follows.

    Its parameters, buffers and submodules are its attributes, also those inside lists, tuples and dicts.
    """

    training = True

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward method")

    def __call__(self, *arguments: Any, device: Device = "cpu", **keywords: Any) -> Any:
        """Symbols give symbols. Arrays give float32 arrays, which `device` computes."""
        return call_forward(self, arguments, keywords, device)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return _distinct((key, member) for key, member in _members(self) if isinstance(member, Module))

    def named_modules(self) -> Iterator[tuple[str, Module]]:
        """This module, whose name is empty, and each one inside it, once."""
        return _distinct(self._walk("", ()))

    def named_parameters(self, remove_duplicate: bool = True) -> Iterator[tuple[str, Parameter]]:
        """A tied parameter comes once, under its first key, unless `remove_duplicate` is False."""
        pairs = ((key, each) for key, each in variables(self) if isinstance(each, Parameter))
        return _distinct(pairs) if remove_duplicate else pairs

    def named_buffers(self) -> Iterator[tuple[str, Buffer]]:
        return _distinct((key, each) for key, each in variables(self) if isinstance(each, Buffer))

    def register_buffer(self, name: str, tensor: ArrayLike) -> None:
        setattr(self, name, Buffer(tensor))

    def buffers(self) -> list[Buffer]:
        return [buffer for _, buffer in self.named_buffers()]

    def children(self) -> list[Module]:
        return [module for _, module in self.named_children()]

    def modules(self) -> list[Module]:
        return [module for _, module in self.named_modules()]

    def parameters(self) -> list[Parameter]:
        return [parameter for _, parameter in self.named_parameters()]

    def apply(self, function: Callable[[Module], object]) -> Self:
        """Call `function` on every module, inner ones first."""
        for child in self.children():
            child.apply(function)
        function(self)
        return self

    def train(self, mode: bool = True) -> Self:
        """Set `training` throughout. It starts as True, which turns dropout on."""
        for module in self.modules():
            module.training = mode
        return self

    def eval(self) -> Self:
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def state_dict(self) -> dict[str, NDArray[Any]]:
        """A copy of each parameter and buffer, under each of its keys."""
        return {key: value.get_value() for key, value in variables(self)}

    def load_state_dict(self, state_dict: Mapping[str, ArrayLike], strict: bool = True) -> None:
        """Set all parameters or, after an error, none. Unless `strict`, keys may be missing or extra."""
        parameters = dict(variables(self))
        missing = [key for key in parameters if key not in state_dict]
        unexpected = [key for key in state_dict if key not in parameters]
        if strict and (missing or unexpected):
            raise ValueError(f"the state doesn't fit: missing keys {missing}, unexpected keys {unexpected}")
        chosen: dict[Variable, tuple[str, NDArray[np.float32]]] = {}
        for key, parameter in parameters.items():
            if key in state_dict:
                value = np.array(np.asarray(state_dict[key]), np.float32)
                if value.shape != parameter.shape:
                    raise ShapeError(f"{key} has shape {parameter.shape}, but the state's is {value.shape}")
                first, other = chosen.setdefault(parameter, (key, value))
                if not np.array_equal(value, other, equal_nan=True):
                    raise ValueError(f"{first} and {key} are tied, but the state's values for them differ")
        for parameter, (_, value) in chosen.items():
            parameter.set_value(value)

    def extra_repr(self) -> str:
        """The settings that `repr` shows."""
        return ""

    def __repr__(self) -> str:
        lines = [f"({key}): {member!r}" for key, member in _members(self) if isinstance(member, Module)]
        if not lines:
            return f"{type(self).__name__}({self.extra_repr()})"
        body = "\n".join(filter(None, [self.extra_repr(), *lines]))
        return f"{type(self).__name__}(\n{textwrap.indent(body, '  ')}\n)"

    def _walk(self, path: str, above: tuple[Module, ...]) -> Iterator[tuple[str, Module]]:
        yield path, self
        for key, member in _members(self):
            if isinstance(member, Module):
                if member in (*above, self):
                    raise ValueError(f"{type(member).__name__} contains itself, through the attribute {key}")
                yield from member._walk(f"{path}.{key}" if path else key, (*above, self))


def variables(root: Module) -> Iterator[tuple[str, Variable]]:
    """Every parameter and buffer, under each of its keys. It is no method, since an attribute could hide one."""
    for path, module in root._walk("", ()):
        for key, member in _members(module):
            if not isinstance(member, Module):
                yield f"{path}.{key}" if path else key, member


def _members(module: Module) -> Iterator[tuple[str, Variable | Module]]:
    for name, value in vars(module).items():
        yield from _found_in(name, value)


def _found_in(key: str, value: object) -> Iterator[tuple[str, Variable | Module]]:
    if isinstance(value, Variable | Module):
        yield key, value
    elif isinstance(value, list | tuple | dict):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _found_in(f"{key}.{name}", item)


def _distinct(pairs: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    seen = set()
    for key, member in pairs:
        if id(member) not in seen:
            seen.add(id(member))
            yield key, member
