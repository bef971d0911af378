"""One site's Bayesian update of one formula: the density to sample, and where to start."""

import numpy as np

from ..formulas.evaluation import Array, Evaluator
from .coordinates import Coordinates
from .draws import DrawLikelihood
from .likelihood import Likelihood
from .priors import Prior, covariance_root
from .proposals import StudentT

_MOST_STEPS = 30
_LENGTHS = 2.0 ** np.arange(1, -9, -1)  # of a Newton step, tried at once
_NUDGE = 1e-5


class SamplingError(ArithmeticError):
    """The likelihood is zero nearly everywhere that sampling starts."""


class Update:
    """Works on the prior's standardised z."""

    def __init__(
        self, prior: Prior, coordinates: Coordinates, likelihood: Likelihood, x: Array, y: Array
    ) -> None:
        self._prior, self._coordinates = prior, coordinates
        tree = coordinates.tree
        self._likelihood, self._formula, self._y = likelihood, Evaluator(tree, x), y
        self._log_likelihood = DrawLikelihood(likelihood, tree, x, y)

    def log_joint(self, z: Array) -> Array:
        """Prior times likelihood, for each row of z. Its integral is the site's evidence."""
        draws = self._coordinates.draws(self._prior.points(z))
        return self._prior.log_density(z) + self._log_likelihood(draws[:, :-1], draws[:, -1])

    def approximation(self) -> StudentT:
        """A Student-t at the mode. From here SMC needs a stage or two, and from the prior ten."""
        # The prior's mean may be far off, or undefined here. Every site can evaluate the estimate.
        estimate = np.append(self._coordinates.estimate, self._prior.mean[-1])
        starts = self._prior.standardise(np.array([self._prior.mean, estimate]))
        heights = self.log_joint(starts)
        z, height, root = starts[heights.argmax()], heights.max(), np.eye(len(estimate))
        for _ in range(_MOST_STEPS):
            with np.errstate(all="ignore"):
                gradient, information = self._slopes(z)
            if not (np.isfinite(gradient).all() and np.isfinite(information).all()):
                break
            root = covariance_root(information)
            trials = z + _LENGTHS[:, None] * (root @ (root.T @ gradient))
            heights = self.log_joint(trials)
            if not heights.max() > height + 0.01:
                break
            z, height = trials[heights.argmax()], heights.max()
        return StudentT(Prior(z, root))

    def _slopes(self, z: Array) -> tuple[Array, Array]:
        """The gradient of the log joint, and its Gauss-Newton curvature."""
        nudges = _NUDGE * np.eye(len(z))
        (here,), above, below = (
            self._coordinates.draws(self._prior.points(at))
            for at in (z[None], z + nudges, z - nudges)
        )
        chain = (above - below) / (2 * _NUDGE)
        likelihood, values = self._likelihood, self._formula.values(here[:-1])
        residuals = self._y - likelihood.mean(values)
        jacobian = chain[:, :-1] @ self._formula.jacobian(here[:-1])
        precision = likelihood.power / likelihood.variance(here[-1])
        gradient, curvature = self._prior.slopes(z)
        gradient += precision * (jacobian @ residuals)
        information = precision * (jacobian * likelihood.weights(values)) @ jacobian.T
        if likelihood.least_squares:
            rows, noise = likelihood.power * len(residuals), chain[:, -1]
            misfit = precision * likelihood.floored(residuals @ residuals, len(residuals))
            gradient += (misfit - rows) * noise
            information += (misfit + rows) * np.outer(noise, noise)
        return gradient, information + np.diag(curvature)
