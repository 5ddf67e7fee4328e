"""How long the command takes to do next to nothing."""

import sys
from statistics import median

import numpy as np

from benchmarks.figures import against, print_table, with_spread
from benchmarks.project import COMMAND, TWO_CORES, project_for
from benchmarks.workloads import WORKLOADS

BASELINE = 'python -c "import numpy"'
COMMANDS = {
    BASELINE: ((sys.executable, "-c", "import numpy"), None),
    "tidemill --help": ((*COMMAND, "--help"), 3),
    "tidemill predict": ((*COMMAND, "predict", "job.toml", "few.csv", "-o", "predicted.csv"), 12),
    "tidemill train": ((*COMMAND, "train", "job.toml"), None),
}
HEAVY = {"numba": "Numba", "distributed": "Dask", "prefect": "Prefect"}
ONE_EPOCH = {"training.epochs": 1}


def commands(repeats: int) -> None:
    """The prediction is of 100 rows, and the training finds nothing new."""
    workload = WORKLOADS["B"]
    with project_for(workload, 10_000) as project:
        project.train(TWO_CORES, ONE_EPOCH)
        np.savetxt(project.folder / "few.csv", workload.samples(100)[0], "%.6f", ",")
        heavy, times = {}, {name: [] for name in COMMANDS}
        for name, (words, _) in COMMANDS.items():
            imports = project.execute(*words, PYTHONPROFILEIMPORTTIME="1")[0].stderr
            heavy[name] = ", ".join(title for module, title in HEAVY.items() if f" {module}\n" in imports)
        for name in [*COMMANDS] * repeats:
            times[name].append(project.execute(*COMMANDS[name][0])[1])
    ratios = {name: median(times[name]) / median(times[BASELINE]) for name in COMMANDS}
    print_table(
        "Start-up with warm caches",
        ("Command", "Seconds", "Over NumPy's import", "Imports of Numba, Dask or Prefect"),
        (
            (
                f"`{name}`",
                with_spread(times[name], ".3f"),
                against(ratios[name], aim, at_most=True),
                heavy[name] or "none",
            )
            for name, (_, aim) in COMMANDS.items()
        ),
    )
