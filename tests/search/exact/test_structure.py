import numpy as np
import pandas as pd
import pytest
import sympy

from bfsr_flower import fit
from bfsr_flower.formulas.canonical import add, build
from bfsr_flower.formulas.evaluation import evaluate
from bfsr_flower.formulas.tree import constant, input_
from bfsr_flower.search.exact.proposers.snapping import without_a_phase
from bfsr_flower.search.exact.proposers.structure.draft import SUM, Draft, Factor, Fitter, fitted
from bfsr_flower.search.exact.proposers.structure.ranking import grown
from bfsr_flower.search.exact.proposers.structure.spelling import spellings
from bfsr_flower.search.exact.proposers.structure.variables import choices
from bfsr_flower.search.reference import guide
from bfsr_flower.search.reference.sketch import Sketch
from bfsr_flower.statistics.ridge import Loss
from simulations.benchmark.laws import Law
from simulations.benchmark.recovery import is_true_form

LAPLACE = {"posterior.sampler": "laplace"}
OPS = {"exp", "log", "sin", "cos", "min", "max", "tanh"}


def made_up(function, lows, highs):
    x = np.random.default_rng(0).uniform(lows, highs, (200, len(lows))).T
    y, steps = function(*x), 1e-6 * np.eye(len(x))[..., None]
    slopes = np.array([(function(*x + step) - y) / 1e-6 for step in steps])
    noise = 1e-4 * y.var()
    return Sketch(
        range(len(x)), x, y, np.full(200, noise / 50), slopes, noise, 0.0, 0.0, 200, Loss(0, 200, 0)
    )


@pytest.fixture(scope="module")
def drafts():
    """Children and grandchildren of a product of powers, of which one variable has both signs."""
    drawn = made_up(lambda a, b, c: a / (1 + b) + np.cos(a * c), (1, 1, -1), (3, 4, 1))
    (rows,) = choices(drawn, [])
    numbers, free = np.array([0.0, 1, -1, 0, 1]), np.array([1, 1, 1, 0, 0], bool)
    with np.errstate(all="ignore"):
        first = fitted(
            Draft((Factor(SUM, -1, (0,)),), np.ones(1), numbers, free, np.zeros((1, 3))), rows, 9
        )
        found = [fitted(own, rows, 3) for own in grown(first, rows, OPS, 90)]
        for parent in found[:60:10]:
            found += [fitted(own, rows, 3) for own in grown(parent.thawed(rows), rows, OPS, 25)]
    return drawn, rows, [own for own in found if own.misfit < 1e6]


def test_drafts_slopes_are_their_finite_differences(drafts):
    _, rows, found = drafts
    assert {factor.op for own in found for factor in own.factors} == OPS | {SUM}
    for draft in found:
        fitter = Fitter(draft, rows)
        slopes = fitter.jacobian(draft.numbers, fitter.values(draft.numbers))
        for slope, step in zip(slopes, 1e-7 * np.eye(len(draft.free))[draft.free], strict=True):
            above, below = (fitter.values(draft.numbers + own).total for own in (step, -step))
            differences = (above - below) * rows.weights / 2e-7
            assert np.median(np.abs(slope - differences)) < 1e-4 * (1 + np.abs(slope).mean())


def test_every_spelling_has_its_drafts_values(drafts):
    drawn, rows, found = drafts
    spelt = [(draft, tree) for draft in found for tree in spellings(draft, rows)]
    assert len(spelt) > len(found) > 150
    for draft, tree in spelt:
        expected = Fitter(draft, rows).values(draft.numbers).total
        np.testing.assert_allclose(evaluate(tree, drawn.x), expected, rtol=1e-6, atol=1e-8)


def test_inputs_that_act_through_their_difference_become_one_variable():
    drawn = made_up(lambda a, b, c: c * np.exp(a - b), (1, 1, 1), (2, 2, 2))
    joined, *_, plain = choices(drawn, [])
    assert (len(joined.trees), len(plain.trees)) == (2, 3)
    np.testing.assert_allclose(evaluate(joined.trees[0], drawn.x), drawn.x[0] - drawn.x[1])


@pytest.mark.parametrize("op", ["sin", "cos"])
@pytest.mark.parametrize("turns", range(-2, 4))
def test_phase_of_whole_quarter_turns_is_dropped(op, turns):
    x = np.linspace(0, 5, 20)[None]
    wave = build(op, add((constant(turns * np.pi / 2 + 1e-9), input_(0))))
    (turned,) = without_a_phase(wave, OPS)
    assert not turned.free
    np.testing.assert_allclose(evaluate(turned, x), evaluate(wave, x), atol=1e-8)
    assert not list(without_a_phase(build(op, add((constant(0.7), input_(0)))), OPS))


def law(text, **ranges):
    return Law(text, ranges)


def study(known, rows=900, noise=0.01, **settings):
    rng = np.random.default_rng(0)
    table = known.rows(rows, rng)
    table["target"] += rng.normal(0, noise * table["target"].std(), rows)
    return fit({f"s{i}": table[i::3] for i in range(3)}, "target", settings=LAPLACE | settings)


SATURATION = law("a*b/(2.3 + b*c)", a=(1, 4), b=(0.3, 5), c=(1, 3))


@pytest.mark.parametrize(
    "known",
    [
        pytest.param(
            law("(a*b + c*d)/(a + c)", a=(1, 5), b=(1, 5), c=(1, 5), d=(1, 5)),
            marks=pytest.mark.slow,
        ),
        law("a/sqrt(1 - b**2/c**2)", a=(1, 5), b=(1, 2), c=(3, 6)),
        pytest.param(
            law("sqrt((a - b)**2 + (c - d)**2)", a=(1, 5), b=(1, 5), c=(1, 5), d=(1, 5)),
            marks=pytest.mark.slow,
        ),
        law("1.3*sin(2.83*a + 1)", a=(0, 20)),
        pytest.param(
            law("142*min(a/0.9, 1)**-0.302*max(a/0.9, 1)**-1.2*0.9938**b", a=(0.4, 3), b=(18, 90)),
            marks=pytest.mark.slow,
        ),
    ],
    ids=lambda known: known.text,
)
def test_law_is_recovered(known):
    model = study(known)
    assert is_true_form(model.sympy(), known), model.formula


@pytest.fixture
def sketches(monkeypatch):
    seen, original = [], guide.sketch

    def watched(*arguments):
        seen.append(drawn := (yield from original(*arguments)))
        return drawn

    monkeypatch.setattr(guide, "sketch", watched)
    return seen


def test_sketch_is_nearer_the_truth_than_a_row_is_and_knows_the_noise(sketches):
    study(SATURATION, **{"search.generations": 1})
    (drawn,) = (own for own in sketches if own.wide is None)
    truth = evaluate(SATURATION.tree, drawn.x)
    noise = 0.01 * SATURATION.rows(900, np.random.default_rng(0))["target"].std()
    assert np.median(np.abs(drawn.y - truth)) < noise / 4
    assert drawn.noise**0.5 == pytest.approx(noise, rel=0.08)


@pytest.mark.slow
def test_law_with_noise_in_proportion_is_found_under_a_log_link():
    rng = np.random.default_rng(0)
    table = SATURATION.rows(900, rng)
    table["target"] *= rng.lognormal(0, 0.01, 900)
    model = fit({"all": table}, "target", settings=LAPLACE | {"model.likelihood": "lognormal"})
    assert is_true_form(model.sympy(), SATURATION), model.formula


@pytest.mark.slow
def test_only_the_given_operators_are_grafted():
    known = law("a*exp(-b/c)", a=(1, 4), b=(1, 3), c=(1, 3))
    model = study(known, 300, **{"search.operators": "+,-,*,/", "search.generations": 3})
    assert not model.sympy().atoms(sympy.Function)
    assert all(own.exp.is_Integer for own in model.sympy().atoms(sympy.Pow))


@pytest.mark.parametrize("noise", [0, 0.01, 0.7])
def test_easy_table_ends_early_whatever_the_limit(noise):
    known = law("3.1 + 1.7*a - 0.6*b", a=(0, 5), b=(-4, 4))
    model = study(known, 600, noise, **{"search.generations": 200})
    assert {own.name for own in model.sympy().free_symbols} == {"a", "b"}
    assert model.summary()["round_trips"] <= 25
    assert "search_stopped" not in str(model.summary()["warnings"])


@pytest.mark.parametrize("scale", [1e-12, pytest.param(1e12, marks=pytest.mark.slow)])
def test_structure_is_seen_at_any_scale(scale):
    rng = np.random.default_rng(0)
    a, b, c = rng.uniform(1, 4, (3, 600))
    y = a * np.hypot(b, c) + rng.normal(0, 0.03, 600)
    table = pd.DataFrame({"a": a / scale, "b": b * scale, "c": c * scale, "y": y})
    assert fit({"all": table}, "y", settings=LAPLACE).formula == "a*sqrt(b**2 + c**2)"
