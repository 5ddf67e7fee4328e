"""`tidemill demo`."""

import subprocess
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest

from tests.flows.harness import alive, family, kill, listening, until
from tests.project import COMMAND
from tidemill.store import open_store
from tidemill.versions.ledger import Ledger


def watch(folder, stop_at=None):
    """The demo's exit status and its words, once all its processes have gone. They may listen only on loopback."""
    seen, hosts, log = set(), set(), folder / "demo.log"
    with log.open("w") as file:
        demo = subprocess.Popen([*COMMAND, "demo"], cwd=folder, stdout=file, stderr=file)
    try:
        while demo.poll() is None:
            with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
                seen.update(family(demo))
                hosts |= {each.ip for each in listening(seen)}
            if stop_at and stop_at in log.read_text():
                demo.terminate()
                demo.wait()
            time.sleep(0.5)
        # Python's own helpers, such as the fork server, notice their parent's end a moment later.
        until(lambda: not alive(seen))
    finally:
        kill(alive(seen))
        demo.wait()
    assert len(seen) >= 4, "the demo, a server and two workers"
    assert hosts == {"127.0.0.1"}
    assert "Traceback" not in log.read_text()
    return demo.returncode, log.read_text()


@pytest.mark.slow
def test_the_demo_makes_two_versions_even_after_an_interruption_and_leaves_no_process(tmp_path):
    assert watch(tmp_path, stop_at="Training")[0] == 130
    status, said = watch(tmp_path)
    assert status == 0, said

    folder = tmp_path / "tidemill-demo"
    versions = Ledger(open_store(str(folder / "regions.store"))).versions.values()
    assert [(each.parent, each.outcome, each.details["workers"]) for each in versions] == [
        (None, "promoted", 2),
        (1, "promoted", 2),
    ]
    assert said.count("Flow run: ") == 3
    assert said.endswith("tidemill up tidemill-demo/regions.toml\n")
    true = np.loadtxt(folder / "fresh.csv", delimiter=",")[:, 2:].argmax(axis=1)
    shares = np.loadtxt(folder / "predictions.csv", delimiter=",", skiprows=1, usecols=(-3, -2, -1))
    assert np.mean(shares.argmax(axis=1) == true) > 0.99
    for name in ("regions.svg", "report.html"):
        assert f"tidemill-demo/{name}" in said
        assert "Learned regions" in (folder / name).read_text()


def test_the_demo_refuses_a_folder_that_holds_other_files(tmp_path):
    (tmp_path / "regions.toml").write_text("mine")
    done = subprocess.run([*COMMAND, "demo", tmp_path], capture_output=True, text=True)
    assert done.returncode == 2
    assert "holds files that aren't the demo's" in done.stderr
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("regions.toml", "mine")]
