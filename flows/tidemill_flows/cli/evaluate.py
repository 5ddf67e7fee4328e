"""`tidemill evaluate`."""

from argparse import Namespace

from tidemill.pipeline.serving import evaluate
from tidemill_flows.cli.terminal import TerminalProgress, show, show_json
from tidemill_flows.wording import recalls, scores


def run(arguments: Namespace) -> int:
    with TerminalProgress() as progress:
        metrics = evaluate(arguments.where, arguments.file, arguments.version, progress, arguments.device)
    if arguments.json:
        show_json(metrics)
    else:
        show("\n".join([f"Version {metrics['version']}: {scores(metrics)}.", *recalls(metrics)]))
    return 0
