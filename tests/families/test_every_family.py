"""One set of numerical checks, over every registered family and link."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from bfsr_flower.families import FAMILIES
from bfsr_flower.families.family import QUANTILES
from bfsr_flower.families.numeric import NumericFamily
from bfsr_flower.families.observations import Observations
from bfsr_flower.formulas.evaluation import evaluate
from bfsr_flower.formulas.tree import input_, with_numbers

# Each family's distribution in SciPy, from its mean and its parameters in their own units.
REFERENCES = {
    "bernoulli": lambda mean: stats.bernoulli(mean),
    "gaussian": lambda mean, sigma: stats.norm(mean, sigma),
    "student_t": lambda mean, scale, df: stats.t(df, mean, scale),
    "lognormal": lambda mean, sdlog: stats.lognorm(sdlog, scale=mean * np.exp(-(sdlog**2) / 2)),
    "gamma": lambda mean, shape: stats.gamma(shape, scale=mean / shape),
    "proportional": lambda mean, additive, proportional, **_: stats.norm(
        mean, np.hypot(additive, proportional * mean)
    ),
    "poisson": lambda mean: stats.poisson(mean),
    "negative_binomial": lambda mean, alpha: stats.nbinom(1 / alpha, 1 / (1 + alpha * mean)),
}
DETAILS = {
    "ordinal": {"scores": (0.0, 1.0, 2.0, 5.0), "shares": (0.1, 0.3, 0.4, 0.2)},
    "survival": {"ends": (0.1, 0.3, 2.0), "events": (5.0, 9.0, 4.0), "rates": (1.0, 2.0, 1.0)},
}
EVERY = [
    kind(link.name, 0.6, 0.4, **DETAILS.get(name, {}))
    for name, kind in FAMILIES.items()
    for link in kind.links
]


def over(families):
    return pytest.mark.parametrize("family", families, ids=lambda f: f"{f.name}-{f.link_name}")


def reference(family, predictor, parameters, offset):
    named = family.reported(parameters, np.empty(0), 0)
    own = {name: named[name][..., None] for name in named if name != "sigma" or family.has_scale}
    return REFERENCES[family.name](family.expected(predictor, parameters, offset), **own)


def case(family, count=50):
    """A predictor, the family's parameters, and rows that are drawn from them."""
    rng = np.random.default_rng(0)
    predictor, parameters = rng.uniform(0.5, 2, count), np.linspace(1.2, -0.4, 2)
    parameters = parameters[2 - len(family.parameter_names) :]
    offset = rng.uniform(-1, 1, count) if "exposure" in family.roles else None
    if family.name in REFERENCES:
        y = reference(family, predictor, parameters, offset).rvs(random_state=rng)[None] * 1.0
    else:
        y = np.array([rng.exponential(0.4, count), rng.integers(0, 2, count)])
        y = y if family.needs else rng.integers(0, 4, (1, count)) * 1.0
    rows = Observations(np.empty((0, count)), y, rng.uniform(0.5, 2, count), offset)
    return predictor, parameters, rows


@over([family for family in EVERY if family.name in REFERENCES])
def test_log_likelihood_is_scipys_with_each_row_raised_to_its_weight(family):
    predictor, parameters, rows = case(family)
    wanted = reference(family, predictor, parameters, rows.offset)
    logs = wanted.logpmf(rows.y) if hasattr(wanted.dist, "pmf") else wanted.logpdf(rows.y)
    ancillary, log_scale = np.split(parameters, [len(family.ancillary)])
    deviance = family.deviances(predictor, ancillary, rows).sum()
    got = family.log_likelihood(deviance, rows.weights.sum(), log_scale)
    assert got == pytest.approx(rows.weights @ logs, rel=1e-9)


@over(EVERY)
def test_slopes_are_the_derivatives_of_the_deviance(family):
    predictor, parameters, rows = case(family)
    ancillary, h = parameters[: len(family.ancillary)], 1e-6
    slopes = family.slopes(predictor, ancillary, rows)
    up, down = (family.deviances(predictor + step, ancillary, rows) for step in (h, -h))
    np.testing.assert_allclose(slopes.score, (down - up) / (4 * h), atol=1e-6)
    for score, step in zip(slopes.ancillary_score, h * np.eye(len(ancillary)), strict=True):
        up, down = (family.deviances(predictor, ancillary + s, rows).sum() for s in (step, -step))
        assert score == pytest.approx((down - up) / (4 * h), abs=1e-5)


@over([family for family in EVERY if family.name != "ordinal"])
def test_information_is_the_expected_curvature(family):
    predictor, parameters, rows = case(family, 200_000)
    ancillary, h = parameters[: len(family.ancillary)], 1e-5

    def gradient(step):
        own = family.slopes(predictor + step[0], ancillary + step[1:], rows)
        return np.append(own.score.sum(), own.ancillary_score)

    steps, own = h * np.eye(len(ancillary) + 1), family.slopes(predictor, ancillary, rows)
    observed = np.array([(gradient(-step) - gradient(step)) / (2 * h) for step in steps])
    shared = own.coupling.sum(axis=1)[:, None]
    stated = np.block([[own.weights.sum(), shared.T], [shared, own.ancillary_information]])
    scale = np.sqrt(stated.diagonal())
    np.testing.assert_allclose((observed - stated) / np.outer(scale, scale), 0, atol=0.03)


@over(EVERY)
def test_exports_formula_gives_the_prediction(family):
    predictor, parameters, rows = case(family)
    exposure = None if rows.offset is None else input_(1)
    tree = family.response(family.link.formula(input_(0)), exposure)
    tree = with_numbers(tree, family.response_constants(parameters, 0.0).tolist())
    x = np.array([predictor, predictor if rows.offset is None else np.exp(rows.offset)])
    np.testing.assert_allclose(
        evaluate(tree, x), family.expected(predictor, parameters, rows.offset)
    )


@over([family for family in EVERY if isinstance(family, NumericFamily)])
@pytest.mark.parametrize("spread", [0.02, 0.5])
def test_intervals_are_the_quantiles_of_the_mixture_over_draws(family, spread):
    predictor, parameters, rows = case(family, 30)
    rng, rows = np.random.default_rng(1), replace(rows, weights=None)
    predictors = predictor * np.exp(rng.normal(0, spread, (200, 1)))
    parameters = parameters + rng.normal(0, spread / 2, (200, len(parameters)))
    found = family.predictive(predictors, parameters, rows.offset)
    wanted = reference(family, predictors, parameters, rows.offset)
    for name, level in QUANTILES.items():
        if family.is_count:
            assert (wanted.cdf(found[name]).mean(axis=0) >= level).all()
            assert (wanted.cdf(found[name] - 1).mean(axis=0) < level).all()
        else:
            np.testing.assert_allclose(wanted.cdf(found[name]).mean(axis=0), level, atol=1e-4)
    inside = [
        int(((found[f"lower_{level}"] <= rows.y) & (rows.y <= found[f"upper_{level}"])).sum())
        for level in (50, 95)
    ]
    assert list(family.covered(predictors, parameters, rows).sum(axis=1)) == inside
