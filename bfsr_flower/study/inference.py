"""One formula's state during the posterior stage."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from ..bayes.coordinates import Coordinates
from ..bayes.curvature import Curvature
from ..bayes.laplace import laplace_posterior
from ..bayes.likelihood import Likelihood
from ..bayes.moments import Moments
from ..bayes.priors import Prior, unidentified
from ..formulas.evaluation import Array, Evaluator, evaluate
from ..formulas.tree import constants
from ..search.problem import Candidate

CHAINS = 2
_LARGEST = 1e150


@dataclass
class Inference:
    """A point is (coordinates, log sigma)."""

    candidate: Candidate
    coordinates: Coordinates
    curvature: Curvature
    by_site: list[Moments]  # from which the curvature follows
    prior: Prior
    points: Array = field(default_factory=lambda: np.empty(0))
    log_evidence: float = 0.0
    chains: int = 1
    diagnostics: dict[str, float] = field(default_factory=dict)

    def unidentified(self, believed: Iterable[int]) -> list[int]:
        """The constants that neither the rows nor the user's priors determine."""
        rest = sorted(set(range(len(self.coordinates.estimate))).difference(believed))
        block = np.ix_(rest, rest)
        found = unidentified(self.curvature.information[block], self.coordinates.jacobian()[block])
        return [rest[i] for i in found]

    def nonlinearity(self, anchors: Array, likelihood: Likelihood) -> float:
        """How far the formula is from its linearisation, in sigmas, at one draw in twenty."""
        tree = self.candidate.tree
        formula = Evaluator(tree, anchors[:, np.isfinite(evaluate(tree, anchors))])
        at, draws = np.array(constants(tree)), self.coordinates.draws(self.points)
        shifts = (self.points[:, :-1] - self.coordinates.estimate) @ self.coordinates.jacobian().T
        with np.errstate(all="ignore"):
            linear = formula.values(at) + shifts @ formula.jacobian(at)
            errors = (
                np.abs(formula.values(draws[:, :-1]) - linear)
                / likelihood.variance(draws[:, -1:]) ** 0.5
            )
        errors = np.where(errors < _LARGEST, errors, _LARGEST)
        return float(np.quantile(errors.mean(axis=1), 0.95)) if errors.size else 0.0

    def laplace(
        self, likelihood: Likelihood, draws: int, rng: np.random.Generator
    ) -> tuple[Array, float]:
        points, evidence = laplace_posterior(
            self.prior, self.coordinates.estimate, self.curvature, likelihood, draws, rng
        )
        # The linearisation does not see where a loosely held constant makes its term overflow.
        usable = (np.abs(self.coordinates.draws(points)) < _LARGEST).all(axis=1)
        if usable.any() and not usable.all():
            points[~usable] = rng.choice(points[usable], int((~usable).sum()))
        return points, evidence
