"""What a killed run leaves behind is cleared by the next, and nothing else is."""

import os
import signal
import subprocess
import sys
from pathlib import Path

OWNER = """
import sys
from tidemill.cluster.scratch import scratch_folder
folder = scratch_folder()
print(folder, flush=True)
sys.stdin.read()
"""


def test_the_next_run_clears_a_killed_runs_folder_but_not_a_living_runs(tmp_path):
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

    (users := tmp_path / "tidemill-notes").mkdir()
    (living, used), (killed, left) = start(), start()
    with living, killed:
        os.killpg(killed.pid, signal.SIGKILL)
        killed.wait()
        assert left.exists()
        start()[0].communicate()
        assert set(tmp_path.iterdir()) == {users, used}
    assert list(tmp_path.iterdir()) == [users]
