"""`tidemill train`."""

from argparse import Namespace
from dataclasses import asdict
from functools import partial

from tidemill.config.loading import load_config
from tidemill.pipeline import runs
from tidemill_flows.cli.inputs import overrides
from tidemill_flows.cli.routing import route
from tidemill_flows.cli.terminal import TerminalProgress, show, show_json, tell
from tidemill_flows.services.home import Home
from tidemill_flows.wording import outcome_lines, refusal_lines


def run(arguments: Namespace) -> int:
    config = load_config(arguments.config, overrides(arguments))
    as_flow, cluster = route(config, arguments)
    outcome: runs.Outcome
    with TerminalProgress() as progress:
        if as_flow:
            from tidemill_flows.orchestration import foreground, jobs

            job = partial(jobs.train, config, arguments.fresh, cluster, Home.of_user())
            outcome = foreground.run_here("train", config.name, job, progress)
        else:
            outcome = runs.train(config, progress, arguments.fresh, cluster.access)
    (tell if arguments.json else show)("\n".join(outcome_lines(outcome)))
    for line in refusal_lines(outcome.refused):
        tell(f"tidemill: {line}")
    if arguments.json:
        show_json(asdict(outcome))
    return outcome.exit_status
