"""A query in the SQL that SQLite and PostgreSQL share."""

import re
from collections.abc import Iterable, Sequence

from .recipe import CAPITALS, NO, YES, Code, Language, Recipe, Source, is_code

_LANGUAGE = Language("POWER({}, {})", "POWER({}, {})", "NULLIF({}, 0)", CAPITALS)


def _text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _column(source: Source) -> str:
    """With its table's alias, or SQLite would take a name that it does not know for text."""
    return 't."' + source.variable.name.replace('"', '""') + '"'


def _key(source: Source) -> str:
    return f"COALESCE(LOWER(TRIM(CAST({_column(source)} AS TEXT))), '')"


def _among(source: Source, words: Iterable[str]) -> str:
    return f"{_key(source)} IN ({', '.join(map(_text, _with_decimals(words)))})"


def _is_level(source: Source, levels: Sequence[str]) -> str:
    """Both sides go through the database's LOWER, which may know only ASCII letters."""
    words = [f"LOWER({_text(level)})" for level in levels if not is_code(level)]
    codes = [_text(code.lstrip("0")) for code in _with_decimals(filter(is_code, levels))]
    tests = {_key(source): words, f"LTRIM({_key(source)}, '0')": codes}
    return " OR ".join(f"{key} IN ({', '.join(own)})" for key, own in tests.items() if own)


def _with_decimals(words: Iterable[str]) -> list[str]:
    """A code such as 2 reads 2.0 in a column of floats."""
    return [w + end for w in words for end in ("", ".0")[: 1 + bool(re.fullmatch(r"-?\d+", w))]]


def _input(source: Source) -> str:
    def result(value: float) -> str:
        if source.counts_missing:
            return "0.0"
        return repr(value if source.equals is None else float(value == source.equals))

    gap, variable = source.if_missing, source.variable
    cases = [(_among(source, source.missing_words), "NULL" if gap is None else repr(gap))]
    if variable.kind == "category":
        if not source.counts_missing:
            cases.append((_is_level(source, [source.level]), "1.0"))
        cases.append((_is_level(source, variable.levels), "0.0"))
    else:
        if variable.kind == "flag":
            cases += [(_among(source, YES), result(1.0)), (_among(source, NO), result(0.0))]
        value = f"CAST(CAST({_column(source)} AS TEXT) AS DOUBLE PRECISION)"
        if variable.kind == "number":  # text would cost SQLite the last digits
            value = f"CAST({_column(source)} AS DOUBLE PRECISION)"
        if source.equals is not None:
            value = f"CASE WHEN {value} = {source.equals!r} THEN 1.0 ELSE 0.0 END"
        is_number = f"LTRIM({_key(source)}, '0123456789.e+-') = ''"  # SQLite casts other text to 0
        cases.append((is_number, "0.0" if source.counts_missing else value))
    lines = "".join(f"\n          WHEN {test}\n            THEN {value}" for test, value in cases)
    return f"        CAST(CASE{lines}\n        END AS DOUBLE PRECISION) AS {source.symbol}"


def query(recipe: Recipe) -> str:
    addends = Code(_LANGUAGE, lambda i: recipe.sources[i].symbol).addends(recipe.tree)
    inputs = ",\n".join(map(_input, recipe.sources.values())) or "        1 AS unused"
    value = "1.0 / (1.0 + EXP(-score))" if recipe.binary else "score"
    lines = [
        "-- Exported by bfsr-flower. Name your own table in the last line.",
        f"-- The column prediction gives {recipe.gives},",
        "-- or NULL where a row has none.",
        "SELECT t.*, (",
        f"  SELECT CASE WHEN ABS(score) < 1e308 THEN {value} END FROM (",
        "    SELECT",
        *(f"      {addend.strip()}" for addend in addends),
        "      AS score",
        "    FROM (",
        "      SELECT",
        inputs,
        "    ) AS inputs",
        "  ) AS formula",
        ") AS prediction",
        "FROM patients AS t;",
    ]
    return "\n".join([*lines, ""])
