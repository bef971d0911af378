"""The formula for readers, with what they need to know to apply it."""

from collections.abc import Iterator

from ...formulas import typesetting
from ...formulas.parsing import quote
from .recipe import Recipe


def remarks(recipe: Recipe) -> Iterator[str]:
    if recipe.binary:
        yield "The probability is 1/(1 + exp(-log odds))."
    if recipe.record.encoding.sites:
        yield f"This is for {'an average site' if recipe.site is None else repr(recipe.site)}."
    for source in recipe.sources.values():
        x, name = source.wanted, quote(source.wanted.name)
        if x.level is not None:
            yield f"{name} is 1 where {quote(x.column)} is {x.level}, and 0 elsewhere."
        elif source.variable.kind == "flag":
            yield f"{name} is 1 for yes and 0 for no."
        if x.fill is not None:
            yield f"Where {quote(x.column)} is missing, {name} counts as {x.fill!r}."


def text(recipe: Recipe) -> str:
    return "\n".join([f"{recipe.record.outcome} = {recipe.formula}", *remarks(recipe), ""])


def latex(recipe: Recipe) -> str:
    record = recipe.record
    formula = typesetting.latex(recipe.tree, [column.name for column in record.inputs])
    comments = ("% " + " ".join(line.split()) for line in remarks(recipe))
    return "\n".join([f"{typesetting.latex_text(record.outcome)} = {formula}", *comments, ""])
