"""The paths for single items, tables, windows and selections, each against the general one that it stands in for."""

import pickle
import warnings
from itertools import combinations_with_replacement

import numpy as np
import pytest
from cases import CASES, curve_facts, facts, probabilities

import crcx
from crcx import losses
from crcx._guarantees import learn_then_test
from crcx._input.labels import Layout
from crcx._methods import binary
from crcx._results.evaluation import _cluster_means, _moments
from crcx._solver import sources
from crcx._solver.engine import engine_of
from crcx._solver.solver import Window
from crcx_ext import kernels

TYPES = [np.float32, np.float64]


def tied(rng, shape, share=0.3, dtype=np.float64, infinite=False):
    truth = rng.random(shape) < share
    scores = rng.normal(2 * truth)
    scores[::2] = scores[::2].round(1)
    if infinite:
        scores[(rng.random(shape) < 0.002) & truth] = np.inf
        scores[rng.random(shape) < 0.002] = -np.inf
    return scores.astype(dtype), truth


def by_steps(scores, labels, loss, alpha, **options):
    return loss.steps(scores, labels).calibrate(alpha=alpha, **options)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("infinite", [False, True])
@pytest.mark.parametrize("n", [63, 200_003])
@pytest.mark.parametrize("loss", [losses.FalseNegativeRate(), losses.FalsePositiveRate(empty="zero", pooled=1)])
def test_rows_of_one_item(cpu_path, dtype, infinite, n, loss):
    scores, truth = tied(np.random.default_rng(0), n, dtype=dtype, infinite=infinite)
    cal = crcx.calibrate(scores, truth, loss=loss, alpha=0.2, curve=False)
    assert facts(cal) == facts(by_steps(scores, truth, loss, 0.2))
    scores[-2] = np.nan
    with pytest.raises(ValueError, match=f"row {n - 2}:"):
        crcx.calibrate(scores, truth, loss=loss, alpha=0.2, curve=False)


@pytest.mark.parametrize("share", [0.8, 0.9, 0.95])
@pytest.mark.parametrize("shape", [(300_003,), (100_001, 3)])
def test_forecasts_of_counts_that_are_mostly_exact(cpu_path, shape, share):
    rng, loss = np.random.default_rng(0), losses.IntervalMiss()
    counts = rng.poisson(0.3, shape).astype(float)
    forecasts = counts + (rng.random(shape) > share)
    cal, twin = crcx.calibrate(forecasts, counts, loss=loss, alpha=0.1), by_steps(forecasts, counts, loss, 0.1)
    assert facts(crcx.calibrate(forecasts, counts, loss=loss, alpha=0.1, curve=False)) == facts(twin) == facts(cal)
    assert curve_facts(cal.curve) == curve_facts(twin.curve)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("shape", [(130_003,), (30_001, 3)])
@pytest.mark.parametrize(
    "options",
    [{}, {"quantiles": True}, {"scaled": True, "side": "upper"}, {"quantiles": True, "scaled": True, "side": "lower"}],
)
def test_intervals(cpu_path, dtype, shape, options):
    rng, loss = np.random.default_rng(0), losses.IntervalMiss(**options)
    point, targets = rng.normal(size=(2, *shape)).round(2).astype(dtype)
    columns = [point - 0.5, point + 0.25] if loss.quantiles else [point]
    columns += [rng.integers(1, 9, shape).astype(dtype) / 3] * loss.scaled
    scores = np.stack(columns, -1) if len(columns) > 1 else point
    if loss.scaled and dtype is np.float64:
        scores[:700:70, ..., -1] = 5e-324  # which no finite margin makes wide enough
    cal, twin = crcx.calibrate(scores, targets, loss=loss, alpha=0.1), by_steps(scores, targets, loss, 0.1)
    assert facts(crcx.calibrate(scores, targets, loss=loss, alpha=0.1, curve=False)) == facts(twin)
    assert (curve_facts(cal.curve), str(cal).split("Jumps")[1]) == (
        curve_facts(twin.curve),
        str(twin).split("Jumps")[1],
    )
    lower, upper = np.moveaxis(cal.predict(scores), -1, 0).reshape(2, len(point), -1)
    found, y = cal.evaluate(scores, targets), targets.reshape(len(point), -1)
    assert np.array_equal(found.losses, ((y < lower) | (y > upper)).mean(1))
    np.testing.assert_allclose(found.sizes, (upper - lower).clip(0).mean(1), rtol=1e-15)
    targets[20_000] = np.nan
    for call in (cal.evaluate, lambda *data: crcx.calibrate(*data, loss=loss, alpha=0.1, curve=False)):
        with pytest.raises(ValueError, match="labels, row 20000"):
            call(scores, targets)


@pytest.mark.parametrize("shape", [(30_001, 3), (50, 2), (50, 3, 2)])
@pytest.mark.parametrize("quantiles", [False, True])
def test_a_margin_for_each_output(shape, quantiles):
    rng, loss = np.random.default_rng(0), losses.IntervalMiss(quantiles=quantiles)
    point, targets = rng.normal(size=(2, *shape)).astype(np.float32)
    scores = np.stack([point - 1, point + 1], -1) if quantiles else point
    cal = crcx.calibrate_per_class(scores, targets, loss=loss, alpha=0.2)
    expected = np.stack([loss.predict(scores[:, k], own.lambda_hat) for k, own in cal.items()], 1)
    np.testing.assert_array_equal(cal.predict(scores), expected, strict=True)
    scores[-2, -1] = np.nan
    with pytest.raises(ValueError, match=f"row {len(scores) - 2}:"):
        cal.predict(scores)


def test_the_leaves_of_many_rows_are_those_of_each():
    tree = {leaf: "ab"[leaf % 2] for leaf in range(6)} | {"a": "root", "b": "root"}
    loss, p = losses.HierarchicalDistance(tree), np.random.default_rng(0).dirichlet([0.3] * 6, 200)
    sets = loss.predict(p, 0.7)
    assert set(sets.sum(1)) == {1, 3, 6}
    assert np.array_equal(sets, np.concatenate([loss.predict(row[None], 0.7) for row in p]))


@pytest.mark.parametrize("workers", [1, 2, 7])
@pytest.mark.parametrize("loss", ["false_negative_rate", "ordinal_weighted"])
def test_joined_chunks_give_the_same_bits(small_chunks, workers, loss):
    """Scores in Fortran's order are copied, and so keep their chunks."""
    p, y = probabilities(np.random.default_rng(0), 1003)
    labels = np.eye(5, dtype=bool)[y] if loss == "false_negative_rate" else y
    options = {"loss": loss, "alpha": 0.2, "curve": False, "workers": workers}
    assert facts(crcx.calibrate(p, labels, **options)) == facts(crcx.calibrate(np.asfortranarray(p), labels, **options))
    p[[777, 1002]] = np.nan
    with pytest.raises(ValueError, match="row 777:"):
        crcx.calibrate(p, labels, **options)


def test_moments_in_chunks_are_those_of_one_pass():
    values = np.random.default_rng(0).random(700_001)
    values[::11], values[5::1000] = np.nan, np.inf
    assert tuple(_moments(values)) == tuple(kernels.moments(values))


def test_cluster_means_of_zeros_and_ones_are_counted():
    rng = np.random.default_rng(0)
    values, clusters = rng.choice([0, 1, np.nan], 70_001), rng.integers(30_000, size=70_001)
    assert np.array_equal(_cluster_means(values, clusters), _cluster_means(2 * values, clusters) / 2)
    assert not len(_cluster_means(np.full(3, np.nan), clusters[:3]))


@pytest.mark.parametrize("dtype", [np.float16, *TYPES])
@pytest.mark.parametrize("shape", [(70_001, 1), (9001, 7), (301, 300), (50, 3, 17), (9, 3, 20, 21)])
@pytest.mark.parametrize("kind", [losses.FalseNegativeRate, losses.FalsePositiveRate])
@pytest.mark.parametrize("lower_is_better", [False, True])
def test_a_cut_for_each_column(cpu_path, dtype, shape, kind, lower_is_better):
    scores, truth = tied(np.random.default_rng(0), shape, dtype=dtype, infinite=True)
    scores, loss = -scores if lower_is_better else scores, kind(lower_is_better=lower_is_better)
    cal = crcx.calibrate_per_class(scores, truth, loss=loss, alpha=0.3)
    expected = [loss.predict(scores[:, k], own.lambda_hat) for k, own in cal.items()]
    assert np.array_equal(cal.predict(scores), np.stack(expected, 1))
    assert np.array_equal(cal[0].predict(scores), loss.predict(scores, cal[0].lambda_hat))
    scores[-2, -1] = np.nan
    with pytest.raises(ValueError, match=f"row {len(scores) - 2}:"):
        cal.predict(scores)


@pytest.mark.parametrize("curve", [False, True])
@pytest.mark.parametrize(
    "loss",
    [
        losses.FalseNegativeRate(),
        losses.FalseNegativeRate(empty="zero", ignore=255),
        losses.FalseNegativeRate(pooled=1, lower_is_better=True),
        losses.FalsePositiveRate(ignore=255),
        losses.FalsePositiveRate(empty="zero", lower_is_better=True),
        losses.Exceeds("false_negative_rate", 0.5),
    ],
)
def test_a_table_of_labels(small_chunks, loss, curve):
    scores, truth = tied(np.random.default_rng(0), (1001, 6), dtype=np.float32, infinite=True)
    scores = -scores if loss.lower_is_better else scores
    labels = np.where(np.arange(6006).reshape(-1, 6) % 11, truth, 255) if loss.ignore else truth
    options = {"loss": loss, "alpha": 0.1, "curve": curve}
    cal, twin = (
        crcx.calibrate_per_class(*data, **options)
        for data in ((scores, labels), (scores[..., None], labels[..., None]))
    )
    for ours, theirs in zip(cal.values(), twin.values(), strict=True):
        assert facts(ours) == facts(theirs)
        assert not curve or curve_facts(ours.curve) == curve_facts(theirs.curve)
    for extra in ({}, {"clusters": np.arange(1001) // 2}, {"by": np.arange(1001) % 2}):
        buffers = scores.copy(), labels.copy()
        found, expected = cal.evaluate(*buffers, **extra), twin.evaluate(scores[..., None], labels[..., None], **extra)
        buffers[0][:], buffers[1][:] = 0, 0
        assert str(found) == str(expected)
        for ours, theirs in zip(
            [found, *pickle.loads(pickle.dumps(found)).values()], [expected, *expected.values()], strict=True
        ):
            assert type(ours.losses) is type(ours.sizes) is np.ndarray
            np.testing.assert_equal(vars(ours) | {"_groups": 0}, vars(theirs) | {"_groups": 0})
    assert cal.monitor().update(scores, labels).risk == twin.monitor().update(scores[..., None], labels[..., None]).risk
    assert str(cal.evaluate_batches([(scores[:9], labels[:9]), (scores[9:], labels[9:])])) == str(
        cal.evaluate(scores, labels)
    )
    scores[777, 3] = np.nan
    with pytest.raises(ValueError, match="scores, row 777"):
        crcx.calibrate_per_class(scores, labels, **options)


@pytest.mark.parametrize("infinite", [False, True])
@pytest.mark.parametrize(
    "loss", [losses.FalseNegativeRate(), losses.FalseNegativeRate(pooled=30, empty="zero"), losses.FalsePositiveRate()]
)
def test_clusters_through_a_window(small_chunks, infinite, loss):
    rng = np.random.default_rng(0)
    scores, truth = tied(rng, (400, 90), infinite=infinite)
    truth[::9], clusters = False, rng.integers(100, size=400)
    for options in ({}, {"delta": 0.2}):
        options |= {"loss": loss, "alpha": 0.2, "clusters": clusters}
        assert facts(crcx.calibrate(scores, truth, curve=False, **options)) == facts(
            crcx.calibrate(scores, truth, **options)
        )


@pytest.mark.parametrize("seed", range(40))
def test_steps_through_a_window_give_the_same_tally(seed):
    rng = np.random.default_rng(seed)
    scores, truth = (own.ravel() for own in tied(rng, (40, 33), rng.random(), infinite=seed % 2))
    offsets, (low, high) = np.sort(np.r_[0, rng.integers(1321, size=20), 1320]), np.sort(rng.normal(0, 2, 2).round(1))

    def tallied(steps):
        tally = kernels.Tally(low, high)
        kernels.scan_steps(steps, (0, 1), None, False, tally)
        return tally.summary(), tally.above, [steps.at(t).tobytes() for t in np.linspace(low, high, 9)], tally.events

    misses = [kernels.miss_steps(scores, truth, offsets, True, 0, *window) for window in ((), (low, high))]
    assert tallied(misses[0]) == tallied(misses[1])
    windows = (), (-high, np.nextafter(-low, np.inf))
    whole, sparse = (
        kernels.envelope_of_smaller_sets(kernels.discovery_steps(scores, truth, offsets, *own)) for own in windows
    )
    assert tallied(whole) == tallied(sparse)


@pytest.mark.parametrize("groups", [0, 3])
@pytest.mark.parametrize(
    "odd", [([], [0]), ([], [0.5]), ([0], [0.5, 0]), ([0], [1, 0.5]), ([0, 1], [1, 0.5, 0]), ([0], [0, 1])], ids=str
)
def test_rows_of_zeros_and_ones_up_to_another_kind(odd, groups):
    rng = np.random.default_rng(0)
    kinds = [([], [0]), ([], [1]), *(([point], [1, 0]) for point in (-1, 0, 0.5, 2))]
    rows = [kinds[kind] for kind in rng.integers(len(kinds), size=300)]
    rows[200], rows[-1], counted = odd, kinds[0], (rng.random(300) < 0.8) | (np.arange(300) == 200)
    steps = crcx.StepLosses(*zip(*rows, strict=True), counted=counted)._steps.between(7, 300)
    codes = rng.integers(groups, size=293) if groups else None

    def tallied(window, weights):
        tally = kernels.Tally(*window, monotone=False, levels=np.full(groups, 0.5) if groups else 0.5)
        tally.begin(7, codes)
        kernels.scan_steps(steps, (0, 1), weights, False, tally)
        return pickle.dumps(tally)  # every sum and event

    for window in combinations_with_replacement([-9, -1, 0, 0.2, 0.5, 2, 9], 2):
        assert tallied(window, None) == tallied(window, np.ones(293))


COUNTS = CASES["interval"]._replace(data=lambda rng, n: rng.poisson(0.5, (2, n)).astype(float))


@pytest.mark.parametrize("case", [*CASES.values(), COUNTS], ids=[*CASES, "counts"])
def test_a_window_that_ends_on_breakpoints_holds_what_the_widest_has_there(cpu_path, case):
    rng, source = np.random.default_rng(0), sources.MemorySource(engine_of(case.loss).read(*case.make()))
    points, widest = np.append(source.rows().steps().parts().points, 0.0), source.fold(Window())
    ends = np.array([0.0, *rng.choice(points[np.abs(points) < 1e300], 12)])
    ends = np.concatenate([ends, np.nextafter(ends[:3], np.inf), np.nextafter(ends[:3], -np.inf)])
    for low, high in (sorted(pair) for pair in combinations_with_replacement(ends.tolist(), 2)):
        scanned, cut = source.fold(Window(low, high)), kernels.Tally(low, high)
        cut.rescan(widest)
        assert (scanned.summary(), scanned.above, scanned.events) == (cut.summary(), cut.above, cut.events)
        assert scanned.locate(cut.above + 0.01) == cut.locate(cut.above + 0.01)


SPREADS = {
    "plain": lambda x: x,
    "saturated": lambda x: 1 / (1 + np.exp(-8 * x)),
    "far from 0": lambda x: 1e9 + x,
    "tiny": lambda x: 1e-42 * x,
    "huge": lambda x: (x * float(np.finfo(x.dtype).max / 4)).clip(np.finfo(x.dtype).min, np.finfo(x.dtype).max),
    "padded": lambda x: np.where(x < 0, -np.inf, x),
    "equal": lambda x: 0 * x,
}


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("spread", SPREADS)
@pytest.mark.parametrize("shape", [(200, 101), (3, 30_011)])
def test_the_envelope_of_false_discoveries_through_a_window(dtype, spread, shape):
    rng = np.random.default_rng(0)
    scores, truth = tied(rng, shape, 0.1, dtype)
    with np.errstate(over="ignore"):
        scores = SPREADS[spread](scores).astype(dtype)
    order = np.argsort(-scores, 1, kind="stable")
    falling = np.take_along_axis(scores, order, 1).astype(float)
    shares = np.cumsum(~np.take_along_axis(truth, order, 1), 1) / np.arange(1, shape[1] + 1)
    shares[:, :-1][falling[:, :-1] == falling[:, 1:]] = 0  # inside a tie
    shares[falling == -np.inf] = 0
    for _ in range(8):
        cuts = np.sort(rng.choice(falling[np.isfinite(falling)], 3))
        rows = scores.ravel(), truth.ravel(), np.arange(shape[0] + 1) * shape[1]
        steps = kernels.envelope_of_smaller_sets(kernels.discovery_steps(*rows, -cuts[2], -cuts[0]))
        for cut in (-np.inf, *cuts, np.finfo(float).max):
            assert np.array_equal(steps.at(cut), np.where(falling >= cut, shares, 0).max(1))


@pytest.mark.parametrize("lower_is_better", [False, True])
def test_false_discoveries_without_the_curve(lower_is_better):
    scores, truth = tied(np.random.default_rng(0), (30_001, 50), 0.1, np.float32, infinite=True)
    loss, scores = losses.FalseDiscoveryRate(lower_is_better=lower_is_better), -scores if lower_is_better else scores
    expected = crcx.calibrate(
        scores, truth, loss=loss, alpha=0.1, weights=np.ones(len(scores))
    )  # which takes all steps
    assert facts(crcx.calibrate(scores, truth, loss=loss, alpha=0.1, curve=False)) == facts(expected)
    options = {"loss": loss, "alpha": 0.1, "clusters": np.arange(len(scores)) % 9001}
    assert facts(crcx.calibrate(scores, truth, curve=False, **options)) == facts(
        crcx.calibrate(scores, truth, **options)
    )


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("width", [1, 31, 100, 1001])
def test_the_top_k_are_selected_as_they_are_ranked(cpu_path, dtype, width):
    scores = tied(np.random.default_rng(0), (40, width), dtype=dtype, infinite=True)[0]
    scores[3], scores[5, 2:], scores[7] = 1, -np.inf, np.inf
    ranks = np.argsort(np.argsort(-scores, 1, kind="stable"), 1) + 1
    for k in (0, 0.5, 1, 2.5, 10, 11, 16, 40, 300, width, np.inf):
        assert np.array_equal(
            losses.FalseNegativeRate(rule="top_k").predict(scores, k), (ranks <= k) & (scores > -np.inf)
        )


@pytest.mark.parametrize("count", [24, 333])
def test_adaptive_sets_sort_only_the_likely_classes(count):
    p, y = probabilities(np.random.default_rng(0), 2000, count)
    p[1::4] = np.eye(count)[0]
    order = np.argsort(-p, 1, kind="stable")
    before = np.pad(np.take_along_axis(p, order, 1).cumsum(1)[:, :-1], [(0, 0), (1, 0)])
    entries, loss = np.take_along_axis(before.clip(max=1), np.argsort(order, 1), 1), losses.Miscoverage(rule="aps")
    for lam in (0, 0.25, 0.5, 0.9, 1 - 1e-9, 1):
        assert np.array_equal(loss.predict(p, lam), entries <= lam)
    if count == 24:
        cal = crcx.calibrate_per_class(p[::2], y[::2], loss=loss, alpha=0.3)
        assert np.array_equal(cal.predict(p), entries <= [own.lambda_hat for own in cal.values()])


@pytest.mark.parametrize(
    "classes", [("b", "a", "ccc", "a long name"), (3, 1, 2**40), (0.5, 2.0, -1.0), tuple(range(1, 2001))]
)
def test_labels_are_looked_up_by_their_bytes(classes):
    layout, places = Layout(classes, classes, None), np.random.default_rng(0).integers(len(classes), size=3000)
    labels = np.array(classes)[places]
    assert np.array_equal(layout.positions(labels), places)
    short = np.array([classes[own] for own in places % 2], np.float32 if labels.dtype.kind == "f" else None)
    assert np.array_equal(layout.positions(short), places % 2)
    labels[2999] = "a long nam" if labels.dtype.kind == "U" else 0
    with pytest.raises(ValueError, match="row 2999"):
        layout.positions(labels)


@pytest.mark.parametrize("name", ["hull", "quantile", "cutoff"])
def test_large_classes_each_get_a_bracket(monkeypatch, name):
    monkeypatch.setattr(sources, "LARGE_GROUP", 100)
    (p, y), options = CASES[name].make(6000), {"loss": CASES[name].loss, "alpha": 0.1}
    cal, twin = crcx.calibrate_per_class(p, y, curve=False, **options), crcx.calibrate_per_class(p, y, **options)
    assert list(map(facts, cal.values())) == list(map(facts, twin.values()))
    p[5999, 0], p[31, 0] = np.nan, np.nan
    with pytest.raises(ValueError, match="row 31:"):
        crcx.calibrate_per_class(p, y, curve=False, **options)


@pytest.mark.parametrize("groups", [1, 3, 400])
@pytest.mark.parametrize("name", ["hull", "weighted-greedy", "cutoff"])
def test_few_groups_are_counted_and_many_are_added_row_by_row(cpu_path, name, groups):
    (p, y), options = CASES[name].make(6001), {"loss": CASES[name].loss, "alpha": 0.3}
    by = np.random.default_rng(0).permutation(6001) % groups
    with warnings.catch_warnings(action="ignore"):
        cal = crcx.calibrate(p, y, by=by, curve=False, **options)
        for group in {0, groups // 2, groups - 1}:
            assert facts(cal[group]) == facts(crcx.calibrate(p[by == group], y[by == group], **options))


@pytest.mark.parametrize("groups", [3, 200])
def test_a_true_class_that_joins_no_set_of_its_group(groups):
    p, y = probabilities(np.random.default_rng(0), 4000)
    by, p[0, y[0]] = np.arange(4000) % groups, -np.inf
    cal = crcx.calibrate(p, y, by=by, loss="miscoverage", alpha=0.3, curve=False)
    assert cal[0]._fit.summary.end == 1
    for group in (0, 1):
        assert facts(cal[group]) == facts(by_steps(p[by == group], y[by == group], losses.Miscoverage(), 0.3))


@pytest.mark.parametrize(("n", "alpha"), [(700, 0.001), (700, 0.2), (9003, 0.2)])
@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("options", [{}, {"ignore": 9}, {"lower_is_better": True}])
def test_answers_sorted_by_kind_give_the_merged_curve(monkeypatch, small_chunks, n, grouped, alpha, options):
    pytest.importorskip("scipy")
    rng, loss = np.random.default_rng(0), losses.SelectiveRisk(**options)
    scores, truth = tied(rng, n, 0.6, np.float32, infinite=True)
    scores[:4], by = [np.inf, -np.inf, 0.0, -0.0], rng.integers(3, size=n) if grouped else None
    scores, labels = -scores if loss.lower_is_better else scores, truth.astype(int)
    if loss.ignore:
        labels[::7] = 9

    def outcome():
        try:
            with warnings.catch_warnings(action="ignore"):
                cal = crcx.learn_then_test(scores, labels, loss=loss, alpha=alpha, delta=0.1, by=by)
        except crcx.InfeasibleError as error:
            return str(error)
        each = [(facts(own), curve_facts(own.curve), own.M) for own in (cal.values() if grouped else [cal])]
        return str(cal), repr(each)

    def merging(self, problem, curve):
        rows = problem.source.rows()
        return self.on_curve(rows, learn_then_test.curve_of(rows, self.window(rows.spec)._replace(monotone=False)))

    ours = outcome()
    monkeypatch.setattr(learn_then_test.Ranked, "solve", merging)
    assert ours == outcome()


@pytest.mark.parametrize("by", [None, np.arange(3000)[::-1] % 3])
@pytest.mark.parametrize("options", [{}, {"starts": [1.0]}])
@pytest.mark.parametrize(("column", "value"), [(0, np.nan), (1, 0.5)])
def test_a_walk_names_the_first_bad_row_of_all(small_chunks, by, options, column, value):
    pytest.importorskip("scipy")
    data = np.array(tied(np.random.default_rng(0), 3000), float)
    data[:, :5], data[column, [2001, 2999]] = [[-np.inf], [1]], value
    with pytest.raises(ValueError, match="row 2001"):
        crcx.learn_then_test(*data, loss="selective_risk", alpha=0.2, delta=0.1, by=by, **options)


@pytest.mark.parametrize("dtype", TYPES)
def test_a_decision_by_precision_is_the_walk_on_its_curve(dtype):
    pytest.importorskip("scipy")
    scores, truth = tied(np.random.default_rng(0), 100_003, dtype=dtype)
    walk = crcx.learn_then_test(scores, truth, loss="selective_risk", alpha=1 - 0.9, delta=0.1)
    decision = crcx.calibrate_binary(scores, truth, precision=0.9, delta=0.1)
    assert decision.upper == walk.lambda_hat
    assert decision.evaluate(scores, truth).precision == truth[scores >= decision.upper].mean()


@pytest.mark.parametrize("sample", ["fair", "too bad", "too good"])
@pytest.mark.parametrize("starts", [None, "ladder"])
@pytest.mark.parametrize("targets", [{"precision": 0.8}, {"npv": 0.95, "precision": 0.9}, {"precision": 0.99999}])
def test_a_decision_sorts_only_as_far_as_its_walk_goes(monkeypatch, sample, starts, targets):
    pytest.importorskip("scipy")
    scores, truth = tied(np.random.default_rng(0), 100_003, dtype=np.float32, infinite=True)
    sampled = slice(None, None, len(truth) // binary.SAMPLED_CASES)
    if sample != "fair":
        truth[sampled] = scores[sampled] > (3.5 if sample == "too bad" else -1)

    def outcome():
        try:
            with warnings.catch_warnings(action="ignore"):
                return crcx.calibrate_binary(scores, truth, delta=0.1, starts=starts, **targets).__getstate__()
        except crcx.InfeasibleError as error:
            return str(error)

    ours = outcome()
    monkeypatch.setattr(binary, "SAMPLED_CASES", len(truth))
    assert ours == outcome()


@pytest.mark.parametrize("clusters", [None, np.arange(500) // 3])
@pytest.mark.parametrize("infinity", [-np.inf, np.inf])
@pytest.mark.parametrize("label", [False, True])
def test_a_decision_takes_infinite_scores_as_the_nearest_finite_ones(clusters, infinity, label):
    scores, truth = tied(np.random.default_rng(0), 500)
    scores[np.flatnonzero(truth == label)[::3]] = infinity
    options = {"recall": 0.8, "specificity": 0.8, "clusters": clusters}
    with warnings.catch_warnings(action="ignore"):
        assert crcx.calibrate_binary(scores, truth, **options) == crcx.calibrate_binary(
            np.nan_to_num(scores), truth, **options
        )


@pytest.mark.parametrize("sizes", [(0, 5), (7, 0), (1, 1), (5000, 1003)])
def test_counting_those_at_least_as_high(sizes):
    known, new = (
        tied(np.random.default_rng(size), size, dtype=dtype)[0] for size, dtype in zip(sizes, TYPES, strict=True)
    )
    assert kernels.count_at_least(-np.sort(-known), new).tolist() == (known >= new[:, None]).sum(1).tolist()


@pytest.mark.parametrize(("skips", "cap"), [(True, 0), (False, 0), (False, 3), (True, 3)])
def test_what_a_device_has_counted_gives_the_tally_of_a_scan(skips, cap):
    scores, truth = tied(np.random.default_rng(0), (500, 9))
    sizes, kinds, rows = np.unique(truth.sum(1), return_inverse=True, return_counts=True)
    missed = np.bincount(kinds, (truth & (scores < 1)).sum(1)).astype(np.int64)
    inside = truth & (scores >= 1) & (scores <= 2)
    counted, scanned = kernels.Tally(-2, -1), kernels.Tally(-2, -1)
    kernels.scan_counted_misses(
        sizes, rows, missed, scores[inside], truth.sum(1).repeat(inside.sum(1)), skips, counted, cap
    )
    kernels.scan_misses(scores.ravel(), truth.ravel(), np.arange(501) * 9, skips, scanned, cap)
    assert (counted.summary(), counted.above) == (scanned.summary(), scanned.above)
    assert counted.locate(counted.above + 30) == scanned.locate(scanned.above + 30)


@pytest.mark.parametrize("dtype", TYPES)
def test_the_positives_of_solid_regions_are_gathered_as_indexing_does(cpu_path, dtype):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(41, 1003)).astype(dtype)
    starts, stops = np.sort(rng.integers(-200, 1200, (2, 41, 1)), 0)
    truth = (starts <= np.arange(1003)) & (np.arange(1003) < stops)
    values, counts = kernels.gather_positives(scores.ravel(), truth.ravel(), np.arange(42) * 1003)
    assert (values.tolist(), counts.tolist()) == (scores[truth].tolist(), truth.sum(1).tolist())
    batches = [(scores[at : at + 8], truth[at : at + 8]) for at in range(0, 41, 8)]
    cal = crcx.calibrate_batches(batches, loss="false_negative_rate", alpha=0.1)
    assert facts(cal) == facts(crcx.calibrate(scores, truth, loss="false_negative_rate", alpha=0.1))


def test_a_smallest_interval_of_several_classes():
    """Rounded rows may sum to more than 1, and then the greedy rule's first steps come at 0."""
    rng, loss = np.random.default_rng(0), losses.OrdinalDivergence(rule="greedy")
    p, y = probabilities(rng, 200, 101)[0].round(2), rng.integers(101, size=200)
    p[:20] = [0.2] + [0] * 94 + [0.19] * 6
    assert loss.measure(p, y, 0)[1].max() > 1
    assert facts(crcx.calibrate(p, y, loss=loss, alpha=0.1, curve=False)) == facts(by_steps(p, y, loss, 0.1))


def test_the_short_way_to_sets_leaves_other_arrays_to_the_long_one():
    scores = np.array([0.25, 0.75])
    assert kernels.keep_few(1, 0.5, scores).tolist() == [False, True]
    assert kernels.keep_few(1, 0.5, np.ma.masked_array(scores, [False, True])) is None


def test_places_among_names_whose_hashes_collide():
    rng = np.random.default_rng(0)
    names, places = np.unique(rng.integers(2**62, size=3000)), rng.integers(3000, size=10_000)
    np.testing.assert_array_equal(kernels.places_among(names, names[places]), places)
    assert kernels.places_among(names, np.append(names[places], -1)) is None


def test_a_slice_of_steps_pickles_alone():
    steps = kernels.restore_steps(np.ones(3), np.array([0.1, 0.2, 0.3]), np.zeros(3), np.arange(4))
    parts = pickle.loads(pickle.dumps(steps.between(1, 3))).parts()
    assert [part.tolist() for part in parts] == [[1, 1], [0.2, 0.3], [0, 0], [0, 1, 2]]
