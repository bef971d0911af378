"""A baseline hazard of its own shape for each site, as in a Cox model stratified by site.

A site's level is its intercept. Its shape is how its log hazards differ from the shared ones, which
each site finds for itself. Shapes and constants hardly bear on each other, so two turns will do.
"""

from collections.abc import Collection
from dataclasses import replace

from ..families.survival import Survival
from ..fitting.finishing import refitted
from ..fitting.problem import Candidate, Findings, Problem
from ..protocol.dialogue import Dialogue
from ..protocol.questions import Reshape

_TURNS = 2


def with_shapes(
    problem: Problem, candidate: Candidate, known: Collection[str] = ()
) -> Dialogue[Problem]:
    """The `known` sites keep theirs."""
    family = problem.family
    assert isinstance(family, Survival)
    answers = yield from problem.federation.each(Reshape(candidate.point), "fit")
    new = {site: tuple(own.values.tolist()) for site, own in answers.items() if site not in known}
    federation = replace(problem.federation, family=family.with_shapes(new))
    return replace(problem, federation=federation)


def settled_baselines(
    problem: Problem, findings: Findings, bend: bool
) -> Dialogue[tuple[Problem, Findings]]:
    for _ in range(_TURNS):
        problem = yield from with_shapes(problem, findings.supported[0])
        findings = yield from refitted(problem, findings, bend)
    return problem, findings
