"""The containers of a manifest as plain processes: their own commands and variables, moved to this machine."""

import os
import re
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import psutil
import pytest

from tests.flows.harness import alive, family, kill, until
from tests.project import ROOT

INFRA = ROOT / "infra"
_PORTS = ("4200", "5432", "8000", "8786", "8787", "9000")


def program(name, package, folders=()):
    found = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *map(str, folders)]))
    return found or pytest.skip(f"{name} is not on PATH; conda-forge's {package} provides it")


class Rehearsal:
    """Every host becomes loopback, every port a free one, and every mount a folder. Leaving it kills all."""

    def __init__(self, folder, hosts):
        self.folder, self._processes = folder, {}
        self._hosts = re.compile(rf"0\.0\.0\.0|\b({'|'.join(hosts)})(?=:\d)")
        with ExitStack() as held:
            sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in _PORTS]
            self._ports = {old: str(new.getsockname()[1]) for old, new in zip(_PORTS, sockets, strict=True)}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name, process in self._processes.items():
            with suppress(psutil.NoSuchProcess):
                kill(alive(family(process)))
            process.wait()
            print(f"--- {name}\n{self.log(name)[-2000:]}")

    def moved(self, text):
        text = re.sub(r"\b\d{4}\b", lambda port: self._ports.get(port[0], port[0]), text)
        text = self._hosts.sub("127.0.0.1", text)
        return re.sub(r"(?<![\w/])/(keys|project|data|home)\b", lambda path: f"{self.folder}{path[0]}", text)

    def mount_project(self, config):
        (project := self.folder / "project" / "incoming").mkdir(parents=True)
        (project.parent / "model.toml").write_text(self.moved(config))
        return project.parent

    def start(self, name, command, variables, **options):
        environment = {
            **os.environ,
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PREFECT_HOME": str(self.folder / f"{name}-prefect"),
            "TIDEMILL_HOME": str(self.folder / f"{name}-home"),
            "no_proxy": "127.0.0.1",
            **{key: self.moved(value) for key, value in variables.items()},
        }
        with (self.folder / f"{name}.log").open("w") as log:
            self._processes[name] = subprocess.Popen(
                list(map(self.moved, command)), env=environment, cwd="/", stdout=log, stderr=log, **options
            )
        return self._processes[name]

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def wait(self, found):
        """Until something is found, or a process fails."""

        def look():
            assert not [name for name, process in self._processes.items() if process.poll()]
            return found()

        return until(look)

    def predicted(self, token):
        """The class that the HTTP service gives a row of `blobs`, once it has a version."""
        self.wait(lambda: "Serving version" in self.log("serve") and "Ready." in self.log("serve"))
        url, request = (
            self.moved("http://127.0.0.1:8000/predict"),
            {"json": {"rows": [[0, 0]]}, "trust_env": False},
        )
        assert httpx.post(url, **request).status_code == 401
        return httpx.post(url, headers={"Authorization": f"Bearer {token}"}, **request).json()["predictions"][
            0
        ]

    def succeeds(self, command):
        command = [sys.executable if word == "python" else self.moved(word) for word in command]
        environment = {**os.environ, "no_proxy": "127.0.0.1"}
        return subprocess.run(command, capture_output=True, env=environment).returncode == 0
