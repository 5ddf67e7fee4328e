"""`tidemill prune`."""

from argparse import Namespace

from tidemill.pipeline.pruning import prune
from tidemill_flows.cli.inputs import open_ledger
from tidemill_flows.cli.terminal import show, show_json, show_table


def run(arguments: Namespace) -> int:
    ledger = open_ledger(arguments.where)
    freed = prune(ledger, arguments.keep, arguments.dry_run)
    if arguments.json:
        show_json({"dry_run": arguments.dry_run, "bytes": sum(freed.values()), "groups": freed})
        return 0
    versions = {each.snapshot: f"version {each.number}" for each in ledger.versions.values()}
    show_table([(name, f"{size:,} bytes", versions.get(name, "")) for name, size in freed.items()])
    show(f"{'Would free' if arguments.dry_run else 'Freed'} {sum(freed.values()):,} bytes.")
    return 0
