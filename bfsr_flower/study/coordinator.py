"""A whole study as one dialogue: handshake, search, posterior."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..errors import BFSRError, suggest
from ..formulas.parsing import parse
from ..formulas.tree import parameters
from ..protocol.dialogue import Dialogue
from ..results.model import Model
from ..results.records import ColumnRecord, ModelRecord, RunRecord
from ..search.exact import ExactMethod
from ..search.given import fit_given
from ..search.loop import Method, evolve
from ..search.mean_shift import MeanShiftMethod
from ..search.paper import PaperMethod
from ..search.problem import Candidate, Findings, Problem
from .checks import posterior_warnings
from .handshake import handshake
from .plan import Monitor, Plan
from .posterior import infer
from .presentation import describe, describe_posterior, front

METHODS: dict[str, Callable[[Problem], Method[Any, Any]]] = {
    "exact": ExactMethod,
    "paper": PaperMethod,
    "mean_shift": MeanShiftMethod,
}


class Study:
    def __init__(self, plan: Plan, monitor: Monitor | None = None) -> None:
        self._plan, self._config = plan, plan.config
        self._selection = plan.selection()
        self.monitor = monitor or Monitor()
        self._warnings: list[str] = []
        self.round_trips = 0

    def run(self) -> Dialogue[Model]:
        dialogue, answers = self._stages(), None
        while True:
            try:
                ask = next(dialogue) if answers is None else dialogue.send(answers)
            except StopIteration as stop:
                return stop.value
            answers = yield ask
            self.round_trips += 1

    def method(self, problem: Problem) -> Method[Any, Any]:
        return METHODS[self._config.method](problem)

    def _stages(self) -> Dialogue[Model]:
        config, given, started = self._config, self._plan.formula is not None, time.perf_counter()
        federation, schema, sites = yield from handshake(self._selection, self._warnings)
        problem = Problem(federation, schema, config.search, config.seed, warnings=self._warnings)
        searching = time.perf_counter()
        findings = yield from self._search(problem)
        sampling = time.perf_counter()
        inferences = yield from infer(problem, findings.supported, config.posterior, self.monitor)
        inferences.sort(key=lambda i: i.candidate.penalty / 2 - i.log_evidence)
        formulas = [describe_posterior(inference, problem, given) for inference in inferences]
        self._warnings += posterior_warnings(inferences[0], formulas[0])
        sampled = time.perf_counter()
        columns = zip(
            schema.inputs, schema.means, schema.spreads, schema.lows, schema.highs, strict=True
        )
        record = ModelRecord(
            target=schema.target,
            target_mean=schema.target_mean,
            target_spread=schema.target_spread,
            inputs=[
                ColumnRecord(name=n, mean=m, spread=s, low=a, high=b) for n, m, s, a, b in columns
            ],
            sites=sites,
            settings=config.model_dump(mode="json"),
            warnings=self._warnings,
            formulas=formulas,
        )
        best_by_size = front([*formulas, *(describe(c, problem, given) for c in findings.front)])
        seconds = {
            "search": sampling - searching,
            "posterior": sampled - sampling,
            "total": time.perf_counter() - started,
        }
        return Model(record, RunRecord(self.round_trips, seconds, best_by_size))

    def _search(self, problem: Problem) -> Dialogue[Findings]:
        search, column = problem.config, problem.schema.column
        texts = search.guesses if self._plan.formula is None else (self._plan.formula,)
        trees = tuple(parse(text, column) for text in texts)
        names = sorted({f"c{leaf.label}" for tree in trees for leaf in parameters(tree)})
        for name in search.initial_values:
            if name not in names:
                hint = suggest(name, names) if names else "Give a formula or search.guesses."
                raise BFSRError(f"search.initial_values names no constant: {name!r}. {hint}")
        if self._plan.formula is not None:
            if search.required or search.guesses:
                raise BFSRError(
                    "A given formula skips the search, so leave out search.required and "
                    "search.guesses."
                )
            self.monitor.report("Fitting", 0, 1)
            return (yield from fit_given(problem, trees[0]))
        if not problem.varying:
            raise BFSRError("No input varies, so there is nothing to build a formula from.")
        problem = replace(problem, required=frozenset(map(column, search.required)), guesses=trees)
        for position in sorted(problem.required.difference(problem.varying)):
            raise BFSRError(f"The required input {problem.schema.inputs[position]!r} never varies.")
        deadline = time.monotonic() + (search.time_limit or float("inf"))
        shown: tuple[Candidate | None, str] = None, ""

        def go_on(generation: int, best: Candidate | None) -> bool:
            nonlocal shown
            if (
                best
                and self.monitor.shows_formulas
                and not (shown[0] and shown[0].tree == best.tree)
            ):
                shown = best, describe(best, problem).formula
            self.monitor.report("Search", generation, search.generations, shown[1])
            stopped, late = self.monitor.stop_requested, time.monotonic() > deadline
            if (stopped or late) and generation < search.generations:
                self._warnings.append(
                    f"The search {'was interrupted' if stopped else 'reached its time limit'} "
                    f"after {generation} of {search.generations} generations. "
                    "This is the best so far."
                )
            return not (stopped or late)

        max_models = self._config.posterior.max_models
        return (yield from evolve(self.method(problem), search.generations, max_models, go_on))
