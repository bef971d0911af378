"""Compares the sites' own estimates of each constant, and warns where an effect differs."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..bayes.estimates import Estimates
from ..bayes.heterogeneity import heterogeneity
from ..formulas import symbolic
from ..formulas.linear import linear_parts
from ..formulas.tree import Node, constant_names, join, operands, parameters
from ..results.records import AgreementRecord, EstimateRecord
from ..search.problem import Problem

_CHANCE = 0.05  # of a false warning in a run, shared among its constants
_MOST_NAMED = 6
_ADVICE = (
    "The pooled value may hold at none of them, and its interval is too narrow for a new site."
)
_KNOCK_ON = "This may follow from the stronger disagreement."


def compare_sites(
    problem: Problem, tree: Node, answers: Mapping[str, Estimates], rows: Mapping[str, int]
) -> dict[str, AgreementRecord]:
    names, intercept, records = constant_names(tree), linear_parts(tree).intercept, {}
    for i, name in enumerate(names):
        sites = {s: e for s, e in answers.items() if min(e.errors[i], e.step_errors[i]) > 0}
        if len(sites) < 2:
            continue
        values, errors, steps, step_errors = np.transpose(
            [(e.values[i], e.errors[i], e.steps[i], e.step_errors[i]) for e in sites.values()]
        )
        # A small site may look precise by luck, so none counts as less noisy than the average.
        sigmas = np.array([own.sigma for own in sites.values()])
        usual = np.sqrt(np.average(sigmas**2, weights=[rows[site] for site in sites]))
        step_errors *= np.maximum(usual / sigmas, 1)
        found, robust_p = heterogeneity(values, errors), heterogeneity(steps, step_errors).p
        expected = i == intercept and problem.federation.encoding.site_intercepts
        records[name] = AgreementRecord(
            term="intercept" if i == intercept else _term(tree, i, problem.schema.inputs),
            sites={
                site: EstimateRecord(
                    value=e.values[i], se=e.errors[i], one_step=bool(e.one_step[i])
                )
                for site, e in sites.items()
            },
            **found._asdict(),
            robust_p=robust_p,
            disagree=not expected and found.p < _CHANCE and robust_p * len(names) < _CHANCE,
        )
    differing = sorted((n for n in records if records[n].disagree), key=lambda n: -records[n].q)
    for name in differing:
        subject = "the " + "term " * (names.index(name) != intercept) + records[name].term
        advice = _ADVICE if name == differing[0] else _KNOCK_ON
        problem.warnings.append(
            f"The sites disagree on {subject}: {name} is {_estimates(records[name])} "
            f"(I² {records[name].i2:.0%}). {advice}"
        )
    return records


def _term(tree: Node, position: int, names: Sequence[str]) -> str:
    """What a weight multiplies, or the addends that hold any other constant."""
    parts, leaf = linear_parts(tree), parameters(tree)[position]
    if position in parts.weights:
        return symbolic.template(parts.terms[parts.weights.index(position)], names)
    holders = [addend for addend in operands(tree, "add") if leaf in parameters(addend)]
    return symbolic.template(join("add", holders), names)


def _estimates(record: AgreementRecord) -> str:
    sites = record.sites
    named = sorted(sites, key=lambda site: -abs(sites[site].value - record.mean) / sites[site].se)
    listed = ", ".join(
        f"{float(f'{sites[site].value:.3g}'):g} at {site!r}"
        for site in sorted(named[:_MOST_NAMED], key=lambda site: sites[site].value)
    )
    more = len(named) - _MOST_NAMED
    return listed + f", with {more} more sites nearer the average" * (more > 0)
