"""Fixed-sequence testing along every piece of the exact curve, after Learn then Test, arXiv:2110.01052."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from crcx._core.budget import least_n
from crcx._core.errors import InfeasibleError, listing
from crcx._core.pieces import Pieces, merged
from crcx._core.rows import Rows
from crcx._core.solver import Solution, Window
from crcx._guarantees.base import Finding, Terms
from crcx._guarantees.inequalities import PValue, divergence
from crcx._guarantees.probable import Probable, least_alpha
from crcx._problem import Problem, require_samples
from crcx._sources.memory import MemorySource
from crcx_ext.kernels import RowError

AT_ONCE = 64  # pieces whose p-values are cheaper to compute than to bound
PILOT_SHARE = 10  # one row in so many is set aside to choose starts
TWO_STARTS_FROM = 20  # times the fewest answers that could pass: below it, rows are too few to afford two tests
ONE_START_AT = 0.6  # of the way to the strongest evidence


class Walk:
    """The tests of one curve at one level. Piece i lies between breakpoints i - 1 and i, along t."""

    def __init__(self, pieces: Pieces, p: PValue, alpha: float) -> None:
        self.points, self.sums, self.counts = pieces.whole.points, pieces.whole.sums, pieces.counts()
        self.p, self.alpha = p, alpha

    def piece(self, t: float) -> int:
        return int(np.searchsorted(self.points, t, "right"))

    def first_failure(self, piece: int, delta: float) -> int:
        """The first piece from here on with p > delta, or one past the last."""
        width = 1
        while piece < len(self.sums):
            stretch = slice(piece, piece + width)
            if width <= AT_ONCE:
                failed = ~(self.p(self.sums[stretch], self.counts[stretch], self.alpha) <= delta)
                if failed.any():
                    return piece + int(failed.argmax())
            # p rises with the sum and falls with the count, so this one test bounds all in the stretch.
            elif not self.p(self.sums[stretch].max(), self.counts[piece], self.alpha) <= delta:
                width //= 2
                continue
            piece, width = piece + width, 2 * width
        return len(self.sums)

    def furthest(self, starts: Sequence[float], delta: float, hand_on: bool) -> float | None:
        """Walk from each start at its share of delta. With `hand_on`, one that passes the next hands it on."""
        best, share, failure = None, 0.0, -1
        for start in sorted(starts):
            piece = self.piece(start)
            share = delta / len(starts) + (share if hand_on and failure > piece else 0)
            failure = self.first_failure(piece, share)
            if failure > piece:
                reached = float(self.points[failure - 2]) if failure > piece + 1 else start
                best = reached if best is None else max(best, reached)
        return best


def default_starts(pilot: Pieces, p: PValue, alpha: float, delta: float, tested: int) -> list[float]:
    """Starts, along t, from rows that are set aside for the purpose."""
    points, sums, counts = pilot.whole.points, pilot.whole.sums[1:], pilot.counts()[1:]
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


def fewest_passing(p: PValue, alpha: float, delta: float) -> int | None:
    return least_n(lambda n: bool(p(0.0, n, alpha) <= delta))


def why_not(walk: Walk, starts: Sequence[float], delta: float, rows: int, least: Callable[[], str | None]) -> str:
    """Whether more labels would certify a start, or the model is too weak. `rows` includes those set aside."""
    delta, n, last = delta / len(starts), walk.counts[-1], len(walk.sums) - 1
    fewest = fewest_passing(walk.p, walk.alpha, delta) or n + 1
    needs = []
    for start in starts:
        piece = walk.piece(start)
        # A handful of answers says little of the model, so it is judged on as many as could pass.
        judged = min(max(piece, int(np.searchsorted(walk.counts, fewest)) if walk.counts[0] < n else 0), last)
        risk = walk.sums[judged] / max(walk.counts[judged], 1)
        if risk < walk.alpha:
            share = max(walk.counts[piece], 1) / max(n, 1) * (n / rows if n else 1)

            def enough(total: int, risk: float = risk, share: float = share) -> bool:
                kept = np.floor(total * share + 1e-9)
                return total > rows and bool(walk.p(risk * kept, kept, walk.alpha) <= delta)

            needs.append(least_n(enough))
    if any(needs):
        return (
            f"The labels are too few: the risk seen is below alpha, and at that rate about n = "
            f"{min(filter(None, needs))} would do, where there are {rows:,}. A start that keeps more may need fewer."
        )
    level = least()
    support = f"The least alpha that these rows support is {level}." if level else "These rows support no alpha."
    return f"The model is too weak: the risk seen at the start is not below alpha. {support}"


def _curve(rows: Rows, window: Window) -> Pieces:
    return merged(MemorySource(rows).fold(window), rows.frame)


def _split_curves(rows: Rows, window: Window, seed: int | None) -> tuple[Pieces, Pieces]:
    """The curve of a random share of the rows, and that of the rest."""
    aside = np.zeros(rows.size, bool)
    aside[np.random.default_rng(seed).choice(rows.size, rows.size // PILOT_SHARE, replace=False, shuffle=False)] = True
    try:
        return _curve(rows.select(np.flatnonzero(aside)), window), _curve(rows.select(np.flatnonzero(~aside)), window)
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
        rows, frame = problem.source.rows(), problem.source.frame
        window = self.window(frame)._replace(monotone=False)
        pilot, pieces = (None, _curve(rows, window)) if self.starts else _split_curves(rows, window, self.seed)
        require_samples(pieces.summary.n, problem.rows)

        def attempt(alpha: float) -> tuple[Walk, list[float], float | None]:
            walk, starts = Walk(pieces, self.p, frame.scale(alpha)), list(map(frame.mirror, self.starts))
            if pilot is not None:
                starts = default_starts(pilot, self.p, walk.alpha, self.delta, pieces.summary.n)
            return walk, starts, walk.furthest(starts, self.delta, hand_on=pilot is not None)

        def least() -> str | None:
            return least_alpha(frame, lambda alpha: attempt(alpha)[-1] is not None)

        walk, starts, t = attempt(self.alpha)
        if t is None:
            seed = "" if pilot is None else f" (seed={self.seed})"
            raise InfeasibleError(
                f"Nothing is certified at alpha = {self.alpha:g} and delta = {self.delta:g}{seed}. "
                + why_not(walk, starts, self.delta, rows.size, least)
            )
        total, count = float(walk.sums[walk.piece(t)]), float(walk.counts[walk.piece(t)])
        kept = count / pieces.summary.n if frame.selective else _share_kept(problem.given or rows, frame.mirror(t))
        set_aside = 0 if pilot is None else rows.size // PILOT_SHARE
        walked = replace(self, starts=tuple(map(frame.mirror, starts)), set_aside=set_aside, share_kept=kept)
        return Finding(walked, Solution(t, total, True, pieces.summary, pieces), divisor=count, untested=set_aside)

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
