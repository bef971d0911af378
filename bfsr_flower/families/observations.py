"""Rows as a family sees them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..formulas.evaluation import Array
from ..statistics.risk_sets import Observed


@dataclass(frozen=True)
class Observations:
    x: Array  # (inputs, rows)
    outcomes: Array  # (outcome columns, rows), with the target first
    weights: Array | None = None  # (rows,): each row's likelihood is raised to this power
    offset: Array | None = None  # (rows,): the logarithm of each row's exposure
    site: int | None = None  # where these rows' site stands among those that have effects
    strata: Array | None = None  # (rows,): the outcome's class, or whether a time had the event
    patients: Array | None = None  # (rows,): whose each row is, where one may have several
    since: Array | None = None  # (rows,): the visit before each event, if events are seen at visits
    entry: Array | None = None  # (rows,): when each came under observation, if not at 0
    # (rows,): for one that ended in a competing event, one over its chance of being observed then.
    competing: Array | None = None
    observed: Observed | None = None  # with those: that chance at any time, at the rows' site
    # If these hold imputed values: the rows as they were recorded, of which they are copies.
    source: "Observations | None" = None

    def __len__(self) -> int:
        return int(self.outcomes.shape[1])

    @property
    def y(self) -> Array:
        return self.outcomes[0]

    @cached_property
    def count(self) -> int:
        """How many they count as: their patients, whatever the weights."""
        if self.source:
            return self.source.count
        return len(self if self.patients is None else np.unique(self.patients))

    def take(self, rows: Any) -> "Observations":
        """The rows that a slice, a mask or an array of positions picks."""
        names = (
            "x",
            "outcomes",
            "weights",
            "offset",
            "strata",
            "patients",
            "since",
            "entry",
            "competing",
        )
        arrays = ((name, getattr(self, name)) for name in names)
        taken = {name: own[..., rows] for name, own in arrays if own is not None}
        return replace(self, **taken, source=None)

    def weighted(self, values: Array) -> Array:
        """Values (..., rows), each times its row's weight."""
        return values if self.weights is None else values * self.weights

    def shifted(self, predictor: Array, effects: Array) -> Array:
        """A predictor (..., rows) plus this site's own of the effects (..., sites), if any."""
        if self.site is None or not effects.shape[-1]:
            return predictor
        return predictor + effects[..., self.site, None]
