"""Settings that contradict each other or the formula of a new study."""

from ..errors import BFSRError, suggest
from ..formulas.operators import COMPARISONS
from ..formulas.parsing import names_constants, parse
from ..formulas.tree import constant_names, walk
from ..search.exact.method import STEERING
from .plan import Plan, changed_settings


def check_settings(plan: Plan) -> None:
    """Refuse what this study would ignore, before any site is asked."""
    search, priors, given = plan.config.search, plan.config.posterior.priors, plan.formula
    if plan.config.update.forgetting != 1:
        raise BFSRError("update.forgetting belongs to an update. A fit has no old rows to forget.")
    if plan.config.validation.folds == 1:
        raise BFSRError("validation.folds must be at least 2, or 0 for none. Five is usual.")
    if plan.config.validation.by != "rows" and not plan.config.validation.folds:
        raise BFSRError("validation.by says how folds are cut, so set validation.folds too.")
    if plan.config.model.site_baselines and plan.config.model.site_intercepts is False:
        raise BFSRError(
            "model.site_baselines gives each site its own level, so it needs model.site_intercepts."
        )
    steering = {"search.required", "search.guesses", *STEERING} & {*changed_settings(plan.config)}
    if given is not None and steering:
        raise BFSRError(
            f"A given formula skips the search, so leave out {' and '.join(sorted(steering))}."
        )
    for term in search.terms:
        if parse(term, lambda _: 0).free and names_constants(term):
            raise BFSRError(
                f"Each of search.terms gets its own weight, and can have no constant, as {term!r} "
                "has. Write a number in its place, or give it in search.guesses."
            )
    bounds = plan.config.posterior.bounds
    if given is None and (priors or bounds):
        key = "posterior.priors" if priors else "posterior.bounds"
        raise BFSRError(f"{key} are for the constants of a given formula. Give one.")
    trees = [parse(text, lambda _: 0) for text in (search.guesses if given is None else [given])]
    if any(own.op in COMPARISONS and own.free for tree in trees for _, own in walk(tree)):
        raise BFSRError("A threshold needs a number, as in [age>=75], and cannot fit a constant.")
    names = sorted({name for tree in trees for name in constant_names(tree)})
    for key, named in (
        ("search.initial_values", search.initial_values),
        ("posterior.priors", priors),
        ("posterior.bounds", bounds),
    ):
        for name in sorted(set(named).difference(names)):
            hint = suggest(name, names) if names else "Give a formula that has constants."
            raise BFSRError(f"{key} names no constant: {name!r}. {hint}")
    for name, (low, high) in bounds.items():
        if not low <= search.initial_values.get(name, low) <= high:
            raise BFSRError(f"search.initial_values starts {name} outside its posterior.bounds.")
