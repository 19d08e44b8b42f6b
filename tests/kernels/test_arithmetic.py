import math
import os
import pickle
import platform
import sys
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crcx import StepLosses
from crcx_ext import kernels


@pytest.mark.skipif("NPY_DISABLE_CPU_FEATURES" in os.environ, reason="NumPy then hides what the CPU reports")
def test_the_vector_path_is_there_if_the_cpu_has_it():
    """A build without it would pass all other tests, since those run on the paths that it lists."""
    reported, machine = np._core._multiarray_umath.__cpu_features__, platform.machine().lower()
    expected = ["portable"]
    if sys.maxsize > 2**32 and machine in ("x86_64", "amd64") and reported["AVX2"] and reported["F16C"]:
        expected = ["avx2", "portable"]
    elif sys.maxsize > 2**32 and machine in ("aarch64", "arm64") and sys.platform != "win32":
        expected = ["neon", "portable"]
    assert kernels.cpu_paths() == expected


def exact_sums(tally):
    """The 128-bit words of mass and start, which follow n."""
    raw = tally.__reduce__()[2][0]
    return [int.from_bytes(raw[at : at + 16], "little") for at in (8, 24)]


@given(st.lists(st.floats(0, 1) | st.floats(0, 2.0**-30) | st.sampled_from([2.0**-89, 3 * 2.0**-89, 2.0**-36, -0.0])))
def test_losses_are_rounded_once_and_added_exactly(values):
    tally = kernels.Tally()
    kernels.scan_steps(StepLosses([[]] * len(values), [[value] for value in values])._steps, (0, 1), None, False, tally)
    total = sum(round(Fraction(value) * 2**88) for value in values)
    assert exact_sums(tally) == [len(values) << 88, total]
    assert tally.summary()[2] == pytest.approx(total / 2**88, rel=3e-16, abs=2.0**-88)


@pytest.mark.parametrize("count", [1, 3, 255, 256, 257, 65_537, 3_000_001])
def test_a_share_is_a_count_times_a_reciprocal(cpu_path, count):
    tally = kernels.Tally(0, 0)
    kernels.scan_misses(np.ones(count, np.float32), np.ones(count, bool), np.array([0, count]), True, tally)
    assert exact_sums(tally)[1] == count * round(Fraction(2**88, count))


def test_the_plain_c_build_really_has_no_int128():
    if "CRCX_PLAIN_C" not in os.environ.get("CFLAGS", ""):
        pytest.skip("only for the build that forces it")
    assert not kernels.NATIVE_INT128


@given(st.lists(st.floats()))
def test_moments_are_exact(values):
    finite = [Fraction(value) * 2**kernels.MOMENT_SHIFT for value in values if math.isfinite(value)]
    expected = (
        sum(value == value for value in values),
        sum(map(math.isinf, values)),
        sum(finite),
        sum(x * x for x in finite),
    )
    assert kernels.moments(np.array(values, float)) == expected
    assert kernels.moments(np.tile(values, 5000)) == tuple(5000 * part for part in expected)


def test_moments_of_many_values_equal_those_of_few_at_a_time():
    values = np.random.default_rng(0).normal(size=20_000).round(3)
    assert kernels.moments(values) == tuple(map(sum, zip(*map(kernels.moments, np.split(values, 200)), strict=True)))


def test_every_float16_widens_as_numpy_does(cpu_path):
    halves = np.arange(2**16 + 5).astype(np.uint16).view(np.float16)
    with np.errstate(invalid="ignore"):  # on Arm, NumPy warns of signalling NaNs
        np.testing.assert_array_equal(kernels.widen(halves), halves.astype(np.float32))


def test_any_nonzero_byte_is_true(cpu_path):
    tally, truth = kernels.Tally(), np.arange(256, dtype=np.uint8).view(bool)
    kernels.scan_misses(np.arange(256.0), truth, np.array([0, 256]), True, tally)
    assert tally.events == 255


@pytest.mark.parametrize("limit", [None, 4])
def test_tallies_pickle_and_add_without_changing_their_parts(limit):
    steps, parts = StepLosses.from_scores(range(400))._steps, [kernels.Tally(100, 299, limit) for _ in range(2)]
    for half, part in enumerate(parts):
        kernels.scan_steps(steps.between(200 * half, 200 * half + 200), (0, 1), None, False, part)
    for _ in range(2):
        total = kernels.Tally(100, 299, limit)
        total.absorb(parts[0])
        total.absorb(pickle.loads(pickle.dumps(parts[1])))
        assert total.coarse == bool(limit)
        assert total.above == 100
        assert total.locate(249) == (150, 150, 249)


def test_a_tally_comes_back_whole_from_a_pickle():
    tally, steps = (
        kernels.Tally(1, 8, 99, False, True, np.full(2, 0.5)),
        StepLosses.from_scores([*range(9), math.inf])._steps,
    )
    tally.begin(0, np.arange(10) % 2)
    kernels.scan_steps(steps, (0, 1), None, False, tally)
    copy = pickle.loads(pickle.dumps(tally))
    for name in ("low", "high", "limit", "monotone", "binary", "events"):
        assert getattr(copy, name) == getattr(tally, name)
    total = kernels.Tally(1, 8, levels=np.zeros(2))
    total.absorb(copy)
    expected = [part.summary() for part in kernels.split_groups(tally, np.arange(10) % 2)]
    assert [part.summary() for part in kernels.split_groups(total, np.arange(10) % 2)] == expected
    assert [summary[-1] for summary in expected] == [0, 1]


def test_an_empty_window_says_on_which_side_the_answer_is():
    tally = kernels.Tally(0.25, 0.5)
    kernels.scan_steps(StepLosses.from_scores([0, 1])._steps, (0, 1), None, False, tally)
    assert tally.locate(0.5)[0] == math.nextafter(0.5, 1)
    assert tally.locate(1.5)[1] == math.nextafter(0.25, 0)


def test_an_error_keeps_its_place_in_a_pickle():
    copy = pickle.loads(pickle.dumps(kernels.RowError("scores", 3, "bad.", 2)))
    assert repr(copy) == "RowError('scores, batch 2, row 3: bad.')"


@pytest.mark.parametrize("wins", [2900, 3100])
def test_wealth_comes_back_from_below_the_least_double(wins):
    losses = np.repeat([1.0, 0.0], [1750, wins])
    steps = StepLosses(np.empty((len(losses), 0)), losses[:, None])._steps
    expected = np.log1p(0.5 - losses).cumsum().max() >= math.log(10)
    assert kernels.bets_win(steps, (0, 1), 0, 0.5, np.ones(14), 10) == expected
    assert expected == (wins == 3100)


F, T, ROW = np.ones(4), np.ones(4, bool), np.array([0, 4])


@pytest.mark.parametrize(
    "call",
    [
        lambda: kernels.scan_misses(F, T[:3], ROW, True, kernels.Tally()),
        lambda: kernels.scan_misses(F, T, ROW + 1, True, kernels.Tally()),
        lambda: kernels.scan_misses(F[::2], T[:2], ROW // 2, True, kernels.Tally()),
        lambda: kernels.scan_misses(F, T, ROW, True, None),
        lambda: kernels.keep(F, ROW, np.zeros((2, 1)), T.copy()),
        lambda: kernels.scan_misses(F, T, ROW, True, kernels.Tally(levels=F)),
        lambda: kernels.keep(F, ROW, np.zeros((1, 1)), np.broadcast_to(T, 4)),
        lambda: kernels.Tiles(F.reshape(2, 2), np.array([0, 2]), "any"),
        lambda: kernels.drop_steps(kernels.Entries(), np.array([0]), F, (0, 1)),
        lambda: kernels.hierarchy_steps(
            kernels.Tiles(F.reshape(2, 2), np.arange(2), "any"), -np.arange(2), np.full(2, 2)
        ),
        lambda: kernels.join_strided(F.reshape(2, 2).T),
        lambda: kernels.join_vectors([F.astype(object)], np.dtype(object), 4),
        lambda: kernels.restore_steps(F, F, F, ROW),
        lambda: kernels.Tally(1, 0),
        lambda: kernels.Tally().absorb(kernels.Tally(0, 1)),
        lambda: kernels.Steps(),
        lambda: StepLosses.from_scores(F)._steps.take(np.array([4])),
    ],
)
def test_kernels_check_what_they_index(call):
    with pytest.raises((ValueError, TypeError)):
        call()


@pytest.mark.parametrize("count", [0, 1, 2, 3, 255, 256, 257, 258, 100_000])
def test_the_shuffle_is_numpys_draw_for_draw(count):
    ours, theirs = np.random.default_rng(count), np.random.default_rng(count)
    for _ in range(3):
        assert np.array_equal(kernels.permutation(ours, count), theirs.permutation(count))
        assert ours.integers(2**53) == theirs.integers(2**53)


def test_vectors_that_changed_after_they_were_sized_are_not_joined():
    rows = [np.arange(3.0), np.arange(2.0)]
    assert kernels.join_vectors(rows, rows[0].dtype, 5).tolist() == [0, 1, 2, 0, 1]
    assert [kernels.join_vectors(rows, rows[0].dtype, items) for items in (4, 6)] == [None, None]
    assert kernels.join_vectors(rows, np.dtype(np.int64), 5) is None
