"""The first paper's method: local fits that are fused, and its priors."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from ...errors import BFSRError
from ...fitting.mode import TIE
from ...fitting.pooled import undefined
from ...fitting.problem import Candidate, Findings, Priors, Problem
from ...fitting.starts import Starts
from ...formulas.evaluation import Array
from ...formulas.tree import Node
from ...protocol.dialogue import Dialogue
from ...sampling.blocks import Point
from ...sampling.coordinates import Coordinates
from ...sampling.priors import informed_by
from ...statistics.curvature import Curvature, lengths
from ..method import Method, PriorPair
from ..reference.guide import Guide
from .fusion import fit_and_fuse
from .search import PaperSearch

_STARTS = 24  # for a given formula, each of which every site fits
_EVALUATIONS, _TOLERANCE = 200, 1e-10


class Paper(Method):
    name: ClassVar[str] = "paper"
    defaults: ClassVar[Mapping[str, Any]] = {
        "population": 100,
        "offspring": 100,
        "generations": 100,
        "size_penalty": 0.0,
        "fusion": "fedavg",
    }
    fusions: ClassVar[tuple[str, ...]] = ("fedavg", "laplace")
    corrects_handoffs: ClassVar[bool] = False

    def search(self, problem: Problem, guide: Guide | None) -> PaperSearch:
        return PaperSearch(problem)

    def prepared(self, problem: Problem, rows: Array) -> Problem:
        if problem.family.ancillary or problem.family.has_level:
            raise BFSRError(
                f"The method {self.name!r} cannot take the likelihood {problem.family.name!r}, "
                "since the paper fuses only a formula's constants. Use the method 'exact'."
            )
        return problem

    def finish(self, problem: Problem, findings: Findings) -> Dialogue[Findings]:
        """The fused constants stand."""
        yield from ()
        return findings

    def fit(self, problem: Problem, tree: Node, priors: Priors) -> Dialogue[Candidate]:
        """The best fused fit. Fusion knows no priors or bounds, so with some it is the mode."""
        initial = {name: mean for name, (mean, _) in priors.items()} | problem.config.initial_values
        trees = Starts(tree, problem.schema, problem.family).weighted(_STARTS, initial)
        fits = [*filter(None, (yield from fit_and_fuse(problem, trees, _EVALUATIONS, _TOLERANCE)))]
        if not fits:
            raise (yield from undefined(problem, Point(trees[0])))
        least = min(fit.bic for fit in fits)
        best = next(fit for fit in fits if fit.bic <= least + TIE)
        if not (priors or problem.bounds):
            return best
        return replace((yield from super().fit(problem, tree, priors)), local_fits=best.local_fits)

    def prior(
        self, problem: Problem, candidate: Candidate, chart: Coordinates, curvature: Curvature
    ) -> PriorPair:
        """The paper's, on a standardised scale.

        Each constant is normal around its estimate, with the variance max(range over sites, 1) in
        its units. Sigma, as a share of the outcome's SD, is InverseGamma(2, 1).
        """
        fits = candidate.local_fits
        assert fits is not None
        family, units = problem.family, np.ones(len(chart.estimate))
        if not candidate.standardised:
            # A constant's unit is the change that moves the formula by one SD of the outcome.
            effects = lengths(curvature.slopes) / math.sqrt(problem.schema.rows)
            units = np.where(curvature.slopes.any(axis=0), family.spread / effects, 1)
            fits = np.linalg.solve(chart.jacobian(), (fits - fits[0]).T).T
        deviations = units * np.sqrt(np.maximum(np.ptp(fits, axis=0) / units, 1))
        located = informed_by(chart.estimate, np.diag(1 / deviations), problem.beliefs(candidate))
        prior = located.with_scale(np.log([family.sd] * family.has_scale), 1.0, inverse_gamma=True)
        return PriorPair(prior, prior)
