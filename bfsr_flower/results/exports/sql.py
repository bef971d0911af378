"""A query in the SQL that SQLite and PostgreSQL share."""

import re
from collections.abc import Iterable, Sequence

from .recipe import NO, VALUE, WHITE_SPACE, YES, Recipe, Source, is_code, spellings
from .sql_arithmetic import SafeCode


def _text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _either(sqlite: str, postgres: str) -> str:
    """Only PostgreSQL nests comments, so one line can hold an expression for each database."""
    return f"/* /* */ {sqlite} -- */ {postgres}\n       "


def _cell(name: str) -> str:
    """With its table's alias, or SQLite would take a name that it does not know for text.

    PostgreSQL has a name with capitals in lower case, unless it was quoted when the table was
    made. No expression that SQLite also reads finds both.
    """
    column = 't."' + name.replace('"', '""') + '"'
    folded = re.sub("[A-Z]", lambda capital: capital[0].lower(), name)
    if folded == name or not re.fullmatch(r"[^\W\d]\w*", name):
        return column
    lower = f"JSONB_PATH_QUERY_FIRST(TO_JSONB(t), 'strict $.\"{folded}\"')"
    return _either(column, f"COALESCE(TO_JSONB(t) -> '{name}', {lower}) #>> '{{}}'")


def _spaced(source: Source) -> str:
    """A cell of words, with one space for each run of white space.

    SQLite has no regular expressions, so it replaces one kind at a time while any may be left.
    """
    if source.variable.kind == "number":
        return f"raw.{source.symbol}"
    text, codes = f"CAST(raw.{source.symbol} AS TEXT)", [*map(ord, WHITE_SPACE)]
    step = "REPLACE(REPLACE(cell, SUBSTR(kinds, 1, 1), ' '), '  ', ' '), SUBSTR(kinds, 2)"
    goes_on = "((kinds <> '' AND cell GLOB '*[^ -~]*') OR INSTR(cell, '  '))"
    sqlite = (
        f"(WITH RECURSIVE steps(cell, kinds) AS (SELECT {text}, CHAR({', '.join(map(str, codes))})"
        f" UNION ALL SELECT {step} FROM steps WHERE {goes_on})"
        f" SELECT cell FROM steps WHERE {goes_on} IS NOT TRUE)"
    )
    kinds = "".join(f"\\u{code:04x}" for code in codes)
    return _either(sqlite, f"REGEXP_REPLACE({text}, '[ {kinds}]+', ' ', 'g')")


def _column(source: Source) -> str:
    return f"cells.{source.symbol}"


def _key(source: Source) -> str:
    return f"COALESCE(LOWER(TRIM(CAST({_column(source)} AS TEXT))), '')"


def _among(source: Source, words: Iterable[str]) -> str:
    """SQLite's LOWER leaves the capitals of other alphabets, so those are listed too."""
    cased = (own for word in words for own in (word, word.capitalize(), word.upper()))
    lowered = dict.fromkeys(own.encode().lower().decode() for own in cased)
    return f"{_key(source)} IN ({', '.join(map(_text, _with_decimals(lowered)))})"


def _is_level(source: Source, levels: Sequence[str]) -> str:
    """Both sides go through the database's LOWER, which may know only ASCII letters."""
    words = [f"LOWER({_text(own)})" for x in levels if not is_code(x) for own in spellings(x)]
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
    absent = "NULL" if gap is None else repr(gap)
    cases = [(_among(source, source.missing_words), absent)]
    if variable.missing_codes:
        cases.append((_is_level(source, variable.missing_codes), absent))
    if variable.kind == "category":
        if not source.counts_missing:
            cases.append((_is_level(source, [source.level]), "1.0"))
        is_level = "TRUE" if source.has_rare_levels else _is_level(source, variable.levels)
        cases.append((is_level, "0.0"))
    else:
        if variable.kind == "flag":
            cases += [(_among(source, YES), result(1.0)), (_among(source, NO), result(0.0))]
        value = f"CAST({_column(source)} AS DOUBLE PRECISION)"
        coded = " OR ".join(f"{value} = {code!r}" for code in source.missing_numbers)
        if source.equals is not None:
            value = f"CASE WHEN {value} = {source.equals!r} THEN 1.0 ELSE 0.0 END"
        is_number = f"LTRIM({_key(source)}, '0123456789.e+-') = ''"  # SQLite casts other text to 0
        value = "0.0" if source.counts_missing else value
        if coded:
            value = f"CASE WHEN {coded} THEN {absent} ELSE {value} END"
        cases.append((is_number, value))
    lines = "".join(f"\n          WHEN {test}\n            THEN {value}" for test, value in cases)
    return f"        CAST(CASE{lines}\n        END AS DOUBLE PRECISION) AS {source.symbol}"


def query(recipe: Recipe) -> str:
    code = SafeCode(lambda i: "score" if i == VALUE else recipe.sources[i].symbol)
    usable = " AND ".join(
        ["ABS(score) < 1e308", *(f"{code.write(x)} > 0" for x in recipe.positive)]
    )
    inputs = ",\n".join(map(_input, recipe.sources.values())) or "        1 AS unused"
    raw = (f"        {_cell(s.variable.name)} AS {s.symbol}" for s in recipe.sources.values())
    cells = (f"        {_spaced(s)} AS {s.symbol}" for s in recipe.sources.values())
    lines = [
        "-- Exported by bfsr-flower. Name your own table in the last line.",
        f"-- The column prediction gives {recipe.gives},",
        "-- or NULL where a row has none. Keep the line breaks.",
        "SELECT t.*, (",
        f"  SELECT CASE WHEN {usable} THEN {code.write(recipe.response)} END FROM (",
        "    SELECT inputs.*,",
        *(f"      {addend.strip()}" for addend in code.addends(recipe.tree)),
        "      AS score",
        "    FROM (",
        "      SELECT",
        inputs,
        "      FROM (SELECT",
        ",\n".join(cells) or "        1 AS unused",
        "      FROM (SELECT",
        ",\n".join(raw) or "        1 AS unused",
        "      LIMIT 1) AS raw LIMIT 1) AS cells",
        "    LIMIT 1) AS inputs",
        "  LIMIT 1) AS formula",
        ") AS prediction",
        "FROM patients AS t;",
    ]
    return "\n".join([*lines, ""])
