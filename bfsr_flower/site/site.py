"""Answers the coordinator's questions from a site's rows."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from ..errors import BFSRError
from ..formulas.evaluation import Array
from ..formulas.parsing import split_indicator
from ..protocol import questions as q
from ..protocol.answers import Answer, Columns, Counts, PatientColumn, Suspect
from ..tables.columns import read_column
from ..tables.encoding import GROUP, Encoding, Variable
from ..tables.missing_codes import split_code
from ..tables.reading import Table
from ..tables.schema import column_key
from .answers.baselines import reshape
from .answers.comparison import compare, rank
from .answers.description import (
    count_outside,
    describe,
    reply_fingerprint,
    with_directions,
    with_outline,
)
from .answers.detection_limits import substitutions
from .answers.imputing import redraw, regress
from .answers.inspection import inspect
from .answers.local_fits import fit_locally
from .answers.measuring import curvatures, measure, score
from .answers.rounded import rounded_columns, rounded_description, summary
from .answers.sampling import sample, weigh
from .answers.scores import count_totals, discriminate
from .answers.survey import patients_in, survey
from .answers.tabulating import tabulate
from .answers.validation import kept_back, validate
from .completion import first_copy, stacked
from .holdout import hold_out
from .limit.guard import Ledgers
from .limit.journal import InFolder, Journals
from .policy import Policy, check_codes, check_counts, class_sizes
from .rows import Rows
from .selection import invalid_outcome, select_rows, without_gaps
from .shares import share_of, with_own_effect

# The questions that sum terms or likelihoods, and so fall under a policy's limit.
_LIMITED = q.Measure | q.Expand | q.Score | q.Sample | q.Weigh | q.Compare | q.FitLocally
_COMPLETED = (
    _LIMITED | q.Rank | q.Reshape | q.Validate | q.Appraise
)  # those that need imputed values


def _takes_each_row_once(question: q.Question) -> bool:
    """It counts rows or patients, and so is answered from one imputation."""
    if isinstance(question, q.Measure):
        return not question.weighted
    if isinstance(question, q.Expand):
        return question.by_patient
    return not isinstance(question, _LIMITED | q.Reshape)


class Site:
    """The table is loaded on the first question, so that a bad file is an answer like any other."""

    def __init__(
        self,
        name: str,
        load: Callable[[], Table],
        policy: Policy | None = None,
        home: Path | None = None,
        journals: Journals | None = None,
    ) -> None:
        """A real site keeps in the folder `home` what must outlast a run.

        Any other needs `journals` for its ledgers, if it may be made anew during a study.
        """
        self.name, self._load, self.policy, self.home = name, load, policy, home
        self._ledgers = Ledgers(InFolder(home) if home else journals)
        self.asked = 0  # how many questions count towards the policy's limit
        self.rows: Rows | None = None  # as the last question had them encoded
        self._parts: dict[Encoding, Rows] = {}  # the same rows, as each fold holds some out

    def fingerprint(self, secure: bool) -> str:
        return reply_fingerprint(self.rows, self.policy, secure) if self.rows else ""

    @property
    def withholds(self) -> bool:
        """Its own validation figures and estimates."""
        return bool(self.policy and self.policy.withhold_own_figures)

    @cached_property
    def table(self) -> Table:
        """Only the columns on offer."""
        table = self._load()
        if self.policy:
            offered = [i for i, name in enumerate(table.columns) if self._offers(name)]
            table = table.part(table.frame.iloc[:, offered])
            table.discreet = True
        return table

    @cached_property
    def _patients(self) -> PatientColumn | None:
        return patients_in(self.table)

    def _offers(self, name: str) -> bool:
        offered = self.policy.columns if self.policy else None
        return offered is None or column_key(name) in map(column_key, offered)

    def _check_offered(self, names: Iterable[str]) -> None:
        for name in names:
            if not (self._offers(name) or self._offers((split_indicator(name) or [name])[0])):
                raise BFSRError(
                    f"Its policy does not offer the column {name!r}. If the site has it, its "
                    "administrator can add that name to `columns` in the policy."
                )

    def _check_codes(self, variables: Iterable[Variable]) -> None:
        if self.policy:
            check_codes(code for variable in variables for code in variable.missing_codes)

    def _select(self, encoding: Encoding) -> Rows:
        plain = replace(
            encoding,
            sites=(),
            holdout=None,
            weight_unit=1.0,
            subgroups=(),
            imputation=None,
            dropped_for=(),
        )
        if self.rows is None or self.rows.encoding != plain:
            self.rows, self._parts = None, {}  # frees the old rows first
            self.rows = self._read(plain)
        if encoding not in self._parts:
            # An earlier stage's encoding of the same part is not asked about again.
            self._parts = {e: r for e, r in self._parts.items() if e.holdout != encoding.holdout}
            place = encoding.sites.index(self.name) if self.name in encoding.sites else None
            rows = self.rows
            if encoding.dropped_for:
                fewest = self.policy.min_rows if self.policy else 1
                rows = without_gaps(rows, encoding.dropped_for, fewest)
                if self.policy:
                    check_counts(self.policy, rows.everything.count, class_sizes(rows.everything))
            rows = replace(
                rows, encoding=encoding, site=place, grouped=self._grouped(encoding, rows)
            )
            self._parts[encoding] = hold_out(rows, self.policy, self.name)
        return self._parts[encoding]

    def _grouped(self, encoding: Encoding, rows: Rows) -> Array:
        self._check_offered(own.name for own in encoding.grouped_by)
        self._check_codes(encoding.grouped_by)
        values = {v: read_column(self.table, v).values[rows.places] for v in encoding.grouped_by}
        return np.array([values[own.variable] for own in encoding.subgroups])

    def _read(self, encoding: Encoding) -> Rows:
        self._check_offered(own.name for own in encoding.in_use if not own.may_be_absent)
        self._check_codes(encoding.in_use)
        rows = select_rows(self.table, encoding, self.home)
        if self.policy:
            check_counts(self.policy, rows.everything.count, class_sizes(rows.everything))
            return replace(rows, fewest_gaps=self.policy.min_category)
        return rows

    def answer(self, request: q.Request, secure: bool = False, withholds: bool = False) -> Answer:
        """In a `secure` run, the caller masks what can be masked. There any site may ask that all
        withhold their own figures.
        """
        policy, self.asked = self.policy, self.asked + 1
        if policy and self.asked > policy.max_questions:
            raise BFSRError(
                f"Its policy allows {policy.max_questions} questions, and they are used up. If the "
                "site raises max_questions, the study can resume."
            )
        withholds = withholds or self.withholds
        plainly = partial(self._answer, secure=secure, withholds=withholds)
        return share_of(request, self.name, withholds, plainly)

    def _answer(self, request: q.Request, secure: bool, withholds: bool) -> Answer:
        policy, question = self.policy, request.question
        if isinstance(question, q.Survey):
            return rounded_columns(self._survey(question)) if secure else self._survey(question)
        if isinstance(question, q.Inspect):
            self._check_offered(question.needed.columns)
            self._check_codes(question.needed.in_use + question.whole.in_use)
            return inspect(question, self.table, policy, self.home)
        is_own = isinstance(question, q.Describe)  # the answer leaves without a mask
        if isinstance(question, q.Validate):
            withholds = withholds or not question.own
            is_own = not withholds
            question = replace(question, own=is_own)
        if policy and secure and not is_own:
            policy = policy.in_secure_sums()
        encoding, family, by_patient = request.encoding, request.family, policy
        assert encoding is not None
        assert family is not None
        rows = self._select(encoding)
        fitted, family = rows.fitted, family.at_site(self.name)
        fewest_times = policy.fewest_times(fitted) if policy else 1
        if policy:
            policy = policy.for_patients(fitted.patients)
            fitted = family.coarsened(fitted, fewest_times)
        guard = None
        if policy and policy.has_limit and isinstance(question, _LIMITED):
            pools = secure and policy.count_all_rows
            guard = self._ledgers.guard(request, rows, policy, pools)
            fitted = guard.weighted(fitted)
        if encoding.imputation and isinstance(question, _COMPLETED) and rows.gaps_in_fit.any():
            copies = rows.chains(family).x
            if _takes_each_row_once(question):
                fitted = first_copy(fitted, copies)
            else:
                fitted, origins = stacked(fitted, copies, rows.gaps_in_fit)
                guard = guard and replace(guard, origins=origins)
        match question := with_own_effect(question, family, fitted):
            case q.Describe():
                if any(family.invalid(own.outcomes).any() for own in (fitted, rows.held_out)):
                    raise invalid_outcome(self.table, encoding, family)
                found = with_directions(describe(question, rows, policy), rows)
                if not encoding.role(GROUP) and (ids := self._patients) and ids.repeats:
                    suspect = Suspect(ids.name, "repeated_patients")
                    found = replace(found, suspects=(*found.suspects, suspect))
                if withholds:
                    found = replace(found, associations=0 * found.associations)
                return rounded_description(found) if secure else with_outline(found, rows, policy)
            case q.Summarise():
                return summary(describe(q.Describe(), rows, policy))
            case q.Tally():
                return Counts(family.tally(rows.fitted, fewest_times))
            case q.Reshape():
                return reshape(question, family, fitted, policy)
            case q.Regress():
                is_hidden = secure or not policy
                share = min(fitted.count / (request.pooled or 1), 1) if is_hidden else 1
                return regress(question, family, rows, policy, share)
            case q.Redraw():
                return redraw(question, family, rows, policy, request.power_of(self.name))
            case q.CountTotals():
                return count_totals(
                    question, family, rows.with_gaps(fitted, False), by_patient, encoding
                )
            case q.Discriminate():
                return discriminate(
                    question, family, rows.with_gaps(fitted, False), by_patient, encoding
                )
            case q.Tabulate():
                return tabulate(question, rows, policy)
            case q.CountOutside():
                return count_outside(question, rows, policy)
            case q.FitLocally() if guard:
                raise BFSRError("Its policy lets it fit formulas alone only with max_leverage = 1.")
            case q.FitLocally():
                return fit_locally(question, family, fitted, policy)
            case q.Score():
                return score(question, family, fitted, policy, guard)
            case q.Measure():
                return measure(question, family, fitted, policy, guard)
            case q.Expand():
                return curvatures(question, family, fitted, policy, guard)
            case q.Sample():
                return sample(question, family, fitted, policy)
            case q.Weigh():
                return weigh(question, family, fitted, policy)
            case q.Compare():
                return compare(question, family, fitted, policy)
            case q.Rank():
                return rank(question, family, fitted, policy)
            case q.Validate():
                verdict = validate(question, family, fitted, rows, by_patient, self.name)
                return kept_back(verdict) if withholds else verdict
            case q.Appraise():
                asked = replace(question.about, own=False)
                return validate(asked, family, fitted, rows, by_patient, self.name)
        raise BFSRError("It does not know the question.")

    def _survey(self, question: q.Survey) -> Columns:
        self.rows = None
        self._check_offered((question.target, *question.reserved, *(question.features or ())))
        if self.policy:
            check_codes(split_code(item)[1] for item in question.missing_codes)
        found = survey(self.table, question, self.policy)
        counted = substitutions(self.table, question, found, self.policy)
        return replace(found, cautions=(*found.cautions, *counted))
