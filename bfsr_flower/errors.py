"""The errors that users see."""

from collections.abc import Iterable
from difflib import get_close_matches


class BFSRError(ValueError):
    """Bad input. The message names the cause and the way out, and holds no row's value."""


class NoFormulaError(BFSRError):
    """A search ended with nothing that it may give."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or else lists them."""
    choices = list(known)
    if nearest := get_close_matches(word, choices, n=1):
        return f"Did you mean {nearest[0]!r}?"
    more = ", ..." if len(choices) > 20 else ""
    return f"Choose from: {', '.join(choices[:20])}{more}."


class SiteError(RuntimeError):
    """A site failed or fell silent, through no mistake in the input."""
