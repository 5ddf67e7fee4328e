"""`tidemill serve` in a process of its own."""

import json
import os
import re
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

import tidemill
from tests.flows.harness import family, listening, until
from tests.project import COMMAND, QUICK, Project, blobs
from tidemill.errors import InputError
from tidemill.pipeline import lifecycle
from tidemill_flows.cli.arguments import parser
from tidemill_flows.cli.serve import serve

ROWS = [{"x": 0.3, "y": -1.2}, {"x": None, "y": 2}, {"y": 0.1, "x": -0.4, "note": "of no use"}]


@contextmanager
def serving(project, *words, **variables):
    """A client of the service. Leaving it stops the service as a supervisor would, which must end well."""
    log = project.folder / "serve.log"
    with log.open("w") as file:
        process = subprocess.Popen(
            [*COMMAND, "serve", project.config_path, "--port=0", "--poll=0.02", *words],
            stderr=file,
            env=os.environ | variables,
        )
    try:
        until(lambda: "Ready." in log.read_text() or process.poll() is not None)
        url = re.search(r"(http://\S+)/predict", log.read_text())[1]
        assert [each.ip for each in listening(family(process))] == ["127.0.0.1"]
        with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
            yield client
        process.terminate()
        assert process.wait(60) == 0
        assert "Traceback" not in log.read_text()
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Two versions, of which the second knows one more class."""
    project = Project(tmp_path_factory.mktemp("served"))
    for seed, classes in enumerate(("abc", "abcd")):
        project.deliver(f"{seed}.csv", blobs(600, seed, classes))
        project.train(QUICK)
    assert project.ledger().live == 2
    return project


@pytest.fixture(scope="module")
def client(trained):
    with serving(trained, "--max-body=0.25") as client:
        yield client


def ask(client, rows=ROWS):
    return client.post("/predict", json={"rows": rows}).raise_for_status().json()


def health(client):
    return client.get("/health").json()


def metrics(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


def assert_is_of(answer, model, rows=ROWS):
    assert answer["classes"] == model.classes.tolist()
    assert answer["predictions"] == model.predict(rows).tolist()
    np.testing.assert_allclose(answer["probabilities"], model.predict_proba(rows), atol=1e-5)


@pytest.mark.parametrize("rows", [ROWS, ROWS * 1000, [[0.3, -1.2]]], ids=["few", "many", "lists"])
def test_it_answers_as_the_live_version_does(client, trained, rows):
    answer, model = ask(client, rows), tidemill.load(trained.config_path)
    assert answer["version"] == model.version
    assert_is_of(answer, model, rows)


def test_no_rows_get_no_predictions(client):
    assert ask(client, [])["predictions"] == []


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ('{"rows": [{"x": 1, "y": 2}, {"x": 1, "y": "tall"}]}', 422, "Row 1.*'y'.*tall"),
        ('{"rows": [{"x": 1e999, "y": 2}]}', 422, "Row 0.*'x'"),
        ('{"rows": [{"x": 1}]}', 422, "Row 0.*'y'"),
        ('{"rows": [{"x": 1, "y": 2}, {"x": 1}]}', 422, "Row 1.*'y'"),
        ('{"rows": [{"x": 1, "y": 2}, {"x": [1], "y": 2}]}', 422, "Row 1.*'x'"),
        ('{"rows": [{"x": 1, "y": 2}, 7]}', 422, "Row 1"),
        ('{"rows": [[1, 2], {"x": 1, "y": 2}]}', 422, "Row 1"),
        ('{"rows": [[1, 2], [1]]}', 422, "row 1 has 1"),
        ('{"rows": [[1, 2], [1, [2]]]}', 422, "Row 1.*column"),
        (json.dumps({"rows": [{f"name {row}": 1} for row in range(2000)]}), 422, "2,000 different names"),
        ('{"rows": [[1, 2, 3, 4]]}', 422, "4 columns"),
        ('{"rows": [{}]}', 422, ""),
        ('{"rows": {"x": 1}}', 422, "list of rows"),
        ("[]", 422, "list of rows"),
        ('{"rows": [', 400, "not JSON"),
        ("[" * 5000, 400, "not JSON"),
        ('{"rows": [' + "{}," * 10_000 + "{}]}", 413, "10,001 rows"),
        (" " * 300_000, 413, "--max-body"),
    ],
    ids=lambda value: str(value)[:40].strip(),
)
def test_a_bad_request_is_refused_with_the_reason(client, body, status, words):
    response = client.post("/predict", content=body)
    assert response.status_code == status
    assert re.search(words, response.json()["detail"])


def test_a_body_that_does_not_say_its_length_has_the_same_limit(client):
    assert client.post("/predict", content=(b" " * 100_000 for _ in range(3))).status_code == 413
    assert client.post("/predict", content=iter([b'{"rows"', b": [[1, 2]]}"])).status_code == 200


def test_without_a_token_only_local_names_are_answered(client):
    for host, status in {"localhost:80": 200, "[::1]:80": 200, "127.0.0.1.example.com": 403}.items():
        assert client.post("/predict", json={"rows": ROWS}, headers={"Host": host}).status_code == status


def test_openapi_has_the_columns_and_prometheus_the_counts(client):
    operation = client.get("/openapi.json").json()["paths"]["/predict"]["post"]
    rows = operation["requestBody"]["content"]["application/json"]["schema"]["properties"]["rows"]
    assert rows["items"]["required"] == ["x", "y"]
    version, before = ask(client)["version"], metrics(client)
    ask(client)
    client.post("/predict", content="?")
    grown = {key: value - before.get(key, 0) for key, value in metrics(client).items()}
    assert grown["tidemill_rows_total", str(version)] == len(ROWS)
    assert [grown["tidemill_request_seconds_count", status] for status in ("200", "400")] == [1, 1]
    assert before[("tidemill_version",)] == version


def test_twenty_promotions_and_rollbacks_under_load_fail_no_request(client, trained):
    answers, ended = [], threading.Event()

    def keep_asking(rows):
        while not ended.is_set():
            answers.append((len(rows), ask(client, rows)))

    with ThreadPoolExecutor(3) as threads:
        askers = [threads.submit(keep_asking, rows) for rows in (ROWS, ROWS[:1], ROWS * 300)]
        try:
            for change, number in [(lifecycle.rollback, 1), (lifecycle.promote, 2)] * 10:
                change(trained.ledger(), number)
                while (answer := ask(client))["version"] != number:
                    answers.append((len(ROWS), answer))
        finally:
            ended.set()
        for asker in askers:
            asker.result()
    expected = {n: tidemill.load(trained.config_path, n).answer(ROWS * 300) for n in (1, 2)}
    assert {answer["version"] for _, answer in answers} == {1, 2}
    for count, answer in answers:
        own = expected[answer["version"]]
        assert answer["predictions"] == own["prediction"][:count].tolist()
        np.testing.assert_allclose(answer["probabilities"], own["probabilities"][:count], atol=1e-5)


def test_it_keeps_serving_while_the_store_is_away_or_damaged(client, trained):
    store, before = trained.folder / "job.store", ask(client)
    other = 3 - before["version"]
    away = store.rename(trained.folder / "away")
    until(lambda: not health(client)["following"])
    assert (ask(client), health(client)["status"], metrics(client)[("tidemill_following",)]) == (
        before,
        "ok",
        0,
    )
    away.rename(store)
    until(lambda: health(client)["following"])

    (chunk, *_) = (store / trained.ledger().versions[other].snapshot).glob("weights.*/c*")
    whole = chunk.read_bytes()
    chunk.write_bytes(whole[::-1])
    ledger = trained.ledger()
    ledger.commit(lambda: {"live": other})
    until(lambda: not health(client)["following"])
    assert ask(client) == before
    chunk.write_bytes(whole)
    until(lambda: ask(client)["version"] == other)


@pytest.mark.slow
def test_with_a_token_it_waits_for_a_first_version_and_follows_a_store_that_is_made_anew(project):
    with serving(project, "--wait", TIDEMILL_TOKEN="sesame") as client:
        for headers in ({}, {"Authorization": "Bearer sesam"}, {"Authorization": b"Bearer \xe9"}):
            assert client.post("/predict", json={"rows": ROWS}, headers=headers).status_code == 401
            assert {
                client.get(path, headers=headers).status_code for path in ("/metrics", "/openapi.json")
            } == {401}
        assert client.get("/health").status_code == 503
        client.headers.update({"Authorization": "Bearer sesame", "Host": "models.example.com"})
        assert client.post("/predict", json={"rows": ROWS}).status_code == 503

        project.deliver("a.csv", blobs(600, 0))
        project.train(QUICK)
        until(lambda: client.get("/health").is_success)
        assert_is_of(ask(client), tidemill.load(project.config_path))

        shutil.rmtree(project.folder / "job.store")
        project.train(QUICK | {"data.target": "y", "data.ignore": ["label"]})
        until(lambda: "probabilities" not in ask(client))
        expected = tidemill.load(project.config_path).predict(ROWS)
        np.testing.assert_allclose(ask(client)["predictions"], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("words", "reason"),
    [(["--host=0.0.0.0"], "TIDEMILL_TOKEN"), (["--host=::"], "TIDEMILL_TOKEN"), ([], "no version yet")],
)
def test_it_does_not_start_in_the_open_or_without_a_version(project, monkeypatch, words, reason):
    monkeypatch.setenv("TIDEMILL_TOKEN", " ")
    with pytest.raises(InputError, match=reason):
        serve(parser().parse_args(["serve", str(project.config_path), "--port=0", *words]))
