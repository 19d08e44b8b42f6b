import dataclasses
import functools
import pickle
from fractions import Fraction

import numpy as np
import pickled_kinds
import pytest
import subclassed
from cases import CASES, Overrun, per_group

import crcx
from crcx import losses


@pytest.mark.parametrize("name", subclassed.LOSSES)
def test_overriding_a_built_in_loss_is_refused_where_it_would_calibrate(name):
    loss, case = subclassed.LOSSES[name]
    data = CASES[case].make()
    for call in (crcx.calibrate, crcx.calibrate_per_class, crcx.validate, crcx.calibrate_online):
        with pytest.raises(TypeError, match="overrides .* of a built-in loss.*crcx.Loss"):
            call(*data, loss=loss, alpha=0.2)
    with pytest.raises(TypeError, match="crcx.Loss"):
        crcx.calibrate_batches([data], loss=loss, alpha=0.2)


def test_stored_results_of_such_a_loss_still_predict(tmp_path):
    stored = pickle.loads((pickled_kinds.FOLDER / "0.3.0" / "subclasses.pickle").read_bytes())
    assert len(stored) == 2 * len(subclassed.LOSSES)
    for result, sets, case in stored.values():
        scores, labels = CASES[case].make()
        result.save(tmp_path / "cal.json")
        for own in (result, crcx.load(tmp_path / "cal.json", loss=result.loss)):
            assert own.predict(scores[:20]).tolist() == sets
            assert "Promise" in str(own)
        with pytest.raises(TypeError, match="crcx.Loss"):
            result.evaluate(scores, labels)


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


def test_sets_by_group_come_back_in_row_order_or_not_at_all():
    pd = pytest.importorskip("pandas")

    class Pair(Overrun):
        def predict(self, scores, lam):
            return scores - lam, scores + lam

    class Framed(Overrun):
        def predict(self, scores, lam):
            return pd.DataFrame({"end": scores + lam})

    data, new = ([0] * 4, [1, 5, 1, 5], [0, 1, 0, 1]), (np.zeros(4), [1, 0, 0, 1])
    assert per_group(*data, loss=Framed(), alpha=5).predict(*new).tolist() == [[5], [1], [1], [5]]
    with pytest.raises(TypeError, match="one set a row"):
        per_group(*data, loss=Pair(), alpha=5).predict(*new)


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


@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist])
@pytest.mark.parametrize(
    ("loss", "name"),
    [(OwnMisses(), "misses"), (OwnMiscoverage(), "cutoff")],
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
