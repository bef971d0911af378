"""Published limits against exact ones, and from seed to seed."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special, stats

from bfsr_flower.sampling.matching import matched, quantiles, transported
from tests.cases import fit, values

ENDS = "lower_95", "upper_95"


def test_matching_gives_the_quantiles_and_keeps_a_thin_ridge():
    z = np.random.default_rng(0).normal(size=(1000, 2))
    draws, wanted = z @ [[1, 1], [0, 1e-6]], stats.norm.ppf((np.arange(1000) + 0.5) / 1000)
    moved = matched(draws, np.eye(2), np.array([wanted, wanted]))
    assert np.abs(np.sort(draws.T) - wanted).max() > 0.1
    np.testing.assert_allclose(np.sort(moved.T), [wanted] * 2, atol=1e-5)
    assert np.diff(moved).std() == pytest.approx(1e-6, rel=0.2)


@pytest.mark.parametrize("seed", range(3))
def test_transport_turns_a_normal_into_the_logarithm_of_a_gamma(seed):
    near, target, axis = stats.norm(np.log(12), 12**-0.5), stats.loggamma(12), np.eye(1)
    wide = stats.t(10, near.mean(), near.std())
    points = wide.rvs((4000, 1), random_state=seed)
    weights = (
        special.softmax((own.logpdf(points) - wide.logpdf(points))[:, 0]) for own in (near, target)
    )
    moved = transported(near.ppf((np.arange(1000)[:, None] + 0.5) / 1000), axis, points, *weights)
    wanted = target.ppf([0.025, 0.975])
    assert np.abs(near.ppf([0.025, 0.975]) - wanted).max() > 0.08 * np.ptp(wanted)
    np.testing.assert_allclose(
        quantiles(moved, axis, 20)[0, [0, -1]], wanted, atol=0.015 * np.ptp(wanted)
    )


def test_laplace_limits_of_many_weights_are_the_t_intervals():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 11))).add_prefix("v")
    formula = " + ".join(["c0", *(f"c{i}*v{i}" for i in range(1, 11))])
    model = fit(table, target="v0", formula=formula)
    wanted = sm.OLS(table.v0, sm.add_constant(table.iloc[:, 1:])).fit().conf_int().to_numpy()
    got = np.array([[values(model, end)[f"c{i}"] for end in ENDS] for i in range(11)])
    assert (np.abs(got - wanted) / np.diff(wanted)).max() < 0.015


@pytest.mark.sampler
def test_limits_of_an_odds_ratio_are_the_exact_ones_for_any_seed():
    """Under a flat prior, each arm's odds have a beta prime distribution."""
    rows = np.random.default_rng(0).permutation(600)
    table = pd.DataFrame({"drug": rows % 2, "y": 1 * (rows < np.where(rows % 2, 48, 100))})
    odds = (stats.betaprime(own, 300 - own).rvs(10**6, random_state=own) for own in (24, 50))
    wanted, limits = np.quantile(np.log(np.divide(*odds)), [0.025, 0.975]), []
    for seed in range(3):
        summary = fit(
            table, {"posterior.sampler": "smc"}, formula="c0 + c1*drug", seed=seed
        ).summary()
        limits += [[summary["parameters"]["c1"][end] for end in ENDS]]
        limits += [np.log([summary["effects"][0][end] for end in ENDS])]
    assert np.abs(limits - wanted).max() < 0.015 * np.ptp(wanted)
    assert np.ptp(limits, axis=0).max() < 0.01 * np.ptp(wanted)
