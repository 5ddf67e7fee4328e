"""Running a user's function that builds a module, so that the seed decides the result."""

import random
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from tidemill.errors import InputError
from tidemill.graph.network import Network
from tidemill.graph.objective import Forward
from tidemill.graph.randomness import seeded
from tidemill.nn.module import Module, variables
from tidemill.nn.tracing import trace, weights_of
from tidemill_kernels import Backend

MODULE_NAME = "tidemill_factory"
KEY = "model.factory"

# Importing a file goes through sys.path and sys.modules, which threads share.
_importing = threading.Lock()


class Codes(NamedTuple):
    """A row has a code for each of `columns` columns. All columns share the codes below `categories`."""

    columns: int
    categories: int


def from_factory(
    path: Path,
    name: str,
    input_shape: tuple[int, ...],
    outputs: int,
    seed: int,
    *,
    logits: bool,
    codes: Codes | None,
) -> tuple[Module, Network]:
    """The result of `name(input_shape, outputs)` in that file, and its trace. Any mistake in it is an InputError.

    It is built twice, to prove that it is reproducible. NumPy's and Python's global generators are touched
    only for code that turns out to draw from them, and are then put back as they were.
    """
    if not path.is_file():
        raise InputError(f"{KEY}: there is no file {path}. The path is relative to the config.")
    with _importing:
        for globals_seeded in (False, True):
            attempts = []
            for _ in range(2):
                with seeded(seed), _lent_generators(seed) if globals_seeded else nullcontext():
                    attempts.append(_build(path, name, input_shape, outputs, logits, codes))
            (module, network), (second, second_network) = attempts
            pairs = zip(variables(module), variables(second), strict=True)
            if network == second_network and all(
                a.data.tobytes() == b.data.tobytes() for (_, a), (_, b) in pairs
            ):
                return module, network
    raise InputError(
        f"{KEY}: {name} in {path} builds another module each time, so the seed wouldn't decide the weights. "
        "Draw its random numbers with nn.init or from nn.generator()."
    )


def _build(
    path: Path, name: str, input_shape: tuple[int, ...], outputs: int, logits: bool, codes: Codes | None
) -> tuple[Module, Network]:
    with _imported(path) as names:
        if not callable(names.get(name)):
            own = [key for key, value in names.items() if getattr(value, "__module__", "") == MODULE_NAME]
            raise InputError(
                f"{KEY}: {path} has no function {name!r}; it defines {', '.join(own) or 'none'}. "
                f"Write `def {name}(input_shape, outputs)` there, or name another."
            )
        count = codes.columns if codes else 0
        arguments = ((input_shape[0] - count,), outputs, codes) if codes else (input_shape, outputs)
        module = names[name](*arguments)
        if not isinstance(module, Module):
            kind = f"{type(module).__module__}.{type(module).__name__}".removeprefix("builtins.")
            raise InputError(f"{KEY}: {name} in {path} must return a tidemill.nn.Module, not {kind}.")
        network = trace(module, input_shape, logits=logits, codes=count)
        if network != trace(module, input_shape, logits=logits, codes=count):
            raise InputError(
                f"{KEY}: forward in {path} gives another graph at each call. It runs once, so what it draws or "
                "counts would stay fixed: do that in __init__, and use nn.Dropout for noise."
            )
        if codes:
            # The reference kernels name a code that a table lacks, where the fused ones would give NaN.
            rows = np.full((2, *input_shape), codes.categories - 1, np.float32)
            with (backend := Backend()).session():
                Forward(network, backend, weights_of(module, network))(rows)
    if network.outputs != outputs:
        raise InputError(
            f"{KEY}: the module from {name} in {path} has {network.outputs} outputs, but the target needs "
            f"{outputs}. End it with nn.Linear(..., outputs)."
        )
    return module, network


@contextmanager
def _imported(path: Path) -> Iterator[dict[str, Any]]:
    """The file's names, read afresh. It may import its neighbours, as a script may."""
    code = sys.modules[MODULE_NAME] = ModuleType(MODULE_NAME)
    code.__file__ = str(path)
    before = set(sys.modules)
    sys.path.append(str(path.parent))
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(code))
        yield vars(code)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(_explained(error, path)) from error
    finally:
        sys.path.remove(str(path.parent))
        del sys.modules[MODULE_NAME]
        for loaded in set(sys.modules) - before:
            if _is_neighbour(getattr(sys.modules[loaded], "__file__", None) or "", path):
                del sys.modules[loaded]


def _is_neighbour(file: str, path: Path) -> bool:
    return Path(file).parent == path.parent


def _explained(error: BaseException, path: Path) -> str:
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if _is_neighbour(frame.filename, path)
    ]
    place = f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else path
    notes = "".join(f" ({note})" for note in getattr(error, "__notes__", ()))
    text = f"{KEY}: {place}: {type(error).__name__}: {error}{notes}."
    if "needs images" in str(error):
        return f"{text} If the rows are flat images, set data.shape = [channels, height, width]."
    return f"{text} Correct that file and run again."


@contextmanager
def _lent_generators(seed: int) -> Iterator[None]:
    numpy_state, python_state = np.random.get_state(), random.getstate()
    np.random.seed(np.random.SeedSequence(seed).generate_state(4))
    random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)
