"""Takes a draft's exponents to whole numbers and halves, where its fit allows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from .....formulas.evaluation import Array
from .draft import Draft, Fitter, fitted
from .variables import Variables

WORTH = 60  # a sketch's rows count as so many independent ones
_POWERS = np.array([-3, -2, -1.5, -1, -0.5, 0.5, 1, 1.5, 2, 3])
_HALF, _NOT_ZERO = 4.0, 3.0  # handicaps of an exponent's targets
_MOST_COST = 25.0
_NEAR_ONE = 0.25


def rounded(draft: Draft, rows: Variables) -> Iterator[Draft]:
    """For each of a few choices of the factors' powers: as round as its fit allows."""
    choices = [draft]
    for position in (draft.table.size + np.flatnonzero(draft.free[draft.table.size :])).tolist():
        tried = [
            fitted(_moved(own, position, target, rows), rows, 7)
            for own in choices
            for target in _near_powers(own.numbers[position])
        ]
        choices = sorted(tried, key=lambda own: own.misfit)[:3]
        choices = [own for own in choices if own.misfit < 1.5 * choices[0].misfit + rows.floor]
    if not choices or choices[0].misfit > 2 * draft.misfit + rows.floor:
        choices = [*choices[:1], draft]
    for own in choices:
        if own.misfit < np.inf:
            yield _with_unit_scales(_with_round_exponents(own, rows), rows)


def _near_powers(power: float) -> list[float]:
    """A large power is much like a large negative one. Roots and reciprocals come first."""
    distances = np.abs(1 / _POWERS - 1 / power) + 0.3 * np.abs(_POWERS - power)
    return _POWERS[np.argsort(distances + 0.3 * (np.abs(_POWERS) > 1))[:3]].tolist()


def _moved(draft: Draft, position: int, target: float, rows: Variables) -> Draft:
    """With another power on a factor, whose varying products make up for that at first order."""
    factor, ratio = draft.factors[position - draft.table.size], draft.numbers[position] / target
    moved = draft.fixed(position, target)
    if len(factor.parts) > 1 and not 0.5 < ratio < 2:
        parts = [p for p in factor.parts if draft.free[p * len(rows.logs)]]
        if Fitter(draft, rows).values(draft.numbers).bases[position - draft.table.size].max() < 2:
            moved = replace(moved, signs=moved.signs.copy())
            moved.table[parts, 0] += np.log(abs(ratio))
            moved.signs[parts] *= np.sign(ratio)
    return moved


def _with_round_exponents(draft: Draft, rows: Variables) -> Draft:
    """The surest exponent first. Each moves the others by their regression on it."""
    positions = np.arange(len(draft.numbers))
    waiting = draft.free & (positions % len(rows.logs) > 0) & (positions < draft.table.size)
    signed = np.append(False, rows.signed)[positions % len(rows.logs)]
    while waiting.any():
        fitter, free = Fitter(draft, rows), np.flatnonzero(draft.free)
        slopes = fitter.jacobian(draft.numbers, fitter.values(draft.numbers))
        noise = (draft.misfit + rows.floor / 2) * slopes.shape[1] / WORTH
        precision = slopes @ slopes.T / noise
        precision += (0.1 + 1e-13 * precision.trace()) * np.eye(len(free))
        if not np.isfinite(precision).all():
            break
        covariance, values = np.linalg.inv(precision), draft.numbers[free]
        open_, kept = waiting[free], draft.free.copy()
        while open_.any() and np.abs(values - draft.numbers[free]).max() < 0.6:
            i, target = _surest(values, covariance.diagonal(), open_, signed[free])
            open_[i] = False
            if target is not None:
                column = covariance[i] / covariance[i, i]
                values = values + column * (target - values[i])
                covariance = covariance - np.outer(column, covariance[i])
                values[i], kept[free[i]], covariance[i], covariance[:, i] = target, False, 0, 0
        numbers, waiting[free] = draft.numbers.copy(), open_
        numbers[free] = values
        draft = fitted(replace(draft, numbers=numbers, free=kept), rows, 3 if open_.any() else 6)
        if draft.misfit == np.inf:
            break
    return draft


def _with_unit_scales(draft: Draft, rows: Variables) -> Draft:
    """Without each inner scale that is 1 in the inputs' own units."""
    free = draft.free[: draft.table.size].reshape(draft.table.shape)
    units = draft.table[:, 1:] @ rows.centres
    distances = np.abs(draft.table[:, 0] - units)
    for p in np.argsort(distances):
        if p and distances[p] < _NEAR_ONE and free[p, 0] and not free[p, 1:].any():
            trial = fitted(draft.fixed(p * len(rows.logs), units[p]), rows, 5)
            if WORTH * np.log((trial.misfit + rows.floor) / (draft.misfit + rows.floor)) < 8:
                draft = trial
    return draft


def _surest(
    values: Array, variances: Array, open_: NDArray[np.bool_], signed: NDArray[np.bool_]
) -> tuple[int, float | None]:
    """Which exponent to settle next, and at what; None if it fits no round number."""
    places = np.flatnonzero(open_)
    targets = (np.floor(2 * values[places]) + np.arange(-1, 3)[:, None]) / 2
    costs = (targets - values[places]) ** 2 / variances[places].clip(1e-12, 0.15**2)
    costs += _HALF * (1 + 3 * signed[places]) * (targets % 1 > 0) + _NOT_ZERO * (targets != 0)
    best, second = np.sort(costs, axis=0)[:2]
    margins = np.where(best < _MOST_COST, np.minimum(second - best, 60) - best, -1e9 - 1 / best)
    k = int(margins.argmax())
    return int(places[k]), float(targets[costs[:, k].argmin(), k]) if best[k] < _MOST_COST else None
