"""Intervals, curves and summaries, against libraries or closed forms on the pooled rows."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.special import expit, logit
from sklearn.metrics import r2_score, roc_auc_score
from statsmodels.stats.meta_analysis import combine_effects
from statsmodels.stats.proportion import proportion_confint

from bfsr_flower.families import FAMILIES
from bfsr_flower.families.observations import Observations
from bfsr_flower.formulas.tree import input_
from bfsr_flower.protocol.questions import Predictor
from bfsr_flower.sampling.blocks import Point
from bfsr_flower.site.answers.performance import judge
from bfsr_flower.site.policy import Policy
from bfsr_flower.statistics.judging import bins
from bfsr_flower.statistics.judging.intervals import POSITIVE, Figure, between_sites
from bfsr_flower.statistics.judging.performance import concordance
from bfsr_flower.study.validation.figures import scheme

YES_NO, NORMAL = FAMILIES["bernoulli"]("logit"), FAMILIES["gaussian"]("identity")
# The first input is the formula's value, and the second the baseline's.
BOTH = Predictor(Point(input_(0)), np.empty((0, 0)), Point(input_(1)))
SIZES = (700, 400, 250, 150)
SITE = np.repeat(np.arange(len(SIZES)), SIZES)
ROWS = len(SITE)


def simulated(yes_no):
    rng = np.random.default_rng(0)
    truth = rng.normal(-1 + 0.5 * SITE, 1.2)
    x = truth + rng.normal(size=(2, ROWS)) * [[0.9], [0.3]] * (1 + SITE / 3)
    y = 1.0 * (rng.random(ROWS) < expit(truth)) if yes_no else truth + rng.normal(size=ROWS)
    return Observations(x, y[None], strata=y if yes_no else None)


def judged(family, rows, sites=SITE, policy=None, folds=1, predictor=BOTH, optimistic=False):
    fold = np.arange(len(rows)) % folds
    verdicts = {
        str(site): [
            judge(predictor, family, rows.take((sites == site) & (fold == k)), policy)
            for k in range(folds)
        ]
        for site in np.unique(sites)
    }
    return scheme(family, verdicts, "held-out", optimistic, "")


def mean_interval(values, groups=None):
    """By statsmodels, on the scale of the logarithm."""
    clusters = {} if groups is None else {"cov_type": "cluster", "cov_kwds": {"groups": groups}}
    found = sm.OLS(values, np.ones(len(values))).fit(use_t=True, **clusters)
    return values.mean() * np.exp(found.conf_int()[0] / values.mean() - 1)


def placements(scores, y):
    wins = np.sign(scores[y == 1, None] - scores[y == 0]) / 2 + 0.5
    return wins.mean(axis=1), wins.mean(axis=0)


def delong(*both):
    return np.sqrt(sum(own.var(ddof=1) / len(own) for own in both))


def logit_interval(value, error, rows):
    reach = stats.t.ppf([0.025, 0.975], rows - 1) * error / value / (1 - value)
    return expit(logit(value) + reach)


def net_benefit(risks, y, thresholds):
    return [np.mean((risks >= t) * (y - (1 - y) * t / (1 - t))) for t in thresholds]


def test_auc_and_its_difference_have_the_intervals_of_delong():
    rows = simulated(True)
    rows = replace(rows, x=rows.x.round(1))  # with ties
    found = judged(YES_NO, rows, 0 * SITE)
    ours, theirs = (placements(x, rows.y) for x in rows.x)
    auc, other = (roc_auc_score(rows.y, x) for x in rows.x)
    assert found.overall.auc == found.overall.auc_pooled == pytest.approx(auc)
    assert found.overall.intervals["auc"] == pytest.approx(logit_interval(auc, delong(*ours), ROWS))
    gap, error = found.baseline.difference["auc"], delong(*map(np.subtract, ours, theirs))
    wanted = stats.t.interval(0.95, ROWS - 1, auc - other, error)
    assert (gap.lower_95, gap.upper_95) == pytest.approx(wanted)
    assert (found.overall.events, found.baseline.better) == (rows.y.sum(), "baseline")


def test_error_of_the_concordance_of_censored_times_is_the_jackknifes():
    rng = np.random.default_rng(1)
    scores = rng.normal(size=150).round(1)
    times, events = rng.exponential(np.exp(-scores)).round(1), 1.0 * (rng.random(150) < 0.7)
    without = [
        concordance(*np.delete([scores, times, events], i, axis=1)).value for i in range(150)
    ]
    error = np.linalg.norm(concordance(scores, times, events).influences)
    assert error == pytest.approx(np.std(without) * 149**0.5, rel=0.02)


@pytest.mark.parametrize(("policy", "folds"), [(None, 1), (Policy(), 1), (Policy(), 5)])
def test_figures_from_bins_are_those_of_the_pooled_rows(policy, folds):
    rows = simulated(True)
    found = judged(YES_NO, rows, policy=policy, folds=folds)
    curve, y = found.decision_curve, rows.y
    # The baseline is in the formula's bins, so its curve is the rougher.
    curves = (curve.formula, 0.005 if policy is None else 0.01), (curve.baseline, 0.02)
    for x, own, (benefit, error) in zip(
        rows.x, (found.overall, found.baseline.overall), curves, strict=True
    ):
        auc, line = roc_auc_score(y, x), sm.Logit(y, sm.add_constant(x)).fit(disp=0)
        wanted = logit_interval(auc, delong(*placements(x, y)), ROWS)
        assert own.auc_pooled == pytest.approx(auc, abs=0.003)
        assert own.intervals["auc_pooled"] == pytest.approx(wanted, abs=0.003)
        assert own.intervals["calibration_slope"] == pytest.approx(line.conf_int()[1], abs=0.02)
        shift = sm.Logit(y, np.ones(ROWS), offset=x).fit(disp=0).conf_int()[0]
        assert own.intervals["calibration_intercept"] == pytest.approx(shift, abs=0.02)
        assert benefit[:50] == pytest.approx(
            net_benefit(expit(x), y, curve.thresholds[:50]), abs=error
        )
    assert abs(found.overall.auc - found.overall.auc_pooled) > 0.01
    assert curve.treat_all == pytest.approx(net_benefit(1, y, curve.thresholds), abs=1e-6)


def test_pooled_calibration_curve_is_that_of_the_pooled_deciles():
    rows = simulated(True)
    risks, curve = expit(rows.x[0]), judged(YES_NO, rows).calibration_curve
    groups = np.split(np.argsort(risks), np.cumsum([point.rows for point in curve])[:-1])
    assert [len(own) for own in groups] == pytest.approx([ROWS / 10] * 10, abs=20)
    assert sum(point.rows * point.observed for point in curve) == pytest.approx(rows.y.sum())
    for point, own in zip(curve, groups, strict=True):
        assert point.predicted == pytest.approx(risks[own].mean(), abs=0.01)
        assert point.observed == pytest.approx(rows.y[own].mean(), abs=0.04)
        wanted = proportion_confint(point.observed * point.rows, point.rows, method="wilson")
        assert (point.lower_95, point.upper_95) == pytest.approx(wanted, abs=0.01)


def test_decision_curve_of_survival_is_that_of_kaplan_and_meier():
    rng, family = np.random.default_rng(2), FAMILIES["survival"]("log_hazard", ends=(9.0,))
    x = rng.normal(-0.7, 0.9, ROWS)
    times, last = rng.exponential(np.exp(-x)), rng.uniform(0.3, 3, ROWS)
    outcomes = np.array([np.minimum(times, last), times < last])
    found = judged(family, Observations(np.array([x, x]), outcomes, strata=outcomes[1]))
    for t, benefit in [
        *zip(found.decision_curve.thresholds, found.decision_curve.formula, strict=True)
    ][:70:7]:
        treated = 1 - np.exp(-np.exp(x)) >= t
        curve = sm.SurvfuncRight(*outcomes[:, treated])
        risk = 1 - curve.surv_prob[curve.surv_times <= family.horizon][-1]
        wanted = treated.mean() * (risk - (1 - risk) * t / (1 - t))
        assert benefit == pytest.approx(wanted, abs=0.01)
    assert found.overall.events == outcomes[1].sum()


@pytest.mark.parametrize("visits", [False, True])
def test_intervals_of_mean_errors_are_those_of_statsmodels_over_patients(visits):
    rows, patients = simulated(True), None
    if visits:  # from one to five, all alike
        chosen = np.repeat(np.arange(ROWS), 1 + np.arange(ROWS) % 5)
        rows, patients = replace(rows.take(chosen), patients=1.0 * chosen), chosen
    found = judged(YES_NO, rows, SITE[patients] if visits else SITE)
    errors, losses = (expit(rows.x) - rows.y) ** 2, np.logaddexp(0, rows.x) - rows.y * rows.x
    for name, (ours, theirs) in ("brier", errors), ("log_loss", losses):
        assert found.overall.intervals[name] == pytest.approx(
            mean_interval(ours, patients),
            rel=1e-3 if name == "brier" else 1e-6,  # it is of log odds
        )
        gap, mean = found.baseline.difference[name], np.mean(ours - theirs)
        wanted = mean * (1 + np.log(mean_interval(ours - theirs, patients) / mean))
        assert (gap.lower_95, gap.upper_95) == pytest.approx(wanted)


@pytest.mark.parametrize("family", [YES_NO, NORMAL])
def test_repeating_each_patients_row_narrows_no_interval(family):
    rows, chosen = simulated(family is YES_NO), np.repeat(np.arange(ROWS), 4)
    once = judged(family, rows).overall.intervals
    often = judged(family, replace(rows.take(chosen), patients=1.0 * chosen), SITE[chosen])
    assert len(once) >= 4
    for name, ends in once.items():
        assert np.ptp(often.overall.intervals[name]) == pytest.approx(np.ptp(ends), rel=0.07)


def test_intervals_of_a_numeric_outcome_are_those_of_the_bootstrap():
    rows, rng = simulated(False), np.random.default_rng(3)
    found, chosen = judged(NORMAL, rows, folds=3), rng.integers(ROWS, size=(2000, ROWS))
    squares = ((rows.x - rows.y) ** 2)[:, chosen].mean(axis=-1)
    assert found.baseline.overall.r2 == pytest.approx(r2_score(rows.y, rows.x[1]))
    for name, draws in ("r2", 1 - squares / rows.y[chosen].var(axis=1)), ("rmse", squares**0.5):
        gap = found.baseline.difference[name]
        for ends, own in (
            (found.overall.intervals[name], draws[0]),
            ([gap.lower_95, gap.upper_95], draws[0] - draws[1]),
        ):
            assert ends == pytest.approx(np.quantile(own, [0.025, 0.975]), abs=0.3 * own.std())
    line = sm.OLS(rows.y, sm.add_constant(rows.x[0])).fit()
    assert found.overall.intervals["calibration_slope"] == pytest.approx(
        line.conf_int()[1], abs=0.005
    )


def test_summary_over_sites_is_the_random_effects_model_of_statsmodels():
    rows = simulated(False)
    found = judged(NORMAL, rows).between_sites["rmse"]
    squares = [((rows.x[0] - rows.y) ** 2)[site == SITE] for site in range(len(SIZES))]
    logs = np.array([np.log(own.mean()) / 2 for own in squares])
    errors = np.array([stats.sem(own) / own.mean() / 2 for own in squares])
    wanted = combine_effects(logs, errors**2, method_re="dl")
    mean, error = wanted.mean_effect_re, max(wanted.sd_eff_w_re, wanted.sd_eff_w_re_hksj)
    assert (np.log(found.mean), found.i2) == pytest.approx((mean, wanted.i2))
    ends = np.log([found.lower_95, found.upper_95])
    assert ends == pytest.approx(stats.t.interval(0.95, 3, mean, error))
    wide = np.sqrt(error**2 + wanted.tau2)
    assert np.log(found.new_site) == pytest.approx(stats.t.interval(0.95, 3, mean, wide))
    assert judged(NORMAL, rows, SITE // 2).between_sites["rmse"].new_site is None


def test_perfect_ranking_of_few_rows_leaves_doubt():
    x = np.linspace(-2, 2, 20)
    found = judged(YES_NO, Observations(np.array([x, x]), 1.0 * (x > 1)[None]), np.zeros(20))
    low, high = found.overall.intervals["auc"]
    assert found.overall.auc == high == 1
    assert low < 0.8


def test_rows_that_chose_the_formula_cannot_make_it_the_winner():
    rows = simulated(False)
    rows = replace(rows, x=rows.x[::-1])
    verdicts = [judged(NORMAL, rows, optimistic=own).baseline.better for own in (False, True)]
    assert verdicts == ["formula", None]


def test_bins_obey_the_policy_and_cut_the_rows_in_one_way_only():
    rows, policy = simulated(True), Policy(min_rows=15, min_category=4)
    own = judge(BOTH, YES_NO, rows, policy)
    refit = judge(Predictor(BOTH.baseline, BOTH.draws), YES_NO, rows, policy, BOTH.point)
    sizes, shares = own.bins[:, [bins.ROWS, bins.OBSERVED]].T
    classes = np.round([sizes * shares, sizes * (1 - shares)])
    assert len(sizes) > 20
    assert sizes.min() >= 15
    assert classes[classes > 0].min() >= 4
    assert set(np.cumsum(own.groups[:, 0])) <= set(np.cumsum(sizes))
    for other in own.baseline, refit:
        assert np.array_equal(other.bins[:, [bins.ROWS, bins.OBSERVED]].T, [sizes, shares])


def test_baseline_that_differs_from_the_formula_in_one_row_is_not_judged_under_a_policy():
    rows = simulated(False)
    rows.x[1] = rows.x[0] + (np.arange(ROWS) == 7)
    assert judge(BOTH, NORMAL, rows, None).baseline
    assert judge(BOTH, NORMAL, rows, Policy()).baseline is None


def test_parts_with_different_links_have_no_common_calibration():
    rows = simulated(False)
    rows = replace(rows, outcomes=np.exp(rows.outcomes).round())
    families = NORMAL, FAMILIES["poisson"]("log")
    parts = [judge(BOTH, own, rows.take(i == SITE), None) for i, own in enumerate(families)]
    found = scheme(NORMAL, {"only": parts}, "held-out", False, "").overall
    assert (found.rows, found.calibration_slope) == (sum(SIZES[:2]), None)
    assert found.intervals.keys() == {"r2", "rmse"}


def test_summary_over_many_small_sites_is_not_biased():
    rng = np.random.default_rng(4)
    squares = rng.normal(size=(1000, 20)) ** 2
    found = between_sites([Figure(own.mean(), stats.sem(own), 20, POSITIVE) for own in squares])
    assert found.sites == 20
    assert found.lower_95 < 1 < found.upper_95
