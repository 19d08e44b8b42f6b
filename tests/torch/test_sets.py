import copy
import io

import numpy as np
import pytest
from cases import CASES, probabilities

import crcx
from crcx import losses

torch = pytest.importorskip("torch")
TYPES = [torch.float64, torch.float32, torch.float16, torch.bfloat16]
RNG = np.random.default_rng(0)
P, Y = probabilities(RNG, 600)
TRUTH = RNG.random((200, 3, 4)) < 0.4
SCORES = RNG.normal(2 * TRUTH).round(1)
CASE, SICK = SCORES.ravel(), TRUTH.ravel()
MAP = RNG.integers(3, size=(200, 4))
SUBJECTS = {
    "misses": (SCORES, TRUTH, losses.FalseNegativeRate()),
    "distances": (-SCORES, TRUTH, losses.FalseNegativeRate(lower_is_better=True)),
    "alarms": (SCORES, TRUTH, losses.FalsePositiveRate()),
    "low alarms": (-SCORES, TRUTH, losses.FalsePositiveRate(lower_is_better=True)),
    "maps": (SCORES + 4 * (MAP[:, None] == np.arange(3)[:, None]), MAP, losses.Miscoverage()),
    "classes": (P, Y, losses.Miscoverage()),
    "hull": (P, Y, losses.OrdinalWeighted([1, 2, 3, 4, 5])),
    "plain hull": (P, Y, losses.OrdinalWeighted()),
    "ordered hull": (P, Y, losses.OrdinalWeighted(order=[3, 0, 1, 4, 2])),
    "quantile": (P, Y, losses.OrdinalDivergence()),
}


def check(result, scores):
    """On the calibration's own scores, which hold the thresholds, and on their neighbours."""
    module = crcx.torch.Sets(result)
    halved = copy.deepcopy(module).half().type(torch.float32).to("cpu", torch.bfloat16)
    for dtype in TYPES:
        own = torch.tensor(scores).to(dtype)
        own = torch.cat([own, own.nextafter(own + 1), own.nextafter(torch.zeros_like(own))])
        try:
            expected = result.predict(own) if isinstance(result, crcx.Binary) else result.predict_mask(own)
        except ValueError as refusal:
            assert "so few digits" in str(refusal)
            with pytest.raises(ValueError, match="so few digits"):
                module(own)
            continue
        assert np.array_equal(module(own), expected)
        assert np.array_equal(halved(own), expected)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("call", [crcx.calibrate, crcx.calibrate_per_class])
@pytest.mark.parametrize("name", SUBJECTS)
def test_it_equals_predict_mask(name, call, dtype):
    scores, labels, loss = SUBJECTS[name]
    check(call(torch.tensor(scores).to(dtype), labels, loss=loss, alpha=0.04 if "hull" in name else 0.03), scores)


@pytest.mark.parametrize("targets", [{"recall": 0.9}, {"recall": 0.95, "specificity": 0.95}])
def test_it_equals_a_decision(targets):
    check(crcx.calibrate_binary(CASE, SICK, **targets), np.append(CASE, [np.inf, -np.inf]))


def test_infinite_and_whole_scores():
    cal = crcx.calibrate(SCORES * 10, TRUTH, loss="false_negative_rate", alpha=0.1)
    for own in (torch.tensor([[np.inf, -np.inf, cal.lambda_hat]]), torch.arange(-30, 30)[None]):
        assert np.array_equal(crcx.torch.Sets(cal)(own), cal.predict_mask(own))


def test_it_adds_nothing_to_a_checkpoint_and_moves_with_its_model():
    model = torch.nn.Sequential(crcx.torch.Sets(crcx.calibrate(CASE, SICK, loss="false_negative_rate", alpha=0.1)))
    assert not model.state_dict()
    assert {own.device.type for own in model.to("meta")[0].constants.values()} == {"meta"}


def test_nan_gets_the_safe_answer():
    nan = torch.tensor([np.nan])
    assert crcx.torch.Sets(crcx.calibrate(CASE, SICK, loss="false_negative_rate", alpha=0.1))(nan).item()
    assert not crcx.torch.Sets(crcx.calibrate(CASE, SICK, loss="false_positive_rate", alpha=0.1))(nan).item()
    assert crcx.torch.Sets(crcx.calibrate_binary(CASE, SICK, recall=0.9))(nan).item() == -1


@pytest.mark.parametrize("name", ["misses", "maps", "hull", "quantile", "decision"])
def test_it_passes_export_for_any_batch_size(name):
    scores, labels, loss = SUBJECTS.get(name, (CASE, SICK, None))
    cal = (
        crcx.calibrate_per_class(scores, labels, loss=loss, alpha=0.1)
        if loss
        else crcx.calibrate_binary(CASE, SICK, recall=0.9)
    )
    module, scores = crcx.torch.Sets(cal), torch.tensor(scores).float()
    exported = torch.export.export(module, (scores[:5],), dynamic_shapes=[{0: torch.export.Dim("rows")}])
    torch.export.save(exported, file := io.BytesIO())
    assert torch.equal(torch.export.load(file).module()(scores), module(scores))


@pytest.mark.parametrize("name", CASES)
def test_what_it_cannot_do_is_refused_when_it_is_built(name):
    scores, labels = CASES[name].make(200)
    cal = crcx.calibrate(scores, labels, loss=CASES[name].loss, alpha=0.2)
    try:
        module = crcx.torch.Sets(cal)
    except ValueError as error:
        assert "predict" in str(error)
    else:
        assert np.array_equal(module(torch.tensor(scores)), cal.predict_mask(scores))


def test_other_results_and_shapes_are_refused():
    with pytest.raises(TypeError, match="result\\[group\\]"):
        crcx.torch.Sets(crcx.calibrate(P, Y, loss="miscoverage", alpha=0.1, by=np.arange(600) % 2))
    with pytest.raises(ValueError, match="5 calibrated classes"):
        crcx.torch.Sets(crcx.calibrate(P, Y, loss="miscoverage", alpha=0.1))(torch.ones(3, 4))
