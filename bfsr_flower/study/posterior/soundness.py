"""Whether a searched formula's posterior is fit to be published."""

import numpy as np

from ...fitting.constraints import safe_box
from ...fitting.problem import Problem
from ...formulas.linear import linear_parts, positions
from ...formulas.tree import constant_names, with_constants, with_numbers
from ...results.records import PosteriorRecord
from .checks import WORST_NONLINEARITY, outside_their_draws
from .inference import Inference

_HOPELESS_PARETO_K = 1.0  # the importance weights then have no mean
_MOST_WILD = 0.025  # of the draws; more would reach into a 95% interval
_CHECKED_DRAWS = 400  # those whose constants lie furthest out
# Errors below this share of the outcome's SD are the table's rounding. The posterior is then
# narrower than the search's own tolerance, and says nothing against the formula.
_EXACT = 1e-4


def fault(problem: Problem, inference: Inference, record: PosteriorRecord) -> str | None:
    """What is wrong, as the end of a sentence about the formula."""
    candidate, figures, measured = inference.candidate, inference.diagnostics, inference.measured
    if measured.errors[0] <= measured.rows * (_EXACT * problem.schema.target_spread) ** 2:
        return None
    if inference.unidentified(problem.beliefs(candidate)):
        return "the rows cannot tell its constants apart"
    if figures.get("ess_importance") == 0 or figures.get("pareto_k", 0) > _HOPELESS_PARETO_K:
        return "its posterior could not be sampled"
    if figures.get("nonlinearity", 0) > WORST_NONLINEARITY:
        return "it bends too much for the laplace sampler"
    if set(outside_their_draws(record)) & set(constant_names(candidate.tree)):
        return "a constant lay outside its own interval"
    if inference.wild > _MOST_WILD:
        return "plausible constants gave it a pole or an overflow near the inputs' ranges"
    return None


def tame(problem: Problem, inference: Inference) -> None:
    """Counts the draws that the search would not have allowed. If few, others take their place.

    As fixed numbers, draws of an exponent may pass the limits that only steer the search.
    """
    tree, box = inference.candidate.tree, safe_box(problem.schema)
    parts, draws = linear_parts(tree), inference.coordinates.values(inference.points)
    wild = np.count_nonzero(~np.isfinite(draws), axis=1) > 0
    for part in (*parts.terms, parts.fixed):
        if part and part.free and box.range(with_numbers(part)):  # a law may have a pole
            own = draws[:, positions(part, tree)]
            far = np.abs(own.argsort(axis=0).argsort(axis=0) - len(own) / 2).max(axis=1)
            for i in np.argsort(-far)[:_CHECKED_DRAWS]:
                wild[i] |= box.range(with_numbers(with_constants(part, own[i].tolist()))) is None
    inference.wild = float(wild.mean())
    if inference.wild > _MOST_WILD:  # the formula gives way, but needs a record until then
        wild = ~np.isfinite(draws).all(axis=1)
    if wild.any() and not wild.all():
        order = np.arange(len(wild))
        order[wild] = np.random.default_rng(problem.seed).choice(order[~wild], int(wild.sum()))
        inference.points = inference.points[order]
        inference.spreads = inference.spreads[order] if inference.sites else inference.spreads
