"""Intervals for weighted rows, and for patients with several visits.

A weighted likelihood gives the right intervals only if the weights are precisions. Sampling weights
are not, and a patient's visits share one weight, which is right only if they are all alike. So the
draws are stretched or shrunk about the mode until they have the sandwich covariance (Shaby, 2014),
which is right in every case. Bounds truncate that distribution, so its centre is the mode without
them.
"""

import math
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
    if not problem.needs_sandwich:
        return
    candidates = [inference.candidate for inference in inferences]
    inverses = tuple(
        own.coordinates.jacobian() @ Spectrum.of(_with_priors(problem, own)[:, :-1]).half_inverse
        for own in inferences
    )
    question = replace(expansion(problem, candidates), inverses=inverses)
    parts = (yield from problem.federation.total(question, "fit")).parts
    for inference, candidate, new in zip(inferences, candidates, parts, strict=True):
        if new and new.slopes.size and not candidate.standardised:
            inference.scatter = compressed(np.vstack([new.slopes, _earlier(problem, inference)]))


def _earlier(problem: Problem, inference: Inference) -> Array:
    """The root of the absorbed rows' scores. If it was not stored, it is taken to be as assumed."""
    memory, at = inference.candidate.memory, inference.candidate.point.vector
    if memory and memory.scatter is not None:
        return memory.scatter
    sites = memory.by_site(at) if memory and inference.sites else None
    if not (old := sites.within if sites else memory and memory.curvature(at)):
        return np.empty((0, len(at)))
    return old.slopes * math.sqrt(problem.family.dispersion(old.deviance, old.rows))


def _sigma(problem: Problem, inference: Inference) -> float:
    return math.sqrt(problem.family.dispersion(inference.curvature.deviance, problem.schema.rows))


def _with_priors(problem: Problem, inference: Inference) -> Array:
    """The curvature's root, with a made-up row for each prior."""
    estimate, sigma = inference.coordinates.estimate, _sigma(problem, inference)
    priors = np.zeros((len(estimate), len(estimate) + 1))
    for i, (mean, sd) in problem.beliefs(inference.candidate).items():
        priors[i, [i, -1]] = sigma / sd, sigma / sd * (mean - estimate[i])
    return np.vstack([inference.curvature.root, priors])


def whitening(problem: Problem, inference: Inference) -> Array:
    """Takes scores to coordinates in which the fit's own covariance is the identity."""
    half = Spectrum.of(_with_priors(problem, inference)[:, :-1]).half_inverse
    return inference.coordinates.jacobian() @ half / _sigma(problem, inference)


def stretch(problem: Problem, inference: Inference) -> tuple[Array, Array] | None:
    """To the sandwich's covariance, plus that between imputations."""
    if inference.scatter is None and inference.imputed is None:
        return None
    chart, root = inference.coordinates, _with_priors(problem, inference)
    chain, spectrum = chart.jacobian(), Spectrum.of(root[:, :-1])
    half, used = spectrum.half_inverse, min(len(spectrum.values) / problem.schema.rows, 0.9)
    whiten, excess = whitening(problem, inference), np.zeros(2 * [half.shape[1]])
    if inference.scatter is not None:
        # What the priors and the differences between sites say stays as it is.
        within = inference.sites.within.through(chain) if inference.sites else inference.curvature
        assumed, seen = within.slopes @ half, inference.scatter @ whiten
        if problem.family.has_scale:  # a scale's draws allow for fitted constants, as `seen` does
            seen *= (1 - used) ** 0.5
        # Few patients for each constant cannot show the scatter, so the cautious one keeps a share.
        excess += (1 - used**2) * (seen.T @ seen - assumed.T @ assumed)
    if inference.imputed is not None:
        excess += (between := inference.imputed @ whiten).T @ between
    values, vectors = np.linalg.eigh(excess)
    widening = vectors * (np.sqrt(np.maximum(1 + values, 0)) - 1) @ vectors.T
    change, centre = half @ widening @ spectrum.left.T @ root[:, :-1], chart.estimate
    if inference.limits:
        centre = centre + spectrum.solve(root[:, -1])
    return -change @ centre, np.eye(len(chain)) + change
