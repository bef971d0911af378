"""Ridge regression from cross-products, against scikit-learn and the evidence's closed form."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn.linear_model import BayesianRidge, Ridge

from bfsr_flower.statistics.ridge import Loss, Products, grouped_ridge, ridge, sparsity


def rows(weights, count=200, seed=0):
    """Centred, with columns of length 1."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, len(weights)))
    y = x @ weights + rng.normal(size=count)
    x -= x.mean(axis=0)
    return x / np.linalg.norm(x, axis=0), y - y.mean()


def products(x, y):
    return Products(x.T @ x, x.T @ y, y @ y)


def test_weights_are_those_of_scikit_learn():
    x, y = rows(np.full(6, 0.3))
    found = ridge(products(x, y), np.full(6, 0.4), Loss(0, 200, 0.0))
    np.testing.assert_allclose(found.weights, Ridge(0.4).fit(x, y).coef_)
    assert found.rss == pytest.approx(np.sum((y - x @ found.weights) ** 2))


def test_height_is_the_marginal_likelihood_where_the_noise_is_known():
    x, y = rows(np.array([0.5, 0.1, 0.0]), 40)
    penalties = np.array([0.1, 1.0, 7.0])
    wanted = multivariate_normal(cov=np.eye(40) + x / penalties @ x.T).logpdf(y)
    found = ridge(products(x, y), penalties, Loss(40 * np.log(2 * np.pi), 40, None))
    assert found.height == pytest.approx(-2 * wanted)


def test_one_group_gets_the_penalty_of_bayesian_ridge():
    x, y = rows(np.resize([0.2, -0.1], 12))
    groups, loss = np.zeros(12, int), Loss(0, 200, 0.0)
    found = grouped_ridge(products(x, y), loss, np.ones(12), groups, np.zeros(1, int), 0, 40)
    peer = BayesianRidge(tol=1e-10).fit(x, y)
    assert found.penalties == pytest.approx(peer.lambda_ / peer.alpha_, rel=0.02)


def split(weights, seed, given=()):
    x, y = rows(weights, 400, seed)
    is_given = np.isin(np.arange(len(weights)), given)
    return sparsity(products(x, y), Loss(0, 400, 0.0), is_given, 2.0, 4.0)


@pytest.mark.parametrize("seed", range(5))
def test_strong_effects_stand_out_and_weak_ones_share_their_variance(seed):
    found = split(np.r_[2.0, -1.5, np.resize([0.1, -0.1], 38)], seed)
    assert np.flatnonzero(found.strong).tolist() == [0, 1]
    assert 0.4 < found.variance / (400 * 0.1**2) < 2


def test_noise_seldom_shows_an_effect():
    found = [split(np.zeros(25), seed) for seed in range(200)]
    assert np.mean([own.variance > 0 or own.strong.any() for own in found]) < 0.12


def test_given_column_is_never_shrunk():
    assert split(np.zeros(5), 0, given=[3]).strong[3]
