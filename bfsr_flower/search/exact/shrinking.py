"""On few rows for each input, many inputs with shrunk weights may beat any choice of a few."""

import math

import numpy as np

from ...fitting.problem import SUPPORT, Candidate, Problem
from ...formulas.linear import linear_parts
from ...formulas.tree import Node, constant_names, input_, labelled
from ...protocol.dialogue import Dialogue
from ...sampling.blocks import Point
from ...statistics.ridge import Ridge, ridge
from .additive import Additive
from .scoring import AdditiveCandidate, Scorer

_FEW_ROWS = 10  # for each input
_MOST_INPUTS = 60
_WORTH_IT = 0.03  # a smaller shrinkage is left out


def shrunk(problem: Problem, scorer: Scorer, best: AdditiveCandidate) -> Dialogue[Candidate | None]:
    """The formula with the most evidence under a ridge prior, or None to keep to the search's.

    Its rivals are all the inputs together, and what is left as the weakest are taken away.
    """
    plain, rows, form = list(map(input_, problem.varying)), problem.schema.rows, scorer.form
    is_small = rows < _FEW_ROWS * len(plain) and len(plain) <= _MOST_INPUTS
    if not (is_small and scorer.is_exact) or form.is_law or problem.effects or best.formula.fixed:
        return None
    own = best.formula.terms
    measured = yield from scorer.measure([], "evaluate", [*plain, *own, *problem.terms])
    moments, layout = measured.moments, measured.layout
    usable = tuple(t for t in measured.terms if moments.defined[measured.position[t]])

    def fitted(terms: tuple[Node, ...]) -> Ridge:
        columns = np.array([*map(measured.position.__getitem__, terms), layout.outcome])
        found = ridge(moments.products(layout, columns[:, None], columns), rows)
        # To choose among the inputs costs what it takes to say which ones were chosen.
        price = 2 * math.log(math.comb(len(plain), sum(not term.args for term in terms)))
        for term in (term for term in terms if term.args):
            nodes, count, surcharge = scorer.prices.load(term)
            price += (
                scorer.prices.penalty * nodes + scorer.prices.constant * (count - 1) + surcharge
            )
        return found._replace(height=found.height + price)

    terms = form.completed(Additive.of_terms(t for t in usable if not t.args)).terms
    most = min(problem.most_constants or rows, rows / 2)
    options = {own: fitted(own)} if own else {}
    while terms:
        formula, found = Additive(terms), fitted(terms)
        wrong = form.against_the_trend(formula, found.weights)
        within = formula.size <= problem.config.max_size and formula.constants <= most
        if within and not wrong:
            options[terms] = found
        sizes = dict(zip(terms, np.abs(found.weights / found.prior_sds), strict=True))
        if not (free := sorted({*terms} - form.needed(formula))):
            break
        weakest = min(free, key=lambda term: (term not in wrong, sizes[term]))
        terms = tuple(term for term in terms if term != weakest)
    # Where the evidence leaves it open, more inputs predict better than a choice among them.
    least = min((found.height for found in options.values()), default=0.0)
    terms = max((t for t in options if options[t].height < least + SUPPORT), key=len, default=())
    if not (own and terms) or (terms == own and options[own].shrinkage < _WORTH_IT):
        return None
    found, means = options[terms], measured.means()
    if form.against_the_trend(Additive(terms), found.weights):
        return None
    intercept = moments.means[-1] - found.weights @ [means[term] for term in terms]
    tree = labelled(Additive(terms).tree(intercept, found.weights.tolist()))
    names = (constant_names(tree)[i] for i in linear_parts(tree).weights)
    bic = float(problem.bic(found.rss, tree.free))
    priors = {name: (0.0, sd) for name, sd in zip(names, found.prior_sds.tolist(), strict=True)}
    return Candidate(Point(tree), found.rss, bic, best.score - best.bic, priors=priors)
