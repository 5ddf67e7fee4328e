"""`tidemill ingest`."""

from argparse import Namespace
from dataclasses import asdict
from functools import partial
from pathlib import Path

from tidemill.config.loading import load_config
from tidemill.config.locations import absolute
from tidemill.errors import InputError
from tidemill.pipeline import runs
from tidemill.pipeline.ingesting import IngestReport
from tidemill_flows.cli.inputs import overrides
from tidemill_flows.cli.routing import route
from tidemill_flows.cli.terminal import TerminalProgress, show, show_json, tell
from tidemill_flows.wording import intake_line, refusal_lines


def run(arguments: Namespace) -> int:
    config = load_config(arguments.config, overrides(arguments))
    replacing = [absolute(file, Path.cwd()) for file in arguments.replace]
    as_flow, cluster = route(config, arguments)
    intake: IngestReport
    with TerminalProgress() as progress:
        if as_flow:
            from tidemill_flows.orchestration import foreground, jobs

            job = partial(jobs.ingest, config, replacing, cluster)
            intake = foreground.run_here("ingest", config.name, job, progress)
        else:
            intake = runs.ingest(config, progress, replacing, cluster.access)
    if arguments.json:
        show_json(asdict(intake))
    else:
        show(intake_line(intake))
    for line in refusal_lines(intake.refused):
        tell(f"tidemill: {line}")
    return InputError.exit_status if intake.refused else 0
