"""Whether a row is unlike the training rows, though each of its inputs is in range.

Each numeric input is compared with its regression on the others, and each term of several inputs
with its mean. The limit is 3 sqrt(k) standard deviations for a column of kurtosis k. By Markov's
inequality, at most 1/(81 k) of any such column lies beyond, so skew and rare levels widen it.
"""

from typing import NamedTuple

import numpy as np
import scipy

from ..formulas.evaluation import Array, evaluate
from ..formulas.tree import Node, branch, inputs, number
from ..tables.cells import Mask
from .records import ModelRecord

_REACH = 3.0
_LEAST_KURTOSIS = 3.0  # what is left of a regression tends to be normal, even for flat inputs
_BLUR = 0.01  # a share of each input's variance, so that a near copy of another may differ a little
_TAIL = 1e-3  # at which the limit widens from the normal's to Student's, for few rows
LEAST_BLAME = 1 / 3  # of the largest part of a distance, for another part to be named with it


class Part(NamedTuple):
    """What one input or term adds to a distance."""

    distance: Node
    columns: list[str]  # of the table


Check = list[Part]  # a row is unusual if their sum lies outside -1 to 1


@np.errstate(all="ignore")
def to_blame(check: Check, x: Array) -> Mask:
    """As (parts, rows). One wild input fails the others' checks too, which is not their fault."""
    parts = np.array([evaluate(part.distance, x) for part in check])
    total = parts.sum(axis=0)
    outward = parts * np.sign(total)
    return (np.abs(total) > 1) & (outward >= LEAST_BLAME * outward.max(axis=0))


@np.errstate(all="ignore")
def checks(record: ModelRecord) -> list[Check]:
    """Those that need only the inputs in use. A model of format 1 has none."""
    if not (profile := record.profile):
        return []
    used, covariances = record.used, np.array(profile.covariances)
    trees = list(map(record.tree, profile.columns))
    sds = np.sqrt(covariances.diagonal())
    kurtoses = np.array(profile.fourths) / sds**4
    usable = [
        i
        for i, tree in enumerate(trees)
        if inputs(tree) <= used and sds[i] > 1e-14 * abs(profile.means[i]) and kurtoses[i] < np.inf
    ]
    plain = [i for i in usable if trees[i].op == "input"]
    groups = [plain] * (len(plain) > 1) + [[i] for i in usable if i not in plain]
    rows, found = sum(batch.count for batch in record.batches), []
    for group in groups:
        if (spare := rows - len(group)) < 1:
            continue
        correlations = covariances[np.ix_(group, group)] / np.outer(sds[group], sds[group])
        precision = np.linalg.pinv(correlations + _BLUR * np.eye(len(group)))
        widening = rows / spare * scipy.special.stdtrit(spare, _TAIL) / scipy.special.ndtri(_TAIL)
        centred = [branch("add", trees[i], number(-profile.means[i])) for i in group]
        columns = [
            [record.encoding.inputs[own].column for own in sorted(inputs(x))] for x in centred
        ]
        for place, i in enumerate(group):
            limit = _REACH * widening * np.sqrt(max(kurtoses[i], _LEAST_KURTOSIS))
            weights = precision[place] / np.sqrt(precision[place, place]) / sds[group] / limit
            parts = zip(weights, centred, columns, strict=True)
            found.append([Part(branch("mul", number(w), x), names) for w, x, names in parts])
    return found
