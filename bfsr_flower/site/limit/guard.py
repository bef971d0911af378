"""Puts each question through the ledger of its study."""

import hashlib
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...errors import BFSRError
from ...families.observations import Observations
from ...formulas.evaluation import Array, Evaluator
from ...formulas.linear import linear_parts
from ...formulas.tree import Node, labelled, parameters
from ...protocol.questions import ROUGH, Request
from ...tables.encoding import Fold
from ..policy import Policy
from ..rows import Rows
from .journal import Charge, Journal
from .ledger import Ledger, Verdict


class _Stages(NamedTuple):
    sketch: float
    terms: float
    formulas: float


_SEARCH = "search"
# A term is refused if it needs more noise than both of these: in units of one row's part in a sum,
# and in those of the pooled sum's standard error.
_MOST, _MOST_OF_AN_ERROR = 2.0, 0.1
_IF_ROUGH, _IN_A_FORMULA = 2.0, 4.0  # times as much
# How much of each patient's allowance may be spent by the end of each stage, so that some is left
# for the next: a sketch, a search's terms, and the formulas that it chose. Folds come last.
_STAGES, _OF_A_FOLD = _Stages(0.55, 0.8, 0.86), _Stages(0.55, 0.97, 1.0)
_LEAST_SHARE = 0.1  # a site counts as holding at least so much of a total's patients


class _Blurred(Evaluator):
    """A formula with its terms' noise, at one point."""

    def __init__(self, plain: Evaluator, shift: Array, slopes: Array) -> None:
        self._plain, self._shift, self._slopes = plain, shift, slopes

    def values(self, at: Array) -> Array:
        return self._plain.values(at) + self._shift

    def jacobian(self, at: Array) -> Array:
        return self._plain.jacobian(at) + self._slopes


@dataclass(frozen=True)
class Guard:
    """A ledger, for one question."""

    ledger: Ledger
    charge: Charge  # without terms
    rows: int  # that are summed
    stages: _Stages

    def terms(self, terms: tuple[Node, ...]) -> list[Verdict]:
        if self.charge.blur >= ROUGH:
            return self._admit(terms, _IF_ROUGH, self.stages.sketch)
        return self._admit(terms, 1.0, self.stages.terms)

    def _admit(self, terms: tuple[Node, ...], noisier: float, stage: float) -> list[Verdict]:
        own = self.charge
        limit = 1 - (1 - own.max_leverage) ** stage if own.blur else own.max_leverage
        most = noisier * own.most
        return self.ledger.admit(own._replace(terms=terms, most=most, max_leverage=limit))

    def _of_formula(self, tree: Node) -> list[tuple[Node, int | None, Verdict]]:
        """Each term, with the position of its weight if it has one."""
        parts = linear_parts(tree)
        terms = (*parts.terms, *filter(None, [parts.fixed]))
        verdicts = self._admit(terms, _IN_A_FORMULA, self.stages.formulas)
        return [*zip_longest(terms, parts.weights, verdicts)]

    def objection(self, formula: Node) -> str:
        """Why the formula is refused; empty if it is not."""
        if all(verdict is not None for _, _, verdict in self._of_formula(labelled(formula))):
            return ""
        return "its terms, with any that were asked before, single out a patient (max_leverage)"

    def blurred(self, formula: Node, plain: Evaluator) -> Evaluator | None:
        """None if it is refused, or undefined."""
        leaves, noise = parameters(formula := labelled(formula)), self.ledger.noise
        place = {leaf.label: i for i, leaf in enumerate(leaves)}
        shift, slopes = np.zeros(self.rows), np.zeros((len(leaves), self.rows))
        for term, weight, verdict in self._of_formula(formula):
            if not verdict:
                return None
            first, *others = (noise.of(blur, 0, self.rows) for blur in verdict)
            factor = 1.0
            if weight is not None:
                factor, slopes[weight] = leaves[weight].value, first
            shift += factor * first
            for leaf, own in zip(parameters(term), others, strict=False):
                slopes[place[leaf.label]] += factor * own
        return _Blurred(plain, shift, slopes)

    def weighted(self, rows: Observations) -> Observations:
        """In a search, the rows get secret weights near 1."""
        if not self.charge.blur:
            return rows
        return replace(rows, weights=rows.weighted(self.ledger.noise.weights(len(rows))))


class Ledgers:
    """For each set of rows and columns, a site has one for searches and one for exact sums.

    So a study has the same ledger whatever its seed, folds, family or other settings.
    """

    def __init__(self, home: Path | None) -> None:
        self._home, self._open = home, dict[str, Ledger]()

    def guard(self, request: Request, rows: Rows, policy: Policy, pools: bool) -> Guard:
        """`pools` is whether the answer counts all sites' rows.

        The ledger sees only the site's own. The others' rows hide a patient further, so what must
        stay unknown of one falls with the site's share of the patients.
        """
        mark = hashlib.sha256(rows.secret + bytes([pools])).hexdigest()[:16]
        name = f"{_SEARCH if request.blur else 'exact'}-{mark}.jsonl"
        if name not in self._open:
            if request.blur:
                self._check_searches(name, policy)
            self._open[name] = Ledger(rows, name, self._home and Journal(self._home / name))
        patients = rows.fitted.count
        pooled = max(request.pooled, patients) if pools else patients
        limit = 1 - (1 - policy.max_leverage) * max(patients / pooled, _LEAST_SHARE)
        most = max(_MOST, _MOST_OF_AN_ERROR * pooled**0.5) if request.blur else 0.0
        charge = Charge((), tuple(rows.held.tolist()), request.blur, most, limit)
        stages = _OF_A_FOLD if isinstance(rows.encoding.holdout, Fold) else _STAGES
        return Guard(self._open[name], charge, len(rows.fitted), stages)

    def _check_searches(self, name: str, policy: Policy) -> None:
        stored = (path.name for path in self._home.glob("*.jsonl")) if self._home else ()
        known = {own for own in (*stored, *self._open) if own.startswith(_SEARCH)}
        if name not in known and len(known) >= policy.max_searches:
            raise BFSRError(
                f"Its policy allows {policy.max_searches} searches on unlike rows or columns, and "
                "they are used up. If the site raises max_searches, the study can resume."
            )
