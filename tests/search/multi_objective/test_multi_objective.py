import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

from bfsr_flower import BFSRError
from bfsr_flower.search.multi_objective.pareto import fronts
from tests.cases import decay_table, fit, linear_table, split, values

METHOD, LINEAR = {"method": "multi_objective"}, "c0 + c1*a + c2*b"


def discordant(seed, sizes=(400, 400, 40)):
    north, south, small = (linear_table(rows, 3 * seed + i) for i, rows in enumerate(sizes))
    return {"north": north, "south": south, "small": small.eval("y = y - 1.2*a")}


def errors(model, sites):
    return [np.sqrt(((model.predict(t).prediction - t.y) ** 2).mean()) for t in sites.values()]


@pytest.mark.slow
def test_small_site_that_differs_is_served_better_than_by_the_default():
    sites, unseen = discordant(0), discordant(1, (2000,) * 3)
    balanced, default = (max(errors(fit(sites, **o), unseen)) for o in (METHOD, {}))
    assert balanced < 0.8 * default


def test_front_is_non_dominated_and_the_best_worst_site_is_recommended():
    sites = discordant(0)
    model = fit(sites, **METHOD)
    front = model.front()
    losses = front[[f"loss_{name}" for name in sites]]
    assert len(front) > 1
    assert not fronts(losses.to_numpy()).any()
    assert list(front.formula[front.recommended]) == [model.formula]
    tied = losses[losses.max(axis=1) <= losses.max(axis=1).min() + 2]
    assert front.recommended[tied.mean(axis=1).idxmin()]
    by_mean = fit(sites, {"search.recommend": "mean_site"}, **METHOD).front()
    assert by_mean.recommended[by_mean[losses.columns].mean(axis=1).idxmin()]


@pytest.mark.parametrize("temperature", [0, 0.5, 1])
@pytest.mark.parametrize("sampler", ["laplace", pytest.param("smc", marks=pytest.mark.sampler)])
@pytest.mark.quick_cases("laplace|0.5")
def test_constants_losses_and_posterior_follow_the_fractional_likelihood(temperature, sampler):
    sites = split(linear_table(900), 600, 250)
    settings = {"search.temperature": temperature, "posterior.sampler": sampler}
    model, table = fit(sites, settings, formula=LINEAR, **METHOD), pd.concat(sites.values())
    weights = np.concatenate([[float(len(t)) ** -temperature] * len(t) for t in sites.values()])
    weights *= round(weights.sum() ** 2 / (weights**2).sum()) / weights.sum()
    reference = sm.WLS(table.y, sm.add_constant(table[["a", "b"]]), weights).fit()
    assert list(values(model).values())[:3] == pytest.approx(list(reference.params))
    deviations = reference.bse * np.sqrt(reference.df_resid / (weights.sum() - 3))
    assert list(values(model, "sd").values())[:3] == pytest.approx(list(deviations), rel=0.1)
    for name, rows in sites.items():
        residuals, power = reference.resid[rows.index] / table.y.std(ddof=0), weights[rows.index[0]]
        log_likelihood = stats.norm.logpdf(residuals, 0, np.sqrt((residuals**2).mean())).sum()
        bic = (
            3 * np.log(weights.sum()) * power * len(rows) / weights.sum()
            - 2 * power * log_likelihood
        )
        assert model.front()[f"loss_{name}"][0] == pytest.approx(bic)


@pytest.mark.slow
def test_ten_unequal_sites_give_a_short_formula_near_the_truth():
    table = linear_table(1000).eval("y = y + 0.07*(b - 50)*a")
    model = fit(split(table, *range(40, 130, 10)), {"search.generations": 8}, **METHOD)
    truth = table.eval("4.3 + 1.7*a - 0.37*b + 0.07*(b - 50)*a")
    assert len(model.front()) > 10
    assert model.summary()["complexity"] <= 20
    assert (model.predict(table).prediction - truth).std() < 0.25  # a linear model's is 1.1


@pytest.mark.parametrize("sizes", [(), (150,)])
def test_scoring_objectives_are_scipys(sizes):
    sites = split(decay_table(), *sizes)
    objectives = {"search.objectives": "weighted_error,kendall,wasserstein,size"}
    model = fit(sites, objectives, **METHOD)
    front = model.front()
    chosen = front[front.recommended].iloc[0]
    assert front["size"].min() < chosen["size"] < front["size"].max()
    for name, rows in sites.items():
        scores = model.predict(rows).prediction
        bins = pd.cut(rows.y, 10, right=False)
        wanted = {
            "kendall": stats.kendalltau(scores, rows.y).statistic,
            "wasserstein": stats.wasserstein_distance(scores, rows.y),
            "weighted_error": ((scores - rows.y) ** 2).groupby(bins).mean().mean() ** 0.5,
        }
        assert {k: chosen[f"{k}_{name}"] for k in wanted} == pytest.approx(wanted, rel=0.01)


def test_tiny_site_that_costs_most_rows_gets_a_warning():
    (warning,) = fit(split(linear_table(900), 5), formula=LINEAR, **METHOD).summary()["warnings"]
    assert "900 rows count as 20" in warning


@pytest.mark.parametrize(
    ("settings", "method", "message"),
    [
        ({"search.objectives": "size"}, "multi_objective", "measures the fit"),
        ({"search.objectives": "tau"}, "multi_objective", "no objective"),
        ({"search.objectives": "kendall"}, "exact", "needs the method 'multi_objective'"),
        ({"search.temperature": 2}, "multi_objective", "less than or equal to 1"),
    ],
)
def test_mistake_is_named(settings, method, message):
    with pytest.raises(BFSRError, match=message):
        fit(linear_table(), settings, method=method)


def test_size_as_an_objective_does_not_cost_a_term_that_matters():
    model = fit(linear_table(), {"search.objectives": "bic,size"}, **METHOD)
    assert model.summary()["template"] == LINEAR


def test_tempering_does_not_make_an_input_seem_to_give_the_outcome_away():
    model = fit(split(linear_table(), 200, 30), method="multi_objective")
    assert not [text for text in model.summary()["warnings"] if "nearly equals" in text]
