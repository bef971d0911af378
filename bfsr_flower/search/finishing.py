"""Takes the formulas of a search, or a given one, to the mode of their posterior."""

from dataclasses import replace

import numpy as np

from ..formulas.evaluation import evaluate
from ..formulas.linear import linear_parts
from ..formulas.tree import constant_names, constants, inputs, with_constants
from ..protocol.dialogue import Dialogue
from .given import undefined
from .intercepts import priced, with_offsets
from .problem import SUPPORT, Candidate, Findings, Problem
from .settling import settle, warn_if_moving

_PLAUSIBLE = 2.5  # log odds for one SD of a term, or for yes against no (Gelman and others, 2008)


def finish(problem: Problem, findings: Findings, given: bool) -> Dialogue[Findings]:
    """A searched formula keeps its inner constants, since only the search knows which are safe."""
    starts, front = findings.supported, findings.front
    if problem.schema.sites:
        starts = [with_offsets(candidate, problem) for candidate in starts]
        front = [priced(candidate, problem) for candidate in front]
    inexact = problem.schema.binary and problem.config.fusion == "exact"
    if not (inexact or starts[0].priors):
        return findings
    modes = yield from settle(problem, starts, bend=given)
    modes.sort(key=lambda mode: mode.height + mode.candidate.penalty)
    if modes and modes[0].separated:
        problem.warnings.append(
            "The formula separates the two classes perfectly, in all rows or in some group of "
            "them, so the rows set no upper limit on its constants. A weak prior does: each "
            f"term's weight is normal, with an SD of {_PLAUSIBLE} in log odds for one SD of the "
            "term. Check that no input gives the outcome away."
        )
        modes = yield from settle(problem, [_tamed(m.candidate, problem) for m in modes], given)
    if not modes:
        raise (yield from undefined(problem, starts[0].tree))
    warn_if_moving(modes[0], problem)
    best = modes[0].candidate.score
    rivals = [m.candidate for m in modes[1:] if not m.separated]
    return Findings([modes[0].candidate, *(c for c in rivals if c.score <= best + SUPPORT)], front)


def _tamed(candidate: Candidate, problem: Problem) -> Candidate:
    """With a prior on each weight that has none, and shrunk to where Newton's steps work again."""
    tree, anchors, priors = candidate.tree, problem.schema.anchors, dict(candidate.priors)
    parts, encoding = linear_parts(tree), problem.federation.encoding
    flags = {variable.name for variable in encoding.variables if variable.kind == "flag"}
    binary = {i for i, x in enumerate(encoding.inputs) if x.level is not None or x.column in flags}
    for weight, term in zip(parts.weights, parts.terms, strict=True):
        values = evaluate(term, anchors)
        values = values[np.isfinite(values)]
        scale = float(values.std()) if len(values) and not inputs(term) <= binary else 1.0
        priors.setdefault(constant_names(tree)[weight], (0.0, _PLAUSIBLE / (scale or 1.0)))
    values = np.array(constants(tree))
    linear = [i for i in (*parts.weights, parts.intercept) if i is not None]
    values[linear] /= max(1.0, float(np.abs(np.nan_to_num(evaluate(tree, anchors))).mean()))
    return replace(candidate, tree=with_constants(tree, values), priors=priors)
