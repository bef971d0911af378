import numpy as np
import pytest
import xarray
from arviz_stats.base import array_stats

from bfsr_flower import update
from bfsr_flower.sampling.priors import Prior
from bfsr_flower.sampling.proposals import StudentT
from tests.cases import decay_table, fit, linear_table, split

pytestmark = pytest.mark.sampler
LINEAR = "c0 + c1*a + c2*b"


def assert_near(model, reference, effective):
    """Within four Monte Carlo errors of `effective` independent draws, which a sound run gives."""
    summary, error = model.summary(), 4 / np.sqrt(effective)
    for name, wanted in reference.summary()["parameters"].items():
        got = summary["parameters"][name]
        assert got["mean"] == pytest.approx(wanted["mean"], abs=error * wanted["sd"])
        assert got["sd"] == pytest.approx(wanted["sd"], rel=error)


@pytest.mark.parametrize(
    ("sampler", "effective"), [("nuts", 1900), ("hmc", 1250), ("metropolis", 330)]
)
def test_chains_match_the_exact_posterior_and_are_stored_as_they_ran(sampler, effective, tmp_path):
    sites = {"only": linear_table()}
    model = fit(sites, {"posterior.sampler": sampler}, formula=LINEAR)
    exact, summary = fit(sites, formula=LINEAR), model.summary()
    assert_near(model, exact, effective)
    assert summary["log_evidence"] == pytest.approx(exact.summary()["log_evidence"], abs=0.05)
    assert summary["diagnostics"]["divergences"] == 0
    assert not summary["warnings"]
    model.save(tmp_path)
    with xarray.open_dataset(tmp_path / "posterior.nc", group="posterior") as stored:
        assert dict(stored.sizes) == {"chain": 2, "draw": 1000}
        assert array_stats.ess(stored["c1"].to_numpy()) >= summary["diagnostics"]["ess_bulk"] - 1e-6


# Without a closing round, each of two sites adds its error, in the model and in the reference.
@pytest.mark.parametrize(("method", "samplings"), [("exact", 2), ("paper", 4)])
@pytest.mark.quick_cases("exact")
def test_nuts_hands_a_nonlinear_posterior_from_site_to_site(method, samplings):
    sites, formula = split(decay_table(), 120), "c0 + c1*exp(c2*t)"
    settings = {"posterior.sampler": "nuts", "posterior.draws": 400}
    model = fit(sites, settings, formula=formula, method=method)
    reference = fit(sites, {"posterior.sampler": "smc"}, formula=formula, method=method)
    assert_near(model, reference, effective=720 / samplings)


def test_update_samples_with_the_models_sampler():
    table, settings = linear_table(), {"posterior.sampler": "hmc", "posterior.draws": 500}
    model = update(fit({"old": table[:100]}, settings, formula=LINEAR), {"new": table[100:]})
    assert "divergences" in model.summary()["diagnostics"]
    assert_near(model, fit(table, formula=LINEAR), effective=850)


@pytest.mark.slow
def test_short_chains_get_a_warning():
    settings = {"posterior.sampler": "metropolis", "posterior.draws": 100}
    (warning,) = fit(linear_table(), settings, formula=LINEAR).summary()["warnings"]
    assert warning.startswith("The chains have not mixed well (R-hat is")


def test_divergences_at_a_cliff_are_counted():
    from bfsr_flower.sampling.mcmc import run_chain

    def half_normal(z):
        return np.where(z[:, 0] > 0, -(z**2).sum(axis=1) / 2, -np.inf)

    start, rng = StudentT(Prior(np.ones(2), np.eye(2))), np.random.default_rng(0)
    points, log_integral, divergences = run_chain("nuts", 500, start, half_normal, rng)
    assert divergences > 0
    assert points[:, 0].min() > 0
    assert log_integral == pytest.approx(np.log(np.pi), abs=0.1)
