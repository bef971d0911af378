"""The patients that a study has, beside those that Riley's criteria ask for."""

import math
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from ...families.numeric import NumericFamily
from ...formulas.linear import linear_parts
from ...formulas.tree import parameters
from ...statistics.judging import sample_size as riley
from ...tables.encoding import MISSING_LEVEL
from ..records import ModelRecord
from . import verdict
from .records import FiguresRecord

_TELLING = 0.01, 0.85  # an R² found outside these says nothing, or is beyond the criteria's reach


class _Criteria(NamedTuple):
    """Of one kind of outcome."""

    needed: Callable[[int, float], dict[str, int]]  # by the parameters and R²
    highest: float  # the R² of a perfect model
    found: float | None  # the R² that the model is expected to have


def sample_size(record: ModelRecord) -> dict[str, Any]:
    """`needed` is None for grades and counts, which have no such criteria, and without inputs."""
    count, criteria = candidate_parameters(record), _criteria(record)
    found: dict[str, Any] = dict.fromkeys(
        ("needed", "r2", "criteria", "r2_found", "needed_as_found")
    )
    if count and criteria:
        each = criteria.needed(count, r2 := riley.PLANNING_SHARE * criteria.highest)
        found |= {"needed": max(each.values()), "r2": r2, "criteria": each}
        if criteria.found is not None and criteria.found > _TELLING[0]:
            r2 = min(criteria.found, _TELLING[1] * criteria.highest)
            found |= {"r2_found": r2, "needed_as_found": max(criteria.needed(count, r2).values())}
    available = round(sum(batch.count for batch in record.batches))
    return {"available": available, "parameters": count, **found}


def candidate_parameters(record: ModelRecord) -> int:
    """One for each input that varies, but for a category's reference. Or a given formula's own."""
    if record.given:
        tree = record.family.link.predictor(record.template)
        return len(parameters(tree)) - (linear_parts(tree).intercept is not None)
    pairs = zip(record.encoding.inputs, record.inputs, strict=True)
    varying = [x for x, scale in pairs if scale.spread]
    levels = Counter(x.column for x in varying if x.level not in (None, MISSING_LEVEL))
    references = (v for v in record.encoding.variables if 1 < len(v.levels) == levels[v.name])
    return len(varying) - len([*references])


def _criteria(record: ModelRecord) -> _Criteria | None:
    family, mean, schemes = record.family, record.target_mean, verdict.schemes_of(record.validation)
    schemes.pop("external", None)
    honest = (own.overall for own in schemes.values() if own.overall and not own.optimistic)
    figures = next(honest, FiguresRecord(rows=0, rows_undefined=0))
    if isinstance(family, NumericFamily) and not family.is_count:
        variation = (
            record.target_spread / mean
            if family.is_positive or mean > record.target_spread
            else None
        )
        return _Criteria(partial(riley.for_numbers, variation=variation), 1.0, figures.r2)
    if family.classes == 2:
        highest = riley.highest_r2_of_yes_no(mean)
        found = figures.log_loss and 1 - (1 - highest) * math.exp(2 * min(figures.log_loss, 1))
        return _Criteria(partial(riley.for_yes_no, share=mean), highest, found)
    fitted = schemes["in_sample"].overall if "in_sample" in schemes else None
    if not (family.is_timed and fitted and fitted.events):
        return None
    events, horizon = fitted.events / fitted.rows, record.stored_family.details["horizon"]
    assert isinstance(horizon, float)
    needed = partial(riley.for_survival, rate=events / mean, follow_up=mean, horizon=horizon)
    found = figures.concordance and riley.r2_of_concordance(figures.concordance, events)
    return _Criteria(needed, riley.highest_r2_of_survival(events), found)


def sample_size_text(size: dict[str, Any]) -> str:
    """Sentences; empty if no criteria apply."""
    if size["needed"] is None:
        return ""
    count = size["parameters"]
    text = (
        f"For {count} candidate parameter{'s' * (count > 1)}, the criteria of Riley and others ask "
        f"for {size['needed']:,} patients, and the study has {size['available']:,}. That assumes a "
        f"Cox-Snell R² of {size['r2']:.2g}, which is {riley.PLANNING_SHARE:.0%} of the highest "
        "possible."
    )
    if size["needed_as_found"]:
        text += f" With an R² of {size['r2_found']:.2g}, which the model reaches, they ask for "
        text += f"{size['needed_as_found']:,}."
    return text
