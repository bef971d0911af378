"""A candidate as the user sees it: in their names and units, with constants of sensible length."""

import math
from collections.abc import Sequence
from functools import cache, reduce
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from ..fitting.constraints import safe_box
from ..fitting.level import LEVEL, without_level
from ..fitting.pooled import curvatures
from ..fitting.problem import Candidate, Problem
from ..fitting.ratios import as_ratios, with_ratios
from ..formulas import symbolic
from ..formulas.canonical import UndefinedError, canonical
from ..formulas.evaluation import Array, evaluate
from ..formulas.tree import (
    Node,
    anonymous,
    branch,
    constant,
    constant_names,
    constants,
    is_fraction,
    join,
    labelled,
    number,
    operands,
    parameters,
    walk,
    with_constants,
    with_numbers,
)
from ..protocol.dialogue import Dialogue
from ..results.records import FormulaRecord, MemoryRecord, OffsetRecord, PosteriorRecord
from ..sampling.blocks import Point
from ..statistics.curvature import Curvature
from ..statistics.mixtures import spread_levels
from ..statistics.site_curvatures import SiteCurvatures
from .posterior.inference import Inference
from .posterior.site_effects import drawn_effects
from .posterior.wald import wald_record

_DIGITS = 4
_GIVEN_DIGITS = 12  # a given formula's constants get compared with other software's
_SHARE, _GIVEN_SHARE = 0.1, 0.001  # of a standard error, by which rounding may move typical values
_STREAM = 3
_OFFSET_DIGITS = 1  # after the first of its standard error, since many sites' draws fill a file


def _in_user_units(candidate: Candidate, draws: Array) -> tuple[Node, Array]:
    """The tree with its scaling folded into the constants, and the draws of those constants.

    If some draw folds into another shape, as a change of sign can cause, the scaling stays.
    """
    if not candidate.standardised:
        return candidate.tree, draws
    try:
        tree = canonical(anonymous(candidate.tree))
        folded = [canonical(anonymous(with_constants(candidate.tree, draw))) for draw in draws]
    except UndefinedError:
        return candidate.tree, draws
    if any(other.shape != tree.shape for other in folded):
        return candidate.tree, draws
    values = np.array([constants(other) for other in folded]).reshape(len(draws), tree.free)
    return labelled(tree), values


def _rounded(tree: Node, problem: Problem, sigma: float, given: bool) -> Node:
    """Each scalar at the fewest digits that hardly move typical values.

    A searched formula keeps as many more as it needs to stay safe.
    """
    anchors, box = problem.schema.anchors, safe_box(problem.schema)

    # A scalar is in few of the terms, and the others need not be looked at again.
    @cache
    def is_unsafe(term: Node) -> bool:
        return not given and box.range(with_numbers(term)) is None

    @cache
    def term_values(term: Node) -> Array:
        return evaluate(term, anchors)

    def unsafe(own: Node) -> int:
        return sum(map(is_unsafe, operands(own, "add")))

    @np.errstate(all="ignore")
    def values(own: Node) -> Array:
        return reduce(np.add, map(term_values, operands(own, "add")))

    anchors = anchors[:, np.isfinite(evaluate(tree, anchors))]
    if not anchors.shape[1]:
        return tree
    scalars = parameters(tree)
    if not (given or problem.updates):
        written = {node for term in problem.terms for _, node in walk(term)}  # by the user
        scalars += sorted({node for _, node in walk(tree) if node.op == "number"} - written)
    share = _GIVEN_SHARE if given else _SHARE
    tolerance = share * sigma / math.sqrt(problem.schema.rows * max(len(scalars), 1))
    for leaf in scalars:
        if leaf.op == "number" and is_fraction(leaf.value):
            continue
        before = values(tree)
        for digits in range(_GIVEN_DIGITS if given else _DIGITS, 17):
            value = float(f"{leaf.value:.{digits}g}")
            short = _substitute(
                tree, leaf, constant(value, leaf.label) if leaf.free else number(value)
            )
            close = np.abs(values(short) - before).mean() <= tolerance
            if close and unsafe(short) <= unsafe(tree):
                tree = short
                break
    return tree


def _substitute(tree: Node, old: Node, new: Node) -> Node:
    if not tree.args or old.shape not in tree.shape:
        return new if tree == old else tree
    return branch(tree.op, *[_substitute(arg, old, new) for arg in tree.args])


def _without_unit_weights(tree: Node) -> Node:
    """A weight that has been rounded to 1 or -1 is printed as its sign alone."""
    args = [_without_unit_weights(arg) for arg in tree.args]
    if tree.op == "mul":
        return join("mul", [number(a.value) if abs(a.value) == 1 else a for a in args])
    return branch(tree.op, *args) if args else tree


class _Draft(NamedTuple):
    """A formula that is rounded and simplified. Printing it is slow, and may not be needed."""

    candidate: Candidate
    tree: Node
    printed: Node
    complexity: int

    @classmethod
    def of(cls, tree: Node, candidate: Candidate, problem: Problem, given: bool) -> Self:
        """`tree` is the predictor in the user's units."""
        names, family, rows = problem.schema.inputs, problem.family, problem.schema.rows
        noise = family.noise(candidate.deviance, rows, candidate.point.ancillary)
        tree = _rounded(with_ratios(without_level(tree), candidate.ratios), problem, noise, given)
        if not (given or problem.updates):
            tree = symbolic.simplified(tree, names)
        tree = labelled(family.link.formula(tree))
        printed = tree if given or candidate.standardised else _without_unit_weights(tree)
        return cls(candidate, tree, printed, symbolic.complexity(printed, names))

    @classmethod
    def of_search(cls, candidate: Candidate, problem: Problem) -> Self:
        return cls.of(_in_user_units(candidate, np.empty((0, 0)))[0], candidate, problem, False)

    @property
    def bic(self) -> float:
        return self.candidate.bic

    def record(self, problem: Problem) -> FormulaRecord:
        names, candidate = problem.schema.inputs, self.candidate
        return FormulaRecord(
            formula=symbolic.text(self.printed, names),
            template=symbolic.template(self.tree, names),
            values=dict(zip(constant_names(self.tree), constants(self.tree), strict=True)),
            error=float(problem.family.error(candidate.deviance / problem.schema.rows)),
            complexity=self.complexity,
            bic=candidate.bic,
            score=candidate.score,
            objectives=candidate.objectives,
        )


def describe(candidate: Candidate, problem: Problem) -> FormulaRecord:
    """A formula from the search."""
    return _Draft.of_search(candidate, problem).record(problem)


def describe_posteriors(
    inferences: list[Inference], problem: Problem, given: bool
) -> Dialogue[list[PosteriorRecord]]:
    points, tables = [], []
    for inference in inferences:
        point, draws = inference.candidate.point, inference.coordinates.values(inference.points)
        tree, values = _in_user_units(inference.candidate, draws[:, point.blocks.constants])
        points.append(point.of(tree))
        tables.append(np.hstack([values, draws[:, point.blocks.constants.stop :]]))
    measured: Sequence[Curvature | None] = [inference.measured for inference in inferences]
    if inferences[0].candidate.standardised:  # the memory is of the constants as they are printed
        measured = yield from curvatures(problem, points)
    return [
        _posterior_record(*own, problem, given, chosen=own[0] is inferences[0])
        for own in zip(inferences, points, tables, measured, strict=True)
    ]


def _posterior_record(
    inference: Inference,
    point: Point,
    draws: Array,
    curvature: Curvature | None,
    problem: Problem,
    given: bool,
    chosen: bool,
) -> PosteriorRecord:
    candidate, family, blocks = inference.candidate, problem.family, point.blocks
    # With site effects, the noise includes what their estimates take from the residuals.
    deviance = inference.measured.deviance if inference.sites else candidate.deviance
    log_scale = [math.log(family.dispersion(deviance, problem.schema.rows)) / 2]
    estimate = np.append(point.vector, log_scale * family.has_scale)
    table = np.vstack([estimate, draws])  # the estimate comes first
    offsets, site_sd = dict[str, OffsetRecord](), None
    if inference.sites and chosen:
        offsets, site_sd = _site_offsets(inference, inference.sites, table, problem)
    table[:, blocks.scale] += problem.to_any_row(inference.measured)
    record = _Draft.of(point.at(table[0]).formula, candidate, problem, given).record(problem)
    columns = dict(zip(constant_names(point.formula), table[:, blocks.constants].T, strict=True))
    columns |= {name: as_ratios(columns[name]) for name in candidate.ratios}
    level = columns.pop(LEVEL, np.zeros(len(table)))
    residual_sd = _residual_sd(inference, len(draws))
    columns |= (reported := family.reported(table[:, blocks.parameters], residual_sd, level))
    values = record.values | {name: float(own[0]) for name, own in reported.items()}
    return PosteriorRecord(
        **dict(record.model_copy(update={"values": values})),
        log_evidence=inference.log_evidence,
        log_prior=-candidate.penalty / 2,
        priors={name: candidate.priors[name] for name in values if name in candidate.priors},
        chains=inference.chains,
        diagnostics=inference.diagnostics,
        draws={name: own[1:].tolist() for name, own in columns.items()},
        site_offsets=offsets,
        site_sd=site_sd,
        wald=wald_record(problem, inference) if given else None,
        memory=MemoryRecord.of(
            point.vector, inference.sites or curvature, inference.scatter, inference.imputed
        )
        if curvature
        else None,
    )


def _site_offsets(
    inference: Inference, sites: SiteCurvatures, table: Array, problem: Problem
) -> tuple[dict[str, OffsetRecord], OffsetRecord]:
    """Each site's offset and their SD, for a `table` of the estimate and then the draws."""
    point = inference.candidate.point
    chart = inference.coordinates
    spread = inference.candidate.spread
    scales = np.exp(table[:, point.blocks.scale].sum(axis=1))
    steps = inference.points[:, point.blocks.located] - chart.estimate
    rng = np.random.default_rng([problem.seed, _STREAM, problem.updates])
    means, errors = sites.effects(sites.means[:, -1], spread)
    moved = sites.through(chart.jacobian())
    drawn = drawn_effects(moved, steps, inference.spreads, scales[1:], rng)
    effects = np.vstack([means, drawn])
    sds = inference.spreads * scales[1:]
    site_sd = OffsetRecord(value=spread * scales[0], draws=sds.tolist())
    places = _OFFSET_DIGITS - np.floor(np.log10(errors * scales[0])).astype(int)
    by_site = zip(problem.federation.encoding.sites, effects.T, places.tolist(), strict=True)
    return {
        name: OffsetRecord(value=own[0], draws=own[1:].round(digits).tolist())
        for name, own, digits in by_site
    }, site_sd


def _residual_sd(inference: Inference, count: int) -> Array:
    """The SD of outcome less prediction, and then draws of it, by the delta method."""
    curvature = inference.curvature
    error = math.sqrt(max(curvature.kurtosis - 1, 0) / (4 * curvature.rows))
    normal = np.append(0, ndtri(spread_levels(count, stream=3)))
    return max(math.sqrt(curvature.errors[0] / curvature.rows), 1e-150) * np.exp(error * normal)


def front(
    sampled: Sequence[FormulaRecord], others: Sequence[Candidate], problem: Problem
) -> list[FormulaRecord]:
    """The chosen formula and all that no smaller one beats, or a Pareto front; smallest first."""
    chosen = sampled[0]
    kept: list[FormulaRecord | _Draft] = [_Draft.of_search(own, problem) for own in others]
    if not chosen.objectives:
        ordered, kept = sorted([*sampled, *kept], key=lambda r: (r.complexity, r.bic)), []
        for own in ordered:
            if not kept or own.bic < kept[-1].bic - 1e-6:
                kept.append(own)
    records = (own.record(problem) if isinstance(own, _Draft) else own for own in kept)
    distinct = {record.template: record for record in [*records, chosen]}
    return sorted(distinct.values(), key=lambda r: (r.complexity, r.bic))
