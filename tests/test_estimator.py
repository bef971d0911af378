import pickle
import subprocess
import sys
from inspect import Parameter, signature

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from bfsr_flower import BFSRClassifier, BFSRError, BFSRRegressor, BFSRSurvival
from tests.cases import QUICK, clinic_table, fit, linear_table, split, values
from tests.families import outcomes

TINY = QUICK | {"search.generations": 1, "search.offspring": 20, "posterior.draws": 100}
TABLE, LINE = linear_table(), "c0 + c1*a + c2*b"
X, Y, SITES = TABLE[["a", "b"]], TABLE.y, np.repeat(["site00", "site01", "site02"], 80)
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@parametrize_with_checks(
    [BFSRRegressor(settings=TINY), BFSRClassifier(settings=TINY)],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "a weight does not add to the rows"
    },
)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_estimator_gives_the_model_of_fit():
    estimator = BFSRRegressor(settings=QUICK, random_state=3).fit(X, Y, sites=SITES)
    model = fit(split(TABLE, 80, 80), seed=3)
    wanted = model.predict(X)
    assert estimator.formula_ == model.formula
    np.testing.assert_array_equal(estimator.predict(X), wanted["prediction"])
    np.testing.assert_array_equal(estimator.predict_interval(X), wanted[["lower_95", "upper_95"]])
    np.testing.assert_array_equal(
        estimator.predict_interval(X, 0.5), wanted[["lower_50", "upper_50"]]
    )


def test_classifier_takes_categories_and_keeps_the_labels():
    table = clinic_table()
    rows, y = table.drop(columns=["y", "ill"]), table.ill.map({"yes": "a case", "no": "healthy"})
    estimator = BFSRClassifier(settings=QUICK).fit(rows, y)
    assert "[ward=west]" in estimator.formula_
    assert estimator.score(rows, y) > 0.65
    assert estimator.predict_proba(rows)[:, 0].mean() == pytest.approx(
        (y == "a case").mean(), abs=0.01
    )


def test_sites_reach_the_estimator_through_pipelines_and_model_selection():
    pipeline = make_pipeline(StandardScaler(), BFSRRegressor(settings=TINY))
    pipeline.fit(X, Y, bfsrregressor__sites=SITES)
    assert len(pipeline[-1].model_.summary()["sites"]) == 3
    estimator = BFSRRegressor(formula=LINE, settings=TINY)
    scores = cross_val_score(
        estimator, X, Y, groups=SITES, cv=LeaveOneGroupOut(), params={"sites": SITES}
    )
    own = estimator.fit(X, Y, sites=SITES).model_.summary()["validation"]["leave_site_out"]
    assert list(scores) == pytest.approx([site["r2"] for site in own["sites"].values()])
    with sklearn.config_context(enable_metadata_routing=True):
        estimator.set_score_request(sites=True)
        search = GridSearchCV(
            estimator.set_fit_request(sites=True), {"formula": ["c0*a", LINE]}, cv=2
        )
        best = search.fit(X, Y, sites=SITES).best_estimator_
    assert (best.formula, len(best.model_.summary()["sites"])) == (LINE, 3)


def test_partial_fit_reaches_the_pooled_fit_and_counts_no_row_twice():
    estimator = BFSRRegressor(formula=LINE, settings=QUICK)
    estimator.partial_fit(X[:100], Y[:100]).partial_fit(X[100:], Y[100:], sites="later")
    pooled = values(fit(TABLE, formula=LINE))
    assert values(estimator.model_) == pytest.approx(pooled, rel=1e-6)
    with pytest.warns(UserWarning, match="holds these rows already"):
        estimator.partial_fit(X[100:], Y[100:])
    more = pd.concat([TABLE[100:], linear_table(50, seed=1)])
    with pytest.raises(BFSRError, match="Give new rows only"):
        estimator.partial_fit(more[["a", "b"]], more.y)
    assert values(estimator.model_) == pytest.approx(pooled, rel=1e-6)


def test_site_intercepts_follow_the_rows_sites():
    y = Y + 10 * (SITES == "site01")
    estimator = BFSRRegressor(formula=LINE, settings=QUICK | {"model.site_intercepts": True})
    estimator.fit(X, y, sites=SITES)
    assert (
        np.std(estimator.predict(X, sites=SITES) - y) < 1.6 < 4 < np.std(estimator.predict(X) - y)
    )


def test_score_takes_the_sites_and_a_new_one_is_not_silent():
    labels = np.repeat([1, 2, 3], 80)
    estimator = BFSRRegressor(formula=LINE, settings=QUICK | {"model.site_intercepts": True})
    estimator.fit(X, y := Y + 10 * labels, sites=labels)
    assert estimator.score(X, y, sites=labels.astype(float)) > 0.95
    for sites in (4, None):
        with pytest.warns(UserWarning, match="average intercept"):
            assert estimator.score(X, y, sites=sites) < 0.5


def test_rare_level_is_predicted_as_it_was_fitted():
    table = clinic_table()
    table.loc[:1, "ward"] = "annex"
    estimator = BFSRRegressor(formula="c0 + c1*[ward=west]", settings=QUICK)
    with pytest.warns(UserWarning, match="2 rows have a level .* counts as east or north"):
        got = estimator.fit(table[["ward"]], table.y).predict(table[["ward"]])
    assert got[0] == pytest.approx(table.y[table.ward != "west"].mean())


def test_warnings_and_rows_without_a_prediction_are_not_silent():
    estimator = BFSRRegressor(formula="c0 + c1*log(a)", settings=QUICK)
    with pytest.warns(UserWarning, match="disagree on the term log"):
        estimator.fit(X, Y + 9 * X.a * (SITES == "site01"), sites=SITES)
    with pytest.warns(UserWarning, match="Row 1: no prediction: the formula is undefined"):
        assert np.isnan(estimator.predict(X[:2].assign(a=[1, -1]))).tolist() == [False, True]


def test_gaps_are_imputed_in_a_fit_and_filled_in_a_prediction():
    gappy = X.assign(b=X.b.mask(X.index % 5 == 0))
    with pytest.warns(UserWarning, match="were imputed"):
        estimator = BFSRRegressor(formula="c0 + c1*a + c2*b", settings=QUICK).fit(
            gappy[:60], Y[:60] + X.index[:60] % 7
        )
    with pytest.warns(UserWarning, match="filled in"):
        assert np.isfinite(estimator.predict(gappy)).all()


@pytest.mark.parametrize(
    ("rows", "sites", "cause"),
    [(X.mask(X > 60), None, "'b' of X has missing"), (X, SITES[:5], "one label for each")],
)
def test_mistake_is_named(rows, sites, cause):
    with pytest.raises(BFSRError, match=cause):
        BFSRRegressor(settings={"data.missing": "drop"}).fit(rows, Y, sites=sites)


@pytest.mark.parametrize("kind", [BFSRRegressor, BFSRClassifier, BFSRSurvival])
def test_weights_in_scikit_learns_place_are_never_taken_for_sites(kind):
    weights = np.arange(len(X)) % 3 + 1
    with pytest.raises(TypeError, match="positional"):
        kind().fit(X, Y, weights)
    for method in kind.fit, kind.partial_fit, kind.score:
        assert signature(method).parameters["sites"].kind is Parameter.KEYWORD_ONLY


def test_pickle_predicts_the_same_in_another_process():
    estimator = BFSRRegressor(formula="c0 + c1*log(a)", settings=QUICK).fit(X, Y)
    code = "import pickle, sys; e, X = pickle.load(sys.stdin.buffer); print(e.predict(X).sum())"
    done = subprocess.run(
        [sys.executable, "-c", code], input=pickle.dumps((estimator, X)), capture_output=True
    )
    assert float(done.stdout) == estimator.predict(X).sum()


def test_notebook_shows_typeset_maths_with_names_as_text():
    rows = X.rename(columns={"a": "<b>"})
    estimator = BFSRRegressor(formula="c0/`<b>`", settings=QUICK)
    assert "<math" not in estimator._repr_mimebundle_()["text/html"]
    shown = estimator.fit(rows, Y)._repr_mimebundle_()
    assert "<mrow><mtext>&lt;b&gt;</mtext></mrow></mfrac>" in shown["text/html"]
    assert estimator.model_.latex() in shown["text/latex"]


def test_sample_weight_is_data_weights_and_only_its_ratios_matter():
    table, formula = outcomes.simulate("weighted"), outcomes.CASES["weighted"].formula
    rows, wanted = table[["age", "sex"]], fit({"a": table}, {"data.weights": "w"}, formula=formula)
    estimator = BFSRRegressor(formula=formula, settings=QUICK)
    estimator.fit(rows, table.y, sample_weight=1000 * table.w)
    for field in ("value", "sd"):
        assert values(estimator.model_, field) == pytest.approx(values(wanted, field), rel=1e-6)
    new = outcomes.simulate("weighted", seed=1)
    estimator.partial_fit(new[["age", "sex"]], new.y, sample_weight=1000 * new.w)
    assert values(estimator.model_, "sd")["c1"] < 0.8 * values(wanted, "sd")["c1"]


def test_regressor_takes_any_numeric_family():
    table = outcomes.simulate("negative_binomial")
    estimator = BFSRRegressor(settings=TINY | {"model.likelihood": "negative_binomial"})
    assert estimator.fit(table[["age"]], table.y).predict_interval(table[["age"]]).min() == 0
    with pytest.raises(BFSRError, match="must be one of"):
        BFSRRegressor(settings={"model.likelihood": "bernoulli"}).fit(X, Y)


@pytest.mark.parametrize("as_text", [True, False])
def test_classifier_takes_ordered_classes(as_text):
    table, settings = outcomes.simulate("ordinal"), {"model.likelihood": "ordinal"}
    y = table.y if as_text else 10 * table.y.map(outcomes.GRADES.index)
    settings = {"data.order": outcomes.GRADES} if as_text else settings
    estimator = BFSRClassifier(formula=outcomes.LINE, settings=QUICK | settings)
    chances = estimator.fit(rows := table[["age", "sex"]], y).predict_proba(rows)
    shares = y.value_counts(normalize=True)[estimator.classes_]
    np.testing.assert_allclose(chances.mean(axis=0), shares, atol=0.01)
    assert set(estimator.predict(rows)) <= set(y)


def test_survival_estimator_takes_the_event_and_then_the_time():
    table = outcomes.simulate("survival")
    rows, y = (
        table[["age", "sex"]],
        np.rec.fromarrays([table.died == 1, table.y], names="dead,days"),
    )
    estimator = BFSRSurvival(formula=outcomes.LINE, settings=QUICK).fit(rows, y)
    wanted = fit({"all": table}, {"data.event": "died"}, formula=outcomes.LINE)
    np.testing.assert_allclose(estimator.predict(rows, at=2), wanted.predict(rows, at=2).prediction)
    figures = wanted.summary()["validation"]["in_sample"]["overall"]
    assert estimator.score(rows, y) == pytest.approx(figures["concordance"])
    assert cross_val_score(estimator, rows, y, cv=2).min() > 0.58
    with pytest.raises(BFSRError, match="structured array"):
        estimator.fit(rows, table.y)


def test_regressor_with_an_exposure_takes_counts_of_0_and_1_for_a_rate():
    rows, counts = pd.DataFrame({"a": np.arange(40) % 2, "years": 2.0}), np.arange(40) % 5 == 0
    settings = {"data.exposure": "years", "posterior.sampler": "laplace"}
    estimator = BFSRRegressor(formula="exp(c0 + c1*a)", settings=settings).fit(rows, 1 * counts)
    assert estimator.predict(rows[:2].assign(years=10.0)) == pytest.approx([1, 1], rel=0.01)


@pytest.mark.parametrize(("yes", "no"), [("died", "survived"), ("ja", "nee"), ("b", "a")])
def test_classifiers_formula_is_for_the_class_that_means_yes(yes, no):
    is_yes = X.a + np.random.default_rng(0).logistic(size=len(X)) > 5
    labels = np.where(is_yes, yes, no)
    estimator = BFSRClassifier(formula="c0 + c1*a", settings=QUICK).fit(X, labels)
    assert estimator.model_.summary()["parameters"]["c1"]["value"] > 0
    assert estimator.score(X, labels) > 0.7
