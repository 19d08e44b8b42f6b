"""Losses that hold another: on distances, and the chance that it is high."""

from dataclasses import dataclass, replace
from operator import neg
from typing import Annotated, Any

import numpy as np

from crcx._input import device
from crcx._input.arrays import Data, Items, as_items, floats, mapped
from crcx._input.checks import real
from crcx._solver.cuts import Cut
from crcx._solver.device import Things
from crcx._solver.engine import Engine, Measured, Thresholds, Wrapper, engine_of, parameters_of
from crcx._solver.rows import Rows
from crcx._solver.traits import LossSpec, Words
from crcx.losses._base import BuiltinLoss, Parameter, as_engine
from crcx.losses._own import Loss
from crcx_ext import kernels

AT_MOST = "The items with score <= lambda_hat, compared without rounding lambda_hat, and never one scored +inf."


def _negated(scores: Items) -> Items:
    is_signed = (tensor := device.tensor_of(scores)) is not None and tensor.is_floating_point()
    return (is_signed and device.changed(scores, neg)) or mapped(scores, lambda rows: -floats(rows))


def _mirrored(lam: Thresholds) -> Any:
    return [-own for own in lam] if isinstance(lam, list) else -lam


class Distances(Wrapper):
    """The option `lower_is_better`. Negation is exact, so the steps are the same, and lambda runs the other way."""

    def __init__(self, inner: Engine, sets: str) -> None:
        super().__init__(inner.loss, inner)
        assert inner.spec is not None
        self.spec = inner.spec._replace(cutoff=not inner.spec.cutoff)
        self.sets_in_words = sets

    def describe(self) -> Words:
        return self.inner.words._replace(sets=self.sets_in_words)

    def settled(self, shape: tuple[int, ...], labels: Data | None) -> Engine:
        inner = self.inner.settled(shape, labels)
        return self if inner is self.inner else Distances(inner, self.sets_in_words)

    def read(self, scores: Data, labels: Data) -> Rows:
        rows = self.inner.read(scores, labels)
        fused, gather, count_kept, ranking = rows.fused, rows.gather, rows.count_kept, rows.ranking
        rows = rows._replace(spec=rows.spec._replace(cutoff=not rows.spec.cutoff), ranking=lambda: -ranking())
        if isinstance(rows.parts[0], Things):
            return rows._replace(parts=(rows.parts[0].negated(),))
        return rows._replace(
            to_steps=lambda scores, *others: rows.to_steps(_negated(scores), *others),
            fused=(lambda tally, scores, labels: fused(tally, _negated(scores), labels)) if fused else None,
            in_place=False,
            gather=(lambda scores, labels: gather(_negated(scores), labels)) if gather else None,
            count_kept=(lambda scores, lam: count_kept(_negated(scores), -lam)) if count_kept else None,
        )

    def sets(self, scores: Data, lam: Thresholds) -> Any:
        return self.inner.sets(_negated(as_items(scores, "scores")), _mirrored(lam))

    mask = sets

    def cut(self, lam: Thresholds) -> Cut | None:
        cut = self.inner.cut(_mirrored(lam))
        return cut and cut._replace(sign=-cut.sign)

    def measure(self, scores: Data, labels: Data, lam: Thresholds) -> Measured:
        return self.inner.measure(_negated(as_items(scores, "scores")), labels, _mirrored(lam))


def oriented(engine: Engine, sets: str = AT_MOST) -> Engine:
    """For a loss with the option. `sets` describes them when it is on."""
    return Distances(engine, sets) if engine.loss.lower_is_better else engine


@dataclass(frozen=True, eq=False)
class Exceeds(BuiltinLoss, name="exceeds"):
    """1 if another loss is above `above`, else 0, with that loss's sets. So alpha bounds the chance of it.

    With the false negative rate, above=0.2 and alpha=0.1 say that 90% of images have a recall of at least 0.8.
    With `IntervalMiss` and above=0, all of a sample's outputs are covered together. `loss` may be a name, or
    your own, and its parameters can be read off this one.

    >>> from crcx.losses import Exceeds
    >>> Exceeds("false_negative_rate", 0.4).measure([[0.9, 0.2], [0.9, 0.8]], [[1, 1], [1, 1]], 0.5)
    (array([1., 0.]), array([1., 2.]))
    """

    loss: Annotated[Loss | str, Parameter(lambda loss, _: as_engine(loss).loss)]
    above: Annotated[float, Parameter(real)] = 0

    def _check(self) -> None:
        self._make_engine()

    def __getattr__(self, name: str) -> Any:
        """Such as `classes`, by which columns are checked."""
        if "loss" in vars(self) and not name.startswith("_") and name in parameters_of(self.loss):
            return getattr(self.loss, name)
        raise AttributeError(f"Exceeds has no attribute {name!r}")

    def _make_engine(self) -> Engine:
        return ExceedsEngine(self, engine_of(self.loss))


def _spec(inner: LossSpec, above: float) -> LossSpec:
    if inner.selective or inner.pooled:
        raise ValueError("Exceeds is for a loss of each sample, which selective risk and a pooled risk are not")
    if not inner.bounds[0] <= above < inner.bounds[1]:
        raise ValueError(f"above must be at least {inner.bounds[0]:g} and below {inner.bounds[1]:g}, not {above:g}")
    return inner._replace(bounds=(0.0, 1.0), binary=True)


class ExceedsEngine(Wrapper):
    def __init__(self, loss: Exceeds, inner: Engine) -> None:
        super().__init__(loss, inner)
        self.above = loss.above
        self.spec = None if inner.spec is None else _spec(inner.spec, self.above)

    def describe(self) -> Words:
        inner = self.inner
        above = repr(self.above).removesuffix(".0")  # every digit: 1 - 0.8 is below 0.2, so a loss of 0.2 is above it
        return inner.words._replace(
            loss=f"1 if the following is above {above}, else 0. {inner.words.loss}",
            in_units=lambda risk: f"a chance of {1 - risk:.6g} that the inner loss is at most {above}",
            out_of_reach="",
        )

    def settled(self, shape: tuple[int, ...], labels: Data | None) -> Engine:
        inner = self.inner.settled(shape, labels)
        return self if inner is self.inner else ExceedsEngine(replace(self.loss, loss=inner.loss), inner)

    def read(self, scores: Data, labels: Data) -> Rows:
        rows = self.inner.read(scores, labels)
        return rows._replace(
            spec=_spec(rows.spec, self.above),
            to_steps=lambda *parts: kernels.exceeds(rows.to_steps(*parts), self.above),
            fused=None,
            gather=None,
            takes_window=False,
        )

    def measure(self, scores: Data, labels: Data, lam: Thresholds) -> Measured:
        measured = self.inner.measure(scores, labels, lam)
        losses = np.asarray(measured.losses, float)
        return measured._replace(losses=np.where(np.isnan(losses), np.nan, losses > self.above))
