"""The one mode finder: Gauss-Newton steps in a trust region, from many starts at once.

It minimises the *height*: minus twice the log posterior, but for a constant. All that it needs of
the rows is their `Curvature` at the points that it tries, so the same code runs over all sites,
where a batch of points costs a round trip, and on one site's rows.

Steps are taken in `Coordinates`, which centre the terms and keep their size, and each coordinate
is scaled by its effect on the fit. Under least squares the constants that enter linearly are solved
for at every point (variable projection, after Golub and Pereyra), so that only the others have to
be found. A step that would cross a bound gives way to the best one within the bounds.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ..families.family import Family
from ..formulas.evaluation import Array
from ..formulas.linear import linear_constants, linear_parts
from ..formulas.tree import Node
from ..sampling.blocks import Point
from ..sampling.coordinates import Coordinates
from ..sampling.limits import Limits, bounded_solution
from ..sampling.priors import Beliefs, Prior
from ..statistics.curvature import Curvature, Spectrum, lengths
from .memory import Memory

# Gains and gaps are in units of height, where 1 is one standard error squared.
MOST_STEPS = 100
TIE = 1e-4  # of equally good modes the first is taken, whatever rounding error says
_ROUGH = 1e-3  # the tolerance of a start that does not lead its race
_ROUNDING = 1e-6  # a smaller gain may be lost in the rounding error of a height
_CANCELLED = 1e-26  # the share of a deviance below which what a projection leaves is rounding
_CONVERGED = 0.01
_AT_A_KINK = 1.0  # the gain that slopes may promise at a true minimum which is not smooth
_STEPS_TO_CATCH_UP = 40
_DAMPINGS = np.append(0, np.geomspace(1e-24, 1e24, 193))[:, None]
_SHRINK = 0.25  # of the radius, after a step that failed
_SMALL_GAIN, _FLATTENED = 0.5, 0.6  # see `_Descent._runs_off`

Constraint = Callable[[Node], bool]
# Gives the curvature at each point, which comes with the number of its objective.
Expander = Callable[[list[tuple[int, Point]]], Generator[Any, Any, Sequence[Curvature | None]]]


@dataclass(frozen=True)
class Objective:
    """One formula's mode to find."""

    starts: Sequence[Coordinates]  # each is about its origin
    family: Family
    beliefs: Beliefs = field(default_factory=dict)  # on coordinates that are plain in every start
    memory: Memory | None = None  # of further rows
    free: Sequence[int] | None = None  # the positions that may move; by default all
    allowed: Constraint | None = None  # no step leads to a formula that it refuses
    tolerance: float = 1e-10  # the gain below which a further step is not worth checking
    least_power: float | None = None  # of any row; if given, a run to infinity is stopped
    prior: Prior | None = None  # in place of beliefs; its scale is taken as known
    limits: Limits = field(default_factory=Limits)  # on plain coordinates; every start is within


class Mode(NamedTuple):
    point: Point
    coordinates: Coordinates
    estimate: Array  # the point, in those coordinates
    curvature: Curvature  # likewise; of all rows, remembered ones too, and without the priors
    slopes: Array  # the curvature's, with a further row for each prior
    height: float
    gain: float  # of height, that the slopes still promise
    converged: bool
    runs_off: bool  # the best weights lie at infinity


class _Step(NamedTuple):
    shift: Array
    length: float
    gain: float


class _Position:
    """A point, with the least squares problem whose solution is the next step."""

    def __init__(self, descent: "_Descent", at: Array, curvature: Curvature) -> None:
        self._descent, solved = descent, descent.solved
        self._settle(at, curvature)
        first = self.dispersion
        for _ in range(MOST_STEPS if solved else 0):  # only a prior makes it take more than one
            before, shift = self.height, np.zeros(len(at))
            shift[solved] = Spectrum.of(self.slopes[:, solved]).solve(self._residuals)
            there = self.curvature.moved(shift)
            lost = _CANCELLED * curvature.deviance
            self._settle(self.at + shift, replace(there, excess=there.excess + lost))
            if not len(descent.prior_rows) or before - self.height < descent.objective.tolerance:
                break
        # The slopes by inner constants were taken at the old weights, and the residuals lose
        # their digits if they were far larger. Then this very point is worth measuring again.
        moved = np.abs(self.at - at)[descent.weights] > 0.3 * np.abs(self.at)[descent.weights]
        self.is_stale = bool(descent.searched and moved.any()) or first > 1e6 * self.dispersion
        self._plan()

    def _settle(self, at: Array, curvature: Curvature) -> None:
        descent, family = self._descent, self._descent.objective.family
        self.at, self.curvature, deviance = at, curvature, curvature.deviance
        self.dispersion = descent.dispersion or family.dispersion(deviance, curvature.rows)
        misses, sigma = descent.prior_rows @ (descent.prior_mean - at), self.dispersion**0.5
        self.height = float(misses @ misses) + (
            deviance / descent.dispersion
            if descent.dispersion
            else float(family.profile(deviance, curvature.rows))
        )
        self.slopes = np.vstack([curvature.slopes, sigma * descent.prior_rows])
        self._residuals = np.append(curvature.residuals, sigma * misses)

    def _plan(self) -> None:
        self._linear = Spectrum.of(self.slopes[:, self._descent.solved])
        self._own = self.slopes[:, self._descent.searched]
        explained = self._linear.left @ (self._linear.left.T @ self._own)
        self._spectrum = Spectrum.of(self._own - explained, lengths(self._own))
        self._pull = self._spectrum.left.T @ self._residuals
        self.gain = float(self._pull @ self._pull) / self.dispersion
        if self._descent.objective.limits and math.isfinite(self.gain):
            self.gain = self.step(math.inf).gain

    def step(self, radius: float) -> _Step:
        """The least damped step whose own effects on the fit are within the radius."""
        values, descent = self._spectrum.values, self._descent
        steps = self._pull * values / (values**2 + _DAMPINGS)
        sizes = np.linalg.norm(steps, axis=1)
        chosen = min(int((sizes > radius).sum()), len(sizes) - 1)
        shift, change, length = np.zeros(len(self.at)), values * steps[chosen], sizes[chosen]
        shift[descent.searched] = steps[chosen] @ self._spectrum.right / self._spectrum.scale
        if not descent.objective.limits.hold(self.at + shift):
            shift[descent.searched] = self._bounded_shift(radius)
            scaled = shift[descent.searched] * self._spectrum.scale
            change, length = values * (self._spectrum.right @ scaled), np.linalg.norm(scaled)
        shift[descent.solved] = -self._linear.solve(self._own @ shift[descent.searched])
        gain = float(change @ (2 * self._pull - change)) / self.dispersion
        return _Step(shift, float(length), gain)

    def _bounded_shift(self, radius: float) -> Array:
        """Of the searched coordinates."""
        spectrum, descent = self._spectrum, self._descent
        ends = descent.objective.limits.ends(len(self.at))
        lows, highs = ((own - self.at)[descent.searched] for own in ends)
        slopes, scale = spectrum.values[:, None] * spectrum.right, spectrum.scale

        def damped(i: int) -> Array:
            matrix = np.vstack([slopes, _DAMPINGS[i] ** 0.5 * np.eye(len(scale))])
            target = np.pad(self._pull, (0, len(scale)))
            found, sides = bounded_solution(matrix, target, lows * scale, highs * scale)
            return np.select([sides < 0, sides > 0], [lows, highs], found / scale)

        def is_short(shift: Array) -> bool:
            return bool(np.linalg.norm(shift * scale) <= radius)

        if is_short(full := damped(0)):
            return full
        return damped(
            bisect_left(range(len(_DAMPINGS) - 1), True, key=lambda i: is_short(damped(i)))
        )


class _Descent:
    """One start's way down."""

    def __init__(self, objective: Objective, coordinates: Coordinates) -> None:
        start, size = coordinates.origin, len(coordinates.estimate)
        self.objective, self._coordinates, self._origin = objective, coordinates, start
        free = range(size) if objective.free is None else objective.free
        linear = linear_constants(start.formula) if objective.family.is_least_squares else []
        linear = [i for i in linear if i not in objective.limits.positions]
        self.solved = [i for i in free if i in linear]
        self.searched = [i for i in free if i not in linear]
        self._parts = linear_parts(start.formula)
        self.weights = [i for i in self.solved if i != self._parts.intercept]
        self._set_prior(size)
        self.position: _Position | None = None
        self._pending = [_Step(np.zeros(size), 0.0, 0.0)]
        self._radius, self._failed, self._stalled, self.runs_off = math.inf, False, False, False

    def _set_prior(self, size: int) -> None:
        """As rows whose squared misses add to the height."""
        beliefs, prior, self.dispersion = self.objective.beliefs, self.objective.prior, 0.0
        if prior:
            self.prior_mean = prior.mean[:size]
            located = Prior(np.zeros(size), prior.leading(size).root)
            self.prior_rows = located.standardise(np.eye(size)).T
            self.dispersion = math.exp(2 * prior.mean[size:].sum())
        else:
            means, deviations = np.reshape(list(beliefs.values()), (-1, 2)).T
            self.prior_mean = means @ np.eye(size)[list(beliefs)]
            self.prior_rows = np.eye(size)[list(beliefs)] / deviations[:, None]

    @property
    def height(self) -> float:
        return self.position.height if self.position else math.inf

    @property
    def gain(self) -> float:
        return self.position.gain if self.position else 0.0

    @property
    def is_stale(self) -> bool:
        return bool(self.position and self.position.is_stale)

    def _moved(self, at: Array, step: _Step) -> Array:
        limits = self.objective.limits
        return limits.moved(at, step.shift) if limits else at + step.shift

    def _point(self, at: Array) -> Point | None:
        values = self._coordinates.values(at)
        return self._origin.at(values) if np.isfinite(values).all() else None

    def _allowed_step(self, position: _Position, radius: float) -> tuple[_Step, Point | None]:
        """Shortened, without asking anyone, until the constraint allows it."""
        allowed = self.objective.allowed
        for _ in range(MOST_STEPS):
            step = position.step(radius)
            point = self._point(self._moved(position.at, step))
            if point and (allowed is None or allowed(point.formula)):
                return step, point
            radius = step.length / 2
        return position.step(0.0)._replace(gain=0.0), None

    def trials(self, tolerance: float) -> list[Point]:
        """The points to measure next; none once it has arrived."""
        if (position := self.position) is None:
            return [self._origin] * len(self._pending)
        options = []
        if not (self._stalled or self.runs_off):
            options = [self._allowed_step(position, self._radius)]
            if self._failed:  # a round trip costs more than a second try in it
                options.append(self._allowed_step(position, _SHRINK * options[0][0].length))
            least = max(tolerance, _ROUNDING * self._failed)
            options = [(step, point) for step, point in options if step.gain > least]
        if position.is_stale:
            options.append((_Step(0 * position.at, 0.0, 0.0), self._point(position.at)))
        self._pending = [step for step, point in options if point]
        return [point for _, point in options if point]

    def _position(self, at: Array, curvature: Curvature | None) -> _Position | None:
        if curvature and (memory := self.objective.memory):
            curvature = memory.added_to(curvature, self._coordinates.values(at))
        if curvature is None:
            return None
        curvature = curvature.through(self._coordinates.jacobian(at))
        if not (np.isfinite(curvature.root).all() and curvature.rows > 0):
            return None
        position = _Position(self, at, curvature)
        return position if math.isfinite(position.height + position.gain) else None

    def observe(self, curvatures: Sequence[Curvature | None]) -> None:
        """Takes the curvature at each of the last `trials`."""
        old, steps, self._pending = self.position, self._pending, []
        at = old.at if old else self._coordinates.estimate
        found = [
            self._position(self._moved(at, s), c) for s, c in zip(steps, curvatures, strict=True)
        ]
        if old is None:
            self.position = found[0]
            self.runs_off = bool(found[0] and self._runs_off(found[0], found[0], steps[0]))
            return
        tried = [(new, step) for new, step in zip(found, steps, strict=True) if step.gain]
        better = [(new, step) for new, step in tried if new and _improves(new, old)]
        self._failed = not (better or old.is_stale)
        if better:
            new, step = min(better, key=lambda pair: pair[0].height)
            as_predicted = old.height - new.height > 0.3 * step.gain - _ROUNDING
            self._radius = max(self._radius, 3 * step.length) if as_predicted else step.length / 2
            if step is not tried[0][1]:
                self._radius = step.length
            self.position, self.runs_off = new, self._runs_off(old, new, step)
        elif old.is_stale:
            again = None if steps[-1].gain else found[-1]
            self.position = again if again and again.height < old.height + 1 else old
            self.position.is_stale &= self.position.height < old.height - 1
        else:
            self._radius = _SHRINK * steps[-1].length
            self._stalled = old.gain < _ROUNDING

    def _runs_off(self, old: _Position, new: _Position, step: _Step) -> bool:
        """Whether the weights are on their way to infinity, as when classes are separated.

        They are if no row is on the wrong side. They also are if a full step gained little, and
        left far less curvature along its way.
        """
        objective, family = self.objective, self.objective.family
        if objective.least_power is None or not family.can_separate:
            return False
        lows, highs = objective.limits.ends(len(new.at))
        is_open = np.isinf(np.where(new.at < 0, lows, highs))
        unbound = [i for i in self._parts.outer if i not in objective.beliefs and is_open[i]]
        if not set(unbound) & set(self._parts.weights):
            return False
        if new.curvature.deviance < objective.least_power * family.separated_deviance:
            return True
        along = [
            np.linalg.norm(p.curvature.slopes[:, unbound] @ step.shift[unbound]) for p in (old, new)
        ]
        is_full = step.gain > 0.99 * old.gain
        return bool(
            is_full and old.gain < _SMALL_GAIN and along[1] ** 2 < _FLATTENED * along[0] ** 2
        )

    def mode(self) -> Mode | None:
        if (position := self.position) is None:
            return None
        at, curvature, height = position.at, position.curvature, position.height
        step, point = self._allowed_step(position, self._radius)
        arrived = step.gain <= max(self.objective.tolerance, _ROUNDING)
        if point and position.gain <= self.objective.tolerance:  # too short to need checking
            at, curvature = self._moved(at, step), curvature.moved(step.shift)
        if (point := self._point(at)) is None:
            return None
        held_back = step.length < position.step(self._radius).length
        chart, slopes, gain = self._coordinates, position.slopes, position.gain
        converged = gain < (_AT_A_KINK if arrived else _CONVERGED) or (arrived and held_back)
        return Mode(point, chart, at, curvature, slopes, height, gain, converged, self.runs_off)


def _improves(new: _Position, old: _Position) -> bool:
    """Where heights differ only by rounding error, the slopes decide."""
    if old.gain < TIE and abs(new.height - old.height) < _ROUNDING:
        return new.gain < old.gain
    return new.height < old.height


def _leader(descents: Sequence[_Descent]) -> _Descent:
    least = min(descent.height for descent in descents)
    return next(descent for descent in descents if descent.height <= least + TIE)


def _contenders(descents: list[_Descent], steps: int) -> list[_Descent]:
    """Ever fewer starts stay in a race. The second step is the first with slopes to judge by."""
    leader, running = _leader(descents), [d for d in descents if d.position]
    if steps < 2:
        return running or [leader]
    room = max(4, 48 >> steps // 3) if steps < _STEPS_TO_CATCH_UP else 0
    hopeful = [d for d in running if d.height - 10 * d.gain - 1 < leader.height or d.is_stale]
    kept = sorted(hopeful, key=lambda d: round((d.height - d.gain / 2) / TIE))[:room]
    return [descent for descent in descents if descent is leader or descent in kept]


def find_modes(
    objectives: Sequence[Objective], expand: Expander
) -> Generator[Any, Any, list[Mode | None]]:
    """Each objective's best mode, or None if its formula is undefined at every start."""
    races = [[_Descent(objective, start) for start in objective.starts] for objective in objectives]
    for steps in range(1, MOST_STEPS + 1):
        trials = []
        with np.errstate(all="ignore"):
            for number, race in enumerate(races):
                leader, tolerance = _leader(race), objectives[number].tolerance
                for descent in race:
                    points = descent.trials(tolerance if descent is leader else _ROUGH)
                    trials += [(number, descent, points)] * bool(points)
        if not trials:
            break
        answers = iter((yield from expand([(n, p) for n, _, points in trials for p in points])))
        with np.errstate(all="ignore"):
            for _, descent, points in trials:
                descent.observe([next(answers) for _ in points])
        races = [_contenders(race, steps) for race in races]
    with np.errstate(all="ignore"):
        return [_leader(race).mode() for race in races]


def mode_at_hand(objective: Objective, expand: Callable[[Point], Curvature | None]) -> Mode | None:
    """Where a point's curvature takes no round trip."""

    def at_once(trials: list[tuple[int, Point]]) -> Generator[None, None, list[Curvature | None]]:
        yield from ()
        return [expand(point) for _, point in trials]

    try:
        next(find_modes([objective], at_once))
    except StopIteration as stop:
        return stop.value[0]
    raise AssertionError("rows at hand need no round trip")
