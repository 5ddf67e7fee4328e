"""The examples and the shipped configs run, and learn."""

import runpy
import shutil

import numpy as np
import pytest

import tidemill
from tests.project import IN_PROCESS, ROOT, Listener, outside
from tidemill.config.loading import load_config
from tidemill.pipeline import runs
from tidemill_flows.regions import regions_of

SETTLED = {"retrain.settle_seconds": 0, "cluster.device": "cpu"}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A copy of examples/ and conf/ to work in."""
    for name in ("examples", "conf"):
        shutil.copytree(ROOT / name, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.store"))
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def train(folder):
    def train(config, settings=None):
        runs.train(load_config(config, SETTLED | (settings or {})), Listener(), False, IN_PROCESS)
        return tidemill.load(config)

    return train


def accuracy_on_regions(model):
    points = np.random.default_rng(9).uniform(-1, 1, (2000, 2))
    return np.mean(model.predict_proba(points).argmax(axis=1) == regions_of(points))


def stripes(rows, side, seed):
    """Noisy grey images, each with a bright row that its label decides."""
    generator = np.random.default_rng(seed)
    labels, images = generator.integers(10, size=rows), generator.integers(100, size=(rows, side, side))
    images[np.arange(rows), 2 * labels + 4] = 255
    return images.astype(np.uint8), labels.astype(np.uint8)


def test_symbols_fit_the_parabola(folder):
    names = runpy.run_path("parabola.py")
    np.testing.assert_allclose(names["predict"]([[-0.8], [0], [0.8]]).ravel(), [0.14, -0.5, 0.14], atol=0.06)


def test_the_modules_come_back_from_their_file(folder, capsys):
    runpy.run_path("modules.py", run_name="__main__")
    assert capsys.readouterr().out.endswith("the clone agrees: True\n")


def test_the_custom_modules_learn_the_regions(train):
    runpy.run_path("regions.py")
    assert accuracy_on_regions(train("modules.toml")) > 0.98


def test_the_task_file_learns_the_regions(train):
    runpy.run_path("regions.py")
    assert accuracy_on_regions(train("regions.cfg", {"data.train": "regions.txt"})) > 0.98


def test_the_momentum_net_learns_from_files_in_cifars_format(folder, train):
    (folder / "cifar-10-batches-bin").mkdir()
    for seed, name in enumerate(["data_batch_1", "data_batch_2", "test_batch"]):
        images, labels = stripes(300, 32, seed)
        np.column_stack([labels, *[images.reshape(300, -1)] * 3]).tofile(f"cifar-10-batches-bin/{name}.bin")
    model = train("cifar-momentum.toml", {"training.epochs": 10})
    assert model.state_dict()["1.weight"].shape == (100, 1024)
    assert np.mean(model.predict(images[:, None]) == labels) > 0.9


def test_the_convolutional_net_learns_from_generated_images(train):
    images, labels = stripes(700, 28, 0)
    np.savez("images.npz", x=images[:600, None], y=labels[:600])
    model = train("fashion-conv.toml", {"data.train": "images.npz", "data.test": [], "training.epochs": 3})
    assert np.mean(model.predict(images[600:, None]) == labels[600:]) > 0.9


@pytest.mark.slow
def test_the_convolutional_net_reaches_its_accuracy_on_fashion_mnist(project):
    outside("/usr/share/datasets/fashion-mnist")
    done = project.command("train", ROOT / "conf/fashion-conv.toml", "--store", "fashion.store", "--json")
    (test_file,) = load_config(ROOT / "conf/fashion-conv.toml").data.test
    assert done.json["outcome"] == "promoted"
    accuracy = project.command("evaluate", "fashion.store", test_file, "--json").json["accuracy"]
    print(f"Accuracy {accuracy:.4f}")
    assert accuracy >= 0.905
