"""Laws whose noise grows with their size: when to search for one, and the family that it gets.

Such a search sees the rows through a lens, which is no likelihood. So its formulas are fitted once
more at the end, in the family that suits their noise.
"""

import math
from dataclasses import replace

import numpy as np

from ..families.gaussian import Gaussian
from ..families.links import IDENTITY
from ..families.numeric import NumericFamily
from ..fitting.pooled import fit_pooled, objective_of
from ..fitting.problem import Candidate, Findings, Problem, supported
from ..formulas.ranges import Box
from ..formulas.tree import with_numbers
from ..protocol.dialogue import Dialogue, together
from ..search import settings
from ..search.reference.guide import Guide, in_proportion, likely_turn
from ..search.reference.regression import Reference
from ..search.reference.sketch import most_waves
from . import outcome_model as families
from .steering import steered

_EXACT = 1e-5  # of the outcome's SD
_FEW = 2.0  # of a deviance, for each row
_TOLERANCE = 1e-3  # of a deviance


def guide(
    reference: Reference, chooses: bool, noise: families.Preference | None = None
) -> Dialogue[Guide | None]:
    """None if the rows do not look like such a law's. An earlier formula may show their `noise`."""
    problem, family = reference.problem, reference.problem.family
    if not isinstance(family, NumericFamily) or not (chooses or family.grows):
        return None
    if problem.is_limited or problem.effects:
        return None
    plain = families.with_family(problem, Gaussian(IDENTITY.name, family.mean, family.sd))
    if family.link is not IDENTITY:
        plain = yield from steered(replace(plain, warnings=[]))
    to_beat, turn = (math.inf, noise.family.turn(noise.parameters)) if noise else (reference.aic, 0)
    found = yield from in_proportion(reference, plain, to_beat, turn)
    if found and not noise and (turn := likely_turn(found)):
        again = yield from in_proportion(reference, plain, math.inf, turn)
        found = again if again and again.height < found.height else found
    return found if found and found.unexplained < 2 * settings.LAW_LEAVES else None


def is_promising(relative: Guide, gain: float) -> bool:
    """Given what errors in proportion `gain`: the rows are precise, or their sizes span far."""
    problem = relative.reference.problem
    if relative.unexplained < 2 * settings.EXACT_LEAVES:
        return gain > families.clear_gain(problem)
    return gain > settings.WIDE_GAIN * problem.schema.rows


def gain_over(plain: Guide, relative: Guide) -> float:
    """Where the user has named a family whose noise grows, that has settled it."""
    if plain.reference.problem.family.is_least_squares:
        return plain.height - relative.height
    return math.inf if relative.unexplained < settings.LAW_LEAVES / 2 else 0.0


def is_precise(best: Candidate, relative: Guide) -> bool:
    assert relative.sketch
    return best.deviance < settings.LAW_LEAVES * relative.sketch.total


def is_clear(problem: Problem, best: Candidate, relative: Guide, plain: Guide) -> bool:
    """Whether a search with errors of one size can be spared. Few rows need a wider margin."""
    family, lens = problem.family, relative.reference.problem.lens
    assert lens
    if not (isinstance(family, NumericFamily) and family.grows):
        return False
    if family.turn(best.point.ancillary) > max(lens.unit, family.sd / 3):
        return False
    margin = families.clear_gain(problem) if most_waves(problem) else _FEW * problem.schema.rows
    return best.score < plain.height - margin


def is_exact(problem: Problem, best: Candidate) -> bool:
    """Whether its noise is only rounding."""
    family = problem.family
    return (
        family.noise(best.deviance, problem.schema.rows, best.point.ancillary)
        < _EXACT * family.spread
    )


def in_its_family(
    problem: Problem, findings: Findings, chooses: bool
) -> Dialogue[tuple[Problem, Findings] | None]:
    """The formulas as they are, under the problem's family or the one that suits their noise."""
    own = problem.family
    assert isinstance(own, NumericFamily)
    box = Box([*zip(problem.schema.lows, problem.schema.highs, strict=True)])
    is_positive = (box.reached(with_numbers(findings.supported[0].tree)) or (0, 0))[0] > 0
    others = families.alternatives(problem) if chooses else []
    kinds = [own, *(kind for kind in others if kind.grows and kind.is_positive <= is_positive)]
    kinds = [replace(kind, link_name=IDENTITY.name) for kind in kinds]
    plain = families.with_family(problem, Gaussian(IDENTITY.name, own.mean, own.sd))
    every = [*findings.supported, *findings.front]
    judged = yield from together(*(families.noises(plain, c.point, kinds) for c in every))
    gains = np.array([own.gain for own in judged[0]])
    place = int(np.argmax(gains + families.clear_gain(problem) * (np.arange(len(kinds)) == 0)))
    problem, moved = families.with_family(problem, family := kinds[place]), []
    for candidate, (_, gain, parameters) in zip(every, (own[place] for own in judged), strict=True):
        deviance = -gain - len(parameters) * math.log(problem.schema.rows)
        if family.has_scale:
            deviance = problem.schema.rows * math.exp(2 * parameters[-1])
        point = replace(candidate.point, ancillary=parameters[: len(family.ancillary)])
        bic = float(problem.bic(deviance, candidate.tree.free))
        moved.append(replace(candidate, point=point, deviance=deviance, bic=bic))
    count = len(findings.supported)
    best, front = (
        [c for c in own if math.isfinite(c.bic)] for own in (moved[:count], moved[count:])
    )
    # The lens can overrate a term that few rows carry, so a shorter formula may now be ahead.
    shorter = [c for c in front if best and c.tree.size < min(own.tree.size for own in best)]
    best += [c for c in supported(shorter, 1) if c.score < best[0].score]
    objectives = [replace(objective_of(problem, own), tolerance=_TOLERANCE) for own in best]
    fits = [fit.candidate for fit in (yield from fit_pooled(problem, best, objectives)) if fit]
    return (problem, Findings(supported(fits, count), front)) if fits else None
