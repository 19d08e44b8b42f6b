"""What the estimators share: training on some rows, so that the others can calibrate."""

import copy
import dataclasses
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GroupShuffleSplit, ShuffleSplit
from sklearn.utils import _safe_indexing, get_tags, indexable
from sklearn.utils.validation import check_array, check_is_fitted

import crcx
from crcx._support import ordered_categories, unwrapped


def _require_clusters(clusters: Any) -> None:
    """Before they are split, so that an error names the user's row."""
    try:
        crcx.Samples(clusters)
    except (TypeError, ValueError) as error:
        raise ValueError("clusters" + str(error).removeprefix("ids")) from None


class Wrapper(MetaEstimatorMixin, BaseEstimator):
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
        clusters = unwrapped(clusters, "clusters")
        if clusters is not None:
            _require_clusters(clusters)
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
            clusters = None if clusters is None else np.asarray(clusters)[held]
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
