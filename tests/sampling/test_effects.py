"""A site's integral over its effect, against SciPy's, with row weights and a power."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import integrate, optimize, stats

from bfsr_flower.families.bernoulli import Bernoulli
from bfsr_flower.families.family import Slopes
from bfsr_flower.families.gaussian import Gaussian
from bfsr_flower.families.observations import Observations
from bfsr_flower.families.poisson import Poisson
from bfsr_flower.fitting.local import expand
from bfsr_flower.formulas.evaluation import Evaluator
from bfsr_flower.formulas.parsing import parse
from bfsr_flower.formulas.tree import with_constants
from bfsr_flower.sampling.blocks import Point
from bfsr_flower.sampling.effects import MarginalLikelihood, OwnPrior
from bfsr_flower.statistics.site_curvatures import SiteCurvatures

LINE = with_constants(parse("c0 + c1*x", lambda _: 0), [-0.5, 0.7])
RNG, POWER, SPREAD = np.random.default_rng(0), 0.6, 0.9
X = RNG.normal(size=(1, 12))
ROWS = Observations(X, 1.0 * (RNG.random((1, 12)) < 0.7), RNG.uniform(0.5, 2, 12))


@dataclass(frozen=True)
class Tilted(Bernoulli):
    """Its ancillary parameter is the weight of the input's square."""

    @property
    def ancillary(self):
        return {"tilt": (0.0, 1.0)}

    def deviances(self, predictor, ancillary, rows):
        return super().deviances(predictor + ancillary * rows.x[0] ** 2, ancillary, rows)

    def slopes(self, predictor, ancillary, rows):
        score, weights, *_ = super().slopes(predictor + ancillary * rows.x[0] ** 2, ancillary, rows)
        square = rows.x**2
        return Slopes(score, weights, square * weights, square * score, square * weights @ square.T)


FAMILIES = [Bernoulli("logit"), Poisson("log"), Tilted("logit")]


def log_integral(family, draw):
    ancillary, log_scale = np.split(draw[2:], [len(family.ancillary)])

    def density(effect):
        deviance = family.deviances(draw[0] + draw[1] * X[0] + effect, ancillary, ROWS).sum()
        own = POWER * family.log_likelihood(deviance, len(ROWS), log_scale)
        return np.exp(own + stats.norm.logpdf(effect, scale=SPREAD * np.exp(log_scale.sum())))

    return np.log(integrate.quad(density, -8, 8, epsabs=0)[0])


@pytest.mark.parametrize("family", [*FAMILIES, Gaussian("identity")])
def test_likelihood_at_draws_is_the_integral(family):
    point = Point(LINE, ancillary=family.ancillary_start())
    draws = np.append(point.vector, [0.0] * family.has_scale)
    draws = draws + 0.5 * np.random.default_rng(1).normal(size=(4, len(draws)))
    got = MarginalLikelihood(family, point, ROWS, POWER)(draws, np.full(4, SPREAD))
    np.testing.assert_allclose(got, [log_integral(family, draw) for draw in draws], atol=0.01)


@pytest.mark.parametrize("family", FAMILIES)
def test_curvature_gives_the_integral_and_its_gradient(family):
    point = Point(LINE, ancillary=family.ancillary_start() + 0.3)
    own = expand(point, Evaluator(LINE, X), family, ROWS, prior=OwnPrior(0.0, SPREAD, POWER))
    share = own.weighted(POWER)
    sites = SiteCurvatures.of(share, share.level, [0], 1)
    marginal = sites.marginal(SPREAD)
    wanted = log_integral(family, point.vector)
    assert -(marginal.deviance + sites.volume(SPREAD)) / 2 == pytest.approx(wanted, abs=1e-5)
    gradient = optimize.approx_fprime(point.vector, lambda at: log_integral(family, at), 1e-6)
    np.testing.assert_allclose(marginal.residuals @ marginal.slopes, gradient, atol=1e-4)
