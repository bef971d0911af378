"""Noise with heavy tails, so that far outcomes move the formula little. It gives the centre."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import scipy

from ..formulas.evaluation import Array
from .family import Normal
from .links import IDENTITY, LOG, Link
from .numeric import SIGMA, NumericFamily

# The degrees of freedom are this plus the exponential of their parameter. Fewer would let the
# density peak on a few tied outcomes, and leave the distribution without a mean.
_FEWEST_DF = 1.0
_LEAST_SHARE = 0.02  # of the squared scale that one step leaves


def _unpacked(parameters: Array) -> tuple[Array, Array]:
    return np.exp(parameters[..., :1]), _FEWEST_DF + np.exp(parameters[..., 1:])


@dataclass(frozen=True)
class StudentT(NumericFamily):
    name: ClassVar[str] = "student_t"
    links: ClassVar[tuple[Link, ...]] = (IDENTITY, LOG)
    in_outcome_unit: ClassVar[tuple[str, ...]] = (SIGMA, "scale")
    is_robust: ClassVar[bool] = True
    has_boundary: ClassVar[bool] = True
    gives_mean: ClassVar[bool] = False
    powers_of_width: ClassVar[tuple[float, ...]] = (2.0, 0.0)

    @property
    def ancillary(self) -> Mapping[str, Normal]:
        return {"scale": (math.log(self.sd), 10.0), "df": (math.log(6), 1.5)}

    def ancillary_change(self, step: Array, ancillary: Array) -> Array:
        """The scale takes Newton's step or that of the EM algorithm, whichever is longer."""
        change, df = np.clip(step, -1, 1), _unpacked(ancillary)[1].item()
        by_em = math.log(max(1 + step[0] * 2 * df / (df + 3), _LEAST_SHARE)) / 2
        return np.array([max(change[0], by_em, key=abs), change[1]])

    def distance_from_boundary(self, last: Array) -> Array:
        """The information on 1/df falls about as 1/(1 + 3/df)^2."""
        return np.log1p(3 / (_FEWEST_DF + np.exp(last)))

    def reported(self, parameters: Array, residual_sd: Array, level: Array) -> dict[str, Array]:
        own = super().reported(parameters, residual_sd, level)
        return own | {"df": _FEWEST_DF + own["df"]}

    def unconstrained(self, reported: Mapping[str, Sequence[float]], count: int) -> Array:
        beyond = [df - _FEWEST_DF for df in reported["df"]]
        return super().unconstrained({**reported, "df": beyond}, count)

    def log_density(self, y: Array, mean: Array, parameters: Array) -> Array:
        scale, df = _unpacked(parameters)
        tail = np.log1p(((y - mean) / scale) ** 2 / df)
        height = -scipy.special.betaln(df / 2, 0.5) - np.log(scale * np.sqrt(df))
        return height - (df + 1) / 2 * tail

    def mean_slopes(self, y: Array, mean: Array, ancillary: Array) -> tuple[Array, Array]:
        scale, df = _unpacked(ancillary)
        score = (df + 1) * (y - mean) / (df * scale**2 + (y - mean) ** 2)
        return score, np.broadcast_to((df + 1) / (df + 3) / scale**2, y.shape)

    def ancillary_slopes(self, y: Array, mean: Array, ancillary: Array) -> tuple[Array, ...]:
        """The information is that of Lange, Little and Taylor (1989)."""
        scale, df = (own.item() for own in _unpacked(ancillary))
        squares, slope = ((y - mean) / scale) ** 2, df - _FEWEST_DF
        by_scale = (df + 1) * squares / (df + squares) - 1
        by_height = scipy.special.digamma((df + 1) / 2) - scipy.special.digamma(df / 2)
        by_df = by_height - np.log1p(squares / df) + by_scale / df
        on_df = (scipy.special.polygamma(1, df / 2) - scipy.special.polygamma(1, (df + 1) / 2)) / 4
        on_df -= (df + 5) / (2 * df * (df + 1) * (df + 3))
        shared = -2 * slope / (df + 1) / (df + 3)
        information = np.array([[2 * df / (df + 3), shared], [shared, on_df * slope**2]])
        scores = np.array([by_scale, by_df * slope / 2])
        return scores, np.zeros_like(scores), information[..., None] * np.ones(len(y))

    def cdf(self, y: Array, mean: Array, parameters: Array) -> Array:
        scale, df = _unpacked(parameters)
        return scipy.special.stdtr(df, (y - mean) / scale)

    def quantile(self, level: float, mean: Array, parameters: Array) -> Array:
        scale, df = _unpacked(parameters)
        return mean + scale * scipy.special.stdtrit(df, level)
