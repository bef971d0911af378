"""A site's counts for a score's card, and how well several scores rank its patients."""

from dataclasses import replace

import numpy as np

from ...families.family import Family
from ...families.observations import Observations
from ...formulas.evaluation import evaluate
from ...formulas.tree import inputs
from ...protocol.answers import Counts
from ...protocol.questions import CountTotals, Discriminate
from ...tables.encoding import Encoding
from ..disclosure import objection
from ..policy import Policy, allows
from .performance import Partition, Predicted


def count_totals(
    question: CountTotals,
    family: Family,
    rows: Observations,
    policy: Policy | None,
    encoding: Encoding,
) -> Counts:
    """Gaps are filled as in a prediction.

    Under a policy, the outcomes of each of validation's bins are spread over its totals as the
    predictions are, and the counts come in lots. So no total tells more than that bin does.
    """
    rows, counts = replace(rows, weights=None), np.zeros((2, question.count))
    own = Predicted.by(question.point, family, rows, encoding)
    if objection(policy, question.point.formula, rows) or not (
        own.defined.all() and allows(policy, rows)
    ):
        return Counts(counts)
    filler = encoding.filler(inputs(question.total))
    totals = evaluate(question.total, filler.filled(rows.x) if filler else rows.x)
    places = (totals.round() - question.lowest).clip(0, question.count - 1).astype(int)
    observed = family.observed(rows)
    if policy:
        partition = Partition(own.predictions, family, rows, policy)
        observed = np.empty(len(rows))
        for chosen in partition.bins:
            predictions = own.predictions[chosen]
            observed[chosen] = predictions * partition.observed[chosen].sum() / predictions.sum()
        order, lot = np.argsort(places, kind="stable"), policy.min_category
        lots = np.minimum(np.arange(len(rows)) // lot, len(rows) // lot - 1)
        places[order] = places[order][np.minimum(lots * lot + lot // 2, len(rows) - 1)]
    return Counts(
        np.array([np.bincount(places, own, question.count) for own in (None, observed)], float)
    )


def discriminate(
    question: Discriminate,
    family: Family,
    rows: Observations,
    policy: Policy | None,
    encoding: Encoding,
) -> Counts:
    counts = np.zeros((len(question.points), 2))
    for point, row in zip(question.points, counts, strict=True):
        own = Predicted.by(point, family, rows, encoding)
        if (
            own.defined.all()
            and allows(policy, rows)
            and not objection(policy, point.formula, rows)
        ):
            value, pairs, _ = family.concordance(own.values, rows)
            row[:] = value * pairs, pairs
    return Counts(counts)
