"""How a site's own baseline hazard differs in shape from the shared one."""

import numpy as np

from ...errors import BFSRError
from ...families.family import Family
from ...families.observations import Observations
from ...families.survival import Survival
from ...formulas.evaluation import evaluate
from ...protocol.answers import Counts
from ...protocol.questions import Reshape
from ..disclosure import objection
from ..policy import Policy

_PRIOR_SD = 1.5  # of a difference in log hazards; it keeps one finite in an interval without events
_STEPS = 12
_DIGITS = 2


@np.errstate(all="ignore")
def reshape(question: Reshape, family: Family, rows: Observations, policy: Policy | None) -> Counts:
    """By Newton's method on the site's level and its shape. A refused formula gets zeros."""
    if not isinstance(family, Survival):
        raise BFSRError("Only a survival model has a baseline hazard.")
    point, family = question.point, family.at_site(None)
    predictor, change = evaluate(point.formula, rows.x), np.zeros(1 + len(point.ancillary))
    centring = np.eye(len(change)) - 1 / len(change)
    prior = np.pad(centring[1:, 1:], (1, 0)) / _PRIOR_SD**2 + 1e-3 * np.eye(len(change))
    for _ in range(0 if objection(policy, point.formula, rows) else _STEPS):
        slopes = family.slopes(predictor + change[0], point.ancillary + change[1:], rows)
        coupling = slopes.coupling.sum(axis=1)
        information = np.block(
            [[slopes.weights.sum(), coupling], [coupling[:, None], slopes.ancillary_information]]
        )
        pull = np.append(slopes.score.sum(), slopes.ancillary_score) - prior @ change
        if not np.isfinite(information + pull).all():
            break
        step = np.linalg.solve(information + prior, pull)
        change += step / max(1.0, np.abs(step).max())
    return Counts(change[1:].round(_DIGITS))
