"""Intervals under sampling weights, against sandwiches from other likelihoods."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special, stats
from statsmodels.tools.numdiff import approx_fprime, approx_hess

from bfsr_flower import update
from bfsr_flower.families.gaussian import Gaussian
from bfsr_flower.families.observations import Observations
from bfsr_flower.fitting.local import expand
from bfsr_flower.formulas.evaluation import Evaluator
from bfsr_flower.formulas.parsing import parse
from bfsr_flower.sampling.blocks import Point
from bfsr_flower.site.policy import Policy
from tests.cases import fit, split, values
from tests.families.outcomes import CASES, GRADES, LINE, design, simulate
from tests.site.test_policy import under

WEIGHTS, FORMULA = {"data.weights": "w"}, f"c0 + {LINE}"


def surveyed(name, rows=900):
    """Women were oversampled, so they have small weights."""
    table, rng = simulate(name, rows), np.random.default_rng(1)
    return table.assign(w=np.where(table.sex == "F", 1, 6) * rng.lognormal(0, 0.6, rows))


def errors(model):
    return [values(model, "sd")[name] for name in ("c1", "c2")]


def hc3(table):
    return sm.WLS(table.y.to_numpy(), design(table), table.w).fit(cov_type="HC3").bse[1:]


def test_normal_noise_gives_hc3_also_under_secure_sums_and_the_policy():
    table = surveyed("gaussian", 150)
    np.testing.assert_allclose(errors(fit(table, WEIGHTS, formula=FORMULA)), hc3(table), rtol=0.02)
    table, settings = surveyed("gaussian"), WEIGHTS | {"privacy.secure_sums": True}
    model = under(Policy(), split(table, 300, 300), formula=FORMULA, **settings)
    np.testing.assert_allclose(errors(model), hc3(table), rtol=0.1)


def ordinal(table, line, own):
    cuts, level = np.array([-np.inf, 0, *own, np.inf]), table.y.map(GRADES.index).to_numpy()
    return np.log(special.expit(cuts[level + 1] - line) - special.expit(cuts[level] - line))


def weibull(table, line, own):
    cumulative = np.exp(line) * table.y ** own[0]
    return table.died * np.log(own[0] * cumulative) - cumulative


LIKELIHOODS = {  # each row's, and the true values of the intercept and of further parameters
    "poisson": (lambda t, line, own: stats.poisson.logpmf(t.y, np.exp(line)), [-0.5]),
    "gamma": (
        lambda t, line, own: stats.gamma.logpdf(t.y, own[0], scale=np.exp(line) / own[0]),
        [-0.5, 2.5],
    ),
    "student_t": (lambda t, line, own: stats.t.logpdf(t.y, own[1], line, own[0]), [-0.5, 0.3, 3]),
    "ordinal": (ordinal, [-0.2, 1.2, 2.7]),
    "survival": (weibull, [-3.4, 1.4]),
}


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_other_families_give_the_sandwich(name):
    table, (density, (level, *further)) = surveyed(name), LIKELIHOODS[name]
    x, at = design(table), np.array([level, 0.03, -0.6, *further])

    def rows(point):
        return (table.w * density(table, x @ point[:3], point[3:])).to_numpy()

    for _ in range(4):
        scores = approx_fprime(at, rows, centered=True)
        bread = np.linalg.inv(-approx_hess(at, lambda point: rows(point).sum()))
        at = at + bread @ scores.sum(axis=0)
    model = fit(table, CASES[name].settings | WEIGHTS, formula=CASES[name].formula)
    wanted = np.linalg.norm(scores @ bread, axis=0)[1:3]
    np.testing.assert_allclose(errors(model), wanted, rtol=0.1)
    assert abs(np.sqrt(bread[1, 1] * table.w.mean()) / wanted[0] - 1) > 0.15


def test_update_keeps_the_sandwich():
    table = surveyed("gaussian")
    first, new = fit(table[:300], WEIGHTS, formula=FORMULA), {"later": table[300:]}
    np.testing.assert_allclose(errors(update(first, new)), hc3(table), rtol=0.04)


def test_scores_under_a_policy_are_not_those_of_one_far_outcome():
    x, y = np.random.default_rng(0).normal(size=(2, 1, 40))
    rows, point = (
        Observations(x, y + 1000 * (np.arange(40) == 7)),
        Point(parse("c0 + c1*a", ["a"].index)),
    )
    point, family = point.at(np.zeros(2)), Gaussian("identity")

    def evenness(fewest):
        formula = Evaluator(point.formula, x)
        root = expand(point, formula, family, rows, fewest, inverse=np.eye(2) / 40**0.5).slopes
        return 1 / np.linalg.cond(root)

    assert evenness(1) < 0.02 < 0.3 < evenness(3)


def test_weights_and_visits_together_give_the_clustered_sandwich():
    table = simulate("visits", 1800)
    table["w"] = np.random.default_rng(1).lognormal(0, 0.7, 300)[table.patient]
    model = fit(table, WEIGHTS | {"data.group": "patient"}, formula=FORMULA)
    clustered = {"cov_type": "cluster", "cov_kwds": {"groups": pd.factorize(table.patient)[0]}}
    wanted = sm.WLS(table.y.to_numpy(), design(table), table.w).fit(**clustered).bse[1:]
    np.testing.assert_allclose(errors(model), wanted, rtol=0.07)
