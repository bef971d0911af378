"""A study's search: the reference, the choice of family and site noise on it, and the generations.

Near a law the reference's own errors would pass for noise. So there, and wherever the formula is
clearly the better model, the noise is judged on the formula, and the search may be repeated.
"""

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from ..config import Config
from ..errors import NoFormulaError
from ..families.links import IDENTITY
from ..fitting.pooled import undefined
from ..fitting.problem import Candidate, Findings, Problem
from ..formulas.linear import linear_parts
from ..formulas.tree import number, with_numbers
from ..phrases import NOISE
from ..protocol.answers import Description
from ..protocol.dialogue import Dialogue, together
from ..search import settings
from ..search.loop import evolve
from ..search.method import Method
from ..search.reference.guide import Guide, guide
from ..search.reference.regression import Columns, Reference, fit_reference
from . import laws
from . import outcome_model as families
from .monitor import Monitor
from .presentation import describe
from .site_noise import own_widths, power_change, with_noise_powers
from .steering import steered

_OTHER_POWER = 0.4  # a change in the logarithm of a site's power that could change the formula


class Found(NamedTuple):
    problem: Problem  # with the family and the sites' powers that were chosen
    findings: Findings
    reference: Reference | None

    @property
    def best(self) -> Candidate:
        return self.findings.supported[0]


class Searching:
    def __init__(
        self, method: Method, config: Config, monitor: Monitor, sites: Mapping[str, Description]
    ) -> None:
        self._method, self._config, self._monitor, self._sites = method, config, monitor, sites
        self._deadline = time.perf_counter() + (config.search.time_limit or math.inf)
        self._was_stopped = False
        self.progress: list[tuple[int, float]] = []  # the best score after each generation

    def run(self, problem: Problem, chooses: bool, first: Reference | None) -> Dialogue[Found]:
        """`chooses` is whether the family may change. `first` is the problem's, if it has one."""
        warnings, family, seed = problem.warnings, problem.family, problem.seed
        if self._method.takes_a_guide:
            first = first or (yield from first_reference(problem, self._monitor))
            found = yield from self._guided(first, chooses)
        else:
            found = yield from self._search((yield from steered(problem)), None)
        warnings += found.problem.warnings
        found = found._replace(problem=replace(found.problem, warnings=warnings, seed=seed))
        name = found.problem.family.name
        if name != family.name and not laws.is_exact(found.problem, found.best):
            found.problem.warn(
                "family_chosen",
                f"The noise {NOISE[name]}, so the search took model.likelihood={name}. "
                f"Set model.likelihood={family.name} to keep to that.",
            )
        return found

    def _guided(self, reference: Reference, chooses: bool) -> Dialogue[Found]:
        problem = reference.problem
        if self._config.model.site_noise:
            return (yield from self._in_general((yield from guide(reference)), chooses))
        first, relative = yield from together(guide(reference), laws.guide(reference, chooses))
        law = None
        if relative and laws.is_promising(relative, laws.gain_over(first, relative)):
            law = yield from self._in_proportion(relative, problem, chooses)
        if (
            law
            and relative
            and (self._was_stopped or laws.is_clear(law.problem, law.best, relative, first))
        ):
            return law
        if law and problem.family.link is IDENTITY:
            first = first._replace(seeds=(law.best.tree,))
        progress, found = self.progress, (yield from self._in_general(first, chooses))
        is_other = bool(law and law.problem.family.name != found.problem.family.name)
        if law and law.best.score + is_other * families.clear_gain(problem) < found.best.score:
            self.progress, found = progress, law
        return found

    def _in_proportion(
        self, guided: Guide, problem: Problem, chooses: bool
    ) -> Dialogue[Found | None]:
        """A search for a law through a lens, which ends in the problem's family or a better one."""
        searched = replace(guided.reference.problem, warnings=[])
        try:
            findings = yield from self._evolve(searched, guided)
        except NoFormulaError:
            return None
        if not laws.is_precise(findings.supported[0], guided):
            return None
        own = replace(searched, lens=None, federation=problem.federation)
        settled = yield from laws.in_its_family(own, findings, chooses)
        return settled and Found(*settled, None)

    def _in_general(self, first: Guide, chooses: bool) -> Dialogue[Found]:
        reference, problem, given = first.reference, first.reference.problem, first
        if first.shows_the_noise and self._config.model.site_noise:
            candidate = Candidate(reference.point, reference.deviance)
            first = (yield from self._with_site_noise(reference, candidate)) or first
        elif first.shows_the_noise and chooses:
            preferred = yield from families.preferences(
                problem, reference.point, reference.deviance
            )
            first = (yield from _in_another_family(reference, preferred, first.carriers)) or first
        try:
            found = yield from self._search(first.reference.problem, first)
        except NoFormulaError:
            if first is given:
                raise
            return (yield from self._search(problem, given))
        best, reference = found.findings.supported[0], first.reference
        is_ahead = best.score < reference.height - families.clear_gain(problem)
        if self._was_stopped or (first.shows_the_noise and not is_ahead):
            return found
        if self._config.model.site_noise:
            again = yield from self._with_site_noise(reference, best)
            return (yield from self._search(again.reference.problem, again)) if again else found
        return (yield from self._in_better_family(found, first)) if chooses else found

    def _with_site_noise(self, reference: Reference, fit: Candidate) -> Dialogue[Guide | None]:
        """None if the sites' noise about this fit hardly changes their powers."""
        widths = yield from own_widths(reference.problem, fit, self._sites)
        problem = with_noise_powers(reference.problem, widths, self._sites)
        if power_change(reference.problem, problem) < _OTHER_POWER:
            return None
        return (yield from guide((yield from _reference(problem, reference.columns))))

    def _in_better_family(self, found: Found, first: Guide) -> Dialogue[Found]:
        """The formula's terms join the reference, so that the families are compared near it."""
        best, progress, reference = found.findings.supported[0], self.progress, first.reference
        if not (preferred := (yield from families.preferred_family(found.problem, best))):
            return found
        if preferred[0].family.grows and not first.shows_the_noise:
            relative = yield from laws.guide(reference, True, preferred[0])
            law = None
            if relative and laws.is_promising(relative, preferred[0].gain):
                seeded = relative._replace(seeds=(best.tree,))
                law = yield from self._in_proportion(seeded, found.problem, True)
            if law:  # which may show that the first formula's errors were its own
                is_better = law.best.score < best.score
                self.progress = self.progress if is_better else progress
                return law if is_better else found
        terms = [with_numbers(term) for term in linear_parts(best.tree).terms if term.args]
        columns = replace(reference.columns, given=(*reference.columns.given, *terms))
        reference = yield from _reference(reference.problem, columns)
        if again := (yield from _in_another_family(reference, preferred, first.carriers)):
            with suppress(NoFormulaError):
                other = yield from self._search(again.reference.problem, again)
                rivals = other.problem, other.findings.supported[0], found.problem, best
                if (yield from families.is_better(*rivals, first.carriers)):
                    return other
                stops = [own for own in other.problem.warnings if own.code == "search_stopped"]
                found.problem.warnings.extend(stops)
        self.progress = progress
        return found

    def _search(self, problem: Problem, guided: Guide | None) -> Dialogue[Found]:
        """The problem that it gives has the warnings of this search alone."""
        problem = replace(problem, warnings=[])
        findings = yield from self._evolve(problem, guided)
        problem = problem.around(findings.supported[0])
        findings = yield from self._method.finish(problem, findings)
        return Found(problem, findings, guided and replace(guided.reference, problem=problem))

    def _evolve(self, problem: Problem, guided: Guide | None) -> Dialogue[Findings]:
        generations = problem.config.generations
        if guided:
            guided = guided._replace(reference=replace(guided.reference, problem=problem))
        shown: tuple[Candidate | None, str] = None, ""
        self.progress = []

        def go_on(generation: int, best: Candidate | None) -> bool:
            nonlocal shown
            if best and math.isfinite(best.score):
                self.progress.append((generation, best.score))
            is_new = best and not (shown[0] and shown[0].tree == best.tree)
            if best and is_new and self._monitor.shows_formulas:
                shown = best, describe(best, problem).formula
            self._monitor.report("Search", generation, generations, shown[1])
            stopped, late = self._monitor.stop_requested, time.perf_counter() > self._deadline
            if (stopped or late) and generation < generations:
                self._was_stopped = True
                problem.warn(
                    "search_stopped",
                    f"The search {'was interrupted' if stopped else 'reached its time limit'} "
                    f"after {generation} of {generations} generations. This is the best so far.",
                )
            return not (stopped or late)

        search, most = self._method.search(problem, guided), self._config.posterior.max_models
        return (yield from evolve(search, generations, most, go_on))


def first_reference(problem: Problem, monitor: Monitor) -> Dialogue[Reference]:
    # Another seed would ask for other terms, for which the sites' limits leave little room.
    problem = yield from steered(replace(problem, seed=0) if problem.is_limited else problem)
    monitor.report("Reference", 0, 1)
    return (yield from _reference(problem))


def _reference(problem: Problem, columns: Columns | None = None) -> Dialogue[Reference]:
    if not (reference := (yield from fit_reference(problem, columns))):
        raise (yield from undefined(problem, problem.start(number(problem.family.centre))))
    return reference


def _in_another_family(
    first: Reference, preferred: Sequence[families.Preference], carriers: float
) -> Dialogue[Guide | None]:
    """None unless the reference is clearly better in one of these."""
    if (
        not preferred
        or (best := (yield from families.best_reference(first, preferred, carriers))) is first
    ):
        return None
    best = replace(best, problem=(yield from steered(best.problem)))
    return (yield from guide(best, with_waves=best.unexplained < settings.LAW_LEAVES))
