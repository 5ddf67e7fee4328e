"""Sample files and stores on mocks of the three clouds. `test_sources` and `tests/cluster` have a real MinIO."""

import pytest

import tidemill
from tests.clouds import cloud
from tests.project import QUICK, blobs, csv
from tidemill.errors import InputError
from tidemill.readers.sources.files import find, stat

CONTENT = csv(blobs(100, 0)).encode()


@pytest.fixture
def s3(monkeypatch):
    with cloud("s3", monkeypatch) as server:
        yield server


@pytest.mark.parametrize("scheme", ["s3", "gs", "az"])
@pytest.mark.slow
def test_a_folder_in_any_cloud_is_learned_into_a_store_there(scheme, project, monkeypatch):
    settings = QUICK | {"data.train": f"{scheme}://bucket/in", "store": f"{scheme}://bucket/store"}
    with cloud(scheme, monkeypatch) as server:
        server.objects |= dict.fromkeys(["in/", "in/empty/", "in/day=1/_SUCCESS", "in/day=1_$folder$"], b"")
        server.objects |= {"in": b""} if scheme == "az" else {}
        server.objects |= {f"in/day={day}/part-0.csv": csv(blobs(200, day)).encode() for day in (1, 2)}
        first = project.train(settings)
        assert (first.outcome, first.new_rows, first.exit_status) == ("promoted", 400, 0)
        assert project.train(settings).outcome == "nothing-new"
        assert "day" in tidemill.load(settings["store"]).schema.input_names
        assert not [key for key in server.objects if "/drafts/" in key]


def test_a_folder_with_nothing_but_its_marker_is_empty(s3):
    s3.objects["in/"] = b""
    assert find(["s3://bucket/in", "s3://bucket/in/", "s3://bucket/in/*"]) == []


@pytest.mark.parametrize(
    ("key", "patterns"),
    [
        ("in//a.csv", ["in", "in/*.csv", "in//", "in//*.csv", ""]),
        ("/in/a.csv", ["/in"]),
        ("in/./a.csv", ["in/."]),
        ("in/a[1].csv", ["in", "in/*.csv"]),
        ("run [2024]/a.csv", ["run [2024]", "run [2024]/", "run [2024]/*.csv"]),
        ("in/a1.csv", ["in/a[0-9].csv", "i[mn]/*.csv"]),
        ("in/at=10%3A30/é #+.csv", ["in"]),
    ],
)
def test_any_key_is_found_and_read(key, patterns, s3):
    s3.objects[key] = CONTENT
    for pattern in (key, *patterns):
        (source,) = find([f"s3://bucket/{pattern}"])
        assert (source.name, source.read(3, 99)) == (f"s3://bucket/{key}", CONTENT[3:99])
        assert stat(source.location).fingerprint == source.fingerprint
    s3.objects[key] = CONTENT[::-1]
    with pytest.raises(InputError, match="changed while"):
        source.read(0, 9)


def test_a_key_that_only_s3_could_serve_is_named(monkeypatch):
    with cloud("az", monkeypatch) as server:
        server.objects["in//a.csv"] = CONTENT
        with pytest.raises(InputError, match=r"holds the key 'in//a\.csv'"):
            find(["az://bucket/in"])


@pytest.mark.slow
def test_a_read_may_outlast_the_timeout_and_is_repeated_after_silence(s3, monkeypatch):
    monkeypatch.setenv("AWS_READ_TIMEOUT", "400ms")
    s3.objects["a.csv"] = CONTENT
    for pauses in ([[0.1] * 7], [[0, 30]]):
        s3.pauses = pauses
        assert stat("s3://bucket/a.csv").read(0, len(CONTENT)) == CONTENT
