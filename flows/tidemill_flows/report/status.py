"""What is live now, with its scores and the files that it has not learned, as an artifact. It needs no charts."""

from tidemill.pipeline import overview
from tidemill.versions.ledger import Ledger
from tidemill_flows.report.markup import as_markdown, render

_MOST_VERSIONS = 10
_MOST_FILES = 50


def as_artifact(ledger: Ledger) -> str:
    newest = list(ledger.versions.values())[: -_MOST_VERSIONS - 1 : -1]
    versions = [overview.describe(ledger, version) for version in newest]
    return as_markdown(
        render("status.html", status=overview.summary(ledger), versions=versions, most=_MOST_FILES)
    )


def unreadable(error: Exception) -> str:
    return as_markdown(render("status.html", error=error))
