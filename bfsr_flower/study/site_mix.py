"""Whether the sites differ in more than their mix of outcomes, from their descriptions alone.

Sites that are alike need no intercepts. Nor do sites that were filled by the outcome, as when cases
come from one and controls from another: their levels differ, but the pooled relation is the right
one, and that within sites is too flat. Both kinds have one mark. Patients with the same outcome
have the same inputs at every site, so the sites' means lie on each input's regression on the
outcome. Confounding moves them off it.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc

from ..families.family import Family
from ..formulas.evaluation import Array
from .handshake.samples import Sample, are_slices
from .handshake.stage import Introductions

_CHANCE = 0.001  # of a false finding, shared among the inputs
_ROUNDING = 0.05  # SDs, by which secure sums may move a site's mean
_FAR_APART = 0.25  # the share of the outcome's variance that lies between the sites
_SAME_WIDTH = 0.1  # in the logarithm of a site's SD, beyond two standard errors


class _Sites(NamedTuple):
    """In SDs of all rows, and about their means. The last column is the outcome."""

    counts: Array
    means: Array  # (sites, columns), as is the next
    spreads: Array
    correlations: Array  # of each input with the outcome, over all rows

    @property
    def shares(self) -> Array:
        return self.counts / self.counts.sum()


def _standardised(met: Introductions) -> _Sites:
    schema, sites = met.schema, met.sites.values()
    centres = np.append(schema.means, schema.target_mean)
    scales = np.append(schema.spreads, schema.target_spread)
    products = sum(
        own.patients * (own.covariances + (own.means - centres) * (own.means[-1] - centres[-1]))
        for own in met.exact.values()
    )
    varies = scales > 0
    return _Sites(
        np.array([own.patients for own in sites], float),
        np.array([(own.means - centres)[varies] for own in sites]) / scales[varies],
        np.array([own.spreads[varies] for own in sites]) / scales[varies],
        (np.asarray(products)[varies] / scales[varies])[:-1] / scales[-1] / schema.rows,
    )


def _was_split(met: Introductions) -> bool:
    """Whether one table was cut into sites by its outcome, or by a measurement."""
    measured = (i for i in range(len(met.schema.inputs)) if i not in met.schema.whole)
    return any(
        are_slices(Sample.of(name, site, i) for name, site in met.sites.items())
        for i in (-1, *measured)
    )


def _odd_widths(met: Introductions, shares: Array, family: Family) -> Array:
    """The logarithm of each site's SD of the outcome, less what another level would explain."""
    outcomes = np.array([(own.means[-1], own.spreads[-1]) for own in met.sites.values()])
    logs = np.log(np.maximum(outcomes, met.schema.target_spread / 100))
    levels, widths = (logs - shares @ logs).T
    if family.is_positive and (variance := shares @ levels**2):
        # The SD of a count or an amount grows with a power of its mean.
        return widths - np.clip(shares @ (levels * widths) / variance, 0, 1) * levels
    return widths


def _beyond(gaps: Array, forgiven: Array | float) -> Array:
    return gaps - gaps.clip(-forgiven, forgiven)


def _any_is_clear(sites: _Sites, explained: Array) -> bool:
    """By an F test of the share of each column's variance that the sites explain."""
    rows, count = sites.counts.sum(), len(sites.counts)
    chances = fdtrc(count - 1, rows - count - 1, rows * explained / (count - 1))
    return bool((chances * len(chances) < _CHANCE).any())


def _inputs_differ(sites: _Sites, reshaping: float) -> bool:
    """Whether the sites' means lie off some input's regression on the outcome.

    That regression may bend, which moves a site's mean off the line as far as its outcomes have
    another shape. So much is forgiven, with `reshaping` as the measure of it.
    """
    shares, inputs, outcomes = sites.shares, sites.means[:, :-1], sites.means[:, -1:]
    within = np.sqrt(np.maximum(shares @ sites.spreads**2, 1e-12))
    slopes = np.abs(sites.correlations - shares @ (inputs * outcomes)) / within[-1]
    forgiven = _ROUNDING * within[:-1] + reshaping * np.minimum(slopes, within[:-1])
    gaps = _beyond(inputs - outcomes * sites.correlations, forgiven)
    explained = shares @ gaps**2
    if sites.spreads[:, -1].any():  # the pooled line leans towards the sites' means
        explained += (shares @ (gaps * outcomes) / within[-1]) ** 2
    return _any_is_clear(sites, explained / np.maximum(1 - sites.correlations**2, 1e-12))


def traits(met: Introductions) -> set[int]:
    """The inputs that are constant at each site."""
    varies = np.any([own.spreads[:-1] for own in met.sites.values()], axis=0)
    return set(np.flatnonzero(~varies).tolist())


def differ_beyond_outcomes(met: Introductions, family: Family) -> bool:
    """Of two sites or more."""
    sites = _standardised(met)
    if family.classes == 2:  # a regression on two values cannot bend
        return _inputs_differ(sites, 0.0)
    if _was_split(met):
        return False
    if family.is_timed:  # censoring hides the outcome, so no regression on it can be trusted
        return _any_is_clear(sites, sites.shares @ _beyond(sites.means, _ROUNDING) ** 2)
    widths = _odd_widths(met, sites.shares, family)
    # Confounding can put the means on the line by chance. But a selection that sets the sites far
    # apart would hardly leave their outcomes equally wide, as other levels do.
    are_shifted = (np.abs(widths) < _SAME_WIDTH + np.sqrt(2 / sites.counts)).all()
    if are_shifted and sites.shares @ sites.means[:, -1] ** 2 > _FAR_APART:
        return True
    return _inputs_differ(sites, float(sites.shares @ widths**2) ** 0.5)
