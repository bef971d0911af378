import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from bfsr_flower import BFSRError, Model, load_model, update
from bfsr_flower.results.model import record_of
from tests.cases import decay_table, fit, linear_table, split, values

LINEAR, DECAY = "c0 + c1*a + c2*b", "c0 + c1*exp(c2*t)"


def in_sequence(batches, formula, settings=None, **options):
    first, *rest = batches
    model = fit({"first": first}, settings, formula=formula, **options)
    for batch in rest:
        model = update(model, {"later": batch})
    return model


def assert_same_posterior(got, wanted, shift, scale):
    for name, figures in wanted.summary()["parameters"].items():
        own = got.summary()["parameters"][name]
        assert abs(own["mean"] - figures["mean"]) < shift * figures["sd"], name
        assert own["sd"] == pytest.approx(figures["sd"], rel=scale), name


@pytest.mark.parametrize("sizes", [(12,), (228,), (24,) * 9])
@pytest.mark.parametrize("sampler", ["laplace", pytest.param("smc", marks=pytest.mark.sampler)])
@pytest.mark.quick_cases("sizes[01]")
def test_linear_formula_in_batches_is_the_fit_of_all_rows(sizes, sampler):
    table = linear_table().sort_values("a")  # so that no batch resembles another
    settings = {"posterior.sampler": sampler}
    whole = fit({"all": table}, settings, formula=LINEAR)
    reference = sm.OLS(table.y, sm.add_constant(table[["a", "b"]])).fit()
    batches = list(split(table, *sizes).values())
    for order in batches, batches[::-1]:
        model = in_sequence(order, LINEAR, settings)
        assert_same_posterior(model, whole, shift=0.2, scale=0.15)
        assert list(values(model).values())[:3] == pytest.approx(list(reference.params), rel=1e-7)
        for name, error in ("bic", 1e-6), ("log_evidence", 0.1):
            assert model.summary()[name] == pytest.approx(whole.summary()[name], abs=error)


@pytest.mark.sampler
def test_nonlinear_formula_in_ten_batches_is_near_the_fit_of_all_rows():
    table, settings = decay_table(), {"posterior.sampler": "smc"}
    model = in_sequence(split(table, *[24] * 9).values(), DECAY, settings)
    assert_same_posterior(model, fit({"all": table}, settings, formula=DECAY), 0.3, 0.15)


def test_large_offset_survives_the_models_file(tmp_path):
    table = linear_table().eval("a = a + 1e8")
    fit(table[:100], formula=LINEAR).save(tmp_path / "model.json")
    model = update(tmp_path / "model.json", {"new": table[100:]})
    assert_same_posterior(model, fit(table, formula=LINEAR), shift=0.01, scale=0.01)


def test_forgetting_weights_the_old_rows():
    old, new = linear_table(200), linear_table(60, seed=1).eval("y = y + a")
    model = update(fit(old, formula=LINEAR), {"new": new}, settings={"update.forgetting": 0.25})
    both, weights = pd.concat([old, new]), [0.25] * 200 + [1] * 60
    reference = sm.WLS(both.y, sm.add_constant(both[["a", "b"]]), weights).fit()
    assert list(values(model).values())[:3] == pytest.approx(list(reference.params), rel=1e-7)
    assert values(model)["sigma"] ** 2 == pytest.approx(reference.ssr / 110)
    later = update(model, {"later": linear_table(30, seed=2)}).summary()["batches"]
    assert [batch["retained"] for batch in later] == [0.25, 0.25, 0.25, 1, 1]


def test_new_rows_promote_the_rival_that_they_support():
    rng = np.random.default_rng(0)
    first, second = (pd.DataFrame(rng.normal(size=(99, 2)), columns=["a", "b"]) for _ in range(2))
    first = first.eval("b = a + 0.03*b")  # so that either input explains the outcome
    old = fit(first.assign(y=5 + 2 * first.a + rng.normal(size=99)), {"search.operators": "+"})
    other = "b" if "a" in old.formula else "a"
    new = update(old, {"new": second.assign(y=5 + 2 * second[other] + rng.normal(size=99))})
    assert new.summary()["template"] == f"c0 + c1*{other}" != old.summary()["template"]
    assert len(new.summary()["rivals"]) == len(old.summary()["rivals"])
    assert list(new.front().query("recommended")["formula"]) == [new.formula]


@pytest.mark.parametrize("method", ["paper", "mean_shift", "multi_objective"])
def test_model_of_any_method_updates(method):
    table = linear_table(600)
    old = fit(table[:200], {"search.population": 30, "search.offspring": 30}, method=method)
    new = update(old, {"new": table[200:400]})
    error = [(model.predict(table[400:]).prediction - table.y).std() for model in (old, new)]
    assert error[1] < 1.05 * error[0]
    assert values(new, "sd")["sigma"] < values(old, "sd")["sigma"]
    assert not new.summary()["drift"]["detected"]


def test_priors_count_once_however_many_updates_follow():
    table, settings = linear_table(90), {"posterior.priors": "c1=normal(1.5,0.05)"}
    model = in_sequence(split(table, 30, 30).values(), LINEAR, settings)
    assert_same_posterior(model, fit(table, settings, formula=LINEAR), shift=0.02, scale=0.02)


@pytest.fixture(scope="module")
def absorbed():
    table = linear_table(300)
    first = fit(split(table[:200], 120), formula=LINEAR)
    return update(first, {"site00": table[200:]}), table


@pytest.mark.parametrize(
    "offer",
    [
        lambda t: {"renamed": t[200:]},
        lambda t: {"shuffled": t[:120].sample(frac=1, random_state=0)[["y", "b", "a"]]},
        lambda t: {"shouting": t[200:].rename(columns=str.upper).assign(extra="text")},
        lambda t: {"last digit": t[200:] * (1 + 2e-16)},
        lambda t: {"cumulative": pd.concat([t[200:], linear_table(40, seed=1)])},
        lambda t: {"new": linear_table(40, seed=1), "old": t[120:200]},
        lambda t: {"even": t[:200:2], "odd": t[1:200:2]},
    ],
)
def test_rows_that_were_absorbed_are_refused(absorbed, offer):
    model, table = absorbed
    with pytest.raises(BFSRError, match="already absorbed"):
        update(model, offer(table))


def test_model_records_its_batches_and_is_not_changed(absorbed, tmp_path):
    model, _ = absorbed
    before = json.dumps(model.summary())
    update(model, {"new": linear_table(1, seed=1)}).save(tmp_path)
    summary = load_model(tmp_path).summary()
    assert json.dumps(model.summary()) == before
    assert [(b["update"], b["site"], b["rows"]) for b in summary["batches"]] == [
        (0, "site00", 120),
        (0, "site01", 80),
        (1, "site00", 100),
        (2, "new", 1),
    ]
    assert {s["name"]: s["rows"] for s in summary["sites"]} == {
        "new": 1,
        "site00": 220,
        "site01": 80,
    }


@pytest.mark.parametrize(
    ("sites", "settings", "message"),
    [
        ({"x": linear_table(9, 1), "y": linear_table(9, 1)}, {}, "hold the same rows"),
        ({"x": linear_table(9, 1).drop(columns="b")}, {}, "no column 'b'"),
        ({"x": linear_table(9, 1)}, {"search.generations": 3}, "cannot change search.generations"),
        ({"x": linear_table(9, 1)}, {"update.forgeting": 0.5}, "update.forgetting"),
        ({"x": linear_table(9, 1)}, {"update.forgetting": 1.5}, "less than or equal to 1"),
    ],
)
def test_mistake_is_named(absorbed, sites, settings, message):
    with pytest.raises(BFSRError, match=message):
        update(absorbed[0], sites, settings=settings)


def test_formula_that_is_undefined_on_new_rows_calls_for_a_new_search():
    model = fit(linear_table(), formula="c0 + c1*log(a)")
    with pytest.raises(BFSRError, match=r"undefined on some rows of 'far'.*new search"):
        update(model, {"far": linear_table(30, seed=1).eval("a = a - 3")})


def test_update_leaves_the_wrong_valley_that_a_narrow_first_batch_chose():
    table = decay_table(300)
    t = np.linspace(0.5, 1.5, 30)
    first = pd.DataFrame(
        {"t": t, "y": 6.3 - 2.1 * (t - 1) - 0.3 * (t - 1) ** 2 + 0.3 * np.sin(99 * t)}
    )
    old = fit({"first": first}, formula=DECAY)
    new = update(old, {"rest": table})
    assert values(old)["c2"] > 0
    whole = values(fit(pd.concat([first, table]), formula=DECAY))
    assert values(new) == pytest.approx(whole, rel=0.02)


def test_noise_free_rows_are_remembered_exactly():
    old, new = linear_table(100).eval("y = 1 + 2*a + b"), linear_table(50, seed=1)
    model = update(fit(old, formula=LINEAR), {"new": new})
    assert_same_posterior(model, fit(pd.concat([old, new]), formula=LINEAR), 0.01, 0.01)


def test_multi_objective_weighs_a_new_site_as_a_fit_would():
    sites, options = (
        split(linear_table(900), 60, 200),
        {"formula": LINEAR, "method": "multi_objective"},
    )
    old = fit({name: sites[name] for name in ("site00", "site01")}, **options)
    assert_same_posterior(
        update(old, {"site02": sites["site02"]}), fit(sites, **options), 0.01, 0.01
    )


def test_stored_setting_that_an_update_does_not_use_cannot_stop_it():
    record = record_of(fit(linear_table(), {"posterior.draws": 200}, formula=LINEAR))
    search = record.settings["search"] | {"operators": ["gone"], "retired": 3, "generations": -1}
    model = Model(record.model_copy(update={"settings": record.settings | {"search": search}}))
    new = record_of(update(model, {"new": linear_table(50, seed=1)}))
    assert (new.formulas[0].count, new.settings["search"]["offspring"]) == (200, 150)


def test_an_update_stops_where_flat_first_rows_led_to_constants_that_it_cannot_leave():
    rng = np.random.default_rng(9)
    table = pd.DataFrame({"x": rng.uniform(0.5, 10, 300), "z": rng.uniform(1, 3, 300)})
    table["y"] = table.eval("1.3 + 7.7*exp(-0.43*x)") + 0.3 * rng.normal(size=300)
    table = table.sort_values("x", ascending=False)
    with pytest.raises(BFSRError, match="Fit all rows afresh"):
        in_sequence([table[i : i + 30] for i in range(0, 300, 30)], "c0 + c1*exp(c2*x)")
