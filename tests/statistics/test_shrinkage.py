"""The averaged posterior, against exact sums over its prior and against least squares."""

import numpy as np
import pytest
from scipy.stats import norm

from bfsr_flower.statistics.ridge import Loss, Products
from bfsr_flower.statistics.shrinkage import UNSHRUNK, _priors, averaged

KNOWN_NOISE = Loss(0.0, 500, None)


def fitted(gram, pulls, kind=0):
    kinds, start = np.full(len(pulls), kind), np.abs(pulls) > 3
    return averaged(Products(gram, pulls, 600.0), KNOWN_NOISE, kinds, start, 1.0)


@pytest.mark.parametrize("weights", [np.zeros(30), np.r_[9, -5, np.zeros(28)], np.full(30, 1.5)])
def test_unrelated_columns_get_their_exact_posterior_means(weights):
    pulls = weights + np.random.default_rng(0).normal(size=30)
    variances, chances, hypotheses = _priors(600.0)
    densities = norm.pdf(pulls[:, None], 0, np.sqrt(1 + variances))
    by_hypothesis = densities @ chances
    posterior = hypotheses * by_hypothesis.prod(axis=0)
    kept = (densities * variances / (1 + variances)) @ chances / by_hypothesis
    wanted = pulls * (kept @ posterior) / posterior.sum()
    assert fitted(np.eye(30), pulls).means == pytest.approx(wanted, abs=1e-3)


def test_unshrunk_columns_get_least_squares():
    gram, pulls = np.array([[1, 0.6], [0.6, 1]]), np.array([2.0, -1.0])
    fit = fitted(gram, pulls, UNSHRUNK)
    assert fit.means == pytest.approx(np.linalg.solve(gram, pulls))
    assert fit.covariance == pytest.approx(np.linalg.inv(gram))
    assert fit.freedom == pytest.approx(2)


def test_intervals_of_related_columns_cover_weights_that_come_from_the_prior():
    rng, places, covered = np.random.default_rng(0), np.arange(25), []
    gram = 0.7 ** np.abs(places - places[:, None])
    variances, chances, hypotheses = _priors(600.0)
    for own in rng.choice(chances.T, 100, p=hypotheses / hypotheses.sum()):
        weights = rng.normal(0, np.sqrt(rng.choice(variances, 25, p=own)))
        fit = fitted(gram, rng.multivariate_normal(gram @ weights, gram))
        covered.extend(np.abs(fit.means - weights) < 1.96 * np.sqrt(fit.covariance.diagonal()))
    assert 0.92 < np.mean(covered) < 0.98
