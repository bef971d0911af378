"""A stored model as the starting point of an update."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ...config import Config, flatten
from ...errors import BFSRError
from ...families.numeric import NumericFamily
from ...fitting.level import with_level
from ...fitting.memory import Memory
from ...fitting.problem import Candidate, Problem
from ...fitting.ratios import ratio_names, without_ratios
from ...formulas.parsing import parse
from ...formulas.tree import constant_names
from ...results.records import MemoryRecord, ModelRecord
from ...statistics.curvature import Curvature
from ...statistics.site_curvatures import SiteCurvatures
from ...tables.schema import Schema
from ..plan import make_config
from ..site_noise import Width, Widths
from ..validation.predictors import baseline_point

CHANGEABLE = (
    "seed",
    "data.accept",
    "posterior.sampler",
    "posterior.draws",
    "update.forgetting",
    "validation.fraction",
    "validation.subgroups",
    "privacy.secure_sums",
)
# Settings that are not inherited. What the user has checked and accepted were the old rows.
_ONE_RUN = (
    "seed",
    "data.accept",
    "update.forgetting",
    "validation.fraction",
    "validation.folds",
    "validation.by",
    "validation.subgroups",
)
_USED = ("method", "search.temperature", "posterior.bounds", *CHANGEABLE)


def inherited(old: ModelRecord, settings: Mapping[str, Any]) -> Config:
    """The model's settings with these changes.

    A stored one that an update does not use is left out if this version does not take it.
    """
    stored = {key: value for key, value in flatten(old.settings) if key not in _ONE_RUN}
    kept = {key: value for key, value in stored.items() if key in _USED} | dict(settings)
    config = make_config(kept)  # suggests a key if one is misspelt
    for key in sorted(settings.keys() - set(CHANGEABLE)):
        raise BFSRError(f"An update cannot change {key}. It takes {', '.join(CHANGEABLE)}.")
    for key in sorted(stored.keys() - kept.keys()):
        with contextlib.suppress(BFSRError):
            config = make_config(kept | {key: stored[key]})
            kept[key] = stored[key]
    return config


def stored_schema(old: ModelRecord) -> Schema:
    figures = np.reshape([(c.mean, c.spread, c.low, c.high) for c in old.inputs], (-1, 4))
    return Schema(
        inputs=tuple(column.name for column in old.inputs),
        target=old.target,
        rows=sum(batch.count * batch.power for batch in old.batches),
        means=figures[:, 0],
        spreads=figures[:, 1],
        lows=figures[:, 2],
        highs=figures[:, 3],
        target_mean=old.target_mean,
        target_spread=old.target_spread,
        exposure=old.family.exposure,
        whole=frozenset(i for i, column in enumerate(old.inputs) if column.whole),
    )


def stored_widths(old: ModelRecord, kept: float) -> Widths:
    """Each site's noise, with the share of its rows that is `kept`; empty without site noise."""
    if not isinstance(family := old.family, NumericFamily):
        return {}
    rows = dict.fromkeys(noises := old.formulas[0].site_noise, 0.0)
    for batch in old.batches if noises else ():
        rows[batch.site] += kept * batch.count
    return {
        site: Width(own.value**family.variance_power, rows[site]) for site, own in noises.items()
    }


def stored_candidates(old: ModelRecord, stored: Schema, problem: Problem) -> list[Candidate]:
    """Each formula with its memory. A new site has no weight in it."""
    candidates = []
    for record in old.formulas:
        if not (memory := record.memory):
            continue
        tree = problem.family.link.predictor(parse(record.template, stored.column))
        ratios = () if old.given else ratio_names(tree)
        tree = with_level(without_ratios(tree) if ratios else tree, problem.family)
        point = problem.start(tree)
        if len(point.vector) != len(memory.estimate):
            raise BFSRError("The model is damaged: a template and its memory do not agree.")
        candidate = Candidate(
            point, penalty=-2 * record.log_prior, priors=record.priors, ratios=ratios
        )
        candidates.append(_remembering(candidate, memory, stored, problem))
    if not candidates:
        raise BFSRError("This model holds no memory of its rows, so it cannot be updated.")
    return candidates


def stored_baseline(
    old: ModelRecord, stored: Schema, problem: Problem, weight: float
) -> Candidate | None:
    """`weight` is that of the old rows."""
    if not (old.baseline and (point := baseline_point(old.baseline, stored.inputs, ()))):
        return None
    sds = zip(constant_names(point.formula)[1:], old.baseline.prior_sds, strict=True)
    priors = {name: (0.0, sd) for name, sd in sds if sd}
    found = _remembering(Candidate(point, priors=priors), old.baseline.memory, stored, problem)
    return replace(found, memory=found.memory and found.memory.faded(weight))


def _remembering(
    candidate: Candidate, memory: MemoryRecord, stored: Schema, problem: Problem
) -> Candidate:
    point, summary = candidate.point.at(np.array(memory.estimate)), np.array(memory.summary)
    errors = memory.rows * np.array(
        [memory.squared_error, memory.kurtosis * memory.squared_error**2]
    )
    curvature = Curvature(
        memory.rows, memory.weight, summary[:-1], summary[-1], memory.excess, errors
    )
    rows: Curvature | SiteCurvatures = curvature
    if memory.sites:
        sites = np.pad(memory.sites, ((0, problem.effects - len(memory.sites)), (0, 0)))
        rows = SiteCurvatures(curvature, sites[:, 0], sites[:, 1:])
    roots = (np.array(own) if own else None for own in (memory.patients, memory.imputations))
    return replace(candidate, point=point, memory=Memory(point, rows, stored.anchors, *roots))
