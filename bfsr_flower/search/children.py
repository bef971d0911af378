"""Chooses, among all pairings of a parent and a candidate term, the children worth solving."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..bayes.screening import screen
from ..formulas.tree import Node, inputs
from .additive import Additive
from .niches import Niche
from .problem import Problem
from .scoring import Measured, Scorer


class Children(NamedTuple):
    single: list[Additive]  # each adds or replaces one term, so its moments are at hand
    crowded: list[Additive]  # each adds several, which needs a new trip
    ranked_terms: list[Node]  # by their best child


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
    families = list(dict.fromkeys([*(parent.terms for parent in parents), ()]))
    stems: list[tuple[Node, ...]] = []
    for terms in families:
        stems += [terms, *(terms[:i] + terms[i + 1 :] for i in range(len(terms)))]
    with np.errstate(all="ignore"):
        positions = [[measured.position[term] for term in terms] for terms in families]
        outcomes = screen(positions, measured.moments, measured.layout)

    term_loads = np.array([scorer.load(term) for term in measured.terms])
    stem_loads = np.array(
        [term_loads[[measured.position[t] for t in stem]].sum(axis=0) for stem in stems]
    )
    stem_loads[:, :2] += 2, 1  # the sum and its intercept
    sizes, constants, surcharges = (stem_loads[:, i, None] + term_loads[:, i] for i in range(3))
    allowed = usable & (constants <= scorer.max_constants)
    for row, stem in enumerate(stems):
        allowed[row, [measured.position[term] for term in stem]] = False
    for column in problem.required:
        in_stem = np.array([any(column in inputs(term) for term in stem) for stem in stems])
        allowed &= in_stem[:, None] | [column in inputs(term) for term in measured.terms]
    prices = np.where(allowed, scorer.penalty * sizes + surcharges, np.inf)
    lengths, rows = np.array([len(stem) for stem in stems]), problem.schema.rows

    children: dict[str, Additive] = {}
    for rss in outcomes:
        bics = problem.likelihood.bic(rss, rows, constants)
        scores = np.nan_to_num(bics + prices, nan=np.inf, posinf=np.inf)
        for niche in niches:
            inside = np.flatnonzero(lengths < niche.terms)
            small = sizes[inside] <= niche.size * problem.config.max_size + 1
            within = np.where(small, scores[inside], np.inf)
            best, stem_of = within.min(axis=0).tolist(), inside[within.argmin(axis=0)].tolist()
            wanted = len(children) + math.ceil(niche.share * count / 2)
            for term in np.argsort(best, kind="stable").tolist():
                if len(children) >= wanted or best[term] == np.inf:
                    break
                child = Additive.of_terms((*stems[stem_of[term]], measured.terms[term]))
                if child.shape not in children and is_news(child.shape, best[term]):
                    children[child.shape] = child

    additions = [
        measured.terms[i] for i in np.argsort(scores[0], kind="stable")[:12] if allowed[0, i]
    ]
    crowded = [
        Additive.of_terms((*stems[0], *additions[i::4])) for i in range(4) if additions[i + 4 :]
    ]
    promise = scores.min(axis=0)
    ranked = [measured.terms[i] for i in np.argsort(promise, kind="stable") if promise[i] < np.inf]
    return Children(list(children.values()), crowded, ranked)
