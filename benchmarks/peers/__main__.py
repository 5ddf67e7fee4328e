"""The process that `peers.run` starts: it trains once and prints the result as JSON."""

import json
import pkgutil
import sys
from dataclasses import asdict

import numpy as np

from benchmarks.peers import Job
from benchmarks.workloads import WORKLOADS

if __name__ == "__main__":
    trainer, workload, path, epochs, *cores = sys.argv[1:]
    with np.load(path) as data:
        x, y = data["x"].astype(np.float32), data["y"].astype(np.int32)
    job = Job(WORKLOADS[workload], x.reshape(len(x), -1), y, int(epochs), [int(core) for core in cores])
    print(json.dumps(asdict(pkgutil.resolve_name(trainer)(job))))
