"""How well a predictor, and the baseline beside it, does on some of a site's rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...families.family import Family
from ...families.observations import Observations
from ...formulas.evaluation import Array, Evaluator, evaluate
from ...formulas.parsing import parse
from ...formulas.tree import inputs, with_constants
from ...protocol.questions import Predictor
from ...sampling.blocks import Point
from ...statistics.judging import bins, performance
from ...statistics.judging.performance import Calibration, Performance
from ...statistics.moments import Indices
from ...tables.encoding import Encoding
from ..disclosure import singles_out
from ..policy import Policy, allows
from ..subgroups import Cuts, Grouping, allowed_members
from .estimates import best_fit

LARGEST = 1e70  # of a prediction that counts as defined
_MOST_CELLS = 2 * 10**7  # rows times draws; a long table has a narrow posterior, and needs few
_FEWEST_DRAWS = 25
_BLOCK_CELLS = 2**18
_SUBGROUP_BINS = 20, 10, 8, 6, 5, 4, 3, 2, 1  # tried in turn, until they single out no rows
_SHIFT = with_constants(parse("c0 + x", lambda _: 0), [0.0])
_LINE = with_constants(parse("c0 + c1*x", lambda _: 0), [0.0, 1.0])


class Predicted(NamedTuple):
    values: Array  # of the predictor
    predictions: Array
    deviances: Array

    @classmethod
    def by(
        cls, point: Point, family: Family, rows: Observations, encoding: Encoding | None
    ) -> "Predicted":
        """A gap is filled as in a prediction, and so without the row's outcome."""
        filler = encoding and encoding.filler(inputs(point.formula))
        x = filler.filled(rows.x) if filler else rows.x
        values = rows.shifted(evaluate(point.formula, x), point.effects)
        predictions = family.expected(values, point.ancillary, rows.offset)
        return cls(values, predictions, family.deviances(values, point.ancillary, rows))

    def take(self, rows: Indices | NDArray[np.bool_]) -> "Predicted":
        return Predicted(*(array[rows] for array in self))

    @property
    def defined(self) -> NDArray[np.bool_]:
        return (np.abs(self[:2]) < LARGEST).all(axis=0) & np.isfinite(self.deviances)


class Partition:
    """The one way in which a set of rows is cut up.

    Two ways could differ by one row, and so give its outcome away.
    """

    def __init__(
        self,
        predictions: Array | None,
        family: Family,
        rows: Observations,
        policy: Policy | None,
        most: int | None = None,
    ) -> None:
        """With `most`, there are at most so many bins."""
        rows, self._is_risk = replace(rows, x=rows.x[:0]), family.predicts_risk
        self._rows, self._family, self._policy = rows, family, policy
        self.order, allowed = predictions, self.allowed
        self.groups = (
            []
            if predictions is None
            else bins.calibration_groups(predictions, allowed, most or bins.GROUPS)
        )
        self.observed, self.bins = np.array(family.observed(rows), float), self.groups
        for group in self.groups:
            self.observed[group] = family.observed(rows.take(group))
        if predictions is not None and self._is_risk and not most:
            cut = (bins.at_thresholds(group, predictions, allowed) for group in self.groups)
            self.bins = [own for group in cut for own in group]
        self.bins = self.bins or [np.arange(len(rows))]
        self._tells_classes = bool(self.groups) or allowed(self.bins[0])

    def allowed(self, chosen: Indices) -> bool:
        policy = self._policy
        if policy is None or not allows(policy, own := self._rows.take(chosen)):
            return policy is None
        # An event after the horizon does not count towards a risk.
        return not self._is_risk or allows(
            policy, replace(own, strata=np.sign(self._family.observed(own)))
        )

    def within(self, chosen: Indices, most: int) -> "Partition":
        """Of these rows alone."""
        assert self.order is not None
        rows = self._rows.take(chosen)
        return Partition(self.order[chosen], self._family, rows, self._policy, most)

    def binned(self, predictions: Array) -> Array:
        table = bins.binned(predictions, self.observed, self.bins, self._is_risk)
        table[:, bins.COVARIANCE] *= self._tells_classes
        return table


@np.errstate(all="ignore")
def judge(
    predictor: Predictor,
    family: Family,
    rows: Observations,
    policy: Policy | None,
    earlier: Point | None = None,
    groupings: Sequence[Grouping] = (),
    encoding: Encoding | None = None,
) -> Performance | str:
    """Text says why there are no figures. Rows that were judged `earlier` keep those bins."""
    rows = replace(rows, weights=None)
    own = Predicted.by(predictor.point, family, rows, encoding)
    fewest, defined = policy.for_patients(rows.patients).min_term_rows if policy else 1, own.defined
    order: Array | None = own.predictions[defined]
    if earlier:
        before = Predicted.by(earlier, family, rows, encoding)
        order = before.predictions[defined] if (before.defined == defined).all() else None
    if undefined := int((~defined).sum()):
        own, rows = own.take(defined), rows.take(defined)
    if not (len(rows) and allows(policy, rows)) or 0 < undefined < fewest:
        # The figures without so few rows, taken from those with them, would be theirs.
        return "the formula is undefined on some of its rows"
    if policy and singles_out(own.values[None], fewest)[0]:
        return "a few predictions lie far from all others, which singles rows out"
    partition = Partition(order, family, rows, policy)
    covered = _covered(predictor, family, rows, encoding)
    groups = [
        [len(i), own.predictions[i].mean(), partition.observed[i].mean(), *covered[:, i].sum(1)]
        for i in ([] if earlier else partition.groups)
    ]
    found, measures = _performance(predictor.point, own, covered, partition, family, rows)
    labels = [column._replace(labels=column.labels[defined]) for column in groupings]
    parts, wants_bins = {}, family.classes == 2
    for name, (i, cut) in _subgroups(labels, partition, own.values, fewest, wants_bins).items():
        chosen = own.take(i), covered[:, i], cut
        parts[name] = _performance(predictor.point, *chosen, family, rows.take(i))[0]
    names = tuple(name for column in groupings for name in column.names)
    found = replace(
        found,
        rows_undefined=undefined,
        groups=np.reshape(groups, (-1, 3 + len(covered))),
        subgroup_names=names,
        subgroups=tuple(map(parts.get, names)),
    )
    if not (point := predictor.baseline):
        return found
    plain = Predicted.by(point, family, rows, encoding)
    columns = np.array([plain.values, plain.values - own.values])
    if not plain.defined.all() or (policy and singles_out(columns, fewest).any()):
        return found
    baseline, others = _performance(point, plain, covered[:0], partition, family, rows)
    differing = [performance.ERROR, performance.DEVIANCE, performance.RANK]
    measures[differing] -= others[differing]
    measures[[performance.IN_50, performance.IN_95]] = 0
    paired = performance.scatter(measures, rows.patients, family.figures)
    return replace(found, baseline=baseline, paired=paired)


def _subgroups(
    groupings: Sequence[Grouping], whole: Partition, values: Array, fewest: int, wants_bins: bool
) -> dict[str, tuple[Indices, Partition]]:
    """The rows and the bins of those that may have figures.

    Only yes/no `wants_bins`, for its figures across sites. It gets as many as it may have.
    """

    def allowed(chosen: Indices) -> bool:
        is_lopsided = fewest > 1 and singles_out(values[None, chosen], fewest)[0]
        return whole.allowed(chosen) and not is_lopsided

    found: dict[str, tuple[Indices, Partition]] = {}
    cuts = Cuts(whole.bins, len(values), fewest)
    for names, labels in groupings if whole.order is not None else ():
        members = allowed_members(labels, allowed)
        for most in _SUBGROUP_BINS if wants_bins else (1,):
            parts = {names[label]: (i, whole.within(i, most)) for label, i in members.items()}
            if cuts.admit([i[own] for i, part in parts.values() for own in part.bins]):
                found |= parts
                break
    return found


def _performance(
    point: Point,
    own: Predicted,
    covered: Array,
    partition: Partition,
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
    is_whole = ~np.isnan(rows.x[sorted(inputs(point.formula))]).any(axis=0)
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
        has_stray=bool(is_whole.any())
        and family.has_stray(own.predictions[is_whole], rows.take(is_whole)),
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


def _covered(
    predictor: Predictor, family: Family, rows: Observations, encoding: Encoding | None
) -> Array:
    if not len(draws := predictor.draws):
        return np.empty((0, len(rows)))
    draws = draws[:: -(-len(draws) // max(_MOST_CELLS // len(rows), _FEWEST_DRAWS))]
    blocks, step, counts = predictor.point.blocks, max(_BLOCK_CELLS // len(draws), 1), []
    filler = encoding and encoding.filler(inputs(predictor.point.formula))
    for start in range(0, len(rows), step):
        own = rows.take(slice(start, start + step))
        x = filler.scattered(own.x, len(draws)) if filler and np.isnan(own.x).any() else own.x
        values: Array = Evaluator(predictor.point.formula, x).values(draws[:, blocks.constants])
        values = own.shifted(values, draws[:, blocks.effects])
        counts.append(family.covered(values, draws[:, blocks.parameters], own))
    return np.hstack(counts)
