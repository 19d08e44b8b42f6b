"""The four main workloads against exact NumPy, one read of the input, and MAPIE."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import crcx
from benchmarks import workloads
from benchmarks.measure import Call, ms, reading, same, show, side_by_side
from crcx.losses import OrdinalWeighted

Target = float | None
RISING = np.arange(1, 11) / 10


def ordinal_call(n: int = 1_000_000) -> "partial[crcx.Calibration]":
    return partial(crcx.calibrate, *workloads.ordinal(n), loss=OrdinalWeighted(RISING), alpha=0.05)


def misses_call(scores: Any, truth: Any) -> "partial[crcx.Calibration]":
    return partial(crcx.calibrate, scores, truth, loss="false_negative_rate", alpha=0.1)


def against(name: str, call: Callable[..., Any], baselines: dict[str, tuple[Call, Target, Target]]) -> None:
    """`baselines` maps a unit to its call, and its targets with the curve and without; 0 prints the figure alone."""
    ours = [partial(call, curve=curve, workers=workers) for curve in (True, False) for workers in (None, 1)]
    same(*(each().lambda_hat for each in ours))
    times = side_by_side(*ours, *(baseline for baseline, _, _ in baselines.values()), budget=0.4)
    for route, index in (("curve", 0), ("no curve", 1)):
        threaded, alone = times[2 * index : 2 * index + 2]
        for (unit, (_, *targets)), time in zip(baselines.items(), times[4:], strict=True):
            if (target := targets[index]) is None:
                continue
            ratios = [own / time if unit == "reads" else time / own for own in (threaded, alone)]
            least, most = (None, target) if unit == "reads" else (target or None, None)
            show(f"{name}, {route}", ratios[0], unit, least, most, f"one thread {ratios[1]:,.2f}; {ms(threaded)}")


def false_negative_rate(name: str, scores: Any, truth: Any, reads: float) -> None:
    call = misses_call(scores, truth)
    plain, packed = (partial(code, scores, truth, 0.1) for code in (workloads.numpy_misses, workloads.packed_misses))
    same(plain(), packed(), call().lambda_hat)
    against(
        name,
        call,
        {"x NumPy": (plain, 5, 0), "x packed sort": (packed, 2, None), "reads": (reading(scores, truth), None, reads)},
    )


def ordinal() -> None:
    for name, n, with_curve, without in (("ordinal", 1_000_000, 6, 15), ("ordinal n = 1,000", 1000, 1.5, 0)):
        call = ordinal_call(n)
        numpy = partial(workloads.numpy_hull, call.args[0], call.args[1], RISING, 0.05)
        same(numpy(), call().lambda_hat)
        against(name, call, {"x NumPy": (numpy, with_curve, without)})


def merge(name: str, skewed: bool) -> None:
    points, values = workloads.step_functions(skewed=skewed)
    call = partial(crcx.StepLosses(points, values).calibrate, alpha=0.1)
    numpy = partial(workloads.numpy_curve, points, -np.diff(values))
    ranked, dropped = numpy()
    same(ranked[np.searchsorted(dropped, values[:, 0].sum() - (0.1 * (len(points) + 1) - 1))], call().lambda_hat)
    against(name, call, {"x NumPy": (numpy, 4, 8)})


def mapie() -> None:
    try:
        from mapie.risk_control import MultiLabelClassificationController as Controller
    except ImportError:
        print("MAPIE is not installed: pip install mapie")
        return
    scores, truth = workloads.multilabel(5000)
    call, found = misses_call(scores, truth), []

    def peer() -> None:
        controller = Controller(predict_function=lambda p: p, risk="recall", method="crc", target_level=0.9)
        found.append(np.ravel(controller.calibrate(scores, truth).best_predict_param)[0])

    against("multilabel 5,000 rows", call, {"x MAPIE": (peer, 10_000, None)})
    print(f"  (MAPIE's grid of 0.01 gives {found[0]:.2f}, where the threshold is {call().lambda_hat:.6f})")


def run() -> None:
    false_negative_rate("segmentation", *workloads.segmentation(), reads=1.5)
    false_negative_rate("multilabel", *workloads.multilabel(), reads=2)
    ordinal()
    merge("merge uniform", skewed=False)
    merge("merge skewed", skewed=True)
    mapie()
