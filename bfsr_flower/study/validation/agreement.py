"""Compares the sites' own estimates of each constant and fixed weight, and warns of a gap."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from ...fitting.level import LEVEL
from ...fitting.problem import Problem
from ...formulas import symbolic
from ...formulas.linear import linear_parts, with_free_weights
from ...formulas.tree import Node, constant_names, inputs, join, operands, parameters
from ...phrases import in_words
from ...protocol.answers import Estimates
from ...results.evidence.records import AgreementRecord, EstimateRecord
from ...results.rounding import short
from ...statistics.judging.heterogeneity import heterogeneity

_CHANCE = 0.05  # of a false warning in a run, shared among its constants
_MOST_NAMED = 6
_ADVICE = (
    "The pooled value may hold at none of them, and its interval is too narrow for a new site."
)
_KNOCK_ON = "This may follow from the stronger disagreement."


def compare_sites(
    problem: Problem, tree: Node, answers: Mapping[str, Estimates], rows: Mapping[str, int]
) -> dict[str, AgreementRecord]:
    names, freed, records = constant_names(tree), with_free_weights(tree), {}
    intercept, weights = linear_parts(tree).intercept, parameters(freed)[len(names) :]
    fixed = {f"fixed_{n}": leaf.value for n, leaf in enumerate(weights, 1)}
    names += fixed
    for i, name in enumerate(names):
        sites = {s: e for s, e in answers.items() if min(e.errors[i], e.step_errors[i]) > 0}
        if len(sites) < 2 or name == LEVEL:
            continue
        values, errors, steps, step_errors = np.transpose(
            [(e.values[i], e.errors[i], e.steps[i], e.step_errors[i]) for e in sites.values()]
        )
        # A small site may look precise by luck, so none counts as less noisy than the average.
        sigmas = np.array([own.sigma for own in sites.values()])
        usual = np.sqrt(np.average(sigmas**2, weights=[rows[site] for site in sites]))
        step_errors *= np.maximum(usual / sigmas, 1)
        found, robust_p = heterogeneity(values, errors), heterogeneity(steps, step_errors).p
        expected = i == intercept and problem.effects
        term = term_of(freed if name in fixed else tree, i, problem.schema.inputs)
        estimates = {
            site: EstimateRecord(value=e.values[i], se=e.errors[i], one_step=bool(e.one_step[i]))
            for site, e in sites.items()
        }
        records[name] = AgreementRecord(
            term="intercept" if i == intercept else term,
            sites=estimates,
            **found._asdict(),
            robust_p=robust_p,
            disagree=not expected and found.p < _CHANCE and robust_p * len(names) < _CHANCE,
            fixed=fixed.get(name),
        )
    differing = sorted((n for n in records if records[n].disagree), key=lambda n: -records[n].q)
    for name in differing:
        position = names.index(name)
        holder = term_at(freed if name in fixed else tree, position)
        subject = f"the term {records[name].term}"
        if position == intercept:
            subject = "the intercept"
        elif holder.free and inputs(holder):  # which would be code to a reader
            subject = f"the effect of {columns_in([holder], problem)}"
        weight = f"its {'weight' if position in linear_parts(tree).weights else 'constant'} {name}"
        if name in fixed:
            weight = f"its weight, fixed at {fixed[name]:.6g},"
        advice = _ADVICE if name == differing[0] else _KNOCK_ON
        problem.warn(
            "sites_disagree",
            f"The sites disagree on {subject}: {weight} is {_estimates(records[name])} "
            f"(I² {records[name].i2:.0%}). {advice}",
        )
    return records


def term_of(tree: Node, position: int, names: Sequence[str]) -> str:
    return symbolic.template(term_at(tree, position), names)


def columns_in(terms: Iterable[Node], problem: Problem) -> str:
    """Those that some terms use, as a list in words."""
    every = problem.federation.encoding.inputs
    return in_words(sorted({every[i].column for term in terms for i in inputs(term)}))


def term_at(tree: Node, position: int) -> Node:
    """What a weight multiplies, or the addends that hold any other constant."""
    parts, leaf = linear_parts(tree), parameters(tree)[position]
    if position in parts.weights:
        return parts.terms[parts.weights.index(position)]
    holders = [addend for addend in operands(tree, "add") if leaf in parameters(addend)]
    return join("add", holders)


def _estimates(record: AgreementRecord) -> str:
    sites = record.sites
    named = sorted(sites, key=lambda site: -abs(sites[site].value - record.mean) / sites[site].se)
    values = [sites[site].value for site in named[:_MOST_NAMED]]
    # Three digits, or as many as give two of the gap between the furthest estimates.
    share = (max(values) - min(values)) / (max(map(abs, values)) or 1)
    digits = min(max(3, math.ceil(-math.log10(share or 1)) + 2), 15)
    listed = ", ".join(
        f"{short(sites[site].value, digits)} at {site!r}"
        for site in sorted(named[:_MOST_NAMED], key=lambda site: sites[site].value)
    )
    more = len(named) - _MOST_NAMED
    return listed + f", with {more} more sites nearer the average" * (more > 0)
