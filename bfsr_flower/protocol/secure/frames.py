"""The centre and scale about which the search's moments are summed.

They come from rows made up from the pooled schema, so they cost no round trip and tell nothing new.
A scale may be off by a factor of a billion either way before a slot overflows or digits are lost.
"""

from dataclasses import replace

import numpy as np

from ...families.family import Family
from ...formulas.evaluation import Array, gather
from ...tables.schema import Schema
from ..questions import Frame, Measure, Terms

_CORNERS = 16
_FARTHEST = 200  # an exponent of 2; no column that is `defined` in `Moments` lies further out


def framed(question: Measure, schema: Schema, family: Family) -> Measure:
    high = np.random.default_rng(0).random((len(schema.inputs), _CORNERS)) < 0.5
    corners = np.where(high, schema.highs[:, None], schema.lows[:, None])
    probes = np.hstack([corners, schema.anchors])
    parts = (replace(own, frame=_frame(own, probes, schema, family)) for own in question.parts)
    return replace(question, parts=tuple(parts))


def _quantile(values: Array, share: float) -> Array:
    """Of each row's finite values, or 0."""
    finite = np.isfinite(values)
    ordered = np.sort(np.where(finite, values, np.inf), axis=1)
    places = (share * finite.sum(axis=1)).astype(int)
    return np.nan_to_num(ordered[np.arange(len(values)), places], posinf=0)


def _exponents(sizes: Array) -> Array:
    return np.clip(np.frexp(sizes)[1], -4 * _FARTHEST, _FARTHEST).astype(float)


@np.errstate(all="ignore")
def _frame(part: Terms, probes: Array, schema: Schema, family: Family) -> Frame:
    """A scale lies midway between a column's reach on typical rows and that on extreme ones.

    A narrow bump shows on few of the typical rows, and on no extreme one.
    """
    program, registers = part.code
    values = gather(program.run(probes), registers, probes.shape[1])
    centres = np.clip(_quantile(values[:, _CORNERS:], 0.5), -(2.0**_FARTHEST), 2.0**_FARTHEST)
    gaps = np.abs(values - centres[:, None])
    extreme, typical = _quantile(gaps[:, :_CORNERS], 0.8), _quantile(gaps[:, _CORNERS:], 0.999)
    scales = np.sqrt(typical) * np.sqrt(np.maximum(typical, extreme))
    for other in extreme, _quantile(gaps, 0.999), np.abs(centres):
        scales = np.where(scales > 0, scales, other)
    centre, spread, weight = schema.target_mean, schema.target_spread, 1.0
    if part.reference:
        centre, spread = family.centre, family.spread
        weight = _weight(family, part.reference.ancillary)
    if part.lens:
        centre, spread = 0.0, part.lens.unit
    scores = _weight(family, part.leader.ancillary) if part.leader else 1.0
    weights = np.array([weight, scores * family.dispersion(family.spread**2, 1)])
    return Frame(
        np.append(centres, centre), _exponents(np.append(scales, spread)), _exponents(weights)
    )


def _weight(family: Family, ancillary: Array) -> float:
    """A typical row's, in the working least squares problem."""
    return family.dispersion(1, 1) / family.noise(1, 1, ancillary) ** 2
