"""The commands beside a running `up`, and what that `up` exposes."""

import re
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.flows.harness import Harness, listening, model, until
from tests.project import COMMAND, blobs, csv
from tidemill.training.checkpoints import interrupted
from tidemill_flows.services.home import Home

STAGES = ["ingest", "plan", "fit", "evaluate", "commit", "report"]


@pytest.fixture(scope="module")
def harness(module_folder):
    with Harness(
        model(module_folder, "served", retrain='cron = "30 2 29 2 *"\ntimezone = "Asia/Tokyo"')
    ) as harness:
        yield harness


def run_of(stderr):
    return re.search(r"Flow run: \S+/flow-run/(\S+)", stderr)[1]


def test_train_is_a_flow_run_with_the_result_of_a_direct_run(harness, project):
    rows = blobs(600, 0)
    (project.folder / "here.csv").write_text(csv(rows))
    settings = ["--set", "model.hidden=[16]", "--set", "training.epochs=4"]
    done = project.command("train", "job.toml", "--data", "here.csv", *settings, "--json")
    direct = project.sibling("direct")
    direct.deliver("a.csv", rows)
    assert done.json["weights_sha256"] == direct.train().weights_sha256
    assert "Stored 600 rows" in done.stderr

    run = run_of(done.stderr)
    assert harness.api.state(run)["name"] == "Promoted"
    until(lambda: harness.api.tasks(run) == [(name, "Completed") for name in STAGES])
    until(lambda: "Stored 600 rows" in harness.api.log(run) and "train 100%, epoch 4" in harness.api.log(run))
    assert " · Version 1 is live, accuracy " in harness.api.title(run)
    artifacts = harness.api.artifacts(run)
    assert artifacts["progress"]["data"] == 100
    assert harness.dashboard in artifacts["dashboard"]["data"]
    assert "Version 1 was promoted" in artifacts["report"]["data"]


def test_each_config_has_seven_deployments_and_train_has_its_schedule(harness):
    (schedule,) = harness.api.deployment("train/served")["schedules"]
    assert (schedule["schedule"]["cron"], schedule["schedule"]["timezone"]) == ("30 2 29 2 *", "Asia/Tokyo")
    for kind in ("ingest", "predict", "rollback", "promote", "retry", "scale"):
        assert not harness.api.deployment(f"{kind}/served")["schedules"]


def test_the_form_has_typed_and_described_fields_that_are_all_optional(harness):
    schema = harness.api.deployment("train/served")["parameter_openapi_schema"]
    types = {name: field["type"] for name, field in schema["properties"].items()}
    assert types == {"files": "array", "epochs": "integer", "learning_rate": "number", "fresh": "boolean"}
    assert all(field["description"] for field in schema["properties"].values())
    assert not schema.get("required")
    for wrong in ({"epochs": 0}, {"files": [1]}):
        with pytest.raises(httpx.HTTPStatusError):
            harness.api.submit("train/served", **wrong)


@pytest.mark.parametrize("auth", [None, ("tidemill", "wrong")])
def test_without_the_password_the_api_answers_401(harness, auth):
    assert httpx.post(f"{harness.api.url}/flow_runs/filter", auth=auth, trust_env=False).status_code == 401


def test_nothing_listens_beyond_loopback(harness):
    addresses = listening(harness.note_processes())
    assert {each.ip for each in addresses} == {"127.0.0.1"}
    assert {httpx.URL(url).port for url in (harness.ui, harness.dashboard)} <= {
        each.port for each in addresses
    }


def test_secrets_stay_in_files_that_only_their_owner_reads(harness):
    assert stat.S_IMODE(harness.home.stat().st_mode) == 0o700
    assert {stat.S_IMODE((harness.home / name).stat().st_mode) for name in ("password", "up.json")} == {0o600}
    key = Home(harness.home).endpoints().cluster.access.key.splitlines()[2]
    history = b"".join(file.read_bytes() for file in harness.home.glob("prefect/prefect.db*"))
    assert b"served" in history
    for secret in (key, harness.api.password):
        assert secret.encode() not in history
        assert secret not in harness.said


def test_runs_that_are_submitted_at_once_are_all_taken(harness):
    deployment = harness.api.deployment("ingest/served")
    later = {"type": "SCHEDULED", "state_details": {"scheduled_time": "2999-01-01T00:00:00Z"}}

    def submit(_):
        path = f"/deployments/{deployment['id']}/create_flow_run"
        return harness.api.post(path, state=later)["id"]

    with ThreadPoolExecutor(30) as threads:
        assert len(set(threads.map(submit, range(30)))) == 30
    assert (
        harness.api.post(
            "/flow_runs/count", flow_runs={"expected_start_time": {"after_": "2998-01-01T00:00:00Z"}}
        )
        == 30
    )


def test_telemetry_is_off(harness):
    assert harness.api.get("/admin/settings")["server"]["analytics_enabled"] is False


@pytest.mark.slow
def test_a_flow_run_keeps_the_exit_statuses_of_a_direct_run(harness, tmp_path):
    project = model(tmp_path, "statuses")
    done = project.command("train", "job.toml", "--json", status=2)
    assert not done.stdout
    assert done.stderr.splitlines()[-1].startswith("tidemill: data.train: there is no file")
    assert harness.api.state(run_of(done.stderr))["name"] == "Failed"

    project.deliver("a.csv", blobs(2000, 0))
    assert project.command("ingest", "job.toml", "--json").json["new_rows"] == 2000
    assert (
        project.command("train", "job.toml", "--json", "--workers=1", "--set=training.shards=2").json[
            "workers"
        ]
        == 1
    )
    project.deliver("b.csv", [(x, y, "bca"["abc".index(label)]) for x, y, label in blobs(2000, 1)])
    done = project.command("train", "job.toml", "--json", "--set=retrain.replay=0", status=3)
    assert done.json["outcome"] == "rejected"
    assert harness.api.state(run_of(done.stderr))["name"] == "Rejected"


@pytest.mark.slow
def test_a_commands_run_holds_the_next_back_and_can_be_cancelled_in_the_ui(harness, tmp_path):
    project = model(tmp_path, "endless", epochs=10**6)
    project.deliver("a.csv", blobs(2000, 0))

    def start():
        return subprocess.Popen([*COMMAND, "train", project.config_path], stderr=subprocess.PIPE, text=True)

    first, second = start(), None
    try:
        run = run_of(first.stderr.readline())
        until(lambda: any(interrupted(project.store, None)))
        second = start()
        assert "Flow run" in second.stderr.readline()
        assert "Waiting for another run" in second.stderr.readline()
        harness.api.cancel(run)
        assert "Cancelled in the Prefect UI" in first.stderr.read()
        assert (first.wait(), harness.api.state(run)["name"]) == (1, "Cancelled")
        assert any("Resuming from the checkpoint" in line for line in second.stderr)
        second.terminate()
        assert "Traceback" not in second.stderr.read()
        assert second.wait() == 130
    finally:
        for process in filter(None, (first, second)):
            process.kill()
            process.communicate()


@pytest.mark.slow
def test_a_second_up_in_the_same_home_says_where_the_first_is(harness):
    done = harness.projects["served"].command("up", "job.toml", "--port=0", "--dashboard-port=0", status=2)
    assert f"already up in {harness.home}, with Prefect at {harness.api.url}" in done.stderr


@pytest.mark.slow
def test_up_serves_on_a_server_that_it_is_given_and_leaves_it_running(harness, tmp_path, home, monkeypatch):
    project = model(tmp_path, "guest")
    project.deliver("a.csv", blobs(600, 0))
    monkeypatch.setenv("PREFECT_API_URL", harness.api.url)
    assert "wants a password" in project.command("up", "job.toml", "--dashboard-port=0", status=1).stderr
    monkeypatch.setenv("PREFECT_API_AUTH_STRING", harness.api.password)
    with Harness(project) as guest:
        assert guest.ui == harness.ui
        run = harness.api.submit("train/guest")
        assert harness.api.end(run)["name"] == "Promoted"
        assert guest.stop(15) == 0
    assert harness.api.state(run)["name"] == "Promoted"
    assert not (home / "prefect").exists()
