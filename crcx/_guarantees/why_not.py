"""Why a walk certified nothing: the model, the number of samples, or a start."""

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
        # A handful of answers says little of the model, so it is judged on as many as could pass.
        fewest = fewest_passing(walk.p, walk.alpha, delta) or np.inf
        self.first_judged = int(np.searchsorted(walk.counts, min(fewest, walk.counts[-1])))

    def _would_pass(self, pieces: Any, kept: Any) -> bool:
        """Whether any start would, at its piece's risk on so many samples."""
        risks, kept = self.risks[np.maximum(pieces, self.first_judged)], np.floor(np.add(kept, 1e-9))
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
            counts, kept = self.walk.counts, ranks(total)
            pieces = np.searchsorted(counts, np.multiply(kept, counts[-1] / total)).clip(max=len(counts) - 1)
            return total > counts[-1] and self._would_pass(pieces, kept)

        needed = least_n(enough) if self.walk.counts[-1] else None
        return needed and int(np.ceil(needed * self.rows / self.walk.counts[-1]))

    def reason(self, needed: int | None, least_alpha: Callable[[], str | None]) -> str:
        """`needed` is how many rows would do for the starts, if any number would."""
        walk, judged = self.walk, slice(self.first_judged, None)
        evidence = walk.counts[judged] * divergence(self.risks[judged], walk.alpha)
        best = self.first_judged + int(evidence.argmax())
        if not walk.counts[best] or self.risks[best] >= walk.alpha:
            level = least_alpha()
            support = (
                f"The least alpha that these rows support is {level}." if level else "These rows support no alpha."
            )
            return (
                "The model is too weak: it is not good enough at any threshold, since the risk seen is not below "
                f"alpha wherever enough samples count. {support}"
            )
        more = f"about n = {needed} would do, where there are {self.rows:,}"
        if needed and walk.p(walk.sums[best], walk.counts[best], walk.alpha) > self.delta:
            return f"The samples are too few: the risk seen is below alpha, and at that rate {more}."
        lam = self.frame.mirror(walk.points[best - 1] if best else self.frame.ends[0])
        return (
            f"Every start failed, although some threshold looks good: at {lam:.6g}, the risk seen is "
            f"{self.frame.unscale(self.risks[best]):.3g} on {int(walk.counts[best]):,} samples. That cannot be "
            "certified on the rows that were used to find it. "
            + (f"For the starts, {more}." if needed else "At the starts, the risk seen is not below alpha.")
        )
