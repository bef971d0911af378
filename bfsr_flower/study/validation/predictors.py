"""A model's records as the predictors that sites are asked to judge."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from scipy.special import ndtri

from ...errors import BFSRError
from ...families.family import Family
from ...fitting.level import LEVEL, with_level
from ...formulas.parsing import parse
from ...formulas.tree import Node, constant, constant_name, constant_names, input_, join
from ...protocol.questions import Predictor
from ...results.predictive import thinned
from ...results.records import BaselineRecord, PosteriorRecord
from ...sampling.blocks import Point
from ...statistics.mixtures import spread_levels
from ...tables.schema import find_column

_MOST_OFFSETS = 50_000  # draws of them in all, since every site is sent every site's
_NEW_SITE = 10_001  # the label of its effect, after that of the level


def as_printed(
    record: PosteriorRecord,
    family: Family,
    inputs: Sequence[str],
    sites: Sequence[str],
    for_new_sites: bool = False,
) -> Predictor:
    """The model as `predict` applies it. `inputs` and `sites` are the question's encoding's."""
    tree = parse(record.template, lambda name: find_column(name, inputs))
    tree, count = with_level(family.link.predictor(tree), family), record.count + 1
    columns = {name: [record.values[name], *own] for name, own in record.draws.items()}
    constants, shared = {**columns, LEVEL: family.level(columns, count)}, np.zeros(count)
    parameters = family.unconstrained(columns, count)
    if for_new_sites and record.site_sd:
        shared[1:] = np.array(record.site_sd.draws) * ndtri(spread_levels(record.count, stream=1))
        tree = join("add", [tree, constant(0.0, _NEW_SITE)])
        constants[constant_name(_NEW_SITE)] = shared
    if for_new_sites and (noises := [*record.site_noise.values()]):
        parameters[1:, 0] = np.log([noises[i % len(noises)].draws[i] for i in range(count - 1)])
    effects = [record.site_offsets[site] for site in sites]
    table = np.column_stack(
        [
            *(np.asarray(constants[name]) for name in constant_names(tree)),
            *(np.append(effect.value, effect.draws) - shared for effect in effects),
            parameters,
        ]
    )
    draws = thinned(table[1:]) if family.predicts_outcomes else table[:0]
    draws = draws[:: 1 + len(draws) * len(effects) // _MOST_OFFSETS]
    start = Point(tree, np.zeros(len(effects)), family.ancillary_start())
    return Predictor(start.at(table[0]), draws)


def own_widths(record: PosteriorRecord) -> tuple[tuple[str, float], ...]:
    return tuple((site, math.log(own.value)) for site, own in record.site_noise.items())


def regression(intercept: float, weights: Iterable[tuple[Node, float]]) -> Node:
    """The terms keep their order among the constants."""
    terms = (
        join("mul", [constant(weight, label), term])
        for label, (term, weight) in enumerate(weights, 1)
    )
    return join("add", [constant(intercept, 0), *terms])


def baseline_terms(record: BaselineRecord, inputs: Sequence[str]) -> list[Node]:
    """Raises BFSRError if it needs other inputs."""
    plain = [input_(find_column(name, inputs)) for name in record.weights]
    return [*plain, *(parse(text, lambda name: find_column(name, inputs)) for text in record.terms)]


def baseline_point(
    record: BaselineRecord | None, inputs: Sequence[str], sites: Sequence[str]
) -> Point | None:
    """None if it needs other inputs."""
    if not record:
        return None
    try:
        terms = baseline_terms(record, inputs)
    except BFSRError:
        return None
    weights = [*record.weights.values(), *record.terms.values()]
    tree = regression(record.intercept, zip(terms, weights, strict=True))
    effects = [record.site_offsets.get(site, 0.0) for site in sites]
    return Point(tree, np.array(effects), np.array(record.ancillary))
