"""A classifier for the pinned pickles, since scikit-learn's own do not open in its later releases."""

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin


class NearestMean(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.classes_ = np.unique(y)
        self.means_ = np.array([X[y == label].mean(0) for label in self.classes_])
        return self

    def predict_proba(self, X):
        nearness = 1 / (0.01 + ((np.asarray(X)[:, None] - self.means_) ** 2).sum(2))
        return nearness / nearness.sum(1, keepdims=True)

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(1)]


class FirstColumns(BaseEstimator):
    """Gives as many columns of X as y has, as probabilities or as predictions."""

    def fit(self, X, y):
        self.width_ = y.shape[1]
        return self

    def predict(self, X):
        return np.asarray(X)[:, : self.width_]

    predict_proba = predict
