"""The four targets, each a share of some of the cases."""

from collections.abc import Callable
from typing import NamedTuple

from crcx._binary.cases import NEGATIVE, POSITIVE
from crcx._core.arrays import Array


class Target(NamedTuple):
    name: str
    side: str  # the threshold that it sets: "lower" or "upper"
    monotone: bool  # a share of one true class, so it does not depend on the prevalence
    meaning: str
    among: Callable[[Array, Array], Array]  # from decisions and truth: the cases that it is a share of
    good: Callable[[Array, Array], Array]  # and of those, the ones that count towards it


TARGETS = {
    target.name: target
    for target in (
        Target(
            "recall",
            side="lower",
            monotone=True,
            meaning="the share of positives that are not called negative",
            among=lambda decisions, truth: truth,
            good=lambda decisions, truth: decisions != NEGATIVE,
        ),
        Target(
            "specificity",
            side="upper",
            monotone=True,
            meaning="the share of negatives that are not called positive",
            among=lambda decisions, truth: ~truth,
            good=lambda decisions, truth: decisions != POSITIVE,
        ),
        Target(
            "precision",
            side="upper",
            monotone=False,
            meaning="the share of the cases called positive that are positive",
            among=lambda decisions, truth: decisions == POSITIVE,
            good=lambda decisions, truth: truth,
        ),
        Target(
            "npv",
            side="lower",
            monotone=False,
            meaning="the share of the cases called negative that are negative",
            among=lambda decisions, truth: decisions == NEGATIVE,
            good=lambda decisions, truth: ~truth,
        ),
    )
}
