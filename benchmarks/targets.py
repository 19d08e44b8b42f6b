"""The calls that have a target, on one thread and without the curve, beside plain NumPy where a few lines do."""

from collections.abc import Iterator
from functools import partial
from itertools import chain

import numpy as np

import crcx
from benchmarks import workloads
from benchmarks.core import misses_call, with_curve
from benchmarks.measure import Job, beside_numpy, ms, show, side_by_side, worst_first
from crcx._input.arrays import Array
from crcx._input.threads import using
from crcx.losses import FalseNegativeRate, Miscoverage, OrdinalDivergence, OrdinalWeighted

calibrate = partial(crcx.calibrate, alpha=0.1, curve=False)
per_class = partial(crcx.calibrate_per_class, alpha=0.1, curve=False)


def lowest(scores: Array) -> float:
    return np.partition(scores, len(scores) // 10)[len(scores) // 10]


def labels() -> Iterator[Job]:
    data = scores, truth = workloads.multilabel(300_000, columns=100)
    cal = (call := partial(per_class, *data, loss="false_negative_rate"))()
    lams = np.array([own.lambda_hat for own in cal.values()], np.float32)
    yield Job("recall per label", call, data, lambda: [lowest(s[y]) for s, y in zip(scores.T, truth.T, strict=True)], 9)
    yield Job("recall per label, predict", partial(cal.predict, scores), data[:1], lambda: scores >= lams, 2)

    def recalls() -> Array:
        return (truth & (scores >= lams)).sum(0) / truth.sum(0)

    yield Job("recall per label, evaluate", partial(cal.evaluate, *data), data, recalls, 10)
    top = calibrate(*data, loss=FalseNegativeRate(rule="top_k"))
    k = int(top.lambda_hat)

    def top_k() -> Array:
        return scores >= np.partition(scores, -k)[:, -k, None]

    yield Job("top_k of 100, predict", partial(top.predict, scores), data[:1], top_k, 12)
    yield Job("false discoveries, lists of 100", partial(calibrate, *data, loss="false_discovery_rate"), data, most=30)


def cases() -> Iterator[Job]:
    data = scores, truth = workloads.cases(10**7)
    decision = (call := partial(crcx.calibrate_binary, *data, recall=0.9))()
    yield Job("decision by recall", call, data, lambda: lowest(scores[truth]), 5)
    yield Job("decision, predict", partial(decision.predict, scores), data[:1], lambda: scores >= decision.upper, 1.5)
    call = partial(crcx.calibrate_binary, *data, precision=0.9, delta=0.1)
    yield Job("decision by precision", call, data, lambda: truth[np.argsort(-scores)].cumsum(), 40)


def intervals() -> Iterator[Job]:
    data = points, targets = workloads.outputs(10**7)
    cal = (call := partial(calibrate, *data, loss="interval_miss"))()
    yield Job("interval_miss", call, data, lambda: lowest(-np.abs(points - targets)), 4)

    def missed() -> float:
        return (np.abs(points - targets) > cal.lambda_hat).mean()

    yield Job("interval_miss, evaluate", partial(cal.evaluate, *data), data, missed, 10)


def classes() -> Iterator[Job]:
    logits, y = workloads.classes(30_000, 1000)
    p, cal = workloads.softmax(logits), calibrate(logits, y, loss="miscoverage")
    lam = np.float32(cal.lambda_hat)
    yield Job("miscoverage of 1,000, predict", partial(cal.predict, logits), (logits,), lambda: logits >= lam, 2)
    adaptive = calibrate(p, y, loss=Miscoverage(rule="aps"))
    yield Job("APS of 1,000, predict", partial(adaptive.predict, p), (p,), lambda: np.sort(p).cumsum(1), 15)
    cal = (call := partial(calibrate, logits, y, loss=Miscoverage(logits=True)))()
    yield Job("logits of 1,000", call, (logits, y), lambda: lowest(workloads.softmax(logits)[np.arange(len(y)), y]), 6)
    yield Job(
        "logits of 1,000, predict", partial(cal.predict, logits), (logits,), lambda: workloads.softmax(logits) > 0.1, 7
    )


def grades() -> Iterator[Job]:
    data = p, y = workloads.grades(2 * 10**6)
    logits = np.log(p + np.float32(1e-30))
    cal = (call := partial(calibrate, logits, y, loss=OrdinalWeighted(logits=True)))()
    yield Job("logits of 7 grades", call, data, most=6)
    yield Job("logits of 7 grades, predict", partial(cal.predict, logits), (p,), most=7)
    for loss, alpha in ((OrdinalWeighted(rule="greedy"), 0.1), (OrdinalDivergence(rule="greedy"), 0.02)):
        cal = calibrate(p, y, loss=loss, alpha=alpha)
        yield Job(f"{type(loss).__name__}, greedy, predict", partial(cal.predict, p), (p,), most=12)
    yield Job("7 grades, per class", partial(per_class, *data, loss="ordinal_weighted"), data, most=8)
    clusters = np.random.default_rng(0).integers(len(y) // 3, size=len(y))
    call = partial(calibrate, *data, loss="ordinal_weighted", clusters=clusters)
    yield Job("7 grades, clusters of about three", call, (*data, clusters), most=25)
    names = np.array(["none", "slight", "mild", "fair", "bad", "severe", "worst"])
    call = partial(calibrate, p, text := names[y], loss=OrdinalWeighted(classes=names))
    yield Job("7 grades, labels as text", call, (p, text), most=10)


def masks() -> Iterator[Job]:
    data = scores, truth = workloads.segmentation(400)
    cal = calibrate(distances := -scores, truth, loss=FalseNegativeRate(lower_is_better=True))
    lam = np.float32(cal.lambda_hat)
    yield Job(
        "masks, lower_is_better, predict", partial(cal.predict, distances), data[:1], lambda: distances <= lam, 1.5
    )
    call = partial(calibrate, *data, loss="false_negative_rate", clusters=np.arange(400) // 4)
    yield Job("masks in clusters of four", call, data, most=5)
    batches = [(scores[at : at + 8], truth[at : at + 8]) for at in range(0, 400, 8)]
    yield Job(
        "masks in batches",
        partial(crcx.calibrate_batches, batches, loss="false_negative_rate", alpha=0.1),
        data,
        most=6,
    )
    some = scores[:100], truth[:100]
    yield Job("false discoveries, masks", partial(calibrate, *some, loss="false_discovery_rate"), some, most=30)
    both = np.stack([1 - some[0], some[0]], 1), some[1].astype(np.uint8)
    yield Job("label maps of 2 classes", partial(calibrate, *both, loss="miscoverage"), both)


def ratios() -> None:
    few = workloads.segmentation(16)
    packed, ours = beside_numpy(partial(workloads.packed_misses, *few, 0.1), partial(with_curve, misses_call(*few)))
    show("16 masks, with the curve", ours / packed, "x packed sort", most=0.5, note=ms(ours))
    tests = {"7 grades": ("ordinal_divergence", 0.02, workloads.grades(10_000))}
    tests["multilabel"] = "false_negative_rate", 0.1, workloads.multilabel(10_000)
    for name, (loss, alpha, data) in tests.items():
        call = partial(crcx.calibrate, *data, loss=loss, alpha=alpha, delta=0.1)
        ours, plain = side_by_side(call, partial(call, inequality="hoeffding_bentkus"))
        show(f"Gaffke's test, 10,000 rows of {name}", ours / plain, "x Bentkus", most=30, note=ms(ours))


def threads() -> None:
    for n in (10**4, 10**5, 3 * 10**5, 10**6):
        for curve in (False, True):
            call = partial(calibrate, *workloads.ordinal(n), loss="ordinal_weighted", curve=curve)
            default, one = side_by_side(call, partial(call, workers=1))
            show(f"default threads, {n:,} x 10 grades, curve={curve}", default / one, "x one thread", most=1.1)


def run(only: str) -> None:
    with using(1):
        worst_first(chain(labels(), cases(), intervals(), classes(), grades(), masks()), only)
        if not only:
            ratios()
    if not only:
        threads()
