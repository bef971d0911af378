"""The level of a category that its other levels are compared with, unless the user names one."""

import re
from collections.abc import Mapping

from .cells import flag_of, level_key

# Words for a comparison group. Of two levels that have one, the earlier pattern wins.
_COMPARATORS = (
    r"(placebo|sham|vehicle)( .*)?",
    r"(control|controls|ctrl|reference|ref|comparator)( group| arm)?",
    r"(usual|standard|routine)( of)? (care|therapy|treatment)",
    r"none|never|absent|negative|neg|untreated|unexposed|healthy|normal|wild ?type",
    r"(non|never|without) .+|nonsmoker|no (?!answer|data|info|record|response).+",
)


def _rank(level: str) -> int:
    words = " ".join(re.split(r"[\s_-]+", level_key(level)))
    # A letter or a digit may be any code: F is more often female than false.
    if flag_of(level) == 0 and len(words) > 1:
        return -1
    matching = (i for i, pattern in enumerate(_COMPARATORS) if re.fullmatch(pattern, words))
    return next(matching, len(_COMPARATORS))


def default_reference(sizes: Mapping[str, float]) -> str:
    """No, placebo, control or the like; else the commonest level, and the first of equals."""
    return min(sizes, key=lambda level: (_rank(level), -sizes[level]))
