"""Risks that are not monotone: a walk of tests along the exact curve, after Learn then Test, arXiv:2110.01052."""

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np

from crcx._guarantees.expected import Finding, Terms
from crcx._guarantees.high_probability import Probable, least_alpha
from crcx._guarantees.inequalities import PValue, binomial, divergence
from crcx._input.arrays import Array, refuse_first
from crcx._input.checks import Concern, listing
from crcx._input.threads import MOST_SAMPLES, run
from crcx._solver.budget import Summary, least_n
from crcx._solver.curve import Pieces, Points, merged
from crcx._solver.rows import Rows, counted_rows
from crcx._solver.solver import Solution, Window
from crcx._solver.sources import MemorySource, Problem, naming_first_bad_row
from crcx._solver.traits import LossSpec, Words
from crcx._support import cached
from crcx_ext.kernels import Parts, answers_in_order, keyword, permutation

AT_ONCE = 64  # pieces whose p-values are cheaper to compute than to bound
PILOT_SHARE = 10  # one row in so many is set aside to choose starts
TWO_STARTS_FROM = 20  # times the fewest answers that could pass: below it, rows are too few to afford two tests
ONE_START_AT = 0.6  # of the way to the strongest evidence
# Under so many times the fewest answers that could pass: where the ranks lie from those to all, on a log scale.
EXPONENTS = {30: (0.6,), 200: (0.3, 0.75), math.inf: (0.3, 0.55, 0.8)}
LADDER_RATIO = 5  # rank j of a ladder passes with 5^j - 1 errors
LADDER_REACH = 0.6  # of the answers, at most
NO_SAMPLES = "No sample counts."
SCRAMBLE = 0  # the seed that orders tied answers. Results depend on it, so it never changes.
Stretch = tuple[float, float]


def fewest_passing(p: PValue, alpha: float, delta: float) -> int | None:
    return least_n(lambda n: bool(p(0.0, n, alpha) <= delta))


class Walk:
    """The tests of one curve at one level. Piece i lies between breakpoints i - 1 and i, along t."""

    def __init__(self, pieces: Pieces, p: PValue, alpha: float) -> None:
        self.points = pieces.whole.points
        self.sums = pieces.whole.sums
        self.counts = pieces.counts()
        self.p, self.alpha = p, alpha

    def at_level(self, alpha: float) -> "Walk":
        other = copy.copy(self)
        other.alpha = alpha
        return other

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
            piece += width
            width = 2 * width
        return len(self.sums)

    def passed(self, starts: Iterable[tuple[float, bool]], share: float, hand_on: bool) -> list[Stretch]:
        """The stretch of t that each walk passed, at its `share` of delta. The starts ascend, and each says whether a
        walk may begin there. With `hand_on`, one that has passed the next start takes its share too, and goes on.

        Proof, for two fixed starts s1 and s2. Let b1 and b2 be the first thresholds from each on whose true risk is
        above alpha. If b1 is not before s2, then b1 = b2, and an error needs p(b2) <= delta. If it is, the stricter
        walk errs or hands on only if p(b1) <= delta / 2, and otherwise an error needs p(b2) <= delta / 2.
        """
        stretches: list[Stretch] = []
        level, failure = 0.0, -1
        for start, may_begin in starts:
            piece = self.piece(start)
            if (goes_on := hand_on and failure > piece) or may_begin:
                level = level + share if goes_on else share
                if (failure := self.first_failure(piece, level)) > piece:
                    reached = float(self.points[failure - 2]) if failure > piece + 1 else start
                    stretches.append((stretches.pop()[0] if goes_on else start, reached))
        return stretches

    def furthest(self, starts: Sequence[float], delta: float, hand_on: bool) -> float | None:
        passed = self.passed(((start, True) for start in sorted(starts)), delta / len(starts), hand_on)
        return max((reached for _, reached in passed), default=None)


class Failure:
    """`rows` includes those that were set aside."""

    def __init__(self, walk: Walk, spec: LossSpec, delta: float, rows: int) -> None:
        self.walk, self.spec, self.delta, self.rows = walk, spec, delta, rows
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
            # A walk's first piece holds one more than its rank.
            pieces = np.searchsorted(counts, np.add(kept, 1) * (counts[-1] / total)).clip(max=len(counts) - 1)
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
        telling[0] &= math.isfinite(self.spec.ends[0])  # a threshold that keeps nothing is no advice
        good = np.flatnonzero(telling & (self.risks < walk.alpha))
        return int(good[evidence[good].argmax()]) if len(good) else None

    def reason(self, needed: int | None, least_alpha: Callable[[], str | None]) -> str:
        """`needed` is how many rows would do for the starts, if any number would."""
        walk = self.walk
        best = self.best
        if best is None and not self.spec.selective and walk.p(0.0, walk.counts[-1], walk.alpha) > self.delta:
            fewest = fewest_passing(walk.p, walk.alpha, self.delta)
            needed_here = f"it takes n = {fewest}" if fewest else "no number would do"
            return (
                f"The samples are too few: even with no loss {needed_here}, where {int(walk.counts[-1]):,} are tested."
            )
        if best is None:
            return self._too_weak(least_alpha())
        lam = self.spec.mirror(walk.points[best - 1] if best else self.spec.ends[0])
        risk = self.spec.unscale(self.risks[best])
        exact = str(float(lam)).removesuffix(".0")
        seen = f"at {exact}, the risk seen is {risk:.3g} on {int(walk.counts[best]):,} samples"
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
        judged = f" that keeps {self.handful:,} or more" if self.spec.selective and self.handful else ""
        judged = judged or ("" if math.isfinite(self.spec.ends[0]) else " that keeps anything")
        support = f"The least alpha that these rows support is {level}." if level else "These rows support no alpha."
        return f"The model is too weak: on these samples, it is not good enough at any threshold{judged}. {support}"


def default_starts(pilot: Pieces, p: PValue, alpha: float, delta: float, tested: int) -> list[float]:
    """Starts, along t, from rows that are set aside for the purpose."""
    points = pilot.whole.points
    sums = pilot.whole.sums[1:]
    counts = pilot.counts()[1:]
    if not len(points):
        return [pilot.spec.ends[1 if pilot.spec.selective else 0]]
    if not pilot.spec.selective:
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
    return merged(MemorySource(rows).fold(window), rows.spec)


def curve_of_answers(spec: LossSpec, n: int, errors: int, right: Array, wrong: Array, later: int = 0) -> Pieces:
    """With losses of 0 and 1, it will do to sort the points of each kind, in place. Any `later` ones come at +inf."""
    run(lambda kind: (right, wrong)[kind].sort(), 2)
    points, sums, ties = answers_in_order(right, wrong, later, errors)
    summary = Summary(n, float(n), 0.0, 0.0, float(errors), float(errors > 0), lossless=n, unreachable=errors)
    return Pieces(spec, summary, Points(points, sums, np.empty(0), ties, int(ties.max(initial=0)), largest_drop=0.0))


def _answers_in(rows: Rows) -> tuple[int, Array, Array]:
    """How many count, and the points of the right and of the wrong ones."""
    _, points, values, _ = (steps := rows.steps()).parts()
    refuse_first((values != 0) & (values != 1), values, None, "losses", "{} is neither 0 nor 1.")
    return int(np.count_nonzero(counted_rows(steps))), points.compress(values == 0), points.compress(values == 1)


def _split_curves(rows: Rows, window: Window, seed: int | None) -> tuple[Pieces, Pieces]:
    """The curve of a random share of the rows, and that of the rest."""
    aside = np.zeros(rows.size, bool)
    aside[np.random.default_rng(seed).choice(rows.size, rows.size // PILOT_SHARE, replace=False, shuffle=False)] = True
    with naming_first_bad_row(rows, window):
        pilot, tested = (curve_of(rows.select(np.flatnonzero(own)), window) for own in (aside, ~aside))
    return pilot, tested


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
    added: ClassVar[dict[str, Any]] = {"refusal": str}
    needs_rows = True
    starts: tuple[float, ...]
    seed: int | None
    set_aside: int = 0
    share_kept: float | None = None
    refusal: str = ""  # why nothing is certified, if so

    def solve(self, problem: Problem, curve: bool) -> Finding:
        rows = problem.source.rows()
        spec = problem.source.spec
        window = self.window(spec)._replace(monotone=False)
        pilot, pieces = (None, curve_of(rows, window)) if self.starts else _split_curves(rows, window, self.seed)
        if not pieces.summary.n:
            return self._refused(pieces, NO_SAMPLES)

        def attempt(alpha: float) -> tuple[Walk, list[float], float | None]:
            walk = Walk(pieces, self.p, spec.scale(alpha))
            starts = list(map(spec.mirror, self.starts))
            if pilot is not None:
                starts = default_starts(pilot, self.p, walk.alpha, self.delta, pieces.summary.n)
            return walk, starts, walk.furthest(starts, self.delta, hand_on=pilot is not None)

        def least() -> str | None:
            return least_alpha(spec, lambda alpha: attempt(alpha)[-1] is not None)

        walk, starts, t = attempt(self.alpha)
        set_aside = 0 if pilot is None else rows.size // PILOT_SHARE
        walked = replace(self, starts=tuple(map(spec.mirror, starts)), set_aside=set_aside)
        if t is None:
            failure = Failure(walk, spec, self.delta, rows.size)
            return walked._refused(pieces, failure.reason(failure.rows_for(list(map(walk.piece, starts))), least))
        return walked._certified(problem.given.rows(), pieces, walk, t)

    def _certified(self, given: Rows, pieces: Pieces, walk: Walk, t: float) -> Finding:
        spec, piece = pieces.spec, walk.piece(t)
        count = float(walk.counts[piece])
        kept = count / pieces.summary.n if spec.selective else _share_kept(given, spec.mirror(t))
        solution = Solution(t, float(walk.sums[piece]), True, pieces.summary, pieces)
        return Finding(replace(self, share_kept=kept), solution, divisor=count, untested=self.set_aside)

    def _refused(self, pieces: Pieces, reason: str) -> Finding:
        """With the sets that keep least."""
        seed = "" if self.seed is None else f" (seed={self.seed})"
        refusal = f"Nothing is certified at alpha = {self.alpha:g} and delta = {self.delta:g}{seed}. {reason}"
        solution = Solution(pieces.spec.ends[0], pieces.summary.start, False, pieces.summary, pieces)
        return Finding(replace(self, refusal=refusal), solution, float(pieces.counts()[0]), self.set_aside)

    def concern(self, spec: LossSpec, summary: Summary, feasible: bool, words: Words) -> Concern | None:
        counting = " Each cluster counts as one sample." if words.unit == "cluster" else ""
        return None if feasible else Concern(self.refusal + counting, fatal=True)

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
        if terms.several and self.seed is not None:
            return f"{text}starts that a tenth of its {terms.unit}s give, which are set aside with seed={self.seed}."
        text += f"{'starts' if len(self.starts) > 1 else 'start'} {listing(self.starts)}"
        if self.seed is not None:
            text += f", chosen on {self.set_aside:,} {terms.unit}s set aside with seed={self.seed}"
        if self.share_kept is not None and not terms.several:
            tested = " tested" if self.set_aside and terms.spec.selective else ""
            text += f". Of the answers{tested}, the share kept is {self.share_kept:.4g}"
        return f"{text}."


def start_ranks(n: int, alpha: float, delta: float) -> list[int]:
    fewest = fewest_passing(binomial, alpha, delta) or n + 1
    exponents = next(found for times, found in EXPONENTS.items() if n < times * fewest)
    return [min(math.ceil(fewest ** (1 - x) * n**x), n) for x in exponents]


@lru_cache(maxsize=1024)
def _rung(errors: int, alpha: float, delta: float) -> int:
    """The fewest answers that pass with so many errors. Each group or split asks again."""
    return least_n(lambda k: bool(binomial(float(errors), k, alpha) <= delta)) or MOST_SAMPLES + 1


def ladder_ranks(n: int, alpha: float, delta: float) -> list[int]:
    count = 1
    while _rung(LADDER_RATIO**count - 1, alpha, delta / (count + 1)) <= LADDER_REACH * n:
        count += 1
    return [min(_rung(LADDER_RATIO**rung - 1, alpha, delta / count), n) for rung in range(count)]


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
            return float(self.tests.sums[-1]), self.rows.spec.ends[1]
        t = float(self.tests.points[piece])
        from_the_tie = k - int(self.counts[piece])
        if not from_the_tie:
            return float(self.tests.sums[piece]), t
        if piece not in self._errors_in_ties:
            wrong = self._steps.values[self._steps.points == t] != 0
            self._errors_in_ties[piece] = wrong[permutation(np.random.default_rng(SCRAMBLE), len(wrong))]
        return float(self.tests.sums[piece]) + np.count_nonzero(self._errors_in_ties[piece][:from_the_tie]), t

    def walk(self, ranks: list[int], alpha: float, delta: float, hand_on: bool) -> tuple[list[float], list[Stretch]]:
        """The ranks' starts, and the stretch of t that each walk passed, if it passed any.

        Proof, for J ranks. Break ties at random, let T be the score after the top k, and call a threshold bad if its
        true risk is above alpha. If T is bad, an error needs the test of the top k to pass, and given T those rows are
        i.i.d. from above it. Otherwise T lies in a stretch of good thresholds, which depends only on how many rows lie
        above that stretch's two ends, where the risk is alpha. An error then needs the first breakpoint beyond the
        stretch to pass, and given those counts its rows are wrong at a rate of at least alpha. Either way the chance
        is at most delta / J. With `hand_on`, that breakpoint is tested at no more than the shares of the starts in
        the stretch, and the same counts fix which those are.
        """
        share, tops = delta / len(ranks), [(k, *self.top(k)) for k in ranks]
        starts = [(start, bool(k and binomial(errors, k, alpha) <= share)) for k, errors, start in tops]
        return [start for start, _ in starts], self.tests.at_level(alpha).passed(starts, share, hand_on)

    def too_rare(self, ranks: list[int], alpha: float, delta: float) -> str:
        """If the first rank would fail even with every right answer at the top, this says so."""
        right, first = self.size - round(self.tests.sums[-1]), ranks[0]
        if not right < first < self.size or binomial(float(first - right), first, alpha) <= delta / len(ranks):
            return ""
        text = (
            f" The first rank, {first:,}, needs more right answers than the {right:,} that there are in all, "
            f"so no model"
        )
        lowest, ladder = ladder_ranks(self.size, alpha, delta)[0], keyword("starts='ladder'")
        if lowest >= first:
            return f"{text} could have passed."
        return f"{text} could have passed. For rare positives, {ladder} begins at rank {lowest:,}."


@dataclass(frozen=True)
class Ranked(Walked):
    name = "learn_then_test_from_ranks"
    saved = Walked.saved | {"ranks": tuple[int, ...], "passed": tuple[Stretch, ...]}

    ranks: tuple[int, ...] = ()
    passed: tuple[Stretch, ...] = ()  # every lambda from a start to where its walk ended is certified
    hands_on: ClassVar[bool] = False
    rank_rule: ClassVar[Callable[[int, float, float], list[int]]] = start_ranks

    def solve(self, problem: Problem, curve: bool) -> Finding:
        rows = problem.source.rows()
        with naming_first_bad_row(rows, self.window(rows.spec)):
            counts, *kinds = zip(*problem.source.each(_answers_in), strict=True)
        right, wrong = map(np.concatenate, kinds)
        return self.on_curve(rows, curve_of_answers(rows.spec, sum(counts), len(wrong), right, wrong))

    def on_curve(self, rows: Rows, pieces: Pieces) -> Finding:
        spec = rows.spec
        if not pieces.summary.n:
            return self._refused(pieces, NO_SAMPLES)
        walk = Walk(pieces, binomial, self.alpha)
        answers = Answers(rows, walk)

        def ranks_for(total: int, alpha: float = self.alpha) -> list[int]:
            return type(self).rank_rule(total, alpha, self.delta)

        def passes(alpha: float) -> bool:
            return bool(answers.walk(ranks_for(answers.size, alpha), alpha, self.delta, self.hands_on)[1])

        ranks = ranks_for(answers.size)
        starts, passed = answers.walk(ranks, self.alpha, self.delta, self.hands_on)
        if not passed:
            failure = Failure(walk, spec, self.delta, rows.size)
            needed = failure.rows_for_ranks(ranks_for)
            reason = failure.reason(needed, lambda: least_alpha(spec, passes))
            reason += answers.too_rare(ranks, self.alpha, self.delta)
            return replace(self, ranks=tuple(ranks))._refused(pieces, reason)
        walked = replace(
            self,
            starts=tuple(map(spec.mirror, starts)),
            ranks=tuple(ranks),
            passed=tuple((spec.mirror(start), spec.mirror(reached)) for start, reached in passed),
        )
        return walked._certified(rows, pieces, walk, max(reached for _, reached in passed))

    def assumption(self, terms: Terms) -> str:
        return "The samples are independent and drawn alike (i.i.d.), and none was used to fit the model."

    def method(self, terms: Terms) -> str:
        start = f"the {'ranks' if len(self.ranks) > 1 else 'rank'} {listing(self.ranks)}"
        start = "ranks that depend on its n" if terms.several or not self.ranks else start
        start = f"a ladder of {start}" if self.hands_on else start
        kept = (
            ""
            if self.share_kept is None or terms.several
            else f" Of the answers, the share kept is {self.share_kept:.4g}."
        )
        return (
            f"The binomial inequality on every piece of the curve, up to the first that fails, from {start}. No sample "
            f"was set aside.{kept}"
        )


@dataclass(frozen=True)
class Laddered(Ranked):
    """Its ranks begin at the top whatever n is, for where right answers are rare."""

    name = "learn_then_test_from_a_ladder"
    hands_on: ClassVar[bool] = True
    rank_rule: ClassVar[Callable[[int, float, float], list[int]]] = ladder_ranks
