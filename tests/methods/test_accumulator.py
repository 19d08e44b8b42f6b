import copy
import gc
import pickle
import weakref
from functools import reduce

import numpy as np
import pytest
from cases import CASES, Overrun, curve_facts

import crcx
from crcx._solver import batches

FNR = {"loss": "false_negative_rate", "alpha": 0.1}
SCORES, TRUTH = CASES["misses"].make(200)


@pytest.fixture(autouse=True)
def small_segments(monkeypatch):
    monkeypatch.setattr(batches, "SEGMENT_BYTES", 400)


def on_ranks(columns, seed, **options):
    """The rows are dealt at random to four ranks, and a fifth has none."""
    rng = np.random.default_rng(seed)
    ranks = [crcx.Accumulator(**options) for _ in range(5)]
    for rows in np.array_split(rng.permutation(len(columns[0])), 9):
        scores, labels, *clusters = (own[rows] for own in columns)
        ranks[rng.integers(4)].update(scores, labels, clusters=clusters[0] if clusters else None)
    return [pickle.loads(pickle.dumps(ranks[place])) for place in rng.permutation(5)]


@pytest.mark.parametrize("name", [*CASES, "own"])
@pytest.mark.parametrize("memory_limit", [0, 10**9])
def test_any_split_in_any_order_gives_the_bits_of_one_call(name, memory_limit):
    loss = Overrun() if name == "own" else CASES[name].loss
    data = np.random.default_rng(0).random((2, 200)) if name == "own" else CASES[name].make(200)
    options = {"loss": loss, "alpha": 0.15, "curve": True}
    found = reduce(crcx.Accumulator.merge, on_ranks(data, 0, memory_limit=memory_limit, **options)).compute()
    expected = crcx.calibrate(*data, **options)
    assert (found, found.M, str(found)) == (expected, expected.M, str(expected))
    assert curve_facts(found.curve) == curve_facts(expected.curve)


@pytest.mark.parametrize("delta", [None, 0.3])
@pytest.mark.parametrize("per_class", [False, True])
@pytest.mark.parametrize("name", ["hull", "quantile", "cutoff", "misses", "alarms"])
def test_a_clusters_rows_may_lie_on_any_rank(name, per_class, delta):
    data, clusters = CASES[name].make(400), np.random.default_rng(1).integers(150, size=400)
    options = {"loss": CASES[name].loss, "alpha": 0.3, "delta": delta, "curve": True}
    found = reduce(crcx.Accumulator.merge, on_ranks([*data, clusters], 1, per_class=per_class, **options)).compute()
    assert found == (crcx.calibrate_per_class if per_class else crcx.calibrate)(*data, clusters=clusters, **options)


def test_indices_as_clusters_undo_a_samplers_padding():
    scores, truth = np.arange(21.0)[:, None], np.ones((21, 1), bool)
    padded, ranks, naive = np.arange(24) % 21, [], crcx.Accumulator(**FNR)
    for rows in padded.reshape(-1, 8).T:
        ranks.append(crcx.Accumulator(**FNR).update(scores[rows], truth[rows], clusters=rows))
        naive.update(scores[rows], truth[rows])
    found, expected = reduce(crcx.Accumulator.merge, ranks).compute(), crcx.calibrate(scores, truth, **FNR)
    assert (found.n, found.lambda_hat) == (21, expected.lambda_hat)
    assert naive.compute().lambda_hat != expected.lambda_hat


def test_compute_and_being_merged_change_nothing():
    first, second = (crcx.Accumulator(**FNR).update(SCORES[own], TRUTH[own]) for own in (slice(90), slice(90, None)))
    alone = second.compute()
    assert first.compute() == first.compute() == crcx.calibrate(SCORES[:90], TRUTH[:90], curve=False, **FNR)
    assert first.merge(second).compute() == crcx.calibrate(SCORES, TRUTH, curve=False, **FNR)
    first.reset()
    assert second.compute() == alone
    with pytest.raises(ValueError, match="no rows"):
        first.compute()
    assert first.update(SCORES[90:], TRUTH[90:]).compute() == alone


@pytest.mark.parametrize(
    "other", [{"alpha": 0.2}, {"delta": 0.1}, {"curve": True}, {"per_class": True}, {"loss": "false_positive_rate"}]
)
def test_other_settings_do_not_merge(other):
    with pytest.raises(ValueError, match=f"differ in {next(iter(other))}"):
        crcx.Accumulator(**FNR).merge(crcx.Accumulator(**FNR | other))


@pytest.mark.parametrize("per_class", [False, True])
def test_other_columns_do_not_merge(per_class):
    options = {"loss": "miscoverage", "alpha": 0.5, "per_class": per_class}
    three, four = (crcx.Accumulator(**options).update(np.eye(k), range(k)) for k in (3, 4))
    with pytest.raises(ValueError, match="number of columns"):
        three.merge(four)
    with pytest.raises(ValueError, match="some rows have clusters"):
        three.update(np.eye(3), range(3), clusters=range(3))
    pd = pytest.importorskip("pandas")
    named = [
        crcx.Accumulator(**options).update(pd.DataFrame(np.eye(2), columns=list(own)), [0, 1]) for own in ("ab", "ba")
    ]
    with pytest.raises(ValueError, match="columns"):
        named[0].merge(named[1])


@pytest.mark.parametrize("per_class", [False, True])
@pytest.mark.parametrize("memory_limit", [0, 10**9])
def test_a_failed_update_leaves_it_as_it_was(per_class, memory_limit):
    seen = crcx.Accumulator(per_class=per_class, memory_limit=memory_limit, **FNR).update(SCORES, TRUTH)
    before, spoiled = seen.compute(), SCORES.copy()
    spoiled[-1, -1] = np.nan
    with pytest.raises(ValueError, match="row 199"):
        seen.update(spoiled, TRUTH)
    assert seen.compute() == before


@pytest.mark.parametrize("name", ["misses", "hull", "interval-quantiles", "cascade"])
def test_it_keeps_no_reference_to_a_batch(name):
    data, options = [own.copy() for own in CASES[name].make(200)], {"loss": CASES[name].loss, "alpha": 0.2}
    expected = crcx.calibrate(*data, clusters=(ids := np.arange(200) // 2), curve=False, **options)
    seen, alive = crcx.Accumulator(**options).update(*data, clusters=ids), list(map(weakref.ref, (*data, ids)))
    del data, ids
    assert not any(own() is not None for own in alive)
    assert seen.compute() == expected


def test_what_it_spilled_goes_when_it_is_left_or_collected(tmp_path):
    with crcx.Accumulator(memory_limit=0, spill_dir=tmp_path, **FNR) as seen:
        expected = seen.update(SCORES, TRUTH).compute()
        twin = copy.deepcopy(seen)
        assert len(list(tmp_path.iterdir())) == 2
    assert twin.compute() == expected
    stored = pickle.dumps(twin)
    del twin
    gc.collect()
    tmp_path.rmdir()  # which would fail unless it were empty
    assert pickle.loads(stored).compute() == expected


@pytest.mark.parametrize(("later", "message"), [("bacd", "order"), ("wxyz", "must not change")])
def test_the_first_names_that_come_hold_for_all_later_columns(later, message):
    pd = pytest.importorskip("pandas")
    seen = crcx.Accumulator(per_class=True, **FNR).update(SCORES[:, :4], TRUTH[:, :4])
    seen.update(pd.DataFrame(SCORES[:, :4], columns=list("abcd")), TRUTH[:, :4])
    with pytest.raises(ValueError, match=message):
        seen.update(pd.DataFrame(SCORES[:, :4], columns=list(later)), TRUTH[:, :4])


@pytest.mark.parametrize("order", [1, -1])
def test_rows_and_maps_do_not_mix(order):
    first, second = [(np.eye(3), [0, 1, 2]), (np.eye(3)[None], [[0, 1, 2]])][::order]
    with pytest.raises(ValueError, match="some are label maps"):
        crcx.Accumulator(loss="miscoverage", alpha=0.5).update(*first).update(*second)


def test_ranks_that_saw_other_classes_of_boxes_are_told_what_to_do():
    def seen(label, alpha):
        found, objects = [[[0, 0, 8, 8, 0.5, label]]] * 9, [[[0, 0, 8, 8, label]]] * 9
        return crcx.Accumulator(loss="missed_objects", alpha=alpha, per_class=True).update(found, objects)

    with pytest.raises(ValueError, match="alpha as a mapping"):
        seen(1, 0.5).merge(seen(2, 0.5))
    assert list(seen(1, {1: 0.5, 2: 0.5}).merge(seen(2, {1: 0.5, 2: 0.5})).compute()) == [1, 2]
