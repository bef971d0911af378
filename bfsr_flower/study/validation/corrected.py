"""The training rows' figures, less what the formula gained from having seen those rows."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit, ndtri

from ...fitting.problem import Problem
from ...formulas.tree import inputs
from ...results.evidence.records import (
    FiguresRecord,
    SchemeRecord,
    SubgroupRecord,
    ValidationRecord,
)
from ..posterior.inference import Inference

_RANKINGS = ("auc", "auc_pooled", "concordance")
_MOST_USED = 0.9  # of the rows, that constants can count for


class Optimism(NamedTuple):
    constants: float  # that the terms are worth, with their choice
    levels: float  # the intercept, or one for each site
    rows: float  # counted in patients
    signal: float | None = None  # of which those constants give a part by chance, if it is known


def with_correction(
    validation: ValidationRecord,
    problem: Problem,
    chosen: Inference,
    is_searched: bool,
    rows: float,
) -> ValidationRecord:
    """Unless its figures are honest already, or nothing is known of what the search gained.

    `rows` are this run's patients. In an update they have had only their share of the say.
    """
    kinds = validation.in_sample, validation.leave_site_out
    if any(kind and kind.overall and not kind.optimistic for kind in kinds):
        return validation
    tree, levels = chosen.candidate.tree, max(problem.effects, 1)
    share = min(rows / problem.schema.rows, 1)
    if allowance := chosen.allowance:
        optimism = Optimism(allowance.constants, levels, rows, allowance.signal)
    elif is_searched and inputs(tree):
        return validation
    else:
        optimism = Optimism(share * max(tree.free - 1, 0), share * levels, rows)
    note = (
        "The training rows' figures, less what the formula gained from having seen those rows. "
        f"{'The search and the fit count' if is_searched else 'The fit counts'} as "
        f"{optimism.constants + optimism.levels:.1f} constants."
    )
    found = corrected(validation.in_sample, optimism, note)
    return validation.model_copy(update={"corrected": found})


def corrected(in_sample: SchemeRecord, optimism: Optimism, note: str) -> SchemeRecord | None:
    """A loss grows as by Akaike's final prediction error, and a ranking as by van Houwelingen's."""
    if not (overall := in_sample.overall):
        return None
    used = min((optimism.constants + optimism.levels) / optimism.rows, _MOST_USED)
    growth, real = (1 + used) / (1 - used), _real_share(overall, optimism)

    changes: dict[str, Callable[[float], Any]] = {
        # The outcome's own variance is a little too small in the training rows as well.
        "r2": lambda value: 1 - (1 - value) * growth * (1 - 1 / optimism.rows),
        "rmse": lambda value: value * math.sqrt(growth),
        "brier": lambda value: min(value * growth, 1.0),
        "log_loss": lambda value: value + used,
        **dict.fromkeys(_RANKINGS, lambda value: shrunk_ranking(value, real, optimism.rows)),
    }

    def changed(figures: FiguresRecord) -> FiguresRecord:
        values, intervals = {}, {}
        for name, change in changes.items():
            if (value := getattr(figures, name)) is None:
                continue
            values[name] = change(value)
            if ends := figures.intervals.get(name):
                # A ranking's interval keeps its width, since the correction is no surer than it.
                shift = values[name] - value
                moved = (max(end + shift, 0) if name in _RANKINGS else change(end) for end in ends)
                intervals[name] = sorted(moved)
        counts = figures.model_dump(include={"rows", "rows_undefined", "events"})
        return FiguresRecord(**counts, **values, intervals=intervals)

    def in_subgroup(own: SubgroupRecord) -> SubgroupRecord:
        figures = dict(changed(own))
        figures["intervals"] |= {n: ends for n, ends in own.intervals.items() if n == "observed"}
        return SubgroupRecord(**figures, predicted=own.predicted, observed=own.observed)

    return SchemeRecord(
        label="corrected",
        optimistic=False,
        note=note,
        overall=changed(overall),
        sites={site: changed(figures) for site, figures in in_sample.sites.items()},
        withheld=in_sample.withheld,
        together=in_sample.together,
        subgroups={name: in_subgroup(own) for name, own in in_sample.subgroups.items()},
        subgroups_withheld=in_sample.subgroups_withheld,
    )


def shrunk_ranking(value: float, real: float, rows: float) -> float:
    """An AUC or a concordance, with only the `real` share of its log odds."""
    if value <= 0.5 or real == 1:
        return value
    return float(expit(real * logit(min(value, 1 - 0.5 / rows))))


def _real_share(figures: FiguresRecord, optimism: Optimism) -> float:
    """Of a ranking's log odds. Where no signal is known, the square of its z-score stands in."""
    signal = optimism.signal
    name = next((name for name in _RANKINGS if name in figures.intervals), None)
    if signal is None and name:
        ends = getattr(figures, name), figures.intervals[name][0]
        centre, low = logit(np.clip(ends, 1e-9, 1 - 0.5 / optimism.rows))
        signal = (ndtri(0.975) * centre / max(centre - low, 1e-9)) ** 2
    return max(1 - optimism.constants / signal, 0.0) if signal and signal > 0 else 1.0
