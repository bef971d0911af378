"""Fits a formula that the user gave, from many starting values at once."""

import contextlib
from dataclasses import replace

import numpy as np

from ..errors import BFSRError
from ..formulas.linear import linear_parts
from ..formulas.tree import Node, constants, map_leaves, number, parameters, with_constants
from ..protocol.dialogue import Dialogue
from ..protocol.messages import Score
from .additive import Additive
from .fused import fit_and_fuse
from .problem import Candidate, Priors, Problem
from .scoring import Member, Scorer
from .starts import starts

_LOCAL_STARTS = 24
_EVALUATIONS = 200
_STARTS = 200
_MOST_TRIPS = 36
_TIE = 1e-4  # in BIC; of equally good optima the first is taken, whatever rounding error says
_CONVERGED = 1e-11  # the gain in BIC that a further step predicts


def fit_given(problem: Problem, tree: Node, priors: Priors) -> Dialogue[list[Candidate]]:
    """The best fit by least squares or fusion, and other starts if `settle` has work left."""
    if not priors:
        fits = yield from _fit_freely(problem, tree)
        exact = problem.likelihood.least_squares or problem.config.fusion != "exact"
        return fits[:1] if exact else fits
    # The rows alone may leave a constant anywhere, so the priors' means are a second start.
    means = {name: mean for name, (mean, _) in priors.items()}
    initial = means | problem.config.initial_values
    config = problem.config.model_copy(update={"initial_values": initial})
    quiet = replace(problem, config=config, warnings=[])
    fits = [replace((yield from _fit_freely(quiet, tree))[0], priors=priors)]
    fixed = {parameters(tree)[i]: number(mean) for i, (mean, _) in fits[0].beliefs.items()}
    rest = map_leaves(tree, lambda leaf: fixed.get(leaf, leaf))
    with contextlib.suppress(BFSRError):
        others = iter(constants((yield from _fit_freely(quiet, rest))[0].tree))
        values = [fixed[leaf].value if leaf in fixed else next(others) for leaf in parameters(tree)]
        fits.append(replace(fits[0], tree=with_constants(tree, values)))
    return fits


def _fit_freely(problem: Problem, tree: Node) -> Dialogue[list[Candidate]]:
    """The best fit, and then the other optima."""
    count, rows = len(parameters(tree)), problem.schema.rows
    if count >= rows:
        tempered = set(problem.federation.powers) != {1}
        raise BFSRError(
            f"The formula has {count} constants, which is too many for {rows} rows."
            + " That is what the rows count as; lower search.temperature." * tempered
        )
    exact = problem.config.fusion == "exact"
    given = problem.config.initial_values
    trees = starts(tree, problem.schema, given, _STARTS if exact else _LOCAL_STARTS)
    fitted = yield from (
        _fit_pooled(problem, trees) if exact else fit_and_fuse(problem, trees, _EVALUATIONS, 1e-10)
    )
    candidates = [candidate for candidate in fitted if candidate]
    if not candidates:
        raise (yield from undefined(problem, trees[0]))
    least = min(candidate.bic for candidate in candidates)
    best = next(candidate for candidate in candidates if candidate.bic <= least + _TIE)
    return [best, *(candidate for candidate in candidates if candidate.bic > least + _TIE)]


def _fit_pooled(problem: Problem, trees: list[Node]) -> Dialogue[list[Candidate | None]]:
    """Gauss-Newton on pooled moments, one step a trip, with fewer starts in the race each time."""
    scorer = Scorer(problem, penalty=0.0)
    formulas = [
        Additive(parts.terms, parts.intercept is not None, parts.offset)
        for parts in map(linear_parts, trees)
    ]
    measured = yield from scorer.measure(formulas, "fit")
    members = [member for member in scorer.solve(formulas, measured) if member]
    if not members:
        return []
    for trip in range(_MOST_TRIPS):
        ranked = sorted(members, key=lambda m: round((m.score + m.outlook) / 2 / _TIE))
        least = min(member.score for member in members)
        best = next(member for member in members if member.score <= least + _TIE)
        members = [m for m in members if m is best or m in ranked[: max(4, 32 >> trip // 3)]]
        moving = [
            m for m in members if m.score - m.outlook > (_CONVERGED if m is best else 10 * _TIE)
        ]
        if not moving:
            break
        formulas = [member.stepped() for member in moving]
        measured = yield from scorer.measure(formulas, "fit")
        for member, trial in zip(moving, scorer.solve(formulas, measured), strict=True):
            # Near the optimum a step's gain is below the score's rounding error: trust the step.
            if scorer.follow(member, trial, slack=_TIE / 100) and trial:
                members[members.index(member)] = trial
    best = min(members, key=lambda member: member.score)
    if best.score - best.outlook > 0.01:
        problem.warnings.append(
            f"The constants were still moving after {_MOST_TRIPS} steps. Start them nearer with "
            "search.initial_values, and check that the data can determine them all."
        )
    return [Candidate(_fitted(trees[0], m), m.solution.rss, m.bic) for m in members]


def _fitted(tree: Node, member: Member) -> Node:
    """The user's tree with a member's constants."""
    parts, values = linear_parts(tree), np.array(constants(tree))
    linear = [*parts.weights, *([] if parts.intercept is None else [parts.intercept])]
    values[linear] = [*member.solution.weights, member.solution.intercept][: len(linear)]
    values[sorted(set(range(len(values))).difference(linear))] = member.formula.inner()[0]
    return with_constants(tree, values)


def undefined(problem: Problem, tree: Node) -> Dialogue[BFSRError]:
    answers = yield from problem.federation.ask(Score((tree,)), "evaluate")
    sites = list(zip(problem.federation.sites, answers, strict=True))
    for site, answer in sites:
        if answer.objection:
            return BFSRError(
                f"The policy of site {site!r} refuses the formula: {answer.objection}. "
                "The site needs more rows or a looser policy, or must be left out."
            )
    where = ", ".join(repr(site) for site, answer in sites if not answer.defined[0])
    return BFSRError(
        f"The formula is undefined on some rows{f' of {where}' if where else ''}: look for a "
        "division by zero, or a logarithm or root of a value that is not positive. Change the "
        "formula, or give its constants a start with --set search.initial_values=c1=0.5,c2=3."
    )
