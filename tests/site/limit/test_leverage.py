import numpy as np
import pytest
import statsmodels.api as sm

from bfsr_flower.site.limit.leverage import Leverages

ROWS = 40
X = np.random.default_rng(0).normal(size=(6, ROWS))


def added(columns, least, limit=2.0, most=np.inf, groups=None, seed=0):
    """Each column may use half of the way to the limit."""
    own = Leverages(ROWS, groups, np.random.default_rng(seed))
    return own, list(own.add(columns, least, most, lambda h: np.maximum(limit - h, 1e-12) / 2))


def test_exact_columns_have_the_leverages_of_least_squares():
    own, blurs = added(X, 0.0, most=0.0)
    fit = sm.OLS(X[0] ** 2, sm.add_constant(X.T)).fit()
    assert own.values == pytest.approx(fit.get_influence().hat_matrix_diag, abs=1e-9)
    assert not any(blur.change.any() for blur in blurs)


def test_noise_acts_as_a_ridge_penalty():
    design = np.vstack([np.ones(ROWS), X])
    hat = design.T @ np.linalg.solve(design @ design.T + np.diag([0] + [9.0] * 6), design)
    assert added(X, 3.0)[0].values == pytest.approx(hat.diagonal(), abs=1e-9)


def test_patient_is_singled_out_though_no_visit_is():
    patients = np.arange(ROWS) // 10
    own, (blur,) = added(1.0 * (patients == 2)[None], 0.0, most=0.0, groups=patients)
    assert (own.values[:ROWS].max(), own.values[ROWS + 2]) == pytest.approx((0.1, 1))
    assert blur
    assert added(1.0 * (patients == 2)[None], 0.0, 0.9, 0.0, patients)[1] == [None]


def test_best_reading_of_the_sums_explains_no_more_than_the_leverage():
    """Two steps differ in one row, and there are more columns than rows."""
    x = np.linspace(-2, 2, ROWS)
    columns = np.vstack([x > x[7], x > x[8], [np.sin(k * x) for k in range(1, 50)]])
    outcomes, sums = np.random.default_rng(1).normal(size=(1500, ROWS)), []
    for seed, y in enumerate(outcomes):
        own, blurs = added(columns, 0.01, limit=0.7, seed=seed)
        sums.append([y.sum(), *(columns + [blur.change for blur in blurs]) @ y])
    left = outcomes - sums @ np.linalg.lstsq(sums, outcomes)[0]
    assert own.values.max() <= 0.7
    assert (1 - left.var(axis=0) / outcomes.var(axis=0) < own.values + 0.1).all()


def test_column_without_room_becomes_its_regression_on_the_earlier_ones():
    own, blurs = added(X[:5], 0.1)
    (last,) = own.add(X[5:], 0.1, np.inf, lambda h: np.full(len(h), 1e-14))
    earlier = sm.add_constant((X[:5] + [blur.change for blur in blurs]).T)
    assert sm.OLS(X[5] + last.change, earlier).fit().rsquared == pytest.approx(1, abs=1e-9)
    rest = sm.OLS(X[5], sm.add_constant(X[:5].T)).fit().ssr
    assert last.error == pytest.approx(rest**0.5, rel=0.01)
