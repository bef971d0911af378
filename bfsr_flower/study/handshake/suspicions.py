"""Doubts about single columns: what the sites suspect, and inputs that are the outcome."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from ...cautions import Doubt, first_few
from ...protocol.answers import Description, Suspicion
from ...results.records import ModelRecord
from ...tables.encoding import Encoding
from ...tables.names import words_of
from ...tables.schema import Schema

_MOST_NAMED = 5
_LEAVE_OUT = (
    "If it follows from the outcome, or is known only after it, leave it out with --exclude."
)
_TEXTS: dict[Suspicion, tuple[str, str]] = {
    "missing_code": (
        "The column {column!r} seems to hold a code for missing values at {sites}, which would "
        "count as a measurement.",
        "`bfsr check` shows a site the code and its rows. List it in data.missing_codes.",
    ),
    "lone_value": (
        "One value of {column!r}, or very few, stands far apart from all others at {sites}.",
        "`bfsr check` shows a site the row, which it can correct.",
    ),
    "input_equals_outcome": ("Only cases have a value of {column!r} at {sites}.", _LEAVE_OUT),
    "repeated_patients": (
        "Patients have several rows at {sites}, but the model counts each row as another patient.",
        "Keep one row for each patient, or fit the model again with data.group.",
    ),
    "outcome_is_date": (
        "The outcome {column!r} seems to hold dates at {sites}.",
        "Give the time from each patient's start instead, such as in days.",
    ),
}
_LEAST_REACH = 2.0  # times the other sites' largest value
_MOST_ROWS = 0.75  # a strong input may be one that only cases have at a site, but not at most
_FEWEST_ROWS, _MANY_ROWS = 10, 50
# Correlations with the outcome. A law can have any, so each needs a second sign.
_NEARLY_EQUAL, _EQUAL = 0.98, 0.999
_STANDARD_ERRORS = 4.0


def suspect_columns(
    sites: Mapping[str, Description],
    encoding: Encoding,
    is_searched: bool,
    trained: ModelRecord | None = None,
) -> Iterator[Doubt]:
    """A site sees only its own rows, so other rows may clear what it suspects."""
    places = {x.column: i for i, x in reversed([*enumerate(encoding.inputs)])}
    places[encoding.target.name] = -1
    for suspect in dict.fromkeys(found for site in sites.values() for found in site.suspects):
        column, place = suspect.column, places.get(suspect.column)
        names = [name for name, site in sites.items() if suspect in site.suspects]
        others = [site for name, site in sites.items() if name not in names]
        if suspect.kind == "repeated_patients" and not trained:
            continue  # a first fit has settled that after the survey
        if suspect.kind == "lone_value" and place is not None:
            names = [
                name
                for name in names
                if not _is_within_reach(sites[name], others, place, column, trained)
            ]
        if suspect.kind == "input_equals_outcome":
            rows = sum(sites[name].rows for name in names)
            rest = sum(site.rows for site in others if site.spreads[places[column]])
            if not is_searched or rows < _MOST_ROWS * (rows + rest):
                continue
        if names:
            finding, remedy = _TEXTS[suspect.kind]
            where = first_few(map(repr, names), _MOST_NAMED)
            if trained and suspect.kind == "missing_code":  # a model keeps the codes that it has
                remedy = "`bfsr check` shows a site the code and its rows. Empty those cells."
            yield Doubt(suspect.kind, column, finding.format(column=column, sites=where), remedy)


def _is_within_reach(
    site: Description,
    others: list[Description],
    place: int,
    column: str,
    trained: ModelRecord | None,
) -> bool:
    figures = [
        (other.lows[place], other.means[place], other.highs[place])
        for other in others
        if all(suspect.column != column for suspect in other.suspects)
    ]
    for stored in trained.inputs if trained else ():
        if stored.name == column:
            figures.append((stored.low, stored.mean, stored.high))
    if not figures:
        return False
    lows, means, highs = np.transpose(figures)
    low, mean, high = lows.min(), means.mean(), highs.max()
    if low < 0 or not mean:
        return bool(2 * low - high <= site.lows[place] and site.highs[place] <= 2 * high - low)
    # The longer the tail of an amount is, the further its next value may lie.
    reach = max(high / mean, _LEAST_REACH)
    return bool(low / reach <= site.lows[place] and site.highs[place] <= high * reach)


def giveaways(
    sites: Mapping[str, Description], encoding: Encoding, schema: Schema
) -> Iterator[Doubt]:
    """Inputs that are the outcome again, in any unit.

    The main input of a law follows the outcome as closely. But it has a name of its own, and does
    not carry what the other inputs say about the outcome.
    """
    if schema.rows < _FEWEST_ROWS or not schema.target_spread or len(schema.inputs) < 2:
        return
    means = np.append(schema.means, schema.target_mean)
    products = [
        site.patients * (site.covariances + (site.means - means) * (site.means[-1] - means[-1]))
        for site in sites.values()
    ]
    spreads = np.where(schema.spreads > 0, schema.spreads, math.inf) * schema.target_spread
    gaps = np.sum([s.imputed for s in sites.values()], axis=0) / sum(s.rows for s in sites.values())
    correlations = np.sum(products, axis=0)[:-1] / schema.rows / spreads
    # A gap adds nothing to a product. Beyond a tenth, the other rows may be unlike all.
    correlations = np.clip(correlations / np.maximum(1 - gaps[:-1], 0.9), -1, 1)
    sizes = np.abs(correlations)
    is_class = bool(encoding.classes) and schema.rows >= _MANY_ROWS  # which follows no law
    for i in np.flatnonzero(sizes > _NEARLY_EQUAL):
        name, unexplained = schema.inputs[i], math.sqrt(max(1 - sizes[i] ** 2, 0))
        is_namesake = len(schema.target) > 2 and schema.target.lower() in words_of(name).split()
        is_copy = math.isclose(schema.spreads[i], schema.target_spread, rel_tol=0.01)
        # An input that is unrelated to this one can correlate with the outcome by `unexplained`.
        second = np.delete(sizes, i).max() - unexplained
        carries = second * math.sqrt(schema.rows) > _STANDARD_ERRORS
        is_sure = is_namesake or (sizes[i] > _EQUAL and (carries or is_class))
        if is_sure or (sizes[i] > _EQUAL and is_copy):
            finding = (
                f"The input {name!r} nearly equals the outcome: their correlation is "
                f"{correlations[i]:.4f}."
            )
            yield Doubt(
                "input_equals_outcome", encoding.inputs[i].column, finding, _LEAVE_OUT, not is_sure
            )
