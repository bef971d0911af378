"""What errors and warnings say of a family, by its name. `results.wording` has the results'."""

from .families.family import Family

# Completes "The noise ...", for each numeric family.
NOISE = {
    "gaussian": "is normal",
    "student_t": "has heavy tails",
    "lognormal": "is skewed, and grows with the mean",
    "gamma": "grows with the mean",
    "proportional": "grows with the size of the outcome",
    "poisson": "is that of counts",
    "negative_binomial": "is that of counts which vary more than Poisson's",
}
# Completes "The outcome must be ...", for each family that finds some `invalid`.
VALID = {
    **dict.fromkeys(("lognormal", "gamma"), "above zero"),
    **dict.fromkeys(("poisson", "negative_binomial"), "a whole number that is not negative"),
    "survival": "a time that is not negative",
}
# Completes "The formula ...", for each family that `can_separate`.
SEPARATION = {
    "bernoulli": "separates the two classes perfectly, in all rows or in some group of them",
    "ordinal": "separates some levels perfectly, in all rows or in some group of them",
    "poisson": (_ALL_ZERO := "sets apart a group of rows whose counts are all zero"),
    "negative_binomial": _ALL_ZERO,
    "survival": "sets apart a group of rows that have no event",
}
_UNITS = {"identity": "units", "log": "log units", "logit": "log odds", "log_hazard": "log hazard"}


def shift_unit(family: Family) -> str:
    """The unit of a shift in the predictor."""
    return "residual SD" if family.has_scale else _UNITS[family.link_name]


def in_words(items: list[str]) -> str:
    """Such as `a, b and c`."""
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))
