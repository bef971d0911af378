"""How well a predictor, and the baseline beside it, does on some of a site's rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...families.family import Family
from ...families.observations import Observations
from ...formulas.evaluation import Array, Evaluator, evaluate
from ...formulas.parsing import parse
from ...formulas.tree import with_constants
from ...protocol.questions import Predictor
from ...sampling.blocks import Point
from ...statistics.judging import bins, performance
from ...statistics.judging.performance import Calibration, Performance
from ...statistics.moments import Indices
from ..disclosure import singles_out
from ..policy import Policy, allows
from .estimates import best_fit

LARGEST = 1e70  # of a prediction that counts as defined
_MOST_CELLS = 2 * 10**7  # rows times draws; a long table has a narrow posterior, and needs few
_FEWEST_DRAWS = 25
_BLOCK_CELLS = 2**18
_SHIFT = with_constants(parse("c0 + x", lambda _: 0), [0.0])
_LINE = with_constants(parse("c0 + c1*x", lambda _: 0), [0.0, 1.0])


class _Predicted(NamedTuple):
    values: Array  # of the predictor
    predictions: Array
    deviances: Array

    @classmethod
    def by(cls, point: Point, family: Family, rows: Observations) -> "_Predicted":
        values = rows.shifted(evaluate(point.formula, rows.x), point.effects)
        predictions = family.expected(values, point.ancillary, rows.offset)
        return cls(values, predictions, family.deviances(values, point.ancillary, rows))

    @property
    def defined(self) -> NDArray[np.bool_]:
        return (np.abs(self[:2]) < LARGEST).all(axis=0) & np.isfinite(self.deviances)


class _Partition:
    """The one way in which a set of rows is cut up.

    Two ways could differ by one row, and so give its outcome away.
    """

    def __init__(
        self, predictions: Array | None, family: Family, rows: Observations, policy: Policy | None
    ) -> None:
        rows, self._is_risk = replace(rows, x=rows.x[:0]), family.predicts_risk

        def allowed(chosen: Indices) -> bool:
            if policy is None or not allows(policy, own := rows.take(chosen)):
                return policy is None
            # An event after the horizon does not count towards a risk.
            return not self._is_risk or allows(
                policy, replace(own, strata=np.sign(family.observed(own)))
            )

        self.groups = [] if predictions is None else bins.calibration_groups(predictions, allowed)
        self.observed, self._bins = np.array(family.observed(rows), float), self.groups
        for group in self.groups:
            self.observed[group] = family.observed(rows.take(group))
        if predictions is not None and self._is_risk:
            cut = (bins.at_thresholds(group, predictions, allowed) for group in self.groups)
            self._bins = [own for group in cut for own in group]
        self._bins = self._bins or [np.arange(len(rows))]
        self._tells_classes = bool(self.groups) or allowed(self._bins[0])

    def binned(self, predictions: Array) -> Array:
        table = bins.binned(predictions, self.observed, self._bins, self._is_risk)
        table[:, bins.COVARIANCE] *= self._tells_classes
        return table


@np.errstate(all="ignore")
def judge(
    predictor: Predictor,
    family: Family,
    rows: Observations,
    policy: Policy | None,
    earlier: Point | None = None,
) -> Performance | str:
    """Text says why there are no figures. Rows that were judged `earlier` keep those bins."""
    rows = replace(rows, weights=None)
    own = _Predicted.by(predictor.point, family, rows)
    fewest, defined = policy.for_patients(rows.patients).min_term_rows if policy else 1, own.defined
    order: Array | None = own.predictions[defined]
    if earlier:
        before = _Predicted.by(earlier, family, rows)
        order = before.predictions[defined] if (before.defined == defined).all() else None
    if undefined := int((~defined).sum()):
        own, rows = _Predicted(*(array[defined] for array in own)), rows.take(defined)
    if not (len(rows) and allows(policy, rows)) or 0 < undefined < fewest:
        # The figures without so few rows, taken from those with them, would be theirs.
        return "the formula is undefined on some of its rows"
    if policy and singles_out(own.values[None], fewest)[0]:
        return "a few predictions lie far from all others, which singles rows out"
    partition, covered = _Partition(order, family, rows, policy), _covered(predictor, family, rows)
    groups = [
        [len(i), own.predictions[i].mean(), partition.observed[i].mean(), *covered[:, i].sum(1)]
        for i in ([] if earlier else partition.groups)
    ]
    found, measures = _performance(predictor.point, own, covered, partition, family, rows)
    found = replace(
        found, rows_undefined=undefined, groups=np.reshape(groups, (-1, 3 + len(covered)))
    )
    if not (point := predictor.baseline):
        return found
    plain = _Predicted.by(point, family, rows)
    columns = np.array([plain.values, plain.values - own.values])
    if not plain.defined.all() or (policy and singles_out(columns, fewest).any()):
        return found
    baseline, others = _performance(point, plain, covered[:0], partition, family, rows)
    differing = [performance.ERROR, performance.DEVIANCE, performance.RANK]
    measures[differing] -= others[differing]
    measures[[performance.IN_50, performance.IN_95]] = 0
    paired = performance.scatter(measures, rows.patients, family.figures)
    return replace(found, baseline=baseline, paired=paired)


def _performance(
    point: Point,
    own: _Predicted,
    covered: Array,
    partition: _Partition,
    family: Family,
    rows: Observations,
) -> tuple[Performance, Array]:
    """Without groups; and each row's measures."""
    y, ranked = family.observed(rows), family.concordance(own.values, rows)
    errors, scores = family.squared_errors(own.predictions, rows), replace(rows, x=own.values[None])
    inside = covered if len(covered) else np.zeros((2, len(y)))
    measures = np.array(
        [np.ones(len(y)), errors, y, (y - y.mean()) ** 2, own.deviances, *inside, ranked.influences]
    )
    lines = (Point(line, ancillary=point.ancillary) for line in (_SHIFT, _LINE))
    found = Performance(
        rows=len(y),
        rows_undefined=0,
        patients=rows.count,
        events=family.events_among(rows),
        outcome_mean=float(y.mean()),
        outcome_variance=float(y.var()) if np.ptp(y) else 0.0,
        squared_error=float(errors.mean()),
        deviance=float(own.deviances.mean()),
        concordance=ranked.value,
        pairs=ranked.pairs,
        link=family.link_name,
        calibration=np.vstack([_calibration(line, family, scores) for line in lines]),
        covered=tuple(map(int, covered.sum(axis=1))),
        groups=np.empty((0, 3 + len(covered))),
        bins=partition.binned(own.predictions),
        scatter=performance.scatter(measures, rows.patients, family.figures),
        has_stray=family.has_stray(own.predictions, rows),
    )
    return found, measures


def _calibration(line: Point, family: Family, scores: Observations) -> list[Calibration]:
    """The constants of a regression of the outcome on the predictor, from the last to the first.

    An error is the larger of the model's, and of the sandwich over patients.
    """
    fit = best_fit(line, range(line.formula.free), family, replace(scores, patients=None))
    if not ((fit.errors > 0) & (fit.unit_errors > 1e-150)).all():
        return [Calibration()] * line.formula.free
    sandwich = np.linalg.norm(performance.by_patient(fit.influences, scores.patients), axis=1)
    errors = np.minimum(np.maximum(fit.errors, sandwich), LARGEST**2)
    return [*map(Calibration, fit.values, fit.unit_errors**-2, errors)][::-1]


def _covered(predictor: Predictor, family: Family, rows: Observations) -> Array:
    if not len(draws := predictor.draws):
        return np.empty((0, len(rows)))
    draws = draws[:: -(-len(draws) // max(_MOST_CELLS // len(rows), _FEWEST_DRAWS))]
    blocks, step, counts = predictor.point.blocks, max(_BLOCK_CELLS // len(draws), 1), []
    for start in range(0, len(rows), step):
        own = rows.take(slice(start, start + step))
        values: Array = Evaluator(predictor.point.formula, own.x).values(draws[:, blocks.constants])
        values = own.shifted(values, draws[:, blocks.effects])
        counts.append(family.covered(values, draws[:, blocks.parameters], own))
    return np.hstack(counts)
