"""Certifying a threshold for a risk that is not monotone."""

from typing import Any

import numpy as np

from crcx._calls.calibrate import from_solution, require_samples
from crcx._core.arrays import as_numbers, offsets_of
from crcx._core.curve import RiskCurve
from crcx._core.errors import InfeasibleError, between, seed_or_fresh
from crcx._core.frame import Frame
from crcx._core.keys import encode
from crcx._core.loss import Loss
from crcx._core.rows import Rows, StepRows
from crcx._core.solver import Solution, Window
from crcx._core.source import MemorySource
from crcx._guarantees.clusters import as_clusters
from crcx._guarantees.inequalities import P_VALUES, choose_inequality
from crcx._guarantees.probable import least_alpha
from crcx._guarantees.walk import Walk, Walked, default_starts, why_not
from crcx._results.calibration import Calibration, Data
from crcx.losses import FalseClaim
from crcx.losses._builtin import bind_in_memory
from crcx.losses._items import ItemLoss
from crcx_ext.kernels import RowError


def learn_then_test(
    scores: Any,
    labels: Any,
    *,
    loss: Loss | str,
    alpha: float,
    delta: float,
    starts: Any = None,
    inequality: str | None = None,
    clusters: Any = None,
    seed: int | None = None,
) -> Calibration:
    """Certify a threshold whose risk is at most `alpha` with probability 1 - `delta`, though the risk is not monotone.

    From a start, it tests every piece of the exact curve towards keeping more, and stops before the first
    that fails (after Angelopoulos et al. 2021, arXiv:2110.01052). The time is about that of one sort.

    Parameters
    ----------
    loss
        `SelectiveRisk` for precision, `FalseDiscoveryRate`, or your own. The walk goes the way that sets grow.
    starts
        One or more lambdas to walk from, each at delta / len(starts). They must not depend on these
        rows, not even on their scores. Default: a random tenth of the rows is set aside to choose them.
    inequality
        "binomial" (the default for 0/1 losses), "hoeffding_bentkus" (for others) or "hoeffding".
    clusters
        As in `calibrate`. Not for `SelectiveRisk`.
    seed
        For choosing that tenth. Default: a fresh one, which the result records.

    Raises
    ------
    InfeasibleError
        If nothing is certified. The message says whether the labels are too few or the model too weak.

    Examples
    --------
    >>> import crcx
    >>> confidence, right = list(range(100)), [0] * 30 + [1] * 70
    >>> cal = crcx.learn_then_test(confidence, right, loss="selective_risk", alpha=0.1, delta=0.1, starts=70)
    >>> float(cal.lambda_hat)
    27.0
    """
    rows = bind_in_memory(loss, scores, labels, "learn_then_test")
    if type(rows.loss) is FalseClaim:
        raise ValueError("FalseClaim is monotone, and the walk would move towards keeping less. Use calibrate(delta=).")
    return certify_rows(
        rows, alpha=alpha, delta=delta, starts=starts, inequality=inequality, clusters=clusters, seed=seed
    )


def certify_rows(
    rows: Rows,
    *,
    alpha: float,
    delta: float,
    starts: Any = None,
    inequality: str | None = None,
    clusters: Any = None,
    seed: int | None = None,
) -> Calibration:
    require_samples(rows.size, rows.size)
    alpha, delta, given = rows.frame.check_alpha(alpha), between(delta, "delta"), rows
    if clusters is not None:
        names, codes = encode(clusters, "clusters", rows.size)
        rows = as_clusters(rows, codes, len(names), None, monotone=False)
    rows = rows._replace(frame=(frame := rows.frame._replace(monotone=False)))
    inequality = choose_inequality(inequality, frame)
    p, window = P_VALUES[inequality], Window(monotone=False, binary=inequality == "binomial")
    pilot, seed = None, seed_or_fresh(seed)
    if starts is None:
        pilot, curve = _split_curves(rows, window, seed)
    else:
        starts, curve = _checked_starts(starts, frame), _curve(rows, window)
    set_aside = rows.size // 10 if pilot else 0
    require_samples(curve._summary.n, given.size)

    def attempt(level: float) -> tuple[Walk, list[float], float | None]:
        walk = Walk(curve, p, frame.scale(level))
        points = default_starts(pilot, p, walk.alpha, delta, curve._summary.n) if pilot else starts
        return walk, points, walk.furthest(points, delta, hand_on=pilot is not None)

    walk, points, t = attempt(alpha)
    if t is None:
        reason = why_not(
            walk, points, delta, rows.size, lambda: least_alpha(frame, lambda a: attempt(a)[2] is not None)
        )
        repeat = f" (seed={seed})" if pilot else ""
        raise InfeasibleError(f"Nothing is certified at alpha = {alpha:g} and delta = {delta:g}{repeat}. {reason}")
    piece = walk.piece(t)
    total, count = float(walk.sums[piece]), float(walk.counts[piece])
    kept = count / curve._summary.n if frame.selective else _share_kept(given, frame.mirror(t))
    guarantee = Walked(
        alpha, delta, inequality, tuple(map(frame.mirror, points)), seed if pilot else None, set_aside, kept
    )
    data = Data(given.size - set_aside * (clusters is None), rows.shape, clusters is not None)
    del walk  # its counts are as long as the curve
    return from_solution(MemorySource(rows), guarantee, Solution(t, total, True, curve._summary, curve), count, data)


def _curve(rows: Rows, window: Window) -> RiskCurve:
    return RiskCurve(MemorySource(rows).fold(window), rows.frame)


def _split_curves(rows: Rows, window: Window, seed: int) -> tuple[RiskCurve, RiskCurve]:
    """The curve of a random tenth of the rows, and that of the rest."""
    aside = np.zeros(rows.size, bool)
    aside[np.random.default_rng(seed).choice(rows.size, rows.size // 10, replace=False, shuffle=False)] = True
    try:
        return _curve(rows.where(aside), window), _curve(rows.where(~aside), window)
    except RowError:
        MemorySource(rows).fold(window._replace(low=0, high=0))  # names the first bad row of all
        raise


def _checked_starts(starts: Any, frame: Frame) -> list[float]:
    lams = as_numbers(starts, "starts").astype(np.float64).reshape(-1)
    if not len(lams) or not ((frame.domain[0] <= lams) & (lams <= frame.domain[1])).all():
        raise ValueError(f"starts must be one or more numbers in the domain {frame.domain}, not {lams.tolist()}")
    return frame.mirror(lams).tolist()


def _share_kept(rows: Rows, lam: float) -> float | None:
    loss, scores = rows.loss, rows.parts[0]
    if not isinstance(loss, ItemLoss) or isinstance(scores, StepRows) or loss._overrides("steps", "predict"):
        return None
    kept = sum(int(np.count_nonzero(loss._keep(scores[chunk], lam))) for chunk in rows.chunks())
    return kept / max(int(offsets_of(scores)[-1]), 1)
