"""Numbers as people read them."""

import math


def short(value: float | None, digits: int = 3) -> str:
    """To so many significant digits, but with all digits before the point up to a billion."""
    if value is None:
        return "\u2013"
    return f"{value:.0f}" if 10**digits - 0.5 <= abs(value) < 1e9 else f"{value + 0.0:.{digits}g}"


def beside_sd(value: float, sd: float) -> str:
    """With enough digits to show the uncertainty."""
    digits = math.ceil(math.log10(abs(value)) - math.log10(sd)) + 2 if value and sd else 4
    return short(value, min(max(digits, 4), 15))


def beside(value: float | None, scale: float) -> str:
    """To the third digit of a scale, such as an interval's width."""
    if value is None or not scale > 0:
        return short(value, 4)
    places = 2 - math.floor(math.log10(scale))
    if places <= 6 and abs(value) < 1e9:
        return f"{round(value, places) + 0.0:.{max(places, 0)}f}"
    return short(round(value, places), 15)
