import dataclasses
import functools
from fractions import Fraction

import numpy as np
import pytest
from cases import CASES, Overrun

import crcx
from crcx import losses
from crcx._solver.scorer import BY_NAME


@pytest.mark.parametrize("name", ["misses", "hull"])
def test_a_subclass_with_its_own_steps_loses_the_fused_scan(small_chunks, name):
    parent = CASES[name].loss

    class AnyLoss(type(parent)):
        @functools.wraps(type(parent).steps)
        def steps(self, scores, labels):
            return super().steps(scores, labels).exceeds(0)

    (scores, labels), loss = CASES[name].make(), AnyLoss(**dataclasses.asdict(parent))
    cal = crcx.calibrate(scores, labels, loss=loss, alpha=0.1, curve=False)
    assert cal.lambda_hat == parent.steps(scores, labels).exceeds(0).calibrate(alpha=0.1).lambda_hat
    assert cal.lambda_hat != crcx.calibrate(scores, labels, loss=parent, alpha=0.1).lambda_hat
    assert cal.evaluate(scores, labels).risk == cal.empirical_risk
    assert "Your own:" in str(cal)
    assert "recall" not in str(cal)


def test_a_users_own_loss(small_chunks):
    cal = crcx.calibrate(np.zeros(99), np.arange(99), loss=Overrun(), alpha=1, curve=False)
    assert cal.lambda_hat == 89
    assert cal.bounds == (0, 10)
    assert cal.predict([1]).tolist() == [90]
    assert cal.evaluate([0, 0], [0, 100]).losses.tolist() == [0, 10]
    with pytest.raises(TypeError, match="not sets of classes"):
        cal.predict_mask([1])


def test_a_plain_subclass_is_frozen_and_checked():
    class Dropping(crcx.Loss):
        def __init__(self, count):
            self.count = count

        def steps(self, scores, labels):
            return crcx.StepLosses.from_scores(scores[self.count :])

    assert len({Dropping(1), Dropping(1), Dropping(2)}) == 2
    with pytest.raises(dataclasses.FrozenInstanceError):
        Dropping(1).count = 2
    with pytest.raises(ValueError, match="2 rows for 3.*counted="):
        crcx.calibrate([1, 2, 3], [1, 2, 3], loss=Dropping(1), alpha=0.5)


class Tempered(losses.FalseNegativeRate):
    def __init__(self, heat):
        super().__init__()
        self.heat = heat


class Slotted(crcx.Loss):
    __slots__ = ("heat",)

    def __init__(self, heat):
        self.heat = heat

    @functools.cached_property
    def cached(self):
        return object()

    def steps(self, scores, labels):
        assert self.cached
        return losses.FalseNegativeRate().steps(scores, labels)


@pytest.mark.parametrize("kind", [Tempered, Slotted])
@pytest.mark.parametrize(
    "make", [float, Fraction, range, lambda k: np.full(2, k), lambda k: [functools.partial(max, k)]]
)
def test_every_parameter_is_checked_on_loading(tmp_path, kind, make):
    crcx.calibrate(*CASES["misses"].make(), loss=kind(make(1)), alpha=0.1).save(tmp_path / "cal.json")
    assert kind(make(1)) != kind(make(2))
    assert crcx.load(tmp_path / "cal.json", loss=kind(make(1))).n
    with pytest.raises(ValueError, match="heat"):
        crcx.load(tmp_path / "cal.json", loss=kind(make(2)))


def test_sets_of_ones_own_are_not_measured_as_the_parents():
    class Fewer(losses.FalseNegativeRate):
        def predict(self, scores, lam):
            return super().predict(scores, lam + 1)

    with pytest.raises(TypeError, match="own predict"):
        Fewer().measure([[1]], [[1]], 0)


def test_a_selective_subclass_is_measured_on_the_answers_given():
    class Rounded(losses.SelectiveRisk):
        def steps(self, scores, labels):
            return super().steps(scores, np.round(labels))

    np.testing.assert_array_equal(Rounded().measure([3, 2, 1, -np.inf], [0.9, 0.1, 0, 0], 2)[0], [0, 1, np.nan, np.nan])


def test_sets_by_group_come_back_in_row_order_or_not_at_all():
    pd = pytest.importorskip("pandas")

    class Pair(Overrun):
        def predict(self, scores, lam):
            return scores - lam, scores + lam

    class Framed(Overrun):
        def predict(self, scores, lam):
            return pd.DataFrame({"end": scores + lam})

    data, new = ([0] * 4, [1, 5, 1, 5], [0, 1, 0, 1]), (np.zeros(4), [1, 0, 0, 1])
    assert crcx.calibrate_per_group(*data, loss=Framed(), alpha=5).predict(*new).tolist() == [[5], [1], [1], [5]]
    with pytest.raises(TypeError, match="one set a row"):
        crcx.calibrate_per_group(*data, loss=Pair(), alpha=5).predict(*new)


def test_labels_are_not_broadcast():
    with pytest.raises(ValueError, match="3 rows for 1"):
        crcx.calibrate([1, 2, 3], [1], loss=Overrun(), alpha=5)


class OwnMisses(crcx.Loss):
    def steps(self, scores, labels):
        return losses.FalseNegativeRate().steps(scores, labels)

    def predict(self, scores, lam):
        return losses.FalseNegativeRate().predict(scores, lam)


class OwnMiscoverage(crcx.Loss):
    def steps(self, scores, labels):
        return crcx.StepLosses.from_scores(-np.asarray(scores)[np.arange(len(labels)), labels])

    def predict(self, scores, lam):
        return -np.asarray(scores) <= lam


class SameMisses(losses.FalseNegativeRate):
    def steps(self, scores, labels):
        return super().steps(scores, labels)


class SameMiscoverage(losses.Miscoverage):
    def steps(self, scores, labels):
        return super().steps(scores, labels)


@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist])
@pytest.mark.parametrize(
    ("loss", "name"),
    [(OwnMisses(), "misses"), (SameMisses(), "misses"), (OwnMiscoverage(), "cutoff"), (SameMiscoverage(), "cutoff")],
)
def test_an_own_loss_per_class_gives_the_sets_of_its_built_in_twin(tmp_path, form, loss, name):
    scores, labels = CASES[name].make(300)
    expected = crcx.calibrate_per_class(scores, labels, loss=CASES[name].loss, alpha=0.1)
    crcx.calibrate_per_class(form(scores), form(labels), loss=loss, alpha=0.1).save(tmp_path / "cal.json")
    result = crcx.load(tmp_path / "cal.json", loss=loss)
    assert np.array_equal(result.predict(form(scores)), expected.predict(scores))
    for key, part in result.evaluate(form(scores), form(labels)).items():
        assert part.risk == pytest.approx(expected[key].empirical_risk)


def test_per_class_refuses_an_own_loss_that_depends_on_other_classes():
    class Distance(crcx.Loss):
        steps = staticmethod(losses.OrdinalDivergence().steps)

        def predict(self, scores, lam):
            low, high = losses.OrdinalDivergence().predict(scores, lam).T
            return (low[:, None] <= np.arange(5)) & (np.arange(5) <= high[:, None])

    with pytest.raises(ValueError, match="only on whether the true class is in the set"):
        crcx.calibrate_per_class(*CASES["quantile"].make(), loss=Distance(), alpha=0.1)


def test_an_own_loss_that_rises_is_validated_through_the_walk():
    class Discoveries(crcx.Loss):
        def steps(self, scores, labels):
            order = np.argsort(scores)
            wrong = np.take_along_axis(~labels, order, 1)[:, ::-1].cumsum(1) / np.arange(1, 6)
            return crcx.StepLosses(np.sort(scores), np.pad(wrong[:, ::-1], [(0, 0), (0, 1)]), cutoff=True)

    rng = np.random.default_rng(0)
    scores, options = rng.random((1000, 5)), {"alpha": 0.2, "splits": 5, "seed": 0}
    truth = rng.random(scores.shape) < scores
    expected = crcx.validate(scores, truth, loss="false_discovery_rate", delta=0.1, **options)
    found = crcx.validate(scores, truth, loss=Discoveries(), delta=0.1, **options)
    assert found.risks.tolist() == expected.risks.tolist()
    with pytest.raises(ValueError, match="rises"):
        crcx.validate(scores, truth, loss=Discoveries(), **options)


@pytest.mark.parametrize("name", ["hull", "quantile", "cutoff", "misses"])
def test_an_own_measure_is_used_per_class(name):
    parent, (scores, labels) = CASES[name].loss, CASES[name].make(300)

    class Halved(type(parent)):
        def measure(self, scores, labels, lam):
            found, sizes = super().measure(scores, labels, lam)
            return found / 2, sizes * 10

    ours, usual = (
        crcx.calibrate_per_class(scores, labels, loss=loss, alpha=0.1).evaluate(scores, labels)
        for loss in (Halved(**dataclasses.asdict(parent)), parent)
    )
    np.testing.assert_array_equal(ours.losses, usual.losses / 2)
    np.testing.assert_array_equal(ours.sizes, usual.sizes * 10)
    assert [part.risk for part in ours.values()] == [part.risk / 2 for part in usual.values()]


def test_a_subclass_with_a_name_keeps_its_own_steps(monkeypatch):
    monkeypatch.setitem(BY_NAME, "any_miss", None)  # so that the name is forgotten afterwards

    class AnyMiss(losses.FalseNegativeRate, name="any_miss"):
        def steps(self, scores, labels):
            return super().steps(scores, labels).exceeds(0)

    data = CASES["misses"].make()
    expected = losses.FalseNegativeRate().steps(*data).exceeds(0).calibrate(alpha=0.1).lambda_hat
    assert expected != crcx.calibrate(*data, loss="false_negative_rate", alpha=0.1).lambda_hat
    for loss in (AnyMiss(), "any_miss"):
        assert crcx.calibrate(*data, loss=loss, alpha=0.1).lambda_hat == expected
