import numpy as np
import pytest

from bfsr_flower.sampling.importance import WORST_PARETO_K, smooth_weights

pytestmark = pytest.mark.sampler


@pytest.mark.parametrize("usable", [1, 20, 140, 4000])
@pytest.mark.parametrize("rest", [-np.inf, -1e4])
def test_weights_are_numbers_however_few_ratios_are_usable(usable, rest):
    ratios = np.full(4000, rest)
    ratios[:usable] = np.random.default_rng(0).normal(0, 0.3, usable)
    weights, shape = smooth_weights(ratios)
    np.testing.assert_allclose(weights, np.exp(ratios) / np.exp(ratios).sum(), rtol=0.25)
    assert (shape < WORST_PARETO_K) == (usable >= 140)
