"""Intervals for the chosen formula's constants from the held-out rows alone.

A search picks the terms whose weights happen to look large, so the training rows' intervals cover
too seldom. Rows that it never saw have no such bias.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ...config import PosteriorConfig
from ...errors import BFSRError
from ...fitting.pooled import fit_pooled, objective_of
from ...fitting.problem import Candidate, Problem
from ...fitting.site_effects import with_site_effects
from ...protocol.dialogue import FEWEST_IN_A_TOTAL, Dialogue
from ...results.evidence.records import IntervalRecord
from ...results.records import BatchRecord
from ...search import DEFAULT_METHOD, METHODS
from ...tables.encoding import Holdout
from ..monitor import Monitor
from ..posterior.stage import infer
from ..presentation import describe_posteriors

_DRAWS = 4000


def confirm(
    problem: Problem, candidate: Candidate, batches: Sequence[BatchRecord], names: Sequence[str]
) -> Dialogue[dict[str, IntervalRecord] | None]:
    """Of the constants with these `names`. None without held-out rows, or if they are too few."""
    held = [own for own in batches if own.update == problem.updates and own.rows_held_out]
    if not (held and names):
        return None
    if problem.federation.is_secure and len(held) < FEWEST_IN_A_TOTAL:
        text = "Under secure sums the constants are confirmed only if two sites hold rows out."
        problem.warn("not_confirmed", text)
        return None
    with suppress(BFSRError):  # the formula may be undefined there, or refused by a policy
        own = _on_held_out_rows(problem, held)
        if own.schema.rows > len(candidate.point.vector) + 1 and len(held) > bool(own.effects):
            found = yield from _estimates(own, candidate, names)
            if found:
                return found
    problem.warn(
        "not_confirmed",
        "The held-out rows alone do not determine the constants, so those are not confirmed. "
        "A larger validation.fraction may do.",
    )
    return None


def _on_held_out_rows(problem: Problem, held: Sequence[BatchRecord]) -> Problem:
    """A site that holds none out has the power 0, so that it can still add its masks."""
    federation = problem.federation
    holdout = federation.encoding.holdout
    assert isinstance(holdout, Holdout)
    encoding = replace(federation.encoding, sites=(), holdout=replace(holdout, swapped=True))
    powers = dict.fromkeys(federation.sites, 0.0)
    powers |= {own.site: federation.powers[own.site] for own in held}
    patients = {own.site: own.rows_held_out * own.count / own.rows for own in held}
    rows = sum(count * powers[site] for site, count in patients.items())
    pooled = min(federation.pooled, int(sum(patients.values())))
    federation = replace(federation, powers=powers, encoding=encoding, pooled=pooled)
    schema = replace(problem.schema, rows=rows)
    own = replace(problem, federation=federation, schema=schema, warnings=[], updates=0)
    return with_site_effects(own, [*powers]) if problem.effects else own


def _estimates(
    problem: Problem, candidate: Candidate, names: Sequence[str]
) -> Dialogue[dict[str, IntervalRecord] | None]:
    """Without the priors, which a search takes from the training rows."""
    start = replace(candidate, memory=None, priors={})
    (fit,) = yield from fit_pooled(problem, [start], [objective_of(problem, start)])
    if not (fit and fit.mode.converged) or fit.mode.runs_off:
        return None
    fitted, config = fit.candidate, PosteriorConfig(sampler="laplace", draws=_DRAWS)
    inferences = yield from infer(problem, METHODS[DEFAULT_METHOD], [fitted], config, Monitor())
    if inferences[0].unidentified(problem.beliefs(fitted)):
        return None
    (record,) = yield from describe_posteriors(inferences, problem, given=True)
    if not record.draws.keys() >= {*names}:  # the scaling has folded into another form
        return None
    ends = {name: np.quantile(record.draws[name], [0.025, 0.975]) for name in names}
    return {
        name: IntervalRecord(value=record.values[name], lower_95=low, upper_95=high)
        for name, (low, high) in ends.items()
    }
