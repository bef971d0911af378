"""What the reference gives a default study: shrinking, few questions, and a rival."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV

import bfsr_flower
from bfsr_flower import load_model, update, validate
from bfsr_flower.formulas.evaluation import evaluate
from bfsr_flower.formulas.parsing import columns_of, parse
from bfsr_flower.search.reference import guide
from bfsr_flower.site import site
from tests.cases import split

QUICK = {"posterior.sampler": "laplace", "posterior.draws": 200}
NORMAL = {"model.likelihood": "gaussian"}
WEAK = np.resize([0.3, -0.25, 0.2, -0.15, 0.1, 0.0], 18)


def fit(table, settings=None, **options):
    sites = table if isinstance(table, dict) else split(table, *[len(table) // 3] * 2)
    return bfsr_flower.fit(sites, "y", settings=QUICK | (settings or {}), **options)


def weak_effects(rows, seed, is_yes_or_no=True):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.normal(size=(rows, len(WEAK)))).add_prefix("x")
    if is_yes_or_no:
        return x.assign(y=1 * (rng.random(rows) < expit(x @ WEAK - 1)))
    return x.assign(y=x @ WEAK + rng.normal(0, 1.5, rows))


def bent(rows, seed):
    """With a threshold and a ratio of two inputs that go together."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"age": rng.uniform(40, 90, rows), "b": rng.lognormal(0, 0.8, rows)})
    table["a b"] = table.b * rng.lognormal(0, 0.25, rows)
    mean = 0.15 * np.maximum(table.age - 70, 0) + 3 * np.log(table["a b"] / table.b)
    return table.assign(y=mean + rng.normal(size=rows))


@pytest.fixture
def asked(monkeypatch):
    """The distinct terms that the sites are asked about."""
    terms, original = set(), site.measure

    def watched(question, *others):
        terms.update(term for part in question.parts for term in part.terms)
        return original(question, *others)

    monkeypatch.setattr(site, "measure", watched)
    return terms


@pytest.mark.slow
@pytest.mark.ci
def test_small_study_of_weak_effects_is_as_good_as_tuned_ridge_from_few_questions(asked):
    new, gains = weak_effects(5000, 99), []
    for seed in range(4):
        asked.clear()
        model, x = fit(table := weak_effects(400, seed)), [*table][:-1]
        peer = GridSearchCV(
            LogisticRegression(), {"C": np.logspace(-3, 0, 7)}, scoring="neg_log_loss"
        )
        theirs = peer.fit(table[x], table.y).decision_function(new[x])
        ours = model.predict(new).prediction
        gains.append(roc_auc_score(new.y, ours) - roc_auc_score(new.y, theirs))
        assert len(asked) < 200
        assert model.summary()["round_trips"] <= 45
    assert np.mean(gains) > -0.008


def test_shrunk_weights_are_a_ridge_regressions_and_a_required_one_is_not_shrunk():
    table = weak_effects(200, 0, is_yes_or_no=False)
    model = fit(table, NORMAL | {"search.required": "x5"})
    names, parameters = columns_of(model.formula), model.summary()["parameters"]
    weights = np.array([parameters[f"c{i}"]["value"] for i in range(1, len(names) + 1)])
    x, y = (table[names] - table[names].mean()).to_numpy(), table.y - table.y.mean()
    penalties = dict(
        zip(names, x.T @ (y - x @ weights) / weights / (x**2).sum(axis=0), strict=True)
    )
    assert penalties.pop("x5") == pytest.approx(0, abs=0.02)
    assert 0.1 < min(penalties.values()) == pytest.approx(max(penalties.values()), rel=0.03)
    scales = np.linalg.norm(x, axis=0) * np.where(np.array(names) == "x5", 1e-6, 1)
    wanted = Ridge(min(penalties.values())).fit(x / scales, y).coef_ / scales
    np.testing.assert_allclose(weights, wanted, rtol=0.02)


@pytest.mark.parametrize("runs", [4, pytest.param(60, marks=[pytest.mark.slow, pytest.mark.ci])])
def test_pure_noise_seldom_reports_an_effect(runs):
    found = 0
    for seed in range(runs):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame(1 * (rng.random((500, 20)) < rng.uniform(0.05, 0.5, 20)))
        table = table.add_prefix("x").assign(age=rng.normal(60, 9, 500))
        effects = fit(table.assign(y=1 * (rng.random(500) < 0.2))).summary()["effects"] or []
        found += any(not own["lower_95"] <= 1 <= own["upper_95"] for own in effects)
    assert found <= max(0.1 * runs, 1)


def test_made_up_rows_foretell_the_sites_sums(monkeypatch):
    guides, original = [], guide.surrogate

    def watched(*arguments):
        guides.append(original(*arguments))
        return guides[-1]

    monkeypatch.setattr(guide, "surrogate", watched)
    table = bent(1500, 0)
    fit(table, NORMAL | {"search.generations": 0})
    names = sorted(table.columns[:-1])
    for text, tolerance in [("age", 5e-3), ("age**3", 0.03), ("max(age - 72, 0)", 0.05)]:
        term = parse(text, names.index)
        foretold = guides[0].measure([term], [0]).moments.crossed
        wanted = 1500 * np.cov(evaluate(term, table[names].to_numpy().T), table.y, bias=True)
        np.testing.assert_allclose(foretold, wanted, rtol=tolerance)


@pytest.fixture(scope="module")
def model():
    return fit(bent(900, 0), NORMAL)


def test_threshold_is_written_from_its_knot_and_the_ratio_is_found(model):
    assert "max(age - " in model.formula
    new = bent(5000, 1)
    assert (model.predict(new).prediction - new.y).std() < 1.03


def test_result_does_not_depend_on_how_rows_are_split(model):
    assert fit({"all": bent(900, 0)}, NORMAL).formula == model.formula


def test_reference_is_the_baseline_and_is_stored_validated_and_updated(model, tmp_path):
    model.save(tmp_path)
    stored, new = load_model(tmp_path), {"west": bent(2000, 2)}
    before = stored.summary()["baseline"]
    assert any("age" in term for term in before["terms"])
    external = validate(stored, new).summary()["validation"]["external"]["baseline"]
    assert external["overall"]["rmse"] < 1.04  # a plain regression leaves 1.2
    after = update(stored, new).summary()["baseline"]
    assert (after["terms"].keys(), after["prior_sds"]) == (
        before["terms"].keys(),
        before["prior_sds"],
    )
    assert after["terms"] != before["terms"]


def test_the_baseline_predicts_rows_at_and_below_zero():
    model, new = fit(bent(600, 0), {"search.max_size": 3} | NORMAL), bent(200, 1)
    assert any("log" in term for term in model.summary()["baseline"]["terms"])
    unused = [name for name in ("b", "a b") if name not in model.formula.replace("abs", "")]
    new.loc[:1, unused] = [[0.0] * len(unused), [-1.0] * len(unused)]
    assert unused
    assert validate(model, {"new": new}).summary()["validation"]["external"]["baseline"]
    assert update(model, {"new": new}).summary()["baseline"]


def test_sites_get_their_own_noise_beside_their_own_intercepts():
    rng = np.random.default_rng(0)
    sites = {name: pd.DataFrame({"a": rng.normal(size=70)}) for name in "pqr"}
    for i, table in enumerate(sites.values()):
        table["y"] = table.a + i + rng.normal(0, 0.3 * 3**i, 70)
    model = fit(sites, {"model.site_noise": True, "model.site_intercepts": True})
    rise = model.predict(pd.DataFrame({"a": [0, 1]})).prediction.diff().iloc[1]
    assert rise == pytest.approx(1, abs=0.1)


def test_the_intervals_of_an_exact_law_hold_its_values():
    table = pd.DataFrame(np.random.default_rng(0).uniform(1, 50, (60, 2)), columns=["a", "b"])
    table["y"] = table.a * np.sqrt(table.b)
    predicted = fit(table).predict(table)
    assert table.y.between(predicted.lower_50, predicted.upper_50).all()
