"""One spreadsheet formula, for any row of a sheet whose first row names the columns."""

import re
from collections.abc import Sequence
from dataclasses import replace

from ...errors import BFSRError
from ...formulas.tree import Node
from ...tables.cells import TAGGED, level_key
from .recipe import NO, VALUE, YES, Code, Language, Recipe, Source, is_code, spellings

_LANGUAGE = Language("POWER({},{})", "POWER({},{})", "({})", lambda function: function.excel)
# An overflow is an error value, where other languages go on with infinity to a probability of 0.
_RESPONSE = replace(
    _LANGUAGE, call=lambda function: function.excel.replace("EXP({})", "EXP(MIN({},700))")
)
_LONGEST_FORMULA, _LONGEST_TEXT = 8192, 255
_USUAL_WHITE_SPACE = "\t\n\r\u00a0\u2009\u202f\u3000"  # all 28 kinds would take too much room


def _text(text: str) -> str:
    pieces = re.findall(rf"[\x00-\x1f]|[^\x00-\x1f]{{1,{_LONGEST_TEXT // 2}}}", text) or [""]
    return "&".join(
        f"CHAR({ord(p)})" if "" < p < " " else '"' + p.replace('"', '""') + '"' for p in pieces
    )


def _cell(source: Source) -> str:
    """INDEX would make the formula's own cell a circular reference."""
    name = re.sub(r"[~*?]", r"~\g<0>", source.variable.name)  # wildcards, to MATCH
    if len(name) > _LONGEST_TEXT:
        raise BFSRError(f"Excel cannot look up a name of over {_LONGEST_TEXT} characters.")
    return f"OFFSET($A$1,ROW()-1,MATCH({_text(name)},$1:$1,0)-1)"


def _key(source: Source, is_thorough: bool) -> str:
    """Only if it `is_thorough`, which takes room, does it know white space besides padding."""
    text, levels = _cell(source), source.variable.levels
    if levels and all(map(is_code, levels)):  # VALUE would read a level such as 1-2 as a date
        text = f"TRIM(CLEAN({text}))"
        return f'IFERROR(VALUE({text})&"",LOWER({text}))'
    if not is_thorough:
        return f"LOWER(TRIM(CLEAN({text})))"
    for space in _USUAL_WHITE_SPACE:
        text = f'SUBSTITUTE({text},{_text(space)}," ")'
    return f"LOWER(TRIM({text}))"


def _among(source: Source, words: Sequence[str], is_thorough: bool = False) -> str:
    bar = next(c for c in "|;~\t" if c == "\t" or all(c not in word for word in words))
    listed, mark = _text(bar.join(["", *words, ""])), _text(bar)
    if any(word != word.lower() for word in words):
        listed = f"LOWER({listed})"
    return f"ISNUMBER(FIND({mark}&{_key(source, is_thorough)}&{mark},{listed}))"


def _is_level(source: Source, levels: Sequence[str], others: Sequence[str] = ()) -> str:
    words = [own for level in levels for own in spellings(level)]
    return _among(source, [*words, *others], is_thorough=True)


def _missing_words(source: Source) -> list[str]:
    """An error value is no text, so it cannot be looked up. The tagged codes take too much room."""
    words = [word for word in source.missing_words if word[:1] != "#" and word not in TAGGED]
    return [*words, *map(level_key, source.variable.missing_codes)]


def _missing(source: Source) -> str:
    """A blank that is overlooked must not pass for a rare level."""
    return _among(source, _missing_words(source), source.has_rare_levels)


def _input(source: Source) -> str:
    cell, variable, gap = _cell(source), source.variable, source.if_missing
    if variable.kind == "category":
        if source.counts_missing:
            return f"IF({_missing(source)},1,0)"
        value = f"IF({_is_level(source, [source.level])},1,0)"
        return value if gap is None else f"IF({_missing(source)},{gap!r},{value})"

    def result(value: str) -> str:
        if source.counts_missing:
            return "0"
        return value if source.equals is None else f"IF({value}={source.equals!r},1,0)"

    absent = "NA()" if gap is None else repr(gap)
    other = "NA()" if gap is None else f"IF({_missing(source)},{gap!r},NA())"
    if variable.kind == "flag":
        no = f"IF({_among(source, NO)},{result('0')},{other})"
        other = f"IF({_among(source, YES)},{result('1')},{no})"
    value = result(cell)
    if coded := ",".join(f"{cell}={code!r}" for code in source.missing_numbers):
        value = f"IF(OR({coded}),{absent},{value})"
    return f"IF(ISNUMBER({cell}),{value},{other})"


def _known(source: Source) -> str:
    is_filled = source.if_missing is not None
    if source.has_rare_levels:
        return "TRUE" if is_filled else f"NOT({_missing(source)})"
    return _is_level(source, source.variable.levels, _missing_words(source) if is_filled else ())


def formula(recipe: Recipe) -> str:
    def written(tree: Node, language: Language) -> str:
        code = Code(language, lambda i: f"({value})" if i == VALUE else _input(recipe.sources[i]))
        code.plus, code.minus, code.times = "+", "-", "*"
        return code.write(tree)

    value = written(recipe.tree, _LANGUAGE)
    text = written(recipe.response, _RESPONSE)
    needs = [
        *map(_known, recipe.categories),
        *(f"{written(x, _LANGUAGE)}>0" for x in recipe.positive),
    ]
    if needs:
        text = f"IF(AND({','.join(needs)}),{text},NA())"
    if len(text) >= _LONGEST_FORMULA:
        raise BFSRError(
            f"The formula would take {len(text):,} characters, and Excel allows "
            f"{_LONGEST_FORMULA:,}. Use `bfsr predict`, which reads Excel files, or another format."
        )
    return f"={text}\n"
