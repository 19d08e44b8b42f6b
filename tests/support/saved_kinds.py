"""One result of every kind and loss. Run this file to add the fixtures that are missing; it never rewrites one."""

import copy
import json
import warnings
from pathlib import Path

import numpy as np
from cases import CASES, Overrun, items

import crcx
from crcx import losses

FOLDER = Path(__file__).parents[1] / "results" / "saved"


def results():
    """(name, result, the arguments of its predict)"""
    for name, case in CASES.items():
        scores, labels = case.make()
        yield name, crcx.calibrate(scores, labels, loss=case.loss, alpha=0.05), [scores[:8]]
    p, y = CASES["quantile"].make(600)
    names, by, ratios = np.array(["e", "d", "é", "b", "a"]), np.arange(600) % 2, np.linspace(0.5, 2, 600)
    grades = {"loss": losses.OrdinalDivergence(classes=names, order=names[::-1]), "alpha": 0.1}
    for name, options in {
        "no-curve": {"curve": False},
        "delta": {"delta": 0.1},
        "betting": {"delta": 0.1, "inequality": "betting", "seed": 1},
        "drift": {"weights": ratios / 2},
        "clusters": {"clusters": np.arange(600) // 3},
    }.items():
        yield name, crcx.calibrate(p, names[y], **grades, **options), [p[:8]]
    yield "declared", crcx.calibrate(p, names[y], **grades).assuming(M=40), [p[:8]]
    yield "per-group", crcx.calibrate(p, names[y], by=by, **grades), [p[:8], by[:8]]
    yield "per-class", crcx.calibrate_per_class(p, names[y], **grades), [p[:8]]
    yield "shifted", crcx.calibrate_shifted(p, names[y], ratios, **grades), [p[:8], np.arange(8) * 9]
    cumulative = losses.OrdinalWeighted(cumulative=True, logits=True)
    yield "cumulative", crcx.calibrate(-p.cumsum(1)[:, :-1], y, loss=cumulative, alpha=0.1), [-p.cumsum(1)[:8, :-1]]
    scores, truth = items(np.random.default_rng(0), 600)
    ignoring = losses.FalseNegativeRate(ignore=np.nan)
    yield "per-channel", crcx.calibrate_per_class(scores, truth, loss=ignoring, alpha=0.1), [scores[:8]]
    walk = {"alpha": 0.3, "delta": 0.1, "seed": 0}
    yield "discoveries", crcx.learn_then_test(scores, truth, loss="false_discovery_rate", **walk), [scores[:8]]
    yield (
        "selective",
        crcx.learn_then_test(scores.ravel(), truth.ravel(), loss="selective_risk", **walk),
        [scores[:8, 0]],
    )
    ranked = crcx.learn_then_test(scores.ravel(), truth.ravel(), loss="selective_risk", alpha=0.3, delta=0.1)
    yield "ranked", ranked, [scores[:8, 0]]
    triage = crcx.calibrate_binary(scores.ravel(), truth.ravel(), recall=0.95, precision=0.9, delta=0.1)
    yield "binary", triage, [scores[:8, 0]]
    yield "pooled", crcx.calibrate(scores, truth, loss=losses.FalseNegativeRate(pooled=3), alpha=0.1), [scores[:8]]
    boxes = np.array([[[0, 0, 8, 8]]] * 60)
    found = np.dstack([boxes + scores[:60, None, :4].clip(-1, 1), p[:60, :1]])
    for name in ("missed_objects", "box_miss"):
        yield name, crcx.calibrate(found, boxes, loss=name, alpha=0.3), [found[:8]]
    yield "false_detections", crcx.learn_then_test(found, boxes, loss="false_detections", **walk), [found[:8]]
    kinds = (y[:60] % 2 * 7).reshape(60, 1, 1)
    classed = np.dstack([found, kinds]), np.dstack([boxes, kinds])
    yield "per-box-class", crcx.calibrate_per_class(*classed, loss="missed_objects", alpha=0.3), [classed[0][:8]]
    bands, targets = CASES["interval-quantiles"].make()
    yield (
        "per-output",
        crcx.calibrate_per_class(bands, targets, loss=CASES["interval-quantiles"].loss, alpha=0.5),
        [bands[:8]],
    )
    yield "own", crcx.calibrate(p[:, 0], y, loss=Overrun(), alpha=1), [p[:8, 0]]
    graded, pairs = truth * 2 + (scores > 1), (by, y // 3)
    for name, loss in {
        "label-lists": losses.FalseNegativeRate(positive=[2, 3], ignore=[1, np.nan]),
        "labels-from": losses.FalseNegativeRate(positive={"from": 2}),
    }.items():
        yield name, crcx.calibrate(scores, graded, loss=loss, alpha=0.1), [scores[:8]]
    yield "two-columns", crcx.calibrate(p, names[y], by=pairs, **grades), [p[:8], np.column_stack(pairs)[:8]]
    yield "per-group-and-class", crcx.calibrate_per_class(p, names[y], by=by, **grades), [p[:8], by[:8]]
    triages = crcx.calibrate_binary(scores[:, 0], graded[:, 0], recall=0.9, positive=[2, 3], ignore=1, by=by)
    yield "binary-per-group", triages, [scores[:8, 0], by[:8]]
    with warnings.catch_warnings(action="ignore", category=crcx.CalibrationWarning):
        walks = crcx.learn_then_test(scores[:, 0], truth[:, 0] & (by == 0), loss="selective_risk", by=by, **walk)
    yield "walk-that-failed-in-a-group", walks, [scores[:8, 0], by[:8]]
    yield "envelope", crcx.calibrate(scores, truth, loss="false_discovery_rate", alpha=0.2), [scores[:8]]
    ladder = crcx.learn_then_test(
        scores[:, 0], truth[:, 0], loss="selective_risk", alpha=0.3, delta=0.1, starts="ladder"
    )
    yield "ladder", ladder, [scores[:8, 0]]
    yield (
        "instances",
        crcx.calibrate(scores, graded, loss=losses.MissedRegions(instances=True), alpha=0.2),
        [scores[:8]],
    )
    runs = {"wrong": scores[:, :4] > [3, 2.5, 2, 0], "slow": p[:, :4].round(1)}
    limits = {"alpha": {"wrong": 0.3, "slow": 0.3}, "delta": 0.1, "cost": [4, 3, 2, 1]}
    yield "choice", crcx.choose(runs, counted={"wrong": p[:, :4] > 0.05}, method="pareto", seed=0, **limits), []
    yield "gaffke", crcx.calibrate(p, names[y], delta=0.1, inequality="gaffke", **grades), [p[:8]]
    hull = {"loss": "ordinal_weighted", "alpha": 0.3}
    yield "unforced", crcx.calibrate_per_class(p, y, **hull), [p[:40]]
    yield "bands", crcx.calibrate_per_class(p, y, bands=[[0], [1, 2], [3, 4]], **hull), [p[:40]]
    maps = p.reshape(150, 4, 5).swapaxes(1, 2), y.reshape(150, 4)
    for name, call in (("label-maps", crcx.calibrate), ("label-maps-per-class", crcx.calibrate_per_class)):
        yield name, call(*maps, loss="miscoverage", alpha=0.2), [maps[0][:2]]
    yield "steps", crcx.StepLosses.from_scores(y).calibrate(alpha=0.5), []


def runs():
    """The same for what changes. The arguments are those of its update."""
    (p, y), options = CASES["quantile"].make(600), {"loss": "ordinal_divergence", "alpha": 0.05}
    by, cases = np.arange(600) % 2, (p[:, 0], y == 0)
    yield (
        "monitor",
        crcx.calibrate(p, y, **options).monitor().update(p, y[::-1], clusters=np.arange(600) // 2),
        [p[:8], y[:8]],
    )
    grouped = crcx.calibrate(p, y, by=by, **options).monitor(limit=0.1)
    yield "monitor-per-group", grouped.update(p[:40], y[:40], by[:40]), [p[:8], y[:8], by[:8]]
    binary = crcx.calibrate_binary(*cases, recall=0.8, specificity=0.9).monitor()
    yield "monitor-binary", binary.update(p[:40, 1], y[:40] == 0), [p[:8, 0], y[:8] == 0]
    yield "online", crcx.calibrate_online(p, y, window=40, **options).update(p[:30], y[:30]), [p[:8], y[:8]]


def answer(result, arguments):
    if hasattr(result, "update"):
        run = copy.copy(result).update(*arguments)
        return [run.n, f"{run.evidence:.12g}" if hasattr(run, "evidence") else float(run.lambda_hat)]
    if isinstance(result, crcx.Choice):
        return result.certified
    return np.array(result.predict(*arguments)).tolist() if arguments else result.lambda_hat


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    index = FOLDER.with_name("saved_predictions.json")
    known = json.loads(index.read_text()) if index.exists() else {}
    for name, result, arguments in (*results(), *runs()):
        if name not in known:
            result.save(FOLDER / f"{name}.json")
            known[name] = [[argument.tolist() for argument in arguments], answer(result, arguments)]
    index.write_text("{\n" + ",\n".join(f'"{name}": {json.dumps(entry)}' for name, entry in known.items()) + "\n}\n")
