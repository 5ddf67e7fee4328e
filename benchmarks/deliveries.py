"""A year of nightly runs on one store: whether the last takes longer than the tenth."""

import tempfile
from pathlib import Path
from statistics import median

from benchmarks.figures import against, print_table, with_spread
from benchmarks.project import COMMAND, Project, cluster_of
from benchmarks.workloads import WORKLOADS
from tidemill_flows.regions import write_regions

CONFIG = '[data]\ntrain = "incoming"\ntarget = [2, 3, 4]\n[retrain]\nsettle_seconds = 0\n'
FIRST_ROWS, ROWS = 5000, 500


def year(days: int = 365, timed: int = 3) -> None:
    """The runs around the tenth and the last are whole commands. To save time, the others share one cluster."""
    spans = {"The tenth": range(10, 10 + timed), "The last": range(days - timed + 1, days + 1)}
    seconds = {}
    with tempfile.TemporaryDirectory() as folder, cluster_of(2) as (access, _):
        project = Project(WORKLOADS["B"], Path(folder), FIRST_ROWS)
        (project.folder / "job.toml").write_text(CONFIG)
        (project.folder / "incoming").mkdir()
        for day in range(1, days + 1):
            write_regions(project.folder / f"incoming/{day}.csv", ROWS if day > 1 else FIRST_ROWS, day)
            if any(day in span for span in spans.values()):
                seconds[day] = project.execute(*COMMAND, "train", "job.toml")[1]
            else:
                project.train_on(access, {}, fresh=False)
        outcomes = [version.outcome for version in project.ledger().versions.values()]
    early, late = ([seconds[day] for day in span] for span in spans.values())
    print_table(
        f"Seconds for `tidemill train` over {days} deliveries of {ROWS} rows",
        (*spans, "Ratio", "Versions", "Rejected"),
        [
            (
                *(with_spread(times, ".2f") for times in (early, late)),
                against(median(late) / median(early), 1.5, at_most=True),
                len(outcomes),
                outcomes.count("rejected"),
            )
        ],
    )
