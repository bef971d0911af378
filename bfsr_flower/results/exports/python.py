"""A Python module that needs only NumPy."""

from ...formulas.tree import inputs
from .recipe import WORDS, Language, Reader, Recipe

_LANGUAGE = Language("{}**{}", "power({}, {})", "nonzero({})", lambda function: function.python)
_READER = Reader(
    text=repr,
    texts=lambda texts: repr(list(texts)),
    codes=", codes={}",
    level="level(table, {}, {}, {}{})",
    no_level="None",
    level_if_missing=", missing={!r}",
    level_if_unknown=", unknown=0.0",
    number="number(table, {}{})",
    flag="number(table, {}, yes_no=True{})",
    is_missing="1.0 * np.isnan({})",
    equals="equals({}, {!r})",
)
_HELPERS = r"""
def cells(table, name, codes):
    def plain(text):
        return unicodedata.normalize("NFC", str(text)).strip().casefold()

    found = [own for own in table if plain(own) == plain(name)]
    if len(found) != 1:
        raise KeyError(f"The table needs one column called {name!r}.")
    column = np.atleast_1d(table[found[0]])
    if codes:
        keys = {key(code) for code in codes}
        column = np.where([key(cell) in keys for cell in column], None, column)
    return column


def key(cell):
    text = " ".join(unicodedata.normalize("NFKC", str(cell)).casefold().split())
    text = text.removesuffix(".") or text
    match = re.fullmatch(r"(-?)0*([0-9]+)(?:[.,]0*|[.,]([0-9]+))?", text)
    return match[1] + match[2] + (f".{match[3]}" if match[3] else "") if match else text


def is_missing(cell, words):
    return cell is None or str(cell).strip().lower() in words


def number(table, name, yes_no=False, codes=()):
    def read(cell):
        if yes_no and key(cell) in YES + NO:
            return float(key(cell) in YES)
        return np.nan if is_missing(cell, MISSING_NUMBERS) else float(cell)

    column = cells(table, name, codes)
    return np.array(column if column.dtype.kind in "biuf" else list(map(read, column)), float)


def level(table, name, wanted, levels, missing=np.nan, unknown=np.nan, codes=()):
    known = {key(own): float(own == wanted) for own in levels}
    words = set(MISSING_LEVELS) - {own.lower() for own in levels}
    return np.array(
        [
            missing if is_missing(cell, words) else known.get(key(cell), unknown)
            for cell in cells(table, name, codes)
        ]
    )


def equals(x, value):
    return np.where(np.isnan(x), np.nan, x == value)


def compared(a, holds, b):
    return np.where(np.isnan(a - b), np.nan, holds(a, b))


def filled(x, value):
    return np.where(np.isnan(x), value, x)


def nonzero(x):
    return np.where(x == 0, np.nan, x)


def power(base, exponent):
    return np.where(np.isnan(base + exponent), np.nan, np.power(base, exponent))
"""


def module(recipe: Recipe) -> str:
    code = recipe.code(_LANGUAGE, "value")
    usable = " & ".join(
        ["np.isfinite(value)", *(f"({code.write(x)} > 0)" for x in recipe.positive)]
    )
    lines = [
        "# Exported by bfsr-flower.",
        f"# predict(table) gives {recipe.gives}.",
        "import math\nimport re\nimport unicodedata\n\nimport numpy as np\n\n",
        '@np.errstate(all="ignore")',
        "def predict(table):",
        '    """A value for each row of a DataFrame or a dict of columns, or NaN."""',
        *(f"    {source.symbol} = {_READER.read(source)}" for source in recipe.sources.values()),
        "    value = (",
        *(f"        {addend.strip()}" for addend in code.addends(recipe.tree)),
        "    )",
        *["    value = np.full(len(np.atleast_1d(table[next(iter(table))])), value)"]
        * (not inputs(recipe.tree)),
        f"    return np.where({usable}, {code.write(recipe.response)}, np.nan)\n\n",
        *(f"{name} = [\n{_wrapped(own)}\n]" for name, own in WORDS.items()),
    ]
    return "\n".join([*lines, "", _HELPERS])


def _wrapped(words: list[str]) -> str:
    rows = (words[start : start + 8] for start in range(0, len(words), 8))
    return "\n".join(f"    {', '.join(map(ascii, row))}," for row in rows)
