"""`tidemill promote`."""

from argparse import Namespace

from tidemill.pipeline.lifecycle import promote
from tidemill_flows.cli.inputs import open_ledger
from tidemill_flows.cli.terminal import show


def run(arguments: Namespace) -> int:
    ledger = open_ledger(arguments.where)
    promote(ledger, arguments.number)
    show(f"Version {arguments.number} is live.")
    for delivery in ledger.pending():
        show(f"The next run trains on {delivery.location}.")
    return 0
