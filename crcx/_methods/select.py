"""Selecting from a batch of candidates, with a bound on the expected share of false picks."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crcx._input.arrays import Array, Data, as_column, as_numbers
from crcx._input.checks import between, flag, warn
from crcx._input.containers import index_of
from crcx._input.labels import Labels, declared_coding
from crcx._input.pairing import computed
from crcx._input.precision import float_type, rounded
from crcx._input.threads import item_chunks, over_chunks
from crcx._results.decisions import Decisions, read_scores
from crcx._results.report import Findings, Report, Table, unbroken
from crcx._solver.arguments import read_arguments
from crcx._solver.budget import TOLERANCE
from crcx.losses._base import positives_score_lower
from crcx_ext.kernels import count_at_least, keyword

FEW_PICKS = 50
SMALL_BATCHES = (
    "Small batches do not add up. One in which nothing is selected counts as 0, so the false share of all the picks of "
    "many small batches can be far above fdr. Select from all the candidates at once."
)


@dataclass(frozen=True, eq=False, repr=False)
class Selection(Findings):
    """What `select` gives: for each candidate of the batch, in its order, `mask` says whether it is selected, and
    `p_values` has its conformal p-value. `fdr` is the level that was asked for, and `n` counts the labelled rows.

    It has no `predict`, since a candidate's fate depends on the others of its batch.
    """

    __module__ = "crcx"

    mask: NDArray[np.bool_]
    p_values: NDArray[np.float64]
    fdr: float
    n: int
    _negatives: int
    _rule: str
    _labels: str
    _index: Any  # that of the new scores, if they were a series

    def to_frame(self) -> Any:
        """A pandas frame of `mask` and `p_value`, with the index of the new scores if they had one."""
        frame = super().to_frame()
        return frame if self._index is None else frame.set_axis(self._index)

    def _table(self) -> Table:
        return [], {"mask": self.mask, "p_value": self.p_values}  # type: ignore[dict-item]

    def _report(self) -> Report:
        picks = np.count_nonzero(self.mask)
        promise = (
            f"The expected share of negatives among those selected is at most {unbroken(f'fdr = {self.fdr:g}')}, "
            "counting 0 if none is. That is a mean over labelled sets and batches."
        )
        assumed = (
            "The labelled rows and the candidates are independent and drawn alike (i.i.d.), and none was used to fit "
            "the model."
        )
        instead = (
            "For a cut-off to apply to one case at a time, or a precision that holds with probability 1 - delta, use "
            "calibrate_binary(precision=...). It usually keeps fewer."
        )
        entries = [
            ("Promise", promise),
            ("Selected", f"{picks:,} of {len(self.mask):,} candidates. {self._rule}"),
            (
                "Next",
                "Take the selected candidates as a whole: nothing is promised for a part of them." if picks else "",
            ),
            ("Caution", "One batch often lands above fdr: up to about half of them do."),
            ("Caution", SMALL_BATCHES),
            ("Assumes", assumed),
            ("Data", f"{self.n:,} labelled rows; {self._negatives:,} are negative"),
            ("Labels", self._labels),
            ("Instead", instead),
        ]
        return Report("Selection from a batch", entries)

    def __repr__(self) -> str:
        return f"<Selection of {np.count_nonzero(self.mask):,} of {len(self.mask):,} candidates; print it for more>"


def select(
    scores: Data,
    labels: Data,
    new_scores: Data,
    *,
    fdr: float,
    positive: Labels = None,
    ignore: Labels = None,
    lower_is_better: bool = False,
) -> Selection:
    """Shortlist a batch of candidates, so that the expected share of negatives among those selected is at most `fdr`.

    Parameters
    ----------
    scores, labels
        One of each for every labelled row. Higher scores stand for positives.
    new_scores
        The same model's scores for the whole batch.
    fdr
        The false discovery rate to allow, between 0 and 1.
    positive, ignore
        As in `calibrate_binary`.
    lower_is_better
        Lower scores stand for positives.

    Returns
    -------
    Selection
        Its `mask` may select nothing. If it selects some but fewer than 50, there is a warning.

    See Also
    --------
    calibrate_binary : A cut-off for single cases, whose precision holds with probability 1 - delta.

    Examples
    --------
    >>> import crcx
    >>> scores, labels = range(1, 10), [0, 0, 0, 0, 1, 1, 1, 1, 1]
    >>> shortlist = crcx.select(scores, labels, [9.5, 4.5, 4, 2.5] * 25, fdr=0.2)
    >>> shortlist.mask[:4], shortlist.p_values[:4]
    (array([ True,  True, False, False]), array([0.1, 0.1, 0.2, 0.3]))
    """
    fdr, lower_is_better = between(fdr, "fdr"), flag(lower_is_better, "lower_is_better")
    coding = declared_coding(positive, ignore)
    given = read_arguments(Decisions(coding), (scores, labels))
    [new_scores] = computed({"new_scores": new_scores}).values()
    candidates = as_numbers(new_scores, "new_scores")
    known, new = read_scores(given.scores), read_scores(candidates, "new_scores")
    types = {given.form.dtype, float_type(new_scores, candidates)}
    if len(types) > 1 and None not in types:  # a candidate that should tie with some negatives could lie above them
        for name in sorted(map(str, types)):
            known, new = read_scores(rounded(known, name)), read_scores(rounded(new, name))
    if lower_is_better:
        known, new = -known, -new
    marks = coding.read(as_column(given.labels, "labels", len(known)))
    coding.refuse_absent([marks.seen])
    counted = slice(None) if ignore is None else ~marks.ignored()
    known, truth = known[counted], marks.truth()[counted]
    if not len(known):
        raise ValueError("there are no labelled rows to compare the candidates with")
    if not truth.any():
        warn(f"No labelled row is positive. Check the labels, and {keyword('positive=')}.")
    _doubt_direction(known, truth, lower_is_better)

    negatives, n = known[~truth], len(known)
    above = _negatives_above(negatives, new)
    mask = _picks(above, n, fdr)
    picks = int(np.count_nonzero(mask))
    if 0 < picks < FEW_PICKS:
        warn(f"Only {picks} of the candidates are selected, so their false share may be far from fdr. {SMALL_BATCHES}")

    rule = f"No k has its k-th least p-value within fdr k/m. With these labels, none can be below 1/{n + 1:,}."
    if picks:
        picked = read_scores(candidates)[mask]  # as they came, not rounded
        cut = f"score <= {picked.max().item()!r}." if lower_is_better else f"score >= {picked.min().item()!r}."
        rule = f"They are those with {unbroken(cut)}"
    p_values = _p_values(above, n)
    mask.flags.writeable = p_values.flags.writeable = False
    return Selection(mask, p_values, fdr, n, len(negatives), rule, coding.describe(marks.seen), index_of(new_scores, 0))


def _negatives_above(negatives: Array, new: Array) -> Array:
    """For each new score, how many of the negatives' are at least as high."""
    falling = -np.sort(-negatives)
    return np.concatenate(over_chunks(lambda chunk: count_at_least(falling, new[chunk]), item_chunks(new)))


def _p_values(above: Array, n: int) -> Array:
    """The candidate counts as one more negative."""
    return (above + 1) / (n + 1)


def _picks(above: Array, n: int, fdr: float) -> Array:
    """Benjamini and Hochberg's rule. The p-values take few values, so counting stands in for a sort."""
    ranks = np.bincount(above).cumsum()
    p_values = _p_values(np.arange(len(ranks)), n)
    passing = np.flatnonzero(p_values * len(above) <= (fdr + TOLERANCE) * ranks)
    return above <= passing.max(initial=-1)


def _doubt_direction(scores: Array, truth: Array, lower_is_better: bool) -> None:
    if positives_score_lower(scores, truth):
        found, remedy = ("higher", "leave out") if lower_is_better else ("lower", "pass")
        warn(
            f"Positives score clearly {found} than negatives, so little will be selected. Check which label is the "
            f"positive one, or {remedy} {keyword('lower_is_better=True')}."
        )
