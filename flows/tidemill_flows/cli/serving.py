"""The commands that use a version: `evaluate`, `predict` and `export`."""

from argparse import Namespace
from pathlib import Path

from tidemill.config.loading import cluster_for_reading, parse_setting
from tidemill.export import files
from tidemill.pipeline import serving
from tidemill.pipeline.serving import WorkerChoice
from tidemill.terminal import TerminalProgress, show, show_json, tell
from tidemill.versions.model import load
from tidemill.wording import prediction_line, recalls, scores
from tidemill_flows.services.home import Home


def evaluate(arguments: Namespace) -> int:
    with TerminalProgress() as progress:
        metrics = serving.evaluate(
            arguments.where,
            arguments.file,
            arguments.version,
            progress,
            arguments.device,
            dict(map(parse_setting, arguments.set)),
            _workers(arguments),
        )
    if arguments.json:
        show_json(metrics)
    else:
        show("\n".join([f"Version {metrics['version']}: {scores(metrics)}.", *recalls(metrics)]))
    return 0


def predict(arguments: Namespace) -> int:
    output = Path(arguments.output)
    with TerminalProgress() as progress:
        done = serving.predict(
            arguments.where,
            arguments.file,
            output,
            arguments.version,
            progress,
            arguments.device,
            dict(map(parse_setting, arguments.set)),
            arguments.keep,
            _workers(arguments),
        )
    if arguments.json:
        show_json(done)
    else:
        tell(prediction_line(done))
    return 0


def export(arguments: Namespace) -> int:
    model = load(arguments.where, arguments.version)
    files.export(model, Path(arguments.output))
    show(f"Wrote version {model.version} to {arguments.output}.")
    return 0


def _workers(arguments: Namespace) -> WorkerChoice:
    """Those of a running `up`, unless the command asks for its own."""
    is_own = arguments.workers is not None or arguments.device != "auto"
    endpoints = None if is_own else Home.of_user().endpoints()
    settings = cluster_for_reading(arguments.where, arguments.workers)
    return WorkerChoice(settings, endpoints.cluster.access if endpoints else None)
