"""What a killed run leaves behind is cleared by the next, and nothing else is."""

import os
import signal
import subprocess
import sys
from pathlib import Path

OWNER = """
import multiprocessing, sys
from tidemill.cluster.scratch import scratch_folder
folder = scratch_folder()
queue = multiprocessing.get_context("spawn").Queue()
print(folder, flush=True)
sys.stdin.read()
"""


def test_the_next_run_clears_a_killed_runs_folder_and_semaphores_but_not_a_living_runs(tmp_path):
    def start():
        process = subprocess.Popen(
            [sys.executable, "-c", OWNER],
            env={**os.environ, "TMPDIR": str(tmp_path)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        return process, Path(process.stdout.readline().strip())

    def semaphores(folder):
        return list(Path("/dev/shm").glob(f"sem.{folder.name}-*"))

    (users := tmp_path / "tidemill-notes").mkdir()
    (living, used), (killed, left) = start(), start()
    with living, killed:
        os.killpg(killed.pid, signal.SIGKILL)
        killed.wait()
        assert left.exists()
        assert semaphores(left) or sys.platform != "linux"
        start()[0].communicate()
        assert set(tmp_path.iterdir()) == {users, used}
        assert not semaphores(left)
        assert semaphores(used) or sys.platform != "linux"
    assert list(tmp_path.iterdir()) == [users]
