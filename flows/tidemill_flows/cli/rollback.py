"""`tidemill rollback`."""

from argparse import Namespace

from tidemill.pipeline.lifecycle import rollback
from tidemill_flows.cli.inputs import open_ledger
from tidemill_flows.cli.terminal import show


def run(arguments: Namespace) -> int:
    held = rollback(open_ledger(arguments.where), arguments.number)
    show(f"Version {arguments.number} is live.")
    for delivery in held:
        show(f"Held aside until `tidemill retry`: {delivery.location}")
    return 0
