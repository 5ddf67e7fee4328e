"""The process of `peers.started`: for each line that it reads, it trains once and prints the result as JSON."""

import json
import pkgutil
import sys
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict

import numpy as np

from benchmarks.peers import Job, Result
from benchmarks.workloads import WORKLOADS


def results() -> Iterator[Result]:
    trainer, workload, path, epochs, *cores = sys.argv[1:]
    with np.load(path) as data:
        x, y = data["x"].astype(np.float32), data["y"].astype(np.int32)
    job = Job(WORKLOADS[workload], x.reshape(len(x), -1), y, int(epochs), [int(core) for core in cores])
    yield from pkgutil.resolve_name(trainer)(job)


if __name__ == "__main__":
    with closing(results()) as runs:
        for _, result in zip(sys.stdin, runs, strict=False):
            print(json.dumps(asdict(result)), flush=True)
