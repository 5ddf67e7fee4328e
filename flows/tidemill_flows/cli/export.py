"""`tidemill export`."""

from argparse import Namespace
from pathlib import Path

from tidemill.export.files import export
from tidemill.versions.model import load
from tidemill_flows.cli.terminal import show


def run(arguments: Namespace) -> int:
    model = load(arguments.where, arguments.version)
    export(model, Path(arguments.output))
    show(f"Wrote version {model.version} to {arguments.output}.")
    return 0
