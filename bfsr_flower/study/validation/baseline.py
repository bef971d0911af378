"""The regression on all inputs, with which the formula is compared.

It is the search's reference, or else the plain regression. It has the model's family and link, and
its site intercepts. Where a weight is not shrunk, a wide prior keeps it finite though classes be
separated or inputs redundant. Under least squares, one round trip gives the fit.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np

from ...cautions import Caution
from ...fitting.mode import Mode, find_modes
from ...fitting.pooled import objective_of, of_all_rows
from ...fitting.problem import Candidate, Priors, Problem
from ...fitting.site_effects import integrated
from ...fitting.spread import peak, restricted_posterior
from ...formulas import symbolic
from ...formulas.evaluation import Array, evaluate
from ...formulas.linear import linear_parts
from ...formulas.tree import Node, constant_name, constant_names, constants, input_, inputs
from ...protocol.answers import Description
from ...protocol.dialogue import Dialogue
from ...results.evidence.records import FIGURE_TITLES, SCHEME_TITLES, SchemeRecord
from ...results.records import BaselineRecord, MemoryRecord
from ...sampling.blocks import Point
from ...search.reference.columns import defined_anywhere
from ...search.reference.regression import Reference
from ...statistics.curvature import Curvature
from ...statistics.ridge import FLAT
from ...statistics.site_curvatures import SiteCurvatures
from ...tables.encoding import MISSING_LEVEL
from .predictors import regression
from .refits import Fitted

_MOST_CONSTANTS = 200  # each site's answer grows with their square
_ROWS_PER_CONSTANT = 2
_TELLING = 0.01  # of a constant; a column of the reference that is shrunk further is left out
# The prior SD of an input's effect, in the predictor's typical spread: where weights can run off,
# and elsewhere.
_FINITE, _FLAT = 10.0, 1e4
_NEAR, _ARRIVED = 1.0, 1e-2  # tolerances in height; the last step gains less, and is not checked
_MOST_TRIPS = 15  # on the way to one of those


class Baseline(NamedTuple):
    record: BaselineRecord | None
    reason: str = ""  # why there is none
    fitted: Fitted | None = None  # from where sites refit it without their own rows


class _Fit(NamedTuple):
    mode: Mode
    spread: float  # of the sites' effects, if they have any
    last: Candidate  # the last point that was measured, which is near the mode
    measured: Curvature | SiteCurvatures  # there, of all rows

    @property
    def effects(self) -> Array:
        if not isinstance(sites := self.measured, SiteCurvatures):
            return np.empty(0)
        levels = sites.levels(self.mode.point.vector - self.last.point.vector)
        return sites.effects(levels, self.spread)[0]

    def memory(self) -> MemoryRecord:
        if isinstance(self.measured, SiteCurvatures):
            return MemoryRecord.of(self.last.point.vector, self.measured)
        to_values = np.linalg.inv(self.mode.coordinates.jacobian(self.mode.estimate)).astype(float)
        return MemoryRecord.of(self.mode.point.vector, self.mode.curvature.through(to_values))


def _columns(problem: Problem, refused: set[int]) -> list[int]:
    """The inputs that vary, less each category's reference: a refused level, or the commonest."""
    inputs, means = problem.federation.encoding.inputs, problem.schema.means
    varying, levels = np.flatnonzero(problem.schema.spreads).tolist(), dict[str, list[int]]()
    for i in varying:
        if inputs[i].level not in (None, MISSING_LEVEL):
            levels.setdefault(inputs[i].column, []).append(i)
    complete = (own for own in levels.values() if means[own].sum() > 1 - 1e-9)
    references = {max(own, key=lambda i: (i in refused, means[i])) for own in complete}
    return [i for i in varying if i not in references]


def _is_plain(problem: Problem, formula: Node, columns: Sequence[int]) -> bool:
    """Whether a formula is that regression, but perhaps for its reference levels."""
    parts, known = linear_parts(formula), problem.federation.encoding.inputs
    if parts.intercept is None or parts.fixed or any(own.op != "input" for own in parts.terms):
        return False
    theirs = sorted(known[i].column for i in columns)
    return sorted(known[own.label].column for own in parts.terms) == theirs


def _objection(problem: Problem, size: int) -> str:
    start = f"The regression on all inputs would have {size} constants"
    if problem.most_constants is not None and size > problem.most_constants:
        return f"{start}, and a site's policy allows {problem.most_constants}."
    if size * _ROWS_PER_CONSTANT > problem.schema.rows:
        return f"{start}, which is too many for {problem.schema.rows:.0f} patients."
    return f"{start}, and at most {_MOST_CONSTANTS} are fitted." * (size > _MOST_CONSTANTS)


def _wide_priors(problem: Problem, tree: Node) -> Priors:
    family, schema = problem.family, problem.schema
    width = family.spread * (_FINITE if family.can_separate else _FLAT)

    def spread(term: Node) -> float:
        if term.args:
            return float(np.nan_to_num(evaluate(term, schema.anchors).std())) or 1.0
        return 1 if term.label in schema.two_valued else schema.spreads[term.label]

    terms = enumerate(linear_parts(tree).terms, 1)
    return {constant_name(label): (0.0, width / spread(term)) for label, term in terms}


def _of_reference(problem: Problem, reference: Reference, refused: set[int]) -> Candidate:
    """With as many of its most telling columns as the policies allow, the inputs first."""
    fit, most = reference.fit, min(problem.most_constants or _MOST_CONSTANTS, _MOST_CONSTANTS) - 1
    terms = reference.terms
    telling = [i for i in np.argsort(-fit.freedom, kind="stable") if fit.freedom[i] > _TELLING]
    allowed = [i for i in telling if not inputs(terms[i]) & refused]
    kept = sorted(allowed, key=lambda i: reference.columns.groups[terms[i]] >= 0)[:most]
    kept.sort(key=lambda i: (bool(terms[i].args), i))
    weights = np.zeros(len(fit.weights))
    weights[kept] = fit.weights[kept] / reference.scales[kept]
    by_term = ((defined_anywhere(terms[i], problem.schema.lows), weights[i]) for i in kept)
    tree = regression(reference.intercept(weights), by_term)
    sds = np.sqrt(reference.noise / fit.penalties) / reference.scales
    shrunk = ((label, i) for label, i in enumerate(kept, 1) if fit.penalties[i] > FLAT)
    priors = {constant_name(label): (0.0, float(sds[i])) for label, i in shrunk}
    return Candidate(Point(tree, ancillary=reference.point.ancillary), priors=priors)


def _fitted(problem: Problem, start: Candidate, tolerance: float) -> Dialogue[_Fit | None]:
    """None if the mode was not reached. The effects' spread is estimated once, at the start."""
    trips, spread = count(), 0.0
    measured: list[tuple[Candidate, Curvature | SiteCurvatures]] = []

    def expand(trials: list[tuple[int, Point]]) -> Dialogue[Sequence[Curvature | None]]:
        nonlocal spread
        if next(trips) > _MOST_TRIPS:
            return [None] * len(trials)
        asked = [replace(start, point=p, spread=spread or start.spread) for _, p in trials]
        found: list[Curvature | None] = []
        for own, whole in zip(asked, (yield from of_all_rows(problem, asked)), strict=True):
            if whole:
                measured.append((own, whole))
            if isinstance(whole, SiteCurvatures):
                spread = spread or peak(*restricted_posterior(problem.family, whole))
                whole = integrated(problem.family, whole, spread)
            found.append(whole)
        return found

    objective = objective_of(problem, start)
    objective = replace(objective, memory=None, least_power=None, tolerance=tolerance)
    (mode,) = yield from find_modes([objective], expand)
    return _Fit(mode, spread, *measured[-1]) if mode and mode.gain <= _NEAR else None


def fit_baseline(
    problem: Problem,
    sites: Mapping[str, Description],
    earlier: Candidate | None = None,
    given: Node | None = None,
    reference: Reference | None = None,
) -> Dialogue[Baseline]:
    """An update goes on from the `earlier` one.

    There is none beside a `given` formula that is this very regression.
    """
    refused, names = {i for own in sites.values() for i in own.refused}, problem.schema.inputs
    wanted = _columns(problem, refused)
    columns = [i for i in wanted if i not in refused]
    if given and _is_plain(problem, given, columns):
        return Baseline(None, "The formula is itself the plain regression on all inputs.")
    if problem.updates and not earlier:
        return Baseline(None, "The model that was updated had no regression to compare with.")
    start = earlier or (reference and _of_reference(problem, reference, refused))
    if not (terms := linear_parts(start.tree).terms if start else [*map(input_, columns)]):
        return Baseline(None, "No input has an effect in a regression on all of them.")
    if (earlier or not start) and (reason := _objection(problem, len(terms) + 1)):
        return Baseline(None, reason)
    failed = Baseline(None, "The regression on all inputs could not be fitted.")
    at_zero = regression(problem.family.centre, ((term, 0.0) for term in terms))
    start = start or Candidate(problem.start(at_zero))
    candidate = replace(start, priors={**_wide_priors(problem, start.tree), **start.priors})
    if problem.effects and not problem.family.is_least_squares:  # for their spread near the mode
        if not (near := (yield from _fitted(problem, candidate, _NEAR))):
            return failed
        candidate = replace(candidate, point=near.mode.point, spread=near.spread)
    fit = yield from _fitted(problem, candidate, _NEAR if reference else _ARRIVED)
    if not fit:
        return failed
    known, (intercept, *weights) = (
        problem.federation.encoding.sites,
        constants(fit.mode.point.formula),
    )
    by_term, used = [*zip(terms, weights, strict=True)], inputs(start.tree)
    record = BaselineRecord(
        intercept=intercept,
        weights={names[term.label]: weight for term, weight in by_term if not term.args},
        terms={symbolic.text(term, names): weight for term, weight in by_term if term.args},
        prior_sds=[start.priors.get(name, (0, 0))[1] for name in constant_names(start.tree)[1:]],
        ancillary=fit.mode.point.ancillary.tolist(),
        site_offsets=dict(zip(known, fit.effects.tolist(), strict=True)),
        left_out=[names[i] for i in wanted if i in refused and i not in used],
        memory=fit.memory(),
    )
    fewest = _ROWS_PER_CONSTANT * (len(terms) - len(start.priors) + 1)
    return Baseline(record, "", Fitted(fit.last, fit.measured, True, fewest))


def check_baseline(
    target: str, headline: str, schemes: Mapping[str, SchemeRecord | None]
) -> list[Caution]:
    """A warning if the baseline wins the most honest comparison that has a winner."""
    for kind in reversed(SCHEME_TITLES):
        own = (scheme := schemes.get(kind)) and scheme.baseline
        if own and own.better == "formula":
            break
        if own and own.better:
            gap, theirs = own.difference[headline], getattr(own.overall, headline)
            text = (
                f"A regression on all inputs predicts {target!r} better than the formula "
                f"({SCHEME_TITLES[kind].lower()}). {FIGURE_TITLES[headline]}: "
                f"{theirs:.3f} against the formula's {theirs + gap.value:.3f}, a lead of "
                f"{-gap.value:.3f} (95% interval {-gap.upper_95:.3f} to {-gap.lower_95:.3f})."
            )
            return [Caution("baseline_better", text)]
    return []
