"""Who is under observation when: under censoring, late entry and competing events."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..formulas.evaluation import Array


def at_risk(times: Array, entries: Array | None, when: Array) -> Array:
    """How many rows have entered before each of these times, and not left before it."""
    entered = len(times) if entries is None else np.sort(entries).searchsorted(when)
    return np.asarray(entered - np.sort(times).searchsorted(when), float)


@dataclass(frozen=True)
class Observed:
    """The chance of being under observation at a time, for a row that has had no event by then.

    It is the share of the rows at risk over Kaplan and Meier's estimate of having no event. That is
    the censoring's survival function, times the entries' distribution function (Geskus, 2011).
    """

    times: Array  # at which it may change, in order
    chances: Array  # up to each of those, and last beyond all

    @classmethod
    def of(cls, times: Array, ended: Array, entries: Array | None) -> Self:
        """`ended` is 1 for an event of any kind."""
        when = np.unique(times if entries is None else np.append(times, entries))
        rows = at_risk(times, entries, when)
        events = np.bincount(when.searchsorted(times), ended, len(when))
        free = np.append(1, np.cumprod(1 - events / np.maximum(rows, 1))[:-1])
        chances = np.divide(rows, len(times) * free, out=np.zeros(len(when)), where=free > 0)
        return cls(when, np.append(chances, 0))

    def at(self, times: Array) -> Array:
        return self.chances[self.times.searchsorted(times)]

    def inverse_at(self, times: Array) -> Array:
        """Or 0, where nobody can be observed."""
        chances = self.at(times)
        return np.divide(1, chances, out=np.zeros(np.shape(chances)), where=chances > 0)

    def summed(self, times: Array) -> Array:
        """Its integral up to each time."""
        areas = np.cumsum(np.diff(self.times, prepend=self.times[0]) * self.chances[:-1])
        return np.interp(times, self.times, areas)
