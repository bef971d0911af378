"""The paper's Algorithm 2: local fits, fusion, the likelihood at the fused constants, and BIC."""

from collections.abc import Sequence

import numpy as np

from ...fitting.problem import Candidate, Problem
from ...formulas.tree import Node, labelled, parameters, with_constants
from ...protocol.dialogue import Dialogue
from ...protocol.questions import FitLocally, Score
from ...sampling.blocks import Point
from ...statistics.fusion import fedavg, precision_weighted


def fit_and_fuse(
    problem: Problem, trees: Sequence[Node], evaluations: int, tolerance: float
) -> Dialogue[list[Candidate | None]]:
    """A candidate for each tree, or None if it is undefined on some site's rows."""
    weighted = problem.config.fusion == "laplace"
    question = FitLocally(tuple(trees), evaluations, tolerance, weighted)
    answers = (yield from problem.federation.each(question, "fit")).values()
    rows = np.array([answer.rows for answer in answers])
    counts = [len(parameters(tree)) for tree in trees]
    fits = np.split(np.array([a.constants for a in answers]), np.cumsum(counts), axis=1)
    precisions = np.split(
        np.array([a.precisions for a in answers]), np.cumsum(np.square(counts)), axis=1
    )
    fused = {}
    for i in np.flatnonzero(np.all([answer.defined for answer in answers], axis=0)).tolist():
        if weighted:
            matrices = precisions[i].reshape(len(rows), counts[i], counts[i])
            fused[i] = with_constants(trees[i], precision_weighted(fits[i], rows, matrices))
        else:
            fused[i] = with_constants(trees[i], fedavg(fits[i], rows))

    candidates: list[Candidate | None] = [None] * len(trees)
    if fused:
        question_at_fused = Score(tuple(map(Point, fused.values())))
        scores = yield from problem.federation.total(question_at_fused, "evaluate")
        totals = zip(fused.items(), scores.defined, scores.deviances.tolist(), strict=True)
        for (i, tree), defined, deviance in totals:
            if defined:
                bic = float(problem.bic(deviance, counts[i]))
                candidates[i] = Candidate(Point(labelled(tree)), deviance, bic, local_fits=fits[i])
    return candidates
