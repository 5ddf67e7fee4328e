"""The time of a step over links of limited bandwidth, beside what the cost model in docs/scale.md predicts."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

from benchmarks.figures import print_table
from tests.cluster.hosts import Hosts, ip
from tests.project import Project, blobs
from tidemill.cluster.dask import process_group
from tidemill.pipeline.context import RunContext
from tidemill.pipeline.planning import plan_run
from tidemill.progress import Progress
from tidemill.training import trainer
from tidemill.training.plan import Leg
from tidemill.training.tree import Position

# Of a frame's 1,514 bytes, TCP's payload has 1,448.
PAYLOAD = 1448 / 1514


def star(shards: int, workers: int) -> list[Position]:
    """Every worker linked to the coordinator, with one shard each."""
    leaves = tuple(Position(rank, range(rank, rank + 1), 0) for rank in range(1, shards))
    return [Position(0, range(1), None, leaves), *leaves]


class Network:
    """Hosts whose links to the switch each carry `megabits` a second in either direction, and a job on them."""

    def __init__(self, hosts: Hosts, folder: Path, megabits: int, rows: int) -> None:
        self._hosts, self._project, self._megabits = hosts, Project(folder / "project"), megabits
        self._project.deliver("a.csv", blobs(rows, 0))
        self._project.ingest()
        for number in hosts.hosts:
            limit = f"root tbf rate {megabits}mbit burst 16k limit 4m"
            hosts.run(number, f"tc qdisc add dev eth0 {limit}")
            ip(f"qdisc add dev port{number} {limit}", program="tc")

    def step(self, settings: Mapping[str, object], steps: int) -> tuple[float, float]:
        """The seconds of a step, from legs of two lengths; and those in which a link carries the weights once."""
        config = self._project.config(
            {**settings, "training.epochs": 99, "cluster.address": self._hosts.address}
        )
        ledger = self._project.ledger()
        with RunContext(config, Progress()) as context:
            planned = plan_run(config, ledger, None, ledger.pending(), context.engine)
            state, seconds = planned.start, []
            with closing(context.executor.process_group(planned.plan)) as group:
                for length in (1, 1, 1 + steps):
                    result = group.run_leg(Leg(state.step, state.step + length), state)
                    state = result.state
                    seconds.append(result.seconds)
        return (seconds[2] - seconds[1]) / steps, 32e-6 * planned.plan.network.size / self._megabits / PAYLOAD


def against_the_star(folder: Path) -> None:
    """Each worker has a single row, so a step is all exchange."""

    def rows(network: Network) -> Iterator[Sequence[object]]:
        for workers in (2, 4, 8, 16):
            settings = {
                "model.hidden": [500, 500],
                "training.shards": workers,
                "training.batch_size": workers,
            }
            tree, vector = network.step(settings | {"training.optimiser": "sgd"}, 16 // workers + 1)
            with patch.object(process_group, "topology", star):
                former, _ = network.step(settings | {"training.optimiser": "sgd"}, 16 // workers + 1)
            times = 2 * math.log2(workers) * vector, tree, 2 * (workers - 1) * vector, former
            yield workers, *(f"{1e3 * each:,.0f}" for each in times), f"{former / tree:.2f}"

    header = "Workers", "Tree, predicted", "Measured", "Star, predicted", "Measured", "Star over tree"
    with Hosts(16, folder) as hosts:
        print_table(
            "Milliseconds an exchange of 1 MB at 100 Mbit/s", header, rows(Network(hosts, folder, 100, 200))
        )


def _allow_overlap(allowed: bool, usual: int = trainer.PIECE_FLOATS) -> None:
    trainer.PIECE_FLOATS = usual if allowed else 2**62


def overlap(folder: Path) -> None:
    """Two workers, so that each has a core."""
    settings = {"model.hidden": [500] * 9, "training.shards": 2, "training.optimiser": "sgd"}

    def rows(network: Network) -> Iterator[Sequence[object]]:
        for rows in (256, 1024):
            times = []
            for allowed in (False, True):
                hosts.client.run(_allow_overlap, allowed)
                seconds, vector = network.step(settings | {"training.batch_size": 2 * rows}, 30)
                times.append(seconds)
            yield rows, *(f"{1e3 * each:,.0f}" for each in (vector, *times))

    header = "Rows of a worker", "The weights over a link", "A step without overlap", "With it"
    with Hosts(2, folder) as hosts:
        print_table("Milliseconds, for 8 MB at 1 Gbit/s", header, rows(Network(hosts, folder, 1000, 3000)))
