"""A site's verdict on the finished model, within its policy."""

import numpy as np

from ..bayes.estimates import Estimates, own_estimates
from ..bayes.performance import Performance, coverage, performance
from ..formulas.evaluation import Array, evaluate
from ..formulas.tree import constants, with_constants
from ..protocol.messages import Predictor, Scores, Validate, Validation
from .disclosure import objection, singles_out
from .policy import Policy, allows
from .rows import Rows

_FEWEST_IN_GROUP = 10  # even without a policy, since the groups' means go into the result files


def validate(
    question: Validate, undecided: Scores, rows: Rows, policy: Policy | None, site: str
) -> Validation:
    def judged(predictor: Predictor, table: Array) -> Performance | str:
        if not table.size:
            return "it held out no rows"
        if reason := objection(policy, predictor.formula, rows):
            return f"its policy refuses the formula: {reason}"
        return _judge(question, predictor, table, policy)

    return Validation(
        in_sample=judged(question.model, rows.values),
        held_out=judged(question.model, rows.held_out),
        refits=tuple(judged(r, rows.values) for r in question.refits if r.left_out == site),
        undecided=undecided,
        estimates=_estimates(question, rows, policy),
    )


def _judge(
    question: Validate, predictor: Predictor, table: Array, policy: Policy | None
) -> Performance | str:
    values = evaluate(predictor.formula, table[:-1])
    defined = np.abs(values) < 1e70
    if undefined := int((~defined).sum()):
        values, table = values[defined], table[:, defined]
    x, y, likelihood = table[:-1], table[-1], question.likelihood
    if not (len(y) and allows(policy, y)) or (policy and 0 < undefined < policy.min_term_rows):
        # The figures without so few rows, taken from those with them, would be theirs.
        return "the formula is undefined on some of its rows"
    if policy and singles_out(values[None], policy.min_term_rows)[0]:
        return "a few predictions lie far from all others, which singles rows out"
    has_intervals = likelihood.least_squares and len(predictor.draws)
    covered = coverage(predictor.formula, predictor.draws, x, y) if has_intervals else ()
    fewest = (policy.min_rows, policy.min_category) if policy else (0, 0)
    fewest = max(fewest[0], _FEWEST_IN_GROUP), fewest[1]
    # Two groupings of the same rows could differ by one row, and so give its outcome away.
    return performance(
        values, y, likelihood, covered, undefined, None if predictor.left_out else fewest
    )


def _estimates(question: Validate, rows: Rows, policy: Policy | None) -> Estimates | None:
    tree = question.formula
    if not (tree.free and (np.abs(evaluate(tree, rows.x)) < 1e70).all()):
        return None
    if objection(policy, tree, rows) or (rows.encoding.classes and not np.ptp(rows.y)):
        return None
    own = own_estimates(tree, question.likelihood, rows.x, rows.y, question.bend)
    reached = with_constants(tree, np.where(own.errors > 0, own.values, constants(tree)))
    return None if question.bend and objection(policy, reached, rows) else own
