"""A small table with every kind of column, and models of it that the tests share."""

from datetime import datetime, timedelta

import numpy as np

import tidemill
from tests.project import Project, csv

CITIES = ["Oslo", "New York", "München", "a", "A", ""]
ORDINARY = {
    "size": 3.5,
    "level": 2,
    "when": "2024-06-01 12:30:00",
    "city": "Oslo",
    "zip": "01001",
    "member": "true",
}
NAMES = list(ORDINARY)
NETS = {"codes": {}, "flags": {"model.hidden": [16]}}
_models = {}


def trained(tmp_path_factory, net):
    """The default net takes categories as codes, and a dense one as flags. `size`, `when` and `city` have gaps."""
    if net not in _models:
        project = Project(tmp_path_factory.mktemp(net))
        project.deliver("a.csv", csv(_rows(600), ",".join([*NAMES, "label"])))
        settings = {"training.epochs": 3, "data.categories": ["zip"], "data.missing": ["NA", "-999"]}
        project.train(settings | NETS[net] | {"data.dates": ["when"]})
        _models[net] = tidemill.load(project.config_path, 1)
    return _models[net]


def _rows(count):
    random = np.random.default_rng(0)
    for row in range(count):
        size, city = random.normal(3, 2), random.choice(CITIES)
        when = datetime(2023, 1, 1) + timedelta(seconds=int(random.integers(6e7)))
        yield (
            "NA" if row % 17 == 0 else f"{size:.3f}",
            row % 5,
            "" if row % 23 == 0 else when,
            city,
            random.choice(["01001", "20095", "7"]),
            random.choice(["true", "false"]),
            "ab"[int(size + 2 * (city == "Oslo") + when.hour / 12 > 4.3)],
        )
