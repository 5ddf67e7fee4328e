"""Tidemill's error on default settings over that of boosted trees, as Markdown tables. It needs the `quality` extra."""

import argparse
from pathlib import Path

from benchmarks.quality import sources, streams, tables

PARTS = ("tables", "classic", "workers", "streams", "deliveries")
# Too small for a second shard.
_UNSCALED = ("phoneme", "hpc_jobs", "sonar", "ecoli", "penguins", "heart", "wine")
_DELIVERED = (
    "magic_telescope", "cran_check_times", "nass_crashes", "online_shoppers", "phoneme", "doctor_visits", "hpc_jobs",
)  # fmt: skip


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.quality", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with tables/index.tsv and the other tables")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS, help="only these parts")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="only these tables or streams")
    parser.add_argument("--no-catboost", action="store_true", help="it takes most of the time")
    arguments = parser.parse_args()
    indexed, classic = sources.indexed(arguments.data / "tables"), sources.classic(arguments.data)

    def chosen(known: dict, usual=None) -> dict:
        return {name: known[name] for name in arguments.only or usual or known if name in known}

    if "tables" in arguments.parts:
        tables.compare("Tables", chosen(indexed), not arguments.no_catboost)
    if "classic" in arguments.parts:
        tables.compare("Classic tables", chosen(classic), not arguments.no_catboost, with_dense=True)
    if "workers" in arguments.parts:
        tables.scaling(
            chosen(indexed | classic, [name for name in indexed | classic if name not in _UNSCALED])
        )
    if "streams" in arguments.parts:
        streams.compare(arguments.data, chosen(streams.STREAMS, streams.IN_TIME_ORDER))
    if "deliveries" in arguments.parts:
        streams.compare_with_afresh(chosen(indexed | classic, _DELIVERED))


if __name__ == "__main__":
    main()
