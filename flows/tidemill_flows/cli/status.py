"""`tidemill status`."""

from argparse import Namespace

from tidemill.pipeline import overview
from tidemill_flows.cli.inputs import open_ledger
from tidemill_flows.cli.terminal import show_json, show_table
from tidemill_flows.wording import score


def run(arguments: Namespace) -> int:
    status = overview.status(open_ledger(arguments.where))
    if arguments.json:
        show_json(status)
        return 0
    live = status["live"]
    show_table(
        [
            ("store", f"{status['store']} ({status['rows']:,} rows)"),
            (
                "live",
                f"version {live['version']} of {status['versions']}, {score(live['metrics'])}, {live['time']}"
                if live
                else "no version yet",
            ),
            ("last success", status["last_success"] or "none yet"),
            *[("running", "a run is in progress")] * status["running"],
            *[("interrupted", "a run, which resumes if you repeat its command")] * status["interrupted"],
            *(("pending", f"{each['file']} ({each['rows']:,} rows)") for each in status["pending"]),
            *(("held", f"{each['file']} ({each['reason']})") for each in status["held"]),
            *(("refused", each["reason"]) for each in status["refused"]),
            *(("being written", f"{each['file']} (since {each['since']})") for each in status["waiting"]),
        ]
    )
    return 0
