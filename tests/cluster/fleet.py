"""Real processes for tests and benchmarks: `dask scheduler`, `dask worker` and MinIO, on loopback by default."""

import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from distributed import Client, Security

from tests.cluster.faults import wait_until
from tests.project import ROOT

CREDENTIALS = {"AWS_ACCESS_KEY_ID": "tidemill-test", "AWS_SECRET_ACCESS_KEY": "tidemill-test-secret"}
BUCKET = "tidemill"
_DASK = [sys.executable, "-m", "dask"]


class Fleet(ExitStack):
    """Leaving it kills what it started. `inside` is a command's prefix, such as one that enters a namespace."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.environment, self.address = Path(folder), {}, None
        self.folder.mkdir(exist_ok=True)
        self._started = 0

    def start(self, command, environment=None, inside=()):
        self._started += 1
        home = self.folder / str(self._started)
        home.mkdir()
        environment = os.environ | self.environment | (environment or {})
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [environment.get("PYTHONPATH"), str(ROOT)]))
        environment["DASK_TEMPORARY_DIRECTORY"] = str(home)
        with (home / "log").open("w") as log:
            process = subprocess.Popen([*inside, *command], env=environment, cwd=home, stdout=log, stderr=log)
        process.log = home / "log"
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    def scheduler(self, host="127.0.0.1", protocol="tcp", **options):
        file = self.folder / f"scheduler-{self._started}.json"
        where = ["--host", host, "--port", "0", "--protocol", protocol, "--dashboard-address", f"{host}:0"]
        process = self.start(
            [*_DASK, "scheduler", *where, "--no-dashboard", "--scheduler-file", file], **options
        )
        self.address = wait_until(lambda: _running(process) and _address_in(file))
        return process

    def worker(self, host="127.0.0.1", threads=1, **options):
        """Without a nanny, so that a killed worker stays dead."""
        protocol = self.address.partition(":")[0]
        where = ["--host", host, "--protocol", protocol, "--dashboard-address", f"{host}:0", "--no-dashboard"]
        return self.start(
            [*_DASK, "worker", self.address, *where, "--no-nanny", f"--nthreads={threads}"], **options
        )

    def client(self):
        return self.enter_context(Client(self.address, set_as_default=False))

    def use_tls(self):
        """Certificates for every process started from now on, in the variables that Dask reads."""
        keys = Security.temporary()
        (certificate := self.folder / "certificate.pem").write_text(keys.tls_ca_file)
        (key := self.folder / "key.pem").write_text(keys.tls_client_key)
        prefix = "DASK_DISTRIBUTED__COMM__"
        self.environment |= {f"{prefix}REQUIRE_ENCRYPTION": "True", f"{prefix}TLS__CA_FILE": str(certificate)}
        for role in ("SCHEDULER", "WORKER", "CLIENT"):
            self.environment |= {
                f"{prefix}TLS__{role}__CERT": str(certificate),
                f"{prefix}TLS__{role}__KEY": str(key),
            }

    def minio(self, host="127.0.0.1", inside=()):
        """Start a server with one empty bucket, and give the variables that lead a client to it."""
        if not shutil.which("minio"):
            pytest.skip("minio is not on PATH; conda-forge's minio-server provides it")
        (data := self.folder / "minio" / BUCKET).mkdir(parents=True)
        with socket.create_server(("127.0.0.1", 0)) as spare:
            address = f"{host}:{spare.getsockname()[1]}"
        user, password = CREDENTIALS.values()
        settings = {"MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": password, "HOME": str(self.folder)}
        settings |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
        process = self.start(["minio", "server", data.parent, "--address", address], settings, inside)
        wait_until(lambda: _running(process) and "API:" in process.log.read_text())
        return CREDENTIALS | {"AWS_ENDPOINT_URL": f"http://{address}", "AWS_REGION": "us-east-1"}


def address_of(worker):
    """Wait until a worker process has joined its scheduler."""
    wait_until(lambda: _running(worker) and "Registered to" in worker.log.read_text())
    return worker.log.read_text().partition("Start worker at:")[2].split()[0]


def _running(process):
    assert process.poll() is None, process.log.read_text()
    return True


def _address_in(file):
    with suppress(FileNotFoundError, ValueError):
        return json.loads(file.read_text())["address"]
