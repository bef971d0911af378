"""Normal noise with an additive and a proportional part, for an outcome of either sign.

Its variance is additive^2 + (proportional*mean)^2. Either part may vanish. So it is fitted by its
*scale*, the SD at an outcome of the usual size, and its *turn*, the mean at which both are equal.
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


def step_of(y: Array) -> float:
    """To about which outcomes were rounded, or 0. As a power of two it gives no value away."""
    gaps = np.diff(np.unique(y))
    return float(2 ** np.floor(np.log2(gaps.min()) + 1e-6)) if len(gaps) else 0.0


@dataclass(frozen=True)
class Proportional(NumericFamily):
    name: ClassVar[str] = "proportional"
    links: ClassVar[tuple[Link, ...]] = (IDENTITY,)
    in_outcome_unit: ClassVar[tuple[str, ...]] = (SIGMA, "scale", "additive")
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
        return {"scale": (math.log(self.sd), 10.0), "turn": (usual - 2, 10.0)}

    def _parts(self, parameters: Array) -> tuple[Array, Array]:
        turn = np.exp(parameters[..., 1:])
        proportional = np.exp(parameters[..., :1]) / np.hypot(turn, self._size)
        return proportional * turn, proportional

    def _sd(self, mean: Array, parameters: Array) -> Array:
        additive, proportional = self._parts(parameters)
        return np.hypot(additive, proportional * mean)

    def distance_from_boundary(self, last: Array) -> Array:
        """The additive part's share of the usual variance, which never quite levels off."""
        odds = 2 * (last - math.log(self._size))
        return scipy.special.expit(odds) + 1e-6 * np.logaddexp(0, odds)

    def turn(self, parameters: Array) -> float:
        return math.exp(parameters[1])

    @property
    def reported_names(self) -> tuple[str, ...]:
        return SIGMA, "scale", "additive", "proportional"

    def reported(self, parameters: Array, residual_sd: Array, level: Array) -> dict[str, Array]:
        own = (part.T[0] for part in (np.exp(parameters), *self._parts(parameters)))
        return dict(zip(self.reported_names, (residual_sd, *own), strict=True))

    def unconstrained(self, reported: Mapping[str, Sequence[float]], count: int) -> Array:
        with np.errstate(all="ignore"):
            turn = np.divide(reported["additive"], reported["proportional"])
        return super().unconstrained({**reported, "turn": turn.tolist()}, count)

    def _squares(self, y: Array, mean: Array, parameters: Array) -> Array:
        """An outcome of zero may be rounded, and must not take the additive part to zero."""
        blur = _RESOLUTION * mean
        if not np.all(y):
            blur = np.where(y, blur, max(_RESOLUTION * self._size, step_of(y) / math.sqrt(12)))
        return (np.hypot(y - mean, blur) / self._sd(mean, parameters)) ** 2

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
