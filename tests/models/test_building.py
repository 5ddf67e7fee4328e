"""The [model] table, from its text to a module."""

import random
import sys
import textwrap

import numpy as np
import pytest

from tidemill import nn
from tidemill.config.loading import load_config
from tidemill.errors import InputError
from tidemill.models import building

IMAGE = (1, 12, 12)


@pytest.fixture
def build(tmp_path):
    def build(table, input_shape=(4,), seed=0):
        (tmp_path / "net.toml").write_text(f"data.train = 'rows.csv'\n[model]\n{table}")
        return building.build(load_config(tmp_path / "net.toml").model, input_shape, 3, seed, (7,))[0]

    return build


@pytest.fixture
def from_code(build, tmp_path):
    def from_code(body, seed=0):
        head = "import numpy as np\nfrom tidemill import nn\ndef build(input_shape, outputs):\n"
        (tmp_path / "nets.py").write_text(head + textwrap.indent(body, "    "))
        return build("factory = 'nets.py:build'", seed=seed)

    return from_code


def kinds(net):
    return " ".join(type(module).__name__ for module in net)


@pytest.mark.parametrize(
    ("table", "input_shape", "expected"),
    [
        ("", (4,), "Linear ReLU Linear"),
        ("hidden = []", (4,), "Linear"),
        ("hidden = [5, 6]\nactivation = 'tanh'", IMAGE, "Flatten Linear Tanh Linear Tanh Linear"),
        (
            "layers = [{conv = 4, size = [3, 5], padding = 'same'}, 'relu', {max_pool = 2}, "
            "{avg_pool = 2, stride = 1}, 'flatten', {dense = 8}, 'layer_norm', {dropout = 0.4}]",
            IMAGE,
            "Conv2d ReLU MaxPool2d AvgPool2d Flatten Linear LayerNorm Dropout Linear",
        ),
    ],
)
def test_the_table_gives_these_layers_and_an_output_layer(build, table, input_shape, expected):
    net = build(table, input_shape)
    assert kinds(net) == expected
    assert nn.trace(net, input_shape).outputs == 3


def test_the_seed_decides_the_weights(build):
    first, again, other = (build("", seed=seed)[0].weight.data for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).all()


@pytest.mark.parametrize(
    ("table", "input_shape", "message"),
    [
        ("layers = ['rleu']", IMAGE, r"model.layers\[0\].*did you mean 'relu'"),
        ("layers = ['relu', {maxpool = 2}]", IMAGE, r"model.layers\[1\].*did you mean 'max_pool'"),
        ("layers = [{conv = 2, strides = 2}]", IMAGE, r"model.layers\[0\].*did you mean 'stride'"),
        ("layers = [{conv = 2, dense = 2}]", IMAGE, "conv and dense are separate layers"),
        ("layers = ['dropout']", IMAGE, r"write \{dropout = ...\}"),
        ("layers = [{dropout = 1.5}]", IMAGE, r"model.layers\[0\].dropout is 1.5"),
        ("layers = [{dense = 0}]", IMAGE, r"model.layers\[0\].dense is 0"),
        ("layers = [{conv = 2}]", (144,), r"model.layers\[0\].*set data.shape"),
        ("layers = ['flatten', {max_pool = 2}]", IMAGE, r"model.layers\[1\].*before flatten"),
        ("layers = [{conv = 2, size = 9}, {max_pool = 5}]", IMAGE, r"model.layers\[1\].*\(5, 5\).*2, 4, 4\)"),
        ("hidden = [10_000_000_000]", (4,), "model.hidden.*the limit is"),
        ("hidden = [2]\nlayers = []", (4,), "keep one"),
        ("activation = 'tanh'\nlayers = []", (4,), "activation goes with hidden"),
        ("factory = 'nets.py'", (4,), "model.factory.*nets.py:build"),
        ("factory = 'absent.py:build'", (4,), "model.factory: there is no file .*absent.py"),
    ],
)
def test_a_mistake_names_its_key_and_the_remedy(build, table, input_shape, message):
    with pytest.raises(InputError, match=message):
        build(table, input_shape)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return nn.Linear(4, 5)", "has 5 outputs, but the target needs 3"),
        ("return [nn.Linear(4, 3)]", "must return a tidemill.nn.Module, not list"),
        ("return 1 / 0", r"nets.py, line 4: ZeroDivisionError"),
        ("raise SystemExit(0)", "line 4: SystemExit"),
        ("return (", r"SyntaxError.*line 4"),
        ("return nn.Linear(9, outputs)", r"\(3, 9\).*\(None, 4\)"),
        ("return nn.Sequential(nn.Linear(4, 2), nn.Linear(9, 3))", "in layer 1, Linear"),
        ("return nn.Conv2d(1, outputs, 2)", "set data.shape"),
        ("return nn.ReLU()", "no parameters"),
        (
            "class Noisy(nn.Linear):\n"
            "    def forward(self, x): return super().forward(x + nn.generator().normal(size=4))\n"
            "return Noisy(4, 3)",
            "another graph at each call",
        ),
        (
            "net = nn.Linear(4, 3)\nnet.bias.data = np.random.default_rng().random(3)\nreturn net",
            r"another module each time.*nn.generator\(\)",
        ),
    ],
)
def test_a_mistake_in_a_factory_is_an_input_error(from_code, body, message):
    with pytest.raises(InputError, match=f"model.factory: .*{message}"):
        from_code(body)


def test_a_missing_function_lists_those_that_exist(from_code, build):
    from_code("return nn.Linear(4, 3)")
    with pytest.raises(InputError, match="no function 'make'; it defines build"):
        build("factory = 'nets.py:make'")


@pytest.mark.parametrize("draw", ["nn.generator().normal(size=3)", "np.random.randn(3)"])
def test_the_seed_decides_what_a_factory_draws(from_code, draw):
    body = f"net = nn.Linear(4, 3)\nnet.bias.data = {draw}\nreturn net"
    python_state = random.getstate()
    first, again, other = (from_code(body, seed).state_dict() for seed in (1, 1, 2))
    np.testing.assert_equal(first, again)
    assert all((first[key] != other[key]).all() for key in first)
    assert random.getstate() == python_state


def test_a_factory_may_import_its_neighbours_and_sees_their_edits(from_code, tmp_path):
    for width in (2, 10):
        (tmp_path / "sizes.py").write_text(f"WIDTH = {width}")
        net = from_code(
            "from sizes import WIDTH\nreturn nn.Sequential(nn.Linear(4, WIDTH), nn.Linear(WIDTH, 3))"
        )
        assert net[0].out_features == width
    assert str(tmp_path) not in sys.path


def test_forward_may_import_a_neighbour(from_code, tmp_path):
    (tmp_path / "gains.py").write_text("GAIN = 2")
    body = """class Net(nn.Linear):
    def forward(self, x):
        from gains import GAIN
        return GAIN * super().forward(x)
return Net(4, 3)"""
    assert from_code(body).out_features == 3
