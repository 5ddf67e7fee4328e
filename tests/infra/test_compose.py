"""The Compose file, as Compose reads it."""

import json
import os
import shutil
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import httpx
import pytest

from tests.flows.harness import Api
from tests.infra.rehearsal import INFRA, Rehearsal, program
from tests.project import blobs, csv

PASSWORDS = {
    "POSTGRES_PASSWORD": "for-postgres",
    "MINIO_PASSWORD": "for-minio",
    "PREFECT_PASSWORD": "tidemill:for-prefect",
}
TOKEN = "for-clients"


def compose(*files, passwords=PASSWORDS | {"TIDEMILL_TOKEN": TOKEN}):
    words = [f"--file={INFRA / name}" for name in ("compose.yaml", *files)]
    command = [program("docker-compose", "docker-compose"), f"--env-file={os.devnull}", *words]
    return subprocess.run(
        [*command, "config", "--format=json"], env=passwords, capture_output=True, text=True
    )


def services_of(*files):
    done = compose(*files)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


@pytest.mark.parametrize("missing", PASSWORDS)
def test_no_password_has_a_default(missing):
    done = compose(passwords={**PASSWORDS, missing: ""})
    assert done.returncode
    assert f"{missing} is missing a value: set it in infra/.env" in done.stderr


def test_ports_are_published_on_loopback_alone():
    ports = [port for service in services_of().values() for port in service.get("ports", ())]
    assert {(port["host_ip"], port["target"]) for port in ports} == {
        ("127.0.0.1", number) for number in (4200, 8000, 8787, 9000)
    }


def test_each_service_is_built_from_a_stage_of_the_dockerfile():
    builds = {
        name: each["build"] for name, each in services_of("compose.cuda.yaml").items() if "build" in each
    }
    assert (builds["worker"]["target"], builds["scheduler"]["target"]) == ("cuda", "cpu")
    for build in builds.values():
        assert f" AS {build['target']}\n" in Path(build["context"], build["dockerfile"]).read_text()


@pytest.fixture
def postgres(monkeypatch):
    """Starts the server as its image does. PostgreSQL refuses to run as root."""
    initdb = Path(program("initdb", "postgresql", Path("/usr/lib/postgresql").glob("*/bin")))
    monkeypatch.setenv("PATH", str(initdb.parent), prepend=os.pathsep)
    owner = {"user": "nobody"} if os.getuid() == 0 else {}

    def start(stage, variables):
        user, data = variables["POSTGRES_USER"], f"{folder}/cluster"
        Path(folder, "password").write_text(variables["POSTGRES_PASSWORD"])
        options = {"check": True, "cwd": folder, "capture_output": True, "text": True, **owner}
        subprocess.run([initdb, "-U", user, "--pwfile=password", "--auth=scram-sha-256", data], **options)
        subprocess.run(
            ["postgres", "--single", "-D", data, "postgres"], input=f"create database {user}", **options
        )
        stage.start(
            "postgres", ["postgres", "-D", data, "-h", "127.0.0.1", "-p", "5432", "-k", ""], {}, **owner
        )

    with tempfile.TemporaryDirectory() as folder:
        if owner:
            shutil.chown(folder, **owner)
        yield start


@pytest.mark.slow
def test_the_services_commands_train_a_version_into_the_bucket(tmp_path, postgres):
    services = services_of()
    program("minio", "minio-server")
    with Rehearsal(tmp_path, services) as stage:

        def start(name, replica=""):
            return stage.start(
                name + replica, services[name]["command"], services[name].get("environment", {})
            )

        def wait_until_healthy(name):
            stage.wait(lambda: stage.succeeds(services[name]["healthcheck"]["test"][1:]))

        (tmp_path / "keys").mkdir()
        project = stage.mount_project((INFRA / "project" / "model.toml").read_text())
        (project / "incoming" / "a.csv").write_text(csv(blobs(600, 0)))
        postgres(stage, services["postgres"]["environment"])
        wait_until_healthy("postgres")
        start("prefect")
        start("minio")
        start("serve")
        assert start("keys").wait() == 0
        start("scheduler")
        for replica in range(services["worker"]["deploy"]["replicas"]):
            start("worker", str(replica))
        wait_until_healthy("prefect")
        up = start("tidemill")
        stage.wait(lambda: "Ready." in stage.log("tidemill"))

        with closing(Api(stage.moved("http://127.0.0.1:4200/api"), PASSWORDS["PREFECT_PASSWORD"])) as api:
            api.run("train/model", epochs=3)
            # A tick of the schedule may have come first.
            assert "Promoted" in [run["state_name"] for run in api.runs("train/model")]
            assert httpx.post(f"{api.url}/flow_runs/filter", trust_env=False).status_code == 401
        assert stage.predicted(TOKEN) in "abc"
        assert any((tmp_path / "data" / "tidemill" / "model" / "snapshots").iterdir())
        assert not list(tmp_path.glob("*-prefect/prefect.db"))
        dashboard = stage.moved("http://127.0.0.1:8787/status")
        assert dashboard in stage.log("tidemill")
        assert httpx.get(dashboard, trust_env=False, timeout=60).status_code == 200
        up.terminate()
        assert up.wait() == 0
