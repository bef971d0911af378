"""Whether a row is unlike the training rows, though each of its inputs is in range.

Each numeric input is compared with its regression on the others, and each term of several inputs
with its mean. The limit is 3 sqrt(k) standard deviations for a column of kurtosis k. By Markov's
inequality, at most 1/(81 k) of any such column lies beyond, so skew and rare levels widen it.
"""

from typing import NamedTuple

import numpy as np
import scipy

from ..formulas.tree import Node, branch, inputs, join, number
from .records import ModelRecord

_REACH = 3.0
_LEAST_KURTOSIS = 3.0  # what is left of a regression tends to be normal, even for flat inputs
_BLUR = 0.01  # a share of each input's variance, so that a near copy of another may differ a little
_TAIL = 1e-3  # at which the limit widens from the normal's to Student's, for few rows


class Check(NamedTuple):
    distance: Node  # a row is unusual if this lies outside -1 to 1
    columns: list[str]  # of the table, which the note then names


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
        for place, i in enumerate(group):
            limit = _REACH * widening * np.sqrt(max(kurtoses[i], _LEAST_KURTOSIS))
            weights = precision[place] / np.sqrt(precision[place, place]) / sds[group] / limit
            addends = (branch("mul", number(w), x) for w, x in zip(weights, centred, strict=True))
            columns = [record.encoding.inputs[own].column for own in sorted(inputs(trees[i]))]
            found.append(Check(join("add", addends), columns))
    return found
