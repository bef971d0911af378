"""A figure with its standard error, its 95% interval, and its summary over sites.

Intervals are Student's, on a scale where the figure has no bounds.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy

from .heterogeneity import heterogeneity

_LARGEST_EXPONENT = 700.0
_FEWEST_PATIENTS = 10  # at a site, for its standard error to be fit to weight it with


class Scale(NamedTuple):
    to: Callable[[float], float]
    back: Callable[[float], float]
    unit: Callable[[float], float]  # of the figure, for one on the scale; not above 0 at a bound


def _exp(z: float) -> float:
    return math.exp(min(z, _LARGEST_EXPONENT))


PLAIN = Scale(float, float, lambda _: 1.0)
POSITIVE = Scale(math.log, _exp, float)
SHARE = Scale(lambda p: math.log(p / (1 - p)), lambda z: 1 / (1 + _exp(-z)), lambda p: p * (1 - p))
BELOW_ONE = Scale(lambda v: -math.log(1 - v), lambda z: 1 - _exp(-z), lambda v: 1 - v)


def _student(df: float) -> float:
    return float(scipy.special.stdtrit(df, 0.975))


class Figure(NamedTuple):
    value: float
    error: float  # 0 if it is not known
    patients: float
    scale: Scale = PLAIN
    trials: float = 0.0  # of a share: how many independent ones it rests on, at least

    @property
    def scaled(self) -> tuple[float, float] | None:
        """The value and its error on the scale."""
        unit = self.scale.unit(self.value)
        if not (unit > 0 and 0 < self.error / unit < math.inf and self.patients > 1):
            return None
        return self.scale.to(self.value), self.error / unit

    def interval(self) -> list[float] | None:
        if self.trials and not 1e-12 < self.value < 1 - 1e-12:  # Clopper and Pearson's
            reach = 0.025 ** (1 / self.trials)
            return [reach, 1.0] if self.value > 0.5 else [0.0, 1 - reach]
        if not self.scaled:
            return None
        centre, error = self.scaled
        reach = _student(self.patients - 1) * error
        ends = [self.scale.back(centre - reach), self.scale.back(centre + reach)]
        return ends if all(map(math.isfinite, ends)) else None


class BetweenSites(NamedTuple):
    sites: int
    mean: float
    lower_95: float
    upper_95: float
    i2: float
    new_site: list[float] | None


def between_sites(figures: Sequence[Figure]) -> BetweenSites | None:
    """The random-effects mean of one figure, and the range of its true value at a new site.

    That range is the mean, give or take t times the root of tau^2 plus the mean's variance.
    """
    usable: list[tuple[float, float]] = []
    for own in sorted(figures, key=lambda own: -own.patients):
        # A small site's figure goes with its error, which biases the mean by about 1/patients.
        # Over more sites than that, the bias would outgrow the mean's error.
        if own.scaled and own.patients >= max(_FEWEST_PATIENTS, len(usable) + 1):
            usable.append(own.scaled)
    if len(usable) < 2:
        return None
    found, back = heterogeneity(*np.array(usable).T), figures[0].scale.back
    reach = math.hypot(found.upper_95 - found.mean, _student(len(usable) - 1) * found.tau)
    ends = [*map(back, (found.lower_95, found.upper_95, found.mean - reach, found.mean + reach))]
    if not all(map(math.isfinite, ends)):
        return None
    new_site = ends[2:] if len(usable) > 2 else None
    return BetweenSites(len(usable), back(found.mean), ends[0], ends[1], found.i2, new_site)
