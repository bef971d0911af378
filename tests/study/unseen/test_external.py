import numpy as np
import pytest
import statsmodels.api as sm
from sklearn.metrics import brier_score_loss, r2_score, roc_auc_score

from bfsr_flower import BFSRError, load_model, validate
from bfsr_flower.api import run_study
from bfsr_flower.site.policy import Policy
from bfsr_flower.study.unseen.external import Validating
from bfsr_flower.tables.reading import Table
from tests.cases import clinic_table, fit, linear_table, split
from tests.families.outcomes import CASES, simulate

FORMULA = "c0 + c1*age + c2*[sex=F] + c3*[ward=west]"
TRAINING, NEW = clinic_table(600).drop(columns="y"), clinic_table(500, seed=1).drop(columns="y")


@pytest.fixture(scope="module")
def model():
    return fit(TRAINING, target="ill")


def external(model, sites):
    return validate(model, sites).summary()["validation"]["external"]


def test_figures_and_recalibration_are_those_of_the_models_predictions(model, tmp_path):
    result = validate(model, split(NEW, 300))
    found = result.summary()["validation"]["external"]
    risks, y = model.predict(NEW).prediction, (NEW.ill == "yes").astype(float)
    assert not found["optimistic"]
    assert found["overall"]["brier"] == pytest.approx(brier_score_loss(y, risks))
    assert found["baseline"]["overall"]["rows"] == 500
    first, odds = found["sites"]["site00"], np.log(risks / (1 - risks))[:300]
    assert first["auc"] == pytest.approx(roc_auc_score(y[:300], odds))
    line = sm.Logit(y[:300], sm.add_constant(odds)).fit(disp=0).params
    ours = first["recalibration_intercept"], first["calibration_slope"]
    assert ours == pytest.approx(tuple(line), abs=1e-3)
    result.save(tmp_path)
    assert load_model(tmp_path).predict(NEW).equals(model.predict(NEW))


def test_only_the_formulas_columns_and_some_of_its_levels_are_needed(model):
    assert "smoker" not in model.formula
    rows = NEW[NEW.ward != "west"]
    whole = external(model, {"new": rows})["overall"]
    for other in rows.drop(columns="smoker"), rows.assign(smoker="sometimes"):
        found = external(model, {"new": other})
        assert (found["overall"]["auc"], found["baseline"]) == (whole["auc"], None)
    assert external(model, {"new": rows.assign(smoker=None)})["overall"]["rows"] == len(rows)
    with pytest.raises(BFSRError, match="'age'"):
        validate(model, {"new": rows.drop(columns="age")})


def test_training_rows_are_recognised_however_they_are_dealt(model):
    for sites in split(TRAINING, 300, 200), split(TRAINING[::-1], 77), {"all": TRAINING}:
        summary = validate(model, sites).summary()
        assert summary["validation"]["external"]["optimistic"]
        assert "training_rows" in summary["warning_codes"]


def test_other_units_and_other_spellings_are_named(model):
    with pytest.raises(BFSRError, match="unit_differs:age"):
        validate(model, {"new": NEW.eval("age = 12 * age")})
    with pytest.raises(BFSRError, match="level of 'sex'"):
        validate(model, {"new": NEW.assign(sex=NEW.sex.map({"F": "woman", "M": "man"}))})


def test_site_too_small_for_its_policy_is_left_out_and_named(model):
    tables = {name: Table.of(rows, name) for name, rows in split(NEW, 4).items()}
    found = run_study(Validating(model), tables, Policy()).summary()["validation"]["external"]
    assert "usable rows" in found["withheld"]["site00"]
    assert found["overall"]["rows"] == 496


def test_published_score_is_judged_without_optimism():
    table = linear_table()
    score = fit(table, formula="4 + 1.7*a - 0.37*b")
    for found in external(score, split(table, 120, 80)), score.summary()["validation"]["in_sample"]:
        assert not found["optimistic"]
        expected = r2_score(table.y, table.eval("4 + 1.7*a - 0.37*b"))
        assert found["overall"]["r2"] == pytest.approx(expected)


def test_known_site_gets_its_intercept_and_a_new_one_the_average():
    def shifted(seed, names):
        tables = (linear_table(150, seed + i).eval(f"y = y + {4 * i}") for i in range(4))
        return dict(zip(names, tables, strict=True))

    model = fit(shifted(0, "abcd"), {"model.site_intercepts": True}, formula="c0 + c1*a + c2*b")
    found = external(model, sites := shifted(9, "abcz"))["sites"]
    for name, rows in sites.items():
        predicted = model.predict(rows, site=name)
        assert found[name]["r2"] == pytest.approx(r2_score(rows.y, predicted.prediction), abs=1e-6)
        inside = rows.y.between(predicted.lower_95, predicted.upper_95).mean()
        assert found[name]["coverage_95"] == pytest.approx(inside, abs=0.02)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.quick_cases("survival|ordinal|poisson")
def test_every_family_is_validated_and_cross_validated(name, tmp_path):
    table, case = simulate(name, 900), CASES[name]
    model = fit(table[:600], case.settings | {"validation.folds": 2}, formula=case.formula)
    result = validate(model, split(table[600:], 150))
    kinds = result.summary()["validation"]
    trained, crossed, new = (
        kinds[k]["overall"] for k in ("in_sample", "cross_validated", "external")
    )
    assert (crossed["rows"], new["rows"]) == (600, 300)
    if trained["r2"] is None:
        for found in crossed, new:
            assert found["concordance"] == pytest.approx(trained["concordance"], abs=0.06)
    else:
        assert crossed["r2"] == pytest.approx(trained["r2"], abs=0.05)
        predicted = model.predict(table[600:]).prediction
        assert new["r2"] == pytest.approx(r2_score(table.y[600:], predicted), abs=1e-6)
    result.save(tmp_path)
