"""`tidemill retry`."""

from argparse import Namespace

from tidemill.pipeline.lifecycle import retry
from tidemill_flows.cli.inputs import open_ledger
from tidemill_flows.cli.terminal import show


def run(arguments: Namespace) -> int:
    released = retry(open_ledger(arguments.where), arguments.files)
    show("\n".join(f"The next run trains on {each.location}." for each in released) or "No file is held.")
    return 0
