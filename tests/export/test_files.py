"""Exported files give the version's own predictions in other programs."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors

import tidemill
from tests.project import QUICK, blobs, csv
from tidemill.errors import InputError
from tidemill.export.files import export

LAYERS = [{"conv": 4}, "relu", {"max_pool": 2}, "flatten", {"dense": 8}, "tanh", {"dropout": 0.2}]


def trained(project, settings=QUICK):
    project.train(settings)
    return tidemill.load(project.config_path)


def in_onnxruntime(project, model, rows):
    export(model, path := project.folder / "model.onnx")
    onnx.checker.check_model(path, full_check=True)
    return onnxruntime.InferenceSession(path).run(None, {"input": rows})


@pytest.fixture
def images(project):
    generator = np.random.default_rng(0)
    x = generator.integers(256, size=(200, 3, 8, 6), dtype=np.uint8)
    np.savez(project.incoming / "images.npz", x=x, y=np.arange(200) % 3 * 10)
    return x.astype(np.float32)


def test_onnx_takes_raw_values_with_gaps_and_outliers(project):
    project.deliver("rows.csv", [(float(x) * 50 + 300, y, label) for x, y, label in blobs(400, 0)])
    model = trained(project)
    rows = np.array([[400, 0], [220, 1], [np.nan, -2], [1e9, 0], [300, -1e9]], np.float32)
    probabilities, prediction = in_onnxruntime(project, model, rows)
    np.testing.assert_allclose(probabilities, model.predict_proba(rows), atol=1e-5)
    assert prediction.tolist() == model.predict(rows).tolist()


@pytest.mark.parametrize("target", [["a"], ["a", "b"]])
def test_onnx_gives_targets_in_their_units_and_keeps_a_timestamp_precise(project, target):
    values = np.random.default_rng(0).normal(size=300)
    rows = [(1.7e9 + 60 * value, n % 2, 100 * value + 5000, -value) for n, value in enumerate(values)]
    project.deliver("rows.csv", csv(rows, "time,kind,a,b"))
    model = trained(
        project, QUICK | {"data.target": target, "data.ignore": ["b"] if len(target) == 1 else []}
    )
    fresh = np.array([[1.7e9 + 7, 0], [1.7e9 - 31, 1]])
    (prediction,) = in_onnxruntime(project, model, fresh)
    np.testing.assert_allclose(prediction, model.predict(fresh), rtol=1e-5, atol=1e-5, strict=True)


def test_onnx_takes_images(project, images):
    model = trained(project, {"model.layers": LAYERS, "training.epochs": 1})
    probabilities, prediction = in_onnxruntime(project, model, images)
    np.testing.assert_allclose(probabilities, model.predict_proba(images), atol=1e-5)
    np.testing.assert_array_equal(prediction, model.predict(images), strict=True)


def test_pytorch_loads_the_safetensors_file_and_its_metadata_gives_the_scaling(project, images):
    torch = pytest.importorskip("torch", reason="PyTorch is the reader here, and isn't installed")
    from safetensors.torch import load_file

    model = trained(project, {"model.layers": LAYERS, "training.epochs": 1})
    export(model, path := project.folder / "model.safetensors")
    nn = torch.nn
    net = nn.Sequential(
        *(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
        *(nn.Linear(24, 8), nn.Tanh(), nn.Dropout(0.2), nn.Linear(8, 3)),
    ).eval()
    net.load_state_dict(load_file(path))
    with safetensors.safe_open(path, "np") as file:
        mean, gain = (np.array(json.loads(file.metadata()[key])) for key in ("input_mean", "input_gain"))
    x = torch.tensor((images.reshape(200, -1) - mean) * gain).float().view(images.shape)
    np.testing.assert_allclose(net(x).softmax(1).detach().numpy(), model.predict_proba(images), atol=1e-5)


def test_a_bad_path_is_an_input_error(project):
    project.deliver("rows.csv", blobs(100, 0))
    model = trained(project)
    with pytest.raises(InputError, match=r"\.onnx or \.safetensors"):
        export(model, project.folder / "model.pt")
    with pytest.raises(InputError, match="No such file"):
        export(model, project.folder / "absent/model.onnx")
