"""A run on secure sums gives what a run without them does."""

import json

import numpy as np
import pytest

import bfsr_flower
from bfsr_flower.errors import BFSRError
from bfsr_flower.results.model import result_files
from bfsr_flower.site.policy import Policy
from tests.cases import clinic_table, decay_table, linear_table, split, values
from tests.families.outcomes import CASES, simulate
from tests.secure.studies import SECURE, both, run, study, three

LINE, DECAY = "c0 + c1*a + c2*b", "c0 + c1*exp(c2*t)"
ON_TOTALS = sorted(CASES.keys() - {"site_noise"})  # which withholding sites can fit
WITHHOLDS = {"site01": Policy(withhold_own_figures=True)}
OPEN = {"site01": Policy()}


def assert_same_constants(plain, secure):
    assert values(secure) == pytest.approx(values(plain), rel=1e-8, abs=0)


def chosen(model):
    return json.loads(result_files(model)["model.json"])["formulas"][0]


@pytest.mark.parametrize("name", CASES)
def test_every_family_has_the_same_constants(name):
    assert_same_constants(*both(three(simulate(name, 300)), *CASES[name]))


@pytest.mark.parametrize(
    ("offset", "scale", "unit"), [(0, 1, 1), (0, 1e-20, 1), (0, 1e20, 1e-20), (1e9, 1, 1)]
)
def test_constants_and_evidence_hold_at_any_scale(offset, scale, unit):
    table = linear_table()
    table = table.assign(a=table.a * scale, y=offset + unit * table.y)
    plain, secure = both(three(table), LINE, {"posterior.sampler": "smc"})
    assert values(secure) == pytest.approx(values(plain), rel=1e-8, abs=0)
    assert chosen(secure)["log_evidence"] == pytest.approx(chosen(plain)["log_evidence"], abs=0.1)
    assert values(secure, "sd") == pytest.approx(values(plain, "sd"), rel=0.12, abs=0)


def test_a_nonlinear_posterior_needs_no_hand_off():
    plain, secure = both(three(decay_table(noise=1.0)), DECAY, {"posterior.sampler": "smc"})
    assert_same_constants(plain, secure)
    assert chosen(secure)["log_evidence"] == pytest.approx(chosen(plain)["log_evidence"], abs=0.1)
    for name, sd in values(plain, "sd").items():
        assert values(secure, "mean")[name] == pytest.approx(
            values(plain, "mean")[name], abs=sd / 6
        )


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e9, 1), (0, 1e-20)])
def test_a_search_finds_the_same_formula(offset, scale):
    table = linear_table().eval("y = y + 0.6*(a - 6)**2")  # which no other curve fits as well
    plain, secure = both(three(table.assign(a=table.a * scale, b=table.b + offset)))
    assert secure.summary()["template"] == plain.summary()["template"]
    assert values(secure) == pytest.approx(values(plain), rel=1e-8, abs=0)


@pytest.mark.parametrize("policy", [None, Policy()])
def test_imputed_values_are_the_same(policy):
    table = linear_table()
    table.loc[::7, "a"] = np.nan
    assert_same_constants(*both(three(table), LINE, {"data.missing": "impute"}, policy))


def test_one_seed_gives_one_result():
    first, second = (run(three(decay_table())).summary() | {"seconds": 0} for _ in range(2))
    assert first == second


def assert_same_figures(own, summed, rough=()):
    """Those that rest on the posterior's draws, or on bins, are `rough`."""
    for name, value in own.items():
        if isinstance(value, int | float):
            close = {"abs": 0.02} if name in rough else {"rel": 1e-7, "abs": 1e-9}
            assert summed[name] == pytest.approx(value, **close), name
            if ends := own["intervals"].get(name):
                close = {"abs": 0.1 * (ends[1] - ends[0])} if "calibration" in name else close
                assert summed["intervals"][name] == pytest.approx(ends, **close), name


@pytest.mark.parametrize("name", [*ON_TOTALS, "yes/no", "gaussian"])
@pytest.mark.quick_cases("survival|ordinal|yes/no|gaussian")
def test_figures_from_totals_are_those_from_each_sites_own(name):
    if name in CASES:
        table, (formula, settings) = simulate(name), CASES[name]
        table, options = table.assign(z=np.sin(np.arange(600.0))), {}
    else:
        table, formula, settings = clinic_table(900), "c0 + c1*age + c2*[sex=F]", {}
        options = {"target": "ill" if name == "yes/no" else "y"}
    settings = settings | {"validation.fraction": 0.3}
    options["features"] = ("age", "sex", "z" if name in CASES else "ward")
    own, summed = (
        run(three(table), formula, settings, policies, **options).summary()
        for policies in (OPEN, WITHHOLDS)
    )
    rough = ("auc_pooled", "calibration_intercept", "calibration_slope") * (name == "yes/no")
    for kind in ("in_sample", "held_out", "leave_site_out")[: 2 + (name == "gaussian")]:
        ours, theirs = summed["validation"][kind], own["validation"][kind]
        assert (ours["sites"], ours["withheld"]) == ({}, {})
        assert ours["together"] == [*theirs["sites"]] == ["site00", "site01", "site02"]
        assert_same_figures(theirs["overall"], ours["overall"], rough)
        assert_same_figures(theirs["baseline"]["overall"], ours["baseline"]["overall"], rough)
        for figure, gap in theirs["baseline"]["difference"].items():
            assert ours["baseline"]["difference"][figure] == pytest.approx(gap, rel=1e-6)
    assert own["agreement"]
    assert not summed["agreement"]
    if name == "survival":
        for ours, theirs in zip(*(s["survival"]["curves"] for s in (summed, own)), strict=True):
            assert ours["times"] == theirs["times"]
            assert ours["observed"] == pytest.approx(theirs["observed"])


def test_folds_are_judged_on_totals():
    plain, secure = both(three(linear_table()), LINE, {"validation.folds": 3})
    theirs, ours = (own.summary()["validation"]["cross_validated"] for own in (plain, secure))
    assert not ours["sites"]
    assert_same_figures(theirs["overall"], ours["overall"], ("coverage_50", "coverage_95"))
    assert b"secure sums over 3 sites" in result_files(secure)["report.html"]


@pytest.mark.parametrize(
    ("sizes", "withholds", "judges"),
    [((120, 100), False, 2), ((120, 100), True, 0), ((200, 20), False, 0)],
)
def test_a_fold_is_judged_unless_its_total_would_give_a_site_away(sizes, withholds, judges):
    frames = split(linear_table(), *sizes)  # a site of 20 rows is too small for three folds
    policies = dict.fromkeys(frames, Policy(withhold_own_figures=withholds))
    summary = run(frames, LINE, {"validation.folds": 3}, policies).summary()
    assert len(summary["validation"]["cross_validated"]["together"]) == judges
    assert ("fold_failed" in summary["warning_codes"]) == (sizes[1] == 20)


def test_an_update_inherits_secure_sums_and_needs_three_sites():
    new = three(linear_table(seed=1).eval("y = y + 3"))
    old = both(three(linear_table()), LINE)
    plain, secure = (bfsr_flower.update(model, new) for model in old)
    assert_same_constants(plain, secure)
    two = dict([*new.items()][:2])
    with pytest.raises(BFSRError, match="at least three sites"):
        bfsr_flower.update(old[1], two)
    assert bfsr_flower.update(old[1], two, settings={"privacy.secure_sums": False}).formula


def test_external_validation_runs_on_secure_sums_where_it_can():
    plain, secure = both(three(linear_table()), LINE)
    new, one = three(linear_table(seed=1)), {"far": linear_table(seed=2)}
    expected = bfsr_flower.validate(plain, new).summary()
    for model, settings in (secure, None), (plain, SECURE):
        found = bfsr_flower.validate(model, new, settings=settings).summary()
        assert found["patients"]["rounded"]
        assert found["patients"]["overall"] == expected["patients"]["overall"]
        overall = (own["validation"]["external"]["overall"] for own in (expected, found))
        assert_same_figures(*overall, ("coverage_50", "coverage_95"))
    assert bfsr_flower.validate(secure, one).summary()["validation"]["external"]["sites"]
    with pytest.raises(BFSRError, match="at least three sites"):
        bfsr_flower.validate(secure, one, settings=SECURE)
    with pytest.raises(BFSRError, match="cannot change seed"):
        bfsr_flower.validate(secure, one, settings={"seed": 1})


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"method": "paper"}, "each site's own fits"),
        ({"method": "mean_shift"}, "each site's own fits"),
        ({"method": "multi_objective"}, "each site's own fits"),
        ({"validation.folds": 3, "validation.by": "sites"}, "with and without a site"),
    ],
)
def test_what_needs_each_sites_answers_is_refused_before_any_is_asked(settings, reason):
    with pytest.raises(BFSRError, match=reason):
        study(None, SECURE | settings)


def test_a_formula_that_one_site_cannot_evaluate_is_undefined():
    frames = three(linear_table())
    frames["site02"] = frames["site02"].eval("a = a - 5")
    with pytest.raises(BFSRError, match="undefined on some rows of 'site02'"):
        run(frames, "c0 + c1*log(a)")


def test_a_small_sites_limit_on_constants_counts_all_rows_unless_it_says_otherwise():
    frames, formula = split(linear_table(), 150, 80), f"{LINE} + c3*a*b"
    with pytest.raises(BFSRError, match="policy of site 'site02' refuses"):
        run(frames, formula, policies={"site02": Policy(count_all_rows=False)})
    model = run(frames, formula, policies={"site02": Policy()})
    assert_same_constants(both(frames, formula)[0], model)
    assert "site02" not in model.summary()["agreement"]["c3"]["sites"]
