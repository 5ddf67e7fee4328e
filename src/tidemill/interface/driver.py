"""A run on Dask, driven from a process of its own.

Importing and starting Dask sets up logging, warnings and Dask's config for a whole process. This way none of that
reaches the user's program, which may have a cluster of its own.
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

from tidemill.errors import PassingError, TidemillError
from tidemill.progress import Progress, Result
from tidemill_kernels import DeviceError


def drive(work: Callable[[Progress], Result], progress: Progress) -> Result:
    """`work` must be picklable. If this process is interrupted or killed, the driver stops as on Ctrl-C."""
    ours, theirs = Pipe()
    # The driver must import what this process does, and not a user's random.py from the current folder.
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, filter(None, sys.path)))}
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({theirs.fileno()})"],
            stdin=subprocess.DEVNULL,
            env=environment,
            pass_fds=[theirs.fileno()],
            # Or a terminal's Ctrl-C would reach it twice, the second time while it cleans up.
            process_group=0,
        )
    try:
        with ours, suppress(EOFError, ConnectionError):
            ours.send(work)
            while (message := ours.recv())[0] in ("say", "advance"):
                getattr(progress, message[0])(*message[1:])
            if message[0] == "raise":
                raise message[1]
            result: Result = message[1]
            return result
    finally:
        process.wait()
    raise PassingError(
        f"The process that drove the run ended with status {process.returncode}. Nothing committed is lost; "
        "run again, and it resumes."
    )


def serve(descriptor: int) -> None:
    """The driver's whole life."""
    os.set_inheritable(descriptor, False)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    caller = Connection(descriptor)
    with suppress(KeyboardInterrupt, EOFError, ConnectionError):
        work, relay = caller.recv(), _Relay(caller)
        threading.Thread(target=_interrupt_once_left, args=[caller], daemon=True).start()
        try:
            answer = "return", work(relay)
        except (TidemillError, DeviceError) as error:
            answer = "raise", error
        except Exception:
            answer = "raise", RuntimeError(f"The run failed.\n{traceback.format_exc()}")
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
        relay.send(*answer)


def _interrupt_once_left(caller: Connection) -> None:
    caller.poll(None)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)


class _Relay(Progress):
    def __init__(self, caller: Connection) -> None:
        self._caller, self._turn = caller, threading.Lock()

    def say(self, message: str) -> None:
        self.send("say", message)

    def advance(self, activity: str, done: int, total: int | None, detail: str = "") -> None:
        self.send("advance", activity, done, total, detail)

    def send(self, *message: Any) -> None:
        # If the caller has left, the interrupt is on its way.
        with self._turn, suppress(ConnectionError):
            self._caller.send(message)
