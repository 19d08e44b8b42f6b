"""The walk from starts that are thresholds: given, or chosen on rows that are set aside."""

from dataclasses import dataclass, replace

import numpy as np

from crcx._core.errors import InfeasibleError, listing
from crcx._core.pieces import Pieces, merged
from crcx._core.rows import Rows
from crcx._core.solver import Solution, Window
from crcx._guarantees.base import Finding, Terms
from crcx._guarantees.inequalities import PValue, divergence
from crcx._guarantees.probable import Probable, least_alpha
from crcx._guarantees.sequence import Walk, fewest_passing
from crcx._guarantees.why_not import Failure
from crcx._problem import Problem, require_samples
from crcx._sources.memory import MemorySource
from crcx_ext.kernels import RowError

PILOT_SHARE = 10  # one row in so many is set aside to choose starts
TWO_STARTS_FROM = 20  # times the fewest answers that could pass: below it, rows are too few to afford two tests
ONE_START_AT = 0.6  # of the way to the strongest evidence


def default_starts(pilot: Pieces, p: PValue, alpha: float, delta: float, tested: int) -> list[float]:
    """Starts, along t, from rows that are set aside for the purpose."""
    points = pilot.whole.points
    sums = pilot.whole.sums[1:]
    counts = pilot.counts()[1:]
    if not len(points):
        return [pilot.frame.ends[1 if pilot.frame.selective else 0]]
    if not pilot.frame.selective:
        best = int(sums.argmin())
        return sorted({float(points[best // 2]), float(points[best])})

    def keeping(rows: float) -> float:
        return float(points[min(int(np.searchsorted(counts, rows, "right")), len(points) - 1)])

    # In rows of the pilot: where the evidence is strongest, and the least that could pass with no error.
    strongest = counts[np.argmax(counts * divergence(sums / counts, alpha))]
    least = (fewest_passing(p, alpha, delta) or tested) * pilot.summary.n / tested
    if strongest < TWO_STARTS_FROM * least:
        return [keeping(max(ONE_START_AT * strongest, 2 * least))]
    return sorted({keeping((strongest - 1) / 2), keeping(strongest - 1)})


def curve_of(rows: Rows, window: Window) -> Pieces:
    return merged(MemorySource(rows).fold(window), rows.frame)


def _split_curves(rows: Rows, window: Window, seed: int | None) -> tuple[Pieces, Pieces]:
    """The curve of a random share of the rows, and that of the rest."""
    aside = np.zeros(rows.size, bool)
    aside[np.random.default_rng(seed).choice(rows.size, rows.size // PILOT_SHARE, replace=False, shuffle=False)] = True
    try:
        return curve_of(rows.select(np.flatnonzero(aside)), window), curve_of(
            rows.select(np.flatnonzero(~aside)), window
        )
    except RowError:
        MemorySource(rows).fold(window._replace(low=0, high=0))  # names the first bad row of all
        raise


def _share_kept(rows: Rows, lam: float) -> float | None:
    if rows.count_kept is None:
        return None
    kept, items = np.sum([rows.count_kept(rows.cut(chunk).parts[0], lam) for chunk in rows.chunks()], 0).tolist()
    return kept / max(items, 1)


@dataclass(frozen=True)
class Walked(Probable):
    """Without `starts`, it sets rows aside with its `seed` to choose them."""

    name = "learn_then_test"
    title = "Learn then test"
    saved = Probable.saved | {
        "starts": tuple[float, ...],
        "seed": int | None,
        "set_aside": int,
        "share_kept": float | None,
    }
    needs_rows = True
    starts: tuple[float, ...]
    seed: int | None
    set_aside: int = 0
    share_kept: float | None = None

    def solve(self, problem: Problem, curve: bool) -> Finding:
        rows = problem.source.rows()
        frame = problem.source.frame
        window = self.window(frame)._replace(monotone=False)
        pilot, pieces = (None, curve_of(rows, window)) if self.starts else _split_curves(rows, window, self.seed)
        require_samples(pieces.summary.n, problem.rows)

        def attempt(alpha: float) -> tuple[Walk, list[float], float | None]:
            walk = Walk(pieces, self.p, frame.scale(alpha))
            starts = list(map(frame.mirror, self.starts))
            if pilot is not None:
                starts = default_starts(pilot, self.p, walk.alpha, self.delta, pieces.summary.n)
            return walk, starts, walk.furthest(starts, self.delta, hand_on=pilot is not None)

        def least() -> str | None:
            return least_alpha(frame, lambda alpha: attempt(alpha)[-1] is not None)

        walk, starts, t = attempt(self.alpha)
        if t is None:
            failure = Failure(walk, frame, self.delta, rows.size)
            raise self._refusal(failure.reason(failure.rows_for(list(map(walk.piece, starts))), least))
        total = float(walk.sums[walk.piece(t)])
        count = float(walk.counts[walk.piece(t)])
        kept = count / pieces.summary.n if frame.selective else _share_kept(problem.given or rows, frame.mirror(t))
        set_aside = 0 if pilot is None else rows.size // PILOT_SHARE
        walked = replace(self, starts=tuple(map(frame.mirror, starts)), set_aside=set_aside, share_kept=kept)
        return Finding(walked, Solution(t, total, True, pieces.summary, pieces), divisor=count, untested=set_aside)

    def _refusal(self, reason: str) -> InfeasibleError:
        seed = "" if self.seed is None else f" (seed={self.seed})"
        return InfeasibleError(
            f"Nothing is certified at alpha = {self.alpha:g} and delta = {self.delta:g}{seed}. {reason}"
        )

    @property
    def measured_on(self) -> str:
        return "the calibration data that was tested" if self.set_aside else "the calibration data"

    def promise(self, terms: Terms) -> str:
        return (
            f"With probability at least {1 - self.delta:.15g} (delta = {self.delta:g}) over calibration sets, either "
            f"nothing is certified or the risk on new {terms.unit}s is at most {terms.level}. There is no bound on "
            f"the expected risk, and nothing is promised for one {terms.unit} or {terms.subgroup}."
        )

    def assumption(self, terms: Terms) -> str:
        return (
            f"The {terms.unit}s are independent and drawn alike (i.i.d.), none was used to fit the model, and the "
            f"starts were chosen without looking at the {terms.unit}s tested, not even at their scores."
        )

    def method(self, terms: Terms) -> str:
        text = f"The {self.inequality} inequality on every piece of the curve, up to the first that fails, from the "
        text += f"{'starts' if len(self.starts) > 1 else 'start'} {listing(self.starts)}"
        if self.seed is not None:
            text += f", chosen on {self.set_aside:,} {terms.unit}s set aside with seed={self.seed}"
        if self.share_kept is not None:
            tested = " tested" if self.set_aside and terms.frame.selective else ""
            text += f". Of the answers{tested}, the share kept is {self.share_kept:.4g}"
        return f"{text}."
