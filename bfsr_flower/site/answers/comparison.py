"""How well families describe the scatter of a site's outcomes."""

import numpy as np

from ...families.family import Family
from ...families.numeric import NumericFamily
from ...families.observations import Observations
from ...formulas.evaluation import Array, evaluate
from ...protocol.answers import Counts, LogLikelihoods
from ...protocol.questions import Compare, Rank
from ..disclosure import objection
from ..policy import Policy

_LEAST_MEAN = 0.05  # as a share of the outcome's mean, for a family that needs one above zero
_BLOCK_CELLS = 2**20


@np.errstate(all="ignore")
def compare(
    question: Compare, family: Family, rows: Observations, policy: Policy | None
) -> LogLikelihoods:
    point = question.point
    predictor = rows.shifted(evaluate(point.formula, rows.x), point.effects)
    means = family.expected(predictor, point.ancillary, rows.offset)
    refused = objection(policy, point.formula, rows)

    def at_trials(other: Family, trials: Array) -> Array:
        if refused or not isinstance(other, NumericFamily) or other.invalid(rows.outcomes).any():
            return np.full(len(trials), -np.inf)
        own = np.where(other.is_possible(means), means, _LEAST_MEAN * other.mean)
        blocks = np.array_split(
            trials, min(1 + len(trials) * len(rows) // _BLOCK_CELLS, len(trials))
        )
        sums = [
            np.atleast_2d(rows.weighted(other.log_density(rows.y, own, block))).sum(axis=1)
            for block in blocks
        ]
        return np.nan_to_num(np.concatenate(sums), nan=-np.inf, posinf=-np.inf, neginf=-np.inf)

    return LogLikelihoods(tuple(map(at_trials, question.families, question.trials)))


@np.errstate(all="ignore")
def rank(question: Rank, family: Family, rows: Observations, policy: Policy | None) -> Counts:
    """Under a policy in whole lots, so that no level tells where one outcome lies."""
    point, fewest = question.point, policy.min_category if policy else 1
    if objection(policy, point.formula, rows) or not isinstance(family, NumericFamily):
        return Counts(np.zeros(len(question.levels)))
    predictor = rows.shifted(evaluate(point.formula, rows.x), point.effects)
    means = family.expected(predictor, point.ancillary, rows.offset)
    places = np.sort(family.cdf(rows.y, means, question.parameters))
    counts = np.searchsorted(places, question.levels, "right")
    above = (len(rows) - counts) // fewest * fewest
    return Counts(np.where(counts < above, counts // fewest * fewest, len(rows) - above) * 1.0)
