"""Site intercepts: a formula's intercept, plus an offset for each site.

During the search each site takes its own level out of its moments. For the posterior the offsets
are constants like any other, each the weight of an input that is 1 at its site. A wide prior keeps
them apart from the intercept, and finite at a site that has one class only.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..errors import BFSRError
from ..formulas.evaluation import Array
from ..formulas.linear import linear_parts
from ..formulas.tree import (
    Node,
    constant,
    constant_name,
    constants,
    input_,
    inputs,
    join,
    operands,
    with_constants,
)
from ..tables.schema import column_key
from .problem import Candidate, Problem

MAX_SITES = 50
_FIRST_LABEL = 10_000  # after every label that a formula's text can hold
_WIDTH = 2.5  # of an offset's prior, in the formula's typical spread


def with_site_inputs(problem: Problem, sites: Sequence[str]) -> Problem:
    if not 2 <= len(sites) <= MAX_SITES:
        raise BFSRError(f"model.site_intercepts needs from 2 to {MAX_SITES} sites.")
    if len(set(map(column_key, sites))) < len(sites):
        raise BFSRError("Two sites' names differ only in letter case. Spell each site one way.")
    encoding = replace(problem.federation.encoding, sites=tuple(sites))
    return replace(
        problem,
        federation=replace(problem.federation, encoding=encoding),
        schema=replace(problem.schema, sites=len(sites)),
    )


def with_offsets(candidate: Candidate, problem: Problem, values: Sequence[float] = ()) -> Candidate:
    """Offsets beyond those in `values` start at zero."""
    tree, schema = candidate.tree, problem.schema
    addends = [tree]
    priors = dict(candidate.priors)
    for k, value in enumerate([*values, *[0.0] * (schema.sites - len(values))]):
        addends.append(
            join("mul", (constant(value, _FIRST_LABEL + k), input_(len(schema.inputs) + k)))
        )
        priors[constant_name(_FIRST_LABEL + k)] = 0.0, _WIDTH * problem.likelihood.spread
    return replace(candidate, tree=join("add", addends), priors=priors)


def without_offsets(tree: Node, draws: Array, problem: Problem) -> tuple[Node, Array, Array]:
    """The formula for an average site, its constants' draws, and the offsets from that average.

    The offsets' first row is their estimate, and the others are draws.
    """
    count, own = problem.schema.sites, len(problem.schema.inputs)
    table = np.vstack([constants(tree), draws])
    tree = join("add", [a for a in operands(tree, "add") if max(inputs(a), default=-1) < own])
    table, offsets = table[:, :-count], table[:, -count:]
    table[:, linear_parts(tree).intercept] += offsets.mean(axis=1)
    return with_constants(tree, table[0]), table[1:], offsets - offsets.mean(axis=1, keepdims=True)


def priced(candidate: Candidate, problem: Problem) -> Candidate:
    """With the BIC of a formula from the search raised by the price of the offsets."""
    price = (problem.schema.sites - 1) * math.log(problem.schema.rows)
    return replace(candidate, bic=candidate.bic + price)
