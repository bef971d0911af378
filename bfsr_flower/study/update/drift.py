"""Checks new rows against a model before it absorbs them, and says what has drifted.

The new rows are tested together, and site by site if there are several. An alarm needs a change
that chance does not explain, over all those tests, and that is large enough to matter.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ...cautions import Caution
from ...fitting.pooled import undefined
from ...fitting.problem import Candidate, Problem
from ...fitting.site_effects import own_curvatures
from ...formulas.evaluation import Array
from ...formulas.tree import inputs
from ...protocol.dialogue import Dialogue
from ...protocol.questions import CountOutside
from ...results.records import AlarmKind, AlarmRecord, DriftRecord
from ...sampling.coordinates import Coordinates
from ...statistics.changes import Change, Comparison, mean_change, range_change
from ...statistics.curvature import Curvature
from ...statistics.site_curvatures import SiteCurvatures
from ...tables.schema import Schema
from ..handshake.stage import Introductions

_CHANCE = 0.006  # of a false alarm, for each of the five kinds
_HARMLESS = {  # sizes between these raise no alarm, however many rows show them
    "mean": (-0.2, 0.2),
    "range": (0.0, 0.02),
    "level": (-0.1, 0.1),
    "constants": (0.0, 0.15),
    "noise": (2 / 3, 1.15),
}
_OF_INPUTS = ("mean", "range")


@dataclass(frozen=True)
class _Group:
    site: str | None
    schema: Schema
    rows: int  # which are more than the schema's, if patients have several
    outside: Array
    curvatures: Mapping[str, Curvature]  # by site


def check_drift(
    problem: Problem,
    candidate: Candidate,
    stored: Schema,
    met: Introductions,
    scales: Mapping[str, float],
) -> Dialogue[DriftRecord]:
    """The formula is linearised at its constants, which are best those of all rows together.

    With site noise, `scales` bring each site's squared errors to the size of the remembered ones.
    """
    federation, family, point = problem.federation, problem.family, candidate.point
    (answers,), memory = (yield from own_curvatures(problem, [candidate])), candidate.memory
    old = memory and (memory.by_site if problem.effects else memory.curvature)(point.vector)
    if not (old and answers):
        raise (yield from undefined(problem, point))
    for site, scale in scales.items():
        own = answers[site]
        errors = own.errors * [scale, scale**2]
        answers[site] = replace(own.weighted(scale), rows=own.rows, errors=errors)
    counts = yield from federation.each(CountOutside(stored.lows, stored.highs), "evaluate")
    schemas = met.schemas
    sites = [
        _Group(name, schemas[name], met.exact[name].rows, counts[name].values, {name: answer})
        for name, answer in answers.items()
    ]
    outside = np.sum([site.outside for site in sites], axis=0)
    everyone = _Group(None, met.schema, sum(site.rows for site in sites), outside, answers)
    chain, used = Coordinates(point, stored.anchors).jacobian(), sorted(inputs(point.formula))
    places = {name: i for i, name in enumerate(federation.encoding.sites)}

    def compared(group: _Group) -> Comparison:
        variance = family.dispersion if family.has_scale else None
        if isinstance(old, SiteCurvatures):
            own = {places[name]: curvature for name, curvature in group.curvatures.items()}
            before, after = _within_sites(old, own)
        else:
            before, after = old, Curvature.total([*group.curvatures.values()])
        return Comparison(before.through(chain), after.through(chain), variance)

    groups = [(everyone, 1.0)]
    if len(sites) > 1:
        groups = [(everyone, 0.5), *((site, 0.5 / len(sites)) for site in sites)]
    alarms = [
        alarm
        for group, share in groups
        for alarm in _alarms(compared(group), stored, group, used, share * _CHANCE)
    ]
    kinds = {alarm.kind for alarm in alarms}
    relation = not kinds.issubset(_OF_INPUTS)
    noisier = any(alarm.kind == "noise" and alarm.size > 1 for alarm in alarms)
    strained = "range" in kinds or compared(everyone).joint_error > _HARMLESS["noise"][1]
    return DriftRecord(
        detected=bool(alarms),
        inputs=not kinds.isdisjoint(_OF_INPUTS),
        relation=relation,
        new_search_advised=noisier or (relation and strained),
        alarms=alarms,
    )


def _within_sites(old: SiteCurvatures, new: Mapping[int, Curvature]) -> tuple[Curvature, Curvature]:
    """Old and new rows, where a site's level is free, but should stay as its old rows had it."""
    weights, known = np.array([own.weight for own in new.values()]), old.weights[list(new)]
    gaps = np.array([own.means for own in new.values()]) - old.means[list(new)]
    gaps, shares = gaps * (known > 0)[:, None], weights / weights.sum()
    after = Curvature.total(list(new.values()))
    root = np.vstack([after.root, np.sqrt(weights * known / (weights + known))[:, None] * gaps])
    rows = max(after.rows - np.count_nonzero(known == 0), after.rows / 2)
    doubt = max(float(shares[known > 0] ** 2 @ (1 / known[known > 0])), 1 / old.within.weight)
    before = replace(old.within, weight=1 / doubt, means=np.zeros(gaps.shape[1]))
    spare = max(before.rows - old.count, before.rows / 2)
    before = replace(before, rows=spare, errors=before.errors * spare / before.rows)
    errors = after.errors * rows / after.rows
    return before, replace(after, rows=rows, root=root, means=shares @ gaps, errors=errors)


def _alarms(
    comparison: Comparison, stored: Schema, group: _Group, used: list[int], chance: float
) -> Iterator[AlarmRecord]:
    tests: dict[tuple[AlarmKind, str | None], Change] = {
        ("level", None): comparison.level(),
        ("constants", None): comparison.constants(),
        ("noise", None): comparison.noise(),
    }
    new = group.schema
    for i in used:
        tests["mean", stored.inputs[i]] = mean_change(
            (stored.rows, stored.means[i], stored.spreads[i]),
            (new.rows, new.means[i], new.spreads[i]),
            max(stored.highs[i] - stored.means[i], stored.means[i] - stored.lows[i]),
        )
        tests["range", stored.inputs[i]] = range_change(
            stored.rows, round(new.rows), round(group.outside[i] * new.rows / group.rows)
        )
    for (kind, name), (size, p) in tests.items():
        low, high = _HARMLESS[kind]
        if p * (1 if name is None else len(used)) < chance and not low <= size <= high:
            yield AlarmRecord(kind=kind, site=group.site, input=name, size=size, p=p)


def _clause(alarm: AlarmRecord, unit: str) -> str:
    size, side = abs(alarm.size), "higher" if alarm.size > 0 else "lower"
    text = {
        "mean": f"{alarm.input!r} is {size:.1f} SD {side}",
        "range": f"{size:.0%} of rows have {alarm.input!r} outside its earlier range",
        "level": f"outcomes are {size:.1f} {unit} {side} than predicted",
        "constants": "the rows call for other constants",
        "noise": f"the error is {size:.1f} times as large, even with the constants refitted",
    }[alarm.kind]
    return text if alarm.site is None else f"at {alarm.site!r}, {text}"


def drift_warnings(drift: DriftRecord, unit: str) -> Iterator[Caution]:
    def listed(of_inputs: bool) -> str:
        chosen = [alarm for alarm in drift.alarms if (alarm.kind in _OF_INPUTS) == of_inputs]
        chosen.sort(key=lambda alarm: alarm.p)
        clauses = [_clause(alarm, unit) for alarm in chosen[:4]]
        return "; ".join([*clauses, "and more"] if len(chosen) > 4 else clauses)

    if drift.inputs:
        verdict = "" if drift.relation else " No change in the relation was found."
        yield Caution("input_drift", f"Drift in the inputs: {listed(True)}.{verdict}")
    if drift.relation:
        advice = (
            "The formula no longer fits all rows. Check the new rows' units, then run a new search."
            if drift.new_search_advised
            else "The updated constants are a compromise between old and new rows. If the change "
            "is here to stay, let the old rows fade with update.forgetting, or run a new search."
        )
        yield Caution("relation_drift", f"Drift in the relation: {listed(False)}. {advice}")
