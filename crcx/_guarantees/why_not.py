"""Why a walk certified nothing: the model, the number of samples, or a start."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from crcx._core.budget import least_n
from crcx._core.frame import Frame
from crcx._guarantees.inequalities import divergence
from crcx._guarantees.sequence import Walk, fewest_passing


class Failure:
    """`rows` includes those that were set aside."""

    def __init__(self, walk: Walk, frame: Frame, delta: float, rows: int) -> None:
        self.walk, self.frame, self.delta, self.rows = walk, frame, delta, rows
        self.risks = walk.sums / np.maximum(walk.counts, 1)
        # A handful of answers looks good by luck too often to say much of the model.
        self.handful = math.isqrt(2 * int(walk.counts[-1]))
        fewest = fewest_passing(walk.p, walk.alpha, delta) or self.handful
        self.first_judged = int(np.searchsorted(walk.counts, min(fewest, self.handful)))
        self.best = self._most_promising()
        if self.best is not None:
            self.first_judged = min(self.first_judged, self.best)

    def _would_pass(self, pieces: Any, kept: Any) -> bool:
        """Whether any start would, at its piece's risk on so many samples."""
        risks = self.risks[np.maximum(pieces, self.first_judged)]
        kept = np.floor(np.add(kept, 1e-9))
        return bool(self.walk.p(risks * kept, kept, self.walk.alpha).min() <= self.delta / len(kept))

    def rows_for(self, pieces: list[int]) -> int | None:
        """How many rows like these would let one of the pieces pass."""

        def enough(total: int) -> bool:
            kept = np.maximum(self.walk.counts[pieces], 1) * total / self.rows
            return total > self.rows and self._would_pass(pieces, kept)

        return least_n(enough)

    def rows_for_ranks(self, ranks: Callable[[int], list[int]]) -> int | None:
        """The same for starts that keep so many of a total, and so move as it grows."""

        def enough(total: int) -> bool:
            counts = self.walk.counts
            kept = ranks(total)
            pieces = np.searchsorted(counts, np.multiply(kept, counts[-1] / total)).clip(max=len(counts) - 1)
            return total > counts[-1] and self._would_pass(pieces, kept)

        needed = least_n(enough) if self.walk.counts[-1] else None
        return None if needed is None else int(np.ceil(needed * self.rows / self.walk.counts[-1]))

    def _most_promising(self) -> int | None:
        """The piece with the most evidence that its risk is below alpha.

        A handful counts only if it could pass, or if it holds most of the right answers, as where positives are rare.
        """
        walk = self.walk
        evidence = walk.counts * divergence(self.risks, walk.alpha)
        telling = (walk.counts >= max(self.handful, 1)) | (evidence >= -math.log(self.delta))
        right = walk.counts - walk.sums
        telling |= 2 * right > max(right[-1], 1)
        telling[0] &= math.isfinite(self.frame.ends[0])  # a threshold that keeps nothing is no advice
        good = np.flatnonzero(telling & (self.risks < walk.alpha))
        return int(good[evidence[good].argmax()]) if len(good) else None

    def reason(self, needed: int | None, least_alpha: Callable[[], str | None]) -> str:
        """`needed` is how many rows would do for the starts, if any number would."""
        walk = self.walk
        best = self.best
        if best is None and not self.frame.selective and walk.p(0.0, walk.counts[-1], walk.alpha) > self.delta:
            fewest = fewest_passing(walk.p, walk.alpha, self.delta)
            needed_here = f"it takes n = {fewest}" if fewest else "no number would do"
            return (
                f"The samples are too few: even with no loss {needed_here}, where {int(walk.counts[-1]):,} are tested."
            )
        if best is None:
            return self._too_weak(least_alpha())
        lam = self.frame.mirror(walk.points[best - 1] if best else self.frame.ends[0])
        risk = self.frame.unscale(self.risks[best])
        seen = f"at {lam:.6g}, the risk seen is {risk:.3g} on {int(walk.counts[best]):,} samples"
        more = f"about n = {needed} would do, where there are {self.rows:,}"
        if walk.p(walk.sums[best], walk.counts[best], walk.alpha) > self.delta:
            if not needed:
                more = f"it takes at least n = {self.rows_for([best]) or self.rows + 1}, where there are {self.rows:,}"
            return f"The samples are too few: {seen}, which may be luck. If it is not, {more}."
        starts = f"For the starts, {more}." if needed else "Near the starts, the risk seen is not below alpha."
        return (
            f"Every start failed, although some threshold looks good: {seen}. That cannot be certified on the rows "
            f"that were used to find it. {starts}"
        )

    def _too_weak(self, level: str | None) -> str:
        judged = f" that keeps {self.handful:,} or more" if self.frame.selective and self.handful else ""
        judged = judged or ("" if math.isfinite(self.frame.ends[0]) else " that keeps anything")
        support = f"The least alpha that these rows support is {level}." if level else "These rows support no alpha."
        return f"The model is too weak: on these samples, it is not good enough at any threshold{judged}. {support}"
