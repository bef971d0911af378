"""The paper's baseline, reconstructed from its description of Dong et al. (2022).

It is the paper's genetic programming with no fitting: a formula keeps the random constants that it
was born with, each site scores it, and the coordinator takes the mode of those scores.
"""

from typing import ClassVar

import numpy as np

from ...fitting.problem import Candidate, Findings, Problem
from ...formulas.evaluation import Array
from ...formulas.tree import Node, map_leaves, number
from ...protocol.dialogue import Dialogue
from ...protocol.questions import Score
from ...sampling.blocks import Point
from ..reference.guide import Guide
from .method import Paper
from .search import PaperSearch, Ranked

_MOST_SHIFTS = 100


def weighted_mode(values: Array, weights: Array) -> Array:
    """For each column, where mean shift ends up from the weighted mean of its rows.

    The kernel is Gaussian, and its bandwidth is the column's weighted standard deviation.
    """
    weights = weights / weights.sum()
    mean = weights @ values
    bandwidth = np.sqrt(weights @ (values - mean) ** 2)
    z = (values - mean) / np.where(bandwidth > 0, bandwidth, 1)
    mode = np.zeros(len(mean))
    for _ in range(_MOST_SHIFTS):
        pull = weights[:, None] * np.exp(-((z - mode) ** 2) / 2)
        mode = (pull * z).sum(axis=0) / pull.sum(axis=0)
    return mean + bandwidth * mode


class MeanShiftSearch(PaperSearch):
    def score(self, batch: list[Node]) -> Dialogue[list[Ranked | None]]:
        if not batch:
            return []
        problem, rows = self._problem, self._problem.schema.rows
        sent = [Point(map_leaves(self._scaling.to_user(tree), _fixed)) for tree in batch]
        answers = (yield from problem.federation.each(Score(tuple(sent)), "evaluate")).values()
        defined = np.all([answer.defined for answer in answers], axis=0)
        sizes = np.array([answer.rows for answer in answers], float)
        deviances = np.array([answer.deviances for answer in answers])
        errors = weighted_mode(np.sqrt(deviances / sizes[:, None]), sizes)
        scored: list[Ranked | None] = [None] * len(batch)
        for i in np.flatnonzero(defined).tolist():
            tree, total = batch[i], float(deviances[:, i].sum())
            candidate = Candidate(
                sent[i],
                total,
                bic=float(problem.bic(total, tree.free)),
                penalty=self._config.size_penalty * tree.size,
                local_fits=np.empty((len(sizes), 0)),
                standardised=True,
            )
            # On the scale of BIC, so that a size penalty means the same as in other methods.
            fitness = float(problem.family.profile(rows * errors[i] ** 2, rows))
            scored[i] = Ranked(tree, candidate, fitness + candidate.penalty)
        return scored

    def finish(self, max_models: int) -> Dialogue[Findings]:
        """The fittest formula wins, and only its noise level gets a posterior."""
        findings = yield from super().finish(max_models)
        return Findings([self._population[0].candidate], findings.front)


def _fixed(leaf: Node) -> Node:
    return number(leaf.value) if leaf.free else leaf


class MeanShift(Paper):
    name: ClassVar[str] = "mean_shift"
    fits_constants: ClassVar[bool] = False

    def search(self, problem: Problem, guide: Guide | None) -> MeanShiftSearch:
        return MeanShiftSearch(problem)

    def prepared(self, problem: Problem, rows: Array) -> Problem:
        if not problem.family.predicts_outcomes:
            text = "mean_shift fits no constants, so its intervals have no width."
            problem.warn("constants_not_fitted", text)
        return super().prepared(problem, rows)
