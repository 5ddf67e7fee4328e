"""From a version in the store to its report. One template serves the page and the artifact."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import tidemill_kernels
from tidemill import wording
from tidemill.pipeline import overview
from tidemill.versions.ledger import Ledger
from tidemill.versions.model import Model
from tidemill.versions.snapshot import read_snapshot
from tidemill_flows.report import charts, curves
from tidemill_flows.report.canvas import WIDTH, Chart
from tidemill_flows.report.decision_plot import decision_plot, has_two_inputs
from tidemill_flows.report.markup import as_markdown, render
from tidemill_flows.report.mistakes import worst_mistakes

_SCORE_NAMES = {
    key: name[0].upper() + name[1:]
    for key, name in {"accuracy": "accuracy", "r2": "R²", **wording.FURTHER_SCORES}.items()
}


def as_page(ledger: Ledger, number: int | None) -> str:
    """One file that loads nothing else and runs no script."""
    contents, versions = _contents(ledger, number), overview.versions(ledger)
    main = wording.main_key(contents["version"])
    chart = curves.history(versions, main, _SCORE_NAMES[main]) if len(versions) > 1 else None
    return render("page.html", **contents, versions=versions, main=main, history=chart)


def as_artifact(ledger: Ledger, number: int | None) -> str:
    return as_markdown(render("body.html", **_contents(ledger, number)))


def _contents(ledger: Ledger, number: int | None) -> dict[str, Any]:
    chosen = ledger.version(number)
    version, snapshot = overview.describe(ledger, chosen), read_snapshot(ledger.store, chosen.snapshot, False)
    schema, report, metrics = snapshot.schema, snapshot.report, version["metrics"]
    model = Model(snapshot, tidemill_kernels.load("cpu", "reference"), chosen.number)
    key, final = model.task.score, metrics[model.task.score]
    if version["config"].get("training", {}).get("epochs") or snapshot.size.channels:
        # Such a run keeps its last weights, so the final scores end the curves.
        earlier = [check for check in report["checks"] if check[0] < version["steps"]]
        report = {**report, "checks": [*earlier, (version["steps"], metrics["loss"], final)]}
    ranked = report.get("importance")
    training = [
        curves.loss_curves(report, metrics["on"]),
        curves.score_curve(report, _SCORE_NAMES[key], metrics["on"], final),
    ]
    return {
        "name": version["config"]["name"],
        "version": version,
        "metrics": metrics,
        "key": key,
        "score": _SCORE_NAMES[key],
        "schema": schema,
        "weights": snapshot.network.size,
        "names": _SCORE_NAMES,
        "curves": training,
        "half": WIDTH,
        "fit": _fit(ledger, model, report, metrics),
        "ranked": ranked,
        "importance": ranked and charts.importance(ranked),
        "compared": _by_score(version["gate"], key),
    }


def _by_score(gate: dict[str, Any], key: str) -> dict[str, dict[str, Any]]:
    """The gate's figures by score, and then by group of rows. A version of release 0.1.0 has only one score."""
    table = defaultdict[str, dict[str, Any]](dict)
    for group, each in gate.items():
        for name, figures in each.get("scores", {key: each}).items():
            table[name][group] = figures
    return table


def _fit(ledger: Ledger, model: Model, report: Mapping[str, Any], metrics: dict[str, Any]) -> list[Chart]:
    schema, fit = model.schema, []
    if report["confusion"]:
        fit.append(charts.confusion(report["confusion"], schema.classes))
    if report["residuals"]:
        fit += charts.residuals(report["residuals"], schema.target_names[0])
    if report.get("mistakes"):
        fit.append(worst_mistakes(report["mistakes"]))
    if has_two_inputs(model):
        fit.append(decision_plot(ledger, model))
    if report.get("calibration"):
        fit.append(charts.calibration(report["calibration"], metrics.get("positive_class")))
    # They fill an empty place, or stand in for a confusion matrix that would be too large.
    if schema.classes and (not report["confusion"] or sum(chart.width == WIDTH for chart in fit) % 2):
        fit.append(charts.recalls(metrics["recall"]))
    return fit
