import math
import pickle

import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st

import crcx
from crcx import StepLosses

ANY_ROWS = oracle.step_rows(monotone=False, most=8)


def table(steps, lams):
    return [steps(lam).tolist() for lam in lams]


def expected(rows, lams, cutoff=False):
    return [[float(oracle.loss(row, lam, cutoff)) for row in rows] for lam in lams]


@given(ANY_ROWS, st.booleans())
def test_every_way_to_make_them_gives_the_same_losses(small_chunks, rows, cutoff):
    (points, values), lams = oracle.as_floats(rows), oracle.candidates(rows)
    steps = StepLosses(points, values, cutoff=cutoff)
    offsets = np.cumsum([0, *map(len, points)])
    flat = StepLosses.from_flat(np.concatenate(points), np.concatenate(values), offsets, cutoff=cutoff)
    pieces = StepLosses.concatenate([steps[:1], steps[1:]]), steps[0].concatenate(steps[np.arange(1, len(rows))])
    for made in (steps, flat, *pieces, steps[::-1][::-1], pickle.loads(pickle.dumps(steps[0:]))):
        assert table(made, lams) == expected(rows, lams, cutoff)
    assert steps.risk_curve()(lams) == pytest.approx(np.mean(expected(rows, lams, cutoff), 1), abs=1e-15)


@given(ANY_ROWS, st.booleans(), st.sampled_from([oracle.EVERYWHERE, (0.0, 1.0)]))
def test_transformations(rows, cutoff, domain):
    lams = oracle.candidates(rows, domain, cutoff)
    steps, losses = (
        StepLosses(*oracle.as_floats(rows), cutoff=cutoff, domain=domain),
        np.array(expected(rows, lams, cutoff)),
    )
    assert table(steps.envelope(), lams) == np.maximum.accumulate(losses[::-1])[::-1].tolist()
    assert table(steps.exceeds(0.5), lams) == (losses > 0.5).tolist()
    assert table(steps.maximum(steps[::-1]), lams) == np.maximum(losses, losses[:, ::-1]).tolist()


def test_a_column_holds_until_the_next_as_sets_grow():
    rising = StepLosses.from_table([[0, 1, 0.5]], [3, 1, 2])
    assert table(rising, [1, 1.9, 2, 2.9, 3]) == [[1], [1], [0.5], [0.5], [0]]
    assert rising.domain == (1, 3)
    falling = StepLosses.from_table([[1, 0, 0.5]], [3, 1, 2], cutoff=True)
    assert table(falling, [3, 2.1, 2, 1.1, 1]) == [[1], [1], [0.5], [0.5], [0]]


def test_rows_that_do_not_count_keep_their_places():
    steps = StepLosses([[1], [2], [3]], [[1, 0], [math.nan, 7], [1, 0]], counted=[True, False, True])
    for kept in (steps, steps.envelope(), steps.exceeds(0), steps.maximum(steps)):
        np.testing.assert_array_equal(kept(2), [0, math.nan, 1])
    assert len(steps) == 3
    assert steps.calibrate(alpha=0.5).n == 2
    assert steps[steps.counted](2).tolist() == [0, 1]


def test_later_changes_to_the_input_do_not_reach_them():
    points = np.ones((2, 1))
    steps = StepLosses(points, [[1, 0]] * 2)
    points += 5
    assert steps(1).tolist() == [0, 0]


ONE = StepLosses.from_scores([1])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: StepLosses([[1], [2, 1]], [[1, 0], [1, 1, 0]]), "breakpoints, row 1.*Sort"),
        (lambda: StepLosses([[1], [math.nan]], [[1, 0]] * 2), "breakpoints, row 1.*NaN"),
        (lambda: StepLosses([[1], [1]], [[1, 0], [math.nan, 0]]), "values, row 1.*NaN"),
        (lambda: StepLosses([[1], [1]], [[1, 0], [2, 0]]), "values, row 1.*2.0.*bounds="),
        (lambda: StepLosses([[1], [1]], [[1, 0], [1]]), "values, row 1.*one more"),
        (lambda: StepLosses([[1]], [[1, 0]] * 2), "1 rows of breakpoints"),
        (lambda: StepLosses([1, 2], [[1, 0]] * 2), "2-D"),
        (lambda: StepLosses([[1]], [[1, 0]], bounds=(0, math.inf)), "bounds"),
        (lambda: StepLosses([[1]], [[1, 0]], domain=(1, 0)), "domain"),
        (lambda: StepLosses([[1]], [[1, 0]], counted=[2]), "counted, row 0"),
        (lambda: StepLosses([[1]], [[1, 0]], counted=[False]).calibrate(alpha=0.5), "skipped"),
        (lambda: StepLosses([], []).calibrate(alpha=0.5), "no rows"),
        (lambda: StepLosses.from_flat([1, 2], [1, 0, 1, 0], [0, 3, 2]), "offsets"),
        (lambda: StepLosses.from_flat([1, 2], [1, 0, 1, 0], [-1, 1, 2]), "offsets"),
        (lambda: StepLosses.from_flat([1], [], []), "offsets"),
        (lambda: StepLosses.from_flat([1, 2], [1, 0, 1], [0, 1, 2]), "need 4 values"),
        (lambda: StepLosses.from_table([[1, 0]], [1, 1]), "distinct"),
        (lambda: StepLosses.from_scores([1, math.nan]), "row 1"),
        (lambda: ONE.concatenate(StepLosses([[1]], [[0, 1]], cutoff=True)), "cutoff"),
        (lambda: ONE.maximum(StepLosses([[1]], [[1, 0]], counted=[False])), "same rows counted"),
        (lambda: StepLosses([[1]], [[0, 1]]).risk_curve().lambda_hat(0.6), "envelope"),
        (lambda: ONE.risk_curve()(math.nan), "NaN"),
        (lambda: ONE.risk_curve().lambda_hat([0.6, 1]), "alpha"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_the_curve_is_read_only_and_answers_many_levels():
    curve = StepLosses.from_scores(range(1, 10)).risk_curve()
    assert curve.lambda_hat([[0.1, 0.3]]).tolist() == [[9, 7]]
    with pytest.warns(crcx.CalibrationWarning, match="n = 19"):
        assert curve.lambda_hat([0.05, 0.3]).tolist() == [math.inf, 7]
    for kept in (curve, pickle.loads(pickle.dumps(curve)), curve):
        assert not any(array.flags.writeable for array in (kept.breakpoints, kept.risk, kept.jumps, kept.ties))
    with pytest.raises(AttributeError):
        curve.risk = None
