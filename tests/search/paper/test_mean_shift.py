import numpy as np
import pytest
from scipy import optimize, stats

from bfsr_flower import BFSRError
from bfsr_flower.search.paper.mean_shift import weighted_mode
from bfsr_flower.site import site
from tests.cases import fit, linear_table


def test_mode_is_the_peak_of_the_weighted_kernel_density():
    values, weights = np.array([1.0, 1.2, 0.9, 4.0]), np.array([50, 30, 10, 20])
    bandwidth = np.sqrt(np.cov(values, fweights=weights, ddof=0))
    peak = optimize.minimize_scalar(
        lambda x: -weights @ stats.norm.pdf(x, values, bandwidth), bounds=(0, 2.5)
    ).x
    modes = weighted_mode(np.column_stack([values, np.full(4, 7.0)]), weights)
    assert modes == pytest.approx([peak, 7.0], abs=1e-4)


def test_search_improves_with_one_trip_a_generation_and_no_fit(monkeypatch):
    monkeypatch.delattr(site, "fit_locally")
    table = linear_table()
    short, long = (fit(table, {"search.generations": n}, method="mean_shift") for n in (0, 12))
    assert long.summary()["bic"] < short.summary()["bic"] - 20
    assert long.summary()["round_trips"] == short.summary()["round_trips"] + 12
    rms = np.sqrt(np.mean((long.predict(table).prediction - table.y) ** 2))
    (sigma,) = long.summary()["parameters"].values()
    assert sigma["mean"] == pytest.approx(rms, rel=0.02)


def test_given_formula_is_refused():
    with pytest.raises(BFSRError, match="fits no constants"):
        fit(linear_table(), method="mean_shift", formula="c0*a")
