"""`tidemill predict`."""

from argparse import Namespace
from pathlib import Path

from tidemill.pipeline.serving import predict
from tidemill_flows.cli.terminal import TerminalProgress, show_json, tell
from tidemill_flows.wording import prediction_line


def run(arguments: Namespace) -> int:
    output = Path(arguments.output)
    with TerminalProgress() as progress:
        done = predict(arguments.where, arguments.file, output, arguments.version, progress, arguments.device)
    if arguments.json:
        show_json(done)
    else:
        tell(prediction_line(done))
    return 0
