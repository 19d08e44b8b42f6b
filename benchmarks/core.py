"""The four main workloads against exact NumPy, one read of the input, and MAPIE."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import crcx
from benchmarks import workloads
from benchmarks.measure import ms, reading, same, seconds, show
from crcx.losses import OrdinalWeighted

RISING = np.arange(1, 11) / 10


def ordinal_call(n: int = 1_000_000) -> "partial[crcx.Calibration]":
    return partial(crcx.calibrate, *workloads.ordinal(n), loss=OrdinalWeighted(RISING), alpha=0.05)


def misses_call(scores: Any, truth: Any) -> "partial[crcx.Calibration]":
    return partial(crcx.calibrate, scores, truth, loss="false_negative_rate", alpha=0.1)


def against(name: str, call: Callable[..., Any], baselines: dict[str, tuple[float, float | None]]) -> None:
    """`baselines` maps a unit to its time and its target. Reads are a cost; the others are speed-ups."""
    threaded, alone = seconds(call, 1.5), seconds(partial(call, workers=1), 1.5)
    for unit, (time, target) in baselines.items():
        if unit == "reads":
            show(name, threaded / time, unit, most=target, note=f"one thread {alone / time:.2f}; {ms(threaded)}")
        else:
            show(name, time / threaded, unit, least=target, note=f"one thread {time / alone:,.2f}; {ms(threaded)}")


def false_negative_rate(name: str, scores: Any, truth: Any, reads: float) -> None:
    call = misses_call(scores, truth)
    plain, packed = (partial(code, scores, truth, 0.1) for code in (workloads.numpy_misses, workloads.packed_misses))
    same(plain(), packed(), call().lambda_hat, call(curve=False).lambda_hat)
    numpy = seconds(plain)
    against(f"{name}, curve", call, {"x NumPy": (numpy, 5), "x packed sort": (seconds(packed), 2)})
    baselines = {"reads": (reading(scores, truth), reads), "x NumPy": (numpy, None)}
    against(f"{name}, no curve", partial(call, curve=False), baselines)


def ordinal() -> None:
    for name, n, with_curve, without in (("ordinal", 1_000_000, 6, 15), ("ordinal n = 1,000", 1000, 1.5, None)):
        call = ordinal_call(n)
        numpy = partial(workloads.numpy_hull, call.args[0], call.args[1], RISING, 0.05)
        same(numpy(), call().lambda_hat, call(curve=False).lambda_hat)
        time = seconds(numpy)
        against(f"{name}, curve", call, {"x NumPy": (time, with_curve)})
        against(f"{name}, no curve", partial(call, curve=False), {"x NumPy": (time, without)})


def merge(name: str, skewed: bool) -> None:
    points, values = workloads.step_functions(skewed=skewed)
    call = partial(crcx.StepLosses(points, values).calibrate, alpha=0.1)
    numpy = partial(workloads.numpy_curve, points, -np.diff(values))
    ranked, dropped = numpy()
    needed = values[:, 0].sum() - (0.1 * (len(points) + 1) - 1)
    same(ranked[np.searchsorted(dropped, needed)], call().lambda_hat, call(curve=False).lambda_hat)
    time = seconds(numpy)
    against(f"{name}, curve", call, {"x NumPy": (time, 4)})
    against(f"{name}, no curve", partial(call, curve=False), {"x NumPy": (time, 8)})


def mapie() -> None:
    try:
        from mapie.risk_control import MultiLabelClassificationController as Controller
    except ImportError:
        print("MAPIE is not installed: pip install mapie")
        return
    scores, truth = workloads.multilabel(5000)

    def peer() -> float:
        controller = Controller(predict_function=lambda p: p, risk="recall", method="crc", target_level=0.9)
        return float(np.ravel(controller.calibrate(scores, truth).best_predict_param)[0])

    call = misses_call(scores, truth)
    print(f"  (MAPIE's grid of 0.01 gives {peer():.2f}, where the threshold is {call().lambda_hat:.6f})")
    against("multilabel 5,000 rows, curve", call, {"x MAPIE": (seconds(peer, least=2), 10_000)})


def run() -> None:
    false_negative_rate("segmentation", *workloads.segmentation(), reads=1.5)
    false_negative_rate("multilabel", *workloads.multilabel(), reads=2)
    ordinal()
    merge("merge uniform", skewed=False)
    merge("merge skewed", skewed=True)
    mapie()
