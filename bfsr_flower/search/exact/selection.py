"""Selection on one answer of the sites: children, stepwise climbs, and the formula to report."""

import math
from collections.abc import Iterable, Sequence
from itertools import islice
from operator import attrgetter

from ...fitting.problem import SUPPORT
from ...formulas.tree import Node
from .. import settings
from .additive import Additive
from .niches import EVERYONE, Niche
from .pairing import Pairings
from .scoring import Fit, Scorer, Trial

_TRIED_AT_ONCE = 3  # children, in a climb
_LEAST_GAIN = 0.02


def by_shape(fits: Iterable[Fit]) -> list[Fit]:
    """The best constants of each, best first."""
    score = attrgetter("score")
    best = {fit.formula.shape: fit for fit in sorted(fits, key=score)[::-1]}
    return sorted(best.values(), key=score)


def is_parent(fit: Fit) -> bool:
    return fit.is_lean and fit.formula.fixed is None


def children(
    parents: Sequence[Additive], scorer: Scorer, niches: Sequence[Niche], count: int
) -> list[Additive]:
    """About so many, whole. Some need main effects that were not measured with them."""
    pairings, found = Pairings(parents, scorer), dict[str, Additive]()
    for niche in niches:
        wanted = math.ceil(niche.share * count / 2)
        for moving in (False, True):
            formulas = (scorer.form.completed(own.formula) for own in pairings.best(niche, moving))
            new = (formula for formula in formulas if formula.shape not in found)
            found |= {own.shape: own for own in islice(new, wanted)}
    return list(found.values())


def climbed(start: Fit, scorer: Scorer) -> list[Fit]:
    """All that stepwise selection meets on its way, by adding, replacing and dropping terms.

    A term that promised a gain and gave none is not tried again.
    """
    met, failed, best = list[Fit](), set[Node](), start
    while scorer.is_crossed(best.formula):
        ranked, before = Pairings([best.formula], scorer).best(EVERYONE, moving=False), best
        limit = before.score - _LEAST_GAIN
        fresh = (child for child in ranked if child.score < limit and child.term not in failed)
        while best is before and (tried := list(islice(fresh, _TRIED_AT_ONCE))):
            formulas = (scorer.form.completed(child.formula) for child in tried)
            found = scorer.fits([Trial(own) for own in formulas if scorer.is_crossed(own)])
            gaining = [fit for fit in found if is_parent(fit) and fit.score < before.score]
            failed |= {own.term for own in tried} - {t for f in gaining for t in f.formula.terms}
            met += found
            best = min([best, *gaining], key=lambda fit: fit.score)
        if best is before:
            break
    return met


def shortened(start: Fit, scorer: Scorer) -> list[Fit]:
    """Backward elimination: the formula without its weakest term, and so on to the last."""
    path = [start]
    while free := sorted({*(formula := path[-1].formula).terms} - scorer.form.needed(formula)):
        formulas = (formula.without({term}) for term in free)
        trials = [Trial(own if own.parts else Additive(())) for own in formulas]
        if not (found := [*filter(scorer.is_admissible, scorer.solved(trials))]):
            break
        path.append(min(found, key=lambda fit: fit.score))
    return path[1:]


def chosen(fits: Sequence[Fit], scorer: Scorer) -> Fit:
    """The shortest formula that loses little against the best."""
    best = min(lean := [fit for fit in fits if fit.is_lean], key=lambda fit: fit.score)
    limit = best.score + little(best, scorer)
    near = (fit for fit in lean if fit.score <= limit and fit.formula.size < best.formula.size)
    return min([best, *near], key=lambda fit: (fit.formula.size, fit.score))


def little(fit: Fit, scorer: Scorer) -> float:
    """A loss in the score that no user would notice. A law must lose nothing."""
    prices, left = scorer.prices, max(fit.unexplained, settings.LAW_LEAVES)
    loss = min(settings.LITTLE, settings.LITTLE_OF_THE_GAIN * (1 - fit.unexplained))
    # The prices have already decided what lies within one unit, as a few rows' losses do.
    loss = min(max(prices.rows * loss / left - 1, 0), SUPPORT)
    return loss * min(prices.penalty, 1) * prices.noisiness
