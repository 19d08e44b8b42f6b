import json
import math
import pickle
from fractions import Fraction

import numpy as np
import pytest

import crcx
from crcx._input import configurations
from crcx._methods import choose as choosing
from crcx_ext.kernels import permutation

stats = pytest.importorskip("scipy.stats")
pd = pytest.importorskip("pandas")
WRONG = np.arange(100)[:, None] < [2, 4, 5]
FRAME = pd.DataFrame(WRONG, columns=["a", "b", "c"])
LEVELS = {"alpha": 0.1, "delta": 0.1}


def words(subject):
    return " ".join(str(subject).split())


def test_the_known_answer_which_bonferroni_would_miss():
    choice = crcx.choose(WRONG, cost=[3, 2, 1], **LEVELS)
    assert (choice.best, choice.certified) == (2, [2, 1, 0])
    assert choice.to_frame()["p"].tolist() == pytest.approx(stats.binom.cdf([2, 4, 5], 100, 0.1))
    assert crcx.choose(WRONG, **LEVELS).best == crcx.choose(WRONG, cost=[1, 1, 1], **LEVELS).best == 0


def twin_p(samples, alpha, binomial):
    n, total = len(samples), sum(samples)
    if not n:
        return 1.0
    tail = stats.binom.cdf(math.ceil(total - Fraction(n, 10**15)), n, alpha)
    mean = min(float(total / n), alpha)
    return tail if binomial else min(math.exp(-n * stats.entropy([mean, 1 - mean], [alpha, 1 - alpha])), math.e * tail)


def twin(tables, alphas, delta, cost, counted, clusters, aside):
    """`aside` is the set of clusters that Pareto testing sets aside, or None for Holm."""

    def samples(name, k, wanted):
        own = {}
        for row, cluster in enumerate(clusters.tolist()):
            if wanted(cluster) and (name not in counted or counted[name][row, k]):
                own.setdefault(cluster, []).append(Fraction(tables[name][row, k].item()))
        return [sum(values) / len(values) for values in own.values()]

    def danger(k):
        found = [(samples(name, k, aside.__contains__), alpha) for name, alpha in alphas.items()]
        return max((float(sum(own) / len(own)) - a) / math.sqrt(a * (1 - a)) if own else math.inf for own, a in found)

    columns, plain = range(cost.shape[1]), len(set(clusters)) == len(clusters)
    p = [
        max(
            twin_p(samples(name, k, lambda own: own not in (aside or ())), alpha, plain and tables[name].dtype != float)
            for name, alpha in alphas.items()
        )
        for k in columns
    ]
    prices = cost[[aside is None or own in aside for own in clusters]].mean(0)
    tests = [(k, delta / (len(p) - rank)) for rank, k in enumerate(sorted(columns, key=p.__getitem__))]
    if aside is not None:
        ranked = sorted((prices[k], danger(k), k) for k in columns)
        tests = [(k, delta) for i, (_, own, k) in enumerate(ranked) if all(own < it for _, it, _ in ranked[:i])][::-1]
    certified = []
    for k, level in tests:
        if p[k] > level:
            break
        certified.append(k)
    return sorted(certified, key=lambda k: (prices[k], k)), p


@pytest.mark.parametrize("method", ["holm", "pareto"])
@pytest.mark.parametrize("seed", range(12))
def test_equals_the_twin(monkeypatch, method, seed):
    monkeypatch.setattr(configurations, "BLOCK_BYTES", [512, 4096, 1 << 19][seed % 3])
    rng, shape = np.random.default_rng(seed), (320, 7)
    rates = np.linspace(0.02, 0.3, 7)
    tables = {
        "wrong": (rng.random(shape) < rates).astype([bool, np.uint8, np.int64, bool][seed % 4]),
        "slow": rng.binomial(10, rates[rng.permutation(7)] / 2, shape) / 10,
    }
    tables = {name: np.asarray(table, order="CF"[seed // 6]) for name, table in tables.items()}
    counted = {"wrong": rng.random(shape) < np.append(np.full(6, 0.7), 0)} if seed % 2 else {}
    clusters = np.unique(rng.integers(150, size=320), return_inverse=True)[1] if seed % 4 == 0 else None
    codes, alphas = np.arange(320) if clusters is None else clusters, {"wrong": 0.25, "slow": 0.3}
    cost, count = rng.poisson(3 - 8 * rates, shape), codes.max() + 1
    aside = set(permutation(np.random.default_rng(seed), count)[: count // 4].tolist()) if method == "pareto" else None
    certified, p = twin(tables, alphas, 0.2, cost, counted, codes, aside)
    options = {"cost": cost, "counted": counted, "clusters": clusters, "method": method, "seed": seed}
    choice = crcx.choose(tables, alpha=alphas, delta=0.2, **options)
    assert choice.certified == certified
    assert choice.to_frame()["p"].tolist() == pytest.approx(p, rel=1e-9)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(70_001, 3), (300, 5000), (1001, 700)])
def test_large_tables_have_the_plain_means(order, shape):
    uniform = np.asarray(np.random.default_rng(0).random(shape), order=order)
    for table in (
        uniform < 0.7,
        (uniform * 2).astype(np.uint8),
        uniform.astype(np.float32),
        uniform,
        uniform[::-2, ::2],
    ):
        frame = crcx.choose(table, alpha=0.9, delta=0.1, cost=table).to_frame()
        np.testing.assert_allclose([frame["risk"], frame["cost"]], [table.mean(0, float)] * 2, rtol=1e-12)
    bytes_as_truths = (uniform * 3).astype(np.uint8).view(bool)
    assert crcx.choose(bytes_as_truths, alpha=0.9, delta=0.1) == crcx.choose(uniform >= 1 / 3, alpha=0.9, delta=0.1)


def test_many_tenths_do_not_add_up_to_one_more():
    choice = crcx.choose(np.full((100_000, 2), 0.1), alpha=0.103, delta=0.1)
    assert choice.to_frame()["p"][0] == pytest.approx(math.e * stats.binom.cdf(10_000, 100_000, 0.103))


def broken_share(method):
    """Every configuration is just above the limit, so any that is certified breaks the promise."""
    rng, broken = np.random.default_rng(0), 0
    for seed in range(300):
        try:
            crcx.choose(rng.random((200, 12)) < 0.201, alpha=0.2, delta=0.1, method=method, seed=seed, cost=[1] * 12)
            broken += 1
        except crcx.InfeasibleError:
            pass
    return broken / 300


@pytest.mark.parametrize("method", ["holm", "pareto"])
def test_the_promise_holds_and_would_not_without_its_correction(monkeypatch, method):
    most = 0.1 + 3 * math.sqrt(0.09 / 300)
    assert broken_share(method) < most
    monkeypatch.setattr(choosing, "holm", lambda p, delta: (np.argsort(p), delta))
    danger = choosing._danger
    if method == "pareto":  # ordered on the very rows that are tested
        tested = []
        risk = choosing._risk
        monkeypatch.setattr(choosing, "_risk", lambda *given: tested.append(risk(*given)) or tested[-1])
        monkeypatch.setattr(choosing, "_danger", lambda risks, n: danger(tested[-1:], 150))
    assert broken_share(method) > most


def test_the_type_decides_the_inequality():
    floats = crcx.choose(WRONG * 1.0, **LEVELS)
    assert floats.certified == [0]
    assert "inequality='binomial'" in words(floats)
    for table, options in ((WRONG * 1.0, {"inequality": "binomial"}), (WRONG * 1, {}), (WRONG.tolist(), {})):
        assert crcx.choose(table, **LEVELS, **options) == crcx.choose(WRONG, **LEVELS)
    for types in ("boolean", "Int64", {"a": int}):
        assert crcx.choose(FRAME.astype(types), **LEVELS) == crcx.choose(FRAME, **LEVELS)
    assert crcx.choose(FRAME.astype({"a": float}), **LEVELS).certified == ["a"]
    assert "Hint" not in str(crcx.choose(WRONG * 0.5, **LEVELS))


def test_the_report_and_the_frame():
    tables = {"wrong": FRAME, "cost": FRAME.assign(c=np.arange(100) < 9)}
    choice = crcx.choose(tables, cost=pd.Series({"c": 1, "a": 3, "b": 2}), **LEVELS)
    assert choice.certified == ["b", "a"]
    for part in (
        "'b': the cheapest",
        "wrong: 0.04, with the limit alpha = 0.1",
        "fixed without these rows",
        "c 0.05 0.09",
    ):
        assert part in words(choice)
    assert list(choice.to_frame()) == ["wrong", "risk cost", "p", "cost", "certified"]
    assert choice.to_frame()["cost"].tolist() == [3, 2, 1]


@pytest.mark.parametrize("form", ["polars", "pyarrow", "xarray"])
def test_other_frames_name_the_configurations(form):
    module = pytest.importorskip(form)
    columns = {name: FRAME[name].to_numpy() for name in FRAME}
    if form == "xarray":
        table = module.DataArray(FRAME)
    else:
        table = module.table(columns) if form == "pyarrow" else module.DataFrame(columns)
    assert crcx.choose(table, cost={"a": 3, "b": 2, "c": 1}, **LEVELS).best == "c"


@pytest.mark.parametrize(
    ("alpha", "message"),
    [
        (0.03, r"nearest is 'a', with p = .* 0.0333 would pass.*\(wrong: 0.02, with.*more samples could help"),
        (0.01, "nearest is 'a'.*unlikely to help"),
    ],
)
def test_when_none_is_certified(alpha, message):
    with pytest.raises(crcx.InfeasibleError, match=message):
        crcx.choose({"late": FRAME, "wrong": FRAME}, alpha={"late": 0.5, "wrong": alpha}, delta=0.1)
    with pytest.raises(crcx.InfeasibleError, match="if these are successes"):
        crcx.choose(~FRAME, **LEVELS)
    with pytest.raises(crcx.InfeasibleError, match="no sample counts"):
        crcx.choose(FRAME, counted=FRAME & False, **LEVELS)


def spoilt(value):
    table = WRONG * 1.0
    table[[70, 90], [2, 0]] = value
    return table


@pytest.mark.parametrize(
    ("losses", "options", "message"),
    [
        (spoilt(np.nan), {}, "^losses, row 70: the loss in column 2 is NaN"),
        ({"x": spoilt(1.5)}, {}, r"^losses\['x'\], row 70: the loss 1.5 in column 2 is outside"),
        (spoilt(-1).astype(int), {}, "the loss -1 in"),
        (spoilt(2).astype(np.uint8), {}, "the loss 2 in"),
        (spoilt(0.5), {"inequality": "binomial"}, "needs losses of 0 or 1"),
        (WRONG[:, 0], {}, r"must have shape \(n, K\)"),
        ({}, {}, "at least one risk"),
        ({"x": WRONG, "y": WRONG[1:]}, {}, r"losses\['y'\] has shape \(99, 3\)"),
        ({"x": FRAME, "y": FRAME[["b", "a", "c"]]}, {}, r"the columns of losses\['y'\] are 'b', 'a'"),
        ({"x": FRAME, "y": FRAME[::-1]}, {}, r"the index of losses\['y'\]"),
        (FRAME[["a", "a"]], {}, "the column 'a' twice"),
        ({"x": WRONG, "y": WRONG}, {"alpha": {"x": 0.1}}, "alpha must have a level for each.*lacks 'y'"),
        (FRAME, {"cost": FRAME[::-1]}, "the index of cost"),
        (FRAME, {"cost": {"a": 1, "b": 2, "d": 3}}, "cost must name each"),
        (FRAME, {"cost": [1, 2]}, "each of the 3 configurations, not 2"),
        (FRAME, {"cost": [1, np.nan, 2]}, "cost must be finite, but column 1"),
        (FRAME, {"counted": spoilt(0.5)}, "^counted, row 70: 0.5 in column 2 is neither"),
        ({"x": WRONG}, {"counted": {"y": WRONG}}, "counted names 'y'"),
        ({"x": WRONG, "y": WRONG}, {"counted": WRONG}, "counted must be a mapping"),
        (FRAME, {"counted": FRAME, "clusters": range(100)}, "clusters cannot be used with a risk that counts only"),
        (FRAME, {"inequality": "binomial", "clusters": range(100)}, "cannot be used with clusters"),
        (FRAME, {"clusters": pd.Series(range(100))[::-1]}, "the index of clusters"),
        (WRONG[:3], {"method": "pareto"}, "needs at least 4"),
    ],
)
def test_bad_input(losses, options, message):
    with pytest.raises(ValueError, match=message):
        crcx.choose(losses, **LEVELS | options)


def test_evaluate_takes_the_chosen_column_by_name_or_place():
    answered = np.arange(100)[:, None] < [100, 100, 90]
    tables = {"wrong": FRAME.where(answered).astype(float), "late": FRAME}
    choice = crcx.choose(tables, alpha=0.2, delta=0.1, cost=[3, 2, 1], counted={"wrong": answered})
    for late in (FRAME[["c", "a"]], WRONG, FRAME["c"]):
        found = choice.evaluate(tables | {"late": late}, counted={"wrong": answered})
        assert (found.risk, found["wrong"].n) == ({"wrong": 5 / 90, "late": 0.05}, 90)
    for change, message in (
        ({"late": FRAME[["a"]]}, "no column 'c'"),
        ({"late": WRONG[:, :2]}, "as when choosing"),
        ({"late": FRAME["a"]}, "is the column 'a', but 'c' was chosen"),
        ({"late": WRONG * 2}, "outside"),
        ({"x": WRONG}, "risks that were tested"),
    ):
        with pytest.raises(ValueError, match=message):
            choice.evaluate(tables | change, counted={"wrong": answered})
    with pytest.raises(ValueError, match="counted must be given for the same risks"):
        choice.evaluate(tables)
    found = crcx.choose(WRONG, **LEVELS).evaluate(WRONG, clusters=np.arange(100).clip(2))
    assert (found.risk, found["risk"].n) == (pytest.approx(2 / 3 / 98), 98)


def test_saving_and_pickling(tmp_path):
    frame = pd.DataFrame(np.tile(WRONG, (8, 1)), columns=pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 0.5)]))
    choice = crcx.choose(frame, cost=[3, 2, 1], method="pareto", **LEVELS)
    assert choice == crcx.choose(frame, cost=[3, 2, 1], method="pareto", seed=choice.seed, **LEVELS)
    choice.save(path := tmp_path / "choice.json")
    for copy in (crcx.load(path), pickle.loads(pickle.dumps(choice))):
        assert (copy, str(copy), hash(copy)) == (choice, str(choice), hash(choice))
    record = json.loads(path.read_text())
    for damage in ({"passed": 0}, {"order": [7]}, {"costs": [1]}, {"risks": []}, {"delta": 2}, {"method": "x"}):
        path.write_text(json.dumps(record | damage))
        with pytest.raises(ValueError, match="cannot load"):
            crcx.load(path)
