import numpy as np
import pytest
import scenes
from cases import CASES

import crcx

figure = pytest.importorskip("matplotlib.figure")
plot = pytest.importorskip("crcx.plot")
P, Y = CASES["quantile"].make(400)
CAL = crcx.calibrate(P, Y, loss="ordinal_divergence", alpha=0.05)


@pytest.fixture
def ax():
    made = figure.Figure().add_subplot()
    yield made
    made.figure.draw_without_rendering()


def test_the_staircase_is_exact_and_marked(ax):
    assert plot.risk_curve(CAL, ax=ax) is ax
    stairs, level, threshold, _ = ax.lines
    assert np.array_equal(stairs.get_xdata()[1:-1], CAL.curve.breakpoints)
    assert np.array_equal(stairs.get_ydata()[:-1], CAL.curve.risk)
    assert level.get_ydata()[0] == 0.05
    assert threshold.get_xdata()[0] == CAL.lambda_hat


def test_a_long_staircase_is_thinned_but_keeps_its_peaks(ax):
    rng = np.random.default_rng(0)
    values = rng.random(300_001) / 2
    values[123_457] = 1
    plot.risk_curve(crcx.StepLosses([np.sort(rng.random(300_000))], [values]).risk_curve(), ax=ax)
    heights = ax.lines[0].get_ydata()
    assert len(heights) < 15_000
    assert heights.max() == 1
    assert heights[0] == values[0]
    assert heights[-1] == values[-1]


def test_an_infinite_threshold(ax):
    with pytest.warns(crcx.CalibrationWarning):
        cal = crcx.StepLosses.from_scores([1]).calibrate(alpha=0.1)
    assert len(plot.risk_curve(cal, ax=ax).lines) == 2


def test_set_size(ax):
    assert plot.set_size(CAL, P, Y, alphas=[0.1, 0.05], ax=ax) is ax
    sizes = [crcx.calibrate(P, Y, loss=CAL.loss, alpha=alpha).evaluate(P, Y).mean_size for alpha in (0.05, 0.1)]
    assert ax.lines[0].get_ydata() == pytest.approx(sizes)


def test_validation_risks(ax):
    assert plot.validation_risks(crcx.validate(P, Y, loss=CAL.loss, alpha=0.05, splits=9, seed=0), ax=ax) is ax
    assert sum(bar.get_height() for bar in ax.patches) == 9


def test_each_validated_class_stands_beside_its_own_level(ax):
    levels = [0.4, 0.3, 0.3, 0.2, 0.25]
    found = crcx.validate(P, Y, loss="miscoverage", alpha=levels, per_class=True, splits=5, seed=0)
    plot.validation_risks(found, ax=ax)
    assert [bar.get_width() for bar in ax.patches] == [own.risk for own in found.values()]
    assert [line[0, 0] for line in ax.collections[-1].get_segments()] == levels
    assert [text.get_text() for text in ax.get_yticklabels()] == list("01234")


def test_group_names_are_not_formulas(ax):
    found = CAL.evaluate(P, Y, by=["$\\nonsense{$", "b"] * 200)
    assert plot.risk_by_group(found, alpha=0.05, ax=ax) is ax
    assert [bar.get_width() for bar in ax.patches] == [part.risk for part in found.values()]
    assert ax.get_yticklabels()[0].get_text().startswith("$\\nonsense{$")


def test_a_choice(ax):
    pytest.importorskip("scipy")
    name, wrong = "$\\nonsense{$", np.arange(100)[:, None] < [2, 4, 30]
    choice = crcx.choose({name: wrong, "_b": wrong}, alpha=0.1, delta=0.1, cost=[3, 2, 1])
    assert plot.choice(choice, ax=ax) is ax
    failed, certified, limit = ax.lines[:3]
    assert (failed.get_xydata().tolist(), certified.get_xydata().tolist()) == ([[1, 0.3]], [[3, 0.02], [2, 0.04]])
    assert (limit.get_ydata()[0], ax.lines[-1].get_xdata()[0]) == (0.1, 2)
    assert len(ax.get_legend().get_texts()) == 4


def test_binary_zones(ax):
    scores, labels = np.r_[P[:, 0], np.inf], np.where(np.r_[Y == 0, True], "$\\nonsense{$", "no")
    result = crcx.calibrate_binary(scores, labels, recall=0.95, specificity=0.95, positive="$\\nonsense{$")
    assert plot.binary(result, scores, labels, ax=ax) is ax
    negatives, positives, _, review, _ = ax.patches
    assert negatives.get_data().values.sum() == pytest.approx(1) == positives.get_data().values.sum()
    assert negatives.get_data().values[0] > positives.get_data().values[0]
    assert (review.get_x(), review.get_x() + review.get_width()) == pytest.approx((result.lower, result.upper))


def test_a_run_shows_its_risk_and_its_evidence_or_threshold(ax):
    monitor = CAL.monitor().update(P, Y).update(P[:60], 4 * (P[:60].argmax(1) < 2))
    assert plot.monitor(monitor, ax=ax) is ax
    (_, risk, limit), (evidence, _, alarm) = ax.lines, ax.figure.axes[1].lines
    assert risk.get_xydata()[-1].tolist() == [460, monitor.risk]
    assert limit.get_ydata()[0] == monitor.limit
    assert evidence.get_ydata()[0] == 1
    assert alarm.get_xdata()[0] == monitor.alarm_at
    online = crcx.calibrate_online(P, Y, loss=CAL.loss, alpha=0.05).update(P[:50], Y[:50]).update(P[50:], Y[50:])
    other = plot.online(online, ax=figure.Figure().add_subplot())
    assert other.lines[1].get_xydata()[-1].tolist() == [400, online.risk]
    assert other.figure.axes[1].lines[0].get_ydata()[-1] == online.lambda_hat


NAMES = np.char.add("$\\nonsense{$ of a very long name, number ", (np.arange(400) % 40).astype(str))
PLOTS = {
    "choice": lambda: [
        crcx.choose({"wrong": P > 0.7, "a long name for a risk": P}, alpha=0.3, delta=0.1, inequality="hoeffding")
    ],
    "comparison": lambda: [crcx.compare(P, Y, loss={str(NAMES[0]): CAL.loss}, alpha=[0.05, 0.1], splits=2, seed=0)],
    "risk_curve": lambda: [CAL],
    "set_size": lambda: [CAL, P, Y],
    "validation_risks": lambda: [crcx.validate(P, Y, loss=CAL.loss, alpha=0.05, splits=30, seed=0)],
    "risk_by_group": lambda: [CAL.evaluate(P, Y, by=NAMES)],
    "binary": lambda: [crcx.calibrate_binary(P[:, 0], Y == 0, recall=0.95, specificity=0.95), P[:, 0], Y == 0],
    "monitor": lambda: [crcx.calibrate(P, Y, by=NAMES, loss=CAL.loss, alpha=0.1).monitor().update(P, 4 - Y, NAMES)],
    "online": lambda: [crcx.calibrate_online(P, Y, loss=CAL.loss, alpha=0.05)],
}


@pytest.mark.filterwarnings("error:constrained_layout", "error:Glyph")
@pytest.mark.parametrize("name", plot.__all__)
def test_in_one_column_of_a_journal(name):
    picture = figure.Figure((3.5, 2.6), layout="constrained")
    ax = getattr(plot, name)(*PLOTS[name](), ax=picture.add_subplot())
    picture.draw_without_rendering()
    assert ax.get_position().width > (0.35 if name == "risk_by_group" else 0.55)
    assert max(own.get_position().y1 for own in picture.axes) - picture.axes[-1].get_position().y0 > 0.55
    drawn = picture.get_tightbbox()
    assert drawn.x0 >= 0
    assert drawn.x1 <= 3.5
    assert drawn.y1 <= 2.6


def test_set_sizes_pass_over_images_without_a_box(ax):
    data = scenes.scenes(np.random.default_rng(0), 200)
    cal = crcx.calibrate(*data, loss="box_miss", alpha=0.1)
    assert plot.set_size(cal, *data, ax=ax).lines[-1].get_ydata() == pytest.approx([cal.evaluate(*data).mean_size])


def test_set_sizes_warn_only_of_levels_that_were_asked_for(ax):
    scores = np.append(np.full(20, -np.inf), np.arange(380.0))
    cal = crcx.calibrate(scores, np.ones(400), loss="false_negative_rate", alpha=0.2)
    assert len(plot.set_size(cal, scores, np.ones(400), ax=ax).lines[0].get_xdata()) > 20
    with pytest.warns(crcx.CalibrationWarning, match="alpha = 0.06"):
        plot.set_size(cal, scores, np.ones(400), alphas=[0.06], ax=ax)
