"""The `tidemill` command. Each subcommand is a function of its name, imported only once it is chosen."""

from __future__ import annotations

import gc
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module
from io import TextIOWrapper
from types import ModuleType
from typing import cast

from tidemill.errors import TidemillError, check_system
from tidemill_flows.cli.arguments import parser

_INTERRUPTED = 130
# The commands that share a module. Any other has one of its own name.
_MODULES = {
    **dict.fromkeys(("train", "ingest"), "runs"),
    **dict.fromkeys(("status", "versions"), "overview"),
    **dict.fromkeys(("evaluate", "predict", "export"), "serving"),
    **dict.fromkeys(("promote", "rollback", "retry", "prune", "check"), "lifecycle"),
}


def main(words: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(words)
    # As stderr does. A name that the terminal can't show must not fail a run that has committed.
    cast(TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    # So that a stopped run closes its cluster and cancels its tasks, as on Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        check_system()
        name = f"{__name__}.{_MODULES.get(arguments.command, arguments.command)}"
        module = _first_import(name) if words is None else import_module(name)
        status = int(getattr(module, arguments.command)(arguments))
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        print("tidemill: Interrupted. Nothing committed is lost.", file=sys.stderr)
        return _INTERRUPTED
    except BrokenPipeError:
        # As in `tidemill versions | head`. Python would flush again at its exit, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (TidemillError, import_module("tidemill_kernels").DeviceError) as error:
        print(f"tidemill: {error}", file=sys.stderr)
        return getattr(error, "exit_status", 1)
    finally:
        if words is None:
            # Python would search all that the libraries have made for garbage, several times, on its way out.
            gc.freeze()


def _first_import(name: str) -> ModuleType:
    """A command's module, in a process that has done nothing else."""
    from tidemill.cluster.dask.forks import shared_imports, uncollected

    with uncollected(), shared_imports() if name.endswith(".runs") else nullcontext():
        module = import_module(name)
        gc.freeze()
    return module
