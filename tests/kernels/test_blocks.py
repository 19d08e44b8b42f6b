"""Class scores are read in blocks of tiles, and scanned without steps: at every size, that equals the slow way."""

import numpy as np
import pytest
import twins
from cases import curve_facts, facts

import crcx
from crcx import losses

RULES = {
    "hull": lambda count: losses.OrdinalWeighted(np.arange(count) % 3),
    "weighted-greedy": lambda count: losses.OrdinalWeighted(np.arange(count) % 4 + 1, rule="greedy"),
    "quantile": lambda count: losses.OrdinalDivergence(),
    "divergence-greedy": lambda count: losses.OrdinalDivergence(rule="greedy"),
    "cost": lambda count: losses.OrdinalCost(under=1 / 256, over=0),
    "nonempty": lambda count: losses.Miscoverage(rule="nonempty"),
}
TWINS = {"cost": twins.ordinal_cost, "nonempty": twins.miscoverage}
every_rule = pytest.mark.parametrize("rule", RULES)


def tied(rows, count):
    """In 32nds, so that entry points tie within rows and between them. Some rows have all their mass in one class."""
    rng = np.random.default_rng(count)
    p = rng.multinomial(32, rng.dirichlet(np.full(count, 1 / count), rows)) / 32
    return p, np.where(rng.random(rows) < 0.5, p.argmax(1), rng.integers(count, size=rows))


def assert_scan_equals_steps(loss, p, y, **options):
    steps = loss.steps(p, y)
    curve = steps.risk_curve()
    for share in (0.1, 0.5, 0.9):
        alpha = share * curve.risk.max() + steps.bounds[1] / len(p)
        slow = steps.calibrate(alpha=alpha)
        cal, quick = (crcx.calibrate(p, y, loss=loss, alpha=alpha, curve=own, **options) for own in (True, False))
        assert facts(cal) == facts(quick) == facts(slow)
        assert curve_facts(cal.curve) == curve_facts(curve)
        np.testing.assert_array_equal(cal.evaluate(p, y).losses, steps(cal.lambda_hat))


@every_rule
@pytest.mark.parametrize(("rows", "count"), [(131, 2), (261, 5), (67, 9), (11, 81), (7, 164)])
def test_sets_and_losses_equal_the_twin(cpu_path, rule, rows, count):
    loss, (p, y) = RULES[rule](count), tied(rows, count)
    steps = loss.steps(p, y)
    for lam in np.quantile([*steps.risk_curve().breakpoints, 0], [0, 0.5], method="lower").tolist():
        twin = TWINS.get(rule, twins.ordinal)
        sets, expected = zip(*(twin(loss, *row, lam) for row in zip(p.tolist(), y.tolist(), strict=True)), strict=True)
        for scores in (p, p.astype(np.float32)):
            assert loss.predict(scores, lam).tolist() == list(sets)
            assert loss.measure(scores, y, lam)[0].tolist() == steps(lam).tolist() == list(expected)


@pytest.mark.filterwarnings("ignore::crcx.CalibrationWarning")
@every_rule
@pytest.mark.parametrize("count", [2, 5, 10, 33])
def test_the_scan_equals_the_steps_on_ties(cpu_path, request, rule, count):
    assert_scan_equals_steps(RULES[rule](count), *tied(643, count))
    request.getfixturevalue("small_chunks")
    assert_scan_equals_steps(RULES[rule](count), *tied(203, count), workers=1)


@pytest.mark.filterwarnings("ignore:lambda_hat is 1")
@pytest.mark.parametrize("order", [None, [4, 0, 1, 2, 3]])
@pytest.mark.parametrize("kind", [losses.OrdinalWeighted, losses.OrdinalDivergence])
def test_logits_and_columns_out_of_order(cpu_path, kind, order):
    p, y = tied(643, 5)
    assert_scan_equals_steps(kind(order=order, logits=True), np.log(p + 0.01), y)
    assert_scan_equals_steps(kind(order=order), p.astype(np.float32), y)


@every_rule
def test_at_full_size(rule):
    rng = np.random.default_rng(0)
    p = rng.dirichlet(np.ones(5), 120_001)
    assert_scan_equals_steps(RULES[rule](5), p, (p.cumsum(1) < rng.random((len(p), 1))).sum(1).clip(max=4))


@pytest.mark.filterwarnings("ignore::crcx.CalibrationWarning")
@pytest.mark.parametrize("rule", ["quantile", "divergence-greedy"])
def test_rows_whose_sum_is_the_greatest_allowed(cpu_path, rule):
    p, y = tied(41, 401)
    p[::5], y[::5] = 0, [3, 398, 200] * 3
    p[::5, [0, 399, 400]] = 0.5, 0.5, 0.5
    loss = RULES[rule](401)
    assert np.ptp(loss.predict(p[:1], 0)) == 0
    assert_scan_equals_steps(loss, p, y)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", [None, [4, 0, 1, 2, 3]])
@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ([0.5, 0.5, 0, 0, np.nan], "NaN"),
        ([0.5, 0.5, 0, -(2.0**-40), 0], "is not a probability"),
        ([0, 0, 0, 0, 1.125], "1.125 is not a probability"),
        ([0, np.inf, -np.inf, 0, 1], "-inf is not a probability"),
        ([0.25, 0.25, 0.25, 0.14999, 0], "sum to 0.89999,"),
        ([0.25, 0.25, 0.25, 0.25, 0.10001], "sum to 1.10001,"),
    ],
)
def test_a_bad_row_is_found_in_any_lane(cpu_path, dtype, order, bad, message):
    p, y = tied(135, 5)
    p[1::7] = 0.25, 0.25, 0.25, 0.25, 0.0999999  # which needs a closer look, and passes it
    p[3::7] = 0, -0.0, 0, 0.9000001, 0
    for row in (0, 2, 65, 127, 128, 134):
        scores = p.astype(dtype)
        scores[[row, -1]] = bad
        for loss in (losses.OrdinalWeighted(order=order), losses.OrdinalDivergence(order=order)):
            with pytest.raises(ValueError, match=f"^scores, row {row}: .*{message}"):
                crcx.calibrate(scores, y, loss=loss, alpha=0.1)


@pytest.mark.parametrize("loss", ["ordinal_weighted", "ordinal_divergence", "miscoverage"])
@pytest.mark.parametrize("label", [np.int64(-1), np.int64(5), np.uint64(2**63)])
def test_a_bad_label_is_named(loss, label):
    p, y = tied(135, 5)
    y = y.astype(label.dtype)
    y[130] = label
    with pytest.raises(ValueError, match=f"^labels, row 130: {label} is not among the classes"):
        crcx.calibrate(p, y, loss=loss, alpha=0.1)
