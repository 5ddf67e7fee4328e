"""The commands that look after a store: `promote`, `rollback`, `retry` and `prune`."""

from argparse import Namespace

from tidemill.pipeline import lifecycle, pruning
from tidemill_flows.cli.inputs import open_ledger
from tidemill_flows.cli.terminal import show, show_json, show_table


def promote(arguments: Namespace) -> int:
    ledger = open_ledger(arguments.where)
    lifecycle.promote(ledger, arguments.number)
    show(f"Version {arguments.number} is live.")
    for delivery in ledger.pending():
        show(f"The next run trains on {delivery.location}.")
    return 0


def rollback(arguments: Namespace) -> int:
    held = lifecycle.rollback(open_ledger(arguments.where), arguments.number)
    show(f"Version {arguments.number} is live.")
    for delivery in held:
        show(f"Held aside until `tidemill retry`: {delivery.location}")
    return 0


def retry(arguments: Namespace) -> int:
    released = lifecycle.retry(open_ledger(arguments.where), arguments.files)
    show("\n".join(f"The next run trains on {each.location}." for each in released) or "No file is held.")
    return 0


def prune(arguments: Namespace) -> int:
    ledger = open_ledger(arguments.where)
    freed = pruning.prune(ledger, arguments.keep, arguments.dry_run)
    if arguments.json:
        show_json({"dry_run": arguments.dry_run, "bytes": sum(freed.values()), "groups": freed})
        return 0
    versions = {each.snapshot: f"version {each.number}" for each in ledger.versions.values()}
    show_table([(name, f"{size:,} bytes", versions.get(name, "")) for name, size in freed.items()])
    show(f"{'Would free' if arguments.dry_run else 'Freed'} {sum(freed.values()):,} bytes.")
    return 0
