"""The least t whose sum of losses is within a budget. Knows nothing of losses or guarantees."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar

from crcx._input.spec import InputSpec
from crcx._input.threads import over_chunks
from crcx._solver.budget import Summary
from crcx._solver.curve import Pieces, merged
from crcx._solver.rows import FAR, Rows
from crcx._solver.traits import Counts, LossSpec
from crcx_ext.kernels import Tally

T = TypeVar("T")
PILOTS = 8  # the answer lies outside all of their guesses about once in 2^7 calls
MARGIN = 0.125  # of the guesses' range, added on each side
CHANGED = "the input changed between two passes over it. It must give the same rows each time it is read."
Budget = Callable[[int, float], float]  # from the number of samples and their total weight
Guess = tuple[float, float] | None  # the range of t that one pilot points to, if it has a sample


class Window(NamedTuple):
    """The arguments of a `Tally`. The default is the widest, with no limit: that of the curve."""

    low: float = -FAR
    high: float = FAR
    limit: int | None = None
    monotone: bool = True
    binary: bool = False
    levels: Any = 1.0  # alpha, scaled: one, or an array with one for each group
    packs: bool = False  # for the curve: events may take 8 bytes, where the loss allows it


class Source(Protocol):
    """The source seam: rows, wherever they are, that can be scanned again and again."""

    spec: LossSpec
    size: int  # rows
    inputs: InputSpec
    limit: int | None  # how many events a tally may hold when there is no curve

    def fold(self, window: Window) -> Tally:
        """The tally of all the rows."""

    def guesses(self, share: float, window: Window) -> list[Guess]:
        """`guess` on each of some small samples of the rows."""
        return []

    def counts(self, lam: float | None) -> Counts:
        """The census of its rows."""
        return ()

    def each(self, task: Callable[[Rows], T]) -> list[T]:
        """What it gives for each of some blocks of rows, where that lies."""
        rows = self.rows()
        return over_chunks(lambda chunk: task(rows.cut(chunk)), rows.chunks())

    def rows(self) -> Rows:
        """All of them at once, for what needs more than a tally."""
        raise ValueError("this needs all the rows in memory")


class Solution(NamedTuple):
    t: float
    total: float  # the sum of the losses there
    feasible: bool
    summary: Summary
    pieces: Pieces | None = None


def solve(source: Source, budget_for: Budget, curve: bool, widest: Window) -> Solution:
    """With the curve or without, the bits are the same."""
    if not curve:
        return _select(source, budget_for, widest._replace(limit=source.limit))
    pieces = merged(source.fold(widest._replace(packs=True)), source.spec, lazily=True)
    budget = budget_for(pieces.summary.n, pieces.summary.mass)
    if at_end := _at_an_end(source.spec, pieces.summary, budget):
        return at_end._replace(pieces=pieces)
    t, total = pieces.first_within(budget)
    return Solution(t, total, True, pieces.summary, pieces)


def _at_an_end(spec: LossSpec, summary: Summary, budget: float) -> Solution | None:
    if summary.end > budget or not summary.mass:
        return Solution(spec.ends[1], summary.end, False, summary)
    if summary.start <= budget:
        return Solution(spec.ends[0], summary.start, True, summary)
    return None


def settle(spec: LossSpec, tally: Tally, budget_for: Budget) -> Solution | None:
    """From one tally, which it uses up. None if the answer lies outside its window."""
    summary = Summary(*tally.summary())
    budget = budget_for(summary.n, summary.mass)
    if at_end := _at_an_end(spec, summary, budget):
        return at_end
    t, _, total = tally.locate(budget)
    return None if total is None else Solution(t, total, True, summary)


def _select(source: Source, budget_for: Budget, window: Window) -> Solution:
    """Scan through a bracket guessed from samples. A miss or a coarse tally costs a pass, never a bit."""
    if source.limit and source.size:
        window = bracket(source.guesses(budget_for(source.size, source.size) / source.size, window), window)
    tally = source.fold(window)
    summary = Summary(*tally.summary())
    budget = budget_for(summary.n, summary.mass)
    if at_end := _at_an_end(source.spec, summary, budget):
        return at_end
    least, most, near_miss = -FAR, FAR, True
    while Summary(*tally.summary()) == summary:
        low, high, total = tally.locate(budget)
        if total is not None:
            return Solution(low, total, True, summary)
        least = max(least, low)
        most = min(most, high)
        if least > most:
            break
        # A bracket misses by little, so the first new window is its neighbour. After that, it is all that is left.
        wider = _widened(window, 2, least, most)
        window = wider if near_miss and wider.low <= wider.high else window._replace(low=least, high=most)
        tally = source.fold(window)
        near_miss = False
    raise ValueError(CHANGED)


def bracket(guesses: list[Guess], window: Window) -> Window:
    """The window narrowed to the guesses, with a margin."""
    if not (found := list(filter(None, guesses))):
        return window
    window = window._replace(low=min(low for low, _ in found), high=max(high for _, high in found))
    return _widened(window, MARGIN, -FAR, FAR)


def _widened(window: Window, widths: float, least: float, most: float) -> Window:
    margin = widths * (window.high - window.low) if window.low > -FAR and window.high < FAR else 0
    return window._replace(low=max(window.low - margin, least), high=min(window.high + margin, most))


def guess(tally: Tally, share: float) -> Guess:
    """Where the mean loss of a sample comes down to `share`, or on which side of the tally's window."""
    summary = Summary(*tally.summary())
    budget = share * summary.mass
    if not summary.mass:
        return None
    if not summary.end <= budget < summary.start:
        return (FAR, FAR) if summary.end > budget else (-FAR, -FAR)
    low, high, total = tally.locate(budget)
    return low, FAR if total == summary.end else high  # a sample's last breakpoint says nothing of the tail
