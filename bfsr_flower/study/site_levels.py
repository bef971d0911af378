"""Whether a common intercept would distort an effect or its interval, from one round trip.

The sites give the moments of a pooled fit's terms twice: about the pooled means, and about their
own. Along the directions in which both tables are diagonal, the fit falls apart into separate
regressions, each of which has some share of its information between the sites.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc

from ..families.numeric import NumericFamily
from ..fitting.problem import Candidate, Problem
from ..formulas.evaluation import Array
from ..formulas.linear import linear_parts, with_free_weights
from ..formulas.tree import Node, inputs
from ..protocol.dialogue import Dialogue, together
from ..sampling.blocks import Point
from ..search.measuring import measure
from ..search.reference.guide import guide
from ..search.reference.regression import Reference
from ..statistics.ridge import Products

_CHANCE = 0.01  # that each of the two tests finds levels where there are none
_UNSEEN = 1e-7  # a share of the information that may be rounding error
_INFLATION = 0.5  # an estimate with so much more variance than it claims has 89% intervals
_LARGE = 0.1  # the levels' variance over the noise's; odds and hazard ratios shrink by about that
_APART = 0.2  # of a term's variance within sites; with less, two of them lie four SDs apart
_FEWEST_TO_VOUCH = 5  # spare sites, to show that a trait of the sites accounts for their levels
_RESOLUTION = 1e-10  # of the outcome's variance; less noise may be rounding error


class _Tables(NamedTuple):
    terms: list[Node]
    total: Products
    within: Products  # in the same scale

    def of(self, places: list[int]) -> "_Tables":
        at = np.array(places, int)
        return _Tables([self.terms[i] for i in places], self.total.of(at), self.within.of(at))


class _Comparison(NamedTuple):
    """Of the fits with one intercept and with one for each site. Squares count in the noise's."""

    rows: float
    spare_rows: float
    spare_sites: int  # beyond those that the terms which are constant at each site use up
    noise: float  # the variance of a row
    left: float  # the sum of squares that the fit with the sites' intercepts leaves
    levels: float  # and that which they explain
    shares: Array  # for each direction, of its information between sites, beyond chance
    shifts: Array  # likewise, the squared z of Hausman's test between the two fits
    traits: Array  # the squared z of each direction that is constant at each site
    culprit: str  # the inputs of the term that goes most closely with the levels

    @property
    def ratio(self) -> float:
        return self.levels / self.spare_sites

    def is_shifted(self, share: float) -> bool:
        """In some direction that has more than this share of its information between sites."""
        return _is_clear(self.shifts[self.shares > share], self.spare_rows)

    @property
    def differ(self) -> bool:
        """Among many sites, levels that follow an input show as a shift before the F test tells."""
        return self.is_shifted(0) or fdtrc(self.spare_sites, self.spare_rows, self.ratio) < _CHANCE

    @property
    def inflation(self) -> float:
        """The most that the levels add to an estimate's squared error, by Moulton's factor."""
        return float(np.max(self.shares * (np.maximum(self.shifts, self.ratio) - 1), initial=0))

    @property
    def are_large(self) -> bool:
        return self.levels - self.spare_sites > _LARGE * self.rows


def _is_clear(squares: Array, spare_rows: float) -> bool:
    return bool((fdtrc(1, spare_rows, squares) * len(squares) < _CHANCE).any())


def _compared(problem: Problem, tables: _Tables) -> _Comparison | None:
    """None if no rows or sites are left to tell the levels by."""
    terms, total, within = tables
    values, vectors = np.linalg.eigh(total.gram)
    basis = vectors[:, values > _UNSEEN] / np.sqrt(values[values > _UNSEEN])
    kept, turn = np.linalg.eigh(basis.T @ within.gram @ basis)
    basis, varies = basis @ turn, kept > _UNSEEN
    pooled, kept = total.pulls @ basis, np.minimum(kept[varies], 1)
    inside = within.pulls @ basis[:, varies] / kept
    rows, sites, family = problem.schema.rows, len(problem.federation.sites), problem.family
    spare_rows, spare_sites = rows - sites - len(kept), sites - 1 - int((~varies).sum())
    if spare_rows < sites or spare_sites < 1:
        return None
    left = max(within.total - kept @ inside**2, _RESOLUTION * total.total)
    levels = max(total.total - pooled @ pooled - left, 0)
    # Pearson's estimate, since counts may vary more than their likelihood says.
    noise = left / spare_rows if isinstance(family, NumericFamily) else 1
    by_chance = (len(kept) ** 0.5 + (sites - 1) ** 0.5) ** 2 / rows
    pulls = total.pulls - total.gram @ basis[:, varies] @ inside
    names = problem.schema.inputs
    return _Comparison(
        rows,
        spare_rows,
        spare_sites,
        noise,
        left / noise,
        levels / noise,
        np.maximum(1 - kept - by_chance, 0),
        (inside - pooled[varies]) ** 2 * kept / np.maximum(1 - kept, _UNSEEN) / noise,
        pooled[~varies] ** 2 / noise,
        " and ".join(repr(names[i]) for i in sorted(inputs(terms[np.abs(pulls).argmax()]))),
    )


def _measure(problem: Problem, terms: Sequence[Node], at: Point) -> Dialogue[_Tables | None]:
    """None if a site withholds its own figures."""
    total, within = yield from together(
        measure(problem, terms, at), measure(problem, terms, at, within=True)
    )
    if not (len(usable := total.usable) and within.moments.defined[[*usable, -1]].all()):
        return None
    tables = total.products(usable), within.products(usable, total.squares)
    return _Tables([terms[i] for i in usable], *tables)


def _unbent(reference: Reference, tables: _Tables, bent: _Comparison) -> _Comparison:
    """Where the sites hardly overlap in an input, its bends can stand in for their levels.

    They are left out if no bend shows within the sites, and the slope there is another one.
    """
    plain, kept = reference.columns.plain, tables.within.gram.diagonal()
    apart = [inputs(t) for t, own in zip(tables.terms, kept, strict=True) if own < _APART]
    doubted = set[int]().union(*(own for own in apart if len(own) == 1))
    places = [i for i, term in enumerate(tables.terms) if term in plain or inputs(term) - doubted]
    found = _compared(reference.problem, tables.of(places))
    if not (found and found.is_shifted(0.5) and (count := found.spare_rows - bent.spare_rows)):
        return bent
    gain = found.left * found.noise / bent.noise - bent.left
    return bent if fdtrc(count, bent.spare_rows, max(gain, 0) / count) < _CHANCE else found


def _reason(found: _Comparison, doubts_traits: bool) -> str:
    if found.differ:
        if found.inflation > _INFLATION:
            return (
                f"The sites differ in level and in {found.culprit}, so a common intercept would "
                "bias that effect or make its interval too narrow."
            )
        if found.are_large:
            return "The sites differ so much in level that a common intercept would blur effects."
    if doubts_traits and _is_clear(found.traits, found.spare_rows):
        return (
            f"The sites differ in level, and {found.culprit} does not vary within them, so a "
            "common intercept would credit it with whatever else they differ in."
        )
    return ""


def against_pooling_formula(problem: Problem, fit: Candidate) -> Dialogue[str]:
    """Why the given formula needs site intercepts; empty if it does not, or can have none."""
    parts = linear_parts(with_free_weights(fit.tree))
    terms = [term for term in parts.terms if inputs(term)]
    if parts.intercept is None or not terms:
        return ""
    tables = yield from _measure(problem, terms, fit.point)
    found = tables and _compared(problem, tables)
    return _reason(found, doubts_traits=True) if found else ""


def against_pooling_search(reference: Reference, traits: set[int]) -> Dialogue[str]:
    """Likewise for a search, which under site intercepts cannot hold the sites' `traits`."""
    problem = reference.problem
    if any(inputs(term) <= traits for term in reference.columns.given):
        return ""
    tables = yield from _measure(problem, reference.terms, reference.point)
    if not (tables and (bent := _compared(problem, tables))):
        return ""
    found = _unbent(reference, tables, bent)
    if not (reason := _reason(found, found.spare_sites < _FEWEST_TO_VOUCH)):
        return ""
    # Near a law the levels can take up the reference's own errors. A sketch then fits better.
    closer = yield from guide(reference)
    to_beat = reference.unexplained * bent.left / (bent.left + bent.levels)
    return "" if closer.sketch and closer.unexplained < to_beat else reason
