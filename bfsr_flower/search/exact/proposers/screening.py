"""Breeds new terms at the coordinator, and picks the few that the sites should be asked about."""

import contextlib
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from random import Random

from ....formulas.tree import Node, inputs, with_numbers
from ... import settings
from ..additive import Additive
from ..niches import Niche
from ..pairing import Child, Pairings
from ..scoring import Fit, Scorer, Trial
from .terms import TermMaker

_NEAR_MISSES = 8  # terms that evolve on their own, until they pay their way
_TUNED = 3  # times as many as are asked about
_ALIKE = 3  # terms of the same inputs that are asked about at once, on noisy rows

Scoring = Callable[[Sequence[Node], Sequence[Node], Iterable[Additive]], Scorer]


def bred(
    maker: TermMaker,
    parents: Sequence[Fit],
    accepts: Callable[[Node], bool],
    count: int,
    rng: Random,
) -> list[Node]:
    terms: dict[Node, None] = {}
    for _ in range(4 * count):
        if len(terms) >= count:
            break
        with contextlib.suppress(ArithmeticError):
            terms |= dict.fromkeys(filter(accepts, maker.make(rng.choice(parents))))
    return list(terms)


def promising(
    terms: Sequence[Node],
    parents: Sequence[Fit],
    scoring: Scoring,
    niches: Sequence[Niche],
    count: int,
    is_known: Callable[[Child], bool],
    is_precise: bool,
) -> tuple[list[Node], list[Node]]:
    """At most so many terms that promise a better formula, and some near misses.

    Where the rows are precise, the made-up ones cannot tell the best apart, so all `count` go.
    """
    formulas = [Additive(parent.formula.terms) for parent in parents]
    held = list(dict.fromkeys(term for formula in formulas for term in formula.terms))
    scorer = scoring(held, terms, ())
    pairings = Pairings(formulas := [*filter(scorer.knows, formulas)], scorer)
    picked: dict[str, Child] = {}
    for niche in niches:
        ranked = pairings.best(niche, moving=True)
        new = (
            c
            for c in ranked
            if c.term not in held and c.term.shape not in picked and not is_known(c)
        )
        for child in islice(new, math.ceil(niche.share * count * (1 if is_precise else _TUNED))):
            picked.setdefault(child.term.shape, child)
    misses = pairings.near_misses(_NEAR_MISSES)
    if is_precise:
        return [child.term for child in picked.values()], misses
    best = min((scorer.unchecked_score(own) for own in formulas), default=math.inf)
    tuned, alike = _tuned([*picked.values()], scoring), Counter[frozenset[int]]()
    wanted = []
    for child in sorted(tuned):
        alike[own := frozenset(inputs(child.term))] += 1
        if alike[own] <= _ALIKE and child.score < best + settings.HOPE * scorer.prices.of_term(
            child.term
        ):
            wanted.append(child.term)
    return wanted[:count], misses


def _tuned(children: Sequence[Child], scoring: Scoring) -> list[Child]:
    """The admissible ones, each with its new term's constants moved to suit the made-up rows."""
    best: dict[str, Child] = {}
    trials = {
        child.term.shape: Trial(Additive((*map(with_numbers, child.stem), child.term)))
        for child in children
    }
    stems = {child.term.shape: child.stem for child in children}
    for _ in range(1 + settings.TUNING_STEPS):
        if not trials:
            break
        formulas = [trial.formula for trial in trials.values()]
        scorer, moved = scoring((), (), formulas), {}
        for fit in scorer.solved([*trials.values()], checks=False):
            term = fit.formula.terms[-1]
            child = Child(0.0, stems[term.shape], term)
            score = float(scorer.loss(fit.solution.rss)) + scorer.prices.of(child.formula)
            if scorer.is_safe_alone(fit) and (
                term.shape not in best or score < best[term.shape].score
            ):
                best[term.shape] = child._replace(score=score)
            if fit.promise > 0.5:
                moved[term.shape] = fit.stepped(scorer.rules)[0]
        trials = moved
    return list(best.values())
