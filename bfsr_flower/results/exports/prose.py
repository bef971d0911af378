"""The formula for readers, with what they need to know to apply it."""

from collections.abc import Iterator

from ...formulas import typesetting
from ...formulas.parsing import quote
from ...tables.encoding import EXPOSURE
from .recipe import Recipe


def remarks(recipe: Recipe) -> Iterator[str]:
    if remark := recipe.record.words.remark:
        yield recipe.record.worded(
            remark, constants=", ".join(map("{:.10g}".format, recipe.constants))
        )
    if exposure := recipe.record.encoding.role(EXPOSURE):
        yield f"The prediction is this rate times {quote(exposure.name)}."
    if recipe.record.encoding.sites:
        yield f"This is for {'an average site' if recipe.site is None else repr(recipe.site)}."
    names = recipe.record.names
    for i, source in recipe.sources.items():
        if i >= len(names):  # it only says where a fill applies
            continue
        x, name = source.wanted, quote(source.wanted.name)
        if x.level is not None:
            yield f"{name} is 1 where {quote(x.column)} is {x.level}, and 0 elsewhere."
        elif source.variable.kind == "flag":
            yield f"{name} is 1 for yes and 0 for no."
        if source.has_rare_levels:
            stand_in = recipe.record.rare_level_counts_as(source.variable)
            yield f"In {quote(x.column)}, a level too rare to be named counts as {stand_in}."
        if codes := source.variable.missing_codes:
            yield f"In {quote(x.column)}, {' or '.join(codes)} means that the value is missing."
        if i in recipe.fills:
            from ...formulas.symbolic import text as written  # slow to import

            fill = written(recipe.fills[i], names)
            yield f"Where {quote(x.column)} is missing, {name} counts as {fill}."
            yield f"Within another input's fill, a missing {name} counts as {x.fill!r}."
        elif x.fill is not None:
            yield f"Where {quote(x.column)} is missing, {name} counts as {x.fill!r}."


def text(recipe: Recipe) -> str:
    items = recipe.record.score.items if recipe.record.score else ()
    points = (f"{item.points:+d} for {item.condition}" for item in items)
    return "\n".join(
        [
            f"{recipe.record.outcome} = {recipe.formula}",
            *points,
            *dict.fromkeys(remarks(recipe)),
            "",
        ]
    )


def latex(recipe: Recipe) -> str:
    record = recipe.record
    formula = typesetting.latex(recipe.printed, record.names)
    comments = ("% " + " ".join(line.split()) for line in dict.fromkeys(remarks(recipe)))
    return "\n".join([f"{typesetting.latex_text(record.outcome)} = {formula}", *comments, ""])
