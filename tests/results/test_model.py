import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import sympy
from scipy import stats

from bfsr_flower import BFSRError, load_model, update, validate
from bfsr_flower.families.family import QUANTILES
from bfsr_flower.formulas.parsing import quote
from bfsr_flower.results.files import write_predictions
from bfsr_flower.statistics.mixtures import normal_mixtures
from tests.cases import clinic_table, decay_table, fit, linear_table, values
from tests.formulas.test_text import AWKWARD

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(scope="module")
def model():
    return fit(linear_table(), formula="c0 + c1*log(a) + c2*b")


def test_intervals_match_statsmodels_prediction_intervals(model):
    table = linear_table()
    design = sm.add_constant(np.column_stack([np.log(table.a), table.b]))
    expected, got = sm.OLS(table.y, design).fit().get_prediction(design), model.predict(table)
    np.testing.assert_allclose(got["prediction"], expected.predicted_mean, atol=1e-8)
    np.testing.assert_allclose(got["predictive_mean"], expected.predicted_mean, atol=0.01)
    for level in (50, 95):
        bounds = expected.conf_int(obs=True, alpha=1 - level / 100)
        np.testing.assert_allclose(got[[f"lower_{level}", f"upper_{level}"]], bounds, atol=0.04)


def test_quantiles_of_a_skewed_mixture_are_solved():
    rng = np.random.default_rng(0)
    rates, sigmas, x = (
        rng.normal(1, 0.5, 300),
        rng.uniform(0.5, 1, 300),
        np.array([[0, 1, 4, 12.0]]),
    )
    _, *found = normal_mixtures(np.exp(rates[:, None] * x), sigmas, list(QUANTILES.values()))
    for quantiles, level in zip(found, QUANTILES.values(), strict=True):
        mass = stats.norm.cdf(quantiles[:, None], np.exp(x.T * rates), sigmas).mean(axis=1)
        np.testing.assert_allclose(mass, level, atol=1e-4)


def test_prediction_is_the_printed_formula():
    table = decay_table()
    model = fit(table)
    printed = sympy.sympify(model.formula)
    predictions = model.predict(table)["prediction"]
    for expression in (printed, model.sympy()):
        np.testing.assert_allclose(sympy.lambdify("t", expression)(table.t), predictions, 1e-12)
    assert model.summary()["complexity"] == len(list(sympy.preorder_traversal(printed)))


def test_rows_without_a_prediction_say_why(model):
    rows = pd.DataFrame({" B": [50, 50, None, 500], "a": [2, -1, 2, 2]}, index=list("wxyz"))
    got = model.predict(rows)
    assert got.index.tolist() == list("wxyz")
    assert got.drop(columns="note").isna().sum(axis=1).tolist() == [0, 6, 6, 0]
    assert got["note"].tolist()[:3] == [
        "",
        "no prediction: the formula is undefined for this row",
        "no prediction: b is missing",
    ]
    assert got["note"]["z"].startswith("extrapolated: b is outside")


def test_no_rows_give_no_predictions(model):
    assert model.predict(linear_table().iloc[:0]).shape == (0, 7)


def test_absent_column_is_named(model):
    with pytest.raises(BFSRError, match="no column 'b'"):
        model.predict(pd.DataFrame({"a": [1]}))


def test_awkward_names_come_back_unchanged(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(1, 9, (200, len(AWKWARD))), columns=AWKWARD)
    table["y"] = table.sum(axis=1) + rng.normal(size=200)
    formula = " + ".join(f"c{i}/{quote(name)}" for i, name in enumerate(AWKWARD))
    fit(table, formula=formula).save(tmp_path)
    model = load_model(tmp_path)
    assert {symbol.name for symbol in model.sympy().free_symbols} == set(AWKWARD)
    expected = (list(values(model).values())[:-1] / table[AWKWARD]).sum(axis=1)
    np.testing.assert_allclose(model.predict(table)["prediction"], expected)


def test_saved_model_predicts_the_same_after_a_move(model, tmp_path):
    model.save(tmp_path / "first" / "model.json")
    (tmp_path / "first").rename(tmp_path / "second")
    loaded = load_model(tmp_path / "second")
    pd.testing.assert_frame_equal(loaded.predict(linear_table()), model.predict(linear_table()))
    assert (loaded.formula, loaded.latex()) == (model.formula, model.latex())


@pytest.mark.parametrize("name", ["model.json", "folder"])
def test_save_does_not_overwrite_unasked(model, tmp_path, name):
    model.save(tmp_path / name)
    with pytest.raises(BFSRError, match="force=True"):
        model.save(tmp_path / name)
    model.save(tmp_path / name, force=True)


@pytest.mark.sampler
def test_arviz_opens_the_posterior(model, tmp_path):
    import arviz

    model.save(tmp_path)
    posterior = arviz.from_netcdf(tmp_path / "posterior.nc").posterior
    assert {name: float(posterior[name].mean()) for name in values(model)} == pytest.approx(
        values(model, "mean")
    )


def test_format_version_1_without_its_optional_keys_predicts_as_it_did():
    """This sample has no validation, which the models in tests/releases all have."""
    expected = pd.read_csv(FIXTURES / "predictions-v1.csv", keep_default_na=False)
    got = load_model(FIXTURES / "model-v1.json").predict(expected[["t"]])
    pd.testing.assert_frame_equal(got, expected.drop(columns="t"), check_dtype=False, rtol=1e-4)


def test_format_version_1_updates_and_knows_its_batches():
    with pytest.raises(BFSRError, match="in update 1"):
        update(FIXTURES / "model-v1.json", {"again": decay_table(60, 1)})
    model = update(FIXTURES / "model-v1.json", {"new": decay_table(60, 2)})
    whole = pd.concat([decay_table(), decay_table(60, 1), decay_table(60, 2)])
    assert values(model) == pytest.approx(values(fit(whole, formula="c0 + c1*exp(c2*t)")), rel=5e-3)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda m: m.update(format_version=99), "format version 99"),
        (lambda m: m.pop("format_version"), "not a model"),
        (lambda m: m.pop("inputs"), "inputs: Field required"),
        (lambda m: m["formulas"][0]["draws"]["sigma"].pop(), "same number of draws"),
        (lambda m: m["formulas"][0].update(formula="__import__('os')"), "unknown function"),
        (lambda m: m["formulas"][0].update(template="c9*t"), "do not agree"),
        (lambda m: m["formulas"][0]["memory"]["summary"].pop(), "memory does not match"),
        (lambda m: m["formulas"][0].update(formula="2*t"), "do not agree"),
    ],
)
def test_damaged_model_is_refused_with_its_cause(tmp_path, damage, cause):
    content = json.loads((FIXTURES / "model-v1.json").read_text())
    damage(content)
    (tmp_path / "model.json").write_text(json.dumps(content))
    with pytest.raises(BFSRError, match=cause):
        load_model(tmp_path)


def test_predictions_do_not_replace_a_table_that_starts_with_a_blank_line(tmp_path):
    (path := tmp_path / "rows.csv").write_text("\na,b\n1,2\n")
    with pytest.raises(BFSRError, match="does not hold predictions"):
        write_predictions(path, pd.DataFrame({"prediction": [1.0]}), pd.DataFrame({"id": [1]}))
    assert path.read_text() == "\na,b\n1,2\n"


def test_level_too_rare_to_be_named_is_predicted_as_it_was_fitted(tmp_path):
    table = clinic_table()
    table.loc[:1, "ward"] = "annex"
    model = fit(table, formula="c0 + c1*[ward=west] + c2*[sex=F]")
    model.save(tmp_path / "model.json")
    rows = pd.DataFrame({"ward": ["annex", "east", "east"], "sex": ["F", "F", "Fem"]})
    for own in load_model(tmp_path / "model.json"), update(model, {"new": clinic_table(60, 1)}):
        found = own.predict(rows)
        assert found.iloc[0, :-1].tolist() == found.iloc[1, :-1].tolist()
        assert found.prediction.isna().tolist() == [False, False, True]
        assert found.note.tolist() == [
            "rare level: ward has a level that is not known, which counts as east or north",
            "",
            "no prediction: sex has a level that is not known",
        ]
    new = clinic_table(60, 2)
    new.loc[:5, "ward"] = "annex"
    judged = validate(model, {"new": new}).summary()
    assert "rare_level" in judged["warning_codes"]
    rmse = np.sqrt(np.mean((model.predict(new).prediction - new.y) ** 2))
    assert judged["validation"]["external"]["overall"]["rmse"] == pytest.approx(rmse)
    assert update(model, {"new": new}).summary()["batches"][-1]["rows"] == 60
