import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from sklearn.model_selection import LeaveOneGroupOut, LeaveOneOut, cross_val_predict

from bfsr_flower import BFSRError, update
from bfsr_flower.api import run_study
from bfsr_flower.site.policy import Policy
from bfsr_flower.study.fit import Fitting
from bfsr_flower.study.plan import Plan, make_config
from bfsr_flower.tables.reading import Table
from tests.cases import QUICK, fit, linear_table, split
from tests.families.outcomes import CASES, simulate

LINEAR = "c0 + c1*a + c2*b"


def crossed(model):
    return model.summary()["validation"]["cross_validated"]


def test_folds_of_sites_are_scikit_learns():
    table, settings = linear_table(), {"validation.folds": 5, "validation.by": "sites"}
    model = fit(split(table, 120, 80), settings, formula=LINEAR)
    groups = np.repeat([0, 1, 2], [120, 80, 40])
    rows = table[["a", "b"]], table.y
    predicted = cross_val_predict(LinearRegression(), *rows, groups=groups, cv=LeaveOneGroupOut())
    assert crossed(model)["overall"]["r2"] == pytest.approx(r2_score(table.y, predicted))


def test_as_many_folds_as_rows_leave_one_out():
    table = linear_table(12)
    model = fit({"only": table}, {"validation.folds": 12}, formula=LINEAR)
    predicted = cross_val_predict(LinearRegression(), table[["a", "b"]], table.y, cv=LeaveOneOut())
    assert crossed(model)["overall"]["r2"] == pytest.approx(r2_score(table.y, predicted))


def test_folds_repeat_the_search_in_the_same_messages_and_leave_the_model_alone():
    table = linear_table(300).assign(idle=np.random.default_rng(5).normal(size=300))
    plain, model = fit(table), fit(table, {"validation.folds": 3})
    summary = model.summary()
    assert summary["parameters"] == plain.summary()["parameters"]
    assert summary["round_trips"] < 1.5 * plain.summary()["round_trips"]  # the longest search's
    assert summary["stability"]["inputs"] == {"a": 1, "b": 1, "idle": 0}
    assert summary["stability"]["terms"] == {"a": 1, "b": 1}
    assert len(set(summary["stability"]["formulas"])) == 3
    assert crossed(model)["baseline"]["overall"]["rows"] == 300
    assert crossed(update(model, {"later": linear_table(50, 3).assign(idle=0.5)})) is None


def test_site_whose_folds_are_too_small_for_its_policy_only_trains():
    tables = {name: Table.of(rows, name) for name, rows in split(linear_table(), 210).items()}
    plan = Plan("y", make_config(QUICK | {"validation.folds": 5}), formula=LINEAR)
    model = run_study(Fitting(plan), tables, Policy())
    assert (crossed(model)["overall"]["rows"], [*crossed(model)["withheld"]]) == (210, ["site01"])
    assert "nothing_held_out" in model.summary()["warning_codes"]


def test_fold_that_cannot_be_fitted_does_not_cost_the_model():
    table = linear_table()
    sites = {"varied": table[:200], "flat": table[200:].assign(y=1.0)}
    model = fit(sites, {"validation.folds": 2, "validation.by": "sites"}, formula=LINEAR)
    assert "fold_failed" in model.summary()["warning_codes"]
    assert [*crossed(model)["sites"]] == ["flat"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"validation.folds": 1}, "at least 2"),
        ({"validation.by": "sites"}, "validation.folds too"),
        ({"validation.folds": 2, "validation.by": "sites"}, "two sites"),
    ],
)
def test_mistakes_are_named(settings, cause):
    with pytest.raises(BFSRError, match=cause):
        fit({"only": linear_table()}, settings)


def test_confirmation_is_the_regression_on_the_held_out_rows():
    table = linear_table(400)
    summary = fit(table, {"validation.fraction": 0.5}, formula=LINEAR).summary()
    whole = sm.OLS(table.y, sm.add_constant(table[["a", "b"]])).fit()
    confirmed, trained = (pd.DataFrame(summary[key]).T for key in ("confirmation", "parameters"))
    # The two halves' estimates average to the whole's, but for their unequal designs.
    average = (confirmed.value + trained.value[:3]) / 2
    assert (np.abs(average.to_numpy() - whole.params) < 0.2 * whole.bse).all()
    assert (confirmed.value != trained.value[:3]).all()
    widths = (confirmed.upper_95 - confirmed.lower_95).to_numpy()
    np.testing.assert_allclose(widths, 2 * 1.97 * 2**0.5 * whole.bse, rtol=0.15)


def test_too_few_held_out_rows_confirm_nothing():
    summary = fit(linear_table(30), {"validation.fraction": 0.1}, formula=LINEAR).summary()
    assert (summary["confirmation"], "not_confirmed" in summary["warning_codes"]) == (None, True)


def test_folds_give_risks_by_the_studys_own_horizon():
    case, table = CASES["survival"], simulate("survival", 900).sort_values("y", ignore_index=True)
    early = table.index % 4 < np.where(table.index < 450, 3, 1)  # so the sites' follow-up differs
    sites = {"early": table[early], "late": table[~early]}
    settings = case.settings | {"validation.folds": 2, "validation.by": "sites"}
    settings.pop("model.horizon", None)
    model = fit(sites, settings, formula=case.formula)
    fixed = fit(
        sites, settings | {"model.horizon": model.summary()["horizon"]}, formula=case.formula
    )
    assert crossed(model)["overall"]["brier"] == pytest.approx(crossed(fixed)["overall"]["brier"])
