"""`tidemill train`."""

from argparse import Namespace
from dataclasses import asdict

from tidemill.config.loading import load_config
from tidemill.pipeline import runs
from tidemill_flows.cli.inputs import overrides
from tidemill_flows.cli.terminal import TerminalProgress, show, show_json, tell
from tidemill_flows.wording import outcome_lines


def run(arguments: Namespace) -> int:
    config = load_config(arguments.config, overrides(arguments))
    with TerminalProgress() as progress:
        outcome = runs.train(config, progress, arguments.fresh)
    (tell if arguments.json else show)("\n".join(outcome_lines(outcome)))
    for message in outcome.refused.values():
        tell(f"tidemill: Refused a file. {message}")
    if arguments.json:
        show_json(asdict(outcome))
    return outcome.exit_status
