"""One of everything that users pickle. Run this file to add the fixtures that are missing; it never rewrites one."""

import json
import math
import pickle
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import saved_kinds
from cases import CASES

import crcx

FOLDER = Path(__file__).parents[1] / "results" / "pickled"
INDEX = FOLDER.with_name("pickled_facts.json")
METHODS = ("predict_set", "predict_interval", "predict")
ATTRIBUTES = {
    "Calibration": "lambda_hat alpha delta inequality seed n feasible saturated empirical_risk bounds M max_jump",
    "Shifted": "alpha n",
    "Binary": "lower upper positive",
    "BinaryEvaluation": "recall specificity precision npv reviewed n",
    "BinaryBreakdown": "recall specificity precision npv reviewed n",
    "GroupedValidation": "risk standard_error alpha seed risks sizes lambda_hats",
    "Choice": "best certified alpha delta seed",
    "ChoiceEvaluation": "risk",
    "Comparison": "seed",
    "Selection": "mask p_values fdr n",
    "Monitor": "alarm alarm_at evidence limit n risk",
    "Online": "lambda_hat n risk risk_bound",
    "Evaluation": "risk standard_error mean_size n losses sizes",
    "Breakdown": "risk standard_error mean_size n",
    "Validation": "risk standard_error alpha delta risk_lower_bound seed risks sizes lambda_hats",
    "RiskCurve": "breakpoints risk jumps ties",
    "StepLosses": "bounds domain cutoff counted",
    "RiskControlClassifier": "classes_",
}


def facts(subject):
    """What a user can read off it, in JSON's types."""
    names = ATTRIBUTES.get(type(subject).__name__, "").split()
    found = {name: getattr(subject, name) for name in names if hasattr(subject, name)}
    found = {
        name: np.asarray(list(own.values()) if isinstance(own, dict) else own).tolist() for name, own in found.items()
    }
    if hasattr(subject, "curve"):
        found["curve"] = {name: math.fsum(values) for name, values in facts(subject.curve).items()}
    if isinstance(subject, Mapping):
        found["members"] = [[key, facts(member)] for key, member in subject.items()]
    return found


def answer(subject, arguments):
    """Its sets for these arguments, or its losses or risks at them."""
    if not arguments:
        return None
    subject = subject.compute() if isinstance(subject, crcx.Accumulator) else subject
    if hasattr(subject, "update"):
        return saved_kinds.answer(subject, arguments)
    method = next((getattr(subject, name) for name in METHODS if hasattr(subject, name)), subject)
    return np.asarray(method(*arguments)).tolist()


def subjects():
    """(name, subject, the arguments of its answer)"""
    from estimators import FirstColumns, NearestMean

    from crcx.sklearn import RiskControlClassifier, RiskControlRegressor

    yield from saved_kinds.results()
    yield from saved_kinds.runs()
    p, y = CASES["quantile"].make(80)
    options = {"loss": "ordinal_divergence", "alpha": 0.1}
    cal = crcx.calibrate(p, y, **options)
    yield "evaluation", cal.evaluate(p, y), []
    yield "breakdown", cal.evaluate(p, y, by=["a", "b"] * 40), []
    yield "validation", crcx.validate(p, y, splits=5, seed=0, **options), []
    yield "validation-delta", crcx.validate(p, y, splits=5, seed=0, delta=0.3, **options), []
    cases = p[:, 0], y == 0
    yield "binary-evaluation", crcx.calibrate_binary(*cases, recall=0.8, specificity=0.9).evaluate(*cases), []
    halves = np.arange(80) % 2
    yield "binary-breakdown", crcx.calibrate_binary(*cases, recall=0.8).evaluate(*cases, by=halves), []
    yield "validation-per-group", crcx.validate(p, y, by=halves, splits=5, seed=0, **options), []
    yield "selection", crcx.select(*cases, p[:, 0].repeat(20), fdr=0.5), []
    runs = {"wrong": p[:, :2] > 0.9, "slow": p[:, :2]}
    yield "choice-evaluation", crcx.choose(runs, alpha=0.5, delta=0.1).evaluate(runs), []
    yield "comparison", crcx.compare(p, y, loss="miscoverage", alpha=[0.1, 0.2], splits=3, seed=0), []
    yield (
        "accumulator",
        crcx.Accumulator(per_class=True, **options | {"alpha": 0.3}).update(p, y, clusters=np.arange(80) // 2),
        [p[:8]],
    )
    yield "curve", cal.curve, [np.linspace(0, 1, 5)]
    yield "step-losses", cal.loss.steps(p, y), [np.float64(0.7)]
    yield "selective-steps", crcx.losses.SelectiveRisk().steps(p[:, 0], y == 0), [np.float64(0.2)]
    yield "loss", crcx.losses.OrdinalWeighted([1, 2, 3, 4, 5]), [p[:8], np.float64(0.9)]
    for name, labels, settings in (
        ("classifier", np.array(list("abcde"))[y], {}),
        ("classifier-per-class", y % 2, {"per_class": True}),
        ("classifier-missing-grade", np.where(y == 1, 0, y), {"loss": "ordinal_divergence", "order": range(5)}),
    ):
        model = RiskControlClassifier(NearestMean(), calibration_size=0.5, random_state=0, **settings)
        yield name, model.fit(p, labels), [p[:8]]
    yield "classifier-multilabel", RiskControlClassifier(FirstColumns(), random_state=0).fit(p, p[:, :2] > 0.1), [p[:8]]
    yield "regressor", RiskControlRegressor(FirstColumns(), random_state=0).fit(p, p[:, 2:4]), [p[:8]]


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    known = json.loads(INDEX.read_text()) if INDEX.exists() else {}
    for name, subject, arguments in subjects():
        if name not in known:
            (FOLDER / f"{name}.pickle").write_bytes(pickle.dumps(subject, 4))
            listed = [argument.tolist() for argument in arguments]
            known[name] = {"arguments": listed, "answer": answer(subject, arguments), "facts": facts(subject)}
    INDEX.write_text("{\n" + ",\n".join(f'"{name}": {json.dumps(entry)}' for name, entry in known.items()) + "\n}\n")
