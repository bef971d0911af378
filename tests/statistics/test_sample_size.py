"""Against the examples that come with R's pmsampsize, by Ensor, Martin and Riley."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.special import expit
from sklearn.metrics import log_loss

from bfsr_flower.statistics.judging import sample_size as riley
from bfsr_flower.statistics.judging.performance import concordance
from tests.cases import fit


def test_yes_no():
    assert [*riley.for_yes_no(30, 0.1845, 0.47).values()] == [1308, 709, 383]
    assert max(riley.for_yes_no(24, 0.288, 0.174).values()) == 662


@pytest.mark.parametrize(
    ("parameters", "r2", "rate", "wanted"),
    [
        (25, 0.051, 0.065, (4286, 866)),
        (25, 0.065, 0.065, (3335, 859)),
        (25, 0.051, 0.1, (4286, 731)),
    ],
)
def test_survival(parameters, r2, rate, wanted):
    found = riley.for_survival(parameters, r2, rate, 2.07, 2)
    assert found["shrinkage"] == wanted[0]
    assert found["optimism"] == pytest.approx(wanted[1], abs=1)  # it rounds the events up
    low = rate - 1.96 * np.sqrt(rate / (2.07 * found["overall_risk"]))
    assert np.exp(-2 * low) - np.exp(-2 * rate) == pytest.approx(0.05, abs=0.001)


@pytest.mark.parametrize(
    ("parameters", "r2", "wanted"),
    [(25, 0.2, [918, 401, 259]), (25, 0.3, [574, 351, 259]), (50, 0.2, [1924, 801, 284])],
)
def test_numbers(parameters, r2, wanted):
    *found, mean = riley.for_numbers(parameters, r2, 0.6 / 1.9).values()
    assert found == wanted
    margins = [
        stats.t.ppf(0.975, n - parameters - 1) * 0.6 * ((1 - r2) / n) ** 0.5
        for n in (mean, mean - 1)
    ]
    assert margins[0] <= 0.19 < margins[1]


def test_summary_counts_the_candidates_and_the_outcomes_share():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(800, 3)), columns=[*"abc"])
    table["ward"] = rng.choice(["east", "west", "north"], 800)
    table["y"] = 1 * (rng.random(800) < expit(table.a - 1))
    model = fit(table, {"search.generations": 0})
    size, share = model.summary()["sample_size"], table.y.mean()
    null = log_loss(table.y, np.full(800, share))
    assert (size["available"], size["parameters"]) == (800, 5)
    assert size["r2"] == pytest.approx(0.15 * (1 - np.exp(-2 * null)))
    assert size["needed"] == np.ceil(5 / (-0.1 * np.log(1 - size["r2"] / 0.9)))
    apparent = 1 - np.exp(2 * (log_loss(table.y, model.predict(table).prediction) - null))
    assert apparent - 0.02 < size["r2_found"] < apparent
    assert fit(table, formula="c0 + c1*a + c2*b").summary()["sample_size"]["parameters"] == 2


def test_concordance_gives_about_the_r2_of_a_likelihood_ratio():
    rng = np.random.default_rng(0)
    x, ends = rng.normal(size=1500), rng.exponential(size=1500)
    times = rng.exponential(np.exp(-0.7 * x))
    events, times = 1.0 * (times < ends), np.minimum(times, ends)
    cox = sm.PHReg(times, x[:, None], events)
    true = 1 - np.exp(-2 * (cox.fit().llf - cox.loglike(np.zeros(1))) / 1500)
    found = riley.r2_of_concordance(concordance(x, times, events).value, events.mean())
    assert found == pytest.approx(true, rel=0.15)
