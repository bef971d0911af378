"""Posteriors and evidences against quadrature over the pooled rows, written out in full here."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize, special, stats

from bfsr_flower.families.gaussian import Gaussian
from bfsr_flower.families.observations import Observations
from bfsr_flower.formulas.parsing import parse
from bfsr_flower.formulas.tree import with_constants
from bfsr_flower.protocol.questions import Sample
from bfsr_flower.sampling.blocks import Point
from bfsr_flower.sampling.coordinates import Coordinates
from bfsr_flower.sampling.priors import Prior
from bfsr_flower.site.answers.sampling import Update
from bfsr_flower.tables.schema import Schema
from tests.cases import decay_table, fit, linear_table, split, values

pytestmark = pytest.mark.sampler
DRAWS = 4000
SMC = {"posterior.sampler": "smc", "posterior.draws": DRAWS}


def integrate(log_joint, centre, root, points=25, reach=6.5):
    """The log evidence, and the grid with its weights, over centre + root @ [-reach, reach]^d."""
    axis = np.linspace(-reach, reach, points)
    grid = (
        centre + np.stack(np.meshgrid(*[axis] * len(centre)), -1).reshape(-1, len(centre)) @ root.T
    )
    heights = np.concatenate([log_joint(part) for part in np.array_split(grid, 50)])
    cell = len(centre) * np.log(axis[1] - axis[0]) + np.linalg.slogdet(root)[1]
    return special.logsumexp(heights) + cell, grid, special.softmax(heights)


def log_likelihood(residuals, log_sigma):
    misfit = (residuals**2).sum(axis=1) * np.exp(-2 * log_sigma)
    return -residuals.shape[1] * (log_sigma + np.log(2 * np.pi) / 2) - misfit / 2


def assert_matches(model, evidence, grid, weights, effective, evidence_error):
    """Within four standard errors of `effective` independent draws."""
    grid = np.column_stack([grid[:, :-1], np.exp(grid[:, -1])])
    mean = weights @ grid
    sd = np.sqrt(weights @ (grid - mean) ** 2)
    errors = (np.array(list(values(model, "mean").values())) - mean) / sd
    assert np.abs(errors).max() < 4 / np.sqrt(effective)
    np.testing.assert_allclose(list(values(model, "sd").values()), sd, 4 / np.sqrt(2 * effective))
    assert model.summary()["log_evidence"] == pytest.approx(evidence, abs=evidence_error)


def with_noise(covariance, rows):
    root = np.zeros((len(covariance) + 1,) * 2)
    root[:-1, :-1], root[-1, -1] = np.linalg.cholesky(covariance), 1 / np.sqrt(2 * rows)
    return root


@pytest.mark.parametrize("sampler", ["smc", "laplace"])
def test_paper_posterior_and_summed_evidence_match_quadrature(sampler):
    table = linear_table(600).assign(y=lambda t: t.y + 0.37 * t.b)
    a, y = table.a.to_numpy(), table.y.to_numpy()
    settings = SMC | {"posterior.sampler": sampler}
    model = fit(split(table, 300, 200), settings, formula="c0*a", method="paper")
    # The sites' slopes differ by less than a unit, so the prior variance is one squared unit.
    estimate, unit = values(model)["c0"], y.std() / np.sqrt(np.mean(a**2))

    def log_joint(points):
        slope, log_sigma = points.T
        prior = stats.norm.logpdf(slope, estimate, unit) + log_sigma
        prior += stats.invgamma.logpdf(np.exp(log_sigma), 2, scale=y.std())
        return prior + log_likelihood(y - slope[:, None] * a, log_sigma)

    pooled = sm.OLS(y, a).fit()
    centre = np.append(pooled.params, np.log(pooled.scale) / 2)
    reference = integrate(log_joint, centre, with_noise(pooled.cov_params(), 600), 81)
    if sampler == "laplace":
        assert_matches(model, *reference, effective=10**5, evidence_error=1e-6)
    else:  # three hand-offs each add their Monte Carlo error
        assert_matches(model, *reference, effective=DRAWS / 6, evidence_error=0.25)
        assert model.summary()["diagnostics"]["r_hat"] < 1.02
        assert model.summary()["round_trips"] == 6 + 3


@pytest.fixture(scope="module")
def pooled_decay():
    """The unit-information posterior of c0 + c1*exp(c2*t), in the sampler's coordinates."""
    table = decay_table(120, noise=0.6).sort_values("t")
    t, y = table.t.to_numpy(), table.y.to_numpy()

    def curve(c):
        return c[..., :1] + c[..., 1:2] * np.exp(c[..., 2:] * t)

    estimate = optimize.least_squares(lambda c: curve(c) - y, [1, 7, -0.4], xtol=1e-14).x
    one = np.ones(1)
    anchors = Schema(
        ("t",), "y", 120, t.mean() * one, t.std() * one, 0.1 * one, 11 * one, 0, 1
    ).anchors
    tree = with_constants(parse("c0 + c1*exp(c2*t)", ["t"].index), estimate)
    chart, steps = Coordinates(Point(tree), anchors), 1e-6 * np.eye(3)
    up, down = (curve(chart.values(chart.estimate + s)) for s in (steps, -steps))
    slopes, variance = (up - down) / 2e-6, np.mean((curve(estimate) - y) ** 2)
    root = with_noise(variance * np.linalg.inv(slopes @ slopes.T), 120)
    centre = np.append(chart.estimate, np.log(variance) / 2)

    def log_joint(points):
        z = np.linalg.solve(np.sqrt(120) * root, (points - centre).T)
        prior = stats.norm.logpdf(z).sum(axis=0) - np.linalg.slogdet(np.sqrt(120) * root)[1]
        return prior + log_likelihood(curve(chart.values(points[:, :3])) - y, points[:, 3])

    evidence, grid, weights = integrate(log_joint, centre, root, 21)
    return table, (evidence, np.column_stack([chart.values(grid[:, :3]), grid[:, 3]]), weights)


@pytest.mark.parametrize("order", ["abc", "cba", "bca"])
@pytest.mark.quick_cases("cba")
def test_closing_round_gives_the_pooled_posterior_in_any_order(pooled_decay, order):
    """The sites see disjoint ranges of t, and the smallest has 15 rows."""
    table, reference = pooled_decay
    sites = dict(zip(order, split(table, 15, 45).values(), strict=True))
    model = fit(sites, SMC | {"data.accept": "unit_differs"}, formula="c0 + c1*exp(c2*t)")
    assert_matches(model, *reference, effective=DRAWS / 2, evidence_error=0.06)
    assert model.summary()["diagnostics"]["pareto_k"] < 0.7
    assert {*model.summary()["warning_codes"]} <= {"unit_differs", "poor_at_site"}  # ranges differ


@pytest.mark.parametrize("sampler", ["smc", "laplace"])
def test_linear_posterior_matches_pooled_standard_errors(sampler):
    table = linear_table(900)
    model = fit(
        split(table, 15, 300), SMC | {"posterior.sampler": sampler}, formula="c0 + c1*a + c2*b"
    )
    pooled = sm.OLS(table.y, sm.add_constant(table[["a", "b"]])).fit()
    means, sds = (np.array(list(values(model, field).values())[:3]) for field in ("mean", "sd"))
    assert np.abs((means - pooled.params) / pooled.bse).max() < 4 / np.sqrt(DRAWS / 2)
    np.testing.assert_allclose(sds, pooled.bse, 4 / np.sqrt(DRAWS))


@pytest.mark.parametrize("method", ["exact", "paper"])
def test_evidence_changes_with_units_only_by_their_jacobian(method):
    table = linear_table()
    rescaled = table.assign(a=table.a * 1e6, y=table.y * 1e-5)
    plain, other = (fit(t, formula="c0 + c1*a + c2*b", method=method) for t in (table, rescaled))
    change = other.summary()["log_evidence"] - plain.summary()["log_evidence"]
    assert change == pytest.approx(-len(table) * np.log(1e-5), abs=1e-3)


@pytest.mark.parametrize("method", ["exact", "paper"])
def test_search_ends_with_the_formula_of_highest_evidence(method):
    settings = {"posterior.sampler": "smc", "posterior.draws": 400, "search.size_penalty": 0}
    settings |= {"search.offspring": 60, "search.max_size": 14}
    summary = fit(decay_table(noise=1.5), settings, method=method).summary()
    assert summary["rivals"]
    assert all(rival["log_evidence"] <= summary["log_evidence"] for rival in summary["rivals"])
    bics = [summary["bic"], *(rival["bic"] for rival in summary["rivals"])]
    assert max(bics) - min(bics) <= 6


def test_formula_without_constants_has_a_posterior_for_sigma():
    table = linear_table()
    model = fit(table, SMC, formula="4.3 + 1.7*a - 0.37*b")
    rms = np.sqrt(np.mean((4.3 + 1.7 * table.a - 0.37 * table.b - table.y) ** 2))
    assert values(model, "mean") == {"sigma": pytest.approx(rms, rel=0.01)}


def test_site_that_cannot_sample_does_not_cost_the_result(monkeypatch):
    from bfsr_flower.sampling import smc

    monkeypatch.setattr(smc, "_MOST_STAGES", 0)
    rescued = fit(linear_table(), SMC, formula="c0 + c1*a")
    quick = fit(linear_table(), formula="c0 + c1*a")
    assert rescued.summary()["log_evidence"] == quick.summary()["log_evidence"]
    assert "could not sample any formula" in rescued.summary()["warnings"][0]


def test_sampling_starts_where_the_formula_is_defined():
    x = np.linspace(1, 5, 40)[None]
    tree = with_constants(parse("log(t + c0)", ["t"].index), [-0.5])
    handed_over = Prior(np.array([-3.0, -2.0]), np.diag([0.1, 1.0]))
    question = Sample((Point(tree),), (handed_over,), x[:, :0], ((),), 1.0, "smc", 2, 100, 0)
    update = Update(question, 0, Gaussian("identity"), Observations(x, np.log(x - 0.5)))
    z = update.start(rng := np.random.default_rng(0)).draw(200, rng)
    assert np.isfinite(update.log_joint(z)).mean() > 0.3


def test_redundant_constants_are_named():
    (warning,) = fit(linear_table(), formula="c0 + c1*a + c2*a + c3*b").summary()["warnings"]
    assert ": c1, c2." in warning
    (warning,) = fit(linear_table(), formula="c0 + c1*c2*a + c3*b").summary()["warnings"]
    assert ": c1, c2." in warning


@pytest.mark.parametrize("sampler", ["laplace", "smc"])
def test_raw_powers_of_a_year_give_the_fit_of_centred_ones(sampler):
    table = linear_table().assign(year=lambda t: 2015 + t.a / 2)
    raw, centred = (
        fit(table, {"posterior.sampler": sampler}, formula=f"c0 + c1*{x} + c2*{x}**2 + c3*{x}**3")
        for x in ("year", "(year - 2017)")
    )
    assert {*raw.summary()["warning_codes"]} <= {"baseline_better"}  # the truth is a line
    assert values(raw)["c3"] == pytest.approx(values(centred)["c3"], rel=1e-3)
    assert values(raw, "sd")["c3"] == pytest.approx(values(centred, "sd")["c3"], rel=0.1)


def test_powers_that_a_float_cannot_tell_apart_get_the_advice_to_centre():
    table = linear_table().assign(day=lambda t: 2.46e6 + t.a)
    raw = fit(table, formula="c0 + c1*day + c2*day**2 + c3*day**3")
    assert "centre an input" in raw.summary()["warnings"][0]


def test_laplace_warns_only_when_its_linearisation_fails():
    formula = "c0 + c1/(c2 + t)"
    assert not fit(decay_table(), formula=formula).summary()["warnings"]
    (warning,) = fit(decay_table(20, noise=1.5), formula=formula).summary()["warnings"]
    assert "posterior.sampler=smc" in warning


def test_paper_warns_when_its_estimate_and_posterior_disagree():
    table, options = linear_table(), {"formula": "c0 + c1*a + c2*b", "method": "paper"}
    assert not fit(table, **options).summary()["warnings"]
    unlike = split(table.assign(y=table.y + table.a**2).sort_values("a"), 200)
    assert "value_outside_interval" in fit(unlike, **options).summary()["warning_codes"]


@pytest.mark.parametrize(("pole", "held"), [(13.05, True), (15.3, False)])
def test_a_formula_whose_constants_the_range_guard_holds_back_gives_way(pole, held):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 12, 600)  # the guard allows no pole below 13.2
    table = pd.DataFrame({"x": x, "y": 9.3 / (pole - x) + rng.normal(0, 0.05, 600)})
    settings = {
        "posterior.sampler": "smc",
        "search.operators": "+,-,*,/",
        "model.likelihood": "gaussian",
        "search.max_size": 9,
        "search.guesses": ["c0/(c1 + x)"],
        "search.initial_values": {"c0": -10, "c1": -15},
    }
    model = fit(table, settings)
    summary = model.summary()
    assert any("set aside" in warning for warning in summary["warnings"]) == held
    assert not any("outside their own intervals" in warning for warning in summary["warnings"])
    for own in summary["parameters"].values():
        assert own["lower_95"] < own["value"] < own["upper_95"]
    assert model.front().iloc[-1]["formula"] == model.formula or not held
