import numpy as np
import pytest
from scipy import stats

from bfsr_flower.families.gaussian import Gaussian
from bfsr_flower.families.observations import Observations
from bfsr_flower.formulas.evaluation import evaluate
from bfsr_flower.formulas.parsing import parse
from bfsr_flower.formulas.tree import constants, parameters, with_constants
from bfsr_flower.sampling.blocks import Point
from bfsr_flower.sampling.coordinates import Coordinates
from bfsr_flower.sampling.likelihood import DrawLikelihood
from bfsr_flower.sampling.proposals import StudentT
from tests.trees import NAMES, mixed_rows

NORMAL = Gaussian("identity")
FORMULAS = [
    "c0 + c1*x + c2*y",
    "c0 + c1*exp(c2*x) + c3*y + z**c4",
    "c0*x**c1 + c2*sin(c1*y) + z",
    "x/(c0 + z)",
    "x*z",
]


def tree_of(text):
    tree = parse(text, NAMES.index)
    return with_constants(tree, 0.6 + 0.3 * np.arange(len(parameters(tree))))


@pytest.mark.parametrize("text", FORMULAS[:-1])
def test_coordinates_map_the_estimate_back_and_know_their_derivative(text):
    tree = tree_of(text)
    chart = Coordinates(Point(tree), mixed_rows(np.random.default_rng(0)))
    np.testing.assert_allclose(chart.values(chart.estimate[None])[0], constants(tree))
    steps = 1e-6 * np.eye(len(chart.estimate))
    for at in chart.estimate, 1.3 * chart.estimate:
        change = chart.values(at + steps) - chart.values(at - steps)
        np.testing.assert_allclose(chart.jacobian(at), change.T / 2e-6, atol=1e-6)


@pytest.mark.parametrize("text", FORMULAS)
def test_batched_likelihood_matches_scipy(text):
    rng = np.random.default_rng(1)
    tree, x, y = tree_of(text), mixed_rows(rng), rng.normal(size=40)
    draws, log_sigma = rng.uniform(0.5, 1, (5, len(parameters(tree)))), rng.normal(size=5)
    expected = [
        stats.norm.logpdf(y, evaluate(with_constants(tree, draw), x), np.exp(s)).sum()
        for draw, s in zip(draws, log_sigma, strict=True)
    ]
    np.testing.assert_allclose(
        DrawLikelihood(NORMAL, Point(tree), Observations(x, y[None]))(
            np.column_stack([draws, log_sigma])
        ),
        expected,
    )


def test_undefined_draw_has_no_likelihood():
    x = mixed_rows(np.random.default_rng(2))
    likelihood = DrawLikelihood(NORMAL, Point(tree_of("log(x + c0)")), Observations(x, x[1:2]))
    undefined, defined = likelihood(np.array([[-2.0, 0], [1.0, 0]]))
    assert undefined == -np.inf
    assert np.isfinite(defined)


def test_proposal_density_matches_scipy():
    points = mixed_rows(np.random.default_rng(3)).T
    expected = stats.multivariate_t(points.mean(axis=0), np.cov(points.T, ddof=0), df=10)
    np.testing.assert_allclose(StudentT.fit(points).log_density(points), expected.logpdf(points))
