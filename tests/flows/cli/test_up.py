"""`up` over time: its schedule, its death and its next start."""

import signal
import socket
from datetime import datetime

import pytest

from tests.flows.harness import Harness, alive, kill, model, until
from tests.project import blobs
from tidemill.training.checkpoints import interrupted


def every(seconds):
    """A cron's sixth field counts seconds."""
    return f'cron = "* * * * * */{seconds}"'


def names(harness, deployment):
    return [each["state_name"] for each in harness.api.runs(deployment) if each["state_type"] != "SCHEDULED"]


@pytest.mark.parametrize("option", ["--port", "--dashboard-port"])
def test_a_busy_port_gets_a_message_that_names_its_option(home, tmp_path, option):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ports = {"--port": 0, "--dashboard-port": 0, option: (port := taken.getsockname()[1])}
        words = [f"{name}={number}" for name, number in ports.items()]
        done = model(tmp_path, "job").command("up", "job.toml", *words, status=2)
    assert f"port {port}: another program is using it. Choose another with {option}." in done.stderr


@pytest.mark.slow
def test_a_bad_cron_is_refused_by_its_key(home, tmp_path):
    project = model(tmp_path, "job", retrain='cron = "nightly"')
    done = project.command("up", "job.toml", "--port=0", "--dashboard-port=0", status=2)
    assert "job.toml: retrain.cron is 'nightly'" in done.stderr


@pytest.mark.slow
def test_a_run_is_resumed_after_everything_was_killed_and_again_after_up_alone_was(home, tmp_path):
    project = model(tmp_path, "job", 10**6, retrain=every(3))
    project.deliver("a.csv", blobs(2000, 0))

    def running(harness):
        (run,) = until(
            lambda: [each for each in harness.api.runs("train/job") if each["state_type"] == "RUNNING"]
        )
        return run

    def resumed(harness):
        run, tags = map(running(harness).get, ("id", "tags"))
        assert "catch-up" in tags, "a stale tick went first"
        until(lambda: "Resuming from the checkpoint" in harness.api.log(run))
        return run

    with Harness(project) as harness:
        first = running(harness)
        harness.api.wait_for_training(first["id"])
        until(lambda: any(interrupted(project.store, None)))

        def missed():
            """The ticks of the run's first seconds, once several later ones have passed too."""
            ticks = [each["expected_start_time"] for each in harness.api.runs("train/job")]
            return len(ticks) > 2 and seconds_between(ticks[1], ticks[2]) > 9

        until(missed)
        assert names(harness, "train/job") == ["Running"]
        kill(harness.note_processes())
        password, port = harness.api.password, harness.ui.rpartition(":")[2]

    assert (home / "up.json").exists()
    other = model(tmp_path, "other")
    other.deliver("a.csv", blobs(600, 0))
    assert "Flow run" not in other.command("train", "job.toml").stderr

    with Harness(project, port=port) as harness:
        assert harness.api.password == password
        assert harness.api.state(first["id"])["name"] == "Crashed"
        second = resumed(harness)
        harness.note_processes()
        harness.process.kill()
        until(lambda: not alive(harness.processes))

    with Harness(project, port=port) as harness:
        assert harness.api.state(second)["name"] == "Crashed"
        third = resumed(harness)
        assert harness.stop(signal.SIGINT) == 0
        assert "Traceback" not in harness.said
    assert third != second
    assert not (home / "up.json").exists()
    assert any(interrupted(project.store, None))


def seconds_between(earlier, later):
    return (datetime.fromisoformat(later) - datetime.fromisoformat(earlier)).total_seconds()
