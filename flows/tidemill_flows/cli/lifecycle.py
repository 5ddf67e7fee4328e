"""The commands that look after a store: `promote`, `rollback`, `retry`, `prune` and `check`."""

from argparse import Namespace
from dataclasses import asdict

from tidemill.config.loading import find_store
from tidemill.errors import DamageError
from tidemill.pipeline import lifecycle, pruning, verifying
from tidemill.pipeline.overview import open_ledger
from tidemill.store import open_store
from tidemill.terminal import TerminalProgress, show, show_json, show_table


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


def check(arguments: Namespace) -> int:
    where, store = arguments.where, open_store(find_store(arguments.where))
    with TerminalProgress() as progress:
        report = verifying.check(store, where, progress, arguments.repair, arguments.drop_lost)
    if not report.faults and report.rows is None:
        open_ledger(where)  # which refuses a mistyped path
    if arguments.json:
        show_json({"sound": report.is_sound, **asdict(report)})
    else:
        for fault in report.faults:
            step = "Mended." if fault.mended else f"To mend it: {fault.command}" if fault.command else ""
            show("\n  ".join(filter(None, [f"{fault.path} {fault.problem}.", fault.advice, step])))
        if report.is_sound:
            versions = f"{report.versions or 0} version{'s' * (report.versions != 1)}"
            show(f"The store is sound: {report.rows or 0:,} stored rows, {versions}.")
        elif report.rows is None:
            show("The rest can be checked once the log is whole.")
    return 0 if report.is_sound else DamageError.exit_status
