"""The intervals of `predict`, against mixtures that SciPy's distributions give."""

from dataclasses import replace

import numpy as np
import pytest

from bfsr_flower.families.family import QUANTILES
from bfsr_flower.families.numeric import NumericFamily
from bfsr_flower.formulas.evaluation import Evaluator
from bfsr_flower.formulas.parsing import parse
from bfsr_flower.formulas.tree import with_constants
from bfsr_flower.results.predictive import Ensemble
from bfsr_flower.statistics.expansion import mean_exponential

from ..families.test_every_family import EVERY, over, reference

NUMERIC = [family for family in EVERY if isinstance(family, NumericFamily)]
TEMPLATE = parse("c0 + c1*x + c2*exp(c3*z)", ["x", "z"].index)
VALUES = np.array([1.5, 0.4, 0.5, -0.5])
DRAWS = 301  # of which no level is a whole number, so that distant draws leave no plateau at it


def ensemble(family, spread=0.02, between=0.0):
    """Its first parameter goes with the intercept, and sets how far the constants scatter."""
    rng, count = np.random.default_rng(0), len(family.parameter_names)
    usual = np.array({"gamma": [1.2], "student_t": [-0.4, 1.2]}.get(family.name, [-0.4] * count))
    noise = rng.normal(size=(DRAWS, count))
    first = noise[:, :1].sum(axis=1, keepdims=True)
    constants = VALUES + spread * rng.normal(size=(DRAWS, 4)) * np.exp(0.2 * first)
    constants[:, :1] += spread * first
    return Ensemble(
        family=family,
        printed=with_constants(TEMPLATE, VALUES),
        template=TEMPLATE,
        effect=0.0,
        ancillary=usual[: len(family.ancillary)],
        typical=np.full((2, 1), 0.5),
        constants=constants,
        effects=between * rng.standard_t(3, DRAWS),
        parameters=usual + 0.15 * noise,
    )


def rows(family, count=200, far=20):
    """The last ones are ever further extrapolated."""
    rng = np.random.default_rng(1)
    x = rng.uniform(0, 1, (2, count))
    x[0, count - far :] = np.geomspace(1, 15, far)
    return x, rng.uniform(-0.1, 0.1, count) if "exposure" in family.roles else None


def predictors(own, x):
    return Evaluator(own.template, x).values(own.constants) + own.effects[:, None]


def assert_quantiles_of_the_mixture(own, x, offset):
    """Counts exactly, and other outcomes to half a percent of the interval's width."""
    family, found, values = own.family, own.predictive(x, offset), predictors(own, x)
    means = family.expected(values, own.parameters, offset)
    possible = family.is_possible(means)
    wanted = reference(family, values, own.parameters, offset)
    for name, level in family.quantiles.items():
        width = found[f"upper_{name[-2:]}"] - found[f"lower_{name[-2:]}"]
        under, over = (1, 0) if family.is_count else (0.005 * width,) * 2
        assert (wanted.cdf(found[name] - under).mean(axis=0, where=possible) < level).all()
        assert (wanted.cdf(found[name] + over).mean(axis=0, where=possible) >= level).all()
    np.testing.assert_allclose(found["predictive_mean"], means.mean(axis=0, where=possible), 1e-10)
    np.testing.assert_allclose(found["defined"], possible.mean(axis=0))


@over(NUMERIC)
@pytest.mark.parametrize(("spread", "between"), [(0.01, 0), (0.1, 0), (0.02, 0.4)])
def test_bounds_are_the_quantiles_of_the_mixture_over_draws(family, spread, between):
    assert_quantiles_of_the_mixture(ensemble(family, spread, between), *rows(family))


@over([family for family in NUMERIC if family.is_count and family.link.multiplies])
@pytest.mark.parametrize("log_exposure", [-20.0, -4.0, 4.0, 9.0])
def test_counts_of_any_size_are_exact(family, log_exposure):
    x = 0.5 + 0.01 * rows(family, far=0)[0]
    assert_quantiles_of_the_mixture(ensemble(family, 0.001), x, np.full(200, log_exposure))


def test_a_rare_count_with_a_wide_posterior_is_not_taken_for_zero():
    family = next(own for own in NUMERIC if own.name == "poisson")
    own, x = ensemble(family, 0.001), np.tile([[0.8], [0.5]], 50)
    own.constants[:15, 1] += 80
    own.constants[:15, 0] -= 40  # so that these draws agree with the others at the typical row
    assert_quantiles_of_the_mixture(own, x, np.full(50, -24.0))
    assert own.predictive(x, np.full(50, -24.0))["upper_95"].min() > 0


def test_a_count_beyond_whole_floats_still_has_bounds():
    family = next(own for own in NUMERIC if own.name == "poisson")
    found = ensemble(family).predictive(rows(family, 40, 0)[0], np.linspace(40, 60, 40))
    assert (found["lower_95"] < found["upper_95"]).all()


@over([family for family in NUMERIC if not family.is_count])
def test_bounds_follow_the_familys_own_levels(family):
    own = ensemble(replace(family, levels=(0.33, 0.64, 0.004, 0.99)))
    assert_quantiles_of_the_mixture(own, *rows(family))


@over([family for family in EVERY if family not in NUMERIC])
def test_credible_bounds_are_the_quantiles_of_the_draws(family):
    own, (x, _) = ensemble(family, 0.1, 0.3), rows(family)
    found = own.predictive(x, None)
    ordered = np.sort(family.expected(predictors(own, x), own.parameters, None), axis=0)
    for name, level in QUANTILES.items():
        np.testing.assert_allclose(found[name], ordered[int(level * DRAWS)], 1e-12)
    np.testing.assert_allclose(found["predictive_mean"], ordered.mean(axis=0), 1e-12)


@over([family for family in NUMERIC if family.has_one_shape])
def test_few_ordinary_rows_need_their_own_mixture_solved(family, monkeypatch):
    solved, solve = [], type(family).predictive

    def counted(self, predictors, *rest):
        solved.append(predictors.shape[1])
        return solve(self, predictors, *rest)

    monkeypatch.setattr(type(family), "predictive", counted)
    ensemble(family).predictive(*rows(family, 5000, far=0))
    assert sum(solved) < 100


@pytest.mark.parametrize("kind", ["normal", "exponential", "laplace", "pareto"])
def test_mean_exponential_is_the_plain_one_at_any_spread(kind):
    draw = getattr(np.random.default_rng(0), kind)
    noise = draw(4, (400, 1000)) if kind == "pareto" else draw(size=(400, 1000))
    values = np.linspace(-50, 50, 400)[:, None] + np.geomspace(1e-6, 3, 400)[:, None] * noise
    np.testing.assert_allclose(mean_exponential(values.copy()), np.exp(values).mean(axis=1), 1e-12)


@over(EVERY)
def test_a_row_does_not_depend_on_the_rows_beside_it(family):
    own, (x, offset) = ensemble(family, 0.05), rows(family, 400)
    together = own.predictive(x, offset)
    for chosen in [3], [399], np.arange(0, 400, 3)[::-1]:
        alone = own.predictive(x[:, chosen], None if offset is None else offset[chosen])
        for name, values in alone.items():
            np.testing.assert_allclose(values, together[name][chosen], rtol=1e-12)
