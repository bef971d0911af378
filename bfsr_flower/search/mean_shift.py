"""The paper's baseline, reconstructed from its description of Dong et al. (2022).

It is the paper's genetic programming with no fitting: a formula keeps the random constants that it
was born with, each site scores it, and the coordinator takes the mode of those scores.
"""

import numpy as np

from ..formulas.evaluation import Array
from ..formulas.tree import Node, map_leaves, number
from ..protocol.dialogue import Dialogue
from ..protocol.messages import Score
from .paper import Individual, PaperMethod
from .problem import Candidate, Findings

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


class MeanShiftMethod(PaperMethod):
    def score(self, batch: list[Node]) -> Dialogue[list[Individual | None]]:
        if not batch:
            return []
        problem, rows = self._problem, self._problem.schema.rows
        sent = [map_leaves(self._scaling.to_user(tree), _fixed) for tree in batch]
        answers = yield from problem.federation.ask(Score(tuple(sent)), "evaluate")
        defined = np.all([answer.defined for answer in answers], axis=0)
        sizes = np.array([answer.rows for answer in answers], float)
        rss = np.array([answer.rss for answer in answers])
        errors = weighted_mode(np.sqrt(rss / sizes[:, None]), sizes)
        scored: list[Individual | None] = [None] * len(batch)
        for i in np.flatnonzero(defined).tolist():
            tree, total = batch[i], float(rss[:, i].sum())
            candidate = Candidate(
                sent[i],
                total,
                bic=float(problem.likelihood.bic(total, rows, tree.free)),
                penalty=self._config.size_penalty * tree.size,
                local_fits=np.empty((len(sizes), 0)),
                standardised=True,
            )
            # On the scale of BIC, so that a size penalty means the same as in other methods.
            fitness = float(problem.likelihood.deviance(rows * errors[i] ** 2, rows))
            scored[i] = Individual(tree, candidate, fitness + candidate.penalty)
        return scored

    def finish(self, max_models: int) -> Dialogue[Findings]:
        """The fittest formula wins, and only its noise level gets a posterior."""
        findings = yield from super().finish(max_models)
        return Findings([self._population[0].candidate], findings.front)


def _fixed(leaf: Node) -> Node:
    return number(leaf.value) if leaf.free else leaf
