"""Convolutions and custom layers through a whole run, and out of its snapshot."""

import numpy as np
import pytest

import tidemill
from tests.project import blobs, csv
from tidemill.cluster.dask.embedded import EmbeddedCluster
from tidemill.config.cluster import ClusterConfig

FACTORY = """
from tidemill import nn

class Custom(nn.Linear):
    def forward(self, x):
        return super().forward({formula})

def build(input_shape, outputs):
    return nn.Sequential(nn.Linear(2, 8), nn.Tanh(), Custom(8, outputs), nn.Softmax(1))
"""


def train_custom(project, formula):
    project.deliver("rows.csv", blobs(600, 0))
    (path := project.folder / "nets.py").write_text(FACTORY.format(formula=formula))
    outcome = project.train({"model.factory": f"{path}:build", "training.epochs": 5, "training.shards": 2})
    path.unlink()
    return outcome


def test_a_custom_layer_predicts_in_a_process_that_lacks_its_file(on_dask):
    project = on_dask
    train_custom(project, "x * abs(x)")
    rows = blobs(100, 1)
    (project.folder / "new.csv").write_text(csv(rows))
    project.command("predict", "job.store", "new.csv", "-o", "out.csv")
    lines = [line.split(",") for line in (project.folder / "out.csv").read_text().splitlines()[1:]]
    assert np.mean([line[0] == row[2] for line, row in zip(lines, rows, strict=True)]) > 0.95
    # Under a second softmax, none of three classes could pass e / (e + 2).
    assert tidemill.load(project.config_path).predict_proba([row[:2] for row in rows]).max() > 0.9


def test_a_layer_that_mixes_rows_keeps_the_batch_whole_and_says_why(project):
    assert train_custom(project, "x - x.mean()").shards == 1
    assert "mean(...) mixes the rows of a batch" in project.said


@pytest.mark.slow
@pytest.mark.parametrize("dropout", [0, 0.4])
def test_a_convolutional_net_gets_the_same_weights_on_one_worker_and_on_two(on_dask, dropout):
    generator = np.random.default_rng(0)
    images, labels = generator.integers(256, size=(500, 1, 14, 14), dtype=np.uint8), np.arange(500) % 3
    layers = [
        {"conv": 8},
        "relu",
        {"max_pool": 2},
        {"dropout": dropout},
        {"dense": 16},
        "relu",
        {"dropout": dropout},
    ]
    settings = {"model.layers": layers, "training.epochs": 2, "training.shards": 4}
    with EmbeddedCluster(ClusterConfig(workers=1, device="cpu")) as cluster:
        alone = on_dask.sibling("alone")
        alone.workers = cluster.access
        for each in (alone, on_dask):
            np.savez(each.incoming / "images.npz", x=images, y=labels)
        one, two = alone.train(settings), on_dask.train(settings)
    assert (one.workers, two.workers) == (1, 2)
    assert one.weights_sha256 == two.weights_sha256
