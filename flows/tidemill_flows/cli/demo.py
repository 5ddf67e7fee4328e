"""`tidemill demo`: two deliveries of generated points, two versions, predictions and a picture of the result."""

from __future__ import annotations

import os
import shlex
import shutil
from argparse import Namespace
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from tidemill.cluster.dask.embedded import EmbeddedCluster
from tidemill.config.loading import load_config
from tidemill.config.settings import Config
from tidemill.errors import InputError
from tidemill.pipeline.serving import evaluate
from tidemill.progress import Progress
from tidemill.store import open_store
from tidemill.terminal import TerminalProgress, show, show_table
from tidemill.versions.ledger import Ledger
from tidemill.versions.model import load
from tidemill.wording import outcome_lines, prediction_line, scores
from tidemill_flows.regions import write_regions
from tidemill_flows.services.addresses import Cluster
from tidemill_flows.services.home import Home
from tidemill_flows.services.ports import listen
from tidemill_flows.services.server import EmbeddedServer

_SIGNATURE = "# Written by `tidemill demo`, which starts this model afresh each time.\n"
_CONFIG = """
[data]
train = ["incoming"]
target = [2, 3, 4]  # one-hot

[model]
hidden = [17, 15, 13, 7]

[training]
epochs = 200
batch_size = 1024
learning_rate = 0.05
shards = 2

[retrain]
settle_seconds = 0

[cluster]
workers = 2
device = "cpu"
"""
_DELIVERIES = {"first.csv": 12_345, "second.csv": 6_000}
_FRESH_ROWS = 5_000


def demo(arguments: Namespace) -> int:
    folder = Path(arguments.folder or "tidemill-demo")
    path, home = folder / "regions.toml", Home(folder.absolute() / "home")
    _refuse_foreign(folder, path)
    # The demo's runs belong in its own history, whatever server the user has configured.
    for name in [name for name in os.environ if name.startswith("PREFECT_")]:
        del os.environ[name]
    with ExitStack() as stack:
        stack.enter_context(home.locked())
        config = _start_afresh(path)
        show("Starting a Prefect server and two Dask workers. The first start takes about half a minute.")
        server = stack.enter_context(EmbeddedServer(home, listen(0, "a port"), home.password()))
        os.environ["PREFECT_HOME"] = str(home.folder("prefect"))
        server.address.choose()
        cluster = Cluster(stack.enter_context(EmbeddedCluster(config.cluster)).access)
        from tidemill_flows.orchestration.foreground import flush_logs

        stack.callback(flush_logs)
        _cycle(folder, config, cluster, home, server)
        _draw(folder, config)
    _say_where(folder, path)
    return 0


def _refuse_foreign(folder: Path, config: Path) -> None:
    """The demo deletes its last store, so it works only where that is known to be its own."""
    if config.is_file() and config.read_bytes().startswith(_SIGNATURE.encode()):
        return
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} holds files that aren't the demo's. Name a new or an empty folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        config.write_text(_SIGNATURE)
    except OSError as error:
        raise InputError(f"Can't write in {folder}: {error.strerror}. Name another folder.") from None


def _start_afresh(path: Path) -> Config:
    path.write_text(_SIGNATURE + _CONFIG)
    config, incoming = load_config(path), path.parent / "incoming"
    shutil.rmtree(config.store, ignore_errors=True)
    incoming.mkdir(exist_ok=True)
    for name in _DELIVERIES:
        (incoming / name).unlink(missing_ok=True)
    return config


def _cycle(folder: Path, config: Config, cluster: Cluster, home: Home, server: EmbeddedServer) -> None:
    from tidemill_flows.orchestration import foreground, operations

    server.wait_until_ready()
    for seed, (name, rows) in enumerate(_DELIVERIES.items(), 1):
        show(f"\n{seed}. {rows:,} points from three regions arrive in {name}.")
        write_regions(folder / "incoming" / name, rows, seed)
        with TerminalProgress() as progress:
            operation = partial(operations.train, config, False, cluster, home)
            show("\n".join(outcome_lines(foreground.run_here("train", config.name, operation, progress))))

    show(f"\n3. The live version predicts {_FRESH_ROWS:,} fresh points.")
    fresh = folder.absolute() / "fresh.csv"
    write_regions(fresh, _FRESH_ROWS, 0)
    operation = partial(operations.predict, config, str(fresh), folder / "predictions.csv", None, cluster)
    with TerminalProgress() as progress:
        show(prediction_line(foreground.run_here("predict", config.name, operation, progress)))
    show(f"Fresh points: {scores(evaluate(config.store, str(fresh), None, Progress()))}.")


def _draw(folder: Path, config: Config) -> None:
    from tidemill_flows.report.decision_plot import decision_plot
    from tidemill_flows.report.rendering import as_page

    ledger = Ledger(open_store(config.store))
    (folder / "regions.svg").write_bytes(decision_plot(ledger, load(config.store)).svg)
    (folder / "report.html").write_bytes(as_page(ledger, None).encode())


def _say_where(folder: Path, config: Path) -> None:
    show("\nThe server and the workers have stopped. This is what they made:")
    made = {
        "report.html": "the report, for a browser",
        "regions.svg": "the learned regions",
        "predictions.csv": "the predictions for fresh.csv",
        "regions.store": "the samples and both versions",
        config.name: "the config",
    }
    show_table([(folder / name, what) for name, what in made.items()], indent="  ")
    show("To see these runs in the Prefect UI, and to start more:")
    show(f"  TIDEMILL_HOME={shlex.quote(str(folder / 'home'))} tidemill up {shlex.quote(str(config))}")
