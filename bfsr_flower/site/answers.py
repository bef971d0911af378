"""Answers the coordinator's questions from a site's rows."""

from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from ..bayes.coordinates import Coordinates
from ..bayes.draws import DrawLikelihood
from ..bayes.fusion import fit_locally, local_precision
from ..bayes.update import SamplingError, Update
from ..errors import BFSRError
from ..formulas.evaluation import Evaluator, evaluate
from ..formulas.parsing import split_indicator
from ..formulas.tree import with_constants
from ..protocol.messages import (
    Answer,
    Chains,
    CountOutside,
    Describe,
    EachMeasured,
    FitLocally,
    LocalFits,
    LogLikelihoods,
    Measure,
    MeasureEach,
    Request,
    Sample,
    Samples,
    Score,
    Scores,
    Survey,
    Validate,
    Weigh,
)
from ..tables.encoding import Encoding
from ..tables.schema import column_key
from .description import count_outside, describe
from .disclosure import objection
from .figures import FIGURES
from .holdout import hold_out
from .measuring import blocks, measure_rows
from .policy import Policy, check_counts, class_counts
from .rows import RowCache, Rows
from .validating import validate

if TYPE_CHECKING:
    from ..tables.reading import Table


class Site:
    """The table is loaded on the first question, so that a bad file is an answer like any other."""

    def __init__(
        self,
        name: str,
        load: Callable[[], "Table"],
        policy: Policy | None = None,
        cache: RowCache | None = None,
        asked: int = 0,
    ) -> None:
        self.name, self._load, self._policy = name, load, policy
        self._cache, self._asked = cache, asked
        self._rows: Rows | None = None

    @property
    def fingerprint(self) -> str:
        return self._rows.fingerprint if self._rows else ""

    @cached_property
    def table(self) -> "Table":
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

    def _select(self, encoding: Encoding) -> Rows:
        self._check_offered(variable.name for variable in (encoding.target, *encoding.variables))
        rows = self._cache.load(encoding) if self._cache else None
        if rows is None:
            from .selection import select_rows  # imports pandas, which most messages can spare

            rows = select_rows(self.table, encoding, self.name)
            if self._cache:
                self._cache.store(rows)
        if self._policy:
            check_counts(self._policy, len(rows.y), class_counts(rows.y))
        return hold_out(rows, self._policy, self.name)

    def answer(self, request: Request) -> Answer:
        policy, self._asked = self._policy, self._asked + 1
        if policy and self._asked > policy.max_questions:
            raise BFSRError(
                f"Its policy allows {policy.max_questions} questions, and they are used up. If the "
                "site raises max_questions, the study can resume."
            )
        if isinstance(question := request.question, Survey):
            from .survey import survey

            self._rows = None
            self._check_offered((question.target, *(question.features or ())))
            return survey(self.table, question, policy)
        assert request.encoding is not None
        if self._rows is None or self._rows.encoding != request.encoding:
            self._rows = None  # frees the old rows first
            self._rows = self._select(request.encoding)
        rows = self._rows
        match question:
            case Describe():
                return describe(question, rows, policy)
            case FitLocally():
                return _fit(question, rows, policy)
            case Score():
                return _score(question, rows, policy)
            case CountOutside():
                return count_outside(question, rows, policy)
            case Measure():
                return measure_rows(question, rows, policy)
            case MeasureEach():
                return EachMeasured(tuple(measure_rows(p, rows, policy) for p in question.parts))
            case Sample():
                return _sample(question, rows, policy)
            case Weigh():
                return _weigh(question, rows, policy)
            case Validate():
                undecided = _score(question.undecided, rows, policy)
                return validate(question, undecided, rows, policy, self.name)


def _fit(question: FitLocally, rows: Rows, policy: Policy | None) -> LocalFits:
    defined, fits, precisions = [], [np.empty(0)], [np.empty(0)]
    for tree, code in zip(question.formulas, question.code, strict=True):
        formula, start, likelihood = Evaluator(code, rows.x), code.constants, rows.likelihood
        fitted = fit_locally(
            formula, likelihood, rows.y, start, question.evaluations, question.tolerance
        )
        if policy and fitted is not None and objection(policy, with_constants(tree, fitted), rows):
            fitted = None
        defined.append(fitted is not None)
        fits.append(start if fitted is None else fitted)
        if question.with_precision:
            precision = local_precision(formula, likelihood, fits[-1]).ravel()
            precisions.append(precision if defined[-1] else np.zeros_like(precision))
    return LocalFits(
        len(rows.y), np.array(defined, bool), np.concatenate(fits), np.concatenate(precisions)
    )


def _score(question: Score, rows: Rows, policy: Policy | None) -> Scores:
    rss = np.zeros(len(question.formulas))
    with np.errstate(all="ignore"):
        for _, columns in blocks(*question.code, rows):
            rss += rows.likelihood.misfits(columns[:-1], columns[-1]).sum(axis=1)
    objections = [objection(policy, tree, rows) for tree in question.formulas]
    defined = (rss < 1e250) & np.array([not text for text in objections], bool)
    figures = np.zeros((len(question.figures), len(rss)))
    for i in np.flatnonzero(defined) if question.figures else ():
        values = rows.likelihood.mean(evaluate(question.formulas[i], rows.x))
        figures[:, i] = [FIGURES[name](values, rows.y) for name in question.figures]
    reason = next(filter(None, objections), "")
    return Scores(len(rows.y), defined, np.where(defined, rss, 0.0), figures, reason)


def _sample(question: Sample, rows: Rows, policy: Policy | None) -> Samples:
    from ..bayes.mcmc import run_chain  # these import PyMC, which takes seconds
    from ..bayes.smc import BatchedKernel

    run = (
        BatchedKernel(question.draws).run
        if question.sampler == "smc"
        else partial(run_chain, question.sampler, question.draws)
    )
    results: list[Chains | None] = []
    for i, (tree, prior) in enumerate(zip(question.formulas, question.priors, strict=True)):
        if objection(policy, tree, rows):
            results.append(None)
            continue
        coordinates = Coordinates(tree, question.anchors, question.plain[i])
        update = Update(prior, coordinates, question.likelihood, rows.x, rows.y)
        start = update.approximation()
        streams = np.random.default_rng([question.seed, i]).spawn(question.chains)
        try:
            z, evidences, divergences = zip(
                *[run(start, update.log_joint, stream) for stream in streams], strict=True
            )
            chains = Chains(prior.points(np.array(z)), np.array(evidences), sum(divergences))
            finite = np.isfinite(chains.points).all() and np.isfinite(evidences).all()
            results.append(chains if finite else None)
        except SamplingError:
            results.append(None)
    return Samples(tuple(results))


def _weigh(question: Weigh, rows: Rows, policy: Policy | None) -> LogLikelihoods:
    results = []
    for tree, draws in zip(question.formulas, question.draws, strict=True):
        if objection(policy, tree, rows):
            results.append(np.full(len(draws), -np.inf))
        else:
            at = DrawLikelihood(question.likelihood, tree, rows.x, rows.y)
            results.append(at(draws[:, :-1], draws[:, -1]))
    return LogLikelihoods(tuple(results))
