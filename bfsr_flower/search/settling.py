"""Moves whole formulas to the mode of their posterior, where more than the sites' rows bear on it.

That is the memory of rows absorbed earlier, or the user's priors. Each round trip takes one damped
Gauss-Newton step for every formula. One that is linear in its constants needs a single step.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..bayes.coordinates import Coordinates
from ..bayes.curvature import Curvature
from ..formulas.evaluation import Array
from ..formulas.tree import Node, constants, parameters, with_constants
from ..protocol.dialogue import Dialogue
from ..protocol.messages import Measure
from .problem import Candidate, Problem

Priors = Mapping[str, tuple[float, float]]  # a mean and SD, by the constant's name
_MOST_TRIPS = 20
_CONVERGED = 1e-6  # the fall in deviance that a further step predicts


def beliefs_about(tree: Node, priors: Priors) -> dict[int, tuple[float, float]]:
    """The priors, by the position of their constant."""
    names = [f"c{leaf.label}" for leaf in parameters(tree)]
    return {i: priors[name] for i, name in enumerate(names) if name in priors}


def linearise(
    problem: Problem, candidates: Sequence[Candidate], charts: Sequence[Coordinates]
) -> Dialogue[list[Curvature | None]]:
    """Each formula's curvature over all rows, old ones too; None where it is undefined."""
    question = Measure(tuple(candidate.tree for candidate in candidates))
    moments = yield from problem.federation.measure(question, "fit")
    curvatures: list[Curvature | None] = []
    for i, (candidate, chart) in enumerate(zip(candidates, charts, strict=True)):
        chain = chart.jacobian()
        total = Curvature.of(i, moments, question.layout, chain)
        if candidate.memory:
            total += candidate.memory.curvature(np.array(constants(candidate.tree)), chain)
        curvatures.append(total if moments.defined[i] and np.isfinite(total.gram).all() else None)
    return curvatures


@dataclass
class _Descent:
    candidate: Candidate
    chart: Coordinates
    curvature: Curvature  # with each prior as one more row
    height: float  # minus twice the log posterior, but for a constant
    variance: float
    damping: float = 0.0

    @classmethod
    def at(
        cls,
        candidate: Candidate,
        chart: Coordinates,
        curvature: Curvature,
        problem: Problem,
        priors: Priors,
    ) -> "_Descent":
        values, chain = constants(candidate.tree), chart.jacobian()
        beliefs = beliefs_about(candidate.tree, priors).items()
        rows = np.reshape(
            [np.append(chain[i], mean - values[i]) / sd for i, (mean, sd) in beliefs],
            (-1, len(values) + 1),
        )
        bic = float(problem.likelihood.bic(curvature.rss, curvature.rows, len(values)))
        variance = problem.likelihood.sigma(curvature.rss, curvature.rows) ** 2
        return cls(
            replace(candidate, rss=curvature.rss, bic=bic),
            chart,
            replace(curvature, gram=curvature.gram + variance * rows.T @ rows),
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

    def trial(self) -> Candidate:
        (values,) = self.chart.constants((self.chart.estimate + self.shift())[None])
        values = np.where(np.isfinite(values), values, constants(self.candidate.tree))
        return replace(self.candidate, tree=with_constants(self.candidate.tree, values))


class Mode(NamedTuple):
    candidate: Candidate
    height: float  # minus twice the log posterior, but for a constant
    converged: bool


def settle(problem: Problem, starts: Sequence[Candidate], priors: Priors) -> Dialogue[list[Mode]]:
    """The best mode that each formula reaches from its starts, if it is defined at any."""
    descents: dict[int, _Descent] = {}
    trials = dict(enumerate(starts))
    for trip in range(_MOST_TRIPS):
        charts = [Coordinates(trial.tree, problem.schema.anchors) for trial in trials.values()]
        curvatures = yield from linearise(problem, list(trials.values()), charts)
        for (i, trial), chart, curvature in zip(trials.items(), charts, curvatures, strict=True):
            old = descents.get(i)
            new = curvature and _Descent.at(trial, chart, curvature, problem, priors)
            if new and (old is None or new.height < old.height):
                new.damping = old.damping / 10 if old else 0.0
                descents[i] = new
            elif old:
                old.damping = max(10 * old.damping, 1e-3)
        best: dict[str, _Descent] = {}
        for descent in descents.values():
            if descent.height < best.setdefault(descent.shape, descent).height:
                best[descent.shape] = descent
        moving = sorted(
            (i for i, descent in descents.items() if descent.gain() > _CONVERGED),
            key=lambda i: descents[i].height - best[descents[i].shape].height,
        )
        # Of several starts, ever fewer stay in the race.
        trials = {i: descents[i].trial() for i in moving[: len(best) + (32 >> trip // 2)]}
        if not trials:
            break
    return [Mode(d.candidate, d.height, d.gain() < 0.01) for d in best.values()]


def warn_if_moving(mode: Mode, warnings: list[str]) -> None:
    if not mode.converged:
        warnings.append(
            f"The constants were still moving after {_MOST_TRIPS} steps, so their values are rough."
        )
