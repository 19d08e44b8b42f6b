"""Subclasses of built-in losses with methods of their own, which results of 0.3.0 may hold."""

from crcx import losses


class AnyMiss(losses.FalseNegativeRate):
    def steps(self, scores, labels):
        return super().steps(scores, labels).exceeds(0)


class Fewer(losses.FalseNegativeRate):
    def predict(self, scores, lam):
        return super().predict(scores, lam + 0.5)


class Halved(losses.OrdinalDivergence):
    def measure(self, scores, labels, lam):
        found, sizes = super().measure(scores, labels, lam)
        return found / 2, sizes


class SameSteps(losses.OrdinalWeighted):
    def steps(self, scores, labels):
        return super().steps(scores, labels)


LOSSES = {
    "steps": (AnyMiss(), "misses"),
    "predict": (Fewer(), "misses"),
    "measure": (Halved(), "quantile"),
    "steps of grades": (SameSteps(), "quantile"),
    "inside another": (losses.Exceeds(AnyMiss()), "misses"),
}
