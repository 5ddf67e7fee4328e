import json
from pathlib import Path

import pytest

from tests.data.storing import Shelf
from tidemill.config.loading import load_config
from tidemill.errors import InputError
from tidemill_flows.cli import init
from tidemill_flows.cli.arguments import parser

ROWS = "".join(f"{n};K{n * 7};{n % 4},5;{'ab'[n % 2]};seen on day {n} by us\n" for n in range(30))
SHOP = 'Export\nNo;code;"size ""é""";kind;note\n' + ROWS


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("shop.csv").write_text(SHOP, encoding="utf-8")


def run(*words):
    return init.init(parser().parse_args(["init", *words]))


def test_the_guesses_are_shown_and_the_config_reads_the_file(capsys, tmp_path):
    assert run("shop.csv", "--target", "3") == 0
    shown = " ".join(capsys.readouterr().out.split())
    for guess in ('delimiter ";"', 'decimal ","', "skip_lines 1", "header true", "ignored: free text"):
        assert guess in shown
    data = load_config("shop.toml").data
    assert (data.target, data.task, data.ignore) == (("kind",), None, ("No", "code", "note"))
    shelf = Shelf(tmp_path, **data.model_dump(exclude={"train"}))
    assert set(shelf.rows(Path(data.train[0]))) == {(0.5, "a"), (1.5, "b"), (2.5, "a"), (3.5, "b")}


def test_every_guess_in_the_config_can_be_fixed_as_it_stands(tmp_path):
    Path("conf").mkdir()
    run("shop.csv", "--target", 'size "é"', "-o", "conf/job.toml")
    lines = Path("conf/job.toml").read_text("utf-8").splitlines()
    Path("conf/job.toml").write_text(
        "\n".join(line.removeprefix("# ") if "=" in line else line for line in lines), "utf-8"
    )
    data = load_config("conf/job.toml").data
    assert (data.delimiter, data.task) == (";", "regression")
    assert Shelf(tmp_path, **data.model_dump(exclude={"train"})).ingest(Path(data.train[0])).rows == 30


def test_a_setting_that_the_file_needs_goes_into_the_config(capsys):
    Path("shop.csv").write_text(SHOP, encoding="cp1252")
    with pytest.raises(InputError, match=r"data\.encoding.*--set"):
        run("shop.csv", "--target", "kind")
    run("shop.csv", "--target", "kind", "--set", "data.encoding=cp1252", "--json")
    assert json.loads(capsys.readouterr().out)["columns"][2]["name"] == 'size "é"'
    assert load_config("shop.toml").data.encoding == "cp1252"


def test_a_config_is_never_overwritten():
    Path("shop.toml").write_text("mine")
    with pytest.raises(InputError, match="exists"):
        run("shop.csv", "--target", "kind")
    assert Path("shop.toml").read_text() == "mine"


def test_a_last_column_of_free_text_is_not_taken_for_the_target():
    with pytest.raises(InputError, match="--target"):
        run("shop.csv")
    assert not Path("shop.toml").exists()


def test_an_input_that_gives_the_target_away_is_named(capsys):
    Path("a.csv").write_text("x,state,y\n" + "".join(f"{n % 7},{'pq'[n % 2]},{n % 2}\n" for n in range(60)))
    assert run("a.csv", "--json") == 0
    shown = capsys.readouterr()
    assert json.loads(shown.out)["giveaways"] == ["state"]
    assert "Column state gives the target away" in shown.err
