"""What tells sites apart works under secure sums, and gives what it does without them."""

import numpy as np
import pytest
import statsmodels.api as sm
from sklearn.metrics import r2_score

import bfsr_flower
from bfsr_flower.api import run_study
from bfsr_flower.errors import BFSRError
from bfsr_flower.protocol import answers as a
from bfsr_flower.protocol.packing import unpack
from bfsr_flower.results.model import result_files
from bfsr_flower.site.policy import Policy
from bfsr_flower.study.unseen.external import Validating
from bfsr_flower.study.update.stage import Updating
from tests.cases import linear_table, split, values
from tests.flower.wiretap import run_tapped
from tests.secure.studies import SECURE, both, leaves, numbers_in, run, sites_of, study, tables_of

LINE = "c0 + c1*a + c2*b"
INTERCEPTS, NOISE = {"model.site_intercepts": True}, {"model.site_noise": True}
WITHHOLDS = {"site01": Policy(withhold_own_figures=True)}


def unlike_sites(seed=0, yes_no=False):
    """Each has a level, a noise and a typical `a` of its own."""
    rng, sites = np.random.default_rng(seed), {}
    for i, (name, rows) in enumerate(split(linear_table(360, seed), 155, 118).items()):
        y = rows.y + 3 * i + rng.normal(0, 2 * i, len(rows))
        y = 1 * (y / 3 + 1 > rng.logistic(size=len(y))) if yes_no else y
        sites[name] = rows.assign(a=rows.a + i, y=y)
    return sites


def assert_same(plain, secure, *keys):
    ours, theirs = secure.summary(), plain.summary()
    assert (theirs["secure_sums"], ours["secure_sums"]) == (False, True)
    assert ours["template"] == theirs["template"]
    assert ours["warning_codes"] == theirs["warning_codes"]
    for key in "parameters", "site_offsets", "site_noise", "validation", "agreement", *keys:
        wanted = [*numbers_in(theirs[key])]
        assert [*numbers_in(ours[key])] == pytest.approx(wanted, rel=1e-6, abs=1e-6), key


@pytest.mark.parametrize("formula", [LINE, None])
@pytest.mark.parametrize(
    ("settings", "yes_no"),
    [
        ({}, True),
        (INTERCEPTS, False),
        (INTERCEPTS, True),
        (NOISE, False),
        (INTERCEPTS | NOISE, False),
    ],
    ids=["yes/no", "intercepts", "intercepts, yes/no", "noise", "both"],
)
def test_a_fit_is_the_same(settings, yes_no, formula):
    plain, secure = both(unlike_sites(yes_no=yes_no), formula, settings)
    assert len(secure.summary()["validation"]["leave_site_out"]["sites"]) == 3
    assert_same(plain, secure)


def test_site_noise_with_weights_is_the_same():
    sites = {name: rows.assign(w=1 + rows.a / 7) for name, rows in unlike_sites().items()}
    assert_same(*both(sites, LINE, NOISE | {"data.weights": "w"}))


def test_the_closing_round_integrates_the_intercepts_out_alike():
    assert_same(*both(unlike_sites(yes_no=True), LINE, INTERCEPTS | {"posterior.sampler": "smc"}))


@pytest.mark.parametrize("settings", [{}, INTERCEPTS, NOISE], ids=["plain", "intercepts", "noise"])
def test_an_update_and_a_validation_are_the_same(settings):
    old, new = both(unlike_sites(), LINE, settings), unlike_sites(seed=1)
    new["site01"] = new["site01"].eval("y = y + 6").eval("b = b + 7")
    plain, secure = (bfsr_flower.update(model, new) for model in old)
    assert_same(plain, secure, "drift")
    alarms = {(own["kind"], own["site"]) for own in secure.summary()["drift"]["alarms"]}
    assert alarms >= {("level", "site01"), ("mean", "site01")}
    assert_same(*(bfsr_flower.validate(model, new) for model in old))


def test_a_site_that_is_left_out_is_judged_by_least_squares_on_the_others():
    sites = unlike_sites()
    scheme = run(sites, "c0 + c1*a", features=("a", "b")).summary()["validation"]["leave_site_out"]
    for name, own in sites.items():
        rest = np.vstack([rows[["a", "b", "y"]] for site, rows in sites.items() if site != name])
        for found, columns in (scheme, ["a"]), (scheme["baseline"], ["a", "b"]):
            fit = sm.OLS(rest[:, -1], sm.add_constant(rest[:, : len(columns)])).fit()
            wanted = r2_score(own.y, fit.predict(sm.add_constant(own[columns])))
            assert found["sites"][name]["r2"] == pytest.approx(wanted, rel=1e-5)


def test_confounding_by_site_is_found_unless_a_site_withholds_its_figures():
    sites = split(linear_table(), 80, 80).items()
    sites = {
        n: t.assign(a=t.a + 9 * i, y=t.y - 1.7 * t.a + 9 * i) for i, (n, t) in enumerate(sites)
    }
    plain, secure = (
        model.summary() for model in both(sites, LINE, {"model.site_intercepts": False})
    )
    assert "between_sites" in secure["warning_codes"]
    assert secure["warnings"] == plain["warnings"]
    assert "between_sites" not in run(sites, LINE, policies=WITHHOLDS).summary()["warning_codes"]


def heard(sites, formula, settings, policies=None):
    """All answers as the coordinator gets them."""
    answers = []

    def tap(name, data):
        answers.extend(leaves(unpack(data).answer))
        return data

    run_tapped(study(formula, SECURE | settings), sites_of(sites, policies), tap)
    return answers


def test_a_search_with_intercepts_and_noise_shows_no_sites_means_of_an_unused_input():
    sites = unlike_sites()
    sites = {name: rows.assign(c=np.sin(rows.index) + 3) for name, rows in sites.items()}
    answers = heard(sites, None, INTERCEPTS | NOISE)
    numbers = np.array([*numbers_in(answers)])

    def is_shown(column):
        return all(np.isclose(numbers, t[column].mean(), 1e-9, 0).any() for t in sites.values())

    assert is_shown("a")  # a column of the formula
    assert not is_shown("c")
    assert not any(isinstance(own, a.Measurements | a.Curvatures) for own in answers)


def test_nothing_of_one_site_leaves_if_any_withholds_its_figures():
    answers = heard(unlike_sites(yes_no=True), LINE, {}, WITHHOLDS)
    later = [own for own in answers if not isinstance(own, a.Columns | a.Description)]
    assert any(isinstance(own, a.Move) for own in later)
    assert not [*numbers_in(later)]
    old = run(unlike_sites(), LINE)
    new = {name: rows.eval("y = y + 5") for name, rows in unlike_sites(seed=1).items()}
    summary = run_tapped(Updating(old, {}), sites_of(new, WITHHOLDS)).summary()
    assert {own["site"] for own in summary["drift"]["alarms"]} == {None}
    assert not summary["patients"]["sites"]


@pytest.mark.parametrize("settings", [INTERCEPTS, NOISE])
def test_a_site_that_withholds_its_figures_has_no_intercept_or_noise_of_its_own(settings):
    with pytest.raises(BFSRError, match="withhold_own_figures"):
        run(unlike_sites(), LINE, settings, WITHHOLDS)


def test_the_table_of_patients_has_each_sites_rounded_column():
    sites = unlike_sites()
    table = run(sites, LINE).summary()["patients"]
    assert table["rounded"]
    for name, rows in sites.items():
        gaps = np.abs(table["sites"][name]["means"] - rows.mean()) / rows.std()
        assert 1e-6 < gaps.max() < 0.05


def under_policy(own, sites, **limits):
    return run_study(own, tables_of(sites), Policy(**limits))


@pytest.mark.parametrize("settings", [{}, INTERCEPTS], ids=["plain", "intercepts"])
def test_constants_are_confirmed_though_one_site_holds_no_rows_out(settings):
    sites, settings = split(linear_table(), 120, 100), settings | {"validation.fraction": 0.3}
    plain, secure = (
        under_policy(study(LINE, settings | own), sites, max_leverage=1)
        for own in ({"privacy.secure_sums": False}, {})
    )
    assert [own["rows_held_out"] for own in secure.summary()["batches"]] == [36, 30, 0]
    assert secure.summary()["confirmation"]
    assert_same(plain, secure, "confirmation")


def test_a_default_study_records_whether_it_had_masks_and_its_folds_follow():
    sites = unlike_sites()
    model = under_policy(study(LINE, {"validation.folds": 3}), sites)
    assert model.summary()["validation"]["cross_validated"]["together"] == [*sites]
    assert b"fitted on secure sums" in result_files(model)["report.html"]
    new = under_policy(Updating(model, {}), {"far": linear_table(seed=2)})
    assert not new.summary()["secure_sums"]
    assert b"fitted on secure sums" not in result_files(new)["report.html"]
    assert values(new) != values(model)


def test_a_site_that_is_too_small_for_its_policy_does_not_stop_a_validation():
    model = under_policy(study(LINE), unlike_sites())
    found = under_policy(Validating(model), split(linear_table(seed=2), 130, 105)).summary()
    scheme = found["validation"]["external"]
    assert ([*scheme["sites"]], [*scheme["withheld"]]) == (["site00", "site01"], ["site02"])
