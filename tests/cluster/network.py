"""A run across five hosts, each a network namespace, in which one worker's link goes down.

Run it in new user, network and mount namespaces, with a folder as its argument. This process is the driver, and
has routes to the scheduler and to MinIO alone.
"""

import json
import os
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import dask

from tests.cluster.faults import JOB, MIDDLE, ROWS, Trap
from tests.cluster.fleet import BUCKET, Fleet, address_of
from tests.project import Listener, Project, blobs, csv
from tidemill.cluster.dask import holdings
from tidemill.store import open_store


def ip(words, inside=()):
    subprocess.run([*inside, "ip", *words.split()], check=True)


def host(number, routed=False):
    """Its address, and the prefix of a command that runs there."""
    address, inside = f"10.77.0.{number}", ["ip", "netns", "exec", f"host{number}"]
    ip(f"netns add host{number}")
    ip(f"link add port{number} master switch up type veth peer name eth0 netns host{number}")
    for words in (f"address add {address}/24 dev eth0", "link set eth0 up", "link set lo up"):
        ip(words, inside)
    if routed:
        ip(f"route add {address} dev switch")
    return {"host": address, "inside": inside}


def link_kinds():
    (member,) = holdings._held.values()
    links = filter(None, [member.trainer.rank._parent, *member.trainer.rank._children])
    return [type(getattr(link, "connection", link)).__name__ for link in links]


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/run"], check=True)
    for words in (
        "link add switch up type bridge",
        "address add 10.77.0.254/32 dev switch",
        "link set lo up",
    ):
        ip(words)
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
