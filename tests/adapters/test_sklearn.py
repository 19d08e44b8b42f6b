import pickle

import numpy as np
import pytest

import crcx

pytest.importorskip("sklearn")
pd = pytest.importorskip("pandas")

from sklearn.base import clone  # noqa: E402
from sklearn.frozen import FrozenEstimator  # noqa: E402
from sklearn.linear_model import HuberRegressor, LinearRegression, LogisticRegression  # noqa: E402
from sklearn.metrics import log_loss  # noqa: E402
from sklearn.multiclass import OneVsRestClassifier  # noqa: E402
from sklearn.multioutput import MultiOutputClassifier  # noqa: E402
from sklearn.naive_bayes import GaussianNB  # noqa: E402
from sklearn.pipeline import make_pipeline  # noqa: E402
from sklearn.preprocessing import StandardScaler  # noqa: E402
from sklearn.tree import DecisionTreeClassifier  # noqa: E402
from sklearn.utils.estimator_checks import parametrize_with_checks  # noqa: E402

from crcx.sklearn import RiskControlClassifier, RiskControlRegressor  # noqa: E402

ORDER = ["low", "medium", "high"]
RNG = np.random.default_rng(0)
X = pd.DataFrame({"a": RNG.normal(size=600), "b": RNG.normal(size=600)}, index=np.arange(600)[::-1])
Y = np.array(ORDER)[np.digitize(X["a"] + RNG.normal(size=600), [-0.6, 0.6])]


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [
        RiskControlClassifier(LogisticRegression()),
        RiskControlClassifier(OneVsRestClassifier(LogisticRegression())),
        RiskControlRegressor(LinearRegression()),
        RiskControlRegressor(HuberRegressor()),
    ]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("clusters", [None, np.arange(600) // 4])
def test_it_never_calibrates_on_rows_that_it_trained_on(clusters):
    class Watching(GaussianNB):
        def fit(self, X, y):
            self.trained_, self.scored_ = set(X.index), set()
            return super().fit(X, y)

        def predict_proba(self, X):
            self.scored_ |= set(X.index)
            return super().predict_proba(X)

    model = RiskControlClassifier(Watching(), random_state=0).fit(X, Y, clusters=clusters).estimator_
    size = 1 if clusters is None else 4
    assert len(model.trained_) + len(model.scored_) == 600
    assert not {row // size for row in model.trained_} & {row // size for row in model.scored_}


def test_a_fitted_estimator_is_used_as_it_is_when_the_user_says_so():
    fitted = GaussianNB().fit(X[:300], Y[:300])
    with pytest.raises(ValueError, match="prefit=True"):
        RiskControlClassifier(fitted).fit(X, Y)
    loss = crcx.losses.Miscoverage(classes=fitted.classes_)
    expected = crcx.calibrate(fitted.predict_proba(X[300:]), Y[300:], loss=loss, alpha=0.1)
    for wrapper in (RiskControlClassifier(fitted, prefit=True), RiskControlClassifier(FrozenEstimator(fitted))):
        assert clone(wrapper).fit(X[300:], Y[300:]).calibration_ == expected
    sets = wrapper.fit(X[300:], Y[300:]).predict_set(X)
    fitted.fit(X[:20], Y[:20])
    assert np.array_equal(wrapper.predict_set(X), sets)


def test_ordinal_strings_need_an_order():
    wrapper = RiskControlClassifier(GaussianNB(), loss="ordinal_divergence", alpha=0.03, random_state=0)
    with pytest.raises(ValueError, match="order="):
        wrapper.fit(X, Y)
    categorical = clone(wrapper).fit(X, pd.Series(pd.Categorical(Y, ORDER, ordered=True)))
    intervals = wrapper.set_params(order=ORDER).fit(X, Y).predict_interval(X)
    assert np.array_equal(intervals, categorical.predict_interval(X))
    assert {("low", "medium"), ("medium", "high")} <= set(map(tuple, intervals))
    assert all(ORDER.index(low) <= ORDER.index(high) for low, high in intervals)


def test_a_grade_that_y_lacks_still_counts_towards_distances():
    y = np.array([0, 1, 4])[np.unique(Y, return_inverse=True)[1]]
    wrapper = RiskControlClassifier(GaussianNB(), loss="ordinal_divergence", order=range(5), random_state=0).fit(X, y)
    assert wrapper.calibration_.loss.order == (0, 1, 2, 3, 4)
    assert wrapper.classes_.tolist() == [0, 1, 2, 3, 4]
    assert not wrapper.predict_proba(X)[:, 2:4].any()
    found = log_loss(y, wrapper.predict_proba(X), labels=wrapper.classes_)
    assert found == pytest.approx(log_loss(y, wrapper.estimator_.predict_proba(X)))


def test_a_fit_that_fails_changes_nothing():
    wrapper = RiskControlClassifier(GaussianNB(), random_state=0).fit(X, Y)
    before = vars(wrapper) | {"alpha": 7}
    with pytest.raises(ValueError, match="alpha"):
        wrapper.set_params(alpha=7).fit(-X[["a"]], Y == "low")
    assert vars(wrapper).keys() == before.keys()
    assert all(value is before[name] for name, value in vars(wrapper).items())


def test_class_weights_follow_their_classes():
    loss = crcx.losses.OrdinalWeighted([1, 2, 3], classes=ORDER, order=ORDER)
    fitted = RiskControlClassifier(GaussianNB(), loss=loss).fit(X, Y).calibration_.loss
    assert dict(zip(fitted.classes, fitted.class_weights, strict=True)) == {"low": 1, "medium": 2, "high": 3}


def test_pipelines_and_pickles():
    inside = RiskControlClassifier(make_pipeline(StandardScaler(), GaussianNB()), per_class=True, random_state=0).fit(
        X, Y
    )
    outside = make_pipeline(StandardScaler(), RiskControlClassifier(GaussianNB(), per_class=True, random_state=0)).fit(
        X, Y
    )
    sets = pickle.loads(pickle.dumps(inside)).predict_set(X)
    assert np.array_equal(sets, outside[-1].predict_set(outside[:-1].transform(X)))
    assert sets[inside.classes_ == Y[:, None]].mean() > 0.85
    assert inside.feature_names_in_.tolist() == ["a", "b"]


TARGETS = X.to_numpy() * [1, 100] + RNG.normal(size=(600, 2)) * [1, 100]


@pytest.mark.parametrize("y", [TARGETS[:, 0], TARGETS[:, :1], pd.Series(TARGETS[:, 0], X.index)])
def test_one_output_gets_the_split_conformal_interval(y):
    model = LinearRegression().fit(X[:300], y[:300])
    wrapper = RiskControlRegressor(FrozenEstimator(model), alpha=0.1).fit(X[300:], y[300:])
    point = model.predict(X[300:]).ravel()
    margin = np.sort(np.abs(point - TARGETS[300:, 0]))[270]  # the ceiling of 0.9 * 301, from 1
    np.testing.assert_allclose(wrapper.predict_interval(X[300:]), point[:, None] + [-margin, margin], atol=1e-12)


def test_several_outputs():
    def covered(**options):
        wrapper = RiskControlRegressor(LinearRegression(), calibration_size=0.5, random_state=0, **options)
        lower, upper = pickle.loads(pickle.dumps(wrapper.fit(X, TARGETS))).predict_interval(X).T
        return (lower.T <= TARGETS) & (upper.T >= TARGETS)

    assert covered().mean(0) == pytest.approx([1, 0.8], abs=0.04)
    assert covered(per_output=True).mean(0) == pytest.approx([0.9, 0.9], abs=0.04)
    assert covered(loss=crcx.losses.Exceeds("interval_miss")).all(1).mean() == pytest.approx(0.9, abs=0.04)
    with pytest.raises(ValueError, match="loss must be"):
        covered(loss="false_negative_rate")


@pytest.mark.parametrize("per_class", [False, True])
@pytest.mark.parametrize("wrap", [OneVsRestClassifier, MultiOutputClassifier])
def test_multilabel_targets(wrap, per_class):
    y = (TARGETS > 0).astype(int)
    model = wrap(LogisticRegression()).fit(X[:300], y[:300])
    wrapper = RiskControlClassifier(model, prefit=True, per_class=per_class).fit(X[300:], pd.DataFrame(y[300:]))
    scores = np.column_stack([own.predict_proba(X)[:, 1] for own in model.estimators_])
    call = crcx.calibrate_per_class if per_class else crcx.calibrate
    assert np.array_equal(wrapper.predict_proba(X), scores)
    assert np.array_equal(
        wrapper.predict_set(X), call(scores[300:], y[300:], loss="false_negative_rate", alpha=0.1).predict(scores)
    )


def test_a_label_that_training_lacks_and_what_multilabel_refuses():
    y = np.column_stack([TARGETS > 0, np.zeros(600, bool)])
    wrapper = RiskControlClassifier(DecisionTreeClassifier(max_depth=2), random_state=0).fit(X, y)
    assert not wrapper.predict_proba(X)[:, 2].any()
    with pytest.raises(ValueError, match="needs a loss on items"):
        wrapper.set_params(loss="ordinal_divergence").fit(X, y)
    with pytest.raises(ValueError, match="0 and 1 alone"):
        wrapper.fit(X, 2 * y - 1)


def test_a_table_of_costs_is_never_read_in_the_order_of_the_alphabet():
    def fitted(loss):
        return RiskControlClassifier(LogisticRegression(), loss=loss, order=ORDER, alpha=0.3, random_state=0).fit(X, Y)

    costs = [[0, 1, 2], [10, 0, 1], [20, 10, 0]]
    with pytest.raises(ValueError, match=r"classes=\['low', 'medium', 'high'\]"):
        fitted(crcx.losses.OrdinalCost(pd.DataFrame(costs, ORDER, ORDER)))
    found, expected = fitted(crcx.losses.OrdinalCost(costs, classes=ORDER)), fitted(crcx.losses.OrdinalCost(under=10))
    assert np.array_equal(found.predict_interval(X), expected.predict_interval(X))


def test_margins_for_each_output_do_not_claim_to_cover_them_together():
    model = RiskControlRegressor(LinearRegression(), per_output=True, random_state=0)
    report = " ".join(str(model.fit(X[["a"]], X).calibration_).split())
    assert "nothing is promised for all of a sample's classes together" in report
    with pytest.raises(ValueError, match="divide alpha"):
        model.set_params(loss=crcx.losses.Exceeds("interval_miss")).fit(X[["a"]], X)


def test_cross_val_predict_works_on_numbered_grades_and_says_why_not_on_named_ones():
    from sklearn.model_selection import cross_val_predict
    from sklearn.naive_bayes import GaussianNB

    rng = np.random.default_rng(0)
    grades, names = rng.integers(3, size=400), ["low", "medium", "high"]
    X = rng.normal(grades[:, None], 0.3, (400, 2))
    model = RiskControlClassifier(GaussianNB(), loss="ordinal_divergence", random_state=0)
    assert (cross_val_predict(model, X, grades, method="predict_proba").argmax(1) == grades).mean() > 0.9
    for order in (names, [1, 2, 3]):
        with pytest.raises(ValueError, match="cross_val_predict.*number the grades from 0"):
            cross_val_predict(model.set_params(order=order), X, np.array(order)[grades], method="predict_proba")


def test_a_precomputed_kernel():
    from sklearn.kernel_ridge import KernelRidge
    from sklearn.model_selection import cross_val_predict

    rng = np.random.default_rng(0)
    X, new = rng.normal(size=(120, 3)), rng.normal(size=(7, 3))
    y = X.sum(1) + rng.normal(size=120)
    linear, kernel = (
        RiskControlRegressor(KernelRidge(kernel=name), random_state=0) for name in ("linear", "precomputed")
    )
    expected = linear.fit(X, y).predict_interval(new)
    np.testing.assert_allclose(kernel.fit(X @ X.T, y).predict_interval(new @ X.T), expected)
    np.testing.assert_allclose(cross_val_predict(kernel, X @ X.T, y), cross_val_predict(linear, X, y))
    with pytest.raises(ValueError, match="a column for each of the 120 rows"):
        kernel.predict(new)


@pytest.mark.parametrize("labels", [2, 3])
def test_scorers_take_two_labels_a_row_as_they_do_three(labels):
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.metrics import get_scorer, roc_auc_score
    from sklearn.model_selection import cross_val_predict

    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3))
    y = (X + rng.normal(size=X.shape) > 0)[:, :labels].astype(int)
    model = RiskControlClassifier(RandomForestClassifier(3, random_state=0), alpha=0.3, random_state=0).fit(X, y)
    assert get_scorer("roc_auc")(model, X, y) == roc_auc_score(y, model.predict_proba(X))
    assert cross_val_predict(model, X, y, cv=2, method="predict_proba").shape == model.predict_set(X).shape == y.shape
