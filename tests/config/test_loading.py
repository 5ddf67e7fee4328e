import pytest

from tests.project import outside
from tidemill.config.loading import find_store, load_config, parse_setting
from tidemill.errors import InputError

DATA = '[data]\ntrain = "a.csv"\n'
TASK = """[network]
input_nodes=2
hidden_layer_size="4, 3"
output_nodes=3
lambda=1e-6
[performance]
file_deal_times = 2
trunk=64
iterate_times=5
train_step = 32
"""


def load(tmp_path, text, name="job.toml", overrides=None, encoding="utf-8"):
    (tmp_path / name).write_text(text, encoding)
    return load_config(tmp_path / name, overrides)


def test_only_the_training_files_are_required_and_paths_follow_the_file(tmp_path):
    config = load(tmp_path, DATA + '[model]\nfactory = "nets.py:build"')
    assert config.name == "job"
    assert config.store == find_store(tmp_path / "job.toml") == str(tmp_path / "job.store")
    assert config.data.train == (str(tmp_path / "a.csv"),)
    assert config.model.factory == f"{tmp_path}/nets.py:build"


def test_overrides_win_and_their_paths_follow_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    settings = dict(map(parse_setting, ["training.epochs=3", "data.target=the label", "store=s"]))
    config = load(tmp_path, DATA + "[training]\nepochs = 1", overrides=settings)
    assert (config.training.epochs, config.data.target) == (3, ("the label",))
    assert config.store == str(tmp_path / "here" / "s")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "data.train is missing"),
        (DATA + "[training]\nepoch = 3", "unknown key training.epoch. Did you mean training.epochs?"),
        (DATA + "[trainning]\nepochs = 3", "unknown key trainning. Did you mean training?"),
        (DATA + "epochs = 3", "unknown key data.epochs. Did you mean training.epochs?"),
        (DATA + "[training]\nepochs = 0", "training.epochs is 0, but it should be greater than 0"),
        (DATA + "[training]\nlearning_rate = nan", "training.learning_rate is nan"),
        (DATA + "[training]\nwindow = {rows = 4}", "training.window lacks stride"),
        (DATA + "[training]\nlocal_steps = 8", "training: local_steps needs `shards`"),
        (DATA + "[model]\nhidden = [3, -1]", "model.hidden[1] is -1"),
        (DATA + '[retrain]\ntimezone = "Mars/Base"', "retrain.timezone is 'Mars/Base'"),
        (DATA + '[retrain]\ntimezone = ""', "this is not a time zone"),
        (DATA + "[model]\nhidden = 100", "should be a list, like [100]"),
        (DATA + "[model]\nlayers = [{max_pool = [2]}]", "one number, or two as [down, across]"),
        (DATA + '[model]\nlayers = [{conv = 2, padding = "Same"}]', "'same' or 'valid'"),
        (DATA + "delimiter = '\\t'", 'write a tab as "\\t"'),
        (DATA + "[training\n", "line 3"),
        ("data = 3", "data is 3"),
    ],
)
def test_a_mistake_gets_one_line_that_names_the_file_and_the_key(tmp_path, text, message):
    with pytest.raises(InputError) as error:
        load(tmp_path, text)
    assert message in str(error.value)
    assert str(error.value).startswith(str(tmp_path / "job.toml"))
    assert "\n" not in str(error.value)


def test_a_byte_order_mark_and_windows_line_ends_change_nothing(tmp_path):
    assert load(tmp_path, DATA.replace("\n", "\r\n"), encoding="utf-8-sig") == load(tmp_path, DATA)


def test_the_record_of_a_config_holds_no_signature(tmp_path):
    config = load(tmp_path, '[data]\ntrain = "https://user@127.0.0.1/a.csv?signature=secret"')
    assert config.for_the_record()["data"]["train"] == ["https://127.0.0.1/a.csv"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "gbk"])
def test_a_task_file_becomes_a_window_over_a_dense_net(tmp_path, encoding):
    config = load(tmp_path, "#网络\n" + TASK, "task.cfg", {"data.train": "a.txt"}, encoding)
    assert (config.data.width, config.data.target, config.model.hidden) == (5, (2, 3, 4), (4, 3))
    assert (config.training.epochs, config.training.l2) == (2, 1e-6)
    assert config.training.window.model_dump() == {"rows": 64, "stride": 32, "iterations": 5}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("trunk=64", "truck=64", "unknown key truck in .performance.. Did you mean trunk"),
        ("trunk=64", "", "lacks trunk"),
        ("trunk=64", "trunk=many", "trunk is 'many'"),
        ("4, 3", "4, 0", "hidden_layer_size is '4, 0'"),
        ("[network]", "", "is not a task file"),
    ],
)
def test_a_mistake_in_a_task_file_names_its_key(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, TASK.replace(old, new), "task.cfg", {"data.train": "a.txt"})


def test_a_task_file_as_its_users_type_it_loads():
    config = load_config(outside("../shared/background/train_task.cfg"), {"data.train": "a.txt"})
    assert config.model.hidden == (17, 15, 13, 7)


def test_a_tilde_that_names_no_user_is_part_of_the_name(tmp_path):
    assert load(tmp_path, '[data]\ntrain = "~rows/a.csv"').data.train == (str(tmp_path / "~rows/a.csv"),)


def test_a_mistyped_config_is_not_taken_for_an_empty_store(tmp_path):
    with pytest.raises(InputError, match="There is no config"):
        find_store(tmp_path / "jbo.toml")
