"""A real `tidemill up` in a process of its own, and its Prefect API."""

import os
import re
import signal
import subprocess
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import psutil

from tests.project import COMMAND, Project

TIMEOUT = 300
_FINAL = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")


def until(found):
    deadline = time.monotonic() + TIMEOUT
    while not (result := found()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.25)
    return result


def model(folder, name, epochs=4, training="", retrain=""):
    """A project whose config is complete, since no form can say what the model is."""
    project = Project(Path(folder) / name)
    project.config_path.write_text(
        f'name = "{name}"\nstore = "job.store"\n[data]\ntrain = ["incoming"]\n[model]\nhidden = [16]\n'
        f"[training]\nepochs = {epochs}\n{training}\n[retrain]\nsettle_seconds = 0\n{retrain}\n"
        '[cluster]\ndevice = "cpu"\nworkers = 2\n'
    )
    return project


def family(process):
    return [parent := psutil.Process(process.pid), *parent.children(recursive=True)]


def alive(processes):
    def lives(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return list(filter(lives, processes))


def listening(processes):
    """The addresses that these processes listen on."""
    found = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found |= {each.laddr for each in process.net_connections() if each.status == psutil.CONN_LISTEN}
    return found


def kill(processes):
    """All are frozen first, so that none can react to another's death."""
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)


class Api:
    def __init__(self, url, password):
        self.url, self.password = url, password
        self._client = httpx.Client(
            base_url=url,
            auth=tuple(password.split(":")),
            timeout=60,
            trust_env=False,
            limits=httpx.Limits(keepalive_expiry=1),
        )

    def close(self):
        self._client.close()

    def get(self, path):
        return self._client.get(path).raise_for_status().json()

    def post(self, path, listed=None, /, **body):
        return self._client.post(path, json=listed or body).raise_for_status().json()

    def deployment(self, name):
        return self.get(f"/deployments/name/{name}")

    def submit(self, deployment, **parameters):
        return self.post(
            f"/deployments/{self.deployment(deployment)['id']}/create_flow_run", parameters=parameters
        )["id"]

    def state(self, run):
        return self.get(f"/flow_runs/{run}")["state"]

    def end(self, run):
        return until(lambda: (state := self.state(run))["type"] in _FINAL and state)

    def run(self, deployment, **parameters):
        return self.end(self.submit(deployment, **parameters))

    def patch(self, path, **body):
        self._client.patch(path, json=body).raise_for_status()

    def delete(self, path):
        self._client.delete(path).raise_for_status()

    def title(self, run):
        return self.get(f"/flow_runs/{run}")["name"]

    def force(self, run, kind, **state):
        """As the UI's buttons do."""
        self.post(f"/flow_runs/{run}/set_state", state={"type": kind, **state}, force=True)

    def cancel(self, run):
        self.force(run, "CANCELLING")

    def pause(self, run, seconds):
        timeout = (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()
        details = {"pause_timeout": timeout, "pause_reschedule": True}
        self.force(run, "PAUSED", name="Suspended", state_details=details)

    def newest(self, key):
        found = self.post("/artifacts/filter", artifacts={"key": {"any_": [key]}}, sort="CREATED_DESC")
        return found[0]

    def runs(self, deployment):
        """Oldest first."""
        chosen = {"id": {"any_": [self.deployment(deployment)["id"]]}}
        return self.post("/flow_runs/filter", deployments=chosen, sort="EXPECTED_START_TIME_ASC")

    def tasks(self, run):
        found = self.post(
            "/task_runs/filter", flow_runs={"id": {"any_": [run]}}, sort="EXPECTED_START_TIME_ASC"
        )
        return [(each["name"], each["state_name"]) for each in found]

    def log(self, run):
        return "\n".join(
            each["message"] for each in self.post("/logs/filter", logs={"flow_run_id": {"any_": [run]}})
        )

    def artifacts(self, run):
        """By the first word of their keys."""
        found = self.post("/artifacts/filter", artifacts={"flow_run_id": {"any_": [run]}})
        return {each["key"].partition("-")[0]: each for each in found}

    def wait_for_training(self, run):
        until(lambda: " · train" in self.title(run))


class Harness:
    """It works in the TIDEMILL_HOME of this process. Leaving it kills whatever is left of it."""

    def __init__(self, *projects, port=0):
        self.home = Path(os.environ["TIDEMILL_HOME"])
        self.projects = {project.folder.name: project for project in projects}
        self._log = projects[0].folder / "up.log"
        self._words = ["up", *(each.config_path for each in projects), f"--port={port}", "--dashboard-port=0"]
        self.processes, self.api = [], None

    def restart(self):
        """On the same port, as a service would."""
        assert self.stop(signal.SIGTERM) == 0
        assert "Traceback" not in self.said
        self.api.close()
        self._words[-2] = f"--port={httpx.URL(self.ui).port}"
        self.__enter__()

    def __enter__(self):
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*COMMAND, *self._words], stdout=log, stderr=log, start_new_session=True
            )
        try:
            until(lambda: "Ready." in self.said or self.process.poll() is not None)
            assert self.process.poll() is None, self.said
        except BaseException:
            self.__exit__()
            raise
        self.ui, self.dashboard = re.findall(r"(?:Prefect UI|Dask dashboard) +(\S+)", self.said)
        password = os.environ.get("PREFECT_SERVER_API_AUTH_STRING") or os.environ.get(
            "PREFECT_API_AUTH_STRING"
        )
        self.api = Api(f"{self.ui}/api", password or (self.home / "password").read_text().strip())
        return self

    def __exit__(self, *_):
        if self.api:
            self.api.close()
        if self.process.poll() is None:
            self.note_processes()
        kill(alive(self.processes))
        self.process.wait()

    @property
    def said(self):
        return self._log.read_text()

    def note_processes(self):
        self.processes = [*{*self.processes, *family(self.process)}]
        return self.processes

    def stop(self, number):
        """As a terminal's Ctrl-C does, SIGINT goes to the whole group. Returns the exit status."""
        self.note_processes()
        (os.killpg if number == signal.SIGINT else os.kill)(self.process.pid, number)
        status = self.process.wait(TIMEOUT)
        until(lambda: not alive(self.processes))
        return status

    def worker_count(self):
        return httpx.get(self.dashboard.replace("/status", "/json/counts.json"), trust_env=False).json()[
            "workers"
        ]

    def busy_workers(self):
        return httpx.get(self.dashboard.replace("/status", "/json/counts.json"), trust_env=False).json()[
            "processing"
        ]
