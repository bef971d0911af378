"""The fewest patients for developing a prediction model, after Riley and others (2019, 2020).

Each function gives the number that each of their criteria asks for. An `r2` is Cox and Snell's, as
it is expected on new patients, and `parameters` counts the candidates' weights.
"""

import math
from bisect import bisect_left
from collections.abc import Callable

from scipy.special import stdtrit

PLANNING_SHARE = 0.15  # of the highest possible R²: what they advise where nothing better is known
_SHRINKAGE = 0.9  # the weights should need shrinking by a tenth at most
_OPTIMISM = 0.05  # of the apparent R², on Nagelkerke's scale
_RISK_MARGIN = 0.05  # of the overall risk's 95% interval
_MEAN_MARGIN = 0.1  # of the mean outcome's, as a share of it
_FOR_THE_NOISE = 234  # degrees of freedom that give the residual SD to within a tenth
_Z = 1.96
_MOST = 2**40  # patients


def highest_r2_of_yes_no(share: float) -> float:
    return 1 - (share**share * (1 - share) ** (1 - share)) ** 2


def highest_r2_of_survival(events: float) -> float:
    """With so many events for each patient, under a constant hazard."""
    return 1 - math.exp(2 * events * (math.log(events) - 1))


def r2_of_concordance(concordance: float, events: float) -> float:
    """By way of Royston's D (Jinks and others, 2015), and O'Quigley's R² for each event."""
    lead = concordance - 0.5
    variance = (5.5 * lead + 10.26 * lead**3) ** 2 * math.pi / 8  # of the log hazard ratio
    return math.copysign(1 - (1 + variance) ** -events, lead)


def _against_overfitting(parameters: int, r2: float, highest: float) -> dict[str, int]:
    def patients(shrinkage: float) -> int:
        return math.ceil(parameters / ((shrinkage - 1) * math.log(1 - r2 / shrinkage)))

    return {
        "shrinkage": patients(_SHRINKAGE),
        "optimism": patients(r2 / (r2 + _OPTIMISM * highest)),
    }


def for_yes_no(parameters: int, r2: float, share: float) -> dict[str, int]:
    found = _against_overfitting(parameters, r2, highest_r2_of_yes_no(share))
    return found | {"overall_risk": math.ceil((_Z / _RISK_MARGIN) ** 2 * share * (1 - share))}


def for_survival(
    parameters: int, r2: float, rate: float, follow_up: float, horizon: float
) -> dict[str, int]:
    """`rate` is of events in a unit of time, and `follow_up` a patient's mean time."""
    found = _against_overfitting(parameters, r2, highest_r2_of_survival(rate * follow_up))
    # The interval of the risk reaches further down than up.
    room = rate + math.log(math.exp(-rate * horizon) + _RISK_MARGIN) / horizon
    return found | {"overall_risk": math.ceil(_Z**2 * rate / follow_up / room**2)}


def for_numbers(parameters: int, r2: float, variation: float | None) -> dict[str, int]:
    """`variation` is the outcome's SD over its mean, if a share of that mean makes sense."""

    def fewest(is_enough: Callable[[int], bool]) -> int:
        return bisect_left(range(_MOST), True, parameters + 2, key=is_enough)

    def shrinks_little(n: int) -> bool:
        unexplained = (1 - r2) * (n - parameters - 1) / (n - 1)  # in the training rows
        return 1 + (parameters - 2) / (n * math.log(unexplained)) >= _SHRINKAGE

    found = {
        "shrinkage": fewest(shrinks_little),
        "optimism": math.ceil(1 + round(parameters * (1 - r2) / _OPTIMISM, 9)),
        "noise": parameters + _FOR_THE_NOISE,
    }
    if variation is not None:
        spread = variation * math.sqrt(1 - r2) / _MEAN_MARGIN
        found["mean"] = fewest(lambda n: stdtrit(n - parameters - 1, 0.975) * spread <= n**0.5)
    return found
