"""The commands that show a store: `status` and `versions`."""

import json
from argparse import Namespace
from textwrap import shorten
from typing import Any

from tidemill.errors import InputError
from tidemill.pipeline import overview
from tidemill.pipeline.overview import open_ledger
from tidemill.terminal import show, show_json, show_table
from tidemill.wording import files_of, main_score, net_of, outcome_of, score, scores

_LONGEST_NET = 40
_MOST_FILES = 10


def status(arguments: Namespace) -> int:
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
            *_some("pending", [f"{each['file']} ({each['rows']:,} rows)" for each in status["pending"]]),
            *_some("held", [f"{each['file']} ({each['reason']})" for each in status["held"]]),
            *_some("refused", [each["reason"] for each in status["refused"]]),
            *_some(
                "being written", [f"{each['file']} (since {each['since']})" for each in status["waiting"]]
            ),
        ]
    )
    return 0


def _some(state: str, files: list[str]) -> list[tuple[str, str]]:
    """A line for each of a few files; of many, the first and the last."""
    if len(files) > _MOST_FILES:
        ends = _MOST_FILES // 3
        left_out = f"... and {len(files) - 2 * ends:,} more of {len(files):,} files, which --json lists"
        files = [*files[:ends], left_out, *files[-ends:]]
    return [(state, each) for each in files]


def versions(arguments: Namespace) -> int:
    listed = overview.versions(open_ledger(arguments.where))
    if arguments.version is not None:
        listed = [each for each in listed if each["version"] == arguments.version]
        if not listed:
            raise InputError(f"There is no version {arguments.version}. Leave out --version to list them.")
    if arguments.json:
        show_json([{**each, "net": net_of(each)} for each in listed])
    elif arguments.version is not None:
        _show_in_full(listed[0])
    elif listed:
        show_table(
            [
                ("version", "parent", "outcome", "time", "new rows", "net", "score", "files"),
                *map(_row, listed),
            ]
        )
    else:
        show("No version yet. `tidemill train` makes the first.")
    return 0


def _row(version: dict[str, Any]) -> tuple[object, ...]:
    return (
        version["version"],
        version["parent"] or "-",
        outcome_of(version),
        version["time"],
        f"{version['new_rows']:,}",
        shorten(net_of(version), _LONGEST_NET, placeholder=" ..."),
        main_score(version),
        files_of(version),
    )


def _show_in_full(version: dict[str, Any]) -> None:
    metrics = version["metrics"]
    rows = [
        ("version", f"{version['version']} ({outcome_of(version)}), {version['time']}"),
        ("parent", version["parent"] or "none: trained from scratch"),
        ("net", net_of(version)),
        *([("rejected", version["reason"])] if version["reason"] else []),
        *_some("file", [f"{file['file']} ({file['rows']:,} rows)" for file in version["files"]]),
        (metrics["on"], scores(metrics)),
        *([("test", scores(metrics["test"]))] if "test" in metrics else []),
        *(
            ("gate", f"{each['candidate']:.3f} against {each['live']:.3f} on {each['rows']:,} {name} rows")
            for name, each in version["gate"].items()
        ),
        *(("drift", f"{column}: {change}") for column, change in version["drift"]),
        ("config", json.dumps(version["config"], ensure_ascii=False)),
        ("libraries", ", ".join(f"{name} {number}" for name, number in version["libraries"].items())),
        *(("machine", machine) for machine in version["machines"]),
        ("weights", version["weights_sha256"]),
    ]
    show_table(rows)
