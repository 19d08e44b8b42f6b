"""scikit-learn estimators whose prediction sets and intervals carry a guarantee."""

from crcx._support import optional_module

optional_module("sklearn.frozen", "sklearn")

from crcx.sklearn._classifier import RiskControlClassifier  # noqa: E402
from crcx.sklearn._regressor import RiskControlRegressor  # noqa: E402

__all__ = ["RiskControlClassifier", "RiskControlRegressor"]
