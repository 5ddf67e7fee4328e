"""The fork server, which imports a worker's libraries once for all embedded workers.

This module is light, so that the server can start before the driver has imported Dask.
"""

import os
import signal
import sys
from multiprocessing import forkserver, resource_tracker

from tidemill.cluster.scratch import scratch_folder

# On macOS, the system's libraries don't survive a fork.
METHOD = "forkserver" if sys.platform == "linux" else "spawn"
ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # At Dask's own threshold, glibc maps and unmaps every chunk that a worker reads.
    "MALLOC_TRIM_THRESHOLD_": str(128 * 2**20),
    "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
}


def start_fork_server() -> None:
    """Start the server without waiting for it. It ends with this process."""
    # Before the server has a socket to leave behind.
    scratch_folder()
    if METHOD != "forkserver":
        return
    # The server must import what this process does, and not a user's random.py from the current folder.
    environment = {**ENVIRONMENT, "PYTHONPATH": os.pathsep.join(sys.path), "PYTHONSAFEPATH": "1"}
    before = {name: os.environ.get(name) for name in environment}
    os.environ.update(environment)
    forkserver.set_forkserver_preload(["tidemill.cluster.dask.preload"])
    resource_tracker.ensure_running()
    # Ctrl-C goes to every process of the terminal. The workers inherit this mask, and leave it to the driver.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        forkserver.ensure_running()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
