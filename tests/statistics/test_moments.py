import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st

from bfsr_flower.statistics.moments import Layout, measure, pool
from bfsr_flower.statistics.regression import Design, Regressions
from bfsr_flower.statistics.screening import screen


def columns(count, rows=60, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, count)) @ rng.gamma(2, size=(count, rows))
    x[-1] += rng.normal(size=rows)
    return x


def ols(data, chosen, intercept=True):
    design = np.vstack([np.ones(data.shape[1]), data[chosen]])[0 if intercept else 1 :]
    return sm.OLS(data[-1], design.T).fit()


@given(st.sets(st.integers(1, 59), max_size=12))
def test_pooled_moments_are_those_of_all_rows_despite_a_large_offset(cuts):
    centred = columns(7)
    layout = Layout([0, 1, 0, 1], base=[1], groups=[[0, 2, 3]])
    parts = np.split(centred + 1e8, sorted(cuts), axis=1)
    pooled = pool([measure(part.copy(), layout) for part in parts], layout)
    centred -= centred.mean(axis=1, keepdims=True)
    i, j = np.indices((7, 7))
    np.testing.assert_allclose(pooled.products(layout, i, j), centred @ centred.T, 1e-6, 1e-4)
    effective = (centred[:4] ** 2).sum(axis=1) ** 2 / (centred[:4] ** 4).sum(axis=1)
    np.testing.assert_allclose(pooled.effective_rows(layout), effective, 1e-6)


def test_term_undefined_on_one_row_of_one_site_is_undefined_everywhere():
    data, layout = columns(3), Layout([0, 0], base=[0, 1], groups=[])
    data[1, 59] = np.nan
    pooled = pool([measure(part.copy(), layout) for part in np.split(data, 2, axis=1)], layout)
    assert pooled.defined.tolist() == [True, False, True]
    assert np.isfinite(pooled.crossed).all()


@pytest.mark.parametrize("intercept", [True, False])
def test_weights_and_covariance_match_statsmodels(intercept):
    data, layout = columns(5), Layout([0] * 4, base=range(4), groups=[])
    chosen = [[0, 2, 3], [1]]
    designs = [Design(terms, intercept, None, []) for terms in chosen]
    batch = Regressions(designs, measure(data.copy(), layout), layout)
    for g, (terms, solution) in enumerate(zip(chosen, batch.solve(), strict=True)):
        expected, first = ols(data, terms, intercept), 0 if intercept else 1
        np.testing.assert_allclose([solution.intercept, *solution.weights][first:], expected.params)
        assert solution.rss == pytest.approx(expected.ssr, rel=1e-10)
        covariance = batch.joint(g)[1][first:, first:]
        np.testing.assert_allclose(covariance, expected.normalized_cov_params, rtol=1e-7)


def test_pruning_is_backward_elimination_by_bic():
    rng = np.random.default_rng(1)
    data = rng.normal(size=(7, 200))
    data[-1] += 2 * data[1] - data[4]
    layout = Layout([0] * 6, base=range(6), groups=[])
    batch = Regressions([Design(range(6), True, None, [])], measure(data.copy(), layout), layout)
    active, intercept = batch.prune(
        np.full((1, 7), np.log(200)),
        np.zeros((1, 7, 1)),
        lambda rss, rise: 200 * np.log1p(rise / rss),
    )
    assert np.flatnonzero(active[0]).tolist() == [1, 4]
    assert not intercept[0]
    assert ols(data, [1, 4], False).bic < min(ols(data, [1, 4]).bic, ols(data, [1], False).bic)


def test_screen_gives_the_rss_of_every_addition_and_replacement():
    data = columns(10)
    layout = Layout([0, 1, 0, 2, 1], base=[0, 1], groups=[])
    fixed, moved = screen([[0, 1], []], measure(data.copy(), layout), layout)
    for row, stem in enumerate([[0, 1], [1], [0], []]):
        for term in (2, 3, 4):
            kept = layout.columns(stem)
            assert fixed[row, term] == pytest.approx(ols(data, [*kept, term]).ssr)
            assert moved[row, term] == pytest.approx(ols(data, kept + layout.columns([term])).ssr)
