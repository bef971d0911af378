"""Intervals of a parameter that may run off, against quadrature over its likelihood."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from tests.cases import fit

RNG = np.random.default_rng(0)
COUNTS = {
    "less_than_poisson": RNG.binomial(10, 0.5, 500),
    "poisson": RNG.poisson(5, 500),
    "more_than_poisson": RNG.negative_binomial(2, 0.3, 500),
}


def limits(grid, log_joint):
    """Of the parameter along the first axis."""
    mass = special.softmax(log_joint).reshape(len(grid), -1).sum(axis=1)
    return np.interp([0.025, 0.975], np.cumsum(mass) - mass / 2, grid)


def published(y, family, formula, name):
    table = pd.DataFrame({"y": y, "a": np.arange(len(y)) % 7})
    own = fit(table, {"model.likelihood": family}, formula=formula).summary()["parameters"][name]
    assert own["lower_95"] < own["value"] < own["upper_95"]
    return np.array([own["lower_95"], own["upper_95"]])


@pytest.mark.parametrize("name", COUNTS)
def test_alpha_is_bounded_as_closely_as_the_counts_bound_it(name):
    y, logs = COUNTS[name], np.linspace(-22, 1, 1200)
    size = np.exp(-logs)[:, None]
    prior = stats.norm(np.log(max(y.var() - y.mean(), 0.1 * y.mean()) / y.mean() ** 2), 4)
    heights = stats.nbinom.logpmf(y, size, size / (size + y.mean())).sum(axis=1)
    wanted = np.exp(limits(logs, heights + prior.logpdf(logs)))
    got = published(y, "negative_binomial", "exp(c0 + c1*a)", "alpha")
    np.testing.assert_allclose(got, wanted, atol=0.1 * np.ptp(wanted))


@pytest.mark.parametrize("df", [3, 1000])
def test_degrees_of_freedom_are_bounded_from_below(df):
    y, logs = np.random.default_rng(1).standard_t(df, 400), np.linspace(-1, 9, 100)
    scales = np.exp(np.linspace(-0.5, 0.3, 25))[:, None]
    heights = stats.t.logpdf(y, 1 + np.exp(logs)[:, None, None], np.median(y), scales).sum(axis=2)
    wanted = 1 + np.exp(limits(logs, heights + stats.norm.logpdf(logs, np.log(6), 1.5)[:, None]))
    np.testing.assert_allclose(published(y, "student_t", "c0 + c1*a", "df"), wanted, rtol=0.15)
