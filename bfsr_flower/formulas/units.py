"""Reads and writes units. Pint knows what each name means, and is imported on the first of them.

A unit keeps the user's symbols, so that a constant's unit is written in those. The grammar is our
own, since Pint's would read mL/min/1.73m^2 as (mL/min/1.73)*m^2:

quotient = "/"? product (("*" | "/" | "per") product)*
product  = factor factor*
factor   = (number | number? name | "(" quotient ")") exponent?
"""

import math
import re
from collections.abc import Iterable, Mapping
from fractions import Fraction
from functools import cache
from typing import Any, NamedTuple, TypeVar

from ..errors import BFSRError

_ROUNDING = 1e-9
_LONGEST = 100  # characters, which also limits the nesting
_LARGEST_DENOMINATOR = 1000  # of an exponent that is written
_SIZE = "size"  # beside the base dimensions: the logarithm of a unit's size in the base units
# What laboratories write and Pint lacks. Each takes prefixes, as in mIU and mEq.
_DEFINITIONS = (
    "IU = [potency] = iu = IE = UI",
    "Eq = [equivalent] = eq = val",
    "Osm = [osmoles] = osm = osmol = Osmol",
)
_NUMBERS_OF = "beat breath cell copy copie count event patient person point score step"
# Pint would read `pH` as picohenry, `points` as a length and `units` as micronits.
_MEANINGS = {
    **{word + ending: "count" for word in _NUMBERS_OF.split() for ending in ("", "s")},
    **{"pH": "count", "unit": "IU", "units": "IU", "Kg": "kg", "Cal": "kcal", "mmhg": "mmHg"},
    **{"y": "year", "mo": "month", "wk": "week", "bpm": "per_minute"},
    **{"gm": "g", "ratio": "count", "hpf": "count", "HPF": "count"},
}
# A laboratory's shorthand, and the same in full. Each letter has another meaning in physics, so it
# counts only at the start of a unit, and over the volume that laboratories pair it with.
_SMALL = r"(?:[uµμ]|mc|m)[lL]\b|mm\^?3\b"
_LITRE = r"[lL]\b"
_ANY_VOLUME = f"[dnp]?{_LITRE}|{_SMALL}"
_SHORTHAND = (
    ("[Kk]", _SMALL, "10^3"),
    ("M", _SMALL, "10^6"),
    ("G", _LITRE, "10^9"),
    ("T", _LITRE, "10^12"),
    ("G", f"d{_LITRE}", "g"),
    ("u", _ANY_VOLUME, "U"),
    ("(?i:thou|thous|thousands?|tsd)", _ANY_VOLUME, "10^3"),
    ("(?i:mill?|millions?|mio)|Mpt", _ANY_VOLUME, "10^6"),
    ("Gpt|(?i:giga)", _ANY_VOLUME, "10^9"),
    ("Tpt|(?i:tera)", _ANY_VOLUME, "10^12"),
)
_PER = r"\s*(?:cells\s*)?(?:/|per\b)\s*"
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)"
_NAME = r"(?!per\b)(?:%|‰|°?[^\W\d]+(?:2O)?)"  # only cmH2O and its like hold a digit
_EXPONENT = re.compile(rf"\s*\^\s*(?:(-?{_NUMBER})|\((-?{_NUMBER})(?:/([1-9][0-9]*))?\))")
_POWER_OF_TEN = re.compile(r"(?:[x\u00d7]\s*)?(?:10[\^*]|10?[eE]|E)\+?(-?[0-9]{1,2})(?![0-9.])")

_K = TypeVar("_K")


class Symbol(NamedTuple):
    text: str
    meaning: tuple[tuple[str, float], ...]  # exponents of base dimensions, and `_SIZE`


Unit = Mapping[Symbol, float]  # each symbol's exponent; empty for a pure number


def product(powers: Iterable[tuple[Mapping[_K, float], float]]) -> dict[_K, float]:
    """Of units, each to a power."""
    total: dict[_K, float] = {}
    for unit, power in powers:
        for key, exponent in unit.items():
            total[key] = total.get(key, 0.0) + power * exponent
    return {key: exponent for key, exponent in total.items() if abs(exponent) > _ROUNDING}


def _meaning(unit: Unit) -> dict[str, float]:
    return product((dict(symbol.meaning), exponent) for symbol, exponent in unit.items())


def is_one(unit: Unit) -> bool:
    """As J/(N*m) is. Neither cm/m nor % is, though they have no dimension."""
    return not (unit and _meaning(unit))


def dimension(unit: Unit) -> dict[str, float]:
    return {base: exponent for base, exponent in _meaning(unit).items() if base != _SIZE}


def unit_of_its_own(text: str) -> Unit:
    """One that no other unit converts to."""
    return {Symbol(text, ((f"own {text}", 1.0),)): 1.0}


@cache
def _registry() -> Any:
    import pint  # slow to import, and most studies have no units

    registry: Any = pint.UnitRegistry()
    for definition in (*_DEFINITIONS, "per_minute = 1 / minute"):
        registry.define(definition)
    return registry


def _named(name: str) -> Unit:
    from pint import PintError

    registry = _registry()
    try:
        known = registry.get_name(_MEANINGS.get(name, name))
        zero, one = (registry.Quantity(value, known).to_root_units() for value in (0.0, 1.0))
    except PintError:
        raise BFSRError(
            f"{name!r} is no known unit. Mind its case, as in mg/dL, and write 1 for a pure number"
        ) from None
    if zero.magnitude or one.magnitude <= 0:  # no factor turns degC into K, or dB into a ratio
        return {Symbol(name, ((known, 1.0),)): 1.0}
    meaning = (*one.dimensionality.items(), (_SIZE, math.log(one.magnitude)))
    return {Symbol(name, meaning): 1.0}


def _as_one_symbol(text: str, size: float, unit: Unit) -> Unit:
    if size == 1:
        return unit
    meaning = product([(_meaning(unit), 1), ({_SIZE: math.log(size)}, 1)])
    return {Symbol(text, tuple(meaning.items())): 1.0}


def _in_full(text: str) -> str:
    """With one spelling of powers, and without a laboratory's shorthand."""
    text = re.sub("[⁰¹²³⁴⁵⁶⁷⁸⁹⁻]+", lambda own: "^" + own[0].translate(_SUPERSCRIPTS), text)
    text = re.sub(r"(?<=m) (?=Hg|H2O)", "", text.replace("**", "^"))
    text = re.sub(r"\bc(?:u\.? ?)?mm\b", "mm^3", text)
    text = re.sub(r"\b(m?g|gm) ?%", r"\1/dL", text)
    for short, volume, full in _SHORTHAND:
        text = re.sub(rf"(^|\()\s*(?:{short})(?={_PER}(?:{volume}))", rf"\g<1>{full}", text)
    if re.match(rf"\s*M{_PER}{_LITRE}", text):
        raise BFSRError("M could mean moles or millions here. Write mol/L or 10^6/L")
    return text


class _Reader:
    def __init__(self, text: str) -> None:
        self._text, self._at = _in_full(text), 0

    def _take(self, pattern: str | re.Pattern[str]) -> re.Match[str] | None:
        if match := re.compile(pattern).match(self._text, self._at):
            self._at = match.end()
        return match

    def expect(self, pattern: str) -> re.Match[str]:
        if match := self._take(pattern):
            return match
        rest = self._text[self._at :].strip()
        where = f"cannot be read from {rest!r} on" if rest else "ends too early"
        raise BFSRError(f"{self._text!r} {where}. Write it like kg/m^2, 10^9/L or mL/min/1.73m^2")

    def quotient(self) -> Unit:
        powers = [(self._product(), 1.0)] if not self._take(r"(?=\s*(/|per\b))") else []
        while sign := self._take(r"\s*(?:(/|per\b)|[*·⋅.\u00d7])"):
            powers.append((self._product(), -1.0 if sign[1] else 1.0))
        return product(powers)

    def _product(self) -> Unit:
        """A space or a hyphen binds more tightly than a slash, as in J/mol K and 1/person-year."""
        factors = [self._factor()]
        while self._take(rf"(?:\s+|-)(?=\(|{_NAME})"):
            factors.append(self._factor())
        return product((factor, 1) for factor in factors)

    def _factor(self) -> Unit:
        self._take(r"\s*")
        if self._take(r"\("):
            inner = self.quotient()
            self.expect(r"\s*\)")
            return product([(inner, self._exponent())])
        if ten := self._take(_POWER_OF_TEN):
            return _as_one_symbol(f"10^{ten[1]}", 10.0 ** int(ten[1]), {})
        start = self._at
        if not (number := self._take(rf"(?=[0.]*[1-9]){_NUMBER}")):
            return self._power()
        unit = self._power() if self._take(rf"\s*(?={_NAME})") else {}
        return _as_one_symbol(self._text[start : self._at], float(number[0]), unit)

    def _power(self) -> Unit:
        unit, bare = _named(self.expect(_NAME)[0]), self._take(r"-?[1-9]\b")  # as in m2 and s-1
        return product([(unit, float(bare[0]) if bare else self._exponent())])

    def _exponent(self) -> float:
        if not (match := self._take(_EXPONENT)):
            return 1.0
        return float(match[1] or match[2]) / int(match[3] or 1)


def read_unit(text: str) -> Unit:
    """Raises BFSRError with a clause on what is wrong. The text is never evaluated as code."""
    if len(text) > _LONGEST:
        raise BFSRError(f"the text is longer than {_LONGEST} characters")
    reader = _Reader(text)
    unit = reader.quotient()
    reader.expect(r"\s*\Z")
    return unit


def _power_text(symbol: Symbol, exponent: float) -> str:
    power = Fraction(exponent).limit_denominator(_LARGEST_DENOMINATOR)
    if power == 1:
        return symbol.text
    base = f"({symbol.text})" if symbol.text[0] in "0123456789." else symbol.text
    return f"{base}^{power}" if power.denominator == 1 else f"{base}^({power})"


def unit_text(unit: Unit) -> str:
    """As `read_unit` takes it."""
    above, below = (
        [_power_text(symbol, sign * power) for symbol, power in unit.items() if sign * power > 0]
        for sign in (1, -1)
    )
    divisor = f"({'*'.join(below)})" if len(below) > 1 else "".join(below)
    return ("*".join(above) or "1") + f"/{divisor}" * bool(below)
