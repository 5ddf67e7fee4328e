"""Random sequences of deliveries, corrections, kills, rollbacks and prunes, against a plain model of what counts."""

from contextlib import suppress
from functools import partial

import numpy as np
import pytest

from tests.data.history.exports import export, orders, targets, with_column
from tests.store.killing import Killed, die_at_write
from tidemill.pipeline import overview
from tidemill.pipeline.lifecycle import retry, rollback
from tidemill.pipeline.pruning import prune
from tidemill.pipeline.verifying import check
from tidemill.progress import Progress
from tidemill.store.folder import Folder

TRAINING = {"model.hidden": [], "training.epochs": 8, "cluster.kernels": "reference", "cluster.workers": 1}


class Model:
    """Each file as the targets that it brought, by id. The latest file that isn't held says what a row is."""

    def __init__(self):
        self.files, self.held = {}, set()

    def state(self, skipped=()):
        return {key: y for name, rows in self.files.items() if name not in skipped for key, y in rows.items()}

    def deliver(self, name, rows):
        now = self.state()
        owners = {key: file for file, brought in self.files.items() for key in brought}
        changed = {key for key, y in rows.items() if now.get(key) != y}
        mended = {owners[key] for key in changed & now.keys()} & self.held
        self.files[name] = {key: y for key, y in rows.items() if key in changed or owners[key] in mended}


@pytest.mark.parametrize(
    "seed", [*range(2), *(pytest.param(each, marks=pytest.mark.slow) for each in range(2, 10))]
)
def test_the_rows_that_count_are_the_models(project, seed, monkeypatch):
    monkeypatch.setattr(Folder, "_flush", lambda *_: None)
    random, model, truth = np.random.default_rng(seed), Model(), np.empty(0)
    settings = TRAINING | {"data.key" if seed % 2 else "data.ignore": ["id"]}
    steps = [
        "deliver",
        *random.choice(["deliver", "export", "correct", "train", "roll back", "retry", "prune"], 14),
    ]
    for number, step in enumerate(steps):
        ledger, known = project.ledger(), len(truth)
        if step in ("deliver", "export", "correct"):
            truth = np.append(truth, orders(range(known, known + random.integers(60, 150)))["y"])
            ids = np.arange(
                {"deliver": known, "export": random.integers(known + 1), "correct": 0}[step], len(truth)
            )
            if step == "correct":
                truth[random.choice(known, random.integers(1, 30), replace=False)] += 0.01
            ids = random.permutation(ids) if random.random() < 0.5 else ids
            name = f"{number}.{random.choice(['csv', 'parquet'])}"
            path = export(project, name, with_column(orders(ids), "y", truth[ids]))
            model.deliver(str(path), dict(zip(ids.tolist(), truth[ids].tolist(), strict=True)))
        earlier = list(ledger.lineage(ledger.live))[1:]
        action = {
            "train": lambda: project.train(settings),
            "roll back": lambda earlier=earlier: earlier and rollback(project.ledger(), earlier[0].number),
            "retry": lambda: retry(project.ledger()),
            "prune": lambda: prune(project.ledger(), keep=9),
        }.get(step, partial(project.train if number % 2 else project.ingest, settings))
        if random.random() < 0.4:
            with pytest.MonkeyPatch.context() as patch, suppress(Killed):
                die_at_write(patch, random.integers(40))
                action()
        action()

        status = overview.status(project.ledger())
        model.held = {each["file"] for each in status["held"]}
        assert targets(project) == sorted(model.state(model.held).items()), steps[: number + 1]
        assert status["rows"] == len(truth)
    assert check(project.store, "job.toml", Progress()).faults == []
