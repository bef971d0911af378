"""The formulas that a study reports: a searched one that is not sound gives way to the next."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from ..errors import BFSRError
from ..fitting.finishing import finish, refitted
from ..fitting.problem import Candidate, Findings, Problem
from ..formulas.linear import linear_parts
from ..formulas.tree import inputs, map_leaves, parameters, with_numbers
from ..protocol.dialogue import Dialogue
from ..results.records import PosteriorRecord
from .laws import is_exact
from .posterior.inference import Inference
from .posterior.soundness import fault, tame
from .presentation import describe_posteriors
from .readable import readable
from .selection import Infer

_OF_ONE_FIT = {"separation", "not_converged"}  # warnings that go with the formula they are about
_FEWEST_FOR_A_CONSTANT = 30  # rows; on fewer, a constant does not show that no input matters
_FEWEST_TO_SPARE = 3  # rows beyond a formula's constants


class Choice(NamedTuple):
    chosen: Inference
    formulas: list[PosteriorRecord]  # the chosen one first
    front: list[Candidate]


def as_found(problem: Problem, findings: Findings, infer: Infer, given: bool) -> Dialogue[Choice]:
    inferences = yield from infer(findings.supported)
    formulas = yield from describe_posteriors(inferences, problem, given)
    return Choice(inferences[0], formulas, findings.front)


def revised(problem: Problem, findings: Findings, infer: Infer) -> Dialogue[Choice]:
    """In readable form, the sound ones of the supported formulas, or else a substitute.

    Only that costs further round trips. If nothing is sound, the best stands.
    """
    _warn_of_few_rows(problem, findings.supported[0])
    front = [readable(own, problem) for own in findings.front]
    inferences = yield from _tamed(problem, infer, findings.supported)
    formulas = yield from describe_posteriors(inferences, problem, given=False)
    faults = [fault(problem, *own) for own in zip(inferences, formulas, strict=True)]
    if not any(faults):
        return Choice(inferences[0], formulas, front)
    sound = [own for own, found in zip(inferences, faults, strict=True) if not found]
    unsound = [own.candidate for own, found in zip(inferences, faults, strict=True) if found]
    if not sound and (other := (yield from _substitute(problem, findings, infer, unsound))):
        sound = [other]
        problem.warn(
            "formula_replaced",
            f"The formula with the best score was set aside, because {faults[0]}: "
            f"{formulas[0].template}. This one has fewer constants, and its intervals take its "
            "other numbers as known. To see the first, give it as --formula.",
        )
    if not sound:
        return Choice(inferences[0], formulas, front)
    # Only the first formula's record holds the sites' effects, so the records are made afresh.
    formulas = yield from describe_posteriors(sound, problem, given=False)
    shapes = {own.tree.shape for own in unsound}
    return Choice(sound[0], formulas, [own for own in front if own.tree.shape not in shapes])


def _warn_of_few_rows(problem: Problem, best: Candidate) -> None:
    rows = problem.schema.rows
    if not inputs(best.tree) and rows < _FEWEST_FOR_A_CONSTANT:
        problem.warn(
            "few_rows",
            f"No curve was clearly better than a constant, but {rows:g} rows can hide one. "
            "If you expect a shape, give it as --formula.",
        )
    elif rows - best.tree.free < _FEWEST_TO_SPARE and not is_exact(problem, best):
        problem.warn(
            "few_rows",
            f"The formula has {best.tree.free} constants for {rows:g} rows, so a search can find "
            "such a fit by chance. Validate it on other rows.",
        )


def _tamed(
    problem: Problem, infer: Infer, candidates: list[Candidate]
) -> Dialogue[list[Inference]]:
    inferences = yield from infer([readable(own, problem) for own in candidates])
    for inference in inferences:
        tame(problem, inference)
    return inferences


def _stiffened(candidate: Candidate) -> Candidate:
    """With all constants but the intercept and the weights fixed where they are."""
    tree = candidate.tree
    outer = {parameters(tree)[i] for i in linear_parts(tree).outer}
    tree = map_leaves(tree, lambda leaf: leaf if leaf in outer else with_numbers(leaf))
    return replace(candidate, point=candidate.point.of(tree))


def _substitute(
    problem: Problem, findings: Findings, infer: Infer, unsound: list[Candidate]
) -> Dialogue[Inference | None]:
    """The first sound one of a few formulas, of which the others join `unsound`.

    They are the best one stiffened, which predicts the same, and then the front's smaller ones.
    A warning serves the user better than a constant does.
    """
    best, tried = findings.supported[0], {own.tree.shape for own in findings.supported}
    smaller = [
        own
        for own in sorted(findings.front, key=lambda own: own.score)
        if own.tree.size < best.tree.size and own.tree.shape not in tried and inputs(own.tree)
    ]
    stiff = [_stiffened(best)] * linear_parts(best.tree).bends
    for candidate in [*stiff, *smaller]:
        trial = replace(problem, warnings=[])
        with suppress(BFSRError):  # it may be undefined once it is finished
            found = yield from finish(trial, Findings([candidate], []))
            found = yield from refitted(trial, found, bend=False)  # site noise changes the powers
            (inference,) = yield from _tamed(problem, infer, found.supported[:1])
            (record,) = yield from describe_posteriors([inference], problem, given=False)
            if not fault(problem, inference, record):
                # Stiffened, it still separates, but its weak priors hide that from the new fit.
                gone = _OF_ONE_FIT - {"separation" for own in stiff if own is candidate}
                kept = [w for w in problem.warnings if not (w.code in gone or w in trial.warnings)]
                problem.warnings[:] = kept + trial.warnings
                return inference
        unsound.append(readable(candidate, problem))
    return None
