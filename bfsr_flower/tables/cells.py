"""What a column's cells can mean: missing, yes or no, a number, a date or a category's level."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from decimal import Decimal
from functools import cached_property
from numbers import Real
from string import ascii_lowercase

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..config import DetectionLimits
from ..formulas.evaluation import Array
from ..statistics.moments import Indices
from .missing_codes import NUMERIC_CODE

Mask = NDArray[np.bool_]
TEXT = pd.StringDtype(na_value=np.nan)  # which pandas calls `str` only from version 3 on

_REDCAP = {
    "ni": "no information",
    "inv": "invalid",
    "unk": "unknown",
    "nask": "not asked",
    "asku": "asked but unknown",
    "nav": "temporarily unavailable",
    "navu": "not available",
    "msk": "masked",
    "na": "not applicable",
    "np": "not present",
}
# REDCap's codes, raw and labelled, and the lettered ones of Stata and SAS.
TAGGED = frozenset(
    ["nask", "asku", "navu", *(f"{label} ({code})" for code, label in _REDCAP.items())]
) | {f".{letter}" for letter in f"{ascii_lowercase}_"}
_ERRORS = ("#n/a", "#na", "#null!", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#spill!")
MISSING = TAGGED.union(
    ["", "na", "n/a", "n.a.", "n.a", "nan", "null", "<na>", "nat", "missing", "?", ".", "\\n"],
    _ERRORS,
)
# These could name a category, so they mean missing only among numbers, or among yes and no.
ABSENT = frozenset(
    ["none", "nil", "unknown", "unk", "nd", "n.d.", "n/d", "k.a.", "not available", "not done"]
).union(["-", "--", "---", "..", "\u2013", "\u2014"], _REDCAP)
# Czech `ne` is left out, since beside yes and no it means "not evaluable".
_TRUE = (
    "1 y t true yes wahr ja vrai oui vero sì sí si verdadero waar sim verdadeiro tak prawda ano "
    "áno da igen kyllä evet да так ναι 是 はい 예"  # noqa: RUF001
)
_FALSE = (
    "0 n f false no falsch nein faux non falso nee neen onwaar nej nei não nao nie fałsz nu nem ei "
    "hayır hayir нет ні όχι οχι 否 いいえ 아니오 아니요"  # noqa: RUF001
)
FLAGS = dict.fromkeys(_TRUE.split(), 1.0) | dict.fromkeys(_FALSE.split(), 0.0)

_SPACES = " \u00a0\u202f\u2009'\u2019"


def _number_pattern(mark: str, thousands: str) -> str:
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands}{_SPACES}][0-9]{{3}})+)"
    digits = f"(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)"
    return f"[-+\u2212]?{digits}(?:e[-+]?[0-9]+)?"


_OTHER_MARK = {".": ",", ",": "."}
NUMBER = {mark: _number_pattern(mark, other) for mark, other in _OTHER_MARK.items()}
_ANY_NUMBER = "|".join(NUMBER.values())
_BELOW, _BEYOND = "[<\u2264].*", "[<>\u2264\u2265]=? *"
_CENSORED = f"{_BEYOND}-?[0-9.,]+(?:e[-+]?[0-9]+)?"
SHARES_OF_LIMIT = {"limit": 1.0, "half": 0.5, "root_two": 0.5**0.5}  # for a value below it
_LIKELY_CODE = "-?(?:9+[6-9]|8+|7+)"  # for a missing value
_WRITE_A_NUMBER = "Write a plain number, or leave the cell empty"
_A_BOUND = (
    "the value is a bound (< or >) and not a number. A model that is fitted with "
    "data.detection_limits=limit takes the bound itself, and with =half it halves a lower one"
)
_BOOKKEEPING = r"\([0-9.,]+\)|[0-9.,]+-"  # negative numbers, or perhaps something else
_WITH_UNIT = "[~$€£]? *[+-]?[0-9][0-9.,]* *(?:%|€|°?[a-zµ/]{1,8})?"
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_CLOCK = r"[0-9]{1,2}:[0-5][0-9]\b"
_DAYS = (
    "[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{1,4}",
    "[0-9]{1,2}[-/. ]*" + _MONTH + "[-/., ]*[0-9]{2,4}",
    _MONTH + "[-/. ]+[0-9][0-9, ]{1,8}",
    "(?:19|20)[0-9]{2}-[01][0-9]",
)
_DATE = f"(?:{'|'.join(_DAYS)})(?:[t ]{_CLOCK}.*)?|{_CLOCK}.*"
_DURATION = r"-?[0-9]+ days?,? \+?[0-9]+:[0-9:.]+|pt?(?:[0-9.]+[wdhms]t?)+"  # as programs write it
_OPTIONS = "(?:[1-9]|1[0-9])(?:,(?:[1-9]|1[0-9]))?"  # of a question with several answers


def is_data(cell: object) -> bool:
    """Whether a cell is a number or date, and so no column's name."""
    if not isinstance(cell, str):
        return cell is not None
    return bool(re.fullmatch(f"{_ANY_NUMBER}|{_DATE}", cell.strip().lower()))


def level_key(label: str) -> str:
    """Labels with one key are one level: `No `, `no` and `NO`, or `2`, `02` and `2.0`."""
    key = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    key = key.removesuffix(".") or key
    if match := re.fullmatch(r"(-?)0*([0-9]+)(?:[.,]0*|[.,]([0-9]+))?", key):
        return match[1] + match[2] + (f".{match[3]}" if match[3] else "")
    return key


def flag_of(label: str) -> float | None:
    return FLAGS.get(level_key(label))


def coded_numbers(codes: Iterable[str]) -> list[float]:
    """The numbers among some missing codes. A file of single precision has 99.9 a little off."""
    numbers = [float(code) for code in codes if re.fullmatch(NUMERIC_CODE, code)]
    return sorted({*numbers, *(float(np.float32(x)) for x in numbers if x % 1)})


class Cells:
    """Cells that hold numbers already are `_native`. Each distinct text is interpreted once."""

    def __init__(
        self,
        cells: pd.Series,
        missing_codes: tuple[str, ...] = (),
        labels: Mapping[str, object] | None = None,
        levels: Iterable[str] = (),
        detection_limits: DetectionLimits = "refuse",
    ) -> None:
        """`labels` gives the code behind each value label. A model's `levels` are never missing."""
        self.missing_codes, self._coded = missing_codes, coded_numbers(missing_codes)
        self._labels, self.detection_limits = labels, detection_limits
        self.is_labelled = bool(labels)
        self.is_categorical = isinstance(cells.dtype, pd.CategoricalDtype)
        self._stated = cells.cat.categories if self.is_categorical and cells.cat.ordered else None
        self._native = np.full(len(cells), np.nan)
        if cells.dtype.kind in "biuf":
            self._native, cells = cells.to_numpy(float, na_value=np.nan), pd.Series([], dtype=TEXT)
        elif not isinstance(cells.dtype, pd.StringDtype):
            cells = cells.astype(object)
            native = np.array([isinstance(c, Real | Decimal | np.bool_) for c in cells], bool)
            self._native[native] = [float(str(c)) if type(c) is int else c for c in cells[native]]
            cells = cells.mask(native).map(str, na_action="ignore").astype(TEXT)
        codes, texts = pd.factorize(cells)
        texts = pd.Series(texts, dtype=TEXT).str.strip()
        self._lower = texts.str.lower()
        words = {code.lower() for code in missing_codes if not is_data(code)}
        words |= {label.lower() for label, code in (labels or {}).items() if code in self._coded}
        words |= MISSING.difference(map(str.lower, levels))
        self._texts, self._blank = texts, self._lower.isin(words).to_numpy()
        self._codes = codes if len(codes) else np.full(len(self._native), -1)
        self._absent = self._blank | self._lower.isin(ABSENT).to_numpy()
        if self._coded:  # `numbers` looks again, once the decimal mark is known
            self._native = np.where(np.isin(self._native, self._coded), np.nan, self._native)
            values = pd.to_numeric(self._lower.str.replace(",", "."), errors="coerce")
            self._blank = self._blank | values.isin(self._coded).to_numpy()
        self._beyond = self._below = np.zeros(len(texts), bool)
        if detection_limits != "refuse":
            self._beyond = self._matching(f"{_BEYOND}(?:{_ANY_NUMBER})") & ~self._blank
            self._below = self._beyond & self._matching(_BELOW)
            limits = self._lower.str.replace(f"^{_BEYOND}", "", regex=True)
            self._lower = self._lower.mask(self._beyond, limits)

    def _by_row(
        self, values: NDArray[np.generic], native: Array | Mask | bool
    ) -> NDArray[np.generic]:
        return np.where(
            self._codes < 0, native, np.append(values, values.dtype.type(0))[self._codes]
        )

    def _rows(self, chosen: Mask) -> Mask:
        return self._by_row(chosen, False).astype(bool)

    def _matching(self, pattern: str) -> Mask:
        return self._lower.str.fullmatch(pattern).to_numpy(bool)

    @cached_property
    def missing(self) -> Mask:
        return self._by_row(self._blank, np.isnan(self._native)).astype(bool)

    @property
    def beyond_limits(self) -> tuple[Mask, Mask]:
        """The rows such as `<0.5`, and those such as `>90`, that are read as numbers."""
        return self._rows(self._below), self._rows(self._beyond & ~self._below)

    @cached_property
    def flags(self) -> Array | None:
        """Ones and zeros, if every cell is yes, no or missing."""
        if self._beyond.any():
            return None
        words = self._lower[~(self._absent | self._blank)]
        if len(words) > 10 * len(FLAGS) or not np.isin(self._native[self._is_native], (0, 1)).all():
            return None
        keys = set(map(level_key, words.unique()))
        # T and N, or Y and F, are the initials of something else.
        if not keys <= FLAGS.keys() or (keys & {"t", "f"} and keys & {"y", "n"}):
            return None
        if self._lower.isin(("none", "nil")).any() and set(map(FLAGS.get, keys)) == {1.0}:
            return None  # beside yes alone, none is an answer
        values = np.array([flag_of(text) for text in self._lower.mask(self._blank, "")], float)
        return self._by_row(values, self._native).astype(float)

    @property
    def _is_native(self) -> Mask:
        return ~np.isnan(self._native)

    @cached_property
    def _fits(self) -> dict[str, Mask]:
        return {mark: self._matching(pattern) | self._absent for mark, pattern in NUMBER.items()}

    @cached_property
    def marks(self) -> frozenset[str]:
        """The decimal marks under which every cell is a number."""
        return frozenset(mark for mark, fits in self._fits.items() if fits.all())

    def first_with(self, sign: str) -> int | None:
        """The first row with this sign in a number."""
        found = self._lower.str.contains(sign, regex=False).to_numpy(bool) & ~self._absent
        return int(self._rows(found).argmax()) if found.any() else None

    @property
    def has_hundreds(self) -> bool:
        """Whether a whole number of three digits or more is written without a mark."""
        plain = self._matching("[-+]?[1-9][0-9]{2,}") & ~self._matching(_LIKELY_CODE)
        return bool((plain & ~self._blank).any() or (np.abs(self._native) >= 100).any())

    @property
    def crosses_a_thousand(self) -> bool:
        """Whether it has the like of 850 and of 1.250, which as a decimal would lie far below."""
        return self.has_hundreds and bool(self._matching("[-+]?[1-9][.,][0-9]{3}").any())

    def numbers(self, mark: str) -> Array:
        texts = self._lower.mask(self._absent, "nan")
        if mark != "." or texts.str.contains("[^-0-9.ena]").any():
            texts = texts.str.replace(f"[{_OTHER_MARK[mark]}{_SPACES}+]", "", regex=True)
            texts = texts.str.replace(",", ".").str.replace("\u2212", "-")
        values = texts.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)
        values = np.where(np.isin(values, self._coded) & ~self._beyond, np.nan, values)
        values[self._below & (values > 0)] *= SHARES_OF_LIMIT.get(self.detection_limits, 1.0)
        return self._by_row(values, self._native).astype(float)

    def fault(self) -> tuple[int, str]:
        """The first row that keeps the column from being numbers; and why, with the way out."""
        if (text := ~(self._fits["."] | self._fits[","])).any():
            row = int(self._rows(text).argmax())
            if self._matching(_CENSORED)[self._codes[row]]:
                return row, _A_BOUND
            return row, f"the value is not a number. {_WRITE_A_NUMBER}"
        rarer = min((self._rows(~fits) for fits in self._fits.values()), key=np.count_nonzero)
        cause = "the value has another decimal mark than the rest of its column"
        return int(rarer.argmax()), f"{cause}. {_WRITE_A_NUMBER}"

    def share(self, pattern: str, native: bool = False) -> float:
        """Of the cells with a value, in lower case. `native` says whether plain numbers match."""
        present = ~(self.missing | self._rows(self._absent))
        chosen = self._by_row(self._matching(pattern), native)[present]
        return float(chosen.astype(bool).mean()) if chosen.size else 0.0

    @property
    def is_dates(self) -> bool:
        return self.share(_DATE) > 0.8

    @property
    def is_durations(self) -> bool:
        """A few such as `7 days` may be the names of visits."""
        return self.share(_DURATION + "|-?[0-9]+ days?" * (len(self._texts) > 8)) > 0.8

    @property
    def may_be_options(self) -> bool:
        """Whether `1,3` could as well mean that the first and the third option were ticked."""
        if self.marks != {","} or not (self._matching(_OPTIONS) | self._absent).all():
            return False
        return all(len({*text.split(",")}) > text.count(",") for text in self._lower)

    @property
    def is_meant_as_numbers(self) -> bool:
        """Whether the cells that are no numbers are more likely faults than levels."""
        share = self.share(_ANY_NUMBER, native=True)
        if share >= 0.5 or (share and self.share(f"{_CENSORED}|{_BOOKKEEPING}")):
            return True
        return (
            len(self._texts) > 12
            and self.share(f"{_WITH_UNIT}|{_CENSORED}|{_BOOKKEEPING}", True) > 0.9
        )

    @property
    def distinct(self) -> int:
        """At least the number of levels, and quick to find."""
        natives = len(np.unique(self._native[self._is_native]))
        return natives + int(self._lower[~self._blank].nunique())

    @cached_property
    def levels(self) -> tuple[list[str], Indices]:
        """Each level in its commonest spelling, and each row's level; -1 where it is missing."""
        values, positions = np.unique(self._native[self._is_native], return_inverse=True)
        labels = [*self._texts, *(f"{value:.15g}" for value in values)]
        codes = np.where(self.missing, -1, self._codes)
        codes[self._is_native] = len(self._texts) + positions
        counts = np.bincount(codes[codes >= 0], minlength=len(labels))
        merged = np.full(len(labels) + 1, -1)
        found: dict[str, int] = {}
        spellings = []
        for i in sorted(np.flatnonzero(counts), key=lambda i: (-counts[i], labels[i])):
            if (key := level_key(labels[i])) not in found:
                found[key] = len(found)
                spellings.append(key if is_data(key) else " ".join(labels[i].split()))
            merged[i] = found[key]
        return spellings, merged[codes]

    @cached_property
    def order(self) -> tuple[str, ...]:
        """The levels from low to high, if the file or frame states an order; else empty.

        It has the levels that no row has too. Match them to `levels` by `level_key`.
        """
        if self._stated is None:
            return ()
        stated = pd.Series(self._stated.astype(object))
        labels, codes = Cells(stated, self.missing_codes, self._labels).levels
        return tuple(labels[code] for code in dict.fromkeys(codes) if code >= 0)
