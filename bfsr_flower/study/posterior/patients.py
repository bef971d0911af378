"""Intervals that allow for the likeness of one patient's visits.

Those share one weight, which is right only if they are all alike. So the draws are stretched or
shrunk about the mode until they have the cluster-robust covariance (Shaby, 2014). Bounds
truncate that distribution, so its centre is the mode without them.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...fitting.problem import Problem
from ...fitting.site_effects import expansion
from ...formulas.evaluation import Array
from ...protocol.dialogue import Dialogue
from ...statistics.curvature import Spectrum, compressed
from .inference import Inference


def count_patients(problem: Problem, inferences: Sequence[Inference]) -> Dialogue[None]:
    """A paper's standardised formula, and its updates, keep the cautious intervals."""
    candidates = [inference.candidate for inference in inferences]
    question = replace(expansion(problem, candidates), by_patient=True)
    parts = (yield from problem.federation.total(question, "fit")).parts
    for inference, candidate, new in zip(inferences, candidates, parts, strict=True):
        memory, width = candidate.memory, len(candidate.point.vector)
        old = memory.scatter if memory else np.empty((0, width))
        if new and new.slopes.size and old is not None and not candidate.standardised:
            inference.scatter = compressed(np.vstack([new.slopes, old]))
            inference.stretch = _stretch(problem, inference, inference.scatter)


def _stretch(problem: Problem, inference: Inference, scatter: Array) -> tuple[Array, Array]:
    family, chart, patients = problem.family, inference.coordinates, problem.schema.rows
    chain = chart.jacobian()
    sigma = family.dispersion(inference.curvature.deviance, patients) ** 0.5
    beliefs, misses = np.zeros((2, len(chain)))
    for position, (mean, sd) in problem.beliefs(inference.candidate).items():
        beliefs[position], misses[position] = 1 / sd, (mean - chart.estimate[position]) / sd
    information = np.vstack([inference.curvature.slopes / sigma, np.diag(beliefs)])
    spectrum = Spectrum.of(information)
    half, used = spectrum.half_inverse, min(len(spectrum.values) / patients, 0.9)
    # What the priors and the differences between sites say stays as it is.
    within = inference.sites.within.through(chain) if inference.sites else inference.curvature
    assumed, seen = within.slopes @ half / sigma, scatter @ chain @ half / sigma**2
    if not family.has_scale:  # a scale's draws already allow for the fitted constants
        seen /= (1 - used) ** 0.5
    # Few patients for each constant cannot show the scatter, so the cautious one keeps a share.
    values, vectors = np.linalg.eigh((1 - used**2) * (seen.T @ seen - assumed.T @ assumed))
    stretch = vectors * (np.sqrt(np.maximum(1 + values, 0)) - 1) @ vectors.T
    change, centre = half @ stretch @ spectrum.left.T @ information, chart.estimate
    if inference.limits:
        centre = centre + spectrum.solve(np.append(inference.curvature.residuals / sigma, misses))
    return -change @ centre, np.eye(len(chain)) + change
