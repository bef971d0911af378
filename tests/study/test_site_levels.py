"""`model.site_intercepts=auto`, against fits with an indicator or a stratum for each site."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels.miscmodels.ordinal_model import OrderedModel

import bfsr_flower
from bfsr_flower.protocol.answers import Measurements
from bfsr_flower.protocol.packing import unpack
from bfsr_flower.site.policy import Policy
from tests.cases import fit, linear_table, split, values
from tests.flower.wiretap import run_tapped
from tests.secure.studies import both, leaves, sites_of, study
from tests.study.validation.test_confounding import LINE, OUTCOMES, hospitals

OFF = {"model.site_intercepts": False}
DOSE = "c0 + c1*dose"
WITHIN = "y ~ age + scanned + C(site)"
PEERS = {
    "gaussian": lambda t: smf.ols(WITHIN, t).fit(),
    "bernoulli": lambda t: smf.logit(WITHIN, t.astype({"y": int})).fit(disp=0),
    "poisson": lambda t: smf.poisson(WITHIN, t).fit(disp=0),
    "ordinal": lambda t: OrderedModel.from_formula(WITHIN, t, distr="logit").fit(
        method="bfgs", disp=0
    ),
    "survival": lambda t: smf.phreg("y ~ age + scanned", t, status=t.event, strata=t.site).fit(),
}


def by_site(table):
    return {f"s{site}": rows.drop(columns="site") for site, rows in table.groupby("site")}


def doses(effect=-1.0, level=12.0, noises=(3, 3, 3), seed=0):
    """Each site gives more than the one before, and has a higher level."""
    rng, site = np.random.default_rng(seed), np.arange(450) % 3
    more = rng.normal(0, 2, len(site))
    y = 40 + level * site + effect * more + rng.normal(0, np.take(noises, site))
    return pd.DataFrame({"site": site, "dose": 20 + 4 * site + more, "y": y})


def reason(model):
    """Why it has site intercepts; empty if it has none."""
    summary = model.summary()
    warnings = dict(zip(summary["warning_codes"], summary["warnings"], strict=True))
    assert ("intercepts_chosen" in warnings) == bool(summary["site_sd"])
    assert not (summary["site_sd"] and "between_sites" in warnings)
    return warnings.get("intercepts_chosen", "")


def slope(model):
    low, high = model.predict(pd.DataFrame({"dose": [20.0, 28.0]})).prediction
    return (high - low) / 8


@pytest.mark.parametrize("family", PEERS)
def test_a_confounded_effect_is_that_within_sites(family):
    table = hospitals(family, effect=-0.4)
    settings = {"model.likelihood": family, **OUTCOMES[family][2]}
    model = fit(by_site(table), settings, formula=OUTCOMES[family][1])
    assert "in level and in 'scanned'" in reason(model)
    peer = PEERS[family](table)
    place = peer.model.exog_names.index("scanned")
    wanted, error = np.asarray(peer.params)[place], np.asarray(peer.bse)[place]
    assert values(model)["c2"] == pytest.approx(wanted, abs=error / 2)
    assert values(model, "sd")["c2"] == pytest.approx(error, rel=0.15)


@pytest.mark.parametrize("formula", [DOSE, None])
@pytest.mark.parametrize(
    "table",
    [
        pytest.param(doses(), id="reversed"),
        pytest.param(doses(noises=(2, 6, 3)), id="unlike noise"),
        pytest.param(doses(effect=1, level=13), id="means on the line of a selection"),
        pytest.param(doses(level=0), id="equal outcomes"),
    ],
)
@pytest.mark.quick_cases("reversed|dose")
def test_a_dose_that_follows_the_site_gets_its_effect_within_sites(table, formula):
    model, peer = fit(by_site(table), formula=formula), smf.ols("y ~ dose + C(site)", table).fit()
    assert "'dose'" in reason(model)
    assert slope(model) == pytest.approx(peer.params.dose, abs=peer.bse.dose)


def test_a_search_takes_no_input_as_a_proxy_for_the_site():
    sites = by_site(hospitals().drop(columns=["event", "high"]))
    assert "scanned" in fit(sites, OFF).formula
    assert "age" in (formula := fit(sites).formula)
    assert "scanned" not in formula


def test_a_search_does_not_bend_round_sites_that_share_no_dose():
    table = doses(level=10)
    apart = table.assign(dose=table.dose + 16 * table.site)
    model = fit(by_site(apart), {"data.accept": "unit_differs:dose"})
    peer = smf.ols("y ~ dose + C(site)", table).fit()
    assert reason(model)
    assert slope(model) == pytest.approx(peer.params.dose, abs=peer.bse.dose)


def test_a_search_that_must_hold_a_trait_of_the_sites_keeps_one_intercept():
    model = fit(by_site(hospitals(rows=400).drop(columns="event")), {"search.required": "high"})
    assert "high" in model.formula
    assert "between_sites" in model.summary()["warning_codes"]


def test_a_trait_of_the_sites_gets_the_interval_of_a_mixed_model():
    rng, site = np.random.default_rng(0), np.arange(1200) % 24
    table = pd.DataFrame({"site": site, "beds": rng.normal(size=24)[site]})
    table["y"] = 0.5 * table.beds + rng.normal(0, 0.5, 24)[site] + rng.normal(size=len(site))
    model = fit(by_site(table), formula="c0 + c1*beds")
    peer = smf.mixedlm("y ~ beds", table, groups=table.site).fit()
    assert reason(model)
    assert values(model, "sd")["c1"] == pytest.approx(peer.bse.beds, rel=0.15)


def test_large_levels_do_not_shrink_a_hazard_ratio():
    table = hospitals("survival", gap=0, effect=1).assign(site=np.arange(1200) // 300)
    table["y"] *= 3.0**table.site
    model = fit(by_site(table), {"data.event": "event"}, formula=LINE)
    assert "so much in level" in reason(model)
    assert values(model)["c2"] == pytest.approx(PEERS["survival"](table).params[1], abs=0.05)


@pytest.mark.parametrize("formula", ["c0 + c1*a + c2*b", None])
@pytest.mark.quick_cases("c0")
def test_alike_sites_are_asked_nothing_more(formula):
    auto, off = (fit(linear_table(), own, formula=formula).summary() for own in ({}, OFF))
    for key in "formula", "parameters", "round_trips":
        assert auto[key] == off[key]


@pytest.mark.parametrize("formula", [DOSE, None])
def test_another_case_mix_costs_one_round_trip_and_changes_nothing(formula):
    sites = by_site(doses(effect=1, level=4))
    auto, off = (fit(sites, own, formula=formula).summary() for own in ({}, OFF))
    assert auto["parameters"] == off["parameters"]
    assert auto["round_trips"] == off["round_trips"] + 1


def test_a_law_that_sites_see_in_other_ranges_has_no_intercepts():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"t": np.sort(rng.uniform(1, 5, 600)), "h": rng.uniform(1, 5, 600)})
    assert not reason(fit(split(table.assign(y=np.sin(3 * table.t) + table.h), 200, 200)))


@pytest.mark.parametrize("sites", [2, 3, 6])
@pytest.mark.parametrize("blur", [0, 8], ids=["slices", "overlapping"])
@pytest.mark.quick_cases("slices-2|3")
def test_sites_that_were_filled_by_the_outcome_keep_the_pooled_fit(sites, blur):
    rng, table = np.random.default_rng(0), linear_table(600)
    table["y"] += rng.normal(0, 4, len(table))
    ranks = (table.y + rng.normal(0, 1, len(table)) * blur * 1.5).rank() - 1
    model = fit(by_site(table.assign(site=ranks * sites // 600)), formula="c0 + c1*a + c2*b")
    assert not reason(model)
    assert values(model)["c1"] == pytest.approx(smf.ols("y ~ a + b", table).fit().params.a)


def test_cases_from_one_site_and_controls_from_others_keep_the_pooled_fit():
    table = hospitals("bernoulli", gap=0, effect=1)
    table["site"] = np.where(table.y, 2, np.arange(len(table)) // 600)
    assert not reason(fit(by_site(table), formula=LINE))


@pytest.mark.parametrize("by", ["rows", "sites"])
@pytest.mark.quick_cases("sites")
def test_folds_repeat_the_decision(by):
    model = fit(by_site(doses()), {"validation.folds": 3, "validation.by": by})
    assert all(" - " in own for own in model.summary()["stability"]["formulas"])


def test_an_update_keeps_the_decision():
    first, second = doses(), doses(seed=1)
    model = bfsr_flower.update(fit(by_site(first), formula=DOSE), by_site(second))
    peer = smf.ols("y ~ dose + C(site)", pd.concat([first, second])).fit()
    assert slope(model) == pytest.approx(peer.params.dose, abs=peer.bse.dose / 2)
    pooled = fit(split(first.sample(frac=1, random_state=0), 150, 150), formula=DOSE)
    assert not bfsr_flower.update(pooled, by_site(second)).summary()["site_sd"]


@pytest.mark.parametrize("formula", [DOSE, None])
def test_the_decision_is_the_same_under_the_default_policy_and_secure_sums(formula):
    peer = smf.ols("y ~ dose + C(site)", table := doses()).fit()
    for model in both(by_site(table), formula, policy=Policy()):
        assert reason(model)
        assert slope(model) == pytest.approx(peer.params.dose, abs=peer.bse.dose)


@pytest.mark.parametrize("secure", [True, False])
def test_a_site_that_withholds_its_figures_gives_no_moments_about_its_means(secure):
    sites = sites_of(by_site(doses()), {"s1": Policy(withhold_own_figures=True)})
    answers = []

    def tap(name, data):
        answers.extend(leaves(unpack(data).answer) if name == "s1" else ())
        return data

    assert not reason(run_tapped(study(DOSE, {"privacy.secure_sums": secure}), sites, tap))
    if not secure:
        total, within, *_ = (own.parts[0] for own in answers if isinstance(own, Measurements))
        assert total.moments.crossed.all()
        assert not within.moments.crossed.any()


@pytest.mark.parametrize("setting", ["auto", False])
def test_a_papers_method_keeps_one_intercept(setting):
    settings = {"model.site_intercepts": setting}
    assert not reason(fit(by_site(doses()), settings, formula=DOSE, method="paper"))


def test_a_formula_without_an_intercept_is_fitted_as_it_is():
    assert not reason(fit(by_site(doses()), formula="c1*dose"))
