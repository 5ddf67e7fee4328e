"""Real `tidemill train` runs with the default shards against the peers, in turn and on the same cores.

A first, short run takes the peers' steps, so its loss can be compared with theirs. The figures come from longer
runs, and the wall-clock difference between those and a short one checks what they report of themselves.
"""

import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from statistics import median

from benchmarks import peers
from benchmarks.figures import against, print_table, with_spread
from benchmarks.project import TWO_CORES, Project, project_for
from benchmarks.step import sgemm_flops
from benchmarks.workloads import Workload

LOCAL_STEPS = 32
# A peer that is this much slower than the best on its cores is not run again.
OUTCLASSED = 1.3
ALONE, TOGETHER = "Tidemill, one worker", "Tidemill, two workers"
DDP = "PyTorch DDP"

OVER_PEER = {"A": 1.5, "B": 3, "C": 1.6, "D": 1.1}
OVER_EAGER = {"G": 1.6, "H": 1.6, "I": 1.4, "J": 1.4, "K": 1.1, "L": 1.6, "M": 1.6}
OVER_DDP = {"B": 10, "C": 2.5, "D": 2}
OVER_ONE_WORKER = {"B": 1.4, "C": 1.7, "D": 1.7}


@dataclass
class Timings:
    """One trainer's rates in samples a second: as it reports them, and for ours also by the wall clock."""

    name: str
    cores: int
    loss: float = math.nan
    note: str = ""
    rates: list[float] = field(default_factory=list)
    clocked: list[float] = field(default_factory=list)

    @property
    def rate(self) -> float:
        return median(self.rates)


@dataclass(frozen=True)
class Race:
    workload: Workload
    ours: dict[str, Timings]
    theirs: list[Timings]

    def fastest_peer(self, most_cores: int) -> Timings:
        return max((each for each in self.theirs if each.cores <= most_cores), key=lambda each: each.rate)


def _our_runs(project: Project, timings: Timings, settings: dict, seconds: float) -> Iterator[None]:
    cores, epochs = TWO_CORES[-timings.cores :], project.workload.epochs
    short = project.train(cores, settings | {"training.epochs": epochs})
    if short.outcome["workers"] != len(cores):
        raise SystemExit(f"{timings.name}: {short.outcome['workers']} of {len(cores)} workers computed.")
    timings.loss, rate = project.loss(short), short.rate
    if timings.name == ALONE:
        # Once more, since the first may have had to compile.
        short = project.train(cores, settings | {"training.epochs": epochs})
    while True:
        more = math.ceil(seconds * rate / project.rows)
        long = project.train(cores, settings | {"training.epochs": epochs + more})
        timings.rates.append(rate := long.rate)
        timings.clocked.append((long.samples - short.samples) / (long.seconds - short.seconds))
        timings.note = timings.note or f"shards: {long.outcome['shards']}"
        yield


def _their_runs(project: Project, timings: Timings) -> Iterator[None]:
    workload = project.workload
    with peers.started(
        timings.name, workload, project.data, workload.epochs, TWO_CORES[-timings.cores :]
    ) as train:
        while True:
            result = train()
            timings.rates.append(result.samples_per_second)
            timings.loss = result.loss
            yield


def race(
    workload: Workload, rivals: Sequence[str], repeats: int, seconds: float, most_cores: int = 2
) -> Race:
    """`seconds` is the length of our long runs."""
    counts = range(1, most_cores + 1)
    ours = {name: Timings(name, cores) for name, cores in zip((ALONE, TOGETHER), counts, strict=False)}
    settings = {ALONE: {}, TOGETHER: {}}
    if TOGETHER in ours and workload.default_shards() == 1:
        ours[TOGETHER].note = f"{LOCAL_STEPS} local steps"
        settings[TOGETHER] = {"training.shards": 2, "training.local_steps": LOCAL_STEPS}
    theirs = [
        Timings(name, cores)
        for cores in counts
        for name in peers.peers_for(workload, cores)
        if name in rivals
    ]
    result = Race(workload, ours, theirs)

    with project_for(workload) as project, ExitStack() as stack:
        runs = [(each, _our_runs(project, each, settings[name], seconds)) for name, each in ours.items()]
        runs += [(each, _their_runs(project, each)) for each in theirs]
        for _, run in runs:
            stack.callback(run.close)
        for turn in range(repeats):
            for timings, run in runs:
                is_rival = turn and timings in theirs and timings.name != DDP
                if not is_rival or timings.rate * OUTCLASSED > result.fastest_peer(timings.cores).rate:
                    next(run)
                    print(
                        f"{workload.name}: {timings.name} on {timings.cores}: {timings.rates[-1]:,.0f}",
                        file=sys.stderr,
                    )
    return result


def _details(race: Race) -> Iterator[Sequence[object]]:
    for timings in (*race.ours.values(), *race.theirs):
        name = f"{timings.name} ({timings.note})" if timings.note else timings.name
        step = f"{1e6 * race.workload.batch_size / timings.rate:,.0f}"
        clocked = f"{median(timings.clocked) / timings.rate:.0%}" if timings.clocked else ""
        yield name, timings.cores, with_spread(timings.rates), step, clocked, f"{timings.loss:.3f}"


def _ratios(race: Race, sgemm: float) -> Sequence[object]:
    name, alone, together = race.workload.name, race.ours[ALONE].rate, race.ours[TOGETHER].rate
    ddp = [each.rate for each in race.theirs if each.name == DDP]
    local, flops = (
        " with local steps" * (race.workload.default_shards() == 1),
        alone * race.workload.flops_per_row,
    )
    return (
        name,
        against(alone / race.fastest_peer(1).rate, OVER_PEER.get(name)),
        against(together / ddp[0], OVER_DDP.get(name)) + local if ddp else "",
        against(together / alone, OVER_ONE_WORKER.get(name)) + local,
        against(together / race.fastest_peer(2).rate, None) + local,
        f"{flops / 1e9:.0f}, {flops / sgemm:.0%}",
    )


def _races(workloads: Sequence[Workload], *arguments: object) -> Iterator[Race]:
    for workload in workloads:
        result = race(workload, *arguments)
        header = ("Trainer", "Cores", "Samples a second", "µs a step", "By the wall clock", "Loss")
        print_table(f"Workload {workload.name}", header, _details(result))
        yield result


def any_net(workloads: Sequence[Workload], rivals: Sequence[str], repeats: int, seconds: float) -> None:
    """One worker against each peer on one core."""
    races, sgemm = list(_races(workloads, rivals, repeats, seconds, 1)), sgemm_flops()
    names = list(dict.fromkeys(peer.name for each in races for peer in each.theirs))

    def row(race: Race) -> Sequence[object]:
        rate, aims = race.ours[ALONE].rate, {"PyTorch": OVER_EAGER.get(race.workload.name)}
        ratios = {peer.name: against(rate / peer.rate, aims.get(peer.name, 1)) for peer in race.theirs}
        flops = rate * race.workload.flops_per_row
        return (
            race.workload.name,
            *(ratios.get(name, "") for name in names),
            f"{flops / 1e9:.0f}, {flops / sgemm:.0%}",
        )

    share = f"GFLOP/s, and share of sgemm's {sgemm / 1e9:.0f}"
    print_table("One worker over each peer", ("Workload", *names, share), map(row, races))


def report(workloads: Sequence[Workload], rivals: Sequence[str], repeats: int, seconds: float) -> None:
    races = list(_races(workloads, rivals, repeats, seconds))
    sgemm = sgemm_flops()
    header = (
        "Workload",
        "One worker over the fastest peer on one core",
        "Two workers over PyTorch DDP",
        "Two workers over one",
        "Two workers over the fastest peer on two cores",
        f"One worker's GFLOP/s, and share of sgemm's {sgemm / 1e9:.0f}",
    )
    print_table("Throughput", header, (_ratios(each, sgemm) for each in races))
