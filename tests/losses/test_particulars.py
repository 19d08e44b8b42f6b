import math
import pickle
from itertools import accumulate

import numpy as np
import pytest
import twins
from cases import TREE, facts, probabilities
from hypothesis import example, given
from hypothesis import strategies as st

import crcx
from crcx import losses


@pytest.mark.parametrize("classes", [2, 3, 40])
@pytest.mark.parametrize("family", [losses.OrdinalWeighted, losses.OrdinalDivergence])
@pytest.mark.parametrize("greedy", [False, True])
def test_entry_points_for_any_number_of_classes(cpu_path, classes, family, greedy):
    loss, p = family(rule="greedy") if greedy else family(), np.random.default_rng(0).dirichlet(np.ones(classes), 7)
    for row in p:
        points = loss.steps(np.tile(row, (classes, 1)), range(classes)).risk_curve().breakpoints
        assert points == pytest.approx(sorted(set(twins.ordinal_entries(loss, row.tolist())) - {0}), abs=1e-15)


def test_softmax_is_accurate_and_the_same_on_every_path():
    logits = np.random.default_rng(0).normal(size=(301, 9)) * np.geomspace(0.1, 400, 301)[:, None] + 50
    logits[::7, 3], found = -np.inf, []
    p = np.exp(logits - logits.max(1, keepdims=True))
    for path in reversed(crcx._kernels.cpu_paths()):
        crcx._kernels.use_cpu_path(path)
        found.append(-losses.Miscoverage(logits=True).steps(logits, [3] * 301)._steps.parts()[1])
    np.testing.assert_allclose(found[0], p[:, 3] / p.sum(1), rtol=2e-15, atol=1e-322)
    assert found[0].tobytes() == found[-1].tobytes()


@pytest.mark.parametrize("row", [[math.inf, 0], [-math.inf, -math.inf]])
def test_logits_without_a_softmax(row):
    with pytest.raises(ValueError, match="row 1.*softmax"):
        losses.OrdinalWeighted(logits=True).predict([[0, 0], row], 0.5)


def test_columns_may_come_in_any_order():
    (p, y), names, weights = (
        probabilities(np.random.default_rng(0), 200),
        np.array([10, 20, 30, 40, 50]),
        np.arange(1, 6),
    )
    columns = [3, 0, 4, 2, 1]
    plain = crcx.calibrate(p, y, loss=losses.OrdinalWeighted(weights), alpha=0.05)
    mixed = crcx.calibrate(
        p[:, columns], names[y], loss=losses.OrdinalWeighted(weights[columns], classes=names[columns]), alpha=0.05
    )
    assert facts(mixed) == facts(plain)
    assert np.array_equal(mixed.predict(p[:, columns]), names[plain.predict(p)])
    assert np.array_equal(mixed.predict_mask(p[:, columns]), plain.predict_mask(p)[:, columns])
    with pytest.raises(ValueError, match=r"\(m, 5\)"):
        plain.predict(p[:, :4])


@pytest.mark.parametrize("logits", [False, True])
def test_cumulative_scores_are_their_differences(logits):
    p, y = np.random.default_rng(0).dirichlet(np.ones(4), 100), np.arange(100) % 4
    beyond = 1 - p.cumsum(1)[:, :-1]
    scores = np.log(beyond / (1 - beyond)) if logits else beyond
    cal = crcx.calibrate(scores, y, loss=losses.OrdinalDivergence(cumulative=True, logits=logits), alpha=0.1)
    assert cal.lambda_hat == pytest.approx(crcx.calibrate(p, y, loss="ordinal_divergence", alpha=0.1).lambda_hat)
    assert cal.predict_mask(scores).shape == (100, 4)


FINITE = st.floats(allow_nan=False, allow_infinity=False) | st.floats(-10, 10) | st.sampled_from([0.0, 1.0, 1e5 + 0.1])


@given(FINITE, FINITE, FINITE, st.floats(5e-324, 1e308) | st.floats(0.1, 10))
@example(0.0, 1e-300, 1e-300, 5e-324)  # the first guess is too low
@example(0.0, 0.0, 5e-324, 5e-324)  # and too high
def test_an_interval_covers_from_its_breakpoint_on_and_not_before(lower, upper, y, scale):
    loss, scores = losses.IntervalMiss(quantiles=True, scaled=True), [[lower, upper, scale]]
    steps = loss.steps(scores, [y])
    for point in steps.risk_curve().breakpoints.tolist() or [np.finfo(float).max]:
        for lam in (point, math.nextafter(point, -math.inf)):
            [[low, high]] = loss.predict(scores, lam)
            assert (low <= y <= high) == (steps(lam)[0] == 0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: losses.HierarchicalDistance({0: "a", 1: "b"}), "one root"),
        (lambda: losses.HierarchicalDistance({0: "r", 1: "a", "a": "b", "b": "a"}), "cycle"),
        (lambda: losses.HierarchicalDistance({0: 1, 1: 0}), "tree"),
        (lambda: losses.HierarchicalDistance([(0, "a"), (0, "r"), ("a", "r")]), "twice"),
        (lambda: losses.HierarchicalDistance({}), "tree"),
        (lambda: losses.HierarchicalDistance({"x": "r", "y": "r"}), "classes="),
        (lambda: losses.HierarchicalDistance(TREE).predict([[0.5, 0.5]], 0.5), "5 leaves"),
        (lambda: losses.OrdinalWeighted([1, math.nan]), "class_weights"),
        (lambda: losses.OrdinalWeighted([0, 0]), "class_weights"),
        (lambda: losses.OrdinalWeighted(rule="quantile"), "'hull', 'greedy'"),
        (lambda: losses.OrdinalWeighted(classes=[1, 1]), "twice"),
        (lambda: losses.OrdinalWeighted(classes=["a", "b"], order=["a", "c"]), "order"),
        (lambda: losses.FalseNegativeRate(empty="drop"), "empty"),
        (lambda: losses.FalseNegativeRate(ignore=0), "ignore"),
        (lambda: losses.IntervalMiss(scaled=True).predict([[1, 0]], 1), "row 0.*scale"),
        (lambda: losses.IntervalMiss(quantiles=True).predict([1, 2], 1), "last axis of 2"),
        (lambda: losses.IntervalMiss().steps([[1], []], [[1], []]), "row 1.*no outputs"),
        (lambda: losses.SelectiveRisk().steps([[1, 2]], [[1, 0]]), "FalseDiscoveryRate"),
    ],
)
def test_bad_parameters(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_a_deep_tree_needs_no_recursion():
    loss = losses.HierarchicalDistance({0: "0", 1: "5000"} | {str(level): str(level + 1) for level in range(5000)})
    assert loss.measure([[0.6, 0.4]], [1], 0.5)[0].tolist() == [1]


def test_ignoring_nan_is_equal_to_itself(tmp_path):
    loss = losses.FalseNegativeRate(ignore=float("nan"))
    crcx.calibrate([[1, 2]] * 3, [[1, math.nan]] * 3, loss=loss, alpha=0.5).save(tmp_path / "cal.json")
    assert len({loss, pickle.loads(pickle.dumps(loss)), crcx.load(tmp_path / "cal.json").loss}) == 1


def test_a_label_that_changes_between_chunks_is_refused(small_chunks):
    labels = np.ones((100, 3))
    labels[60:] = 255
    with pytest.raises(ValueError, match="labels, row 60: 255"):
        crcx.calibrate(labels, labels, loss="false_negative_rate", alpha=0.1)


@pytest.mark.parametrize("per_class", [False, True])
@pytest.mark.parametrize("alpha", [0.053, 0.107, 0.311])
def test_miscoverage_gives_the_sets_of_crepes(per_class, alpha):
    crepes = pytest.importorskip("crepes")
    p, y = probabilities(np.random.default_rng(0), 700)
    scores, new, y = p[:500], p[500:], y[:500]
    peer = crepes.ConformalClassifier().fit(-scores[np.arange(500), y], bins=y if per_class else None)
    expected = [
        peer.predict_set(-new, np.full(200, k) if per_class else None, confidence=1 - alpha, smoothing=False)[:, k]
        for k in range(5)
    ]
    cal = (crcx.calibrate_per_class if per_class else crcx.calibrate)(scores, y, loss="miscoverage", alpha=alpha)
    assert np.array_equal(cal.predict(new), np.transpose(expected))


@pytest.mark.parametrize("curve", [True, False])
def test_a_true_class_scored_minus_infinity_is_never_covered(curve):
    scores = np.column_stack([np.r_[np.full(10, -np.inf), np.arange(190)], np.zeros(200)])
    cal = crcx.calibrate(scores, [0] * 200, loss="miscoverage", alpha=0.2, delta=0.1, curve=curve)
    slow = cal.loss.steps(scores, [0] * 200).calibrate(alpha=0.2, delta=0.1)
    assert facts(cal) == facts(slow)
    grouped = crcx.calibrate(scores, [0] * 200, by=[7] * 200, loss=cal.loss, alpha=0.2, delta=0.1, curve=curve)
    assert facts(grouped[7]) == facts(slow)
    assert cal.empirical_risk == np.mean(~cal.predict(scores)[:, 0])


def test_rows_without_a_positive_may_count_as_zero():
    scores, truth = np.arange(40.0)[:, None], np.arange(40)[:, None] % 2
    cal = crcx.calibrate(scores, truth, loss=losses.FalseNegativeRate(empty="zero"), alpha=0.2)
    assert cal.n == 40
    assert cal.lambda_hat == 15  # seven misses, and (7 + 1) / 41 <= 0.2


def test_greedy_divergence_adds_in_the_documented_order():
    for p in np.random.default_rng(0).dirichlet([9, 2, 1, 1, 1, 1, 1], 50):
        p = np.sort(p)[::-1]  # the interval then grows upwards from 0
        tails = list(accumulate(p[::-1]))
        expected = [1 - total / 6 for total in accumulate(tails[:-1])][::-1]
        assert losses.OrdinalDivergence(rule="greedy").steps([p], [6]).risk_curve().breakpoints.tolist() == expected


def test_a_hierarchy_adds_in_the_documented_order():
    tree = {"y": "top", 3: "top", "x": "top", 0: "top", 1: "x", 2: "x", 4: "y", 5: "y", "top": "root", 6: "root"}
    for p in np.random.default_rng(0).dirichlet([99, 1, 1, 1, 1, 1, 1], 50):
        points = losses.HierarchicalDistance(tree).steps([p], [6]).risk_curve().breakpoints
        assert points[-1] == p[0] + p[3] + (p[1] + p[2]) + (p[4] + p[5])  # a file lists x before y
