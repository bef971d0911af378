"""One formula's state during the posterior stage."""

from dataclasses import dataclass, field

import numpy as np

from ..bayes.coordinates import Coordinates
from ..bayes.laplace import Curvature, laplace_posterior
from ..bayes.likelihood import Gaussian
from ..bayes.priors import Prior, unidentified
from ..formulas.evaluation import Array
from ..search.problem import Candidate

_LARGEST = 1e150


@dataclass
class Inference:
    """A point is (coordinates, log sigma)."""

    candidate: Candidate
    coordinates: Coordinates
    curvature: Curvature | None
    prior: Prior
    points: Array = field(default_factory=lambda: np.empty(0))
    log_evidence: float = 0.0
    chains: int = 1
    diagnostics: dict[str, float] = field(default_factory=dict)

    def unidentified(self) -> list[int]:
        return unidentified(self.curvature.information) if self.curvature else []

    def laplace(
        self, likelihood: Gaussian, draws: int, rng: np.random.Generator
    ) -> tuple[Array, float]:
        assert self.curvature is not None
        points, evidence = laplace_posterior(self.prior, self.curvature, likelihood, draws, rng)
        # The linearisation does not see where a loosely held constant makes its term overflow.
        usable = (np.abs(self.coordinates.draws(points)) < _LARGEST).all(axis=1)
        if usable.any() and not usable.all():
            points[~usable] = rng.choice(points[usable], int((~usable).sum()))
        return points, evidence
