"""Warns where the prediction intervals do not hold, and names the setting that would help."""

from collections.abc import Mapping

import numpy as np
from scipy.special import betainc

from ...families.numeric import NumericFamily
from ...fitting.problem import Problem
from ...formulas.evaluation import Array
from ...protocol.dialogue import called
from ...statistics.judging.performance import Performance
from ...tables.encoding import WEIGHTS

_CHANCE = 0.005  # of a false warning in a run, for each of the two checks
_LEVELS, _HARMLESS = (0.5, 0.95), (0.3, 0.88)  # shares of rows within their intervals
_SHIFTED = 0.25  # a site's level is off if that accounts for this share of its squared error


def _shortfall(covered: Array, rows: float, counting: float, chance: float) -> str:
    """In words, if clearly too few rows are covered. Each row is `counting` of a patient."""
    for level, harmless, inside in reversed([*zip(_LEVELS, _HARMLESS, covered, strict=True)]):
        outside = counting * (rows - inside)
        if inside < harmless * rows and betainc(outside, counting * inside + 1, 1 - level) < chance:
            return f"only {inside / rows:.0%} of outcomes lie in their {level:.0%} intervals"
    return ""


def check_calibration(problem: Problem, sites: Mapping[str, Performance], has_noise: bool) -> None:
    """On the training rows. `has_noise` says whether each site has a noise level of its own."""
    family, target = problem.family, problem.schema.target
    for name in (name for name, own in sites.items() if own.has_stray):
        problem.warn(
            "stray_outcome",
            f"At {called(name, 'site')}, one or a few values of {target!r} lie much further from "
            "their predictions than all others. The site should check them for a typing error or "
            "another unit; `bfsr predict` on its file shows which they are.",
        )
    sites = {name: own for name, own in sites.items() if own.covered and len(own.groups)}
    # The intervals are for an average row, so rows of other weights need not fill them.
    is_weighted = problem.federation.encoding.role(WEIGHTS)
    if sites and isinstance(family, NumericFamily) and not is_weighted:
        counting = min(problem.schema.rows / sum(own.rows for own in sites.values()), 1)
        if len(sites) > 1:
            _by_site(problem, sites, counting, family.variance_power != 0 and not has_noise)
        _along_predictions(problem, family, sites, counting)


def _by_site(
    problem: Problem, sites: Mapping[str, Performance], counting: float, could_have_noise: bool
) -> None:
    for name, own in sites.items():
        if text := _shortfall(np.array(own.covered), own.rows, counting, _CHANCE / 2 / len(sites)):
            rows, predicted, observed = own.groups.T[:3]
            shift, advice = rows @ (observed - predicted) / own.rows, ""
            if shift**2 > _SHIFTED * own.squared_error and not problem.effects:
                advice = f" They are {'higher' if shift > 0 else 'lower'} than predicted. Set "
                advice += "model.site_intercepts=true to give each site a level of its own."
            elif could_have_noise:
                advice = " Set model.site_noise=true to give each site a noise level of its own."
            problem.warn("site_miscalibrated", f"At site {name!r}, {text}.{advice}")


def _along_predictions(
    problem: Problem, family: NumericFamily, sites: Mapping[str, Performance], counting: float
) -> None:
    groups = np.vstack([own.groups for own in sites.values()])
    groups = groups[np.argsort(groups[:, 1], kind="stable")]
    places = (np.cumsum(groups[:, 0]) - groups[:, 0] / 2) / groups[:, 0].sum()
    for end, chosen in ("highest", places > 0.8), ("lowest", places < 0.2):
        rows, _, _, *covered = groups[chosen].sum(axis=0)
        if text := _shortfall(np.array(covered), rows, counting, _CHANCE / 4):
            advice = "If you know each row's precision, give it in data.weights."
            if family.is_count and not family.ancillary:
                advice = "Try model.likelihood=negative_binomial."
            elif end == "highest" and not family.is_positive and groups[:, 1:3].min() > 0:
                advice = "If all outcomes are above zero, try model.likelihood=gamma or lognormal."
            elif end == "lowest" and family.is_positive and not family.is_count:
                advice = "Try model.likelihood=student_t or gaussian."
            if any(own.code == "family_fits_better" for own in problem.warnings):
                advice = ""
            text = f"In the fifth of rows with the {end} predictions, {text}. {advice}"
            problem.warn("uneven_noise", text.rstrip())
            return
