"""Numbers as people read them."""

import math
from collections.abc import Mapping
from typing import Any

_MOST_NAMED = 2  # levels beside a reference
_NOISE = 1e-7  # of its own uncertainty: a smaller value is the rounding error of a zero


def short(value: float | None, digits: int = 3) -> str:
    """To so many significant digits, but with all digits before the point up to a billion."""
    if value is None:
        return "\u2013"
    return f"{value:.0f}" if 10**digits - 0.5 <= abs(value) < 1e9 else f"{value + 0.0:.{digits}g}"


def beside_sd(value: float, sd: float) -> str:
    """With enough digits to show the uncertainty."""
    value = 0.0 if abs(value) < _NOISE * sd < math.inf else value
    digits = (
        math.ceil(math.log10(abs(value)) - math.log10(sd)) + 2 if value and 0 < sd < math.inf else 4
    )
    return short(value, min(max(digits, 4), 15))


def beside(value: float | None, scale: float | None) -> str:
    """To the third digit of a scale, such as an interval's width."""
    if value is None or scale is None or not 0 < scale < math.inf:
        return short(value, 4)
    places = 2 - math.floor(math.log10(scale))
    if places <= 6 and abs(value) < 1e9:
        return f"{round(value, places) + 0.0:.{max(places, 0)}f}"
    return short(round(value, places), 15)


def share(value: float) -> str:
    """In per cent. Only none is 0%, and only all is 100%."""
    if 0 < value < 0.005 or 0.995 <= value < 1 - 1e-9:
        return "under 1%" if value < 0.5 else "over 99%"
    return f"{value:.0%}"


def effect_texts(effect: Mapping[str, Any]) -> list[str]:
    """The value and bounds of one of the summary's `effects`. A ratio near 1 gets more digits."""
    figures = [effect[key] for key in ("value", "lower_95", "upper_95")]
    if effect["measure"].endswith("ratio") and figures[2] - figures[1] > 0.05:
        return [f"{own:.2f}" if 0.1 <= own < 100 else short(own, 2) for own in figures]
    texts = span_texts(*figures)
    return [*texts] * (3 // len(texts))


def _end_text(end: str | float) -> str:
    return end if isinstance(end, str) else f"{end:.12g}"


def contrast_text(effect: Mapping[str, Any]) -> str:
    """Of one of the summary's `effects`."""
    others = effect["same_as_from"]
    if len(others) > _MOST_NAMED:
        others = [f"{len(others)} other levels"]
    return f"{_end_text(effect['to'])} against " + " or ".join([_end_text(effect["from"]), *others])


def group_text(where: Mapping[str, str | float]) -> str:
    return ", ".join(f"{name} is {_end_text(value)}" for name, value in where.items())


def effect_rows(effects: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """With text in place of mappings and lists, as a spreadsheet needs."""
    return [
        effect
        | {
            "where": group_text(effect["where"]),
            "same_as_from": " or ".join(effect["same_as_from"]),
        }
        for effect in effects
    ]


def p_text(p: float | None) -> str:
    """As journals print it, with a third place wherever two could hide the side of 0.05."""
    if p is None:
        return ""
    if not 0.001 <= p <= 0.99:
        return "<0.001" if p < 0.5 else ">0.99"
    return f"{p:.3f}" if p < 0.1 else f"{p:.2f}"


def span_texts(value: float, lower: float, upper: float) -> tuple[str, ...]:
    """An estimate and its bounds, to the interval's second digit; a value alone if it has none.

    However wide the interval is, no number is rounded to zero for that reason.
    """
    if not (width := upper - lower) > 0:
        return (short(value, 6),)
    value = 0.0 if abs(value) < _NOISE * width < math.inf else value
    size = max(map(abs, (value, lower, upper)))
    if size >= 1e6 and width > 1e-3 * size:
        return tuple(short(own) for own in (value, lower, upper))
    rounded = ((own, beside(own, min(5 * width, 100))) for own in (value, lower, upper))
    return tuple(
        text if abs(float(text) - own) <= abs(own) / 5 else short(own, 2) for own, text in rounded
    )
