"""Tidemill's speed on this machine, as Markdown tables. It needs two idle cores, Linux and the peers."""

import argparse
import re
from importlib.metadata import version
from pathlib import Path

import tidemill_kernels
from benchmarks import (
    deliveries,
    embeddings,
    endurance,
    faults,
    footprint,
    functions,
    large_file,
    peers,
    scale,
    startup,
    throughput,
)
from benchmarks.project import TWO_CORES
from benchmarks.workloads import WORKLOADS

# Each part's usual workloads.
PARTS = {
    "throughput": "ABCDEF",
    "any-net": "GHIJKLM",
    "long-run": "ABCD",
    "streaming": "ACD",
    "start-up": "",
    "compilation": "BCDIJKL",
    "functions": "",
    "deliveries": "",
    "recovery": "",
    "memory": "",
    "footprint": "",
    "embeddings": "",
    "costs": "BCD",
    "large-file": "",
}
LIBRARIES = {"torch": "PyTorch", "jax": "JAX", "scikit-learn": "scikit-learn"}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; all if none is given")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS)
    parser.add_argument("--peers", nargs="+", choices=peers.TRAINERS, default=list(peers.TRAINERS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=4, help="the length of each of our timed runs")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - PARTS.keys():
        parser.error(f"there is no part {min(unknown)!r}; choose from {', '.join(PARTS)}")
    if len(TWO_CORES) < 2:
        parser.error("this process may use only one core, and the benchmarks need two")

    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(f"{processor[1] if processor else 'This machine'}: {tidemill_kernels.load().description}.")
    for part in arguments.parts or PARTS:
        workloads = [WORKLOADS[name] for name in arguments.workloads or PARTS[part]]
        match part:
            case "throughput":
                print(", ".join(f"{title} {version(name)}" for name, title in LIBRARIES.items()))
                throughput.report(workloads, arguments.peers, arguments.repeats, arguments.seconds)
            case "any-net":
                throughput.any_net(workloads, arguments.peers, arguments.repeats, arguments.seconds)
            case "long-run":
                endurance.long_runs(workloads)
            case "streaming":
                endurance.streaming(workloads, arguments.repeats, arguments.seconds)
            case "start-up":
                startup.commands(3 * arguments.repeats)
                startup.first_trainings(arguments.repeats)
            case "compilation":
                functions.compilation(workloads)
            case "functions":
                functions.steps()
            case "deliveries":
                deliveries.year()
            case "recovery":
                faults.recovery()
            case "memory":
                faults.memory()
            case "footprint":
                footprint.report()
            case "embeddings":
                embeddings.report()
            case "costs":
                scale.costs(workloads)
            case "large-file":
                large_file.report()


if __name__ == "__main__":
    main()
