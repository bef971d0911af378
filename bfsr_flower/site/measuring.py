"""A site's moments of terms, taken over one block of rows after another."""

from collections.abc import Iterator
from itertools import starmap

import numpy as np

from ..bayes.likelihood import Likelihood
from ..bayes.moments import Moments, measure, pool
from ..formulas.evaluation import Array, Program, evaluate, gather
from ..protocol.messages import Measure
from .disclosure import Concentration, objection
from .policy import Policy
from .rows import Rows

_BLOCK_ROWS = 512  # bounds the memory of a batch of terms, however long the table
_BLOCK_CELLS = 2**21
_WILD = 1e60


def blocks(program: Program, registers: list[int], rows: Rows) -> Iterator[tuple[slice, Array]]:
    """Which rows, and for those the registers' values and then the outcome."""
    step = max(_BLOCK_ROWS, _BLOCK_CELLS // (len(program.registers) + len(registers)))
    for start in range(0, len(rows.y), step):
        block = rows.values[:, (chosen := slice(start, start + step))]
        yield (
            chosen,
            gather([*program.run(block[:-1]), block[-1]], [*registers, -1], block.shape[1]),
        )


def measure_rows(question: Measure, rows: Rows, policy: Policy | None) -> Moments:
    """A column that the policy refuses is reported as undefined."""
    layout, source = question.layout, blocks(*question.code, rows)
    if policy is None:
        return _measure(question, source, rows, 1)
    refused = np.zeros(layout.width, bool)
    if question.reference is not None and question.terms == (question.reference,):
        refused[:] = bool(objection(policy, question.reference, rows))
    else:
        concentration = Concentration(policy.min_term_rows)
        for _, block in blocks(*question.code, rows):
            concentration.add(block[:-1])
        refused[:-1] = concentration.singles_out()
    for term, derivatives in enumerate(layout.derivatives):
        refused[[term, *derivatives]] = refused[[term, *derivatives]].any()
    refused[-1] = False
    hidden = ((chosen, np.where(refused[:, None], np.nan, block)) for chosen, block in source)
    if question.reference is not None and layout.terms and refused[:-1].all():
        return measure(np.full((layout.width, 1), np.nan), layout)  # not even the misfit
    return _measure(question, hidden, rows, policy.min_term_rows)


def _measure(
    question: Measure, source: Iterator[tuple[slice, Array]], rows: Rows, fewest: int
) -> Moments:
    layout, likelihood = question.layout, rows.likelihood
    if question.reference is None:
        return pool((measure(block, layout) for _, block in source), layout)
    # Where the reference is undefined so are its terms, and the moments say so.
    values = np.clip(np.nan_to_num(evaluate(question.reference, rows.x)), -_WILD, _WILD)
    if likelihood.least_squares:
        weights, outcome, misfits = None, rows.y, likelihood.misfits(values, rows.y)
        squares = float(misfits.sum())
    else:
        if rows.encoding.profiled:
            values += _own_intercept(likelihood, values, rows.y)
        weights = np.maximum(likelihood.weights(values), question.least_weight)
        heaviest = np.sort(weights)[-fewest:]
        if heaviest[1:].sum() > weights.sum() / 2:  # weighted means would be those rows' values
            weights = np.minimum(weights, heaviest[0])
        residuals = (rows.y - likelihood.mean(values)) / weights
        outcome, misfits = values + residuals, likelihood.misfits(values, rows.y)
        squares = float(weights @ residuals**2)

    def measured(chosen: slice, block: Array) -> Moments:
        block[-1] = outcome[chosen]
        return measure(block, layout, None if weights is None else weights[chosen])

    total = pool(starmap(measured, source), layout)
    return total.about(misfits, squares)


def _own_intercept(likelihood: Likelihood, values: Array, y: Array) -> float:
    """The shift that suits this site best. Half a row of each class keeps it finite."""
    shift, wanted = 0.0, (y.sum() + 0.5) / (len(y) + 1)
    for _ in range(30):
        slope = max(float(likelihood.weights(values + shift).mean()), 1e-12)
        step = float(np.clip((wanted - likelihood.mean(values + shift).mean()) / slope, -1, 1))
        shift += step
        if abs(step) < 1e-6:
            break
    return shift
