"""`tidemill scale`: change the number of workers of a running `up`."""

import os
from argparse import Namespace

from tidemill.errors import InputError
from tidemill.terminal import show
from tidemill_flows.services.clusters import wait_for_workers
from tidemill_flows.services.home import Home

# Each worker is a process with its own memory, so a slip of the finger could take the machine down.
_MOST_PER_CORE = 4


def scale(arguments: Namespace) -> int:
    home, count, cores = Home.of_user(), arguments.workers, os.cpu_count() or 1
    endpoints = home.endpoints()
    if endpoints is None:
        raise InputError(
            f"No `tidemill up` is running in {home.path}. For one run, use `train --workers {count}`."
        )
    if endpoints.cluster.access is None:
        raise InputError(
            "`tidemill up` has no cluster of its own. Add workers to the one at cluster.address."
        )
    if count > _MOST_PER_CORE * cores:
        raise InputError(
            f"{count} workers are too many for {cores} cores. The most is {_MOST_PER_CORE * cores}."
        )
    home.request_workers(count)
    wait_for_workers(endpoints.cluster.access, count)
    show(f"The cluster has {count} worker{'s' * (count != 1)}.")
    return 0
