"""Splines and thresholds in the formulas that users write."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from bfsr_flower import BFSRError, update
from bfsr_flower.formulas.evaluation import evaluate
from bfsr_flower.formulas.parsing import columns_of, indicator, parse
from tests.cases import fit
from tests.results.test_exports import in_every_tool, postgres, run  # noqa: F401
from tests.results.test_report import enter
from tests.secure.studies import both, three

FORMULA = "c0 + spline(age, 4) + c1*[dose>=2.5]"


def curved_table(rows=500, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {"age": rng.normal(65, 12, rows).round(), "dose": rng.integers(0, 9, rows) / 2}
    )
    return table.assign(y=np.sin(table.age / 10) + (table.dose >= 2.5) + rng.normal(0, 0.5, rows))


def natural_spline(table, knots):
    """Straight beyond the outer knots, which patsy's `cr` is too."""
    spline = f"cr(age, knots={knots[1:-1]}, lower_bound={knots[0]}, upper_bound={knots[-1]})"
    return smf.ols(f"y ~ 0 + {spline} + I(1.0*(dose >= 2.5))", table).fit()


@pytest.mark.parametrize(
    ("spline", "knots"), [("spline(age, 4)", None), ("spline(age, 50, 64.5, 80)", [50, 64.5, 80])]
)
def test_a_spline_is_statsmodels_on_the_same_knots_with_masks_or_without(spline, knots):
    table = curved_table()
    knots = knots or table.age.quantile([0.05, 0.35, 0.65, 0.95]).round(1).tolist()
    wanted = natural_spline(table, knots)
    for model in both(three(table), f"c0 + {spline} + c1*[dose>=2.5]"):
        np.testing.assert_allclose(model.predict(table).prediction, wanted.fittedvalues, atol=1e-6)
        assert model.summary()["parameters"]["c1"]["p_value"] == pytest.approx(
            wanted.pvalues.iloc[-1], rel=1e-3
        )
        assert [own["input"] for own in model.summary()["effects"]].count("age") == 1


def test_a_search_holds_the_terms_as_they_were_written_and_an_update_keeps_the_knots():
    model = fit(curved_table(), {"search.terms": "spline(age, 50, 64.125, 80);[dose>=2.5]"})
    for own in model, update(model, {"new": curved_table(seed=1)}):
        assert "[dose>=2.5]" in own.formula
        assert "64.125" in own.formula
        assert own.formula.count("age") == 4


@pytest.mark.parametrize(
    ("sign", "wanted"),
    [(">=", [0, 1, 1]), (">", [0, 0, 1]), ("<=", [1, 1, 0]), ("<", [1, 0, 0]), ("≥", [0, 1, 1])],
)
def test_a_threshold_is_one_where_it_holds_and_missing_where_its_input_is(sign, wanted):
    tree = parse(f"[`body mass` {sign} -2]", lambda _: 0)
    np.testing.assert_array_equal(
        evaluate(tree, np.array([[-3, -2, -1, np.nan]])), [*wanted, np.nan]
    )


def test_levels_with_signs_stay_levels():
    for column, level in ("egfr", "<30"), ("stage", ">=3"), ("age>", "5"), ("age>75", "yes"):
        assert columns_of(f"c0*{indicator(column, level)}") == [indicator(column, level)]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("c0 + c1*spline(age, 4)", "constants of its own"),
        ("c0 + spline(age, 2)", "from 3 to 7 knots"),
        ("c0 + spline(age, 60, 50, 70)", "rising list"),
        ("c0 + c1*[age>=c2]", "needs a number"),
        ("c0 + spline(old, 4)", "too few distinct values"),
    ],
)
def test_mistakes_are_named(formula, message):
    with pytest.raises(BFSRError, match=message):
        fit(curved_table().eval("old = 1*(age > 70)"), formula=formula)


NEW = pd.DataFrame({"age": [30, 65, 70.5, 110, np.nan, 60], "dose": [0, 2.5, 2.4, 4, 3, np.nan]})


@in_every_tool
def test_every_export_agrees_with_predict(format_, run, tmp_path):  # noqa: F811
    model = fit(curved_table(), formula=f"{FORMULA} + c2*[age<65] + c3*[age>70] + c4*[dose<=1]")
    got = run(model.export(format_), NEW, tmp_path)
    np.testing.assert_allclose(got, model.predict(NEW).prediction, rtol=1e-10)


def test_the_calculator_agrees_with_predict(open_report):
    page = open_report(model := fit(curved_table(), formula=FORMULA))
    got = [enter(page, row)[0] for _, row in NEW.iterrows()]
    np.testing.assert_allclose(got, model.predict(NEW).prediction, rtol=1e-10)
