"""Repeated measurements, and the Markdown tables that show them."""

import statistics
from collections.abc import Iterable, Sequence


def with_spread(values: Sequence[float], form: str = ",.0f") -> str:
    """The median, and half the range as a share of it."""
    median = statistics.median(values)
    spread = f" ± {(max(values) - min(values)) / 2 / median:.0%}" if len(values) > 1 else ""
    return f"{median:{form}}{spread}"


def against(figure: float, aim: float | None, *, at_most: bool = False) -> str:
    """A ratio, with the one that is aimed at if there is any."""
    if aim is None:
        return f"{figure:.2f}"
    missed = figure > aim if at_most else figure < aim
    return f"{figure:.2f} (aim {aim:g}{', missed' * missed})"


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Each row is printed as soon as it is known."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
