"""A candidate as the user sees it: in their names and units, with constants of sensible length."""

import math

import numpy as np

from ..formulas import symbolic
from ..formulas.canonical import UndefinedError, canonical
from ..formulas.evaluation import Array, evaluate
from ..formulas.tree import (
    Node,
    anonymous,
    constant,
    constants,
    is_fraction,
    labelled,
    map_leaves,
    number,
    parameters,
    walk,
    with_constants,
)
from ..results.records import FormulaRecord, PosteriorRecord
from ..search.problem import Candidate, Problem
from .inference import Inference

_DIGITS = 4
_GIVEN_DIGITS = 12  # a given formula's constants get compared with other software's


def _fold_scaling(tree: Node) -> Node:
    return canonical(anonymous(tree))


def _in_user_units(candidate: Candidate, draws: Array) -> tuple[Node, Array]:
    """The tree with its scaling folded into the constants, and the draws of those constants.

    If some draw folds into another shape, as a change of sign can cause, the scaling stays.
    """
    if not candidate.standardised:
        return candidate.tree, draws
    try:
        tree = _fold_scaling(candidate.tree)
        folded = [_fold_scaling(with_constants(candidate.tree, draw)) for draw in draws]
    except UndefinedError:
        return candidate.tree, draws
    if any(other.shape != tree.shape for other in folded):
        return candidate.tree, draws
    values = np.array([constants(other) for other in folded]).reshape(len(draws), tree.free)
    return labelled(tree), values


def _rounded(tree: Node, problem: Problem, sigma: float, given: bool) -> Node:
    """Each scalar at the fewest digits that move typical values by a tenth of a standard error."""
    anchors = problem.schema.anchors
    anchors = anchors[:, np.isfinite(evaluate(tree, anchors))]
    if not anchors.shape[1]:
        return tree
    scalars = parameters(tree)
    if not given:
        scalars += sorted({node for _, node in walk(tree) if node.op == "number"})
    tolerance = 0.1 * sigma / math.sqrt(problem.schema.rows * max(len(scalars), 1))
    for leaf in scalars:
        if leaf.op == "number" and is_fraction(leaf.value):
            continue
        before = evaluate(tree, anchors)
        for digits in range(_GIVEN_DIGITS if given else _DIGITS, 17):
            value = float(f"{leaf.value:.{digits}g}")
            short = _substitute(
                tree, leaf, constant(value, leaf.label) if leaf.free else number(value)
            )
            if np.abs(evaluate(short, anchors) - before).mean() <= tolerance:
                tree = short
                break
    return tree


def _substitute(tree: Node, old: Node, new: Node) -> Node:
    return map_leaves(tree, lambda leaf: new if leaf == old else leaf)


def _record(tree: Node, candidate: Candidate, problem: Problem, given: bool) -> FormulaRecord:
    names = problem.schema.inputs
    sigma = problem.likelihood.sigma(candidate.rss, problem.schema.rows)
    tree = _rounded(tree, problem, sigma, given)
    if not given:
        tree = symbolic.simplified(tree, names)
    return FormulaRecord(
        formula=symbolic.text(tree, names),
        template=symbolic.template(tree, names),
        values={f"c{leaf.label}": leaf.value for leaf in parameters(tree)} | {"sigma": sigma},
        complexity=symbolic.complexity(tree, names),
        bic=candidate.bic,
        score=candidate.score,
    )


def describe(candidate: Candidate, problem: Problem, given: bool = False) -> FormulaRecord:
    return _record(_in_user_units(candidate, np.empty((0, 0)))[0], candidate, problem, given)


def describe_posterior(inference: Inference, problem: Problem, given: bool) -> PosteriorRecord:
    draws = inference.coordinates.draws(inference.points)
    tree, values = _in_user_units(inference.candidate, draws[:, :-1])
    record = _record(tree, inference.candidate, problem, given)
    columns = [*values.T.tolist(), np.exp(draws[:, -1]).tolist()]
    return PosteriorRecord(
        **dict(record),
        log_evidence=inference.log_evidence,
        log_prior=-inference.candidate.penalty / 2,
        chains=inference.chains,
        diagnostics=inference.diagnostics,
        draws=dict(zip(record.values, columns, strict=True)),
    )


def front(records: list[FormulaRecord]) -> list[FormulaRecord]:
    """The formulas that no smaller one beats, smallest first."""
    kept: list[FormulaRecord] = []
    for record in sorted(records, key=lambda r: (r.complexity, r.bic)):
        if not kept or record.bic < kept[-1].bic - 1e-6:
            kept.append(record)
    return kept
