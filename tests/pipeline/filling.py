"""Runs on a full disk that is freed a little after each. It mounts that disk, so it needs a mount namespace."""

import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import tidemill
from tidemill.cluster.dask.embedded import EmbeddedCluster
from tidemill.config.cluster import ClusterConfig
from tidemill.errors import PassingError
from tidemill.pipeline import runs
from tidemill.progress import Progress
from tidemill.training import checkpoints

if __name__ == "__main__":
    first_version, config = pickle.load(sys.stdin.buffer)
    checkpoints._SHORTEST_INTERVAL, checkpoints._MOST_TIME_SPENT = 0, float("inf")
    (disk := Path(config.store)).mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", disk], check=True)
    shutil.copytree(first_version, disk, dirs_exist_ok=True)
    (ballast := disk / "ballast").write_bytes(bytes(shutil.disk_usage(disk).free))
    failures, outcome = [], None
    with EmbeddedCluster(ClusterConfig(workers=1, device="cpu")) as cluster:
        while outcome is None:
            try:
                outcome = runs.train(config, Progress(), False, cluster.access)
            except PassingError as error:
                failures.append(str(error))
                tidemill.load(disk).predict([[0, 0]])
                os.truncate(ballast, ballast.stat().st_size - 6 * 4096)
    print(json.dumps([failures, outcome.weights_sha256]))
