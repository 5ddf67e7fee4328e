"""Workers on hosts that are network namespaces. It needs Linux's user namespaces, and iproute2."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.tree import exchange, soak
from tests.cluster.hosts import NAMESPACES


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.tree", description=__doc__)
    parser.add_argument("part", choices=["exchange", "overlap", "soak"])
    parser.add_argument("--faults", type=int, default=200, help="of the soak")
    parser.add_argument("--seed", type=int, default=0, help="of the soak")
    arguments = parser.parse_args()
    if os.getpid() != 1:
        apart = ["unshare", "--map-root-user", *(f"--{each}" for each in NAMESPACES)]
        os.execvp("unshare", [*apart, sys.executable, "-m", "benchmarks.tree", *sys.argv[1:]])
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        match arguments.part:
            case "exchange":
                exchange.against_the_star(Path(folder))
            case "overlap":
                exchange.overlap(Path(folder))
            case "soak":
                soak.report(Path(folder), arguments.faults, arguments.seed)


if __name__ == "__main__":
    main()
