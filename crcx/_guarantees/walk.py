"""Fixed-sequence testing along every piece of the exact curve, after Learn then Test, arXiv:2110.01052."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from crcx._core.budget import least_n
from crcx._core.curve import RiskCurve
from crcx._core.errors import listing
from crcx._guarantees.inequalities import P_VALUES, PValue, divergence
from crcx._guarantees.probable import Probable

AT_ONCE = 64  # pieces whose p-values are cheaper to compute than to bound


class Walk:
    """The tests of one curve at one level. Piece i lies between breakpoints i - 1 and i, along t."""

    def __init__(self, curve: RiskCurve, p: PValue, alpha: float) -> None:
        self.points, self.sums, self.counts = curve._points, curve._sums, curve._counts()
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
        best, level, failure = None, 0.0, -1
        for start in sorted(starts):
            piece = self.piece(start)
            level = delta / len(starts) + (level if hand_on and failure > piece else 0)
            failure = self.first_failure(piece, level)
            if failure > piece:
                reached = float(self.points[failure - 2]) if failure > piece + 1 else start
                best = reached if best is None else max(best, reached)
        return best


def default_starts(pilot: RiskCurve, p: PValue, alpha: float, delta: float, tested: int) -> list[float]:
    """Starts, along t, from rows that are set aside for the purpose."""
    points, sums, counts = pilot._points, pilot._sums[1:], pilot._counts()[1:]
    if not len(points):
        return [pilot._frame.ends[1 if pilot._frame.selective else 0]]
    if not pilot._frame.selective:
        best = int(sums.argmin())
        return sorted({float(points[best // 2]), float(points[best])})

    def keeping(rows: float) -> float:
        return float(points[min(int(np.searchsorted(counts, rows, "right")), len(points) - 1)])

    # In rows of the pilot: where the evidence is strongest, and the least that could pass with no error.
    strongest = counts[np.argmax(counts * divergence(sums / counts, alpha))]
    least = (fewest_passing(p, alpha, delta) or tested) * pilot._summary.n / tested
    if strongest < 20 * least:  # too few rows to afford two tests
        return [keeping(max(0.6 * strongest, 2 * least))]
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


@dataclass(frozen=True)
class Walked(Probable):
    """A record of a walk, which `learn_then_test` makes."""

    name = "learn_then_test"
    title = "Learn then test"
    assumption = (
        "The {unit}s are independent and drawn alike (i.i.d.), none was used to fit the model, and the starts were "
        "chosen without looking at the {unit}s tested, not even at their scores."
    )
    starts: tuple[float, ...]
    seed: int | None
    set_aside: int
    share_kept: float | None

    @property
    def p(self) -> PValue:
        return P_VALUES[self.inequality]

    def promise(self, level: str) -> str:
        return (
            f"With probability at least {1 - self.delta:.15g} (delta = {self.delta:g}) over calibration sets, either "
            f"nothing is certified or the risk on new {{unit}}s is at most {level}. There is no bound on the "
            "expected risk, and nothing is promised for one {unit} or one subgroup."
        )

    def method(self) -> str:
        chosen = f", chosen on {self.set_aside:,} {{unit}}s set aside with seed={self.seed}" * (self.seed is not None)
        kept = "" if self.share_kept is None else f" The share of answers kept is {self.share_kept:.4g}."
        return (
            f"The {self.inequality} inequality on every piece of the curve, up to the first that fails, from the "
            f"start{'s' * (len(self.starts) > 1)} {listing(self.starts)}{chosen}.{kept}"
        )
