"""What a method owns: its defaults, its search, its fit of a given formula, and its prior.

The study asks a method for each of these, and never which one it is. What is not overridden here
gives the result of the pooled rows.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from ..config import SearchConfig
from ..families.family import Family
from ..fitting.finishing import finish
from ..fitting.given import fit_given
from ..fitting.problem import Candidate, Findings, Priors, Problem
from ..formulas.evaluation import Array
from ..formulas.tree import Node
from ..protocol.dialogue import Dialogue
from ..sampling.coordinates import Coordinates
from ..sampling.priors import Prior, informed_by
from ..statistics.curvature import Curvature
from .loop import Search
from .reference.guide import Guide

# The prior that is sampled holds at most one part in this many of the rows' information.
_PRIOR_SHARE = 100


class PriorPair(NamedTuple):
    for_draws: Prior
    for_evidence: Prior


class Method(ABC):
    name: ClassVar[str]
    defaults: ClassVar[Mapping[str, Any]]  # of those `search` settings that have none of their own
    fusions: ClassVar[tuple[str, ...]] = ("exact",)  # the values of `search.fusion` that it takes
    own_settings: ClassVar[tuple[str, ...]] = ()  # that only the methods which list them take
    fits_constants: ClassVar[bool] = True
    takes_a_guide: ClassVar[bool] = False  # its search starts from a reference model
    chooses_family: ClassVar[bool] = False  # under `auto`; a paper's method keeps its paper's
    revises_findings: ClassVar[bool] = False  # into a readable form, and an unsound one gives way
    needs_only_totals: ClassVar[bool] = False  # so that it can run on secure sums
    keeps_to_a_limit: ClassVar[bool] = False  # that of a policy, on all terms together
    corrects_handoffs: ClassVar[bool] = True  # by importance sampling, after the last site

    @abstractmethod
    def search(self, problem: Problem, guide: Guide | None) -> Search[Any, Any]: ...

    def powers(self, rows: Array, config: SearchConfig) -> Array:
        """Of the likelihoods of sites with so many rows."""
        return np.ones(len(rows))

    def size_limit(self, family: Family, rows: float) -> int:
        """The default of `search.max_size`."""
        return family.max_size

    def prepared(self, problem: Problem, rows: Array) -> Problem:
        """The problem as this method takes it, given the sites' rows. May refuse or warn."""
        return problem

    def finish(self, problem: Problem, findings: Findings) -> Dialogue[Findings]:
        """What it does with its search's formulas before they get a posterior."""
        return finish(problem, findings)

    def fit(self, problem: Problem, tree: Node, priors: Priors) -> Dialogue[Candidate]:
        """A given formula's constants."""
        return fit_given(problem, tree, priors)

    def prior(
        self, problem: Problem, candidate: Candidate, chart: Coordinates, curvature: Curvature
    ) -> PriorPair:
        """The evidence is that of a unit-information prior: the information of one average row.

        On few rows such a prior would narrow the intervals, so the draws are of a wider one. It
        is flat enough to give the t intervals where the formula is linear.
        """
        family, rows, beliefs = problem.family, problem.schema.rows, problem.beliefs(candidate)
        spare = max(rows - len(chart.estimate), 1.0)

        def prior(counted: float, widening: float) -> Prior:
            sigma = math.sqrt(family.dispersion(curvature.deviance, counted))
            located = informed_by(chart.estimate, curvature.slopes / (sigma * widening), beliefs)
            # One row's information on the log of a scale is 2.
            log_scale = np.log([sigma] * family.has_scale)
            return located.with_scale(log_scale, widening / math.sqrt(2 * rows))

        # A t interval's ends come from draws with a large sigma, for which it has to be flat too.
        tails = float(stdtrit(spare, 0.975) / ndtri(0.975)) if family.has_scale else 1.0
        wide = prior(spare, tails**2 * math.sqrt(max(rows, _PRIOR_SHARE)))
        return PriorPair(wide, prior(rows, math.sqrt(rows)))
