"""The dates of SPSS, Stata and SAS, which are numbers with a format.

pyreadstat's own conversion fails on the whole file if one year has five digits.
"""

import re
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd


class _Clock(NamedTuple):
    formats: str
    origin: str
    seconds: float  # in one unit
    shows: Literal["day", "moment", "time"]


_DAY = 86_400
_SPSS, _OTHERS = "1582-10-14", "1960-01-01"
_SAS = (
    _Clock("DATETIME|DATEAMPM|MDYAMPM|DTDATE|(IS|[EB])8601D[TNZ]", _OTHERS, 1, "moment"),
    _Clock(
        "DATE|(DDMMYY|MMDDYY|YYMMDD)[BCDNPS]?|(WEEK|WORD)DAT[EX]|(IS|[EB])8601DA",
        _OTHERS,
        _DAY,
        "day",
    ),
    _Clock("TIME|TIMEAMPM|HHMM|TOD|(IS|[EB])8601TM", _OTHERS, 1, "time"),
)
_CLOCKS = {
    "sav": (
        _Clock("DATETIME|YMDHMS", _SPSS, 1, "moment"),
        _Clock("[AEJS]?DATE", _SPSS, 1, "day"),
        _Clock("D?TIME", _SPSS, 1, "time"),
    ),
    "dta": (
        _Clock("%-?t[cC]HH.*", _OTHERS, 1e-3, "time"),
        _Clock("%-?t[cC].*", _OTHERS, 1e-3, "moment"),
        _Clock("%-?t?d.*", _OTHERS, _DAY, "day"),
    ),
    "sas7bdat": _SAS,
    "xport": _SAS,
}
_FURTHEST = 1e15  # seconds, which NumPy can still count


def as_dates(values: pd.Series, kind_of_file: str, format_: str) -> pd.Series | None:
    """The column as ISO texts, or None if its format is not that of a date or time."""
    clocks = (c for c in _CLOCKS[kind_of_file] if re.fullmatch(f"({c.formats})[0-9.]*", format_))
    if (clock := next(clocks, None)) is None:
        return None
    seconds = (values.fillna(0) * clock.seconds).clip(-_FURTHEST, _FURTHEST).round()
    moments = np.datetime64(clock.origin) + seconds.to_numpy(np.int64).astype("timedelta64[s]")
    texts = pd.Series(np.datetime_as_string(moments), values.index, str).str.replace("T", " ")
    parts = {"day": slice(-9), "moment": slice(None), "time": slice(-8, None)}
    return texts.str[parts[clock.shows]].mask(values.isna())
