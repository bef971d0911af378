"""What a coordinator can solve from the sums of an ordinary study."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import nnls

from bfsr_flower.api import run_study
from bfsr_flower.fitting.local import working_problem
from bfsr_flower.formulas.evaluation import evaluate, gather, jacobian
from bfsr_flower.formulas.tree import inputs, labelled
from bfsr_flower.protocol.questions import Terms
from bfsr_flower.site import site as site_module
from bfsr_flower.site.answers import own as own_answers
from bfsr_flower.study.fit import Fitting
from bfsr_flower.study.plan import Plan, make_config
from bfsr_flower.tables.reading import Table

HUNDREDTHS = np.arange(30, 500) / 100
CREATININE = 1  # inputs are in the order of their names


def kidneys(rows, outcome, seed=0):
    """Made-up patients, whose kidney function follows the MDRD equation."""
    rng = np.random.default_rng([rows, seed])
    table = pd.DataFrame(
        {
            "age": rng.normal(58, 13, rows).clip(18, 95).round(),
            "creatinine": rng.lognormal(0.25, 0.3, rows).round(2),
            "sex": rng.choice(["F", "M"], rows),
            "weight": rng.normal(78, 14, rows).round(1),
        }
    )
    egfr = 175 * table.creatinine**-1.154 * table.age**-0.203 * np.where(table.sex == "F", 0.742, 1)
    if outcome == "numeric":
        return table.assign(y=rng.normal(egfr, 4).round(1))
    if outcome == "yes/no":
        return table.assign(y=1 * (egfr + 10 * rng.logistic(size=rows) < 52))
    times, ends = rng.exponential(np.exp(egfr / 25)), rng.uniform(2, 30, rows)
    return table.assign(y=np.minimum(times, ends).round(2) + 0.01, event=1 * (times < ends))


class Heard(NamedTuple):
    """One site's sums of some columns times an unknown number for each row, and that number."""

    occasion: object  # sums of one occasion are with the same numbers
    x: np.ndarray
    unknown: np.ndarray
    columns: np.ndarray
    sums: np.ndarray  # NaN where the site gave none
    part: Terms | None = None
    moments: object = None


def _occasion(family, point, rows):
    exact = family.is_least_squares or not point
    return len(rows), exact or (family.name, point.formula, point.ancillary.tobytes())


def _columns(terms, x):
    program, registers = terms.code
    return np.nan_to_num(gather(program.run(x), registers, x.shape[1]), posinf=0, neginf=0)


def _of_moments(part, family, rows, moments):
    unknown, share = rows.weighted(rows.y), part.least_share
    if point := part.reference:
        values = evaluate(point.formula, rows.x)
        usual = family.slopes(np.full(len(rows), family.centre), point.ancillary, rows).weights
        own = working_problem(family, values, point.ancillary, rows, share * usual, 3)
        unknown = own.weights * (values + own.residuals) if own else unknown
    sums = moments.crossed[-1] + moments.rows * moments.means * moments.means[-1]
    sums[-1] = moments.rows * moments.means[-1]
    sums[~(moments.defined & moments.defined[-1]) | (sums == 0)] = np.nan
    columns = np.vstack([_columns(part, rows.x), np.ones(len(rows))])
    occasion = _occasion(family, point, rows)
    return Heard((occasion, share), rows.x, unknown, columns, sums, part, moments)


def _of_curvature(point, family, rows, curvature):
    tree = labelled(point.formula)
    values, slopes = evaluate(tree, rows.x), np.nan_to_num(jacobian(tree, rows.x))
    own = working_problem(family, values, point.ancillary, rows, fewest=3)
    unknown, sums = np.zeros(len(rows)), np.full(len(slopes), np.nan)
    if own and curvature:
        unknown = own.weights * (values + own.residuals)
        sums = (curvature.slopes.T @ curvature.residuals)[: len(slopes)]
        sums = sums + slopes @ (own.weights * values)
    return Heard((_occasion(family, point, rows), 0.0), rows.x, unknown, slopes, sums)


def listen(sites, policy, formula=None, **settings):
    """The model, and for each site all its answers' sums, as they are before any mask."""
    heard, answers = defaultdict(list), {}

    def measure(question, family, rows, policy, guard, *more):
        found = answers["measure"](question, family, rows, policy, guard, *more)
        if question.weighted:
            for part, own in zip(question.parts, found.parts, strict=True):
                heard[speaker].append(_of_moments(part, family, rows, own.moments))
        return found

    def curvatures(question, family, rows, policy, guard, *more):
        found = answers["curvatures"](question, family, rows, policy, guard, *more)
        for point, own in zip(question.points, found.parts, strict=True):
            heard[speaker].append(_of_curvature(point, family, rows, own and own.rows and own))
        return found

    def _refit(*args):
        """The curvature that a site takes from the total stays with it."""
        count, found = len(heard[speaker]), answers["_refit"](*args)
        del heard[speaker][count:]
        return found

    def answer(site, *args, **options):
        nonlocal speaker
        speaker = site.name
        return answers["answer"](site, *args, **options)

    speaker, timed = "", {"data.event": "event"} if "event" in sites[0] else {}
    config = make_config({"posterior.sampler": "laplace"} | timed | settings)
    tables = {f"site{i}": Table.of(own, "file") for i, own in enumerate(sites)}
    with pytest.MonkeyPatch.context() as patch, np.errstate(all="ignore"):
        for owner, spy in (
            (site_module, measure),
            (site_module, curvatures),
            (own_answers, _refit),
            (site_module.Site, answer),
        ):
            answers[spy.__name__] = getattr(owner, spy.__name__)
            patch.setattr(owner, spy.__name__, spy)
        model = run_study(Fitting(Plan("y", config, formula=formula)), tables, policy)
    return model, [*heard.values()]


def _pooled(by_site):
    """Each question's columns and sums over these sites, and all sites' answers."""
    for answers in zip(*by_site, strict=True):
        sums = np.sum([own.sums for own in answers], axis=0)
        yield np.hstack([own.columns for own in answers]), sums, answers


def _solved(columns, sums):
    """The least squares solution, and which of its entries the sums determine."""
    sizes = np.linalg.norm(columns, axis=1) + 1e-300
    left, values, right = np.linalg.svd(columns / sizes[:, None], full_matrices=False)
    seen = values > 1e-10
    solution = (sums / sizes) @ left[:, seen] / values[seen] @ right[seen]
    return solution, (right[seen] ** 2).sum(axis=0) > 0.999


def read_by_an_insider(by_site):
    """How many outcomes someone reads who knows every patient's inputs, and the secret weights."""
    occasions, read = defaultdict(list), set()
    for columns, sums, answers in _pooled(by_site):
        sizes = np.abs(columns).max(axis=1)
        if (given := np.isfinite(sums) & (sizes > 1e-6) & (sizes < 1e12)).any():
            unknown = np.concatenate([own.unknown for own in answers])
            occasions[answers[0].occasion].append((columns[given], sums[given], unknown))
    for questions in occasions.values():
        columns, sums, (truth, *_) = zip(*questions, strict=True)
        solution, is_determined = _solved(np.vstack(columns), np.concatenate(sums))
        is_right = np.abs(solution - truth) < 1e-4 * truth.std()
        read |= {*np.flatnonzero(is_determined & is_right).tolist()}
    return len(read)


def _raw_powers(moments, layout, i):
    """The sums of a term's first four powers."""
    n, m, s = moments.rows, moments.means[i], moments.squares(layout)[i]
    c, f = moments.cubes[i], moments.fourths[i]
    third, fourth = c + 3 * m * s + n * m**3, f + 4 * m * c + 6 * m * m * s + n * m**4
    return np.array([n * m, s + n * m * m, third, fourth])


def read_from_a_histogram(by_site):
    """How many patients' creatinine, age, sex and outcome follow from the sums alone.

    The moments of the terms in creatinine give its histogram, by a non-negative solve. Their
    cross-products then give the other columns' sums at each value.
    """
    x, y = (np.hstack([own[0][i] for own in by_site]) for i in (1, 2))
    grid = np.zeros((len(x), len(HUNDREDTHS)))
    grid[CREATININE] = HUNDREDTHS
    powers, totals, crossed = [np.ones(len(HUNDREDTHS))], [x.shape[1]], defaultdict(list)
    for _, sums, answers in _pooled(by_site):
        if not (part := answers[0].part) or part.reference:
            continue
        layout, values = part.layout, _columns(part, grid)
        others = {
            t.label: i for i, t in enumerate(part.terms) if t.op == "input" and i in part.base
        }
        for i, term in enumerate(part.terms):
            if (
                inputs(term) == {CREATININE}
                and np.isfinite(sums[i])
                and np.abs(values[i]).max() < 1e30
            ):
                powers += [values[i] ** k for k in range(1, 5)]
                totals += [*sum(_raw_powers(own.moments, layout, i) for own in answers)]
                for j in layout.columns([i]):
                    for name, k in (others | {"y": layout.outcome}).items():
                        parts = [own.moments for own in answers]
                        total = sum(
                            own.crossed[layout.base_row[k], j]
                            + own.rows * own.means[j] * own.means[k]
                            for own in parts
                        )
                        if all(own.defined[k] for own in parts):
                            crossed[name].append((values[j], total))
    sizes = np.linalg.norm(powers, axis=1) + 1e-300
    left, values, right = np.linalg.svd(powers / sizes[:, None], full_matrices=False)
    seen = values > 1e-12
    counts = nnls(right[seen], totals / sizes @ left[:, seen] / values[seen], maxiter=10**5)[0]
    found, at_each = counts.round() > 0, {}
    for name, equations in crossed.items() if found.any() else ():
        columns, sums = map(np.array, zip(*equations, strict=True))
        at_each[name] = _solved(columns[:, found], sums)[0]
    if not at_each.keys() >= {0, 2, "y"}:
        return 0
    guesses = np.array([at_each[0], HUNDREDTHS[found], at_each[2], at_each["y"]])
    truth = np.vstack([x[:3], y])
    gaps = np.abs(guesses[:, counts[found].round() == 1, None] - truth[:, None])
    return int((gaps < np.array([0.5, 0.005, 0.5, 0.05])[:, None, None]).all(axis=0).sum())
