"""Answers the coordinator's questions from a site's rows."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial

import numpy as np

from ..bayes.fusion import fit_locally, local_precision
from ..bayes.likelihood import DrawLikelihood
from ..bayes.moments import measure, pool
from ..bayes.update import SamplingError, Update
from ..formulas.evaluation import Array, Evaluator, Program, evaluate, gather
from ..protocol.messages import (
    Answer,
    Chains,
    CountOutside,
    Counts,
    Describe,
    FitLocally,
    LocalFits,
    LogLikelihoods,
    Measure,
    Request,
    Sample,
    Samples,
    Score,
    Scores,
    Selection,
    Weigh,
)
from ..tables.reading import Table
from .figures import FIGURES
from .rows import Rows, select_rows

_BLOCK_ROWS = 512  # bounds the memory of a batch of terms, however long the table
_BLOCK_CELLS = 2**21


class Site:
    """The table is loaded on the first question, so that a bad file is an answer like any other."""

    def __init__(self, name: str, load: Callable[[], Table]) -> None:
        self.name, self._load = name, load
        self._selected: tuple[Selection, Rows] | None = None

    @cached_property
    def _table(self) -> Table:
        return self._load()

    def answer(self, request: Request) -> Answer:
        if self._selected is None or self._selected[0] != request.selection:
            self._selected = None  # frees the old rows first
            self._selected = request.selection, select_rows(self._table, request.selection)
        rows = self._selected[1]
        match question := request.question:
            case Describe():
                return rows.describe(question)
            case FitLocally():
                return _fit(question, rows)
            case Score():
                return _score(question, rows)
            case CountOutside():
                outside = (rows.x < question.lows[:, None]) | (rows.x > question.highs[:, None])
                return Counts(outside.sum(axis=1, dtype=float))
            case Measure():
                layout = question.layout
                return pool((measure(b, layout) for b in _blocks(*question.code, rows)), layout)
            case Sample():
                return _sample(question, rows)
            case Weigh():
                return _weigh(question, rows)


def _fit(question: FitLocally, rows: Rows) -> LocalFits:
    defined, fits, precisions = [], [np.empty(0)], [np.empty(0)]
    for code in question.code:
        formula, start = Evaluator(code, rows.x), code.constants
        fitted = fit_locally(formula, rows.y, start, question.evaluations, question.tolerance)
        defined.append(fitted is not None)
        fits.append(start if fitted is None else fitted)
        if question.with_precision:
            precisions.append(local_precision(formula, fits[-1]).ravel())
    return LocalFits(
        len(rows.y), np.array(defined, bool), np.concatenate(fits), np.concatenate(precisions)
    )


def _score(question: Score, rows: Rows) -> Scores:
    rss = np.zeros(len(question.formulas))
    with np.errstate(all="ignore"):
        for columns in _blocks(*question.code, rows):
            residuals = columns[:-1] - columns[-1]
            rss += np.einsum("ij,ij->i", residuals, residuals)
    defined = rss < 1e250
    figures = np.zeros((len(question.figures), len(rss)))
    for i in np.flatnonzero(defined) if question.figures else ():
        values = evaluate(question.formulas[i], rows.x)
        figures[:, i] = [FIGURES[name](values, rows.y) for name in question.figures]
    return Scores(len(rows.y), defined, np.where(defined, rss, 0.0), figures)


def _blocks(program: Program, registers: list[int], rows: Rows) -> Iterator[Array]:
    """The registers' values and then the outcome, for one block of rows after another."""
    step = max(_BLOCK_ROWS, _BLOCK_CELLS // (len(program.registers) + len(registers)))
    for start in range(0, len(rows.y), step):
        block = rows.values[:, start : start + step]
        yield gather([*program.run(block), block[-1]], [*registers, -1], block.shape[1])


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
        update = Update(prior, tree, question.anchors, question.likelihood, rows.x, rows.y)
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
