"""How results name what a family's formula and prediction are."""

from typing import NamedTuple

from ..families.family import Family
from ..families.numeric import NumericFamily
from ..families.survival import Survival


class Words(NamedTuple):
    """Templates that `ModelRecord.worded` fills in. The defaults are those of a numeric outcome."""

    contrast: str  # what a shift in the predictor is called, once the link is undone
    formula: str = "{target}{per_exposure}"  # what the formula gives
    prediction: str = "{target}"  # what `predict` gives, within a sentence
    label: str = "Predicted {target}"  # the same, as a heading
    remark: str = ""  # how a reader gets from the formula to the prediction


_OF_CLASSES = {
    "bernoulli": Words(
        "odds ratio",
        formula="log odds({target} = {positive})",
        prediction="the probability that {target} is {positive}",
        label="Probability that {target} is {positive}",
        remark="The probability is 1/(1 + exp(-log odds)).",
    ),
    "ordinal": Words(
        "odds ratio",
        formula="log odds(higher {target})",
        prediction="the expected level of {target}",
        label="Expected level of {target}",
        remark="The levels are {levels}. The chance of one above the j-th is "
        "1/(1 + exp(cut j - formula)), and the cuts are {constants}.",
    ),
}


def words_of(family: Family) -> Words:
    if isinstance(family, NumericFamily):
        ratio = "rate ratio" if family.is_count else "ratio"
        return Words(ratio if family.link.multiplies else "difference")
    if not isinstance(family, Survival):
        return _OF_CLASSES[family.name]
    by = f"by the time {family.horizon:.12g} ({{target}})"
    return Words(
        "hazard ratio",
        formula="log hazard ratio({event})",
        prediction=f"the risk of the event ({{event}}) {by}",
        label=f"Risk of the event ({{event}}) {by}",
        remark=f"The risk of the event {by} is 1 - exp(-exp(formula + b)), where b = "
        "{constants} is the logarithm of the baseline hazard summed up to that time.",
    )


def parameter_titles(family: Family) -> dict[str, str]:
    """For those of its `reported_names` that do not tell a reader enough."""
    if not isinstance(family, Survival):
        return {"sigma": "sigma (noise)"}
    spans = zip(family.reported_names, (0, *family.ends), family.ends, strict=False)
    return {name: f"baseline log hazard, {start:g} to {end:g}" for name, start, end in spans}
