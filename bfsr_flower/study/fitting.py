"""A new study: the handshake, then a search or a given formula."""

import json
import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..bayes.tempering import site_powers
from ..config import DEFAULT_METHOD, as_options, make_config, names_text
from ..errors import BFSRError, suggest
from ..formulas.linear import linear_parts
from ..formulas.parsing import parse
from ..formulas.symbolic import template
from ..formulas.tree import constant_names, parameters
from ..protocol.dialogue import Dialogue
from ..protocol.messages import Describe
from ..search.exact import ExactMethod
from ..search.finishing import finish
from ..search.given import fit_given, undefined
from ..search.intercepts import with_site_inputs
from ..search.loop import Method, evolve
from ..search.mean_shift import MeanShiftMethod
from ..search.multi_objective import MultiObjectiveMethod
from ..search.objectives import assess
from ..search.paper import PaperMethod
from ..search.problem import Candidate, Findings, Problem
from .coordinator import Groundwork, Study
from .handshake import Introductions, agree, check_can_fit, introduce
from .oddities import giveaways
from .plan import Monitor, Plan
from .presentation import describe

METHODS: dict[str, Callable[[Problem], Method[Any, Any]]] = {
    "exact": ExactMethod,
    "paper": PaperMethod,
    "mean_shift": MeanShiftMethod,
    "multi_objective": MultiObjectiveMethod,
}
_USUAL_TRIPS = 47  # of a default search, besides one visit to each site
_WASTEFUL = 0.2  # a share of the rows, below which tempering gets a warning


class Fitting(Study):
    def __init__(self, plan: Plan, monitor: Monitor | None = None) -> None:
        super().__init__(plan.config, monitor)
        self._plan, self._survey = plan, plan.survey()
        _check_settings(plan)

    @property
    def identity(self) -> str:
        plan = self._plan
        return json.dumps([plan.target, plan.features, plan.exclude, plan.formula, self._settings])

    def _command(self) -> list[str]:
        plan = self._plan
        options = {
            "target": plan.target,
            "features": names_text(plan.features or ()),
            "exclude": names_text(plan.exclude),
            "formula": plan.formula,
        }
        words = [f"--{name}={value}" for name, value in options.items() if value]
        return ["fit", "SITE_FILE...", *words, *as_options({"seed": 0} | self._settings)]

    def method(self, problem: Problem) -> Method[Any, Any]:
        return METHODS[self._config.method](problem)

    def _prepare(self) -> Dialogue[Groundwork]:
        config, text = self._config, self._plan.formula
        encoding = yield from agree(self._survey, config, text is not None, self._warnings)
        if encoding.classes:
            config = self._config = config.for_yes_no()
            if config.method == "mean_shift":
                self._warnings.append(
                    "mean_shift fits no constants, so its intervals have no width."
                )
        met = yield from introduce(encoding, Describe(), config, self._warnings)
        problem = Problem(
            met.federation, met.schema, config.search, config.seed, warnings=self._warnings
        )
        problem = _under_policies(problem, met, searching=text is None)
        check_can_fit(problem.schema, self._warnings)
        self._warnings += [f"{twins} They count twice." for twins in met.twins()]
        if config.method == "multi_objective":
            problem = _tempered(problem, [site.rows for site in met.sites.values()])
        if text is None and len(encoding.inputs) > 1:
            self._warnings += giveaways(met.sites, met.schema)
        whole = with_site_inputs(problem, met.federation.sites) if encoding.profiled else problem
        self._introduced = time.perf_counter()
        findings = yield from self._search(problem) if text is None else self._fit(problem, text)
        findings = yield from finish(whole, findings, given=text is not None)
        best = findings.supported[0]
        if text is not None:
            if config.method == "multi_objective":
                (assessed,) = yield from assess(problem, [best])
                best = assessed.candidate if assessed else best
            findings = Findings([best], [])
        batches = met.batch_records(0, problem.federation.powers)
        usual = text is None and config.method == DEFAULT_METHOD
        usual &= config.search.generations <= make_config().search.generations
        budget = _USUAL_TRIPS + len(met.sites) if usual else math.inf
        return Groundwork(
            whole, findings, met.site_records(), batches, text is not None, budget=budget
        )

    def _fit(self, problem: Problem, text: str) -> Dialogue[Findings]:
        self.monitor.report("Fitting", 0, 1)
        tree = parse(text, problem.schema.column)
        printed = parse(template(tree, problem.schema.inputs), problem.schema.column)
        for leaf in sorted(set(parameters(tree)).difference(parameters(printed))):
            raise BFSRError(
                f"The constant c{leaf.label} has no effect on the formula. Leave it out."
            )
        if problem.federation.encoding.site_intercepts and linear_parts(tree).intercept is None:
            raise BFSRError("With model.site_intercepts the formula needs an intercept: c0 + ...")
        if problem.most_constants is not None and len(parameters(tree)) > problem.most_constants:
            raise (yield from undefined(problem, tree))
        return Findings((yield from fit_given(problem, tree, self._config.posterior.priors)), [])

    def _search(self, problem: Problem) -> Dialogue[Findings]:
        search, column = problem.config, problem.schema.column
        trees = tuple(parse(text, column) for text in search.guesses)
        if not problem.varying:
            raise BFSRError("No input varies, so there is nothing to build a formula from.")
        problem = replace(problem, required=frozenset(map(column, search.required)), guesses=trees)
        for position in sorted(problem.required.difference(problem.varying)):
            cause = (
                "is refused by a site's policy" if position in problem.refused else "never varies"
            )
            raise BFSRError(f"The required input {problem.schema.inputs[position]!r} {cause}.")
        deadline = time.monotonic() + (search.time_limit or float("inf"))
        shown: tuple[Candidate | None, str] = None, ""

        def go_on(generation: int, best: Candidate | None) -> bool:
            nonlocal shown
            if best and math.isfinite(best.score):
                self._progress.append((generation, best.score))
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


def _check_settings(plan: Plan) -> None:
    """Refuse what this study would ignore, before any site is asked."""
    search, priors, given = plan.config.search, plan.config.posterior.priors, plan.formula
    if plan.config.update.forgetting != 1:
        raise BFSRError("update.forgetting belongs to an update. A fit has no old rows to forget.")
    if given is not None and (search.required or search.guesses):
        raise BFSRError(
            "A given formula skips the search, so leave out search.required and search.guesses."
        )
    if given is None and priors:
        raise BFSRError("posterior.priors are for the constants of a given formula. Give one.")
    trees = [parse(text, lambda _: 0) for text in (search.guesses if given is None else [given])]
    names = sorted({name for tree in trees for name in constant_names(tree)})
    for key, named in (
        ("search.initial_values", search.initial_values),
        ("posterior.priors", priors),
    ):
        for name in sorted(set(named).difference(names)):
            hint = suggest(name, names) if names else "Give a formula that has constants."
            raise BFSRError(f"{key} names no constant: {name!r}. {hint}")


def _under_policies(problem: Problem, met: Introductions, searching: bool) -> Problem:
    limits = {n: s.most_constants for n, s in met.sites.items() if s.most_constants is not None}
    if not limits:
        return problem
    site = min(limits, key=limits.__getitem__)
    if limits[site] < 1:
        raise BFSRError(f"The policy of site {site!r} allows no constant in a formula.")
    if searching and limits[site] < min(problem.config.max_size, problem.schema.rows) // 4:
        problem.warnings.append(
            f"The policy of site {site!r} limits formulas to {limits[site]} constants."
        )
    # A site describes an input as constant if it differs in only a few rows.
    refused = frozenset(i for own in met.sites.values() for i in own.refused if not own.spreads[i])
    return replace(problem, most_constants=limits[site], refused=refused)


def _tempered(problem: Problem, sizes: list[int]) -> Problem:
    """The problem under the sites' fractional likelihoods."""
    powers = site_powers(np.array(sizes, float), problem.config.temperature)
    counted = round(float(powers @ sizes))
    if counted < _WASTEFUL * sum(sizes):
        problem.warnings.append(
            f"With sites this unequal, their {sum(sizes)} rows count as {counted}, so the formula "
            "is simple and its intervals are wide. A lower search.temperature uses more of them."
        )
    return replace(
        problem,
        federation=replace(problem.federation, powers=tuple(powers.tolist())),
        schema=replace(problem.schema, rows=counted),
    )
