import pickle

import numpy as np
import pytest
from cases import CASES, probabilities

import crcx
from crcx.losses import FalseNegativeRate, OrdinalWeighted

pytest.importorskip("pandas")
P, Y = probabilities(np.random.default_rng(0), 400)
RULES = {"hull": OrdinalWeighted(), "$greedy$": OrdinalWeighted(rule="greedy"), "_far": "ordinal_divergence"}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"delta": 0.3},
        {"clusters": np.arange(400) // 2},
        {"by": np.arange(400) % 2},
        {"per_class": True},
        {"fraction": 0.7},
    ],
)
def test_each_row_is_a_validation_on_the_same_splits(options):
    found = crcx.compare(P, Y, loss=RULES, alpha=[0.1, 0.2], splits=5, **options)
    frame = found.to_frame()
    assert list(frame) == ["loss", "alpha", "risk", "standard_error", "mean_size", *(f"missed_{k}" for k in range(5))]
    assert list(zip(frame["loss"], frame["alpha"], strict=True)) == [
        (name, own) for name in RULES for own in (0.1, 0.2)
    ]
    for row in frame.itertuples():
        alone = crcx.validate(P, Y, loss=RULES[row.loss], alpha=row.alpha, splits=5, seed=found.seed, **options)
        assert (row.risk, row.standard_error, row.mean_size) == (alone.risk, alone.standard_error, alone.sizes.mean())


@pytest.mark.parametrize("call", [crcx.calibrate, crcx.calibrate_per_class])
def test_the_misses_are_those_of_the_held_out_rows(call):
    options, rng, missed, truth = {"loss": OrdinalWeighted([1, 1, 1, 5, 5])}, np.random.default_rng(0), [], []
    for _ in range(6):
        first, _ = rng.permutation(400) < 200, rng.integers(2**53)
        sets = call(P[first], Y[first], alpha=0.1, **options).predict(P[~first])
        missed += list((Y[~first] < sets[:, 0]) | (sets[:, 1] < Y[~first]))
        truth += list(Y[~first])
    frame = crcx.compare(
        P, Y, alpha=[0.1], splits=6, seed=0, per_class=call is not crcx.calibrate, **options
    ).to_frame()
    assert frame.iloc[0, 5:].tolist() == [np.mean(missed, where=np.equal(truth, k)) for k in range(5)]
    assert frame["loss"].tolist() == ["OrdinalWeighted"]


def test_a_level_out_of_reach_spoils_only_its_own_row():
    scores, truth = CASES["misses"].make(400)
    scores[::5] = -np.inf
    with pytest.warns(crcx.CalibrationWarning, match="at alpha = 0.05: No threshold"):
        found = crcx.compare(scores, truth, loss=FalseNegativeRate(), alpha=np.array([0.05, 0.5]), splits=3)
    assert found.to_frame()["risk"].isna().tolist() == [True, False]
    assert len(found.to_frame().columns) == 5
    assert "not covered by the promise" in " ".join(str(found).split())
    assert str(pickle.loads(pickle.dumps(found))) == str(found)


@pytest.mark.parametrize("alpha", [0.1, [], {"a": 0.1}, [{0: 0.1}], ["0.1"]])
def test_alpha_is_a_sequence(alpha):
    with pytest.raises(TypeError, match="sequence"):
        crcx.compare(P, Y, loss="miscoverage", alpha=alpha)


def test_the_plot_has_a_named_line_for_each_loss():
    figure = pytest.importorskip("matplotlib.figure").Figure(layout="constrained")
    from crcx import plot

    found = crcx.compare(P, Y, loss=RULES, alpha=[0.2, 0.1], splits=3)
    ax = plot.comparison(found, ax=figure.add_subplot())
    figure.draw_without_rendering()
    assert [own.get_text().strip() for own in ax.get_legend().get_texts()] == [*RULES, "risk = α"]
    hull = found.to_frame().iloc[[1, 0]]
    assert ax.lines[0].get_ydata().tolist() == hull["risk"].tolist()
    assert figure.axes[1].lines[0].get_ydata().tolist() == hull["mean_size"].tolist()
