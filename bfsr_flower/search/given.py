"""Fits a formula that the user gave, from many starting values at once."""

from ..errors import BFSRError
from ..formulas.tree import Node, parameters
from ..protocol.dialogue import Dialogue
from ..protocol.messages import Score
from .fused import fit_and_fuse
from .problem import Candidate, Findings, Problem
from .starts import starts

_LOCAL_STARTS = 24
_EVALUATIONS = 200
_TIE = 1e-4  # in BIC; of equally good optima the first is taken, whatever rounding error says


def fit_given(problem: Problem, tree: Node) -> Dialogue[Findings]:
    count, rows = len(parameters(tree)), problem.schema.rows
    if count >= rows:
        raise BFSRError(f"The formula has {count} constants, so it needs more than {rows} rows.")
    trees = starts(tree, problem.schema, problem.config.initial_values, _LOCAL_STARTS)
    fitted = yield from fit_and_fuse(problem, trees, _EVALUATIONS)
    candidates: list[Candidate] = [candidate for candidate in fitted if candidate]
    if not candidates:
        raise (yield from _undefined(problem, trees[0]))
    least = min(candidate.bic for candidate in candidates)
    best = next(candidate for candidate in candidates if candidate.bic <= least + _TIE)
    return Findings([best], [best])


def _undefined(problem: Problem, tree: Node) -> Dialogue[BFSRError]:
    answers = yield from problem.federation.ask(Score((tree,)), "evaluate")
    sites = zip(problem.federation.sites, answers, strict=True)
    where = ", ".join(repr(site) for site, answer in sites if not answer.defined[0])
    return BFSRError(
        f"The formula is undefined on some rows{f' of {where}' if where else ''}: look for a "
        "division by zero, or a logarithm or root of a value that is not positive. Change the "
        "formula, or give its constants a start with --set search.initial_values=c1=0.5,c2=3."
    )
