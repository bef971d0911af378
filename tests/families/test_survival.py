import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from statsmodels.base.model import GenericLikelihoodModel
from typer.testing import CliRunner

from bfsr_flower import BFSRError, load_model
from bfsr_flower.cli import app
from bfsr_flower.families.observations import Observations
from bfsr_flower.families.survival import Survival
from bfsr_flower.site.policy import Policy
from bfsr_flower.statistics import follow_up
from bfsr_flower.statistics.judging.performance import concordance
from bfsr_flower.statistics.risk_sets import Observed
from tests.cases import fit, split, values
from tests.families.outcomes import LINE, design, risk, score, simulate
from tests.site.test_policy import under

EVENT, TABLE = {"data.event": "died"}, simulate("survival", 900)


def fitted(table=TABLE, **settings):
    return fit(table, EVENT | settings, formula=LINE)


def distance_from_cox(model, table):
    cox = sm.PHReg(table.y.to_numpy(), design(table)[:, 1:], table.died, ties="efron").fit()
    return np.abs(([values(model)["c1"], values(model)["c2"]] - cox.params) / cox.bse).max()


def test_risk_by_any_time_is_the_true_one_and_the_horizon_is_stated(tmp_path):
    table, new = simulate("survival", 6000), simulate("survival", 50, 1).drop(columns=["y", "died"])
    fitted(table).save(tmp_path)
    model = load_model(tmp_path)
    horizon = model.summary()["horizon"]
    assert horizon in (1.5, 2)  # the median follow-up is 1.9
    assert f"by y {horizon:g}" in model.export("text")
    pd.testing.assert_frame_equal(model.predict(new), model.predict(new, at=horizon))
    for time in (0.7, 3, 6):
        np.testing.assert_allclose(
            model.predict(new, at=time).prediction, risk(new, time), atol=0.03
        )
    for time in (0, -1, 100, np.nan):
        with pytest.raises(BFSRError, match="No risk can be given"):
            model.predict(new, at=time)


def test_effects_are_hazard_ratios_over_a_stated_contrast():
    summary = fitted().summary()
    age, sex = summary["effects"]
    assert age["measure"] == "hazard ratio"
    own, sign = summary["parameters"], 1 if sex["to"] == "F" else -1
    assert sex["value"] == pytest.approx(np.exp(sign * own["c2"]["value"]))
    for key in ("value", "lower_95", "upper_95"):
        assert age[key] == pytest.approx(np.exp((age["to"] - age["from"]) * own["c1"][key]))


def test_ties_times_of_zero_and_a_site_without_events():
    table = TABLE.assign(y=np.floor(4 * TABLE.y) / 4)
    table.loc[:39, "died"] = 0
    assert (table.y[table.died == 1] == 0).sum() > 10
    assert distance_from_cox(fitted(split(table, 40, 400)), table) < 0.25


UNEVEN, YEARLY = np.array([30, 91, 182, 365, 730, 1826]), np.round(365.25 * np.arange(1, 6))


def at_visits(schedule, rows=1500):
    """With the visits (rows, visits) in days. Half of all rows fail within two years."""
    table, rng = simulate("survival", rows), np.random.default_rng(1)
    visits = schedule(np.ones((rows, 1)), rng)
    times = 4000 * rng.exponential(size=rows) / np.exp(2 * score(table) - 1.5)
    missed = (visits < times[:, None]).sum(axis=1)
    own = np.column_stack([np.zeros(rows), visits, visits[:, -1]])
    since, seen = (own[np.arange(rows), missed + step] for step in (0, 1))
    return table.assign(y=seen, died=1 * (missed < visits.shape[1]), since=since)


def grouped_cox(table):
    """A row for each patient and visit, with the complementary log-log link."""
    visits = np.unique(table.y)
    patient, visit = np.nonzero(table.y.to_numpy()[:, None] >= visits)
    own = table.iloc[patient]
    x = np.column_stack([design(own)[:, 1:], np.eye(len(visits))[visit]])
    family = sm.families.Binomial(sm.families.links.CLogLog())
    return sm.GLM((own.died * (own.y == visits[visit])).to_numpy(), x, family).fit()


def assert_near(model, estimates, errors, near):
    got, sds = ([values(model, key)[name] for name in ("c1", "c2")] for key in ("value", "sd"))
    assert np.abs((got - estimates[:2]) / errors[:2]).max() < near
    np.testing.assert_allclose(sds, errors[:2], rtol=0.1)


@pytest.mark.parametrize("visits", [UNEVEN, YEARLY], ids=["uneven", "yearly"])
def test_events_seen_at_visits_give_the_grouped_model_and_its_risks(visits):
    table = at_visits(lambda each, rng: each * visits)
    model, wanted, curve = fitted(table), grouped_cox(table), sm.SurvfuncRight(table.y, table.died)
    assert_near(model, wanted.params, wanted.bse, 0.05)
    assert not model.summary()["warning_codes"]
    for time, survival in zip(curve.surv_times[::2], curve.surv_prob[::2], strict=True):
        risks = model.predict(table[:600], at=time).prediction
        assert risks.mean() == pytest.approx(1 - survival, abs=0.025)


def test_visits_count_under_secure_sums_and_the_policy():
    table = at_visits(lambda each, rng: each * UNEVEN)
    settings, wanted = EVENT | {"privacy.secure_sums": True}, grouped_cox(table)
    model = under(Policy(), split(table, 100, 500), formula=LINE, **settings)
    assert_near(model, wanted.params, wanted.bse, 0.25)


SCHEDULES = {
    "by_site": lambda each, rng: np.where(each.cumsum(axis=0) <= 750, UNEVEN, 304 * np.r_[1:7]),
    "a_few_off": lambda each, rng: np.round(
        YEARLY + (rng.random(each.shape) < 0.08) * rng.uniform(-90, 90, (len(each), 5))
    ),
    "in_windows": lambda each, rng: UNEVEN + rng.integers(-10, 11, (len(each), 6)),
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_any_schedule_gives_what_knowing_each_last_visit_gives(name):
    table = at_visits(SCHEDULES[name])
    x, since, seen, died = design(table), *table[["since", "y", "died"]].to_numpy().T

    class Exponential(GenericLikelihoodModel):
        def loglikeobs(self, weights):
            rates = np.exp(x @ weights)
            return np.log(np.exp(-rates * since) - died * np.exp(-rates * seen))

    wanted = Exponential(died, x).fit([-9.8, 0.06, -1.2], method="newton", disp=False)
    assert_near(fitted(table), wanted.params[1:], wanted.bse[1:], 0.7)


def test_slopes_of_events_between_visits_are_the_derivatives_of_the_deviance():
    rng, family = np.random.default_rng(0), Survival("log_hazard", 3, 1, 1, *[(1.0, 2.5, 9.0)] * 3)
    times, events = rng.choice([2.0, 3.0, 4.0], 50), rng.integers(0, 2, 50)
    since = times - events * rng.choice([0, 0.3, 2], 50)
    rows = Observations(np.empty((0, 50)), np.array([times, events]), rng.random(50), since=since)
    predictor, ancillary = rng.normal(-1, 1, 50), rng.normal(size=2)
    slopes = family.slopes(predictor, ancillary, rows)

    def height(step):
        return -family.deviances(predictor + step[0], ancillary + step[1:], rows) / 2

    wanted = [(height(step) - height(-step)) / 2e-6 for step in 1e-6 * np.eye(3)]
    np.testing.assert_allclose([slopes.score, *slopes.ancillary_scores], wanted, atol=1e-6)


def test_times_that_are_tied_by_chance_stay_exact():
    days = np.array([np.ceil(365 * TABLE.y), TABLE.died])
    assert len(np.unique(days[0])) < 0.9 * len(TABLE)
    assert follow_up.previous_visits(days) is None


def test_hazard_that_falls_steeply_from_the_start():
    table = TABLE.assign(y=TABLE.y**4)
    model, early = fitted(table), table.y[table.died == 1].quantile(0.05)
    assert distance_from_cox(model, table) < 0.25
    failed = (table.died * (table.y <= early)).mean()
    assert model.predict(table, at=early).prediction.mean() == pytest.approx(failed, rel=0.2)


def test_events_coded_1_and_2_or_as_words():
    wanted, coded = values(fitted()), TABLE.assign(died=TABLE.died + 1)
    with pytest.raises(BFSRError, match="may mean censored"):
        fitted(coded)
    assert values(fitted(coded, **{"model.positive_class": "2"})) == pytest.approx(wanted)
    words = TABLE.assign(died=np.where(TABLE.died, "Deceased", "Living"))
    assert values(fitted(words)) == pytest.approx(wanted)


@pytest.mark.parametrize(
    ("change", "settings", "cause"),
    [
        ({"y": TABLE.y - 0.5}, {}, "a time that is not negative"),
        ({"died": 0}, {}, "no event"),
        ({"died": np.arange(900) % 3}, {}, "Name the event of interest"),
        ({"died": TABLE.died + (np.arange(900) < 450)}, {}, "holds '0', '1', '2' over all sites"),
        ({}, {"model.likelihood": "gamma"}, "data.event does not go with"),
        ({}, {"model.likelihood": "survival", "data.event": None}, "needs data.event"),
        ({}, {"model.horizon": 50}, "follow-up ends before"),
        ({}, {"model.site_noise": True}, "model.site_noise does not go with data.event"),
        ({}, {"method": "paper"}, "cannot take the likelihood 'survival'"),
    ],
)
def test_mistakes_are_named(change, settings, cause):
    with pytest.raises(BFSRError, match=cause):
        fitted(TABLE.assign(**change), **settings)


def test_time_beside_an_event_column_stops_the_run():
    table = TABLE.rename(columns={"y": "days_followed"})
    with pytest.raises(BFSRError, match="If 'died' says whether it ended"):
        fit(table, target="days_followed", formula="c0 + c1*age")


def test_effect_that_fades_fails_the_check_of_proportional_hazards():
    early = np.random.default_rng(0).exponential(np.where(TABLE.sex == "F", 1, 20))
    table = TABLE.assign(y=np.where(early < 0.5, early, TABLE.y), died=TABLE.died | (early < 0.5))
    summary = fitted(table).summary()
    trends = summary["survival"]["proportional_hazards"]
    assert trends["c2"]["z"] < -4 < 0.01 < trends["c1"]["p"]
    assert "hazards_not_proportional" in summary["warning_codes"]


def test_figures_and_curves_agree_with_kaplan_and_meier():
    model = fitted({"all": TABLE}, **{"model.horizon": 3})
    summary, curve = model.summary(), sm.SurvfuncRight(TABLE.y, TABLE.died)

    def survival(time):
        return curve.surv_prob[np.searchsorted(curve.surv_times, time, "right") - 1]

    times, died = TABLE[["y", "died"]].to_numpy().T
    failed = Observed.of(times, died, None).inverse_at(times) * died * (times <= 3)
    assert failed.mean() == pytest.approx(1 - survival(3))
    truth, figures = risk(TABLE, 3), summary["validation"]["in_sample"]["overall"]
    assert figures["brier"] == pytest.approx(np.mean(truth * (1 - truth)), abs=0.015)
    curves = summary["survival"]["curves"]
    assert [own["rows"] for own in curves] == pytest.approx([300] * 3, abs=40)
    assert curves[0]["observed"][-1] > curves[1]["observed"][-1] > curves[2]["observed"][-1]
    for key in ("observed", "predicted"):
        together = sum(own["rows"] * np.array(own[key]) for own in curves) / 900
        np.testing.assert_allclose(together, survival(curves[0]["times"]), atol=0.015)


def test_concordance_counts_pairs_as_harrell_does():
    rng = np.random.default_rng(0)
    scores, times, events = (rng.integers(0, top, 150) * 1.0 for top in (9, 23, 2))
    later = (times > times[:, None]) | ((times == times[:, None]) & (events == 0))
    pairs = later & (events[:, None] == 1)
    right = (np.sign(scores[:, None] - scores)[pairs] + 1) / 2
    assert concordance(scores, times, events)[:2] == pytest.approx((right.mean(), pairs.sum()))


@pytest.mark.parametrize("seed", range(20))
def test_no_interval_is_left_with_too_few_times(seed):
    rng, ends = np.random.default_rng(seed), np.arange(1, 9)
    times = rng.exponential(3, rng.integers(5, 40))
    moved = follow_up.in_lots(times, ends.searchsorted(times), 5)
    assert np.unique(ends.searchsorted(moved), return_counts=True)[1].min() >= 5
    assert moved.sum() == pytest.approx(times.sum())


def test_policy_holds_for_events_and_leaves_the_hazard_ratios():
    sites = split(TABLE, 40, 60, 300)
    assert distance_from_cox(under(Policy(), sites, formula=LINE, **EVENT), TABLE) < 0.25
    sites["site00"] = sites["site00"].assign(died=1 * (np.arange(40) < 2))
    with pytest.raises(BFSRError, match="at least 3 rows in each class"):
        under(Policy(), sites, formula=LINE, **EVENT)


def test_commands_take_the_event_and_a_time(tmp_path):
    def run(*words):
        done = CliRunner().invoke(app, list(map(str, words)))
        assert done.exit_code == 0, done.output
        return done.output

    TABLE.to_csv(file := tmp_path / "a.csv", index=False)
    columns, out = ("--target", "y", "--event", "died"), tmp_path / "out"
    assert "a time, with the events in 'died'" in run("check", file, *columns)
    quick = "--formula", LINE, "--set", "posterior.sampler=laplace"
    assert "hazard ratio" in run("fit", file, *columns, *quick, "--out", out)
    assert "by y 4" in run("predict", out, file, "--at", 4, "--out", tmp_path / "p.csv")
    wanted = load_model(out).predict(TABLE, at=4).prediction
    np.testing.assert_allclose(pd.read_csv(tmp_path / "p.csv").prediction, wanted)
    assert json.loads((out / "summary.json").read_text())["likelihood"] == "survival"
