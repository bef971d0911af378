"""Moves whole formulas to the mode of their posterior, where least squares alone does not find it.

That is so with another likelihood, with priors, or with the memory of rows absorbed earlier.
Each round trip takes one damped Gauss-Newton step for every formula.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ..bayes.coordinates import Coordinates
from ..bayes.curvature import Curvature
from ..bayes.moments import Moments
from ..formulas.evaluation import Array
from ..formulas.linear import linear_parts
from ..formulas.tree import Node, constants, with_constants
from ..protocol.dialogue import Dialogue
from ..protocol.messages import Measure
from .problem import Candidate, Problem

_MOST_TRIPS = 20
_CONVERGED = 1e-6  # the fall in deviance that a further step predicts
_SMALL_GAIN = 0.5
_ONE_MISS = 2 * np.log(2)  # the least deviance of a row on the wrong side of even odds


def whole(tree: Node) -> Measure:
    """The question whose answer gives a formula's `Curvature`."""
    return Measure((tree,), reference=tree)


def measure_whole(
    problem: Problem, candidates: Sequence[Candidate]
) -> Dialogue[list[list[Moments]]]:
    """For each formula, every site's answer to `whole`."""
    return problem.federation.measure_each([whole(c.tree) for c in candidates], "fit")


def curvature_of(
    problem: Problem,
    candidate: Candidate,
    chart: Coordinates,
    by_site: Sequence[Moments],
    without: str = "",
) -> Curvature | None:
    """Over all rows, old ones too, but for one site's; None where the formula is undefined."""
    chain, layout, parts = chart.jacobian(), whole(candidate.tree).layout, []
    if not without or len(by_site) > 1:
        moments = problem.federation.pooled(by_site, layout, without)
        if not moments.defined[0]:
            return None
        parts.append(Curvature.of(moments, layout, chain))
    if candidate.memory:
        parts.append(candidate.memory.curvature(np.array(constants(candidate.tree)), chain))
    total = sum(parts[1:], parts[0])
    return total if np.isfinite(total.gram).all() else None


def linearise(
    problem: Problem, candidates: Sequence[Candidate], charts: Sequence[Coordinates]
) -> Dialogue[list[Curvature | None]]:
    answers = yield from measure_whole(problem, candidates)
    return list(map(partial(curvature_of, problem), candidates, charts, answers))


@dataclass
class Descent:
    """The best point so far on a formula's way down, and the step from there."""

    candidate: Candidate
    chart: Coordinates
    curvature: Curvature  # with each prior as one more row
    height: float  # minus twice the log posterior, but for a constant
    variance: float
    damping: float = 0.0
    runs_off: bool = False

    @classmethod
    def at(
        cls,
        candidate: Candidate,
        chart: Coordinates,
        curvature: Curvature,
        problem: Problem,
        weight: float,
        bend: bool,
    ) -> "Descent":
        """`weight` is how many rows count."""
        values, chain = constants(candidate.tree), chart.jacobian()
        rows = np.reshape(
            [np.append(chain[i], m - values[i]) / sd for i, (m, sd) in candidate.beliefs.items()],
            (-1, len(values) + 1),
        )
        count = len(values) - bool(problem.schema.sites)  # the intercept is the offsets' average
        bic = float(problem.likelihood.bic(curvature.rss, weight, count))
        variance = problem.likelihood.sigma(curvature.rss, weight) ** 2
        gram = curvature.gram + variance * rows.T @ rows
        if not bend:
            parts = linear_parts(candidate.tree)
            inner = sorted(set(range(len(values))).difference(parts.weights, [parts.intercept]))
            gram[inner], gram[:, inner] = 0, 0
        return cls(
            replace(candidate, rss=curvature.rss, bic=bic),
            chart,
            replace(curvature, gram=gram),
            bic + float(rows[:, -1] @ rows[:, -1]),
            variance,
        )

    @property
    def shape(self) -> str:
        return self.candidate.tree.shape

    @np.errstate(all="ignore")
    def shift(self) -> Array:
        return self.curvature.inverse(self.damping)[0] @ self.curvature.gradient

    def gain(self) -> float:
        return float(self.shift() @ self.curvature.gradient) / self.variance

    def flattened(self, later: "Descent") -> bool:
        """Whether a full step gained little, and left far less curvature along its way.

        So it goes when classes are separated: the best constants lie at infinity.
        """
        shift = self.shift()
        shift[list(self.candidate.beliefs)] = 0  # a prior holds those, however flat the likelihood
        before, after = (shift @ d.curvature.information @ shift for d in (self, later))
        return bool(not self.damping and self.gain() < _SMALL_GAIN and after < 0.6 * before)

    def classifies_all(self, least_power: float) -> bool:
        """Whether no row is on the wrong side, while some weight is free to grow."""
        free = set(linear_parts(self.candidate.tree).weights).difference(self.candidate.beliefs)
        return bool(free) and self.candidate.rss < least_power * _ONE_MISS

    def followed_by(self, new: "Descent | None") -> "Descent":
        """Its trial's descent if that is lower, and else itself with a shorter step."""
        if new and new.height < self.height:
            return replace(new, damping=self.damping / 10)
        return replace(self, damping=max(10 * self.damping, 1e-3))

    def trial(self) -> Candidate:
        (values,) = self.chart.constants((self.chart.estimate + self.shift())[None])
        values = np.where(np.isfinite(values), values, constants(self.candidate.tree))
        return replace(self.candidate, tree=with_constants(self.candidate.tree, values))


class Mode(NamedTuple):
    candidate: Candidate
    height: float  # minus twice the log posterior, but for a constant
    converged: bool
    separated: bool


def settle(
    problem: Problem, starts: Sequence[Candidate], bend: bool = True
) -> Dialogue[list[Mode]]:
    """The best mode that each formula reaches from its starts, if it is defined at any.

    Without `bend`, only the intercept and the weights move.
    """
    descents: dict[int, Descent] = {}
    trials, enough = dict(enumerate(starts)), _CONVERGED if bend else _CONVERGED**0.5
    for trip in range(_MOST_TRIPS):
        charts = [Coordinates(trial.tree, problem.schema.anchors) for trial in trials.values()]
        curvatures = yield from linearise(problem, list(trials.values()), charts)
        for (i, trial), chart, curvature in zip(trials.items(), charts, curvatures, strict=True):
            old = descents.get(i)
            new = None
            if curvature:
                new = Descent.at(trial, chart, curvature, problem, problem.schema.rows, bend)
            if new and problem.schema.binary:
                new.runs_off = new.classifies_all(min(problem.federation.powers)) or bool(
                    old and old.flattened(new)
                )
            if old:
                descents[i] = old.followed_by(new)
            elif new:
                descents[i] = new
        best: dict[str, Descent] = {}
        for descent in descents.values():
            if descent.height < best.setdefault(descent.shape, descent).height:
                best[descent.shape] = descent
        moving = sorted(
            (i for i, d in descents.items() if d.gain() > enough and not d.runs_off),
            key=lambda i: descents[i].height - best[descents[i].shape].height,
        )
        # Of several starts, ever fewer stay in the race.
        trials = {i: descents[i].trial() for i in moving[: len(best) + (32 >> trip // 2)]}
        if not trials:
            break
    return [Mode(d.candidate, d.height, d.gain() < 0.01, d.runs_off) for d in best.values()]


def warn_if_moving(mode: Mode, problem: Problem) -> None:
    if not mode.converged:
        hint = " The classes may be separated: check that no input gives the outcome away."
        problem.warnings.append(
            f"The constants were still moving after {_MOST_TRIPS} steps, so their values are rough."
            + hint * problem.schema.binary
        )
