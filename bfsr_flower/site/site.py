"""Answers the coordinator's questions from a site's rows."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property

from ..errors import BFSRError
from ..formulas.parsing import split_indicator
from ..protocol import questions as q
from ..protocol.answers import Answer, Bundled, Counts
from ..tables.encoding import Encoding, Variable
from ..tables.missing_codes import split_code
from ..tables.reading import Table
from ..tables.schema import column_key
from .answers.comparison import compare, rank
from .answers.description import count_outside, describe
from .answers.inspection import inspect
from .answers.local_fits import fit_locally
from .answers.measuring import curvatures, measure, score
from .answers.sampling import sample, weigh
from .answers.survey import survey
from .answers.validation import validate
from .holdout import hold_out
from .policy import Policy, check_codes, check_rows
from .rows import Rows
from .selection import invalid_outcome, select_rows


class Site:
    """The table is loaded on the first question, so that a bad file is an answer like any other."""

    def __init__(self, name: str, load: Callable[[], Table], policy: Policy | None = None) -> None:
        self.name, self._load, self._policy = name, load, policy
        self.asked = 0  # how many questions count towards the policy's limit
        self._rows: Rows | None = None
        self._parts: dict[Encoding, Rows] = {}  # the same rows, as each fold holds some out

    @property
    def fingerprint(self) -> str:
        return self._rows.fingerprint if self._rows else ""

    @property
    def rows(self) -> Rows | None:
        """As the last question had them encoded."""
        return self._rows

    @cached_property
    def table(self) -> Table:
        """Only the columns on offer."""
        table = self._load()
        if self._policy:
            offered = [i for i, name in enumerate(table.columns) if self._offers(name)]
            table = table.part(table.frame.iloc[:, offered])
            table.discreet = True
        return table

    def _offers(self, name: str) -> bool:
        offered = self._policy.columns if self._policy else None
        return offered is None or column_key(name) in map(column_key, offered)

    def _check_offered(self, names: Iterable[str]) -> None:
        for name in names:
            if not (self._offers(name) or self._offers((split_indicator(name) or [name])[0])):
                raise BFSRError(f"Its policy does not offer the column {name!r}.")

    def _check_codes(self, variables: Iterable[Variable]) -> None:
        if self._policy:
            check_codes(code for variable in variables for code in variable.missing_codes)

    def _select(self, encoding: Encoding) -> Rows:
        plain = replace(encoding, sites=(), holdout=None, weight_unit=1.0)
        if self._rows is None or self._rows.encoding != plain:
            self._rows, self._parts = None, {}  # frees the old rows first
            self._rows = self._read(plain)
        if encoding not in self._parts:
            # An earlier stage's encoding of the same part is not asked about again.
            self._parts = {e: r for e, r in self._parts.items() if e.holdout != encoding.holdout}
            place = encoding.sites.index(self.name) if self.name in encoding.sites else None
            rows = replace(self._rows, encoding=encoding, site=place)
            self._parts[encoding] = hold_out(rows, self._policy, self.name)
        return self._parts[encoding]

    def _read(self, encoding: Encoding) -> Rows:
        self._check_offered(encoding.columns)
        self._check_codes(encoding.in_use)
        rows = select_rows(self.table, encoding)
        if self._policy:
            check_rows(self._policy, rows.everything)
        return rows

    def answer(self, request: q.Request) -> Answer:
        policy, self.asked = self._policy, self.asked + 1
        if policy and self.asked > policy.max_questions:
            raise BFSRError(
                f"Its policy allows {policy.max_questions} questions, and they are used up. If the "
                "site raises max_questions, the study can resume."
            )
        return self._answer(request)

    def _answer(self, request: q.Request) -> Answer:
        policy, question = self._policy, request.question
        if isinstance(question, q.Bundle):
            parts = question.parts_for(self.name)
            return Bundled(tuple(self._answer(part) if part else None for part in parts))
        if isinstance(question, q.Survey):
            self._rows = None
            self._check_offered((question.target, *question.reserved, *(question.features or ())))
            if policy:
                check_codes(split_code(item)[1] for item in question.missing_codes)
            return survey(self.table, question, policy)
        if isinstance(question, q.Inspect):
            self._check_offered(question.needed.columns)
            self._check_codes(question.needed.in_use + question.whole.in_use)
            return inspect(question, self.table, policy)
        encoding, family = request.encoding, request.family
        assert encoding is not None
        assert family is not None
        rows = self._select(encoding)
        fitted = rows.fitted
        if policy:
            policy = policy.for_patients(fitted.patients)
            fitted = family.coarsened(fitted, policy.min_category)
        match question:
            case q.Describe():
                if any(family.invalid(own.outcomes).any() for own in (fitted, rows.held_out)):
                    raise invalid_outcome(self.table, encoding, family)
                return describe(question, rows, policy)
            case q.Tally():
                return Counts(family.tally(rows.fitted, policy.min_category if policy else 1))
            case q.CountOutside():
                return count_outside(question, rows, policy)
            case q.FitLocally():
                return fit_locally(question, family, fitted, policy)
            case q.Score():
                return score(question, family, fitted, policy)
            case q.Measure():
                return measure(question, family, fitted, policy)
            case q.Expand():
                return curvatures(question, family, fitted, policy, self.name)
            case q.Sample():
                return sample(question, family, fitted, policy)
            case q.Weigh():
                return weigh(question, family, fitted, policy)
            case q.Compare():
                return compare(question, family, fitted, policy)
            case q.Rank():
                return rank(question, family, fitted, policy)
            case q.Validate():
                return validate(question, family, fitted, rows.held_out, self._policy, self.name)
