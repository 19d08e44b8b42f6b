"""Results with a threshold for each group, or for each class."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from crcx._core.arrays import Array, is_dask
from crcx._core.errors import listing, warn
from crcx._core.keys import encode
from crcx._core.loss import Loss
from crcx._results import report, text
from crcx._results.calibration import Calibration, Result, by_rows, usable
from crcx._results.evaluation import Evaluation, broken_down, evaluate, summarise
from crcx._results.rowwise import measure_each, predict_each, row_count
from crcx.losses import _channels
from crcx.losses._builtin import measure_rows
from crcx.losses._classes import ClassLoss


@dataclass(frozen=True, repr=False)
class Keyed(Result, Mapping[Any, Calibration]):
    _noun: ClassVar[str]
    _members: dict[Any, Calibration]

    def __getitem__(self, key: Any) -> Calibration:
        return self._members[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    @property
    def _first(self) -> Calibration:
        return next(iter(self._members.values()))

    @property
    def loss(self) -> Loss | None:
        """The loss that all thresholds share."""
        return self._first.loss

    def _concerns(self) -> list[str]:
        concerns = ((key, cal._concern()) for key, cal in self._members.items())
        return [f"{self._noun.capitalize()} {key!r}: {concern.text}" for key, concern in concerns if concern]

    def _sets_note(self) -> str:
        return f"Each {self._noun} has its own lambda_hat."

    def __str__(self) -> str:
        first = self._first
        level = report.level(first) if len({cal.alpha for cal in self.values()}) == 1 else "its alpha"
        promise = f"Within each {self._noun} marked ok or saturated, taken alone: {first._guarantee.promise(level)}"
        entries = report.terms(first, promise.replace("one subgroup", "a narrower subgroup"))
        entries.insert(4, ("", self._sets_note()))
        columns = ["n", "alpha", "lambda_hat", "empirical_risk"]
        if first._guarantee.has_jump_bounds and first._jumps:
            columns += ["M", "risk_lower_bound"]
            entries.append(
                (
                    "Tightness",
                    "M is observed. The lower bound is alpha - (M+2)(B-A)/(n+1), on average over calibrations.",
                )
            )
        rows = [(key, *(getattr(cal, name) for name in columns), _state(cal)) for key, cal in self.items()]
        warnings = text.paragraphs("", [("Warning", concern) for concern in self._concerns()])
        head = text.paragraphs(report.title(first, f", per {self._noun}"), entries)
        return f"{head}\n\n{text.table([self._noun, *columns, 'state'], rows)}\n{warnings}".rstrip()

    def __repr__(self) -> str:
        return f"<Calibration per {self._noun}, for {listing(self)}; print it for more>"


def _state(cal: Calibration) -> str:
    if not cal.feasible:
        return "infeasible"
    if cal._concern():
        return "see warning"
    if cal.saturated:
        return "saturated"
    return "ok; lower bound may not apply" if cal._guarantee.has_jump_bounds and cal._near_saturation() else "ok"


@dataclass(frozen=True, repr=False)
class PerGroup(Keyed):
    """A mapping from each group to its `Calibration`. A group that was never seen gets the largest sets."""

    _noun = "group"

    def _thresholds(self, scores: Any, by: Any) -> Array:
        groups, codes = encode(by, "by", row_count(scores))
        frame = self._first._frame
        if unseen := [group for group in groups if group not in self._members]:
            warn(f"The groups {listing(unseen)} had no calibration samples, so their sets are the largest.")
        lams = [self[group].lambda_hat if group in self._members else frame.mirror(frame.ends[1]) for group in groups]
        return np.array(lams)[codes]

    def predict(self, scores: Any, by: Any) -> Any:
        """Each row's set, at the threshold of its group."""
        return predict_each(usable(self.loss, self._first._data, scores).predict, self._thresholds(scores, by), scores)

    def predict_mask(self, scores: Any, by: Any) -> Any:
        """The same as booleans in the scores' shape."""
        return predict_each(usable(self.loss, self._first._data, scores)._mask, self._thresholds(scores, by), scores)

    def evaluate(self, scores: Any, labels: Any, by: Any, *, clusters: Any = None) -> Evaluation:
        """Risk and set size over all rows, and as a mapping for each group."""
        measure = usable(self.loss, self._first._data, scores).measure
        return summarise(*measure_each(measure, self._thresholds(scores, by), scores, labels), by, clusters)


@dataclass(frozen=True, repr=False)
class PerClass(Keyed):
    """A mapping from each class, in the order of axis 1, to its `Calibration`."""

    _noun = "class"

    def _sets_note(self) -> str:
        widened = {
            "weighted": " The set is then widened to an interval.",
            "divergence": " A class also joins at that of any class beyond it, seen from the start.",
        }
        return "Each class joins at its own lambda_hat." + widened.get(getattr(self.loss, "_family", ""), "")

    def _apply(self, method: str, scores: Any) -> Any:
        loss, lams = usable(self.loss, self._first._data, scores), [cal.lambda_hat for cal in self.values()]
        if isinstance(loss, ClassLoss):
            return by_rows(partial(getattr(loss, method), lam=lams), scores)
        return by_rows(partial(_channels.predict, loss, lams), scores)

    def predict(self, scores: Any) -> Any:
        """The sets, in which each class joins at its own threshold."""
        return self._apply("_predict", scores)

    def predict_mask(self, scores: Any) -> Any:
        """The same as booleans in the scores' shape."""
        return self._apply("_predict_mask", scores)

    def evaluate(self, scores: Any, labels: Any, *, by: Any = None, clusters: Any = None) -> Evaluation:
        """Risk and set size over all rows, and as a mapping for each class, or for each group of `by`.

        For the false negative rate, a row's loss is the mean over the classes that it counts for.
        """
        if is_dask(scores):
            raise ValueError("a result per class cannot evaluate Dask arrays. Call .compute() on them.")
        loss = usable(self.loss, self._first._data, scores)
        if isinstance(loss, ClassLoss):
            measure = partial(loss._measure, lam=[cal.lambda_hat for cal in self.values()])
            by = labels if by is None else by
            return evaluate(lambda *inputs: measure_rows(loss._read(*inputs), measure), scores, labels, by, clusters)
        _, channels = _channels.split(loss, scores, labels, len(self))
        parts = {
            key: cal.evaluate(*pair, clusters=clusters) for (key, cal), pair in zip(self.items(), channels, strict=True)
        }
        losses = np.array([part.losses for part in parts.values()])
        counted = np.count_nonzero(~np.isnan(losses), 0)
        means = np.nansum(losses, 0) / np.where(counted, counted, np.nan)
        whole = summarise(means, sum(part.sizes for part in parts.values()), by, clusters)
        return broken_down(whole, parts) if by is None else whole
