"""The report's calculator. The scripts in `static/` get the model and the functions from here."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ...families.numeric import NumericFamily
from ...formulas.evaluation import Array
from ...formulas.operators import FUNCTIONS
from ...formulas.tree import Node, input_, parameters
from ...statistics.filling import Filler
from ...tables.cells import ABSENT, MISSING, NUMBER, coded_numbers
from ...tables.columns import level_value
from ...tables.encoding import EXPOSURE, MISSING_LEVEL
from ..fields import Field
from ..fills import bounded, fill_formulas, unbounded
from ..predictive import Ensemble
from ..records import ModelRecord
from ..rounding import beside
from ..unusual import LEAST_BLAME, checks

# In a file these are missing values. Whoever types one may well mean no weight loss, or no dose.
_MAY_MEAN_ZERO = "none", "nil", "-", "--", "---", "\u2013", "\u2014"


def _nested(tree: Node, positions: dict[int, int]) -> list[Any]:
    if tree.args:
        return [tree.op, *(_nested(arg, positions) for arg in tree.args)]
    if tree.op == "number":
        return [tree.op, tree.value]
    return [tree.op, tree.label if tree.op == "input" else positions[tree.label]]


def _field(field: Field, helped: Collection[int]) -> dict[str, Any]:
    own = []
    for i, x in field.inputs.items():
        counts_missing = x.level == MISSING_LEVEL
        plain = x.level is None or counts_missing
        equals = None if plain else level_value(field.variable, x.level or "")
        own.append({"at": i, "equals": equals, "countsMissing": counts_missing, "fill": x.fill})
    scale = None if field.only_absence_counts else field.scale
    codes = field.variable.missing_codes
    codes = () if field.options else codes  # a list offers no code
    return {
        "name": field.variable.name,
        "inputs": own,
        "range": scale and [scale.low, scale.high],
        "whole": bool(scale and scale.whole),
        "codes": [*map(str.lower, codes), *coded_numbers(codes)],
        "rareCountsAs": field.rare_counts_as,
        "missingCountsAs": _stand_in(field, helped),
    }


def _stand_in(field: Field, helped: Collection[int]) -> str:
    """What a missing value is replaced with, in words; empty if nothing uses its value."""
    if not (fills := [x for x in field.inputs.values() if x.fill is not None]):
        return ""
    if any(i in helped for i in field.inputs):
        return "what is usual beside the other values"
    if field.options or not field.scale or any(x.level for x in fills):
        return "the average over the study's rows"
    return f"{beside(fills[0].fill, field.scale.spread)}, as is usual in the study"


def _fills(filler: Filler, draws: int) -> list[dict[str, Any]]:
    """They follow `Filler.scattered`."""
    scales, found = filler.model.scales, []
    for i, weights, deviations in zip(
        filler.used, filler.weights, filler.deviations(draws), strict=True
    ):
        found.append(
            {
                "at": i,
                "unbounded": _nested(unbounded(filler, i), {}),
                "bounded": _nested(bounded(scales[i], input_(0)), {}),
                "spread": scales[i].spread,
                "weights": weights.tolist(),
                "deviations": deviations.tolist(),
            }
        )
    return found


def data(record: ModelRecord, fields: Sequence[Field]) -> dict[str, Any]:
    family, sites = record.family, (None, *record.known_sites)
    positions = {leaf.label: i for i, leaf in enumerate(parameters(record.template))}
    ensembles = [Ensemble.of(record, site) for site in sites]
    has_noise = bool(record.formulas[0].site_noise)
    exposure = input_(1) if record.encoding.role(EXPOSURE) else None

    response = family.response_constants(ensembles[0].ancillary, 0.0)
    labels = {label: label for label in range(len(response))}
    names = family.reported_names[1 - family.has_scale :] if family.predicts_outcomes else ()

    def reshaped(own: Ensemble, parameters: Array) -> Array:
        """At one horizon, a site's own baseline acts as a shift."""
        ours, shared = (f.response_constants(parameters, 0.0) for f in (own.family, family))
        return np.asarray((ours - shared).sum(axis=-1))

    def named(draws: Any) -> dict[str, list[float]]:
        reported = family.reported(draws, np.empty(0), np.zeros(len(draws)))
        return {name: reported[name].tolist() for name in names}

    return {
        "printed": _nested(ensembles[0].printed, positions),
        "template": _nested(ensembles[0].template, positions),
        "expected": _nested(family.response(family.link.formula(input_(0)), exposure), labels),
        "classes": [_nested(own, labels) for own in family.class_responses(input_(0))],
        "response": {
            "printed": response.tolist(),
            "draws": family.response_constants(ensembles[0].parameters, 0.0).tolist(),
        },
        "positive": family.is_positive,
        "family": family.name,
        "count": isinstance(family, NumericFamily) and family.is_count,
        "risk": family.predicts_risk,
        "numbers": NUMBER,
        "missing": sorted(MISSING | ABSENT),
        "mayMeanZero": _MAY_MEAN_ZERO,
        "fields": [_field(field, fill_formulas(record.filler)) for field in fields],
        "fills": _fills(record.filler, len(ensembles[0].effects)) if record.filler else [],
        "checks": [
            [{"distance": _nested(own.distance, {}), "columns": own.columns} for own in check]
            for check in checks(record)
        ],
        "leastBlame": LEAST_BLAME,
        "grades": record.encoding.classes,
        "constants": ensembles[0].constants.tolist(),
        "sites": [
            {
                "effect": own.effect + float(reshaped(own, own.ancillary)),
                "effects": (own.effects + reshaped(own, own.parameters)).tolist(),
                # Without site noise, all known sites have the first one's.
                "parameters": named(own.parameters) if i < 2 or has_noise else None,
            }
            for i, own in enumerate(ensembles)
        ],
        "quantiles": dict(family.quantiles),
    }


def declarations() -> str:
    """JavaScript for the `functions`, of an array of operands each."""
    lines = (
        f"  {op}: (x) => {own.javascript.format(*(f'x[{i}]' for i in range(own.arity)))},"
        for op, own in FUNCTIONS.items()
    )
    return "\n".join(["const functions = {", *lines, "};"])
