"""The memory that `tidemill train` takes for a large net: `python -m benchmarks footprint`.

Each process's peak is compared with that of the same process in a run of a tiny net, which is its base.
"""

import subprocess
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.figures import against, print_table
from benchmarks.project import COMMAND, Project, project_for
from benchmarks.workloads import WORKLOADS

AIM = 8
HIDDEN = [2600] * 4
COMMON = {"training.epochs": 2, "training.batch_size": 128, "training.learning_rate": 0.0001}
RUNS = {
    "Momentum, one worker": {"cluster.workers": 1},
    "Adam, two workers": {"cluster.workers": 2, "training.shards": 2, "training.optimiser": "adam"},
}


def peaks(project: Project, settings: Mapping[str, object]) -> tuple[float, float]:
    """The most megabytes that the command's own process ever held, and that any of its workers did."""
    # Each in a store of its own, or it would load the version before it too.
    settings = {**settings, "store": f"{uuid.uuid4().hex}.store"}
    words = [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
    command = psutil.Popen(
        [*COMMAND, "train", "job.toml", *words],
        cwd=project.folder,
        env=project.environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )
    found = {}
    while command.poll() is None:
        with suppress(psutil.Error, OSError, IndexError):
            for process in (command, *command.children(recursive=True)):
                status = Path(f"/proc/{process.pid}/status").read_text()
                found[process.pid] = int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6
        time.sleep(0.05)
    if command.returncode not in (0, 3):
        raise SystemExit(command.stderr.read())
    return found.pop(command.pid), max(found.values())


def _rows(project: Project, names: Sequence[str]) -> Iterator[Sequence[object]]:
    weights = 4e-6 * project.planned({"model.hidden": HIDDEN}).plan.network.size
    # A process that compiles the kernels has a higher base.
    peaks(project, COMMON | {"model.hidden": [64]})
    for name in names:
        settings = COMMON | RUNS[name]
        base = peaks(project, settings | {"model.hidden": [64] * len(HIDDEN)})
        large = peaks(project, settings | {"model.hidden": HIDDEN})
        cells = (
            f"{peak:,.0f} - {least:,.0f} = {against((peak - least) / weights, AIM, at_most=True)}"
            for peak, least in zip(large, base, strict=True)
        )
        yield name, f"{weights:.0f}", *cells


def report(names: Sequence[str] = tuple(RUNS)) -> None:
    with project_for(WORKLOADS["B"], rows=200) as project:
        header = "Run", "Weights, MB", "Driver: peak MB - base = times the weights", "A worker, likewise"
        print_table("Memory for a large net", header, _rows(project, names))
