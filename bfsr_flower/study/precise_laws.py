"""Rows with gaps are left out where the complete ones follow a precise law.

An imputed value is never as precise as such a law, so it would pass for noise, or bend the formula.
And where there is next to no noise, it hardly matters which rows are left out.
"""

import math
from dataclasses import replace

from ..families.numeric import NumericFamily
from ..fitting.problem import Candidate, Problem
from ..fitting.site_effects import expansion
from ..formulas.tree import inputs
from ..protocol.dialogue import Dialogue
from ..tables.encoding import Encoding
from .handshake.stage import Introductions

_PRECISE = 0.1  # of the outcome's variance, that the formula leaves in the complete rows
_HARMLESS = 1.1  # times that, in all rows
_MAY_BE_PRECISE = 0.35  # the share in all rows below which the complete ones are looked at
_FEWEST_LEFT = 20  # rows at a site with gaps, and half of all its rows


def spoilt_columns(problem: Problem, met: Introductions, leader: Candidate) -> Dialogue[set[str]]:
    """Those of the formula that have gaps, if imputing them spoils it. At most two round trips."""
    encoding, family = problem.federation.encoding, problem.family
    places = {encoding.inputs[i].column: i for i in inputs(leader.tree) if met.recorded[i] < 1}
    if not places or encoding.fills_predictions or not isinstance(family, NumericFamily):
        return set()
    for site in met.sites.values():
        lost = min(site.incomplete, site.imputed[[*places.values()]].sum())
        if lost and site.rows - lost < max(_FEWEST_LEFT, site.rows / 2):
            return set()
    error = yield from _squared_error(problem, leader, encoding)
    if not error < _MAY_BE_PRECISE * family.sd**2:
        return set()
    left = yield from _squared_error(problem, leader, dropping(encoding, {*places}))
    return {*places} if left < _PRECISE * family.sd**2 and error > _HARMLESS * left else set()


def _squared_error(problem: Problem, leader: Candidate, encoding: Encoding) -> Dialogue[float]:
    federation = replace(problem.federation, encoding=encoding)
    (found,) = (yield from federation.total(expansion(problem, [leader]), "fit")).parts
    return float(found.errors[0] / found.rows) if found else math.nan


def dropping(encoding: Encoding, columns: set[str]) -> Encoding:
    """Without the rows that lack a value of these columns."""
    return replace(encoding, dropped_for=tuple(sorted({*encoding.dropped_for, *columns})))
