"""Writes the rows that regions.cfg and modules.toml learn from, and fresh ones to score them on."""

from pathlib import Path

from tidemill_flows.regions import write_regions

folder = Path(__file__).parent
write_regions(folder / "regions.txt", rows=10_000, seed=1)
write_regions(folder / "regions-fresh.txt", rows=2_000, seed=2)
