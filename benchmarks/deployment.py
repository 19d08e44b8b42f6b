"""The monitor and the online threshold: their cost, and the delay to an alarm beside MAPIE's."""

import itertools
import pickle
from functools import partial
from typing import Any

import numpy as np

import crcx
from benchmarks import workloads
from benchmarks.measure import ms, show, side_by_side

LIMIT, DELTA, QUIET, BEFORE = 0.15, 0.05, 2000, 0.1
RUNS, LONGEST, WINDOW = 15, 14_000, 1000


def cases(n: int) -> tuple[Any, Any]:
    rng = np.random.default_rng(0)
    truth = rng.random(n) < 0.3
    return rng.normal(2 * truth), truth


def monitors() -> None:
    single = cases(10**6)
    multilabel = workloads.multilabel()
    ordinal = workloads.ordinal()
    for name, data, result in (
        ("ordinal", ordinal, crcx.calibrate(*ordinal, loss="ordinal_divergence", alpha=0.02)),
        ("multilabel", multilabel, crcx.calibrate(*multilabel, loss="false_negative_rate", alpha=0.1)),
        ("one score a row", single, crcx.calibrate(*single, loss="false_negative_rate", alpha=0.1)),
        ("each class", ordinal, crcx.calibrate_per_class(*ordinal, loss="miscoverage", alpha=0.1)),
        ("decisions", single, crcx.calibrate_binary(*single, recall=0.9, specificity=0.9)),
    ):
        ours, plain = side_by_side(partial(result.monitor().update, *data), partial(result.evaluate, *data))
        show(f"monitor, 1,000,000 rows, {name}", ours / plain, "x evaluate", most=3, note=ms(ours))


def online(name: str, data: tuple[Any, Any], loss: str, alpha: float) -> None:
    first = data[0][:WINDOW], data[1][:WINDOW]
    follower = crcx.calibrate_online(*first, loss=loss, alpha=alpha)
    rows = itertools.cycle([(data[0][row : row + 1], data[1][row : row + 1]) for row in range(len(data[0]))])
    calibrate = partial(crcx.calibrate, *first, loss=loss, alpha=alpha)
    # Ten at a time, so that the updates which need a second pass count too.
    ours, plain = side_by_side(
        lambda: [follower.update(*next(rows)) for _ in range(10)], lambda: [calibrate().lambda_hat for _ in range(10)]
    )
    show(f"online, one row, {name}", ours / plain, "x calibrate", most=1, note=ms(ours / 10))


def growth() -> None:
    scores = np.random.default_rng(0).random(10**4)
    truth = np.ones(10**4, bool)
    options: dict[str, Any] = {"loss": "false_negative_rate", "alpha": 0.1}
    runs = {
        "monitor": crcx.calibrate(scores, truth, **options).monitor(),
        "online": crcx.calibrate_online(scores, truth, **options),
    }
    for name, own in runs.items():
        sizes = [len(pickle.dumps(own.update(scores, truth))) for _ in range(1000)]
        show(f"{name}, state after 10,000,000 samples", max(sizes[500:]) / max(sizes[:500]), "x that at half", most=1.1)


def mapie_alarm(losses: Any) -> float:
    """As if it were looked at after every sample. It spends half of its level on a limit, which is given here."""
    from mapie.exchangeability_testing import RiskMonitoring

    watcher = RiskMonitoring("accuracy", test_level=2 * DELTA, threshold=LIMIT, warn=False)
    above = watcher.update(np.ones(len(losses), int), 1 - losses).online_risk_lower_bound_sequence_history > LIMIT
    return float(above.argmax() + 1) if above.any() else np.inf


def delays() -> None:
    cal, rng = (
        crcx.calibrate(np.arange(99), np.ones(99), loss="false_negative_rate", alpha=0.1),
        np.random.default_rng(0),
    )
    for after in (0.2, 0.3):
        found = []
        for _ in range(RUNS):
            losses = (rng.random(LONGEST) < np.where(np.arange(LONGEST) < QUIET, BEFORE, after)).astype(int)
            ours = cal.monitor(limit=LIMIT, delta=DELTA).update(99 - 99 * losses, np.ones(LONGEST)).alarm_at
            found.append((ours or np.inf, mapie_alarm(losses)))
        own, theirs = np.median(found, 0) - QUIET
        show(
            f"delay after a rise to {after}",
            own / theirs,
            "x MAPIE's",
            most=1 / 3,
            note=f"{own:,.0f} and {theirs:,.0f}",
        )


def run() -> None:
    monitors()
    online("one score a row", (np.random.default_rng(0).random(5000), np.ones(5000, bool)), "false_negative_rate", 0.1)
    online("ordinal", workloads.ordinal(5000), "ordinal_divergence", 0.02)
    online("multilabel", workloads.multilabel(5000), "false_negative_rate", 0.1)
    online("segmentation", workloads.segmentation(1100), "false_negative_rate", 0.1)
    growth()
    delays()
