"""Columns that one site seems to write in its own way: another unit, or other codes.

Hospitals do differ, so each test asks for a pattern that a mistake leaves and a sicker or smaller
hospital does not. In an update or a validation, the model's training rows count as one more site.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from scipy.special import pdtr

from ...cautions import Doubt, first_few
from ...protocol.answers import Description
from ...results.records import DirectionsRecord, ModelRecord
from ...tables.encoding import EVENT, Encoding
from ...tables.names import is_duration
from .data_checks import by_column
from .samples import Sample, are_slices

_FEWEST_ROWS = 4  # at a site, for its mean and SD to say anything
_FEWEST_FOR_CODES = 10  # in fewer rows a grade often lacks its lowest or its highest value
_MOST_NAMED = 5
# Of a site's rows, which may have an unknown level: in any column, and in one with rare levels.
_STRANGE_SHARE, _RARE_SHARE = 0.02, 0.25
_LEAST_FACTOR = math.log(1.8)  # pounds to kilograms is 2.2
_ANY_HOSPITAL = math.log(5)  # stays and laboratory values differ by up to this between hospitals
_LITTLE_OVERLAP = 2.5  # SDs between two sites' logarithms, for a smaller factor to count
_NO_OVERLAP = 4.0  # times the sum of two SDs, between their means
_STANDARD_ERRORS = 5.0  # many, since a study has many columns and sites
_RELATED = 3.0  # standard errors of a correlation
_LIKE_SHAPE = 0.1  # between the logarithms of two coefficients of variation, beyond chance
_LIKE_SIGN = 0.6  # of `Sample.sign`, which no factor changes
_VAGUE = 0.4  # a mean with this relative error rests on a few rows of a long tail
_CHANCE = 1e-4  # that a site's counts all stay below 2
# Associations with the outcome, in standard errors.
_STRONG, _NOTICEABLE = 4, 2
_MIRRORED = 0.15  # how near to 1 two shares of yes must add up, and how far from equal they lie


def unlike_columns(
    sites: Mapping[str, Description], encoding: Encoding, trained: ModelRecord | None = None
) -> Iterator[Doubt]:
    places = {i: x.column for i, x in enumerate(encoding.inputs) if x.level is None}
    places[-1] = encoding.target.name
    samples = {place: _samples(sites, name, place, trained) for place, name in places.items()}
    # If the rows were split by a column, all that follows it may differ by any factor. Two sites'
    # ranges meet too often by chance, as those of kilograms and pounds do.
    is_cut = len(sites) > 2 and any(
        are_slices(s for s in column if not s.is_coded) for column in samples.values()
    )
    related = [samples[i] for i in places if i >= 0 and _goes_with_outcome(sites, i)]
    # Counts over unlike times at risk differ in size, whatever their rate.
    exposures = {site.exposure for site in sites.values()}
    if encoding.classes or len(exposures | {trained.family.exposure if trained else 1.0}) > 1:
        del places[-1]
    for place, column in places.items():
        partners = related if place == -1 else [samples[-1]] if samples[place] in related else []
        doubt = _other_codes(column, samples[place], place == -1)
        if not (doubt or is_cut):
            doubt = _other_unit(column, samples[place], partners, place == -1)
        if doubt:
            yield doubt
    yield from _reversed_outcome(sites, encoding, trained)
    if trained:
        yield from _unknown_levels(sites, encoding, trained)


def _unknown_levels(
    sites: Mapping[str, Description], encoding: Encoding, trained: ModelRecord
) -> Iterator[Doubt]:
    for name, site in sites.items():
        for column, count in by_column(encoding, site.unknown).items():
            share = _RARE_SHARE if column in trained.rare_levels else _STRANGE_SHARE
            if count > max(2, share * site.rows):
                yield Doubt(
                    "levels_differ",
                    column,
                    f"Site {name!r} has {count} rows with a level of {column!r} that the model "
                    "does not know, which count as none of its levels.",
                    "Spell the levels as in the training rows, or run a new search.",
                )


def _goes_with_outcome(sites: Mapping[str, Description], i: int) -> bool:
    """Within some site. Under secure sums that is not known."""
    return any(
        abs(site.covariances[i]) * math.sqrt(site.patients)
        > _RELATED * site.spreads[i] * site.spreads[-1]
        for site in sites.values()
    )


def _samples(
    sites: Mapping[str, Description], column: str, i: int, trained: ModelRecord | None
) -> list[Sample]:
    """Without the sites where imputation, or a few wrong values, explain the figures."""
    found = [
        Sample.of(name, site, i)
        for name, site in sites.items()
        if site.patients >= _FEWEST_ROWS
        and site.imputed[i] < site.rows / 2
        and all(suspect.column != column for suspect in site.suspects)
    ]
    if trained:
        found.append(_training_sample(trained, column, i))
    return [sample for sample in found if sample.spread]


def _training_sample(trained: ModelRecord, column: str, place: int) -> Sample:
    rows = sum(batch.count for batch in trained.batches)
    if place == -1:  # whose range is not stored
        mean, spread = trained.target_mean, trained.target_spread
        share = trained.directions.event_share if trained.directions else 0.0
        low = mean - 3 * spread if mean < spread / 2 else 0.0
        return Sample(None, rows, mean, spread, low, mean + 3 * spread, False, share)
    stored = trained.inputs[trained.names.index(column)]
    return Sample(None, rows, stored.mean, stored.spread, stored.low, stored.high, stored.whole)


def _where(samples: Sequence[Sample]) -> str:
    if any(sample.site is None for sample in samples):
        return "in the model's training rows"
    return f"at {first_few((repr(sample.site) for sample in samples), _MOST_NAMED)}"


def _other_codes(column: str, samples: Sequence[Sample], is_outcome: bool) -> Doubt | None:
    """0 and 1 at some sites, and 1 and 2 at the rest; or for an outcome, any other numbers."""
    samples = [sample for sample in samples if sample.rows >= _FEWEST_FOR_CODES]
    flags = [s for s in samples if s.whole_range == (0, 1)]
    others = [sample for sample in samples if sample not in flags]
    if not (flags and others):
        return None
    if all(s.whole_range == (1, 2) for s in others):
        found = "only 1 and 2"
    elif is_outcome and _is_yes_or_no(flags, others):
        found = "other numbers"
    else:
        return None
    return Doubt(
        "coding_differs",
        column,
        f"The column {column!r} holds only 0 and 1 {_where(flags)}, and {found} {_where(others)}.",
        "If it means yes or no, code it one way everywhere.",
    )


def _is_yes_or_no(flags: Sequence[Sample], others: Sequence[Sample]) -> bool:
    """Whether so many rows hold only 0 and 1 that they are no count, and no low end of a score."""
    is_usual = sum(s.rows for s in flags) >= sum(s.rows for s in others)
    return is_usual and math.prod(pdtr(1, s.mean) ** s.rows for s in flags) < _CHANCE


def _other_unit(
    column: str, samples: Sequence[Sample], partners: Sequence[Sequence[Sample]], is_outcome: bool
) -> Doubt | None:
    """Another unit splits the sites into two groups, at the widest gap between their sizes.

    The `partners` go with this column: an input's outcome, or the outcome's inputs.
    """
    known = (s for s in samples if (s.mean or s.is_signed) and s.error < _VAGUE)
    if len(ordered := sorted(known, key=lambda sample: sample.size)) < 2:
        return None
    cut = 1 + int(np.diff([sample.size for sample in ordered]).argmax())
    lower, upper = ordered[:cut], ordered[cut:]
    # An outcome that is only shifted has another level, as intercepts or drift will show.
    may_shift = not is_outcome or math.log(upper[0].spread / lower[-1].spread) > _ANY_HOSPITAL
    is_apart = may_shift and _are_far_apart(lower[-1], upper[0])
    if not (is_apart or _are_scaled(column, lower, upper)):
        return None
    odd, usual = sorted(
        (lower, upper),
        key=lambda group: sum(math.inf if s.site is None else s.rows for s in group),
    )
    pair = [max(group, key=lambda s: (s.site is None, s.rows)) for group in (odd, usual)]
    if any(_moves_along(pair, partner) for partner in partners):
        return None
    figures = [f"{sample.mean:.4g} ± {sample.spread:.2g} {_where([sample])}" for sample in pair]
    return Doubt(
        "unit_differs",
        column,
        f"The column {column!r} may be in another unit {_where(odd)}: it is {figures[0]}, and "
        f"{figures[1]}.",
        "Convert it to one unit.",
    )


def _moves_along(pair: Sequence[Sample], partner: Sequence[Sample]) -> bool:
    """Whether the partner differs between these two sites too, so that the difference is real.

    Both may be in other units, though, and then each keeps its shape closely.
    """
    other = [sample for sample in partner if sample.site in (pair[0].site, pair[1].site)]
    if len(other) < 2 or abs(other[0].mean - other[1].mean) < other[0].spread + other[1].spread:
        return False
    slack = _LIKE_SHAPE + math.sqrt(sum(2 / sample.rows for sample in pair))
    return not all(
        a.mean * b.mean > 0 and abs(math.log(a.variation / b.variation)) < slack
        for a, b in (pair, other)
    )


def _are_far_apart(lower: Sample, upper: Sample) -> bool:
    """By any shift and factor, as from Celsius to Kelvin, or from ages to their z-scores."""
    spreads = sum(
        max(s.spread, 0.5 if s.is_whole else 0.0) * (1 + 3 * _FEWEST_ROWS / s.rows)
        for s in (lower, upper)
    )
    is_apart = abs(upper.mean - lower.mean) > _NO_OVERLAP * spreads
    return is_apart and upper.size - lower.size > _ANY_HOSPITAL


def _are_scaled(column: str, lower: Sequence[Sample], upper: Sequence[Sample]) -> bool:
    """Whether the two groups have one shape, and sizes that hospitals would not have."""
    groups = lower, upper
    weights = [np.array([sample.rows for sample in group]) for group in groups]
    rows = np.array([weight.sum() for weight in weights])
    sizes, variations, shares, signs = np.transpose(
        [
            np.average([(s.size, s.variation, s.event_share, s.sign) for s in group], 0, weight)
            for group, weight in zip(groups, weights, strict=True)
        ]
    )
    factor, error = sizes[1] - sizes[0], variations.max() * math.sqrt((1 / rows).sum())
    if factor < max(_STANDARD_ERRORS * error, _LEAST_FACTOR) or np.ptp(signs) > _LIKE_SIGN:
        return False
    # Sites that were split by this column, or by one that follows it, form no two groups.
    if 2 * max(map(_width, groups)) > upper[0].size - lower[-1].size:
        return False
    # A shift would change the variation by the whole factor, and more zeros by its root.
    tolerance = min(factor / 3 + math.sqrt(2 * (1 / rows).sum()), 0.6 * factor)
    if abs(math.log(variations[1] / variations[0])) > tolerance:
        return False
    # A shorter follow-up has fewer events, and a sicker hospital more.
    if shares.all() and abs(math.log(shares[1] / shares[0])) > factor / 3:
        return False
    spread = math.sqrt(math.log1p(variations.max() ** 2))  # of the logarithms
    if factor - 2 * error > max(_ANY_HOSPITAL, spread):
        return True
    return factor > _LITTLE_OVERLAP * spread and not (is_duration(column) or shares.any())


def _width(group: Sequence[Sample]) -> float:
    """How far the sites' sizes surely differ."""
    highest = max(sample.size - 2 * sample.error for sample in group)
    return highest - min(sample.size + 2 * sample.error for sample in group)


def directions(sites: Mapping[str, Description], encoding: Encoding) -> DirectionsRecord | None:
    """What goes with yes, or with the event, over all these sites."""
    if not (telling := [site for site in sites.values() if len(site.associations)]):
        return None
    rows = np.array([site.patients for site in telling])
    pooled = np.sqrt(rows / rows.sum()) @ [site.associations for site in telling]
    names = [*(x.name for x in encoding.inputs), encoding.target.name]
    return DirectionsRecord(
        event_share=round(rows @ [site.event_share for site in telling] / rows.sum(), 3),
        associations=dict(zip(names, pooled.round(1).tolist(), strict=True)),
    )


def _reversed_outcome(
    sites: Mapping[str, Description], encoding: Encoding, trained: ModelRecord | None
) -> Iterator[Doubt]:
    """All that strongly goes with yes elsewhere goes with no at one site, or with neither."""
    found, columns = [], {x.name: x.column for x in encoding.inputs}
    columns[encoding.target.name] = encoding.target.name
    for name, site in sites.items():
        others = {other: sites[other] for other in sites if other != name}
        here = directions({name: site}, encoding)
        usual = (trained.directions if trained else None) or directions(others, encoding)
        if not (here and usual):
            continue
        agreement = {
            column: z * math.copysign(1, usual.associations[column])
            for column, z in here.associations.items()
            if abs(usual.associations.get(column, 0)) >= _STRONG
        }
        if not agreement or max(agreement.values()) >= _NOTICEABLE:
            continue
        # One input may truly act the other way at a site, so that alone is too little.
        shares = here.event_share, usual.event_share
        is_mirrored = abs(sum(shares) - 1) < _MIRRORED < abs(shares[0] - shares[1])
        against = {columns[x] for x, z in agreement.items() if -z > _NOTICEABLE}
        witness = min(agreement, key=agreement.__getitem__)
        is_general = len(against) > 1 or encoding.target.name in against
        strength = -agreement[witness]
        if (is_mirrored and strength >= _NOTICEABLE) or (is_general and strength >= _STRONG):
            found.append((site.patients, name, witness))
    # Sound sites seem reversed too, if the others' rows are mostly those of a reversed one.
    column = (encoding.role(EVENT) or encoding.target).name
    where = "in the model's training rows" if trained and trained.directions else "at other sites"
    if found:
        _, name, witness = min(found)
        yield Doubt(
            "coding_differs",
            column,
            f"At {name!r}, {column!r} goes with {witness!r} in the opposite way to that {where}.",
            "If one of the two is coded the other way round there, recode it.",
        )
