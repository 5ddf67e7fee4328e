"""Tidemill and the boosted trees, each fitted to a CSV file and scored on another by log loss or RMSE."""

import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from tidemill.pipeline import serving
from tidemill.progress import Progress

# Errors are means over these, since another seed moves that of a small table by more than most wins.
SEEDS = (0, 1, 2)
_LEAST_CHANCE = 1e-15


@dataclass(frozen=True)
class Problem:
    target: str
    task: str
    ignore: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()

    @property
    def settings(self) -> dict[str, object]:
        keys = {
            "target": self.target,
            "task": self.task,
            "ignore": list(self.ignore),
            "categories": list(self.categories),
        }
        return {f"data.{key}": value for key, value in keys.items()} | {"data.date_order": "month-first"}


def error_of_live(store: Path, test: Path) -> float:
    scores = serving.evaluate(str(store), str(test), None, Progress(), "cpu", {"data.max_unknown": 1})
    return scores.get("rmse", scores["loss"])


class Trees:
    """A random tenth of the training rows stops them, as Tidemill's holdout does. Text is a category."""

    def __init__(self, problem: Problem, train: list[Path], test: Path) -> None:
        frames = [pd.read_csv(each) for each in (*train, test)]
        x = pd.concat(frames, ignore_index=True).drop(columns=list(problem.ignore))
        self.is_regression, y = problem.task == "regression", x.pop(problem.target)
        self.y = y.to_numpy(float) if self.is_regression else pd.factorize(y)[0]
        self.categories = [
            each for each in x if each in problem.categories or x[each].dtype.kind not in "biuf"
        ]
        self.x = x.assign(
            **{each: x[each].astype(str).fillna("").astype("category") for each in self.categories}
        )
        known = len(x) - len(frames[-1])
        self.stop, self.fit = np.split(np.random.default_rng(0).permutation(known), [known // 10])
        self.stop = self.stop[self._is_seen(self.stop)]
        self.test = np.arange(known, len(x))

    def lightgbm(self) -> float:
        """The error on its defaults, from all training rows."""
        return self._error(self._lightgbm().fit(*self._rows(np.concatenate([self.fit, self.stop]))))

    def patient_lightgbm(self) -> float:
        """The error of 3,000 trees at a rate of 0.05, with early stopping."""
        import lightgbm

        (x, y), stopping = self._rows(self.stop), lightgbm.early_stopping(50, verbose=False)
        model = self._lightgbm(n_estimators=3000, learning_rate=0.05)
        return self._error(model.fit(*self._rows(self.fit), eval_X=x, eval_y=y, callbacks=[stopping]))

    def catboost(self) -> tuple[float, float]:
        """The error on its defaults with early stopping, and the seconds of the fit."""
        import catboost

        kind = catboost.CatBoostRegressor if self.is_regression else catboost.CatBoostClassifier
        model, started = (
            kind(verbose=False, allow_writing_files=False, cat_features=self.categories),
            time.perf_counter(),
        )
        model.fit(*self._rows(self.fit), eval_set=self._rows(self.stop), early_stopping_rounds=50)
        seconds = time.perf_counter() - started
        return self._error(model), seconds

    def _lightgbm(self, **settings: float):
        import lightgbm

        # It isn't timed, and its threads crawl beside any other work.
        kind = lightgbm.LGBMRegressor if self.is_regression else lightgbm.LGBMClassifier
        return kind(verbose=-1, n_jobs=1, **settings)

    def _rows(self, rows: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
        return self.x.iloc[rows], self.y[rows]

    def _is_seen(self, rows: np.ndarray) -> np.ndarray:
        return self.is_regression | np.isin(self.y[rows], self.y[self.fit])

    def _error(self, model) -> float:
        """Like Tidemill's loss, it leaves out the rows of classes that were never trained on."""
        x, y = self._rows(self.test[self._is_seen(self.test)])
        if self.is_regression:
            return float(np.sqrt(np.mean((model.predict(x) - y) ** 2)))
        chances = model.predict_proba(x)[np.arange(len(y)), np.searchsorted(model.classes_, y)]
        return float(-np.log(np.maximum(chances, _LEAST_CHANCE)).mean())
