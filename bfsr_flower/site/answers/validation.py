"""A site's verdict on the finished model, within its policy."""

from dataclasses import replace

import numpy as np

from ...families.family import Family
from ...families.observations import Observations
from ...formulas.evaluation import evaluate, jacobian
from ...formulas.linear import with_free_weights
from ...formulas.tree import constants, parameters, with_constants
from ...protocol.answers import IN_SUMS_ONLY, Estimates, Validation
from ...protocol.questions import Predictor, Validate
from ...sampling.blocks import Point
from ...statistics.follow_up import RISK_GROUPS, OverTime
from ...statistics.judging.performance import Performance
from ..disclosure import objection
from ..policy import Policy, allows
from ..rows import Rows
from ..subgroups import groupings
from .estimates import own_estimates
from .performance import LARGEST, judge


def validate(
    question: Validate,
    family: Family,
    fitted: Observations,
    rows: Rows,
    policy: Policy | None,
    site: str,
) -> Validation:
    on_rows = policy and policy.for_patients(fitted.patients)
    width = dict(question.widths).get(site)

    held_out = family.coarsened(rows.held_out, policy.fewest_times(fitted) if policy else 1)

    def judged(
        predictor: Predictor, own: Observations, earlier: Point | None = None
    ) -> Performance | str:
        if not len(own):
            return "it held out no rows"
        if reason := objection(on_rows, predictor.point.formula, fitted):
            return f"its policy refuses the formula: {reason}"
        if width is not None:
            predictor = replace(predictor, draws=predictor.draws.copy())
            predictor.draws[:, predictor.point.blocks.parameters.start] = width
        if predictor.baseline and objection(on_rows, predictor.baseline.formula, fitted):
            predictor = replace(predictor, baseline=None)
        columns = groupings(rows.encoding.subgroups, rows.grouped_in(own is held_out))
        own = rows.with_gaps(own, own is held_out)
        return judge(
            predictor,
            family.at_site(None) if earlier else family,
            own,
            policy,
            earlier,
            columns,
            rows.encoding,
        )

    refit = question.left_out
    in_sample = judged(question.model, fitted)
    return Validation(
        in_sample=in_sample,
        held_out=judged(question.model, held_out),
        left_out=refit if isinstance(refit, str) else judged(refit, fitted, question.model.point),
        estimates=_estimates(question, family, fitted, on_rows) if question.own else None,
        over_time=None if isinstance(in_sample, str) else _timed(question, family, fitted, policy),
    )


def kept_back(found: Validation) -> Validation:
    """All that is left is whether there are figures, or why not."""
    verdicts = found.in_sample, found.held_out, found.left_out
    in_sample, held_out, left_out = (v if isinstance(v, str) else IN_SUMS_ONLY for v in verdicts)
    return Validation(in_sample, held_out, left_out, None)


@np.errstate(all="ignore")
def _timed(
    question: Validate, family: Family, rows: Observations, policy: Policy | None
) -> OverTime | None:
    point = question.model.point
    if not (family.is_timed and np.isfinite(values := evaluate(point.formula, rows.x)).all()):
        return None
    terms = np.nan_to_num(jacobian(point.formula, rows.x), posinf=0, neginf=0)
    groups = np.searchsorted(question.cuts[: RISK_GROUPS - 1], values)
    predictor = rows.shifted(values, point.effects)
    fewest = policy.fewest_times(rows) if policy else 1
    found = family.over_time(predictor, terms, groups, point.ancillary, rows, fewest)
    for group in range(RISK_GROUPS):
        if found and not allows(policy, rows.take(groups == group)):
            found.life_tables[group] = 0
    return found


def _estimates(
    question: Validate, family: Family, rows: Observations, policy: Policy | None
) -> Estimates | None:
    """The constants' are of the formula as it is. The fixed weights' take a fit of their own."""
    point = question.model.point
    freed = with_free_weights(point.formula)
    count, total = len(parameters(point.formula)), len(parameters(freed))
    own = _allowed_estimates(point, question.bend, family, rows, policy)
    if count == total or (count and not own):
        return own
    more = _allowed_estimates(point.of(freed), question.bend, family, rows, policy)
    if not own:
        return more
    joined = {}
    for name in ("values", "errors", "one_step", "steps", "step_errors"):
        first = getattr(own, name)
        rest = getattr(more, name)[count:] if more else np.zeros(total - count, first.dtype)
        joined[name] = np.append(first, rest)
    return Estimates(**joined, sigma=(more or own).sigma)


def _allowed_estimates(
    point: Point, bend: bool, family: Family, rows: Observations, policy: Policy | None
) -> Estimates | None:
    tree = point.formula
    if not (tree.free and (np.abs(evaluate(tree, rows.x)) < LARGEST).all()):
        return None
    if objection(policy, tree, rows) or not family.telling_rows(rows):
        return None
    own = own_estimates(point, family, rows, bend)
    reached = with_constants(tree, np.where(own.errors > 0, own.values, constants(tree)))
    return None if bend and objection(policy, reached, rows) else own
