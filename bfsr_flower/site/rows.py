"""A site's encoded rows."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ..errors import BFSRError
from ..families.family import Family
from ..families.observations import Observations
from ..formulas.evaluation import Array
from ..statistics.follow_up import previous_visits
from ..statistics.imputation import Chains, Imputation
from ..statistics.moments import Indices
from ..statistics.risk_sets import Observed
from ..tables.cells import Mask
from ..tables.encoding import ENTRY, EVENT, EXPOSURE, GROUP, WEIGHTS, Encoding
from .completion import completed


@dataclass(frozen=True)
class Rows:
    encoding: Encoding
    usable: Array  # one row for each input, then the outcome, and one for each role
    places: Indices  # of the usable rows, in the site's table
    losses: Array  # as in `Description`, as is the next
    gaps: Array
    filled: Mask  # (inputs, usable rows): where a value is missing, and has a placeholder
    unknown: Array  # for each input
    fingerprint: str  # empty if they could be guessed, and the site has no key
    key: bytes | None = field(repr=False)  # the site's own, for fingerprints
    held: Indices = field(default_factory=lambda: np.empty(0, np.intp))  # positions in `usable`
    site: int | None = None  # where the site stands among those that have effects
    grouped: Array = field(default_factory=lambda: np.empty((0, 0)))  # each subgroup's column
    fewest_gaps: int = 1  # patients that lack a value, for it to be drawn; see `to_draw`
    _chains: dict[Family, Chains] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def secret(self) -> bytes:
        """What only someone who has these rows knows."""
        recorded = self.usable.copy()
        recorded[: len(self.filled)][self.filled] = 0
        return hashlib.sha256(recorded.data).digest()

    @cached_property
    def to_draw(self) -> Mask:
        """As `filled`, without the columns that very few patients lack.

        Those keep their placeholder. Sums with one value and with another would differ by just
        these patients.
        """
        every = self.everything
        nameless = replace(every, x=every.x[:0])
        counts = np.array([nameless.take(gaps).count for gaps in self.filled], int)
        return self.filled & (counts >= self.fewest_gaps)[:, None]

    @cached_property
    def gaps_in_fit(self) -> Mask:
        return np.delete(self.to_draw, self.held, axis=1)

    @property
    def imputation(self) -> Imputation:
        if not self.encoding.imputation:
            raise BFSRError("The question needs an imputation model, and came without one.")
        return self.encoding.imputation

    def chains(self, family: Family) -> Chains:
        """The fitted rows, completed by the encoding's imputation model."""
        if family not in self._chains:
            self._chains.clear()
            gaps = self.gaps_in_fit
            self._chains[family] = completed(
                self.imputation, family, self.fitted, gaps, self.secret
            )
        return self._chains[family]

    def with_gaps(self, rows: Observations, held_out: bool) -> Observations:
        """The held-out or the fitted rows, with NaN where a prediction has to fill a value."""
        if not self.encoding.imputation:
            return rows
        gaps = self.to_draw[:, self.held] if held_out else self.gaps_in_fit
        return replace(rows, x=np.where(gaps, np.nan, rows.x), source=rows.source or rows)

    @cached_property
    def fitted(self) -> Observations:
        kept = np.delete(self.usable, self.held, axis=1) if len(self.held) else self.usable
        return self._observations(kept)

    @property
    def imputed(self) -> Indices:
        """How many of each input's values in the fitted rows."""
        return self.filled.sum(axis=1) - self.filled[:, self.held].sum(axis=1)

    def grouped_in(self, held_out: bool) -> Array:
        """The `grouped` values of the held-out rows, or else of the fitted ones."""
        values = self.grouped.reshape(-1, len(self.places))
        return values[:, self.held] if held_out else np.delete(values, self.held, axis=1)

    @property
    def held_out(self) -> Observations:
        return self._observations(self.usable[:, self.held])

    @property
    def everything(self) -> Observations:
        return self._observations(self.usable)

    def _observations(self, table: Array) -> Observations:
        """A patient's rows share one weight, unless they are intervals of follow-up."""
        encoding, width = self.encoding, len(self.encoding.inputs)
        roles = dict(zip((role.key for role in encoding.roles), table[width + 1 :], strict=True))
        weights = roles[WEIGHTS] / encoding.weight_unit if WEIGHTS in roles else None
        if GROUP in roles and ENTRY not in roles:
            _, own, visits = np.unique(roles[GROUP], return_inverse=True, return_counts=True)
            weights = (1 if weights is None else weights) / visits[own]
        rows = Observations(
            table[:width],
            table[width : width + 1],
            weights,
            np.log(roles[EXPOSURE]) if EXPOSURE in roles else None,
            self.site,
            table[width] if encoding.classes else None,
            roles.get(GROUP),
        )
        kinds = next((len(role.classes) for role in encoding.roles if role.key == EVENT), 0)
        return _followed(rows, roles[EVENT], kinds, roles.get(ENTRY)) if kinds else rows


def _followed(rows: Observations, endings: Array, kinds: int, entry: Array | None) -> Observations:
    """`endings` are 0 if censored, and the last of their `kinds` for the event."""
    times, events = rows.y, np.where(endings == kinds - 1, 1.0, 0.0)
    outcomes = np.array([times, events])
    if entry is not None:  # a row that ends as it enters is at risk in that instant
        entry = np.minimum(entry, np.nextafter(times, -np.inf))
    rows = replace(
        rows, outcomes=outcomes, strata=events, since=previous_visits(outcomes), entry=entry
    )
    if kinds == 2 or not len(rows):
        return rows
    observed = Observed.of(times, np.sign(endings), entry)
    competing = np.where(
        (endings > 0) & (events == 0), np.maximum(observed.inverse_at(times), 1e-9), 0
    )
    return replace(rows, competing=competing, observed=observed)
