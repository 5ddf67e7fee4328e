"""A script without a `__main__` guard trains on threads and on Dask alike, and is left as it was."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.project import ROOT

pytestmark = pytest.mark.slow

START = f"""
import sys
sys.path.append({str(ROOT)!r})
import tidemill
from tests.interface.frames import customers
print("started", flush=True)
job = dict(data=customers(900, 0), hidden=[16], shards=2, workers=2, device="cpu")
"""
UNTOUCHED = """
import gc, logging, multiprocessing, os, random, signal, threading, warnings
import dask, numpy, threadpoolctl

def state():
    return dict(
        logging=(logging.root.level, logging.root.handlers[:], logging.getLogger("distributed").handlers[:]),
        warnings=warnings.filters[:],
        signals=([signal.getsignal(each) for each in (2, 13, 15)], signal.pthread_sigmask(signal.SIG_BLOCK, [])),
        environment=dict(os.environ),
        blas=threadpoolctl.threadpool_info()[0],
        dask=repr(dask.config.config),
        random=(random.getstate(), numpy.random.get_state()[1].tolist(), numpy.geterr()),
        process=(sys.path[:], os.getcwd(), sys.stderr, gc.get_freeze_count(), sys.getswitchinterval()),
        start_method=multiprocessing.get_start_method(allow_none=True),
    )

threadpoolctl.threadpool_limits(3)
before, job["test"] = state(), customers(50, 1)
runs = [tidemill.train(**job, epochs=3, store=each, executor=each) for each in ("threads", "dask")]
changed = {key: (before[key], value) for key, value in state().items() if value != before[key]}
assert not changed, changed
assert runs[0].weights_sha256 == runs[1].weights_sha256 and runs[1].workers == 2
assert runs[0].metrics == runs[1].metrics and runs[1].metrics["test"]["rows"] == 50
assert not any(name.startswith("thread") for name in runs[1].rows_read)
"""
INTERRUPTED = """
try:
    tidemill.train(**job, epochs=10**6, store="job.store", executor=sys.argv[1])
except KeyboardInterrupt:
    status = tidemill.status("job.store")
    print(status["running"], status["interrupted"], status["pending"][0]["rows"])
"""


def start(folder, body, *words):
    (folder / "script.py").write_text(START + body)
    (folder / "tmp").mkdir()
    return subprocess.Popen(
        [sys.executable, "script.py", *words],
        cwd=folder,
        env={**os.environ, "TMPDIR": str(folder / "tmp")},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
    )


def once_training(script, folder):
    """The processes that it has started."""
    while not list(folder.glob("job.store/checkpoints/*/*/*/zarr.json")):
        assert script.poll() is None, script.stderr.read()
        time.sleep(0.1)
    return psutil.Process(script.pid).children(recursive=True)


def test_threads_and_dask_give_the_same_weights_and_change_nothing_in_the_script(tmp_path):
    script = start(tmp_path, UNTOUCHED)
    out, err = script.communicate()
    assert (script.returncode, out) == (0, "started\n"), err
    assert err.count("Version 1 is live") == 2
    assert not list((tmp_path / "tmp").iterdir())
    assert [each.name for each in (tmp_path / "dask/drafts").iterdir()] == ["room-for-prune"]


@pytest.mark.parametrize("executor", ["threads", "dask"])
def test_ctrl_c_reaches_the_script_and_leaves_a_run_to_resume(tmp_path, executor):
    script = start(tmp_path, INTERRUPTED, executor)
    children = once_training(script, tmp_path)
    os.killpg(script.pid, signal.SIGINT)
    out, err = script.communicate()
    assert out == "started\n0 True 900\n", err
    assert "Traceback" not in err
    assert not list((tmp_path / "tmp").iterdir()) + list((tmp_path / "job.store/drafts").iterdir())
    _, alive = psutil.wait_procs(children, 10)
    assert not [each for each in alive if each.status() != psutil.STATUS_ZOMBIE]
