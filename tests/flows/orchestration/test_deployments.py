"""Runs of the deployments, started through the API as the UI starts them."""

import pytest

from tests.flows.harness import Harness, model, until
from tests.project import blobs, csv
from tidemill.training.checkpoints import interrupted

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def harness(module_folder):
    projects = [model(module_folder, name) for name in ("life", "faults")]
    with Harness(*projects, model(module_folder, "long", 10**6, "shards = 4")) as harness:
        yield harness
        assert "Traceback" not in harness.said


def test_every_ending_has_a_state_of_its_own_that_an_automation_can_wait_for(harness):
    api, project = harness.api, harness.projects["life"]
    trigger = {
        "type": "event",
        "posture": "Reactive",
        "expect": ["prefect.flow-run.Rejected", "prefect.flow-run.Nothing new"],
    }
    api.post("/automations/", name="alert", trigger=trigger, actions=[{"type": "do-nothing"}])

    (project.folder / "elsewhere.csv").write_text(csv(blobs(2000, 0)))
    # Both are submitted at once: the second waits its turn, and finds the work done.
    first, second = (
        api.submit("train/life", files=["elsewhere.csv"], epochs=3, learning_rate=0.02) for _ in "12"
    )
    assert [api.end(each)["name"] for each in (first, second)] == ["Promoted", "Nothing new"]
    assert api.get(f"/flow_runs/{second}")["start_time"] > api.get(f"/flow_runs/{first}")["end_time"]
    assert project.ledger().version(1).details["config"]["training"] == {"epochs": 3, "learning_rate": 0.02}

    project.deliver("bad.csv", [(x, y, "bca"["abc".index(label)]) for x, y, label in blobs(20_000, 1)])
    rejected = api.run("train/life")
    assert (rejected["name"], rejected["type"]) == ("Rejected", "FAILED")
    fired = {"event": {"name": ["prefect.automation.triggered"]}}
    until(lambda: api.post("/events/filter", filter=fired)["total"] == 2)


def test_ingest_predict_and_rollback_work_from_their_forms(harness):
    api, project = harness.api, harness.projects["faults"]
    project.deliver("a.csv", blobs(600, 0))
    assert api.run("ingest/faults")["message"] == "600 new rows."
    project.command("train", "job.toml")
    project.deliver("b.csv", blobs(600, 1))
    project.command("train", "job.toml")

    runs = [
        api.submit("predict/faults", file="incoming/b.csv"),
        api.submit("predict/faults", file="incoming/b.csv", output="../job.toml"),
        api.submit("rollback/faults"),
    ]
    predicted, refused, rolled_back = map(api.end, runs)
    assert predicted["name"] == "Completed"
    assert len((project.folder / "predictions" / "b.csv").read_text().splitlines()) == 601
    assert (refused["name"], project.config().name) == ("Failed", "faults")
    assert (rolled_back["message"], project.ledger().live) == ("Version 1 is live.", 1)


def test_bad_input_fails_at_once_with_its_message(harness):
    run = harness.api.submit("train/life", files=["missing.csv"])
    state = harness.api.end(run)
    assert state["name"] == "Failed"
    assert "missing.csv" in state["message"]
    until(lambda: harness.api.tasks(run) == [("ingest", "Failed")] and "missing.csv" in harness.api.log(run))
    assert "Traceback" not in harness.api.log(run)
    assert "Trying again" not in harness.api.log(run)


def test_a_run_outlasts_a_passing_fault_follows_scaling_and_resumes_after_cancel(harness):
    api, project = harness.api, harness.projects["long"]
    project.deliver("a.csv", blobs(2000, 0))
    project.config_path.write_text(project.config_path.read_text() + "wait_seconds = 1\n")
    assert project.command("scale", 0).stdout == "The cluster has 0 workers.\n"
    run = api.submit("train/long")
    until(lambda: "Trying again" in api.log(run))
    project.command("scale", 1)
    api.wait_for_training(run)
    project.command("scale", 3)
    until(lambda: harness.busy_workers() == 3)
    project.command("scale", 2)
    assert harness.worker_count() == 2
    until(lambda: harness.busy_workers() == 2 and any(interrupted(project.store, None)))

    api.cancel(run)
    assert api.end(run)["name"] == "Cancelled"
    until(lambda: harness.busy_workers() == 0)
    assert project.command("status", "job.toml", "--json").json["interrupted"]
    run = api.submit("train/long")
    until(lambda: "Resuming from the checkpoint" in api.log(run))
    api.cancel(run)
    api.end(run)
