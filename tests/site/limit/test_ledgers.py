import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.optimize import curve_fit

from bfsr_flower import BFSRError
from bfsr_flower.api import run_study
from bfsr_flower.flower.in_process import run_in_process
from bfsr_flower.formulas.parsing import columns_of
from bfsr_flower.formulas.tree import branch, constant, input_, number
from bfsr_flower.site.limit.journal import Charge, InFolder, Journal
from bfsr_flower.site.policy import Policy
from bfsr_flower.site.site import Site
from bfsr_flower.study.fit import Fitting
from bfsr_flower.study.plan import Plan, make_config
from bfsr_flower.tables.reading import Table
from tests.cases import QUICK, decay_table, linear_table, split, values
from tests.site.limit.solves import kidneys


def study(formula=None, features=None, **settings):
    return Fitting(Plan("y", make_config(QUICK | settings), features, formula=formula))


def under(policy, tables, **options):
    return run_study(study(**options), {n: Table.of(t, n) for n, t in tables.items()}, policy)


def at_home(home, table, policy=None, **options):
    """A node that starts afresh, and has only its folder."""
    site = Site("north", lambda: Table.of(table, "north"), policy or Policy(), home)
    return run_in_process(study(**options), [site])


def ledgers(home):
    return {path.name: path.read_bytes() for path in home.glob("*.jsonl")}


def test_repeated_study_asks_nothing_new_whatever_its_seed(tmp_path):
    table, held = kidneys(120, "numeric"), {"validation.fraction": 0.25}
    first = at_home(tmp_path, table, **held)
    before = ledgers(tmp_path)
    again = at_home(tmp_path, table, seed=5, **held)
    assert [*map(len, ledgers(tmp_path).values())] == [*map(len, before.values())] != []
    assert values(again) == pytest.approx(values(first), rel=0.01)


def test_other_settings_draw_on_what_the_first_study_left(tmp_path):
    table, other = kidneys(60, "numeric"), {"search.operators": "+,*,/,sin,exp"}
    at_home(tmp_path / "used", table)
    ((name, before),) = ledgers(tmp_path / "used").items()
    at_home(tmp_path / "used", table, **other)
    at_home(tmp_path / "new", table, **other)
    after, alone = ledgers(tmp_path / "used"), ledgers(tmp_path / "new")
    assert after.keys() == alone.keys() == {name}
    assert after[name].startswith(before)
    assert len(after[name]) > len(before)


def test_policy_bounds_the_number_of_unlike_searches(tmp_path):
    table, policy = linear_table(60), Policy(max_searches=2)
    for features in ("a",), ("b",), ("a",):
        at_home(tmp_path, table, policy, features=features)
    with pytest.raises(BFSRError, match="allows 2 searches"):
        at_home(tmp_path, table, policy)
    assert at_home(tmp_path, table, policy, formula="c0 + c1*a + c2*b")


def test_ledger_of_format_1_opens_and_a_damaged_one_is_refused(tmp_path):
    shutil.copy(Path(__file__).parents[1] / "fixtures/ledger-v1.jsonl", path := tmp_path / "own")
    term = branch("max", branch("mul", input_(1), constant(0.5)), number(2))
    stored = Charge((input_(0), term), 0.25, np.inf, 0.9, 2.0)
    Journal(InFolder(tmp_path), "own").record(later := stored._replace(blur=1.0))
    assert Journal(InFolder(tmp_path), "own").charges() == [stored, later]
    path.write_text(path.read_text()[:-9])
    with pytest.raises(BFSRError, match="ledger own is damaged"):
        Journal(InFolder(tmp_path), "own").charges()


def test_regression_is_exact_under_the_limit():
    table = linear_table(90)
    found = values(under(Policy(), split(table, 30, 30), formula="c0 + c1*a + c2*b"))
    wanted = sm.OLS(table.y, sm.add_constant(table[["a", "b"]])).fit().params
    assert [found[name] for name in ("c0", "c1", "c2")] == pytest.approx(list(wanted), rel=1e-8)


def test_regression_whose_terms_together_single_out_a_patient_is_refused():
    table = linear_table(60)
    table["c"] = table.b + (table.index == 7)
    with pytest.raises(BFSRError, match=r"single out a patient \(max_leverage\)"):
        under(Policy(), {"north": table}, formula="c0 + c1*b + c2*c")
    assert under(Policy(max_leverage=1), {"north": table}, formula="c0 + c1*b + c2*c")


@pytest.mark.parametrize("sizes", [(), (80, 80)])
@pytest.mark.parametrize("seed", [0, 1, 2])
@pytest.mark.quick_cases("^2-")
def test_given_curve_is_within_a_third_of_a_standard_error(sizes, seed):
    table = decay_table(seed=seed)
    model = under(Policy(), split(table, *sizes), formula="c0 + c1*exp(-c2*t)")
    wanted, covariance = curve_fit(lambda t, a, b, c: a + b * np.exp(-c * t), table.t, table.y)
    errors, names = np.sqrt(covariance.diagonal()), ("c0", "c1", "c2")
    assert np.abs([values(model)[name] for name in names] - wanted) / errors == pytest.approx(
        0, abs=1 / 3
    )
    assert [values(model, "sd")[name] for name in names] == pytest.approx(errors, rel=0.15)
    assert not model.summary()["warnings"]


def long_tail(rows, seed, spread):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(3, spread, rows)
    return pd.DataFrame({"x": x, "y": 0.02 * x**2 + rng.normal(0, 2, rows)})


@pytest.mark.parametrize("formula", ["c0 + c1*x**c2", None])
def test_blur_of_an_extreme_patient_is_not_taken_for_noise(formula):
    table = long_tail(60, 2, 1.0)
    wanted = sm.OLS(table.y, sm.add_constant(table.x**2)).fit().scale ** 0.5
    model = under(Policy(), {"north": table}, formula=formula)
    assert values(model)["sigma"] == pytest.approx(wanted, rel=0.05)


def test_fit_that_a_policy_holds_back_is_not_delivered():
    with pytest.raises(BFSRError, match="min_term_rows"):
        under(Policy(), {"north": long_tail(100, 3, 0.8)}, formula="c0 + c1*x**c2")


def test_small_folds_do_not_get_a_regression_refused():
    table, formula = linear_table(100), "c0 + c1*log(a) + c2*b + c3*a + c4*b**2"
    model = under(Policy(), {"north": table}, formula=formula, **{"validation.folds": 10})
    assert model.summary()["validation"]["cross_validated"]["overall"]["rmse"] < 1.9


@pytest.mark.slow
@pytest.mark.ci
def test_small_site_does_not_keep_a_large_study_from_its_law_or_its_folds():
    sites = {f"site{rows}": kidneys(rows, "numeric") for rows in (600, 300, 60)}
    model = under(Policy(), sites, **{"validation.folds": 3, "search.generations": 6})
    assert sorted(columns_of(model.formula)) == ["[sex=M]", "age", "creatinine"]
    assert model.summary()["validation"]["cross_validated"]["overall"]["rmse"] < 4.3


@pytest.mark.parametrize("method", ["paper", "mean_shift", "multi_objective"])
def test_papers_method_names_the_key_that_it_needs(method):
    with pytest.raises(BFSRError, match="max_leverage = 1"):
        under(Policy(), split(linear_table(), 120), method=method)


def test_outcome_of_a_rare_levels_patient_does_not_follow_from_the_other_levels():
    table = linear_table(60).assign(ward=["east"] * 30 + ["west"] * 29 + ["north"])
    sites = {"north": table, "south": table.assign(ward=["north", "east", "west"] * 20, y=-table.y)}
    described = []

    class Listening(Site):
        def answer(self, request, *args, **options):
            found = super().answer(request, *args, **options)
            described.extend([found] * hasattr(found, "covariances"))
            return found

    run_in_process(
        study(), [Listening(n, lambda t=t: Table.of(t, ""), Policy()) for n, t in sites.items()]
    )
    assert sorted(np.count_nonzero(own.covariances[2:5]) for own in described) == [0, 3]
