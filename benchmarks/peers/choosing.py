"""Choosing among configurations, beside MAPIE on the same grid."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import crcx
from benchmarks.measure import ms, seconds, show

ALPHAS, DELTA, TRIALS = {"wrong": 0.2, "silent": 0.09}, 0.1, 40
GRID = np.array([(high, low) for high in range(21) for low in range(high + 1)]) / 20
RIGHT, WRONG = 1, 0


def cascade(rng: np.random.Generator, n: int) -> Any:
    """The small model's confidence, whether it is right, and whether the large one is."""
    confidence = rng.beta(2, 0.9, n)
    return np.column_stack([confidence, rng.random((n, 1)) < confidence[:, None] ** [1, 0.5]])


def answers(cases: Any, high: Any, low: Any) -> Any:
    """The small model answers above `high`, nobody (NaN) at or below `low`, and else the large one."""
    confidence, small, large = cases.T[..., None] if np.ndim(high) else cases.T
    return np.where(confidence > high, small, np.where(confidence > low, large, np.nan))


def tables(cases: Any) -> dict[str, Any]:
    given = answers(cases, *GRID.T)
    return {"wrong": given == WRONG, "silent": np.isnan(given)}


def ours(cases: Any, costs: Any, **options: Any) -> int | None:
    try:
        return int(crcx.choose(tables(cases), alpha=ALPHAS, delta=DELTA, cost=costs, **options).best)
    except crcx.InfeasibleError:
        return None


def mapie(cases: Any, costs: Any) -> int | None:
    """The cheapest that its default method, which is Holm's, finds valid."""
    from mapie.risk_control import BinaryClassificationController, BinaryRisk

    def everyone(truth: Any, given: Any) -> Any:
        return np.ones(len(given), bool)

    risks = [
        BinaryRisk(lambda truth, given: given == WRONG, everyone, higher_is_better=False),
        BinaryRisk(lambda truth, given: np.isnan(given), everyone, higher_is_better=False),
    ]
    controller = BinaryClassificationController(
        answers, risks, list(ALPHAS.values()), 1 - DELTA, risks[0], list_predict_params=GRID
    )
    with warnings.catch_warnings(action="ignore"):
        valid = controller.calibrate(cases, np.full(len(cases), RIGHT)).valid_predict_params
    places = [place for place, pair in enumerate(GRID.tolist()) if pair in valid.tolist()]
    return min(places, key=costs.__getitem__, default=None)


def beside_mapie(rng: np.random.Generator) -> None:
    population = cascade(rng, 200_000)
    breaks = np.any([table.mean(0) > ALPHAS[name] for name, table in tables(population).items()], 0)
    costs = ((population[:, :1] <= GRID[:, 0]) & (population[:, :1] > GRID[:, 1])).mean(0)
    methods: dict[str, Callable[..., int | None]] = {
        "MAPIE": mapie,
        "holm": ours,
        "pareto": partial(ours, method="pareto", seed=0),
    }
    print(f"{len(GRID)} cascades. The cost is the share sent to the large model, and 1 where none is certified.")
    for n in (1000, 5000):
        samples = [population[rng.integers(len(population), size=n)] for _ in range(TRIALS)]
        spent = {}
        for name, method in methods.items():
            chosen = [method(cases, costs) for cases in samples]
            spent[name] = float(np.mean([1 if place is None else costs[place] for place in chosen]))
            broken = np.mean([place is not None and breaks[place] for place in chosen])
            note = f"cost {spent[name]:.3f}; {broken:.2f} broken; {ms(seconds(partial(method, samples[0], costs)))}"
            show(f"n = {n:,}, {name}", spent[name] / spent["MAPIE"], "x MAPIE's cost", most=1, note=note)


def run() -> None:
    rng = np.random.default_rng(0)
    beside_mapie(rng)
