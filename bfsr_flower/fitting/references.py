"""Spells a searched formula's levels against their reference, wherever that takes no more terms."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..formulas.linear import linear_parts
from ..formulas.tree import Node, constants, input_, inputs, map_leaves, walk, with_constants
from .problem import Candidate, Problem

_WHOLE = 1 - 1e-9  # the share of rows with some level, if all have one


def against_references(candidate: Candidate, problem: Problem) -> Candidate:
    """With the same values. A prior stays with its constant, so one with priors needs a new fit."""
    for levels, reference in _categories(problem):
        if reference.label not in problem.required.union(*map(inputs, problem.terms)):
            tree = _without(reference, levels, candidate.tree)
            candidate = replace(candidate, point=candidate.point.of(tree))
    return candidate


def _categories(problem: Problem) -> Iterator[tuple[set[Node], Node]]:
    """The levels and the reference of each category in which every row has a usable level."""
    encoding, varying = problem.federation.encoding, set(problem.varying)
    for variable in encoding.variables:
        places = {
            x.level: i
            for i, x in enumerate(encoding.inputs)
            if x.column == variable.name and x.level in variable.levels and i in varying
        }
        if variable.reference in places and problem.schema.means[[*places.values()]].sum() > _WHOLE:
            yield {*map(input_, places.values())}, input_(places[variable.reference])


def _without(reference: Node, levels: set[Node], tree: Node) -> Node:
    """Where all levels but one have a weight, the reference becomes the one that has none."""
    parts = linear_parts(tree)
    weighted = zip(parts.weights, parts.terms, strict=True)
    weights = {term: i for i, term in weighted if term in levels}
    uses = sum(node == reference for _, node in walk(tree))
    if parts.intercept is None or len(weights) != len(levels) - 1:
        return tree
    if reference not in weights or uses > 1:
        return tree
    (omitted,), values = levels.difference(weights), np.array(constants(tree))
    shift = values[weights[reference]]
    values[[*weights.values()]] -= shift
    values[weights[reference]] = -shift
    values[parts.intercept] += shift
    return map_leaves(with_constants(tree, values), lambda x: omitted if x == reference else x)
