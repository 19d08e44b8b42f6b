"""scikit-learn estimators whose prediction sets and intervals carry a guarantee."""

import copy
import dataclasses
from typing import Any, Self

import numpy as np

from crcx._input.arrays import row_count
from crcx._input.keys import encode
from crcx._support import optional_module

optional_module("sklearn.frozen", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, RegressorMixin, clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GroupShuffleSplit, ShuffleSplit
from sklearn.utils import _safe_indexing, assert_all_finite, get_tags, indexable
from sklearn.utils.multiclass import check_classification_targets, is_multilabel
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d

import crcx
from crcx import losses
from crcx._input.containers import ordered_categories, unwrapped
from crcx._results.migrations import classifier_state

__all__ = ["RiskControlClassifier", "RiskControlRegressor"]

_LOSSES = {
    "miscoverage": losses.Miscoverage,
    "ordinal_weighted": losses.OrdinalWeighted,
    "ordinal_divergence": losses.OrdinalDivergence,
    "ordinal_cost": losses.OrdinalCost,
}


class _Wrapper(MetaEstimatorMixin, BaseEstimator):
    estimator: Any
    prefit: bool | None
    calibration_size: float
    random_state: Any
    _trained_on: Any = None  # with a precomputed kernel: the columns that the estimator takes

    def __sklearn_clone__(self) -> Any:
        """A clone keeps an estimator that was passed fitted."""
        cloned = super().__sklearn_clone__()
        return cloned.set_params(estimator=copy.deepcopy(self.estimator)) if self.prefit else cloned

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        inner = get_tags(self.estimator).input_tags
        # For an estimator that is fitted already, a kernel's columns are its own training rows, and stay whole.
        tags.input_tags = dataclasses.replace(inner, pairwise=inner.pairwise and not self._prefit())
        return tags

    def fit(self, X: Any, y: Any, *, clusters: Any = None) -> Self:
        """Train if need be, and calibrate. Rows that share one of `clusters` stay together and count as one sample."""
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        trial = copy.copy(self)  # so that a fit that fails leaves no new estimator beside an old calibration
        if clusters is not None:  # before they are split, so that an error names the user's row
            clusters = encode(clusters, "clusters", row_count(y))[1]
        trial._fit(X, unwrapped(y, "y"), clusters, ordered_categories(y))
        self.__dict__ = trial.__dict__
        return self

    def predict(self, X: Any) -> Any:
        """The estimator's own prediction for each row. It carries no guarantee."""
        check_is_fitted(self, "calibration_")
        return self.estimator_.predict(self._columns(X))

    def _fit(self, X: Any, y: Any, clusters: Any, categories: list[Any] | None) -> None:
        raise NotImplementedError

    def _train(self, X: Any, y: Any, clusters: Any) -> tuple[Any, Any, Any]:
        """Sets `estimator_`, and gives the rows that are left to calibrate on."""
        X, y, clusters = indexable(X, y, clusters)
        for name in ("n_features_in_", "feature_names_in_", "_trained_on"):
            self.__dict__.pop(name, None)
        if self._frozen():
            self.estimator_ = copy.deepcopy(self.estimator)  # refitting the original must not move the sets
        else:
            # Not stratified, which would make calibration rows unlike new ones.
            splitter = ShuffleSplit if clusters is None else GroupShuffleSplit
            train, held = next(
                splitter(1, test_size=self.calibration_size, random_state=self.random_state).split(X, y, clusters)
            )
            if get_tags(self).input_tags.pairwise:
                self._trained_on = train
                self.n_features_in_ = len(y)
            self.estimator_ = clone(self.estimator).fit(self._columns(_safe_indexing(X, train)), y[train])
            X = _safe_indexing(X, held)
            y = y[held]
            clusters = None if clusters is None else clusters[held]
        for name in ("n_features_in_", "feature_names_in_"):
            if name not in vars(self) and hasattr(self.estimator_, name):
                setattr(self, name, getattr(self.estimator_, name))
        return X, y, clusters

    def _columns(self, X: Any) -> Any:
        """What the estimator takes. A precomputed kernel has columns for the calibration rows too."""
        if self._trained_on is None:
            return X
        X = check_array(X, accept_sparse="csr")
        if X.shape[1] != self.n_features_in_:
            raise ValueError(
                f"a precomputed kernel needs a column for each of the {self.n_features_in_:,} rows passed to fit, "
                f"but X has {X.shape[1]:,}"
            )
        return X[:, self._trained_on]

    def _prefit(self) -> bool:
        return bool(self.prefit) or isinstance(self.estimator, FrozenEstimator)

    def _frozen(self) -> bool:
        if self._prefit():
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


def _with_missing(classes: list[Any], order: Any) -> list[Any]:
    """Sorted, as scikit-learn's metrics take the columns of `predict_proba` to be."""
    missing = [label for label in order if label not in classes]
    return sorted(classes + missing) if missing else classes


def _require_cost_classes(loss: Any, classes: list[Any], order: Any) -> None:
    """A table that was written from low to high would be read in the sorted order of `classes_`."""
    is_plain = not isinstance(classes[0], str) and list(order or classes) == classes
    if getattr(loss, "costs", None) and not loss.classes and not is_plain:
        raise ValueError(
            f"say which class each row and column of costs is for, as in OrdinalCost(costs, classes={list(order)})"
        )


def _following(loss: Any, classes: list[Any]) -> dict[str, Any]:
    """A loss's weights or costs, which follow their classes into our columns."""
    name = next((name for name in ("class_weights", "costs") if getattr(loss, name, None)), None)
    if not (name and loss.classes):
        return {}
    if missing := set(classes) - set(loss.classes):
        raise ValueError(f"the loss has no weight or cost for the classes {sorted(missing)}")
    values = np.array(getattr(loss, name))
    places = [loss.classes.index(label) for label in classes]
    return {name: values[np.ix_(*[places] * values.ndim)]}


class RiskControlClassifier(ClassifierMixin, _Wrapper):
    """Wraps a classifier that has `predict_proba`, and adds `predict_set` and `predict_interval`.

    Parameters
    ----------
    estimator
        If it is not fitted, `fit` trains a clone on some rows and calibrates on the others.
    loss
        "miscoverage", "ordinal_weighted", "ordinal_divergence", "ordinal_cost", or a loss object on classes.
        Its `classes` come from `classes_`. For multilabel y, with a column of 0 and 1 for each label, "miscoverage"
        and "false_negative_rate" both mean the share of a row's true labels left out; or pass any loss on items.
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
        The share, or number, of rows that calibrate when a clone is trained. With `clusters`, it counts clusters.
    random_state
        For that split.

    Attributes
    ----------
    calibration_
        The result of `crcx.calibrate`. Print it for the report.
    estimator_, classes_
        The fitted estimator, and the label of each column of `predict_proba` and `predict_set`. Labels
        in `order` that y lacks are among them, with probability 0. For multilabel y, they number its columns; but
        for two columns they are each one's classes, [[0, 1], [0, 1]].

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

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        inner = get_tags(self.estimator)
        # Estimators of several outputs may be given any classes in each, which is more than multilabel.
        if inner.classifier_tags and not inner.target_tags.multi_output:
            tags.classifier_tags.multi_label = inner.classifier_tags.multi_label
        return tags

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(classifier_state(state))

    def _fit(self, X: Any, y: Any, clusters: Any, categories: list[Any] | None) -> None:
        if not hasattr(self.estimator, "predict_proba"):
            raise TypeError(f"{type(self.estimator).__name__} has no predict_proba. Wrap it in CalibratedClassifierCV.")
        self.multilabel_ = bool(is_multilabel(y))
        y, loss = self._for_labels(y) if self.multilabel_ else self._for_classes(y, categories)
        X, y, clusters = self._train(X, y, clusters)
        call = crcx.calibrate_per_class if self.per_class else crcx.calibrate
        self.calibration_ = call(
            self._probabilities(X), y, loss=loss, alpha=self.alpha, delta=self.delta, clusters=clusters
        )

    def _for_labels(self, y: Any) -> tuple[Any, Any]:
        y = check_array(y.toarray() if hasattr(y, "toarray") else y, input_name="y")
        if not np.isin(y, (0, 1)).all():
            raise ValueError("multilabel y must hold 0 and 1 alone, in a column for each label")
        loss = "false_negative_rate" if self.loss == "miscoverage" else self.loss
        if self.order is not None or hasattr(loss, "classes") or (isinstance(loss, str) and loss in _LOSSES):
            raise ValueError(
                'y is multilabel, so it needs a loss on items, such as "false_negative_rate", and no order'
            )
        # scikit-learn's scorers take any two classes_ for a binary target, but not each output's own.
        self.classes_ = np.array([[0, 1], [0, 1]]) if y.shape[1] == 2 else np.arange(y.shape[1])
        return y, loss

    def _for_classes(self, y: Any, categories: list[Any] | None) -> tuple[Any, Any]:
        y = column_or_1d(y, warn=True)
        assert_all_finite(y, input_name="y")
        check_classification_targets(y)
        self.classes_ = np.asarray(self.estimator.classes_) if self._frozen() else np.unique(y)
        loss = self._loss(self.loss, categories)
        if len(getattr(loss, "classes", None) or ()) > len(self.classes_):
            self.classes_ = np.array(loss.classes)
        return y, loss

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
        classes = self.classes_.tolist()
        changes = {}
        if hasattr(loss, "order"):
            order = known.order or categories if self.order is None else list(self.order)
            if order is None and isinstance(classes[0], str):
                raise ValueError(f"an ordinal loss needs the labels {classes} from low to high: pass order=")
            if unlisted := [label for label in classes if label not in (order or classes)]:
                raise ValueError(
                    f"y has the labels {unlisted}, which order does not list. If this is cross_val_predict, it has "
                    "renumbered y from 0: number the grades from 0 yourself, from low to high, and leave out order."
                )
            # A grade that y lacks still counts towards distances.
            changes["order"] = order
            classes = _with_missing(classes, order or ())
            _require_cost_classes(known, classes, order)
        return dataclasses.replace(known, classes=classes, **changes, **_following(known, classes))

    def _probabilities(self, X: Any) -> Any:
        """A class that the training rows lacked has probability 0."""
        found = self.estimator_.predict_proba(self._columns(X))
        if self.multilabel_ and isinstance(found, list):  # an array for each label
            outputs = zip(found, self.estimator_.classes_, strict=True)
            return np.column_stack([own[:, np.asarray(classes) == 1].sum(1) for own, classes in outputs])
        if self.multilabel_:
            return found
        if np.shape(found)[1:] != (len(self.estimator_.classes_),):
            raise ValueError(
                f"predict_proba gave the shape {np.shape(found)}, not a column for each class it was fitted on"
            )
        column_of = {label: k for k, label in enumerate(self.classes_.tolist())}
        probabilities = np.zeros((len(found), len(self.classes_)))
        probabilities[:, [column_of[label] for label in np.asarray(self.estimator_.classes_).tolist()]] = found
        return probabilities

    def predict_proba(self, X: Any) -> Any:
        """The estimator's probabilities, in the order of `classes_`."""
        check_is_fitted(self, "calibration_")
        return self._probabilities(X)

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


def _without_single_output(values: Any) -> Any:
    values = np.asarray(values)
    return values[:, 0] if values.shape[1:] == (1,) else values


class RiskControlRegressor(RegressorMixin, _Wrapper):
    """Wraps a regressor, and adds `predict_interval`: its prediction, with a calibrated margin on each side.

    Parameters
    ----------
    estimator
        If it is not fitted, `fit` trains a clone on some rows and calibrates on the others.
    loss
        By default the share of a row's outputs that their intervals miss. `IntervalMiss(side="upper")` bounds one
        side, and `Exceeds("interval_miss")` covers all outputs together. Its scores are what `predict` gives.
    alpha, delta
        As in `crcx.calibrate`.
    per_output
        Give each output its own margin, as outputs in different units need.
    prefit, calibration_size, random_state
        As in `RiskControlClassifier`.

    Attributes
    ----------
    calibration_
        The result of `crcx.calibrate`. Print it for the report.
    estimator_
        The fitted estimator.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import LinearRegression
    >>> from crcx.sklearn import RiskControlRegressor
    >>> X, y = load_diabetes(return_X_y=True)
    >>> RiskControlRegressor(LinearRegression(), alpha=0.1, random_state=0).fit(X, y).predict_interval(X[:1]).round()
    array([[123., 304.]])
    """

    def __init__(
        self,
        estimator: Any,
        *,
        loss: Any = "interval_miss",
        alpha: Any = 0.1,
        delta: float | None = None,
        per_output: bool = False,
        prefit: bool | None = None,
        calibration_size: float = 0.25,
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.loss = loss
        self.alpha = alpha
        self.delta = delta
        self.per_output = per_output
        self.prefit = prefit
        self.calibration_size = calibration_size
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = get_tags(self.estimator).target_tags.multi_output
        return tags

    def _fit(self, X: Any, y: Any, clusters: Any, categories: list[Any] | None) -> None:
        built_in = isinstance(self.loss, str) or type(self.loss) in vars(crcx.losses).values()
        if built_in and self.loss != "interval_miss" and not hasattr(self.loss, "side"):
            raise ValueError(f'loss must be "interval_miss", an IntervalMiss or your own, not {self.loss!r}')
        if self.per_output and isinstance(self.loss, crcx.losses.Exceeds):
            raise ValueError(
                "per_output takes each output alone, so Exceeds would not cover them together. For that, use "
                "per_output with the default loss, and divide alpha by the number of outputs."
            )
        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        if y.shape[1:] == (1,) and not get_tags(self).target_tags.multi_output:
            y = column_or_1d(y, warn=True)
        X, y, clusters = self._train(X, y, clusters)
        scores = _without_single_output(self.estimator_.predict(self._columns(X)))
        y = _without_single_output(y)
        call = crcx.calibrate_per_class if self.per_output and y.ndim > 1 else crcx.calibrate
        self.calibration_ = call(scores, y, loss=self.loss, alpha=self.alpha, delta=self.delta, clusters=clusters)

    def predict_interval(self, X: Any) -> Any:
        """The lower and upper end for each row: of shape (m, 2) for one output, and (m, outputs, 2) for several."""
        scores = _without_single_output(self.predict(X))
        return self.calibration_.predict(scores)
