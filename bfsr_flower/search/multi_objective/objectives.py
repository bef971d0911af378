"""What `multi_objective` minimises, and the rule that recommends one formula from its front."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...config import SearchConfig
from ...fitting.problem import Candidate, Problem
from ...formulas.evaluation import Array
from ...formulas.tree import parameters
from ...protocol.dialogue import Dialogue
from ...protocol.questions import Score

# A smaller gap in BIC is barely worth a mention (Kass and Raftery). Among dozens of formulas that
# fit alike, one is always ahead by this much at the worst site through luck.
_TIE = 2.0


class Assessed(NamedTuple):
    candidate: Candidate
    losses: dict[str, Array]  # for each objective, its value at each site

    def vector(self) -> Array:
        return np.concatenate(list(self.losses.values()))


def assess(problem: Problem, candidates: Sequence[Candidate]) -> Dialogue[list[Assessed | None]]:
    """One round trip, in which each site scores each formula. None if one is undefined there."""
    federation, wanted = problem.federation, problem.config.objectives
    figures = tuple(name for name in wanted if name not in ("bic", "size"))
    question = Score(tuple(candidate.point for candidate in candidates), figures)
    answers = (yield from federation.each(question, "evaluate")).values()
    defined = np.all([answer.defined for answer in answers], axis=0)
    rows = np.array([answer.rows for answer in answers])
    errors = np.array([answer.deviances for answer in answers]).T / rows
    measured = np.stack([answer.figures for answer in answers], axis=-1)
    results: list[Assessed | None] = [None] * len(candidates)
    for i in np.flatnonzero(defined).tolist():
        candidate = candidates[i]
        losses = dict(zip(figures, measured[:, i], strict=True))
        losses["bic"] = _site_bics(
            problem, candidate, errors[i], rows * [*federation.powers.values()]
        )
        shown = {
            "loss": losses["bic"],
            problem.family.error_figure: problem.family.error(errors[i]),
        }
        shown |= {name: losses[name] for name in figures}
        columns = {
            f"{name}_{site}": float(value)
            for name, values in shown.items()
            for site, value in zip(federation.sites, values, strict=True)
        }
        if "size" in wanted:
            columns["size"] = size = candidate.tree.size
            losses["size"] = np.array([size])
        if "kendall" in wanted:
            losses["kendall"] = 1 - losses["kendall"]
        chosen = {name: losses[name] for name in wanted}
        results[i] = Assessed(replace(candidate, objectives=columns), chosen)
    return results


def _site_bics(problem: Problem, candidate: Candidate, errors: Array, counted: Array) -> Array:
    """Each site's BIC as if it had `counted` rows, with its share of the price of the formula.

    All sites pay for the constants together. Were each to pay in full, ten sites would choose a
    formula fit for a tenth of the rows. The outcome is standardised, since otherwise its unit
    would favour large sites or small ones.
    """
    family = problem.family
    deviances = [family.profile(m * e, m) for m, e in zip(counted, errors, strict=True)]
    unit = 2 * np.log(family.sd) * family.has_scale
    price = len(parameters(candidate.tree)) * np.log(counted.sum()) + candidate.penalty
    return np.array(deviances) + (price / counted.sum() - unit) * counted


def preference(assessed: Sequence[Assessed], config: SearchConfig) -> Array:
    """Lowest for the formula to recommend.

    Each objective is taken at its worst site, or averaged over sites, and scaled from 0 at the
    best of these formulas to 1 at the worst. A formula is as good as its weakest objective, and
    the averages break ties.
    """
    means = np.array([[values.mean() for values in a.losses.values()] for a in assessed])
    table = means
    if config.recommend == "worst_site":
        table = np.array([[values.max() for values in a.losses.values()] for a in assessed])
        ties = [_TIE * (name == "bic") for name in assessed[0].losses]
        table = np.maximum(table, table.min(axis=0) + ties)
    scaled = _scaled(table)
    if "size" in config.objectives:  # or the largest would score worst, however small it is
        sizes = table[:, (column := config.objectives.index("size"))]
        scaled[:, column] = (sizes - sizes.min()) / config.max_size
    return scaled.max(axis=1) + 1e-9 * _scaled(means).mean(axis=1)


def _scaled(table: Array) -> Array:
    widths = np.ptp(table, axis=0)
    return (table - table.min(axis=0)) / np.where(widths > 0, widths, 1)
