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
from ..fitting.finishing import refitted
from ..fitting.problem import Candidate, Findings, Problem
from ..protocol.dialogue import Dialogue, together
from ..search import settings
from ..search.reference.guide import Guide, in_proportion
from ..search.reference.regression import Reference
from . import outcome_model as families
from .steering import steered


def guide(reference: Reference, chooses: bool, has_site_noise: bool) -> Dialogue[Guide | None]:
    problem, family = reference.problem, reference.problem.family
    if not isinstance(family, NumericFamily) or not (chooses or family.grows):
        return None
    if problem.is_limited or problem.effects or has_site_noise:
        return None
    plain = families.with_family(problem, Gaussian(IDENTITY.name, family.mean, family.sd))
    if family.link is not IDENTITY:
        plain = yield from steered(replace(plain, warnings=[]))
    return (yield from in_proportion(reference, plain))


def is_promising(relative: Guide, plain: Guide) -> bool:
    assert relative.sketch
    problem = plain.reference.problem
    margin = families.clear_gain(problem) * (1 if problem.family.is_least_squares else -1)
    return (
        relative.unexplained < 2 * settings.LAW_LEAVES
        and relative.sketch.height < plain.height - margin
    )


def is_precise(best: Candidate, problem: Problem, relative: Guide) -> bool:
    assert relative.sketch
    return best.deviance < settings.LAW_LEAVES * relative.sketch.total


def is_clear(findings: Findings, relative: Guide, plain: Guide) -> bool:
    """Whether a search with errors of one size can be spared."""
    return findings.supported[0].deviance < plain.height


def in_its_family(
    problem: Problem, findings: Findings, chooses: bool
) -> Dialogue[tuple[Problem, Findings] | None]:
    """The formulas as they are, under the problem's family or the one that suits their noise."""
    own = problem.family
    assert isinstance(own, NumericFamily)
    kinds = [own, *(k for k in families.alternatives(problem) if k.grows)] if chooses else [own]
    kinds = [replace(kind, link_name=IDENTITY.name) for kind in kinds]
    plain = families.with_family(problem, Gaussian(IDENTITY.name, own.mean, own.sd))
    every = [*findings.supported, *findings.front]
    judged = yield from together(*(families.noises(plain, c.point, kinds) for c in every))
    place = int(np.argmax([own.gain for own in judged[0]]))
    problem, moved = families.with_family(problem, family := kinds[place]), []
    for candidate, (_, gain, parameters) in zip(every, (own[place] for own in judged), strict=True):
        deviance = -gain - len(parameters) * math.log(problem.schema.rows)
        if family.has_scale:
            deviance = problem.schema.rows * math.exp(2 * parameters[-1])
        point = replace(candidate.point, ancillary=parameters[: len(family.ancillary)])
        bic = float(problem.bic(deviance, candidate.tree.free))
        moved.append(replace(candidate, point=point, deviance=deviance, bic=bic))
    if not math.isfinite(moved[0].bic):
        return None
    count = len(findings.supported)
    kept = ([c for c in own if math.isfinite(c.bic)] for own in (moved[:count], moved[count:]))
    return problem, (yield from refitted(problem, Findings(*kept), bend=True))
