"""The walk from starts that are ranks, for answers that are right or wrong. No row is set aside."""

import math
from dataclasses import dataclass, replace

import numpy as np

from crcx._core.errors import listing
from crcx._core.rows import Rows
from crcx._core.solver import Solution
from crcx._guarantees.base import Finding, Terms
from crcx._guarantees.inequalities import binomial
from crcx._guarantees.probable import least_alpha
from crcx._guarantees.sequence import Walk, fewest_passing
from crcx._guarantees.walk import Walked, curve_of
from crcx._guarantees.why_not import Failure
from crcx._problem import Problem, require_samples
from crcx._support import cached
from crcx_ext.kernels import Parts, permutation

# Under so many times the fewest answers that could pass: where the ranks lie from those to all, on a log scale.
EXPONENTS = {30: (0.6,), 200: (0.3, 0.75), math.inf: (0.3, 0.55, 0.8)}
SCRAMBLE = 0  # the seed that orders tied answers. Results depend on it, so it never changes.

Stretch = tuple[float, float]


def start_ranks(n: int, alpha: float, delta: float) -> list[int]:
    fewest = fewest_passing(binomial, alpha, delta) or n + 1
    exponents = next(found for times, found in EXPONENTS.items() if n < times * fewest)
    return [min(math.ceil(fewest ** (1 - x) * n**x), n) for x in exponents]


class Answers:
    """In order of falling score. Those that can never be given are left out."""

    def __init__(self, rows: Rows, walk: Walk) -> None:
        self.rows, self.tests, self.counts = rows, walk, walk.counts
        self.size = int(self.counts[-1])
        self._errors_in_ties: dict[int, np.ndarray] = {}

    @cached
    def _steps(self) -> Parts:
        return self.rows.steps().parts()

    def top(self, k: int) -> tuple[float, float]:
        """The errors among the first k, and the t at which the next one is kept."""
        piece = int(np.searchsorted(self.counts, k, "right")) - 1
        if k == self.size:
            return float(self.tests.sums[-1]), self.rows.frame.ends[1]
        t = float(self.tests.points[piece])
        from_the_tie = k - int(self.counts[piece])
        if not from_the_tie:
            return float(self.tests.sums[piece]), t
        if piece not in self._errors_in_ties:
            wrong = self._steps.values[self._steps.points == t] != 0
            self._errors_in_ties[piece] = wrong[permutation(np.random.default_rng(SCRAMBLE), len(wrong))]
        return float(self.tests.sums[piece]) + np.count_nonzero(self._errors_in_ties[piece][:from_the_tie]), t

    def walk(self, alpha: float, delta: float) -> tuple[list[int], list[float], list[Stretch]]:
        """The ranks, their starts, and the stretch of t that each walk passed, if it passed any."""
        ranks = start_ranks(self.size, alpha, delta)
        walk = self.tests.at_level(alpha)
        share = delta / len(ranks)
        starts = []
        passed = []
        for k in ranks:
            errors, start = self.top(k)
            starts.append(start)
            if k and binomial(errors, k, alpha) <= share:
                reached = walk.reach(start, walk.first_failure(walk.piece(start), share))
                if reached is not None:
                    passed.append((start, reached))
        return ranks, starts, passed


@dataclass(frozen=True)
class Ranked(Walked):
    name = "learn_then_test_from_ranks"
    saved = Walked.saved | {"ranks": tuple[int, ...], "passed": tuple[Stretch, ...]}

    ranks: tuple[int, ...] = ()
    passed: tuple[Stretch, ...] = ()  # every lambda from a start to where its walk ended is certified

    def solve(self, problem: Problem, curve: bool) -> Finding:
        rows = problem.source.rows()
        frame = problem.source.frame
        pieces = curve_of(rows, self.window(frame)._replace(monotone=False))
        require_samples(pieces.summary.n, problem.rows)
        walk = Walk(pieces, binomial, self.alpha)
        answers = Answers(rows, walk)
        ranks, starts, passed = answers.walk(self.alpha, self.delta)
        if not passed:
            failure = Failure(walk, frame, self.delta, rows.size)
            needed = failure.rows_for_ranks(lambda total: start_ranks(total, self.alpha, self.delta))
            raise self._refusal(
                failure.reason(needed, lambda: least_alpha(frame, lambda at: bool(answers.walk(at, self.delta)[-1])))
            )
        t = max(reached for _, reached in passed)
        total = float(walk.sums[walk.piece(t)])
        count = float(walk.counts[walk.piece(t)])
        walked = replace(
            self,
            starts=tuple(map(frame.mirror, starts)),
            share_kept=count / pieces.summary.n,
            ranks=tuple(ranks),
            passed=tuple((frame.mirror(start), frame.mirror(reached)) for start, reached in passed),
        )
        return Finding(walked, Solution(t, total, True, pieces.summary, pieces), divisor=count)

    def assumption(self, terms: Terms) -> str:
        return "The samples are independent and drawn alike (i.i.d.), and none was used to fit the model."

    def method(self, terms: Terms) -> str:
        kept = "" if self.share_kept is None else f" Of the answers, the share kept is {self.share_kept:.4g}."
        return (
            "The binomial inequality on every piece of the curve, up to the first that fails, from the "
            f"{'ranks' if len(self.ranks) > 1 else 'rank'} {listing(self.ranks)}. No sample was set aside.{kept}"
        )
