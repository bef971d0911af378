"""A candidate as the user sees it: in their names and units, with constants of sensible length."""

import math
from collections.abc import Sequence

import numpy as np

from ..bayes.coordinates import Coordinates
from ..bayes.curvature import Curvature
from ..bayes.memory import summarise
from ..formulas import symbolic
from ..formulas.canonical import UndefinedError, canonical
from ..formulas.evaluation import Array, evaluate
from ..formulas.tree import (
    Node,
    anonymous,
    constant,
    constant_names,
    constants,
    is_fraction,
    labelled,
    map_leaves,
    number,
    parameters,
    walk,
    with_constants,
)
from ..protocol.dialogue import Dialogue
from ..results.records import FormulaRecord, MemoryRecord, OffsetRecord, PosteriorRecord
from ..search.intercepts import without_offsets
from ..search.objectives import error_figure
from ..search.problem import Candidate, Problem
from ..search.settling import linearise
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
    if not (given or problem.updates):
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
    noise = {"sigma": sigma} if problem.likelihood.least_squares else {}
    (error,) = error_figure(problem.schema, candidate.rss / problem.schema.rows).values()
    if not (given or problem.updates):
        tree = symbolic.simplified(tree, names)
    return FormulaRecord(
        formula=symbolic.text(tree, names),
        template=symbolic.template(tree, names),
        values=dict(zip(constant_names(tree), constants(tree), strict=True)) | noise,
        error=error,
        complexity=symbolic.complexity(tree, names),
        bic=candidate.bic,
        score=candidate.score,
        objectives=candidate.objectives,
    )


def describe(candidate: Candidate, problem: Problem) -> FormulaRecord:
    """A formula from the search."""
    return _record(_in_user_units(candidate, np.empty((0, 0)))[0], candidate, problem, given=False)


def describe_posteriors(
    inferences: list[Inference], problem: Problem, given: bool
) -> Dialogue[list[PosteriorRecord]]:
    draws = [inference.coordinates.draws(inference.points) for inference in inferences]
    shown = [_in_user_units(i.candidate, d[:, :-1]) for i, d in zip(inferences, draws, strict=True)]
    charts = [inference.coordinates for inference in inferences]
    curvatures: list[Curvature | None] = [inference.curvature for inference in inferences]
    if inferences[0].candidate.standardised:  # the memory is of the constants as they are printed
        charts = [Coordinates(tree, problem.schema.anchors) for tree, _ in shown]
        candidates = [Candidate(tree, rss=0.0, bic=0.0) for tree, _ in shown]
        curvatures = yield from linearise(problem, candidates, charts)
    records = []
    for i, (inference, (tree, values)) in enumerate(zip(inferences, shown, strict=True)):
        memory, sites = None, {}
        if curvature := curvatures[i]:
            memory = MemoryRecord(
                estimate=constants(tree),
                summary=summarise(curvature, charts[i].jacobian()).tolist(),
                weight=curvature.rows,
                kurtosis=curvature.kurtosis,
            )
        if names := problem.federation.encoding.sites:
            tree, values, offsets = without_offsets(tree, values, problem)
            sites = {
                name: OffsetRecord(value=own[0], draws=own[1:])
                for name, own in zip(names, offsets.T.tolist(), strict=True)
            }
        record, priors = (
            _record(tree, inference.candidate, problem, given),
            inference.candidate.priors,
        )
        columns = [*values.T.tolist(), np.exp(draws[i][:, -1]).tolist()]
        records.append(
            PosteriorRecord(
                **dict(record),
                log_evidence=inference.log_evidence,
                log_prior=-inference.candidate.penalty / 2,
                priors={name: priors[name] for name in record.values if name in priors},
                chains=inference.chains,
                diagnostics=inference.diagnostics,
                draws=dict(zip(record.values, columns, strict=False)),
                site_offsets=sites,
                memory=memory,
            )
        )
    return records


def front(sampled: Sequence[FormulaRecord], others: list[FormulaRecord]) -> list[FormulaRecord]:
    """The chosen formula and all that no smaller one beats, or a Pareto front; smallest first."""
    chosen, kept = sampled[0], list[FormulaRecord]()
    if chosen.objectives:
        kept = others
    else:
        for record in sorted([*sampled, *others], key=lambda r: (r.complexity, r.bic)):
            if not kept or record.bic < kept[-1].bic - 1e-6:
                kept.append(record)
    distinct = {record.template: record for record in [*kept, chosen]}
    return sorted(distinct.values(), key=lambda r: (r.complexity, r.bic))
