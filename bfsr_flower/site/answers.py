"""Answers the coordinator's questions from a site's rows."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from ..bayes.coordinates import Coordinates
from ..bayes.draws import DrawLikelihood
from ..bayes.fusion import fit_locally, local_precision
from ..bayes.update import SamplingError, Update
from ..formulas.evaluation import Evaluator, evaluate
from ..protocol.messages import (
    Answer,
    Chains,
    CountOutside,
    Counts,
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
    Weigh,
)
from ..tables.reading import Table
from .figures import FIGURES
from .measuring import blocks, measure_rows
from .rows import Rows, select_rows
from .survey import survey


class Site:
    """The table is loaded on the first question, so that a bad file is an answer like any other."""

    def __init__(self, name: str, load: Callable[[], Table]) -> None:
        self.name, self._load = name, load
        self._rows: Rows | None = None

    @cached_property
    def _table(self) -> Table:
        return self._load()

    def answer(self, request: Request) -> Answer:
        if isinstance(question := request.question, Survey):
            return survey(self._table, question)
        assert request.encoding is not None
        if self._rows is None or self._rows.encoding != request.encoding:
            self._rows = None  # frees the old rows first
            self._rows = select_rows(self._table, request.encoding, self.name)
        rows = self._rows
        match question:
            case Describe():
                return rows.describe(question)
            case FitLocally():
                return _fit(question, rows)
            case Score():
                return _score(question, rows)
            case CountOutside():
                x = rows.x[: len(question.lows)]
                outside = (x < question.lows[:, None]) | (x > question.highs[:, None])
                return Counts(outside.sum(axis=1, dtype=float))
            case Measure():
                return measure_rows(question, rows)
            case MeasureEach():
                return EachMeasured(tuple(measure_rows(part, rows) for part in question.parts))
            case Sample():
                return _sample(question, rows)
            case Weigh():
                return _weigh(question, rows)


def _fit(question: FitLocally, rows: Rows) -> LocalFits:
    defined, fits, precisions = [], [np.empty(0)], [np.empty(0)]
    for code in question.code:
        formula, start = Evaluator(code, rows.x), code.constants
        fitted = fit_locally(
            formula, rows.likelihood, rows.y, start, question.evaluations, question.tolerance
        )
        defined.append(fitted is not None)
        fits.append(start if fitted is None else fitted)
        if question.with_precision:
            precisions.append(local_precision(formula, rows.likelihood, fits[-1]).ravel())
    return LocalFits(
        len(rows.y), np.array(defined, bool), np.concatenate(fits), np.concatenate(precisions)
    )


def _score(question: Score, rows: Rows) -> Scores:
    rss = np.zeros(len(question.formulas))
    with np.errstate(all="ignore"):
        for _, columns in blocks(*question.code, rows):
            rss += rows.likelihood.misfits(columns[:-1], columns[-1]).sum(axis=1)
    defined = rss < 1e250
    figures = np.zeros((len(question.figures), len(rss)))
    for i in np.flatnonzero(defined) if question.figures else ():
        values = rows.likelihood.mean(evaluate(question.formulas[i], rows.x))
        figures[:, i] = [FIGURES[name](values, rows.y) for name in question.figures]
    return Scores(len(rows.y), defined, np.where(defined, rss, 0.0), figures)


def _sample(question: Sample, rows: Rows) -> Samples:
    from ..bayes.mcmc import run_chain  # these import PyMC, which takes seconds
    from ..bayes.smc import BatchedKernel

    run = (
        BatchedKernel(question.draws).run
        if question.sampler == "smc"
        else partial(run_chain, question.sampler, question.draws)
    )
    results: list[Chains | None] = []
    for i, (tree, prior) in enumerate(zip(question.formulas, question.priors, strict=True)):
        coordinates = Coordinates(tree, question.anchors, question.plain[i])
        update = Update(prior, coordinates, question.likelihood, rows.x, rows.y)
        start = update.approximation()
        streams = np.random.default_rng([question.seed, i]).spawn(question.chains)
        try:
            z, evidences, divergences = zip(
                *[run(start, update.log_joint, stream) for stream in streams], strict=True
            )
            results.append(Chains(prior.points(np.array(z)), np.array(evidences), sum(divergences)))
        except SamplingError:
            results.append(None)
    return Samples(tuple(results))


def _weigh(question: Weigh, rows: Rows) -> LogLikelihoods:
    return LogLikelihoods(
        tuple(
            DrawLikelihood(question.likelihood, tree, rows.x, rows.y)(draws[:, :-1], draws[:, -1])
            for tree, draws in zip(question.formulas, question.draws, strict=True)
        )
    )
