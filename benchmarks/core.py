"""The four main workloads against exact NumPy, one read of the input, and MAPIE."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import crcx
from benchmarks import workloads
from benchmarks.measure import Call, beside_numpy, in_reads, ms, reading, same, show, side_by_side
from crcx.losses import OrdinalWeighted

RISING = np.arange(1, 11) / 10


class Targets(NamedTuple):
    curve: float
    one_thread: float | None = None
    no_curve: float | None = None


def ordinal_call(n: int = 1_000_000) -> "partial[crcx.Calibration]":
    return partial(crcx.calibrate, *workloads.ordinal(n), loss=OrdinalWeighted(RISING), alpha=0.05)


def misses_call(scores: Any, truth: Any) -> "partial[crcx.Calibration]":
    return partial(crcx.calibrate, scores, truth, loss="false_negative_rate", alpha=0.1)


def with_curve(call: Callable[..., Any], **options: Any) -> Any:
    """The call, and what users read off its curve, so that laziness hides nothing."""
    cal = call(**options)
    return cal.M, cal.max_jump, cal.curve.lambda_hat(2 * cal.alpha), cal


def with_arrays(call: Callable[..., Any]) -> Any:
    curve = with_curve(call)[-1].curve
    return curve.breakpoints, curve.risk, curve.jumps, curve.ties


def against(name: str, call: Callable[..., Any], unit: str, baseline: Call, targets: Targets) -> None:
    """How many times as fast as the baseline."""
    routes = {
        "curve, one thread": (partial(with_curve, call, workers=1), targets.one_thread),
        "curve": (partial(with_curve, call), targets.curve),
        "curve and its four arrays": (partial(with_arrays, call), None),
        "no curve": (partial(call, curve=False), targets.no_curve),
    }
    same(*(call(curve=curve, workers=workers).lambda_hat for curve in (True, False) for workers in (None, 1)))
    timer = side_by_side if "MAPIE" in unit else beside_numpy
    base, *times = timer(baseline, *(ours for ours, _ in routes.values()), budget=0.4)
    for (route, (_, target)), time in zip(routes.items(), times, strict=True):
        show(f"{name}, {route}", base / time, unit, least=target, note=ms(time))


def on_one_thread(name: str, call: "partial[crcx.Calibration]", most: float | None = None) -> None:
    """In reads. `most` is the target without the curve."""
    in_reads(f"{name}, no curve, one thread", partial(call, curve=False, workers=1), reading(*call.args), most)
    in_reads(f"{name}, curve, one thread", partial(with_curve, call, workers=1), reading(*call.args))


def false_negative_rate(
    name: str, scores: Any, truth: Any, targets: Targets, reads: tuple[float, float | None]
) -> None:
    """`reads` has the targets without the curve, for default threads and for one."""
    call = misses_call(scores, truth)
    plain, packed = (partial(code, scores, truth, 0.1) for code in (workloads.numpy_misses, workloads.packed_misses))
    same(plain(), packed(), call().lambda_hat)
    against(name, call, "x packed sort", packed, targets)
    numpy, curve, no_curve = beside_numpy(plain, partial(with_curve, call), partial(call, curve=False), budget=0.4)
    show(f"{name}, curve", numpy / curve, "x NumPy", least=5)
    show(f"{name}, no curve", numpy / no_curve, "x NumPy")
    in_reads(f"{name}, no curve", partial(call, curve=False), reading(scores, truth), reads[0])
    on_one_thread(name, call, reads[1])


def ordinal(name: str, n: int, targets: Targets) -> None:
    call = ordinal_call(n)
    numpy = partial(workloads.numpy_hull, call.args[0], call.args[1], RISING, 0.05)
    same(numpy(), call().lambda_hat)
    against(name, call, "x NumPy", numpy, targets)
    on_one_thread(name, call)


def merge(name: str, skewed: bool) -> None:
    points, values = workloads.step_functions(skewed=skewed)
    call = partial(crcx.StepLosses(points, values).calibrate, alpha=0.1)
    numpy = partial(workloads.numpy_curve, points, -np.diff(values))
    ranked, dropped = numpy()
    same(ranked[np.searchsorted(dropped, values[:, 0].sum() - (0.1 * (len(points) + 1) - 1))], call().lambda_hat)
    against(name, call, "x NumPy", numpy, Targets(curve=6, no_curve=30))


def short_rows() -> None:
    sizes = np.random.default_rng(0).integers(5, 40, 200_000).tolist()
    lists = [
        [row[:size].copy() for row, size in zip(part, sizes, strict=True)] for part in workloads.multilabel(200_000)
    ]
    ours, joining = side_by_side(partial(with_curve, misses_call(*lists)), lambda: list(map(np.concatenate, lists)))
    show("a list of 200,000 short rows", ours / joining, "x np.concatenate", most=1, note=ms(ours))


def mapie() -> None:
    try:
        from mapie.risk_control import MultiLabelClassificationController as Controller
    except ImportError:
        print("MAPIE is not installed: pip install mapie")
        return
    scores, truth = workloads.multilabel(5000)
    call = misses_call(scores, truth)
    found = []

    def peer() -> None:
        controller = Controller(predict_function=lambda p: p, risk="recall", method="crc", target_level=0.9)
        found.append(np.ravel(controller.calibrate(scores, truth).best_predict_param)[0])

    against("multilabel 5,000 rows", call, "x MAPIE", peer, Targets(curve=10_000))
    print(f"  (MAPIE's grid of 0.01 gives {found[0]:.2f}, where the threshold is {call().lambda_hat:.6f})")


def run() -> None:
    false_negative_rate(
        "segmentation", *workloads.segmentation(), Targets(curve=2.5, one_thread=2.3), reads=(1.5, None)
    )
    false_negative_rate("multilabel", *workloads.multilabel(), Targets(curve=3, one_thread=3.5), reads=(2, 2))
    ordinal("ordinal", 1_000_000, Targets(curve=8, no_curve=15))
    ordinal("ordinal n = 1,000", 1000, Targets(curve=2))
    merge("merge uniform", skewed=False)
    merge("merge skewed", skewed=True)
    short_rows()
    mapie()
