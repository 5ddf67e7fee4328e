"""Tidemill's nets as scikit-learn estimators. They need scikit-learn, which the extra `sklearn` installs."""

from tidemill.sklearn.estimators import Classifier, Regressor

__all__ = ["Classifier", "Regressor"]
