"""Results in words, as the terminal and the Prefect UI both give them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tidemill.pipeline.runs import Outcome

_WORST_CLASSES = 5


def score(metrics: dict[str, Any]) -> str:
    """Such as "accuracy 0.953"."""
    return next((f"{name} {metrics[name]:.3f}" for name in ("accuracy", "r2") if name in metrics), "no score")


def scores(metrics: dict[str, Any]) -> str:
    """The score with what it takes to judge it."""
    if "error" in metrics:
        return f"not scored. {metrics['error'].rstrip('.')}"
    if not metrics["rows"]:
        return "not scored, for want of rows with a target"
    text = f"{score(metrics)} on {metrics['rows']:,} rows (a constant answer gets {metrics['baseline']:.3f})"
    for key, name in (("auc", "AUC"), ("rmse", "RMSE"), ("loss", "loss")):
        if metrics.get(key) is not None:
            text += f", {name} {metrics[key]:.4g}"
    if unknown := metrics.get("unknown_class_rows"):
        text += f"; {unknown:,} rows are of classes that this version lacks"
    return text


def recalls(metrics: dict[str, Any]) -> list[str]:
    """A line on the classes that are found least often, or none for a regression."""
    ranked = sorted(metrics.get("recall", {}).items(), key=lambda pair: pair[1])
    listed = ", ".join(f"{name} {recall:.3f}" for name, recall in ranked[:_WORST_CLASSES])
    return [f"{'Lowest recall' if len(ranked) > _WORST_CLASSES else 'Recall'}: {listed}."] if ranked else []


def outcome_lines(outcome: Outcome) -> list[str]:
    if outcome.outcome == "nothing-new":
        return [f"Nothing new. Version {outcome.version} stays live." if outcome.version else "Nothing new."]
    if outcome.outcome == "rejected":
        return [
            f"Version {outcome.version} was rejected: {outcome.reason}.",
            "The live version stays, and the new files are held aside. `tidemill retry` trains on them again, "
            "and `tidemill promote` overrules the gate.",
        ]
    metrics = outcome.metrics
    return [
        f"Version {outcome.version} is live: {outcome.new_rows:,} new rows, {outcome.steps:,} steps in "
        f"{outcome.train_seconds:.1f} s on {outcome.workers} worker{'s' * (outcome.workers != 1)}.",
        f"{metrics['on'].capitalize()}: {scores(metrics)}.",
        *recalls(metrics),
        *([f"Test: {scores(metrics['test'])}."] if "test" in metrics else []),
    ]
