"""Sums over a site's rows: terms' moments, formulas' deviances, and their curvatures."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ...families.family import Family
from ...families.observations import Observations
from ...families.proportional import step_of
from ...fitting.local import expand, working_problem
from ...formulas.evaluation import Array, Evaluator, Program, evaluate, gather
from ...protocol.answers import Curvatures, Measurement, Measurements, Scores
from ...protocol.questions import Expand, Lens, Measure, Score, Terms
from ...statistics import moments
from ...statistics.curvature import Curvature
from ..disclosure import Concentration, objection
from ..limit.guard import Guard, rounded
from ..limit.ledger import Scaled
from ..policy import Policy
from .objectives import FIGURES

_BLOCK_ROWS = 512  # bounds the memory of a batch of terms, however long the table
_BLOCK_CELLS = 2**21
_ROUNDING_FLOOR = 25  # steps of a rounded outcome, below which its errors are not in proportion


def _blocks(program: Program, registers: list[int], x: Array) -> Iterator[tuple[slice, Array]]:
    """Which rows, and for those the registers' values, with room for one more column."""
    step = max(_BLOCK_ROWS, _BLOCK_CELLS // (len(program.registers) + len(registers)))
    for start in range(0, x.shape[1], step):
        block = x[:, (chosen := slice(start, start + step))]
        yield chosen, gather([*program.run(block), 0.0], [*registers, -1], block.shape[1])


def measure(
    question: Measure,
    family: Family,
    rows: Observations,
    policy: Policy | None,
    guard: Guard | None,
) -> Measurements:
    rows = rows if question.weighted else replace(rows, weights=None)
    return Measurements(
        tuple(measure_terms(part, family, rows, policy, guard) for part in question.parts)
    )


def _refused(part: Terms, rows: Observations, policy: Policy) -> NDArray[np.bool_]:
    """The columns of each term that singles out rows, or of which a derivative does."""
    concentration = Concentration(policy.min_term_rows)
    for _, block in _blocks(*part.code, (rows.source or rows).x):
        concentration.add(block[:-1])
    refused = np.append(concentration.singles_out(), False)
    for term, derivatives in enumerate(part.layout.derivatives):
        refused[[term, *derivatives]] = refused[[term, *derivatives]].any()
    return refused


def _blurs(part: Terms, refused: NDArray[np.bool_], guard: Guard) -> dict[int, Scaled]:
    """By column. The terms that the ledger does not admit join the `refused`."""
    asked, blurs = np.flatnonzero(~refused[: len(part.terms)]).tolist(), dict[int, Scaled]()
    for term, verdict in zip(asked, guard.terms(tuple(part.terms[i] for i in asked)), strict=True):
        columns = part.layout.columns([term])
        refused[columns] = verdict is None
        blurs |= dict(zip(columns, verdict or (), strict=False))
    return blurs


def _coarse(own: moments.Moments) -> moments.Moments:
    """The higher powers only describe a term's shape. Exact ones would give its values."""
    return replace(own, cubes=rounded(own.cubes), fourths=rounded(own.fourths))


def undefined_measurement(part: Terms) -> Measurement:
    nothing = moments.measure(np.full((part.layout.width, 1), np.nan), part.layout)
    nothing.defined[:] = False
    count = len(part.reference.ancillary) if part.reference else 0
    return Measurement(nothing, 0.0, 0.0, 0.0, np.zeros(count), np.zeros((count, count)))


def measure_terms(
    part: Terms, family: Family, rows: Observations, policy: Policy | None, guard: Guard | None
) -> Measurement:
    """A column that the policy refuses is reported as undefined."""
    layout, refused = part.layout, _refused(part, rows, policy) if policy else None
    blurs = _blurs(part, refused, guard) if guard and refused is not None else {}
    outcome, weights, sums = rows.y, rows.weights, (0.0, 0.0, 0.0, np.empty(0), np.empty((0, 0)))
    if reference := part.reference:
        values, ancillary = evaluate(reference.formula, rows.x), reference.ancillary
        least: Array | float = 0.0
        if part.least_share:
            family = family.for_search()
            usual = family.slopes(np.full(len(rows), family.centre), ancillary, rows).weights
            least = part.least_share * usual
        fewest = policy.min_term_rows if policy else 1
        predictor = rows.shifted(values, reference.effects)
        working = working_problem(family, predictor, ancillary, rows, least, fewest)
        if not working or (refused is not None and layout.terms and refused[:-1].all()):
            return undefined_measurement(part)
        outcome, weights, slopes = values + working.residuals, working.weights, working.slopes
        own = slopes.ancillary_score, slopes.ancillary_information
        sums = working.deviance, working.excess, float(slopes.score.sum()), *own

    elif part.lens:
        # A limit knows the terms' leverages only on rows of like weights.
        if guard or not (seen := _through(part.lens, rows, policy.min_term_rows if policy else 1)):
            return undefined_measurement(part)
        outcome, weights, sums = *seen[:2], (0.0, seen[2], *sums[2:])
    # Each block is pooled at once, since its moments can take more memory than its rows.
    squares, total, scatter = _squared_scores(part, family, rows, policy), None, None
    for chosen, block in _blocks(*part.code, rows.x):
        block[-1] = outcome[chosen]
        if refused is not None:
            block[refused] = np.nan
        if guard:
            for i, blur in blurs.items():
                block[i] += guard.change(blur, chosen)
        if squares is not None:
            terms = np.vstack([block[: layout.terms], np.zeros(block.shape[1])])
            new = moments.measure(terms, part.alone, squares[chosen])
            scatter = moments.pool((scatter, new), part.alone) if scatter else new
        new = moments.measure(block, layout, None if weights is None else weights[chosen])
        total = moments.pool((total, new), layout) if total else new
    assert total is not None
    if guard:
        total, scatter = _coarse(total), scatter and _coarse(scatter)
    return Measurement(total, *sums, scatter)


@np.errstate(all="ignore")
def _through(lens: Lens, rows: Observations, fewest: int) -> tuple[Array, Array, float] | None:
    """The outcome, the weights, and what the change of scale adds to the deviance.

    The heaviest few rows weigh the same, or a weighted mean could be one row's.
    """
    sizes = np.hypot(rows.y, evaluate(lens.floor, rows.x))
    if lens.shows == "values":
        # Rows that were rounded to one value share an error, which would be fitted as a stair.
        _, places, counts = np.unique(rows.y, return_inverse=True, return_counts=True)
        sizes = np.hypot(sizes, _ROUNDING_FLOOR * step_of(rows.y) * np.sqrt(counts[places] - 1))
        outcome = rows.y * (1 + 2 * lens.noise * (rows.y / sizes) ** 2)
        weights = (lens.unit / sizes) ** 2
        logs = -np.log(weights)
    elif lens.shows == "sizes":  # a zero has none
        outcome = np.log(np.where(rows.y, np.abs(rows.y), 1))
        weights, logs = np.fmax((rows.y / sizes) ** 2, 1e-30), 2 * outcome
    else:
        outcome, weights, logs = np.sign(rows.y), np.ones(len(rows)), np.zeros(len(rows))
    weights = np.minimum(weights, np.sort(weights)[-fewest:][0])
    excess = float(rows.weighted(logs).sum())
    return (outcome, rows.weighted(weights), excess) if np.isfinite(excess) else None


@np.errstate(all="ignore")
def _squared_scores(
    part: Terms, family: Family, rows: Observations, policy: Policy | None
) -> Array | None:
    """Under a policy the largest few are made equal, or a weighted mean could be one row's."""
    if not (leader := part.leader):
        return None
    predictor = rows.shifted(evaluate(leader.formula, rows.x), leader.effects)
    squares = family.slopes(predictor, leader.ancillary, rows).score ** 2 + 1e-200
    if policy:
        squares = np.minimum(squares, np.sort(squares)[-policy.min_term_rows :][0])
    return squares if squares.sum() < 1e100 else None


@np.errstate(all="ignore")
def score(
    question: Score, family: Family, rows: Observations, policy: Policy | None, guard: Guard | None
) -> Scores:
    points = question.points
    effects, ancillary = (
        np.array([getattr(p, n) for p in points]) for n in ("effects", "ancillary")
    )
    deviances = np.zeros(len(points))
    for chosen, block in _blocks(*question.code, rows.x) if points else ():
        predictors = rows.shifted(block[:-1], effects)
        deviances += family.deviances(predictors, ancillary, rows.take(chosen)).sum(axis=1)
    objections = [objection(policy, point.formula, rows) for point in points]
    if guard:
        objections = [
            a or guard.objection(b.formula) for a, b in zip(objections, points, strict=True)
        ]
        deviances = rounded(deviances)
    defined = (np.abs(deviances) < 1e250) & np.array([not text for text in objections], bool)
    figures = np.zeros((len(question.figures), len(points)))
    for i in np.flatnonzero(defined) if question.figures else ():
        predictor = rows.shifted(evaluate(points[i].formula, rows.x), effects[i])
        values = family.expected(predictor, ancillary[i], rows.offset)
        figures[:, i] = [FIGURES[name](values, family.observed(rows)) for name in question.figures]
    deviances = np.where(defined, np.maximum(deviances, family.least_deviance), 0.0)
    return Scores(rows.count, defined, deviances, figures, next(filter(None, objections), ""))


def curvatures(
    question: Expand,
    family: Family,
    rows: Observations,
    policy: Policy | None,
    guard: Guard | None,
) -> Curvatures:
    formulas = {shape: Evaluator(code, rows.x) for shape, code in question.code.items()}
    fewest, parts = policy.min_term_rows if policy else 1, list[Curvature | None]()
    for i, point in enumerate(question.points):
        if objection(policy, point.formula, rows):
            parts.append(None)
        else:
            prior = question.effects[i].of(rows.site) if question.effects else None
            formula = formulas[point.formula.shape]
            own = guard.blurred(point.formula, formula) if guard else formula
            inverse = question.inverses[i] if question.inverses else None
            parts.append(expand(point, own, family, rows, fewest, prior, inverse) if own else None)
    return Curvatures(tuple(guard.coarse(own, family) if guard and own else own for own in parts))
