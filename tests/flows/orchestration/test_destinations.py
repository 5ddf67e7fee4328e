"""No file's predictions silently replace another's."""

import pytest

from tests.project import Listener
from tidemill.errors import InputError
from tidemill_flows.orchestration.destinations import destination
from tidemill_flows.services.home import Home


@pytest.fixture
def predict(tmp_path):
    def predict(source, chosen=""):
        folder, progress = tmp_path / "predictions", Listener()
        with destination(folder, source, chosen, Home(tmp_path / "home"), progress) as path:
            path.write_text(source)
        return path.name, " ".join(progress.said)

    return predict


def test_files_of_one_name_each_keep_an_output_of_their_own(predict, tmp_path):
    outputs = {
        "/jan/customers.csv": "customers.csv",
        "/feb/customers.csv": "feb-customers.csv",
        "/feb/customers.parquet": "feb-customers-2.csv",
        "/feb/*.csv": "all.csv",
        "s3://bucket/2026/feb/customers.csv.gz": "feb-customers-3.csv",
    }
    for _ in range(2):
        assert {source: predict(source)[0] for source in outputs} == outputs
    assert {each.read_text(): each.name for each in (tmp_path / "predictions").iterdir()} == outputs


def test_a_name_is_free_once_its_file_is_gone_and_a_strangers_file_stays(predict, tmp_path):
    (path := tmp_path / "predictions" / predict("/jan/a.csv")[0]).unlink()
    assert predict("/feb/a.csv") == ("a.csv", "")
    path.with_name("b.csv").write_text("mine")
    assert predict("/feb/b.csv")[0] == "feb-b.csv"


def test_a_chosen_name_is_used_and_the_run_says_what_it_replaces(predict):
    predict("/jan/a.csv", "latest.csv")
    assert predict("/feb/a.csv", "latest.csv") == (
        "latest.csv",
        "This replaces latest.csv, which held the predictions for /jan/a.csv.",
    )
    assert predict("/feb/a.csv", "a.parquet") == ("a.parquet", "")


@pytest.mark.parametrize("name", ["../job.toml", "../a.csv", "net.py", "a\0.csv"])
def test_an_output_is_a_table_in_the_folder(predict, name):
    with pytest.raises(InputError, match="Give a name like"):
        predict("/a.csv", name)
