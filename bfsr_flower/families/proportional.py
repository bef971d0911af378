"""Normal noise with an additive and a proportional part, for an outcome of either sign.

Its variance is additive^2 + (proportional*mean)^2. Either part may vanish, so it is fitted by the
noise's SD at an outcome of the usual size, and by the *turn*: the mean at which both are equal.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import scipy.special

from ..formulas.evaluation import Array
from .family import Normal
from .links import IDENTITY, Link
from .numeric import SIGMA, NumericFamily

_RESOLUTION = 1e-6  # of the mean. Counting that much as noise keeps the fit finite on exact data.


@dataclass(frozen=True)
class Proportional(NumericFamily):
    name: ClassVar[str] = "proportional"
    links: ClassVar[tuple[Link, ...]] = (IDENTITY,)
    in_outcome_unit: ClassVar[tuple[str, ...]] = (SIGMA, "additive")
    has_boundary: ClassVar[bool] = True
    grows: ClassVar[bool] = True
    has_one_shape: ClassVar[bool] = False
    powers_of_width: ClassVar[tuple[float, ...]] = (2.0, 0.0)
    tried: ClassVar[Array] = np.array(
        [-90, -60, -40, -28, -20, -14, -10, -7, -5, -3, -1.5, 0, 2, 5]
    )

    @property
    def _size(self) -> float:
        return math.hypot(self.mean, self.sd)

    @property
    def ancillary(self) -> Mapping[str, Normal]:
        usual = math.log(self._size)
        return {"additive": (math.log(self.sd), 10.0), "proportional": (usual - 2, 10.0)}

    def _parts(self, parameters: Array) -> tuple[Array, Array]:
        turn = np.exp(parameters[..., 1:])
        proportional = np.exp(parameters[..., :1]) / np.hypot(turn, self._size)
        return proportional * turn, proportional

    def _sd(self, mean: Array, parameters: Array) -> Array:
        additive, proportional = self._parts(parameters)
        return np.hypot(additive, proportional * mean)

    def distance_from_boundary(self, last: Array) -> Array:
        """Near zero it is the additive part's share of the usual variance."""
        return np.logaddexp(0, 2 * (last - math.log(self._size)))

    def turn(self, parameters: Array) -> float:
        return math.exp(parameters[1])

    def reported(self, parameters: Array, residual_sd: Array, level: Array) -> dict[str, Array]:
        additive, proportional = self._parts(parameters)
        return {SIGMA: residual_sd, "additive": additive.T[0], "proportional": proportional.T[0]}

    def unconstrained(self, reported: Mapping[str, Sequence[float]], count: int) -> Array:
        additive, proportional = super().unconstrained(reported, count).T
        usual = np.log(np.hypot(np.exp(additive), np.exp(proportional) * self._size))
        return np.column_stack([usual, additive - proportional])

    def _squares(self, y: Array, mean: Array, parameters: Array) -> Array:
        least = _RESOLUTION / self._parts(parameters)[1]
        return ((y - mean) / self._sd(mean, parameters)) ** 2 + least**2 * self._share(
            mean, parameters
        )

    def _share(self, mean: Array, parameters: Array) -> Array:
        """The proportional part's, of the variance."""
        return (mean / np.hypot(mean, np.exp(parameters[..., 1:]))) ** 2

    def log_density(self, y: Array, mean: Array, parameters: Array) -> Array:
        height = np.log(self._sd(mean, parameters) * math.sqrt(math.tau))
        return -self._squares(y, mean, parameters) / 2 - height

    def _widening(self, mean: Array, ancillary: Array) -> Array:
        """The slope of the SD's logarithm by the mean."""
        return mean / (mean**2 + np.exp(2 * ancillary[..., 1:]))

    def mean_slopes(self, y: Array, mean: Array, ancillary: Array) -> tuple[Array, Array]:
        precision, widening = self._sd(mean, ancillary) ** -2, self._widening(mean, ancillary)
        score = (y - mean) * precision + (self._squares(y, mean, ancillary) - 1) * widening
        return score, precision + 2 * widening**2

    def ancillary_slopes(self, y: Array, mean: Array, ancillary: Array) -> tuple[Array, ...]:
        usual = 1 - self._share(np.array(self._size), ancillary)
        by_turn = (1 + mean**2 * np.exp(-2 * ancillary[1:])) ** -1 - usual
        slopes = np.array([np.ones(len(y)), by_turn])  # of the SD's logarithm
        scores = slopes * (self._squares(y, mean, ancillary) - 1)
        return scores, 2 * slopes * self._widening(mean, ancillary), 2 * slopes * slopes[:, None]

    def cdf(self, y: Array, mean: Array, parameters: Array) -> Array:
        return scipy.special.ndtr((y - mean) / self._sd(mean, parameters))

    def quantile(self, level: float, mean: Array, parameters: Array) -> Array:
        return mean + scipy.special.ndtri(level) * self._sd(mean, parameters)

    def noise(self, deviance: float, rows: float, ancillary: Array) -> float:
        return math.exp(ancillary[0])

    def residuals(self, y: Array, mean: Array) -> Array:
        return (y - mean) / np.hypot(mean, np.median(np.abs(mean)))

    def for_search(self) -> "Proportional":
        return _Reweighted(self.link_name, self.mean, self.sd, self.exposure)


class _Reweighted(Proportional):
    """It takes each row's variance as given. Else a poor formula would grow, to widen its noise."""

    def mean_slopes(self, y: Array, mean: Array, ancillary: Array) -> tuple[Array, Array]:
        precision = self._sd(mean, ancillary) ** -2
        return (y - mean) * precision, precision
