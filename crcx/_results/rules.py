"""Which threshold a row or a class gets. A rule knows nothing of how thresholds were found."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from crcx._guarantees.expected import RatioTable
from crcx._guarantees.fit import Fit, Scope
from crcx._input.arrays import as_weights, row_count
from crcx._input.checks import listing, warn
from crcx._input.keys import encode
from crcx._solver.rows import PerClassPredictor, Predictor, Scorer

APART = "The loss is taken on each class alone, so nothing is promised for all of a sample's classes together."


class Rule(ABC):
    kind: ClassVar[str]  # its name in a saved file
    argument: ClassVar[str] = ""  # what gives each row its own threshold, if anything does
    fit: Fit  # of its threshold, or of its first

    @abstractmethod
    def thresholds(self, scores: Any, given: Any) -> Any:
        """The `lam` of its predictor. `given` is the user's `argument`."""

    def predictor(self, scorer: Scorer) -> Predictor:
        return scorer

    def note(self, scorer: Scorer) -> str:
        """What it adds to the description of the sets."""
        return ""


@dataclass(frozen=True)
class Fixed(Rule):
    kind = "calibration"
    fit: Fit

    def thresholds(self, scores: Any, given: None) -> Any:
        return self.fit.lambda_hat


@dataclass(frozen=True)
class ByRatio(Rule):
    kind = "shifted"
    argument = "ratios"
    fit: Fit
    table: RatioTable

    def thresholds(self, scores: Any, given: Any) -> Any:
        return self.table.thresholds(as_weights(given, "ratios", row_count(scores)))

    def note(self, scorer: Scorer) -> str:
        return "Each sample's lambda_hat comes from its ratio and the table of points and sums."


class ByKey(Rule):
    noun: ClassVar[str]

    def __init__(self, members: Mapping[Any, Fit]) -> None:
        self.members = members
        self.fit = next(iter(members.values()))

    def member(self, key: Any, scorer: Scorer) -> Fit:
        """With its scope, so that it can stand alone."""
        predictor = self.predictor(scorer)
        widened = isinstance(predictor, PerClassPredictor) and bool(predictor.widening)
        return self.members[key]._replace(scope=Scope(f"{self.noun} {key!r}", widened))


class ByGroup(ByKey):
    kind = "per_group"
    noun = "group"
    argument = "by"

    def thresholds(self, scores: Any, given: Any) -> Any:
        groups, codes = encode(given, "by", row_count(scores))
        if unseen := [group for group in groups if group not in self.members]:
            warn(
                f"The groups {listing(unseen)} had no calibration samples, so their sets are the largest, or the "
                "smallest where the loss counts false items that are kept."
            )
        largest = self.fit.spec.mirror(self.fit.spec.ends[1])
        lams = [self.members[group].lambda_hat if group in self.members else largest for group in groups]
        return np.array(lams, np.float64)[codes]

    def note(self, scorer: Scorer) -> str:
        return "Each group has its own lambda_hat."


class ByClass(ByKey):
    kind = "per_class"
    noun = "class"

    def __init__(self, members: Mapping[Any, Fit], one_label_a_row: bool = False) -> None:
        super().__init__(members)
        self.one_label_a_row = one_label_a_row  # which says how a user's own loss is split

    def thresholds(self, scores: Any, given: None) -> Any:
        return [fit.lambda_hat for fit in self.members.values()]

    def predictor(self, scorer: Scorer) -> Predictor:
        return scorer.per_class(self.one_label_a_row).among(list(self.members))

    def note(self, scorer: Scorer) -> str:
        predictor = scorer.per_class(self.one_label_a_row)
        return f"Each class joins at its own lambda_hat. {APART if predictor.apart else predictor.widening}".strip()
