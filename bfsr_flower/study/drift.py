"""Checks new rows against a model before it absorbs them, and says what has drifted.

The new rows are tested together, and site by site if there are several. An alarm needs a change
that chance does not explain, over all those tests, and that is large enough to matter.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..bayes.changes import Change, Comparison, mean_change, range_change
from ..bayes.coordinates import Coordinates
from ..bayes.curvature import Curvature
from ..bayes.moments import Moments, pool
from ..formulas.evaluation import Array
from ..formulas.tree import constants, inputs
from ..protocol.dialogue import Dialogue
from ..protocol.messages import CountOutside
from ..results.records import AlarmKind, AlarmRecord, DriftRecord
from ..search.problem import Candidate, Problem
from ..search.settling import whole
from ..tables.schema import Schema
from .handshake import Introductions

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
    outside: Array
    moments: Moments


def check_drift(
    problem: Problem, candidate: Candidate, stored: Schema, met: Introductions
) -> Dialogue[DriftRecord]:
    """The formula is linearised at its constants, which are best those of all rows together."""
    federation, question = problem.federation, whole(candidate.tree)
    moments = yield from federation.ask(question, "fit")
    counts = yield from federation.ask(CountOutside(stored.lows, stored.highs), "evaluate")
    sites = [
        _Group(name, met.schemas[name], count.values, own)
        for name, count, own in zip(federation.sites, counts, moments, strict=True)
    ]
    outside = np.sum([site.outside for site in sites], axis=0)
    everyone = _Group(None, met.schema, outside, pool(moments, question.layout))
    assert candidate.memory is not None
    chain = Coordinates(candidate.tree, stored.anchors).jacobian()
    old = candidate.memory.curvature(np.array(constants(candidate.tree)), chain)
    used = sorted(i for i in inputs(candidate.tree) if i < len(stored.inputs))

    def compared(group: _Group) -> Comparison:
        new = Curvature.of(group.moments, question.layout, chain)
        return Comparison(old, new, problem.likelihood)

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
            stored.rows, round(new.rows), round(group.outside[i])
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


def drift_warnings(drift: DriftRecord, binary: bool) -> Iterator[str]:
    unit = "log odds" if binary else "residual SD"

    def listed(of_inputs: bool) -> str:
        chosen = [alarm for alarm in drift.alarms if (alarm.kind in _OF_INPUTS) == of_inputs]
        chosen.sort(key=lambda alarm: alarm.p)
        return "; ".join(_clause(alarm, unit) for alarm in chosen[:4]) + "; and more" * (
            len(chosen) > 4
        )

    if drift.inputs:
        verdict = "" if drift.relation else " No change in the relation was found."
        yield f"Drift in the inputs: {listed(True)}.{verdict}"
    if drift.relation:
        advice = (
            "The formula no longer fits all rows. Check the new rows' units, then run a new search."
            if drift.new_search_advised
            else "The updated constants are a compromise between old and new rows. If the change "
            "is here to stay, let the old rows fade with update.forgetting, or run a new search."
        )
        yield f"Drift in the relation: {listed(False)}. {advice}"
