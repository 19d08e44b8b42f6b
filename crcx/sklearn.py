"""A scikit-learn classifier whose prediction sets carry a guarantee."""

import copy
import dataclasses
from typing import Any

import numpy as np

import crcx
from crcx import losses
from crcx._support import optional_module, ordered_categories

optional_module("sklearn.frozen", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone  # noqa: E402
from sklearn.exceptions import NotFittedError  # noqa: E402
from sklearn.frozen import FrozenEstimator  # noqa: E402
from sklearn.model_selection import GroupShuffleSplit, ShuffleSplit  # noqa: E402
from sklearn.utils import _safe_indexing, assert_all_finite, get_tags, indexable  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import check_is_fitted, column_or_1d  # noqa: E402

__all__ = ["RiskControlClassifier"]

_LOSSES = {
    "miscoverage": losses.Miscoverage,
    "ordinal_weighted": losses.OrdinalWeighted,
    "ordinal_divergence": losses.OrdinalDivergence,
    "ordinal_cost": losses.OrdinalCost,
}


def _with_missing(classes: list[Any], order: Any) -> list[Any]:
    """Sorted, as scikit-learn's metrics take the columns of `predict_proba` to be."""
    missing = [label for label in order if label not in classes]
    return sorted(classes + missing) if missing else classes


def _following(loss: Any, classes: list[Any]) -> dict[str, Any]:
    """A loss's weights or costs, which follow their classes into our columns."""
    name = next((name for name in ("class_weights", "costs") if getattr(loss, name, None)), None)
    if not (name and loss.classes):
        return {}
    if missing := set(classes) - set(loss.classes):
        raise ValueError(f"the loss has no weight or cost for the classes {sorted(missing)}")
    values, places = np.array(getattr(loss, name)), [loss.classes.index(label) for label in classes]
    return {name: values[np.ix_(*[places] * values.ndim)]}


class RiskControlClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """Wraps a classifier that has `predict_proba`, and adds `predict_set` and `predict_interval`.

    Parameters
    ----------
    estimator
        If it is not fitted, `fit` trains a clone on some rows and calibrates on the others.
    loss
        "miscoverage", "ordinal_weighted", "ordinal_divergence", "ordinal_cost", or a loss object on classes.
        Its `classes` come from `classes_`.
    alpha, delta
        As in `crcx.calibrate`.
    order
        The labels from low to high. Needed for an ordinal loss on strings, unless y is an ordered categorical.
    per_class
        Give each class its own threshold.
    prefit
        True uses a fitted estimator as it is, as a `FrozenEstimator` always is: all rows passed to `fit`
        calibrate, so none may have trained it. False trains a clone. A fitted estimator needs one or the other.
    calibration_size
        The share, or number, of rows that calibrate when a clone is trained.
    random_state
        For that split.

    Attributes
    ----------
    calibration_
        The result of `crcx.calibrate`. Print it for the report.
    estimator_, classes_
        The fitted estimator, and the label of each column of `predict_proba` and `predict_set`. Labels
        in `order` that y lacks are among them, with probability 0.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from crcx.sklearn import RiskControlClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> RiskControlClassifier(GaussianNB(), alpha=0.1, random_state=0).fit(X, y).predict_set(X[:1])
    array([[ True, False, False]])
    """

    def __init__(
        self,
        estimator: Any,
        *,
        loss: Any = "miscoverage",
        alpha: Any = 0.1,
        delta: float | None = None,
        order: Any = None,
        per_class: bool = False,
        prefit: bool | None = None,
        calibration_size: float = 0.25,
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.loss = loss
        self.alpha = alpha
        self.delta = delta
        self.order = order
        self.per_class = per_class
        self.prefit = prefit
        self.calibration_size = calibration_size
        self.random_state = random_state

    def __sklearn_clone__(self) -> Any:
        """A clone keeps an estimator that was passed fitted."""
        cloned = super().__sklearn_clone__()
        return cloned.set_params(estimator=copy.deepcopy(self.estimator)) if self.prefit else cloned

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = dataclasses.replace(get_tags(self.estimator).input_tags, pairwise=False)
        return tags

    def fit(self, X: Any, y: Any, *, clusters: Any = None) -> "RiskControlClassifier":
        """Train if need be, and calibrate. Rows that share one of `clusters` stay together and count as one sample."""
        trial = copy.copy(self)  # so that a fit that fails leaves no new estimator beside an old calibration
        trial._fit(X, y, clusters)
        self.__dict__ = trial.__dict__
        return self

    def _fit(self, X: Any, y: Any, clusters: Any) -> None:
        if y is None:
            raise ValueError("RiskControlClassifier requires y to be passed, but the target y is None")
        if not hasattr(self.estimator, "predict_proba"):
            raise TypeError(f"{type(self.estimator).__name__} has no predict_proba. Wrap it in CalibratedClassifierCV.")
        categories = ordered_categories(y)
        X, y, clusters = indexable(X, column_or_1d(y, warn=True), clusters)
        assert_all_finite(y, input_name="y")
        check_classification_targets(y)
        frozen = self._frozen()
        self.classes_ = np.asarray(self.estimator.classes_) if frozen else np.unique(y)
        loss = self._loss(self.loss, categories)
        if len(getattr(loss, "classes", None) or ()) > len(self.classes_):
            self.classes_ = np.array(loss.classes)
        if frozen:
            self.estimator_ = copy.deepcopy(self.estimator)  # refitting the original must not move the sets
        else:
            # Not stratified, which would make calibration rows unlike new ones.
            splitter = ShuffleSplit if clusters is None else GroupShuffleSplit
            train, held = next(
                splitter(1, test_size=self.calibration_size, random_state=self.random_state).split(X, y, clusters)
            )
            self.estimator_ = clone(self.estimator).fit(_safe_indexing(X, train), y[train])
            X, y, clusters = _safe_indexing(X, held), y[held], None if clusters is None else np.asarray(clusters)[held]
        for name in ("n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)
            if hasattr(self.estimator_, name):
                setattr(self, name, getattr(self.estimator_, name))
        call = crcx.calibrate_per_class if self.per_class else crcx.calibrate
        self.calibration_ = call(
            self._probabilities(X), y, loss=loss, alpha=self.alpha, delta=self.delta, clusters=clusters
        )

    def _frozen(self) -> bool:
        if self.prefit or isinstance(self.estimator, FrozenEstimator):
            check_is_fitted(self.estimator)
            return True
        try:
            check_is_fitted(self.estimator)
        except NotFittedError:
            return False
        if self.prefit is None:
            raise ValueError(
                "the estimator is fitted already. Pass prefit=True to calibrate it as it is, on rows that it was "
                "not trained on, or prefit=False to train a clone."
            )
        return False

    def _loss(self, given: Any, categories: list[Any] | None) -> Any:
        if isinstance(given, losses.Exceeds):
            return dataclasses.replace(given, loss=self._loss(given.loss, categories))
        loss: Any = _LOSSES[given]() if isinstance(given, str) and given in _LOSSES else given
        if not isinstance(loss, crcx.Loss) or (type(loss) in vars(losses).values() and not hasattr(loss, "classes")):
            raise ValueError(f"loss must be one of {', '.join(map(repr, _LOSSES))} or a loss on classes, not {loss!r}")
        if getattr(loss, "logits", False) or getattr(loss, "cumulative", False):
            raise ValueError("the scores come from predict_proba, so the loss cannot have logits or cumulative")
        if self.order is not None and not hasattr(loss, "order"):
            raise ValueError("order is for the ordinal losses")
        if not hasattr(loss, "classes"):
            return loss
        known: Any = loss
        classes, changes = self.classes_.tolist(), {}
        if hasattr(loss, "order"):
            order = known.order or categories if self.order is None else list(self.order)
            if order is None and isinstance(classes[0], str):
                raise ValueError(f"an ordinal loss needs the labels {classes} from low to high: pass order=")
            # A grade that y lacks still counts towards distances.
            changes["order"], classes = order, _with_missing(classes, order or ())
        return dataclasses.replace(known, classes=classes, **changes, **_following(known, classes))

    def _probabilities(self, X: Any) -> Any:
        """A class that the training rows lacked has probability 0."""
        found, column_of = (
            self.estimator_.predict_proba(X),
            {label: k for k, label in enumerate(self.classes_.tolist())},
        )
        probabilities = np.zeros((len(found), len(self.classes_)))
        probabilities[:, [column_of[label] for label in np.asarray(self.estimator_.classes_).tolist()]] = found
        return probabilities

    def predict_proba(self, X: Any) -> Any:
        """The estimator's probabilities, in the order of `classes_`."""
        check_is_fitted(self, "calibration_")
        return self._probabilities(X)

    def predict(self, X: Any) -> Any:
        """The estimator's own label for each row. It carries no guarantee."""
        check_is_fitted(self, "calibration_")
        return self.estimator_.predict(X)

    def predict_set(self, X: Any) -> Any:
        """Booleans (m, K): whether each of `classes_` is in the row's set."""
        probabilities = self.predict_proba(X)
        return self.calibration_.predict_mask(probabilities)

    def predict_interval(self, X: Any) -> Any:
        """For an ordinal loss, labels (m, 2): the lowest and the highest class of the row's set."""
        probabilities = self.predict_proba(X)
        if not hasattr(self.calibration_.loss, "order"):
            raise ValueError("predict_interval needs an ordinal loss. Use predict_set.")
        return self.calibration_.predict(probabilities)
