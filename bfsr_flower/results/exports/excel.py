"""One spreadsheet formula, for any row of a sheet whose first row names the columns."""

import re
from collections.abc import Sequence

from ...errors import BFSRError
from .recipe import CAPITALS, NO, YES, Code, Language, Recipe, Source, is_code

_LANGUAGE = Language("POWER({},{})", "POWER({},{})", "({})", CAPITALS)
_LONGEST_FORMULA, _LONGEST_TEXT = 8192, 255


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


def _key(source: Source) -> str:
    text, levels = f"TRIM({_cell(source)})", source.variable.levels
    if levels and all(map(is_code, levels)):  # VALUE would read a level such as 1-2 as a date
        return f'IFERROR(VALUE({text})&"",LOWER({text}))'
    return f"LOWER({text})"


def _among(source: Source, words: Sequence[str]) -> str:
    bar = next(c for c in "|;~\t" if c == "\t" or all(c not in word for word in words))
    listed, mark = _text(bar.join(["", *words, ""])), _text(bar)
    if any(word != word.lower() for word in words):
        listed = f"LOWER({listed})"
    return f"ISNUMBER(FIND({mark}&{_key(source)}&{mark},{listed}))"


def _missing(source: Source) -> str:
    """An error value is no text, so it cannot be looked up."""
    return _among(source, [word for word in source.missing_words if not word.startswith("#")])


def _input(source: Source) -> str:
    cell, variable, gap = _cell(source), source.variable, source.if_missing
    if variable.kind == "category":
        if source.counts_missing:
            return f"IF({_missing(source)},1,0)"
        value = f"IF({_key(source)}=LOWER({_text(source.level)}),1,0)"
        return value if gap is None else f"IF({_missing(source)},{gap!r},{value})"

    def result(value: str) -> str:
        if source.counts_missing:
            return "0"
        return value if source.equals is None else f"IF({value}={source.equals!r},1,0)"

    other = "NA()" if gap is None else f"IF({_missing(source)},{gap!r},NA())"
    if variable.kind == "flag":
        no = f"IF({_among(source, NO)},{result('0')},{other})"
        other = f"IF({_among(source, YES)},{result('1')},{no})"
    return f"IF(ISNUMBER({cell}),{result(cell)},{other})"


def _known(source: Source) -> str:
    known = _among(source, source.variable.levels)
    return known if source.if_missing is None else f"OR({known},{_missing(source)})"


def formula(recipe: Recipe) -> str:
    code = Code(_LANGUAGE, lambda i: _input(recipe.sources[i]))
    code.plus, code.minus, code.times = "+", "-", "*"
    text = code.write(recipe.tree)
    if recipe.binary:
        text = f"1/(1+EXP(MIN(-({text}),700)))"
    if recipe.categories:
        text = f"IF(AND({','.join(map(_known, recipe.categories))}),{text},NA())"
    if len(text) >= _LONGEST_FORMULA:
        raise BFSRError(
            f"The formula would take {len(text):,} characters, and Excel allows "
            f"{_LONGEST_FORMULA:,}. Use `bfsr predict`, which reads Excel files, or another format."
        )
    return f"={text}\n"
