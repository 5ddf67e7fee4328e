"""Tidemill's error on default settings over that of boosted trees, as Markdown tables. It needs the `quality` extra."""

import argparse
from pathlib import Path

from benchmarks.quality import streams, tables


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.quality", description=__doc__)
    parser.add_argument(
        "data", type=Path, help="the folder with tables/index.tsv and the files of the streams"
    )
    parser.add_argument("--tables", nargs="*", metavar="NAME", help="only tables: these, or all")
    parser.add_argument("--streams", nargs="*", metavar="NAME", help="only streams: these, or all")
    parser.add_argument("--no-catboost", action="store_true", help="it takes most of the time")
    arguments = parser.parse_args()
    if arguments.tables is not None or arguments.streams is None:
        tables.compare(arguments.data / "tables", arguments.tables or (), not arguments.no_catboost)
    if arguments.streams is not None or arguments.tables is None:
        streams.compare(arguments.data, arguments.streams or ())


if __name__ == "__main__":
    main()
