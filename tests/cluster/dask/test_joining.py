"""Runs on a cluster that was started with `dask scheduler` and `dask worker`."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cluster.faults import JOB, MIDDLE, ROWS, Trap, wait_until
from tests.cluster.fleet import address_of
from tests.cluster.hosts import NAMESPACES
from tests.project import COMMAND, ROOT, Listener, Project, blobs, unshared
from tidemill.cluster.dask import worker
from tidemill.cluster.transport import sockets
from tidemill.errors import InputError, PassingError, TidemillError


@pytest.fixture
def guest(tmp_path):
    project = Project(tmp_path / "guest")
    project.deliver("a.csv", blobs(ROWS, 0))
    return project


def on(fleet, **more):
    return JOB | {"cluster.address": fleet.address} | more


def hiding(folder):
    """A command's prefix that makes a folder look empty to it."""
    return [*unshared("mount"), "sh", "-c", 'mount -t tmpfs tmpfs "$0" && exec "$@"', folder]


def test_a_run_on_a_given_cluster_has_the_weights_of_an_embedded_one(fleet, guest, undisturbed):
    fleet.scheduler()
    workers = list(map(address_of, [fleet.worker(), fleet.worker(threads=2)]))
    outcome = guest.train(on(fleet))
    assert (outcome.weights_sha256, sorted(outcome.rows_read)) == (undisturbed, sorted(workers))
    assert "--nworkers -1 --nthreads 1" in guest.said


def test_an_address_that_is_none_is_bad_input(guest):
    with pytest.raises(InputError, match=r"cluster\.address.*tcp://host:8786"):
        guest.train(JOB | {"cluster.address": "ftp://127.0.0.1:1"})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flaw", "words"),
    [
        ("build", "has Tidemill .* Install the same"),
        ("store", "doesn't see the store"),
        ("files", "sees no file"),
    ],
)
def test_a_worker_that_fails_its_preflight_is_named_before_any_work(fleet, guest, tmp_path, flaw, words):
    if flaw == "build":
        shutil.copytree(ROOT / "src/tidemill", other := tmp_path / "other" / "tidemill")
        (other / "patch.py").write_text("CHANGED = True\n")
        options = {"environment": {"PYTHONPATH": str(other.parent)}}
    else:
        Path(guest.store.location).mkdir()
        options = {"inside": hiding(guest.incoming if flaw == "files" else guest.store.location)}
    fleet.scheduler()
    _, flawed = map(address_of, [fleet.worker(), fleet.worker(**options)])
    with pytest.raises(TidemillError, match=f"Worker {flawed} {words}"):
        guest.train(on(fleet))
    assert not guest.store.list("segments")


def call_a_closed_port(port):
    sockets._CALLING_SECONDS = 0
    worker.connect = lambda address, *rest: sockets.connect((address[0], port), *rest)


@pytest.mark.slow
def test_a_worker_that_cant_reach_its_parent_is_named(fleet, guest):
    fleet.scheduler()
    workers = "|".join(map(address_of, [fleet.worker(), fleet.worker()]))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        fleet.client().run(call_a_closed_port, closed.getsockname()[1])
        with pytest.raises(TidemillError, match=f"Worker ({workers}) can't reach worker ({workers})"):
            guest.train(on(fleet))


@pytest.mark.slow
def test_a_lost_scheduler_fails_the_run_and_a_new_one_finishes_it(fleet, guest, undisturbed):
    scheduler = fleet.scheduler()
    address_of(fleet.worker())
    with pytest.raises(PassingError, match="Lost the Dask scheduler"):
        guest.train(on(fleet), progress=Listener(lambda *_: scheduler.kill()))
    fleet.scheduler()
    fleet.worker()
    assert guest.train(on(fleet)).weights_sha256 == undisturbed


@pytest.mark.slow
def test_a_driver_killed_in_mid_leg_leaves_no_task_and_no_thread_taken(fleet, guest, undisturbed, tmp_path):
    fleet.scheduler()
    list(map(address_of, [fleet.worker(), fleet.worker()]))
    client, trap = fleet.client(), Trap(tmp_path / "trap", signal.SIGSTOP)
    client.run(trap.at_step, MIDDLE, 5)
    words = [f"--set={key}={value}".replace("':", "'=") for key, value in on(fleet).items()]
    driver = fleet.start([*COMMAND, "train", guest.config_path, *words])
    wait_until(lambda: trap.fired)
    driver.kill()
    # The coordinator gives up its thread although its follower is still frozen.
    (coordinator,) = client.nthreads().keys() - {trap.fired["worker"]}
    assert client.submit(int, workers=coordinator).result(120) == 0
    os.kill(trap.fired["process"], signal.SIGCONT)
    wait_until(lambda: not client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)))
    outcome = guest.train(on(fleet))
    assert (outcome.weights_sha256, outcome.workers) == (undisturbed, 2)


@pytest.mark.slow
def test_hosts_that_share_only_minio_train_over_tls_and_survive_a_link_going_down(tmp_path, undisturbed):
    if not shutil.which("minio") or not shutil.which("ip"):
        pytest.skip("this needs minio and iproute2's ip on PATH")
    command = [*unshared("net", "mount"), sys.executable, "-m", "tests.cluster.network", tmp_path]
    told = json.loads(subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout)
    start, stop = told["trap"]["leg"]
    assert 0 < start <= told["trap"]["step"] < stop < told["steps"]
    assert (told["computing"], told["links"]) == (3, ["SSLSocket"] * 4)
    assert (told["weights_sha256"], told["recoveries"]) == (undisturbed, 1)


@pytest.mark.slow
def test_sixteen_hosts_have_few_links_each_and_survive_the_loss_of_inner_nodes(tmp_path):
    if not all(map(shutil.which, ("ip", "ss"))):
        pytest.skip("this needs iproute2 on PATH")
    command = [*unshared(*NAMESPACES), sys.executable, "-m", "tests.cluster.sixteen", tmp_path]
    told = json.loads(subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout)
    assert (told["weights_sha256"], told["workers"], told["recoveries"]) == (told["alone"], 16, 2)
    assert [(fault["computing"], fault["links"]) for fault in told["faults"]] == [(16, 4), (15, 3)]
    links = sorted(map(len, told["bytes"].values()))
    assert links == [1] * 8 + [2] * 4 + [3] * 2 + [4] * 2
    # A link carries one vector each way in a step, however many workers are below it.
    for peers in told["bytes"].values():
        assert all(1 < count / told["vector_bytes"] < 1.1 for count in peers.values())
