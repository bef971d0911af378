"""Scores of whole points: the search, the model that it gives, its card, and the nomogram."""

import itertools
import math
import re
from functools import cache

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

from bfsr_flower import BFSRError, load_model, score, update, validate
from bfsr_flower.api import run_study
from bfsr_flower.cli import app
from bfsr_flower.results.model import record_of
from bfsr_flower.site.policy import Policy
from bfsr_flower.study.score.stage import Pointing
from tests.cases import fit, linear_table
from tests.results.test_exports import in_every_tool, postgres, run  # noqa: F401
from tests.secure.studies import tables_of, three

RULE = {"[age>=65]": 1, "[age>=80]": 1, "[bp<100]": 2, "[sex=M]": 1, "[smoker=no]": 1}
LINE = "c0 + c1*age + c2*bp + c3*[sex=F] + c4*smoker + c5*crp"
OUTCOMES = {
    "yes/no": ("ill", {}),
    "survival": ("days", {"data.event": "died"}),
    "competing": ("days", {"data.event": "ending", "model.positive_class": 1}),
    "grades": ("grade", {"model.likelihood": "ordinal"}),
}


def totals(table):
    steps = 1 * (table.age >= 65) + (table.age >= 80)
    return steps + 2 * (table.bp < 100) + (table.sex == "M") + (table.smoker == "no")


def patients(rows=6000, seed=0, worth=0.7):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "age": rng.normal(66, 12, rows).round(),
            "bp": rng.normal(125, 25, rows).round(1),
            "crp": rng.lognormal(2, 1, rows),
            "sex": rng.choice(["F", "M"], rows),
            "smoker": rng.choice(["yes", "no"], rows),
        }
    )
    risk = worth * (totals(table) - 3)
    times, other = rng.exponential(300 * np.exp(-risk)), rng.uniform(50, 900, rows)
    died = 1 * (times < other)
    ending = np.where(died, 1, 2 * (rng.random(rows) < 0.1))
    outcomes = {"days": np.minimum(times, other), "died": died, "ending": ending}
    latent = risk + rng.logistic(size=rows)
    return table.assign(ill=1 * (latent > 0), grade=np.digitize(latent, [-2, -0.5, 1]), **outcomes)


INPUTS = ["age", "bp", "crp", "sex", "smoker"]


def first_model(table, outcome="yes/no", **settings):
    target, own = OUTCOMES[outcome]
    return fit(three(table), own | settings, target, features=INPUTS)


@cache
def model():
    return first_model(patients())


@cache
def card():
    return score(model(), three(patients()), items=8)


def points_of(own):
    return {item["condition"]: item["points"] for item in own.summary()["points"]}


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_a_simulated_score_is_recovered_with_its_thresholds_in_few_round_trips(outcome):
    table = patients(seed=1)
    found = score(first_model(table, outcome), three(table), items=8)
    assert points_of(found) == RULE
    assert found.summary()["round_trips"] <= 20
    assert found.predict(table)["points"].tolist() == totals(table).tolist()


@pytest.mark.parametrize("seed", range(3))
def test_the_search_finds_the_best_score_of_a_table_that_can_be_enumerated(seed):
    rng, names = np.random.default_rng(seed), list("abcde")
    x = 1 * (rng.normal(size=(800, 5)) + rng.normal(size=(800, 1)) > 0.3)
    table = pd.DataFrame(x, columns=names).assign(
        y=1 * (rng.logistic(size=800) < x @ rng.normal(0, 1, 5))
    )
    cells = table.groupby(names).y.agg(["sum", "size"]).reset_index()

    def price(points):
        counts = np.column_stack([cells["sum"], cells["size"] - cells["sum"]])
        line = sm.GLM(counts, sm.add_constant(cells[names] @ points), sm.families.Binomial()).fit()
        return line.deviance + math.log(81) * np.count_nonzero(points) + np.abs(points).sum() / 2

    every = []
    for pair, own in itertools.product(
        itertools.combinations(range(5), 2), itertools.product(range(6), range(-5, 6))
    ):
        if math.gcd(*own) == 1:
            every.append(np.bincount(pair, own, 5))
    found = np.zeros(5)
    for condition, points in points_of(score(fit(table), three(table), items=2)).items():
        found[names.index(condition[1])] = points if condition.endswith("1]") else -points
    assert price(found) == pytest.approx(min(map(price, every)), abs=0.05)


def test_required_inputs_and_trends_are_kept():
    table = patients(3000)
    steered = first_model(table, **{"search.required": "crp", "search.increasing": "bp"})
    conditions = " ".join(points_of(score(steered, three(table), items=3)))
    assert "crp" in conditions
    assert "bp<" not in conditions


def test_its_figures_allow_for_the_search():
    gaps, new = [], patients(20000, seed=99)
    for seed in range(8):
        table = patients(300, seed)
        found = score(fit(three(table), {}, "ill", formula=LINE), three(table))
        summary, true = found.summary(), roc_auc_score(new.ill, found.predict(new)["points"])
        gaps.append(
            [
                summary["headline"]["value"] - true,
                summary["validation"]["in_sample"]["overall"]["auc"] - true,
            ]
        )
    honest, flattering = np.mean(gaps, axis=0)
    assert abs(honest) < 0.025
    assert flattering > honest + 0.015


def test_an_update_keeps_the_points_and_renews_the_risks(tmp_path):
    card().save(tmp_path / "card.json")
    later = patients(seed=2, worth=1.2)
    updated = update(load_model(tmp_path / "card.json"), {"later": later})
    assert points_of(updated) == RULE
    both = pd.concat([patients(), later])
    wanted = sm.Logit(both.ill, sm.add_constant(totals(both))).fit(disp=False).predict()
    np.testing.assert_allclose(updated.predict(both).prediction, wanted, atol=0.02)
    assert record_of(updated).score.rows == np.bincount(totals(both)).tolist()
    judged = validate(card(), {"later": later})
    assert judged.summary()["headline"]["value"] == pytest.approx(
        roc_auc_score(later.ill, totals(later))
    )
    assert sum(record_of(judged).score.rows) == len(later)


@in_every_tool
def test_every_export_takes_it(format_, run, tmp_path):  # noqa: F811
    rows = patients(40, seed=3)[INPUTS]
    got = run(card().export(format_), rows, tmp_path)
    np.testing.assert_allclose(got, card().predict(rows).prediction, rtol=1e-10)


def test_under_masks_and_the_default_policy_with_gaps():
    table = patients()
    table = table.assign(bp=table.bp.mask(table.index % 20 == 0))
    found = run_study(Pointing(first_model(table), 5, {}), tables_of(three(table)), Policy())
    summary, counts = found.summary(), np.array(record_of(found).score.rows)
    assert summary["secure_sums"]
    assert summary["round_trips"] <= 20
    assert points_of(found).keys() == RULE.keys()
    assert counts.sum() == len(table)
    assert not ((counts > 0) & (counts < 3)).any()


def test_mistakes_are_named():
    with pytest.raises(BFSRError, match="needs a yes/no outcome"):
        score(fit(linear_table()), three(linear_table()))
    with pytest.raises(BFSRError, match="from 1 to 20 items"):
        score(model(), three(patients()), items=0)
    noise = pd.concat([patients(150).assign(ill=ill) for ill in (0, 1)])
    with pytest.raises(BFSRError, match="No item tells enough"):
        score(fit(three(noise), {}, "ill", formula=LINE), three(noise))


def test_the_command_writes_the_same_score(tmp_path):
    model().save(tmp_path / "model.json")
    files = [str(tmp_path / f"{name}.csv") for name in three(patients())]
    for path, table in zip(files, three(patients()).values(), strict=True):
        table.to_csv(path, index=False)
    words = [
        "score",
        str(tmp_path / "model.json"),
        *files,
        "--items=8",
        f"--out={tmp_path / 'out'}",
    ]
    assert re.search(r"\[bp<100\] +\+2", CliRunner().invoke(app, words).stdout)
    assert load_model(tmp_path / "out").formula == card().formula


def test_ticking_a_patients_items_agrees_with_predict_and_the_card_with_the_rows(open_report):
    page, table = open_report(card()), patients()
    for words in "age 80 or more", "bp under 100":
        page.get_by_label(words).check()
    assert page.get_by_label("age 65 or more").is_checked()
    patient = pd.DataFrame({"age": [85], "bp": 90, "sex": "F", "smoker": "yes"})
    wanted = card().predict(patient).iloc[0]
    assert page.inner_text("#points") == "4" == f"{wanted['points']:.0f}"
    for name in "prediction", "lower_95", "upper_95":
        assert float(page.get_attribute(f"#{name}", "data-value")) == pytest.approx(
            wanted[name], abs=1e-3
        )
    share, observed = page.locator("tr.reached td").all_inner_texts()[-2:]
    assert (share, observed) == (
        f"{(totals(table) == 4).mean():.0%}",
        f"{table.ill[totals(table) == 4].mean():.1%}",
    )
    page.get_by_label("age 65 or more").uncheck()
    assert page.inner_text("#points") == "2"
    assert page.locator("#totals tbody th").last.inner_text() == "5 or more"
    page.emulate_media(media="print")
    assert page.locator("#card").bounding_box()["height"] < 800


def rulers(page):
    """By title, each tick's label and where it stands."""
    found = page.eval_on_selector_all(
        "#nomogram .ruler",
        """(all) => all.map((own) => [
          own.dataset.title,
          [...own.querySelectorAll(".tick")].map((t) => [t.textContent, +t.getAttribute("x")]),
        ])""",
    )
    return {title: dict(ticks) for title, ticks in found}


def test_reading_the_nomogram_agrees_with_predict(open_report):
    formula = "c0 + c1*age + c2*log(crp) + c3*[sex=F] + c4*[bp<100]"
    own = fit(three(patients()), {}, "ill", formula=formula)
    read = rulers(open_report(own))
    *_, risks = read.values()

    def along(ticks, place, value=float):
        return np.interp(place, [*ticks.values()], [*map(value, ticks)])

    marks = {"age": "80", "crp": next(iter(read["crp"])), "sex": "M", "bp": "under 100"}
    total = sum(along(read["Points"], read[name][mark]) for name, mark in marks.items())
    place = np.interp(total, [*map(float, read["Total points"])], [*read["Total points"].values()])
    risk = along(risks, place, lambda text: float(text[:-1]) / 100)
    patient = pd.DataFrame({"age": [80], "crp": float(marks["crp"]), "sex": "M", "bp": 95})
    assert risk == pytest.approx(own.predict(patient).prediction[0], abs=0.01)


def test_a_formula_with_an_interaction_has_no_nomogram(open_report):
    own = fit(three(patients(900)), {}, "ill", formula="c0 + c1*age*[sex=F] + c2*age")
    assert not rulers(open_report(own))
