"""The covariance of a given formula's constants, from which its p-values follow."""

import numpy as np

from ...fitting.level import LEVEL
from ...fitting.problem import Problem
from ...formulas.evaluation import Array
from ...formulas.tree import constant_names
from ...results.wald import WaldRecord
from ...statistics.curvature import Spectrum, compressed
from .inference import Inference


def wald_record(problem: Problem, inference: Inference) -> WaldRecord | None:
    """None where Wald's test does not hold: with priors, bounds or a redundant constant."""
    candidate, curvature, family = inference.candidate, inference.curvature, problem.family
    if candidate.priors or inference.limits:
        return None
    if not (names := constant_names(candidate.tree)):
        return None
    chain = inference.coordinates.jacobian()
    if (freedom := curvature.rows - len(names)) < 1:
        return None
    sigma = family.dispersion(curvature.deviance * curvature.rows / freedom, curvature.rows) ** 0.5
    beliefs = np.zeros(len(chain))  # about the family's own parameters
    for position, (_, sd) in problem.beliefs(candidate).items():
        beliefs[position] = 1 / sd
    spectrum = Spectrum.of(np.vstack([curvature.slopes / sigma, np.diag(beliefs)]))
    if len(spectrum.unseen):
        return None
    half, site_half, site_freedom = spectrum.half_inverse, np.empty((len(chain), 0)), None
    if sites := inference.sites:
        between = sites.through(chain).between(candidate.spread)[:, :-1] @ half / sigma
        reliability = 1 - 1 / (1 + sites.weights * candidate.spread**2)
        site_half = half @ compressed(np.sqrt(reliability)[:, None] * between).T
        site_freedom = max(float(reliability**2 @ (1 - np.square(between).sum(axis=1))), 1e-9)
    if inference.stretch:
        half = inference.stretch[1] @ half

    def by_name(root: Array) -> dict[str, list[float]]:
        rows = zip(names, (chain @ root).tolist(), strict=False)
        return {name: row for name, row in rows if name != LEVEL}

    return WaldRecord(
        root=by_name(half),
        freedom=freedom if family.has_scale or inference.scatter is not None else None,
        site_root=by_name(site_half),
        site_freedom=site_freedom,
    )
