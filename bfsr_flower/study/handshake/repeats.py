"""Rows that would count twice: those that a model holds already, and those of two sites."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ...cautions import Doubt
from ...protocol.answers import Description
from ...results.records import BatchRecord
from ...tables.fingerprints import FEWEST_IN_OUTLINE, OUTLINE_STEP, outline

_SURE = 1e-6  # a match that chance gives more often than this is no reason to refuse
_RARE, _TELLING = 0.002, 0.05  # one that it gives more often than these, none to stop, or to warn


class Repeat(NamedTuple):
    site: str | None  # None: all sites together
    batch: BatchRecord  # if a whole run is repeated, its first
    is_run: bool
    is_all: bool  # there are no other rows beside those
    is_sure: bool


def absorbed(batches: Sequence[BatchRecord]) -> tuple[tuple[int, str], ...]:
    """What the sites look for among their rows."""
    return tuple((batch.all_rows, batch.fingerprint or "") for batch in batches)


def runs_of(batches: Sequence[BatchRecord]) -> list[list[BatchRecord]]:
    return [list(run) for _, run in groupby(batches, lambda batch: batch.update)]


def run_outline(parts: Sequence[Description], with_covariances: bool = True) -> str | None:
    """The outline of all these rows together, if the results give their pooled figures."""
    rows = np.array([part.rows for part in parts])
    is_hidden = len(parts) == 1 and parts[0].refused
    if is_hidden or sum(part.patients for part in parts) < FEWEST_IN_OUTLINE:
        return None
    shares, own_means = rows / rows.sum(), np.array([part.means for part in parts])
    shifts = own_means - (means := shares @ own_means)
    spreads = np.sqrt(shares @ (np.square([part.spreads for part in parts]) + shifts**2))
    covariances = shares @ ([part.covariances for part in parts] + shifts * shifts[:, -1:])
    return outline(int(rows.sum()), means, spreads, covariances if with_covariances else None)


def _chances(site: Description, is_rounded: bool = False) -> list[float]:
    """For each column, about how often other rows of the population would have its mean and SD.

    The least comes first.
    """
    steps = np.maximum(site.whole / site.rows, OUTLINE_STEP * site.spreads)
    if is_rounded:
        steps = np.maximum(steps, [_last_digit(mean) for mean in site.means.tolist()])
    varies = site.spreads > 0
    errors = site.spreads[varies] * math.sqrt(2 / site.rows)  # of the difference of two means
    chances = np.minimum(steps[varies] / errors / math.sqrt(2 * math.pi), 1)
    is_flag = (site.whole > 0) & (site.spreads < 0.501)  # whose SD follows from its mean
    return sorted(np.where(is_flag[varies] | is_rounded, chances, chances**2).tolist())


def _is_sure(chances: Iterable[list[float]]) -> bool:
    """One column may be alike by design, as a ladder of doses is."""
    return math.prod(chance for own in chances for chance in own[1:]) < _SURE


def _last_digit(value: float) -> float:
    digits, exponent = np.format_float_scientific(value, trim="-").split("e")
    return 10.0 ** (int(exponent) - len(digits.partition(".")[2]))


def repeats(
    batches: Sequence[BatchRecord],
    sites: Mapping[str, Description],
    exact: Mapping[str, Description],
) -> Iterator[Repeat]:
    """The sites were asked about the `absorbed` batches. `exact` is as in `Introductions`."""
    outlined = {batch.outline: batch for batch in batches if batch.outline}
    alike = {name: outlined[own.outline] for name, own in sites.items() if own.outline in outlined}
    is_sure = _is_sure(_chances(sites[name]) for name in alike)
    for name, site in sites.items():
        for batch in (batches[i] for i in site.repeats):
            yield Repeat(name, batch, False, batch.all_rows == site.rows + site.rows_held_out, True)
        if name in alike:
            yield Repeat(name, alike[name], False, True, is_sure)
    offers: dict[str | None, list[Description]] = {None: [*exact.values()]}
    offers |= {name: [own] for name, own in exact.items() if name in sites}
    firsts = {run[0].run_outline: run[0] for run in runs_of(batches) if run[0].run_outline}
    for offerer, parts in offers.items():
        # Models of formats 1 and 2 kept no covariances.
        for digest in run_outline(parts), run_outline(parts, with_covariances=False):
            if digest and digest in firsts:
                yield Repeat(offerer, firsts[digest], True, True, True)


def twins(sites: Mapping[str, Description], is_rounded: bool) -> Iterator[Doubt]:
    """Each site that holds the same rows as an earlier one."""
    by_rows: dict[str, str] = {}
    by_figures: dict[str, str] = {}
    for name, site in sites.items():
        if site.fingerprint and by_rows.setdefault(site.fingerprint, name) != name:
            first, verb, chance = by_rows[site.fingerprint], "hold", 0.0
        else:  # rows that could be guessed have no fingerprint, or one under the site's own key
            figures = outline(site.rows, site.means, site.spreads, site.covariances)
            if site.rows_held_out:  # each site holds out other rows
                figures = site.outline or figures
            first, verb = by_figures.setdefault(figures, name), "seem to hold"
            if first == name or (chance := math.prod(_chances(site, is_rounded))) > _TELLING:
                continue
        finding = f"Sites {first!r} and {name!r} {verb} the same rows, which count twice."
        yield Doubt("same_rows", "", finding, "Leave one of them out.", chance > _RARE)
