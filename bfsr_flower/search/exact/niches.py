"""Selection in niches, so that small formulas evolve beside the best ones.

A sum of many terms can imitate a law long before the law's one term is found, and would crowd it
out. So each choice is shared among niches that limit the number of terms or the size.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from .scoring import Fit

USUAL_SIZE = 40


class Niche(NamedTuple):
    terms: float  # at most
    size: float  # at most, as a share of the size limit
    share: float

    def nodes(self, limit: int) -> float:
        """A law of few terms is no longer for there being many rows."""
        return self.size * (limit if self.terms == math.inf else min(limit, USUAL_SIZE))


EVERYONE = Niche(math.inf, 1.0, 1.0)
FOR_A_REGRESSION = (
    Niche(math.inf, 1.0, 0.45),
    Niche(math.inf, 0.75, 0.3),
    Niche(math.inf, 0.5, 0.2),
    Niche(1, 0.4, 0.05),
)
FOR_A_LAW = (
    Niche(math.inf, 1.0, 0.15),
    Niche(math.inf, 0.5, 0.1),
    Niche(2, 0.7, 0.1),
    Niche(1, 0.8, 0.15),
    Niche(1, 0.5, 0.15),
    Niche(1, 0.38, 0.15),
    Niche(1, 0.3, 0.1),
    Niche(1, 0.22, 0.1),
)


def choose(
    fits: Iterable[Fit],
    key: Callable[[Fit], float],
    count: int,
    niches: Sequence[Niche],
    max_size: int,
) -> list[Fit]:
    """About `count` fits: each niche's share of those lowest by `key`, best niche first."""
    ranked, chosen = sorted(fits, key=key), dict[Fit, None]()
    for niche in niches:
        wanted = len(chosen) + math.ceil(niche.share * count)
        for fit in ranked:
            if len(chosen) >= wanted:
                break
            if len(fit.formula.parts) <= niche.terms and fit.formula.size <= niche.nodes(max_size):
                chosen[fit] = None
    return list(chosen)
