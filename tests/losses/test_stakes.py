"""Ordinal costs, regions, tails, claims and intervals: what is particular to each."""

import re

import numpy as np
import pytest
from cases import CASES, COSTS, Overrun, curve_facts, facts

import crcx
from crcx.losses import Exceeds, FalseClaim, FalseNegativeRate, IntervalMiss, MissedRegions, OrdinalCost

P, Y = CASES["cost"].make(600)


def words(result):
    return " ".join(str(result).split())


def test_the_distance_in_grades_is_the_divergence():
    p, y = P[1::2], Y[1::2]  # without ties, where the two may start at different medians
    cost = crcx.calibrate(p, y, loss="ordinal_cost", alpha=0.2)
    divergence = crcx.calibrate(p, y, loss="ordinal_divergence", alpha=0.05)
    assert cost.lambda_hat == divergence.lambda_hat
    assert cost.bounds == (0, 4)
    assert cost.risk_lower_bound == pytest.approx(4 * divergence.risk_lower_bound)


def test_costs_follow_the_classes():
    names, columns = np.array(list("edcba")), [3, 0, 4, 1, 2]
    loss = OrdinalCost(8 * COSTS[np.ix_(columns, columns)], classes=names[columns], order=names)
    cal = crcx.calibrate(P[:, columns], names[Y], loss=loss, alpha=0.4)
    assert np.array_equal(
        cal.predict(P[:, columns]), names[crcx.calibrate(P, Y, loss=OrdinalCost(COSTS), alpha=0.05).predict(P)]
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"costs": [[0, 1], [1, 2]]}, r"costs\[1\]\[1\] is 2, but must be 0"),
        ({"costs": [[0, 2, 1], [1, 0, 1], [2, 1, 0]]}, r"costs\[0\]\[2\] is 1, which is less than the 2"),
        ({"costs": [[0, 1, 2], [1, 0, 1], [2, 1, 0]], "order": [1, 0, 2]}, r"costs\[2\]\[1\]"),
        ({"costs": [[0, np.nan], [1, 0]]}, r"costs\[0\]\[1\] is nan"),
        ({"costs": [[0, -1], [1, 0]]}, r"costs\[0\]\[1\] is -1"),
        ({"costs": [[0, 0], [0, 0]]}, "all 0"),
        ({"costs": [[0, 1]]}, "a row and a column for each class"),
        ({"costs": [[0, 1], [1, 0]], "under": 3}, "either costs"),
        ({"under": 0, "over": 0}, "not both 0"),
        ({"power": 0}, "power"),
    ],
)
def test_bad_costs(options, message):
    with pytest.raises(ValueError, match=message):
        OrdinalCost(**options)


def test_costs_that_do_not_fit_the_scores():
    with pytest.raises(ValueError, match="costs has 2 rows.*5 classes"):
        crcx.calibrate(P, Y, loss=OrdinalCost([[0, 1], [1, 0]]), alpha=0.1)
    frame = pytest.importorskip("pandas").DataFrame([[0, 1], [5, 0]], ["b", "a"], ["b", "a"])
    with pytest.raises(ValueError, match="costs lists the classes as 'b', 'a'"):
        OrdinalCost(frame, classes=["a", "b"])


@pytest.mark.parametrize("loss", [OrdinalCost(under=3), Exceeds(OrdinalCost(), 1), Exceeds("miscoverage")], ids=repr)
def test_each_class_has_the_risk_of_its_sets(loss):
    result = crcx.calibrate_per_class(P, Y, loss=loss, alpha=0.2)
    for label, part in result.evaluate(P, Y).items():
        assert part.risk == pytest.approx(result[label].empirical_risk)
        assert part.risk <= 0.2


def test_a_share_of_a_region_is_as_the_user_means_it():
    scores, mask = np.arange(30.0).reshape(1, 5, 6), np.ones((1, 5, 6))
    assert MissedRegions(overlap=0.1).steps(scores, mask).risk_curve().breakpoints.tolist() == [27]


def test_regions_in_masks_of_any_size_by_channel_and_pooled():
    scores, masks = CASES["regions"].make(200)
    cal = crcx.calibrate(scores, masks, loss=MissedRegions(pooled=2), alpha=0.2)
    assert cal.evaluate(scores, masks).risk == pytest.approx(cal.empirical_risk)
    counts = np.diff(MissedRegions().steps(np.cumsum(scores**0).reshape(scores.shape), masks)._steps.parts().offsets)
    assert f"{np.sum(counts > 2)} of the 200 rows exceeded the cap of 2 regions" in words(cal)
    padded = [[np.pad(row, index % 3)[None] for index, row in enumerate(part)] for part in (scores, masks)]
    assert facts(crcx.calibrate(*padded, loss=cal.loss, alpha=0.2)) == facts(cal)
    channels = crcx.calibrate_per_class(np.stack([scores] * 2, 1), np.stack([masks] * 2, 1), loss=cal.loss, alpha=0.2)
    assert facts(channels[1]) == facts(cal)
    with pytest.raises(ValueError, match="2-D or 3-D"):
        crcx.calibrate(scores[0], masks[0], loss="missed_regions", alpha=0.2)


def test_exceeds_round_an_own_loss(tmp_path):
    loss = Exceeds(Overrun(), 5)
    cal = crcx.calibrate(np.zeros(19), np.arange(1, 20), loss=loss, alpha=0.1)
    assert cal.predict([0]).tolist() == [18]
    assert cal.evaluate([0, 0], [18, 19]).losses.tolist() == [0, 1]
    cal.save(tmp_path / "cal.json")
    assert crcx.load(tmp_path / "cal.json", loss=loss) == cal
    for wrong, message in (
        (None, "Overrun.*loss="),
        (Exceeds(Overrun(9.0), 5), "cost"),
        (Exceeds(Overrun(), 4), "above"),
    ):
        with pytest.raises(ValueError, match=message):
            crcx.load(tmp_path / "cal.json", loss=wrong)


def test_exceeds_equals_the_steps_own_and_may_be_walked():
    scores, truth = CASES["misses"].make(300)
    cal = crcx.calibrate(scores, truth, loss=Exceeds("false_negative_rate", 0.2), alpha=0.1, delta=0.1)
    assert cal.inequality == "binomial"
    assert curve_facts(cal.curve) == curve_facts(FalseNegativeRate().steps(scores, truth).exceeds(0.2).risk_curve())
    walked = crcx.learn_then_test(
        scores, truth, loss=Exceeds("false_discovery_rate", 0.5), alpha=0.2, delta=0.1, starts=9
    )
    assert walked.evaluate(scores, truth).risk == pytest.approx(walked.empirical_risk)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Exceeds("selective_risk"), "loss of each sample"),
        (lambda: Exceeds(FalseNegativeRate(pooled=3)), "loss of each sample"),
        (lambda: Exceeds("false_negative_rate", 80), "above must be"),
        (lambda: crcx.calibrate(P, Y, loss="exceeds", alpha=0.1), r"Exceeds\(loss\)"),
        (lambda: FalseClaim(tolerance=1), "tolerance"),
        (lambda: IntervalMiss(side="above"), "side"),
        (lambda: MissedRegions(overlap=50), "overlap"),
    ],
)
def test_bad_parameters(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_one_sided_margins():
    errors = np.arange(-14, 5)
    assert crcx.calibrate(0 * errors, errors, loss=IntervalMiss(side="upper"), alpha=0.1).predict([0]).tolist() == [
        [-np.inf, 3]
    ]
    assert crcx.calibrate(0 * errors, errors, loss=IntervalMiss(side="lower"), alpha=0.1).predict([0]).tolist() == [
        [-13, np.inf]
    ]


@pytest.mark.parametrize("name", ["interval", "interval-quantiles-scaled", "interval-upper"])
def test_each_output_has_its_own_margin(name):
    scores, targets = CASES[name].make(200)
    result = crcx.calibrate_per_class(scores, targets, loss=CASES[name].loss, alpha=[0.05, 0.1, 0.2])
    sets, found = result.predict(scores), result.evaluate(scores, targets)
    for output, cal in result.items():
        alone = crcx.calibrate(scores[:, output], targets[:, output], loss=cal.loss, alpha=cal.alpha)
        assert np.array_equal(sets[:, output], alone.predict(scores[:, output]))
        assert found[output].risk == cal.empirical_risk
    assert found.mean_size == pytest.approx(np.diff(sets).clip(0).mean())
    with pytest.raises(ValueError, match="for each output"):
        crcx.calibrate_per_class(scores[:, 0], targets[:, 0], loss=CASES[name].loss, alpha=0.1)


def test_empty_intervals_are_counted(small_chunks):
    rng = np.random.default_rng(0)
    widths, targets = rng.choice([-1, 1, 9], 300, p=[0.03, 0.07, 0.9]), rng.normal(size=300)
    scores, loss = np.column_stack([-widths, widths]), IntervalMiss(quantiles=True)
    cal = crcx.calibrate(scores, targets, loss=loss, alpha=0.2)
    count = int(re.search(r"(\d+) calibration intervals are empty", words(cal))[1])
    assert count == np.sum(np.diff(cal.predict(scores)) < 0) > np.sum(widths < 0)
    batches = zip(np.split(scores, 3), np.split(targets, 3), strict=True)
    assert str(crcx.calibrate_batches(batches, loss=loss, alpha=0.2, curve=True)) == str(cal)
    assert "empty" not in words(crcx.calibrate(scores, targets, loss=loss, alpha=0.01))


def test_exceeds_prints_the_level_that_it_compares_with():
    scores = np.random.default_rng(0).random((100, 10))
    cal = crcx.calibrate(scores, scores >= 0, loss=Exceeds("false_negative_rate", 1 - 0.8), alpha=0.1)
    assert "inner loss is at most 0.19999999999999996" in words(cal)
