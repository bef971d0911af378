"""A Python module that needs only NumPy."""

from .recipe import FUNCTIONS, WORDS, Code, Language, Reader, Recipe

_LANGUAGE = Language("{}**{}", "power({}, {})", "nonzero({})", {op: f"np.{op}" for op in FUNCTIONS})
_READER = Reader(
    text=repr,
    texts=lambda texts: repr(list(texts)),
    level="level(table, {}, {}, {}{})",
    no_level="None",
    level_if_missing=", missing={!r}",
    number="number(table, {})",
    flag="number(table, {}, yes_no=True)",
    is_missing="1.0 * np.isnan({})",
    equals="equals({}, {!r})",
)
_HELPERS = r"""
def cells(table, name):
    def plain(text):
        return unicodedata.normalize("NFC", str(text)).strip().casefold()

    found = [own for own in table if plain(own) == plain(name)]
    if len(found) != 1:
        raise KeyError(f"The table needs one column called {name!r}.")
    return np.atleast_1d(table[found[0]])


def key(cell):
    text = " ".join(unicodedata.normalize("NFKC", str(cell)).casefold().split())
    text = text.removesuffix(".") or text
    match = re.fullmatch(r"(-?)0*([0-9]+)(?:[.,]0*|[.,]([0-9]+))?", text)
    return match[1] + match[2] + (f".{match[3]}" if match[3] else "") if match else text


def is_missing(cell, words):
    return cell is None or str(cell).strip().lower() in words


def number(table, name, yes_no=False):
    def read(cell):
        if yes_no and key(cell) in YES + NO:
            return float(key(cell) in YES)
        return np.nan if is_missing(cell, MISSING_NUMBERS) else float(cell)

    column = cells(table, name)
    return np.array(column if column.dtype.kind in "biuf" else list(map(read, column)), float)


def level(table, name, wanted, levels, missing=np.nan):
    known = {key(own): float(own == wanted) for own in levels}
    column = cells(table, name)
    return np.array(
        [missing if is_missing(c, MISSING_LEVELS) else known.get(key(c), np.nan) for c in column]
    )


def equals(x, value):
    return np.where(np.isnan(x), np.nan, x == value)


def filled(x, value):
    return np.where(np.isnan(x), value, x)


def nonzero(x):
    return np.where(x == 0, np.nan, x)


def power(base, exponent):
    return np.where(np.isnan(base + exponent), np.nan, np.power(base, exponent))
"""


def module(recipe: Recipe) -> str:
    addends = Code(_LANGUAGE, lambda i: recipe.sources[i].symbol).addends(recipe.tree)
    lines = [
        "# Exported by bfsr-flower.",
        f"# predict(table) gives {recipe.gives}.",
        "import re\nimport unicodedata\n\nimport numpy as np\n\n",
        '@np.errstate(all="ignore")',
        "def predict(table):",
        '    """A value for each row of a DataFrame or a dict of columns, or NaN."""',
        *(f"    {source.symbol} = {_READER.read(source)}" for source in recipe.sources.values()),
        "    value = (",
        *(f"        {addend.strip()}" for addend in addends),
        "    )",
        *["    value = np.full(len(np.atleast_1d(table[next(iter(table))])), value)"]
        * (not recipe.sources),
        "    return np.where(np.isfinite(value), "
        f"{'1 / (1 + np.exp(-value))' if recipe.binary else 'value'}, np.nan)\n\n",
        *(f"{name} = [\n{_wrapped(own)}\n]" for name, own in WORDS.items()),
    ]
    return "\n".join([*lines, "", _HELPERS])


def _wrapped(words: list[str]) -> str:
    rows = (words[start : start + 8] for start in range(0, len(words), 8))
    return "\n".join(f"    {', '.join(map(ascii, row))}," for row in rows)
