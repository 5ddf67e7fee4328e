"""A run on sixteen hosts, in which one inner node of the tree is killed and later another is cut off.

Run it in `hosts.NAMESPACES`, with a folder as its argument.
"""

import json
import signal
import sys
from dataclasses import asdict
from pathlib import Path

from tests.cluster.faults import Trap
from tests.cluster.hosts import Hosts
from tests.project import Listener, Project, blobs

# 120 steps, in four legs or more.
JOB = {"model.hidden": [40], "training.epochs": 8, "training.batch_size": 64, "training.shards": 16}
JOB |= {"cluster.kernels": "reference"}
VECTOR_BYTES = 4 * (3 * 40 + 41 * 3)
# What is done to the worker that has which shard, one after the other, from the second leg on.
FAULTS = [(signal.SIGKILL, 8), (["ip", "link", "set", "eth0", "down"], 4)]


def main(folder):
    alone, project = Project(folder / "alone"), Project(folder / "project")
    for each in (alone, project):
        each.deliver("a.csv", blobs(1000, 0))
    told = {"alone": alone.train(JOB | {"cluster.workers": 1}).weights_sha256}
    traps = []
    with Hosts(16, folder) as hosts:

        def after_leg(step, _):
            if len(traps) < len(FAULTS) and all(trap.fired for trap, _ in traps):
                counts = {each["host"]: hosts.received(number) for number, each in hosts.hosts.items()}
                told.setdefault("bytes", counts)
                told.setdefault("vector_bytes", step * VECTOR_BYTES)
                action, shard = FAULTS[len(traps)]
                traps.append((Trap(folder / f"trap{len(traps)}", action), counts))
                hosts.client.run(traps[-1][0].at_step, step + 5, shard)

        outcome = project.train(JOB | {"cluster.address": hosts.address}, progress=Listener(after_leg))
    told["faults"] = [
        {"computing": trap.computing, "links": len(counts[trap.fired["worker"].split(":")[1].strip("/")])}
        for trap, counts in traps
    ]
    print(json.dumps(asdict(outcome) | told))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
