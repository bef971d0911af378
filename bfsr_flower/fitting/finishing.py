"""Takes a search's formulas to their modes, and keeps weights finite that the rows do not."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..errors import BFSRError
from ..formulas.evaluation import evaluate
from ..formulas.linear import linear_parts
from ..formulas.tree import constant_names, inputs
from ..phrases import SEPARATION, shift_unit
from ..protocol.dialogue import Dialogue
from .constraints import within_safe_ranges
from .pooled import Fit, fit_pooled, objective_of, undefined, warn_unless_converged
from .problem import SUPPORT, Candidate, Findings, Problem
from .references import against_references

_PLAUSIBLE = 2.5  # log odds for one SD of a term, or for yes against no (Gelman and others, 2008)
_TOLERANCE = 1e-4  # a searched formula's constants are rounded to a tenth of a standard error


def finish(problem: Problem, findings: Findings) -> Dialogue[Findings]:
    """A searched formula's inner constants move only to undo blur, and then within safe ranges."""
    found = findings.supported
    findings = replace(
        findings,
        supported=[against_references(candidate, problem) for candidate in found],
        front=[against_references(candidate, problem) for candidate in findings.front],
    )
    pairs = zip(found, findings.supported, strict=True)
    has_other_priors = any(old.priors and old.tree != new.tree for old, new in pairs)
    if problem.is_limited:
        findings = replace(findings, supported=(yield from _unblurred(problem, findings.supported)))
    if problem.family.is_least_squares and not (problem.effects or has_other_priors):
        return findings  # the search's own weights are the mode
    fits = yield from _fitted(problem, findings.supported, bend=False)
    if not fits:
        raise (yield from undefined(problem, findings.supported[0].point))
    best, *others = yield from kept_finite(problem, fits, bend=False)
    rivals = [fit.candidate for fit in others if not fit.mode.runs_off]
    within = [rival for rival in rivals if rival.score <= best.candidate.score + SUPPORT]
    front = findings.front
    if problem.effects:  # the search scored them unshrunk, which is put right by one amount for all
        gap = best.candidate.score - findings.supported[0].score
        front = [replace(own, bic=own.bic + gap) for own in front]
    return Findings([best.candidate, *within], front)


def _unblurred(problem: Problem, candidates: list[Candidate]) -> Dialogue[list[Candidate]]:
    """A limited search takes its terms' blur for noise. A fit does not, so it moves them all."""
    safe = within_safe_ranges(problem.schema)
    for _ in range(2):  # a blurred step leaves a little of the way
        objectives = [replace(objective_of(problem, own), allowed=safe) for own in candidates]
        pairs = zip(
            (yield from fit_pooled(problem, candidates, objectives)), candidates, strict=True
        )
        candidates = [fit.candidate if fit else own for fit, own in pairs]
        if not problem.family.is_least_squares:
            break
    return sorted(candidates, key=lambda own: own.score)


def sharpened(problem: Problem, given: Candidate) -> Dialogue[tuple[Problem, Candidate]]:
    """A rough fit under a limit, taken to its mode with ever less blur, and twice at the least."""
    problem.warnings[:] = [own for own in problem.warnings if own.code != "not_converged"]
    before, gain = math.inf, 0.0
    while problem.federation.blur < before:
        before, problem = problem.federation.blur, problem.around(given)
        if not (fits := (yield from _fitted(problem, [given], bend=True))):
            raise (yield from undefined(problem, given.point))
        given, gain = fits[0].candidate, fits[0].mode.gain
    if gain > SUPPORT:
        raise BFSRError(
            "The fit stops short of its best constants. The sites' policies refuse those, as they "
            "would single out a patient (min_term_rows, max_leverage), or the rows do not "
            "determine them. Change the formula or the policies."
        )
    return problem, given


def refitted(problem: Problem, findings: Findings, bend: bool) -> Dialogue[Findings]:
    """The same formulas, at their modes under the problem's present powers."""
    fits = yield from _fitted(problem, findings.supported, bend)
    return replace(findings, supported=[fit.candidate for fit in fits] or findings.supported)


def _fitted(problem: Problem, candidates: Sequence[Candidate], bend: bool) -> Dialogue[list[Fit]]:
    objectives = [objective_of(problem, candidate, bend=bend) for candidate in candidates]
    if not bend:
        objectives = [replace(objective, tolerance=_TOLERANCE) for objective in objectives]
    fits = yield from fit_pooled(problem, candidates, objectives)
    return sorted(filter(None, fits), key=lambda fit: fit.candidate.score)


def kept_finite(problem: Problem, fits: list[Fit], bend: bool) -> Dialogue[list[Fit]]:
    """The fits, best first, with priors on their weights if the best one's run off to infinity."""
    if fits[0].mode.runs_off:
        problem.warn(
            "separation",
            f"The formula {SEPARATION[problem.family.name]}, so the rows set no upper limit on "
            f"its constants. A weak prior does: each term's weight is normal, with an SD of "
            f"{_PLAUSIBLE} in {shift_unit(problem.family)} for one SD of the term. Check that no "
            "input gives the outcome away.",
        )
        tamed = [_with_weak_priors(fit.candidate, problem) for fit in fits]
        fits = (yield from _fitted(problem, tamed, bend)) or fits
    warn_unless_converged(fits[0], problem)
    return fits


def _with_weak_priors(candidate: Candidate, problem: Problem) -> Candidate:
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
    vector = candidate.point.vector.copy()
    vector[parts.outer] /= max(1.0, float(np.abs(np.nan_to_num(evaluate(tree, anchors))).mean()))
    return replace(candidate, point=candidate.point.at(vector), priors=priors)
