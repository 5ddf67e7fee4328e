"""How often a spoilt delivery harms the live model, and how often a real one is rejected, as Markdown tables."""

import argparse
import sys
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import numpy as np

from benchmarks.figures import print_table
from benchmarks.gate.replay import HARM, Replay, Spoilt, replay
from benchmarks.gate.streams import STREAMS


def main(words: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gate", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with the files that streams.py names")
    parser.add_argument("--streams", nargs="+", choices=STREAMS, default=list(STREAMS), metavar="NAME")
    parser.add_argument("--seeds", type=int, default=3, help="each spoils another delivery, in its own way")
    parser.add_argument("--seed", type=int, default=0, help="of the training")
    arguments = parser.parse_args(words)
    replays = {}
    for name in arguments.streams:
        deliveries = STREAMS[name].cut(arguments.data)
        # The first has no live version to be checked by, and the last no later rows.
        parts = np.array_split(np.arange(1, len(deliveries) - 1), min(arguments.seeds, len(deliveries) - 2))
        spoilt_at = {
            int(np.random.default_rng([arguments.seed, seed]).choice(part)): seed
            for seed, part in enumerate(parts)
        }
        replays[name] = replay(STREAMS[name], deliveries, arguments.seed, spoilt_at)
        _tell(name, replays[name])
    _report(replays)


def _tell(name: str, done: Replay) -> None:
    for number, reason in enumerate(done.rejections):
        if reason:
            print(f"{name}, delivery {number}: rejected, as {reason}", file=sys.stderr)
    for each in done.spoilt:
        if each.error > HARM:
            print(
                f"{name}, delivery {each.delivery}: {each.spoiling}, error {each.error:.2f}", file=sys.stderr
            )
    print(f"{name}: {(*_real([done]), *_spoilt(done.spoilt))}", file=sys.stderr)


def _report(replays: dict[str, Replay]) -> None:
    spoilt = [each for done in replays.values() for each in done.spoilt]
    columns = ("Spoilt", "Stopped", "Did harm", "Worst error")
    print_table(
        "By stream",
        ("Stream", "Real deliveries", "Rejected", "Most in a row", *columns),
        [
            *((name, *_real([done]), *_spoilt(done.spoilt)) for name, done in replays.items()),
            ("All", *_real([*replays.values()]), *_spoilt(spoilt)),
        ],
    )
    names = dict.fromkeys(each.spoiling for each in spoilt)
    print_table(
        "By spoiling",
        ("Spoiling", *columns),
        ((name, *_spoilt([each for each in spoilt if each.spoiling == name])) for name in names),
    )


def _real(replays: list[Replay]) -> tuple[int, int, int]:
    runs = [len([*run]) for done in replays for rejected, run in groupby(done.rejections, bool) if rejected]
    return sum(len(done.rejections) for done in replays), sum(runs), max(runs, default=0)


def _spoilt(spoilt: list[Spoilt]) -> tuple[int, int, int, str]:
    stopped, harmed = sum(each.is_stopped for each in spoilt), sum(each.error > HARM for each in spoilt)
    return len(spoilt), stopped, harmed, f"{max((each.error for each in spoilt), default=1):.2f}"


if __name__ == "__main__":
    main()
