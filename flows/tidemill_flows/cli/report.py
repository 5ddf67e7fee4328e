"""`tidemill report`: write a version's report as an HTML file."""

from argparse import Namespace
from pathlib import Path

from tidemill.outputs import whole_or_absent
from tidemill.pipeline.overview import open_ledger
from tidemill.terminal import show
from tidemill_flows.report.rendering import as_page


def report(arguments: Namespace) -> int:
    ledger, output = open_ledger(arguments.where), Path(arguments.output or "report.html")
    number = ledger.version(arguments.version).number
    page = as_page(ledger, number)
    with whole_or_absent(output) as file:
        file.write(page.encode())
    show(f"Wrote version {number}'s report to {output}.")
    return 0
