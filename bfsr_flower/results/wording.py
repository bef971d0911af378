"""How results name what a family's formula and prediction are."""

import re
from typing import NamedTuple

from ..families.family import Family
from ..families.numeric import NumericFamily
from ..families.survival import Survival

_TIME_UNITS = {  # by their spellings in a column's name or unit
    "hours": "h|hrs?|hours?",
    "days": "d|days?",
    "weeks": "wks?|weeks?",
    "months": "mos?|months?",
    "years": "y|yrs?|years?",
}


class Words(NamedTuple):
    """Templates that `ModelRecord.worded` fills in. The defaults are those of a numeric outcome."""

    contrast: str  # what a shift in the predictor is called, once the link is undone
    formula: str = "{target}{per_exposure}"  # what the formula gives
    prediction: str = "{target}"  # what `predict` gives, within a sentence
    label: str = "Predicted {target}"  # the same, as a heading
    remark: str = ""  # how a reader gets from the formula to the prediction
    subject: str = "{target}{per_exposure}"  # completes "A formula for"
    higher: str = ""  # what a higher value of the formula means, unless that is the prediction


_OF_CLASSES = {
    "bernoulli": Words(
        "odds ratio",
        formula="log odds({target} = {positive})",
        prediction="the probability that {target} is {positive}",
        label="Probability that {target} is {positive}",
        remark="The probability is 1/(1 + exp(-log odds)).",
        subject="the probability that {target} is {positive}",
        higher="a higher probability",
    ),
    "ordinal": Words(
        "odds ratio",
        formula="log odds(higher {target})",
        prediction="the expected level of {target}",
        label="Expected level of {target}",
        remark="The levels are {levels}. The chance of one above the j-th is "
        "1/(1 + exp(cut j - formula)), and the cuts are {constants}.",
        subject="the grade of {target}",
        higher="a higher grade",
    ),
}


def time_unit(column: str, stated: str | None) -> str:
    """Such as `days`, from a column's stated unit or else from its name. Empty if neither tells."""
    words = [stated] if stated else re.findall(r"[a-z]{2,}", column.lower())
    units = [
        unit
        for unit, spelling in _TIME_UNITS.items()
        if any(re.fullmatch(spelling, word) for word in words)
    ]
    is_a_limit = not stated and re.search(r"[0-9]", column)  # as in survival_5_years
    return units[0] if len(units) == 1 and not is_a_limit else ""


def one_unit_of(exposure: str) -> str:
    """Completes "falls per": `person_year` for the column `person_years`."""
    is_plural = re.search(rf"(?i)(?<![a-z])({'|'.join(_TIME_UNITS)})\Z", exposure)
    return exposure[:-1] if is_plural else f"unit of {exposure}"


def words_of(family: Family, unit: str = "") -> Words:
    """`unit` is the `time_unit` of a follow-up."""
    if isinstance(family, NumericFamily):
        ratio = "rate ratio" if family.is_count else "ratio"
        return Words(ratio if family.link.multiplies else "difference")
    if not isinstance(family, Survival):
        return _OF_CLASSES[family.name]
    by = f"by {{target}} {family.horizon:.12g}"
    if family.start:
        by = f"between {{target}} {family.start:.12g} and {family.horizon:.12g}"
    elif unit:
        by = f"within {family.horizon:.12g} {unit.removesuffix('s' * (family.horizon == 1))}"
    hazard = "subdistribution hazard" if family.competes else "hazard"
    remark = (
        f"The risk of the event {by} is 1 - exp(-exp(formula + b)), where b = {{constants}} is the "
        f"logarithm of the baseline {hazard} summed up to that time."
    )
    if family.competes:
        remark += (
            " That risk is the cumulative incidence, with {event} = {competing} as competing. The "
            "ratios are Fine and Gray's, and not cause-specific: they say how an input bears on "
            "that risk, which it can also do through the competing event."
        )
    return Words(
        f"{hazard} ratio",
        formula=f"log {hazard} ratio({{event}})",
        prediction=f"the risk of {{the_event}} {by}",
        label=f"Risk of {{the_event}} {by}",
        remark=remark,
        subject=f"the risk of {{the_event}} {by}",
        higher="a higher risk",
    )


def parameter_titles(family: Family) -> dict[str, str]:
    """For those of its `reported_names` that do not tell a reader enough."""
    if not isinstance(family, Survival):
        return {"sigma": "sigma (noise)"}
    spans = zip(family.reported_names, (0, *family.ends), family.ends, strict=False)
    return {name: f"baseline log hazard, {start:g} to {end:g}" for name, start, end in spans}
