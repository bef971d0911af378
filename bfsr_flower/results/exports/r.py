"""A function in base R."""

from collections.abc import Iterable

from ...formulas.tree import inputs
from .recipe import WHITE_SPACE, WORDS, Language, Reader, Recipe

_LANGUAGE = Language("{}^{}", "power({}, {})", "nonzero({})", lambda function: function.r)
_HELPERS = r"""
  plain <- function(text) tolower(trimws(gsub(white_space, " ", text)))
  cells <- function(name, codes) {
    found <- which(plain(names(data)) == plain(name))
    if (length(found) != 1) {
      stop("The data need one column called '", name, "'. Read them with check.names = FALSE.")
    }
    x <- data[[found]]
    if (is.numeric(x)) return(replace(x, x %in% suppressWarnings(as.numeric(codes)), NA))
    replace(x, key(x) %in% key(codes), NA)
  }
  key <- function(x) {
    text <- if (is.numeric(x)) sprintf("%.15g", as.numeric(x)) else as.character(x)
    text <- sub("(.)[.]$", "\\1", gsub(" +", " ", plain(text)))
    sub("^(-?)0*([0-9]+)([.,]0*)?$", "\\1\\2", text)
  }
  number <- function(name, yes_no = FALSE, codes = character()) {
    x <- cells(name, codes)
    if (is.numeric(x) || is.logical(x)) return(as.numeric(x))
    text <- plain(as.character(x))
    if (yes_no) text <- ifelse(key(text) %in% yes, "1", ifelse(key(text) %in% no, "0", text))
    text[text %in% missing_numbers] <- NA
    values <- suppressWarnings(as.numeric(text))
    if (any(is.na(values) & !is.na(text))) stop("The column '", name, "' holds text.")
    values
  }
  level <- function(name, wanted, levels, missing = NA, unknown = NA, codes = character()) {
    x <- cells(name, codes)
    # read.csv takes a column that holds only F for FALSE.
    if (is.logical(x) && any(key(levels) %in% c("f", "t"))) x <- ifelse(x, "T", "F")
    known <- ifelse(key(x) %in% key(levels), as.numeric(key(x) %in% key(wanted)), unknown)
    words <- setdiff(missing_levels, plain(levels))
    ifelse(is.na(x) | plain(as.character(x)) %in% words, missing, known)
  }
  filled <- function(x, value) ifelse(is.na(x), value, x)
  nonzero <- function(x) ifelse(x == 0, NA, x)
  power <- function(base, exponent) ifelse(is.na(base + exponent), NA, base^exponent)
"""


def _text(text: str) -> str:
    """In ASCII, so that the file means the same in every locale."""
    safe = (c if " " <= c <= "~" else f"\\U{{{ord(c):x}}}" for c in text.replace("\\", "\\\\"))
    return '"' + "".join(safe).replace('"', '\\"') + '"'


def _vector(texts: Iterable[str]) -> str:
    return f"c({', '.join(map(_text, texts))})"


_READER = Reader(
    text=_text,
    texts=_vector,
    codes=", codes = {}",
    level="level({}, {}, {}{})",
    no_level="character()",
    level_if_missing=", missing = {!r}",
    level_if_unknown=", unknown = 0",
    number="number({}{})",
    flag="number({}, yes_no = TRUE{})",
    is_missing="as.numeric(is.na({}))",
    equals="as.numeric({} == {!r})",
)


def function(recipe: Recipe) -> str:
    code = recipe.code(_LANGUAGE, "value")
    usable = " & ".join(["is.finite(value)", *(f"{code.write(x)} > 0" for x in recipe.positive)])
    lines = [
        "# Exported by bfsr-flower.",
        f"# bfsr_predict(data) gives {recipe.gives}",
        "# for each row of a data frame, or NA where it has none.",
        "bfsr_predict <- function(data) {",
        *(f"  {name.lower()} <- {_vector(own)}" for name, own in WORDS.items()),
        f"  white_space <- {_text(f'[{WHITE_SPACE}]')}",
        _HELPERS,
        *(f"  {source.symbol} <- {_READER.read(source)}" for source in recipe.sources.values()),
        "  value <- suppressWarnings((",
        *(f"    {addend.strip()}" for addend in code.addends(recipe.tree)),
        "  ))",
        *["  value <- rep(value, nrow(data))"] * (not inputs(recipe.tree)),
        f"  ifelse({usable}, {code.write(recipe.response)}, NA_real_)",
        "}",
    ]
    return "\n".join([*lines, ""])
