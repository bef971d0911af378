"""Chooses, among all pairings of a parent and a candidate term, the children worth solving."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ....fitting.problem import Problem
from ....formulas.evaluation import Array
from ....formulas.tree import Node, inputs
from ....statistics.screening import screen
from ..additive import Additive
from ..measuring import Measured
from ..niches import Niche
from ..scoring import Scorer

_STONES = 8


class Children(NamedTuple):
    single: list[Additive]  # each adds or replaces one term, so its moments are at hand
    crowded: list[Additive]  # each adds several, which needs a new trip
    ranked_terms: list[Node]  # by their best child
    stones: list[Node]  # that add most to the best parent, though perhaps less than their price


def best_children(
    parents: Sequence[Additive],
    measured: Measured,
    usable: NDArray[np.bool_],
    is_news: Callable[[str, float], bool],
    niches: Sequence[Niche],
    count: int,
    scorer: Scorer,
    problem: Problem,
) -> Children:
    lineages = list(dict.fromkeys([*(parent.terms for parent in parents), ()]))
    stems: list[tuple[Node, ...]] = []
    for terms in lineages:
        stems += [terms, *(terms[:i] + terms[i + 1 :] for i in range(len(terms)))]
    with np.errstate(all="ignore"):
        positions = [[measured.position[term] for term in terms] for terms in lineages]
        outcomes = screen(positions, measured.moments, measured.layout)

    term_loads = np.array([scorer.prices.load(term) for term in measured.terms])
    stem_loads = np.array(
        [term_loads[[measured.position[t] for t in stem]].sum(axis=0) for stem in stems]
    )
    stem_loads[:, :2] += 2, 1  # the sum and its intercept
    sizes, constants, surcharges = (stem_loads[:, i, None] + term_loads[:, i] for i in range(3))
    allowed = usable & (constants <= scorer.max_constants)
    for row, stem in enumerate(stems):
        allowed[row, [measured.position[term] for term in stem]] = False
    prices = np.where(allowed, scorer.prices.penalty * sizes + surcharges, np.inf)
    prices += _prices_of_missing(stems, measured.terms, scorer)
    lengths = np.array([len(stem) for stem in stems])

    children: dict[str, Additive] = {}
    waiting: list[Additive] = []
    for rss in outcomes:
        bics = problem.bic(measured.deviance(rss), constants)
        scores = np.nan_to_num(bics + prices, nan=np.inf, posinf=np.inf)
        for niche in niches:
            inside = np.flatnonzero(lengths < niche.terms)
            small = sizes[inside] <= niche.nodes(problem.config.max_size) + 1
            within = np.where(small, scores[inside], np.inf)
            best, stem_of = within.min(axis=0).tolist(), inside[within.argmin(axis=0)].tolist()
            wanted = len(children) + math.ceil(niche.share * count / 2)
            for term in np.argsort(best, kind="stable").tolist():
                if len(children) >= wanted or best[term] == np.inf:
                    break
                child = Additive.of_terms((*stems[stem_of[term]], measured.terms[term]))
                whole = scorer.form.completed(child)
                if whole.shape not in children and is_news(whole.shape, best[term]):
                    children[whole.shape] = whole
                    waiting += [whole] * (whole is not child)

    additions = [
        measured.terms[i] for i in np.argsort(scores[0], kind="stable")[:12] if allowed[0, i]
    ]
    crowded = [
        Additive.of_terms((*stems[0], *additions[i::4])) for i in range(4) if additions[i + 4 :]
    ]
    promise = scores.min(axis=0)
    ranked = [measured.terms[i] for i in np.argsort(promise, kind="stable") if promise[i] < np.inf]
    gains = np.nan_to_num(bics[0] + prices[0] / 4, nan=np.inf, posinf=np.inf)
    stones = [
        measured.terms[i] for i in np.argsort(gains, kind="stable")[:_STONES] if gains[i] < np.inf
    ]
    single = [child for child in children.values() if child not in waiting]
    return Children(single, [*waiting, *map(scorer.form.completed, crowded)], ranked, stones)


def _prices_of_missing(
    stems: Sequence[tuple[Node, ...]], terms: Sequence[Node], scorer: Scorer
) -> Array:
    """For each stem and further term, about what the terms cost that they would need as well."""
    form, prices = scorer.form, np.zeros((len(stems), len(terms)))
    products = [(i, mains) for i, term in enumerate(terms) if (mains := form.main_effects(term))]
    held = list(map(inputs, terms))
    for row, stem in enumerate(stems):
        if missing := form.missing(stem):  # only a term that may stand for those will do
            columns = set().union(*map(inputs, missing))
            prices[row] = [0 if columns <= own else np.inf for own in held]
        for i, mains in products:
            prices[row, i] += scorer.prices.constant * len({*mains}.difference(stem))
    return prices
