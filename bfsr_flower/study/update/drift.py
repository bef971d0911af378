"""Checks new rows against a model before it absorbs them, and says what has drifted.

The new rows are tested together. If there are several sites, each also tests its own. An alarm
needs a change that chance does not explain, over all those tests, and that is large enough to
matter.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from ...cautions import Caution
from ...fitting.pooled import undefined
from ...fitting.problem import Candidate, Problem
from ...fitting.site_effects import by_site, expansion
from ...formulas.tree import inputs
from ...protocol.dialogue import Dialogue, together
from ...protocol.questions import CountOutside, Watch
from ...results.records import AlarmRecord, DriftRecord
from ...sampling.coordinates import Coordinates
from ...statistics.changes import HARMLESS, Alarm, Batch, Earlier, alarms
from ...tables.schema import Schema
from ..handshake.stage import Introductions

_CHANCE = 0.006  # of a false alarm, for each of the five kinds
_OF_INPUTS = ("mean", "range")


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
    family, point, memory = problem.family, candidate.point, candidate.memory
    federation = replace(problem.federation, powers=scales or dict.fromkeys(met.sites, 1.0))
    old = memory and (memory.by_site if problem.effects else memory.curvature)(point.vector)
    if not old:
        raise (yield from undefined(problem, point))
    chain, used = Coordinates(point, stored.anchors).jacobian(), sorted(inputs(point.formula))
    columns = stored.means, stored.spreads, stored.lows, stored.highs
    earlier = Earlier(old, chain, tuple(used), stored.rows, *columns)
    question, count = expansion(problem, [candidate]), len(met.sites)
    asked = [
        federation.total(replace(question, rescaled=True), "evaluate"),
        federation.total(CountOutside(stored.lows, stored.highs), "evaluate"),
    ]
    if count > 1:
        asked.append(federation.each(Watch(question, earlier, _CHANCE / 2 / count), "evaluate"))
    total, outside, *watched = yield from together(*asked)
    (new,) = by_site(federation, total) if problem.effects else total.parts
    if not new:
        raise (yield from undefined(problem, point))
    schema, rows = met.schema, sum(site.rows for site in met.sites.values())
    everyone = Batch(new, schema.rows, schema.means, schema.spreads, outside.values / rows)
    variance = family.dispersion if family.has_scale else None

    def record(alarm: Alarm, site: str | None = None) -> AlarmRecord:
        name = None if alarm.input is None else stored.inputs[alarm.input]
        return AlarmRecord(kind=alarm.kind, site=site, input=name, size=alarm.size, p=alarm.p)

    raised = [*map(record, alarms(earlier, everyone, variance, _CHANCE / min(count, 2)))]
    for answers in watched:
        raised += [record(alarm, site) for site, own in answers.items() for alarm in own.raised]
    kinds = {alarm.kind for alarm in raised}
    relation = not kinds.issubset(_OF_INPUTS)
    noisier = any(alarm.kind == "noise" and alarm.size > 1 for alarm in raised)
    strained = (
        "range" in kinds or earlier.compared(new, variance).joint_error > HARMLESS["noise"][1]
    )
    return DriftRecord(
        detected=bool(raised),
        inputs=not kinds.isdisjoint(_OF_INPUTS),
        relation=relation,
        new_search_advised=noisier or (relation and strained),
        alarms=raised,
    )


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
