import numpy as np
import pytest
from statsmodels.stats.meta_analysis import combine_effects

from bfsr_flower.statistics.judging.heterogeneity import heterogeneity


def test_site_with_a_huge_error_counts_for_nothing():
    values, errors = np.array([1.0, 1.9, 0.2, 3e11]), np.array([0.3, 0.2, 0.4, 1e12])
    found, wanted = (
        heterogeneity(values, errors),
        combine_effects(values, errors**2, method_re="dl"),
    )
    assert (found.q, found.tau**2) == pytest.approx((wanted.q, wanted.tau2))
