"""Results in words, as the terminal, a notebook and the Prefect UI all give them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tidemill.pipeline.ingesting.report import IngestReport
    from tidemill.pipeline.runs import Outcome

FURTHER_SCORES = {
    "auc": "AUC",
    "average_precision": "average precision",
    "brier": "Brier score",
    "rmse": "RMSE",
    "mae": "MAE",
    "loss": "loss",
}
"""The scores beside accuracy or r2 that are shown wherever they are taken, with their names."""
_SHARES = ("accuracy", "r2", "auc", "average_precision")
_WORST_CLASSES = 5
# Names come from users' files. A terminal would obey their escape sequences, and UTF-8 can't hold the surrogates
# that stand for the stray bytes of a file's name.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def plain(text: str) -> str:
    """The text with its control characters escaped."""
    return _UNPRINTABLE.sub(lambda match: repr(match[0])[1:-1], text)


def score(metrics: dict[str, Any]) -> str:
    """Such as "accuracy 0.953"."""
    return next((f"{name} {metrics[name]:.3f}" for name in ("accuracy", "r2") if name in metrics), "no score")


def main_key(version: dict[str, Any]) -> str:
    """The key of a version's main score: `gate.metric`, or else AUC for two classes, accuracy for more, and r2."""
    metrics, named = version["metrics"], version["config"].get("gate", {}).get("metric")
    is_binary = len(metrics.get("recall", ())) == 2
    keys = ("loss" if named == "log_loss" else named, "auc" if is_binary else "", "accuracy")
    return next((key for key in keys if metrics.get(key) is not None), "r2")


def main_score(version: dict[str, Any]) -> str:
    """Such as "accuracy 0.953, AUC 0.886"."""
    key, metrics = main_key(version), version["metrics"]
    return score(metrics) + (
        f", {FURTHER_SCORES[key]} {figure(metrics, key)}" if key in FURTHER_SCORES else ""
    )


def figure(metrics: dict[str, Any] | None, key: str) -> str:
    """One score, or nothing if it wasn't taken."""
    value = (metrics or {}).get(key)
    if value is None:
        return ""
    return f"{value:.3f}" if key in _SHARES else f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"


def net_of(version: dict[str, Any]) -> str:
    """The version's [model] table in a few words, such as "hidden 64, 32; activation tanh"."""

    def words(value: Any) -> str:
        if isinstance(value, dict):
            return " ".join(f"{key} {words(each)}" for key, each in value.items())
        return (
            ", ".join(map(words, value)) or "none" if isinstance(value, list) else PurePath(str(value)).name
        )

    model = version["config"].get("model", {})
    return "; ".join(f"{key} {words(each)}" for key, each in model.items() if each is not None) or "default"


def scores(metrics: dict[str, Any]) -> str:
    """The score with what it takes to judge it."""
    if "error" in metrics:
        return f"not scored. {metrics['error'].rstrip('.')}"
    if not metrics["rows"]:
        return "not scored, for want of rows with a target"
    text = f"{score(metrics)} on {metrics['rows']:,} rows (a constant answer gets {metrics['baseline']:.3f})"
    for key, name in FURTHER_SCORES.items():
        if metrics.get(key) is not None:
            text += f", {name} {figure(metrics, key)}"
    if unknown := metrics.get("unknown_class_rows"):
        text += f"; {unknown:,} rows are of classes that this version lacks"
    return text


def recalls(metrics: dict[str, Any]) -> list[str]:
    """A line on the classes that are found least often, or none for a regression."""
    ranked = sorted(metrics.get("recall", {}).items(), key=lambda pair: pair[1])
    listed = ", ".join(f"{recall:.3f} for {name}" for name, recall in ranked[:_WORST_CLASSES])
    return [f"{'Lowest recall' if len(ranked) > _WORST_CLASSES else 'Recall'}: {listed}."] if ranked else []


def outcome_lines(outcome: Outcome) -> list[str]:
    """A run's outcome in words. First comes the score to believe: the live version's on rows that it had not seen."""
    before = (
        [f"The live version on the new rows, before it saw them: {scores(outcome.before)}."]
        if outcome.before
        else []
    )
    metrics, details = outcome.metrics, []
    if outcome.outcome in ("promoted", "trial"):
        details = [
            f"{metrics['on'].capitalize()}: {scores(metrics)}.",
            *recalls(metrics),
            *([f"Test: {scores(metrics['test'])}."] if "test" in metrics else []),
        ]
    if outcome.outcome == "trial":
        details += [_against_live(title, each) for title, each in outcome.gate.items()]
    return [*before, *verdict_lines(outcome), *details, *held_lines(outcome)]


def verdict_lines(outcome: Outcome) -> list[str]:
    effort = (
        f"{outcome.new_rows:,} new rows, {outcome.steps:,} steps in {outcome.train_seconds:.1f} s on "
        f"{outcome.workers} worker{'s' * (outcome.workers != 1)}"
    )
    match outcome.outcome:
        case "nothing-new":
            return [
                f"Nothing new. Version {outcome.version} stays live." if outcome.version else "Nothing new."
            ]
        case "promoted":
            return [f"Version {outcome.version} is live: {effort}."]
        case "trial":
            verdict = f"reject it: {outcome.reason}" if outcome.reason else "let it go live"
            return [f"A trial, which changes nothing: {effort}.", f"The gate would {verdict}."]
    if outcome.version is None:
        return [f"Nothing was learned. Version {outcome.parent} stays live."]
    consequence = (
        "The live version stays" if outcome.gate else "The files stay usable, and the next run tries again"
    )
    return [
        f"Version {outcome.version} was rejected: {outcome.reason}.",
        f"{consequence}. If the settings are to blame, `tidemill train --trial` tries others; "
        "`tidemill promote` overrules the gate.",
    ]


def held_lines(outcome: Outcome) -> list[str]:
    if outcome.outcome == "trial":
        return [
            f"Left out {file}, which a run would hold aside: {why}." for file, why in outcome.held.items()
        ]
    advice = [
        "If a file is wrong, deliver it again mended, or leave it aside.",
        "If the world has changed, `tidemill retry` lets the next run learn it, and files like it.",
    ]
    return [
        *(f"Held aside {file}: {why}." for file, why in outcome.held.items()),
        *advice * bool(outcome.held),
    ]


def _against_live(title: str, compared: dict[str, Any]) -> str:
    listed = ", ".join(
        f"{name} {each['candidate']:.4g} (live {each['live']:.4g})"
        for name, each in compared["scores"].items()
    )
    return f"On {compared['rows']:,} {title} held-out rows: {listed}."


def ingest_line(ingested: IngestReport) -> str:
    repeats = f" Passed over {ingested.repeated_rows:,} that were delivered before." * bool(
        ingested.repeated_rows
    )
    return (f"{ingested.new_rows:,} new rows." if ingested.new_rows else "Nothing new.") + repeats


def refusal_lines(refused: Mapping[str, str]) -> list[str]:
    return [f"Refused a file. {message}" for message in refused.values()]


def prediction_line(done: dict[str, Any]) -> str:
    return f"Wrote version {done['version']}'s predictions for {done['rows']:,} rows to {done['output']}."


def outcome_of(version: dict[str, Any]) -> str:
    """Such as "promoted, live"."""
    return ", ".join([version["outcome"], *(flag for flag in ("live", "pruned") if version[flag])])


def files_of(version: dict[str, Any]) -> str:
    first, *more = (PurePath(file["file"]).name for file in version["files"])
    return f"{first} and {len(more)} more" if more else first
