"""A noise level for each site. Its likelihood gets a power inverse to its variance."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, digamma

from ..families.numeric import SIGMA, NumericFamily
from ..fitting.finishing import refitted
from ..fitting.problem import Candidate, Findings, Problem
from ..formulas.evaluation import Array
from ..protocol.answers import Description
from ..protocol.dialogue import Dialogue
from ..protocol.questions import Compare, Gauge
from ..results.records import OffsetRecord, PosteriorRecord
from ..statistics.mixtures import spread_levels
from .outcome_model import parameters_of, with_own_effects

_LOG_VARIANCES = np.arange(-10, 12.1, 0.25)  # that are tried, about that of the whole study
_TURNS, _SAME_POWER = 6, 0.02
_PRIOR_ROWS = 4  # of the sites' typical noise, so that a small site's luck does not decide the fit


class Width(NamedTuple):
    variance: float  # the family's first parameter, to its `variance_power`
    rows: float  # that it rests on


Widths = Mapping[str, Width]


def variance_power(problem: Problem) -> float:
    assert isinstance(problem.family, NumericFamily)
    return problem.family.variance_power


def own_widths(
    problem: Problem, candidate: Candidate, sites: Mapping[str, Description]
) -> Dialogue[Widths]:
    """Each site's, around the candidate's predictions."""
    family, power, point = problem.family, variance_power(problem), candidate.point
    start = parameters_of(problem, candidate)
    trials = np.tile(start, (len(_LOG_VARIANCES), 1))
    trials[:, 0] += np.sort(_LOG_VARIANCES / power)
    own, used = yield from with_own_effects(problem, candidate)
    question = Gauge(Compare(own, (family,), (trials,)))
    answers = yield from problem.federation.each(question, "evaluate")
    logs = power * np.concatenate([answers[site].values for site in sites])
    rows = np.array([site.patients for site in sites.values()], float)
    # Each site's rows have helped to fit the constants, and perhaps its own intercept.
    spare = rows * (1 - point.blocks.constants.stop / problem.schema.rows)
    spare = np.maximum(spare - [used.get(site, 0.0) for site in sites], 0.5)
    # The logarithm of a variance from few rows is too low on average, by this much.
    degrees = np.maximum(spare, 1)
    logs += np.log(rows / spare) + np.log(degrees / 2) - digamma(degrees / 2)
    logs = (spare * logs + _PRIOR_ROWS * np.average(logs, weights=spare)) / (spare + _PRIOR_ROWS)
    return {site: Width(math.exp(v), n) for site, v, n in zip(sites, logs, spare, strict=True)}


def noise_powers(variances: Array, rows: Array) -> Array:
    """They leave the number of rows as it is."""
    return rows.sum() / (rows @ (1 / variances)) / variances


def with_noise_powers(
    problem: Problem, widths: Widths, sites: Mapping[str, Description]
) -> Problem:
    rows = np.array([site.patients for site in sites.values()], float)
    variances = np.array([widths[n].variance * s.mean_weight for n, s in sites.items()])
    powers = dict(zip(sites, noise_powers(variances, rows).tolist(), strict=True))
    return replace(problem, federation=replace(problem.federation, powers=powers))


def settled_noise(
    problem: Problem, findings: Findings, sites: Mapping[str, Description], bend: bool
) -> Dialogue[tuple[Problem, Findings, dict[str, Width]]]:
    """Estimates the sites' noise and the formulas' constants in turn."""
    for _ in range(_TURNS):
        before, widths = problem, (yield from own_widths(problem, findings.supported[0], sites))
        problem = with_noise_powers(problem, widths, sites)
        findings = yield from refitted(problem, findings, bend)
        if power_change(before, problem) < _SAME_POWER:
            break
    return problem, findings, dict(widths)


def power_change(old: Problem, new: Problem) -> float:
    """The largest, in the logarithm of a site's power."""
    before, after = ([*own.federation.powers.values()] for own in (old, new))
    return float(np.abs(np.log(np.divide(after, before))).max())


def merged(old: Widths, new: Widths) -> Widths:
    def together(parts: list[Width]) -> Width:
        variances, rows = np.transpose(parts)
        return Width(float(np.average(variances, weights=rows)), float(rows.sum()))

    return {
        site: together([own[site] for own in (old, new) if site in own]) for site in {**old, **new}
    }


def with_site_noise(record: PosteriorRecord, problem: Problem, widths: Widths) -> PosteriorRecord:
    """The family's own first parameter becomes that of all sites' rows together."""
    if not widths:
        return record
    variances, rows = np.transpose([*widths.values()])
    degrees, root = rows[:, None] + _PRIOR_ROWS, 1 / variance_power(problem)
    levels = [spread_levels(record.count, stream=4 + i) for i in range(len(rows))]
    table = variances[:, None] * np.insert(degrees / chdtri(degrees, levels), 0, 1, axis=1)
    value, *draws = (np.average(table, axis=0, weights=rows) ** root).tolist()
    family, name = problem.family, problem.family.parameter_names[0]
    by_site = {
        site: OffsetRecord(value=own[0], draws=[float(f"{draw:.5g}") for draw in own[1:]])
        for site, own in zip(widths, table**root, strict=True)
    }
    columns = {own: [record.values[own], *record.draws[own]] for own in family.reported_names}
    parameters = family.unconstrained(columns | {name: [value, *draws]}, 1 + record.count)
    reported = family.reported(parameters, np.array(columns[SIGMA]), np.empty(0))
    changes = {
        "values": record.values | {own: float(x[0]) for own, x in reported.items()},
        "draws": record.draws | {own: x[1:].tolist() for own, x in reported.items()},
    }
    return record.model_copy(update={**changes, "site_noise": by_site})
