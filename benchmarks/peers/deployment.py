"""The monitor and the online threshold: the size of their state, and the delay to an alarm beside MAPIE's."""

import pickle
from typing import Any

import numpy as np

import crcx
from benchmarks.measure import show

LIMIT, DELTA, QUIET, BEFORE = 0.15, 0.05, 2000, 0.1
RUNS, LONGEST, WINDOW = 15, 14_000, 1000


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
    growth()
    delays()
