"""`tidemill ingest`."""

from argparse import Namespace
from dataclasses import asdict
from pathlib import Path

from tidemill.config.loading import load_config
from tidemill.config.locations import absolute
from tidemill.errors import InputError
from tidemill.pipeline import runs
from tidemill_flows.cli.inputs import overrides
from tidemill_flows.cli.terminal import TerminalProgress, show, show_json, tell


def run(arguments: Namespace) -> int:
    config = load_config(arguments.config, overrides(arguments))
    with TerminalProgress() as progress:
        intake = runs.ingest(config, progress, [absolute(file, Path.cwd()) for file in arguments.replace])
    if arguments.json:
        show_json(asdict(intake))
    else:
        show(f"{intake.new_rows:,} new rows." if intake.new_rows else "Nothing new.")
    for message in intake.refused.values():
        tell(f"tidemill: Refused a file. {message}")
    return InputError.exit_status if intake.refused else 0
