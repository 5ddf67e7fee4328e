"""`tidemill versions`."""

import json
from argparse import Namespace
from typing import Any

from tidemill.errors import InputError
from tidemill.pipeline import overview
from tidemill_flows.cli.inputs import open_ledger
from tidemill_flows.cli.terminal import show, show_json, show_table
from tidemill_flows.wording import files_of, score, scores, standing_of


def run(arguments: Namespace) -> int:
    versions = overview.versions(open_ledger(arguments.where))
    if arguments.version is not None:
        versions = [each for each in versions if each["version"] == arguments.version]
        if not versions:
            raise InputError(f"There is no version {arguments.version}. Leave out --version to list them.")
    if arguments.json:
        show_json(versions)
    elif arguments.version is not None:
        _show_in_full(versions[0])
    elif versions:
        show_table(
            [("version", "parent", "outcome", "time", "new rows", "score", "files"), *map(_row, versions)]
        )
    else:
        show("No version yet. `tidemill train` makes the first.")
    return 0


def _row(version: dict[str, Any]) -> tuple[object, ...]:
    return (
        version["version"],
        version["parent"] or "-",
        standing_of(version),
        version["time"],
        f"{version['new_rows']:,}",
        score(version["metrics"]),
        files_of(version),
    )


def _show_in_full(version: dict[str, Any]) -> None:
    metrics = version["metrics"]
    rows = [
        ("version", f"{version['version']} ({standing_of(version)}), {version['time']}"),
        ("parent", version["parent"] or "none: trained from scratch"),
        *([("rejected", version["reason"])] if version["reason"] else []),
        *(("file", f"{file['file']} ({file['rows']:,} rows)") for file in version["files"]),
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
