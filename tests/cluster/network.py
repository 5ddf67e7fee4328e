"""A run across five hosts, each a network namespace, in which one worker's link goes down.

Run it in new user, network and mount namespaces, with a folder as its argument. This process is the driver, and
has routes to the scheduler and to MinIO alone.
"""

import json
import os
import sys
from dataclasses import asdict
from pathlib import Path

import dask

from tests.cluster.faults import JOB, MIDDLE, ROWS, Trap
from tests.cluster.fleet import BUCKET, Fleet, address_of
from tests.cluster.hosts import host, make_switch
from tests.project import Listener, Project, blobs, csv
from tidemill.cluster.dask import holdings
from tidemill.store import open_store


def link_kinds():
    (member,) = holdings._held.values()
    links = filter(None, [member.trainer.rank._parent, *member.trainer.rank._children])
    return [type(getattr(link, "connection", link)).__name__ for link in links]


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    make_switch()
    with Fleet(folder / "fleet") as fleet:
        fleet.use_tls()
        fleet.environment |= fleet.minio(**host(1, routed=True))
        fleet.scheduler(protocol="tls", **host(2, routed=True))
        hosts = [host(number) for number in (3, 4, 5)]
        # Process numbers of their own too, or the workers would find each other's shared memory.
        alone = ["unshare", "--pid", "--kill-child", "--mount-proc"]
        workers = [fleet.worker(each["host"], inside=[*each["inside"], *alone]) for each in hosts]
        list(map(address_of, workers))
        os.environ |= fleet.environment
        dask.config.refresh()

        trap, client = Trap(folder / "trap", ["ip", "link", "set", "eth0", "down"]), fleet.client()
        client.run(trap.at_step, MIDDLE, 5)
        open_store(f"s3://{BUCKET}/incoming").put("a.csv", csv(blobs(ROWS, 0)).encode())
        places = {"store": f"s3://{BUCKET}/store", "data.train": f"s3://{BUCKET}/incoming/"}
        links = []

        def note_links(step, _):
            if not links:
                links.extend(kind for kinds in client.run(link_kinds).values() for kind in kinds)

        project = Project(folder / "project")
        outcome = project.train(
            JOB | places | {"cluster.address": fleet.address}, progress=Listener(note_links)
        )
        print(
            json.dumps({**asdict(outcome), "links": links, "trap": trap.fired, "computing": trap.computing})
        )
