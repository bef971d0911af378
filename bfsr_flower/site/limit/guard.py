"""Puts each question through the ledger of its study."""

import hashlib
import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from ...errors import BFSRError
from ...families.family import Family
from ...families.observations import Observations
from ...formulas.evaluation import Array, Evaluator
from ...formulas.linear import linear_parts
from ...formulas.tree import Node, labelled, parameters
from ...protocol.questions import ROUGH, Request
from ...statistics.curvature import Curvature, compressed
from ...statistics.moments import Indices
from ..holdout import split, split_size
from ..policy import Policy
from ..rows import Rows
from .journal import Charge, Journal, Journals
from .ledger import Ledger, Scaled, Verdict


class _Stage(NamedTuple):
    """Each keeps to its part of every patient's allowance, so that some is left for the next."""

    end: float  # the share of the allowance that may be spent by then
    span: float  # the share that it can count on
    noisier: float  # times the usual noise, beyond which a term is refused


_SKETCH, _TERMS = _Stage(0.6, 0.6, 2.0), _Stage(0.9, 0.9, 1.0)
_FORMULAS = _Stage(1.0, 0.1, math.inf)
# The largest error that is usual is the larger of these: in units of one row's part in a sum, and
# in those of the pooled sum's standard error.
_MOST, _MOST_OF_AN_ERROR = 2.0, 0.1
_LEAST_SHARE = 0.1  # a site counts as holding at least so much of a total's patients
_STEP = 2.0**-4  # of a deviance, in units of BIC
_SEARCH = "search"


def rounded(values: Array, bits: int = 6) -> Array:
    """By default to about two digits."""
    fractions, exponents = np.frexp(values)
    return np.ldexp(np.round(fractions * 2**bits), exponents - bits)


class _Blurred(Evaluator):
    """A formula at one point, whose derivatives are blurred.

    Its residuals stay exact. So the derivatives act as instruments, and bias no estimate.
    """

    def __init__(self, plain: Evaluator, slopes: Array) -> None:
        self._plain, self._slopes = plain, slopes

    def values(self, at: Array) -> Array:
        return self._plain.values(at)

    def jacobian(self, at: Array) -> Array:
        return self._plain.jacobian(at) + self._slopes


@dataclass(frozen=True)
class Guard:
    """A ledger, for one question."""

    ledger: Ledger
    rows: Rows
    blur: float  # that was asked for
    most: float  # noise that is usual
    max_leverage: float
    origins: Indices | None = None  # with copies of imputed rows: which fitted row each one is

    def terms(self, terms: tuple[Node, ...]) -> list[Verdict]:
        return self._admit(terms, _TERMS)

    def _admit(self, terms: tuple[Node, ...], stage: _Stage) -> list[Verdict]:
        if not self.blur:
            return self.ledger.admit(Charge(terms, 0.0, 0.0, self.max_leverage, 0.0))
        if self.blur >= ROUGH:
            stage = _SKETCH._replace(noisier=max(stage.noisier, _SKETCH.noisier))
        most, whole = stage.noisier * self.most, -math.log1p(-self.max_leverage)
        limit, span = -math.expm1(-stage.end * whole), stage.span * whole
        return self.ledger.admit(Charge(terms, self.blur, most, limit, span))

    def _of_formula(self, tree: Node) -> list[tuple[Node, int | None, Verdict]]:
        """Each term, with the position of its weight if it has one."""
        parts = linear_parts(tree)
        terms = (*parts.terms, *filter(None, [parts.fixed]))
        verdicts = self._admit(terms, _FORMULAS)
        return [*zip_longest(terms, parts.weights, verdicts)]

    def objection(self, formula: Node) -> str:
        """Why the formula is refused; empty if it is not."""
        if all(verdict is not None for _, _, verdict in self._of_formula(labelled(formula))):
            return ""
        return "its terms, with any that were asked before, single out a patient (max_leverage)"

    def blurred(self, formula: Node, plain: Evaluator) -> Evaluator | None:
        """None if it is refused."""
        leaves = parameters(formula := labelled(formula))
        place = {leaf.label: i for i, leaf in enumerate(leaves)}
        count = len(self._places)
        slopes = np.zeros((len(leaves), count))
        for term, weight, verdict in self._of_formula(formula):
            if verdict is None:
                return None
            first, *others = (self.change(own, slice(0, count)) for own in verdict)
            factor = 1.0
            if weight is not None:
                factor, slopes[weight] = leaves[weight].value, first
            for leaf, own in zip(parameters(term), others, strict=True):
                slopes[place[leaf.label]] += factor * own
        return _Blurred(plain, slopes)

    def coarse(self, own: Curvature, family: Family) -> Curvature:
        """With its deviance rounded up. Exact ones at many constants would give the outcomes."""
        squares = float(own.residuals @ own.residuals)
        if not (self.blur and squares > 0):
            return own
        step = _STEP * 2.0 ** math.floor(math.log2(family.dispersion(squares, own.rows)))
        filling = np.append(np.zeros(own.slopes.shape[1]), math.sqrt(-squares % step))
        root = compressed(np.vstack([own.root, filling]))
        deviance = own.deviance + -own.deviance % step
        excess = own.excess and deviance - squares - filling[-1] ** 2
        return replace(own, root=root, excess=excess, errors=rounded(own.errors, 10))

    def weighted(self, rows: Observations) -> Observations:
        """Where sums are blurred, the rows get secret weights near 1."""
        if not self.blur:
            return rows
        weights = np.delete(self.ledger.weights, self.rows.held)
        return replace(rows, weights=rows.weighted(weights / weights.mean()))

    @cached_property
    def _places(self) -> Indices:
        """For each row that is summed, its place among the watched ones, or else -1."""
        places = np.full(len(self.ledger.weights), -1)
        places[self.ledger.watched] = np.arange(len(self.ledger.watched))
        places = np.delete(places, self.rows.held)
        return places if self.origins is None else places[self.origins]

    def change(self, column: Scaled, rows: slice) -> Array:
        """What is added to a column, on some of the rows that are summed."""
        places = self._places[rows]
        return np.where(places < 0, 0, column.sd * column.blur.change[places])


class Ledgers:
    """For each set of rows and columns, a site has one for all searches, one for all exact sums,
    and one for each given formula that has inner constants or folds.

    So a study has the same ledger whatever its seed, family or other settings.
    """

    def __init__(self, journals: Journals | None) -> None:
        """Without `journals` they last only as long as this object."""
        self._journals, self._open = journals, dict[str, Ledger]()

    def guard(self, request: Request, rows: Rows, policy: Policy, pools: bool) -> Guard:
        """`pools` is whether the answer counts all sites' rows.

        The ledger sees only the site's own. The others' rows hide a patient further, so what must
        stay unknown of one falls with the site's share of the patients.
        """
        subject = request.subject
        kind = "exact" if not request.blur else _SEARCH if subject.searching else "formula"
        holdouts = {
            split_size(own): own for own in (*subject.holdouts, rows.encoding.holdout) if own
        }
        facts = ascii((pools, subject.formula if request.blur else "", sorted(holdouts))).encode()
        name = f"{kind}-{hashlib.sha256(rows.secret + facts).hexdigest()[:16]}.jsonl"
        if name not in self._open:
            if kind == _SEARCH:
                self._check_searches(name, policy)
            splits = [split(rows, holdouts[way], policy, "") for way in sorted(holdouts)]
            labels = [np.zeros(len(rows.everything)), *(own for own in splits if own is not None)]
            parts = np.unique(labels, axis=1, return_inverse=True)[1].ravel()
            journal = None if self._journals is None else Journal(self._journals, name)
            self._open[name] = Ledger(rows, parts, name, journal)
        patients = rows.fitted.count
        pooled = max(request.pooled, patients) if pools else patients
        limit = 1 - (1 - policy.max_leverage) * max(patients / pooled, _LEAST_SHARE)
        most = max(_MOST, _MOST_OF_AN_ERROR * pooled**0.5)
        return Guard(self._open[name], rows, request.blur, most, limit)

    def _check_searches(self, name: str, policy: Policy) -> None:
        stored = () if self._journals is None else self._journals
        known = {own for own in (*stored, *self._open) if own.startswith(_SEARCH)}
        if name not in known and len(known) >= policy.max_searches:
            raise BFSRError(
                f"Its policy allows {policy.max_searches} searches on unlike rows or columns, and "
                "they are used up. If the site raises max_searches, the study can resume."
            )
