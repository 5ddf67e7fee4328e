"""Tidemill's nets as scikit-learn estimators. They need scikit-learn, which the extra `sklearn` installs."""

from importlib.util import find_spec

if not find_spec("sklearn"):
    raise ModuleNotFoundError("tidemill.sklearn needs scikit-learn: pip install scikit-learn", name="sklearn")

from tidemill.sklearn.estimators import Classifier, Regressor

__all__ = ["Classifier", "Regressor"]
