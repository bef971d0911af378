"""The subgroups of `validation.subgroups`: each column's levels, or its thirds."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np

from ...config import Config
from ...errors import BFSRError
from ...families.family import Family
from ...formulas.evaluation import Array
from ...protocol.answers import Columns
from ...protocol.dialogue import Ask, Dialogue, together
from ...protocol.questions import Request, Survey, Tabulate
from ...statistics import quantiles
from ...tables.encoding import EVENT, GROUP, Encoding, Subgroup, Variable
from ...tables.missing_codes import codes_of
from ...tables.schema import column_key
from .reports import Reports, kind_of, levels_of, name_of
from .stage import Introductions

_ENDLESS = sys.float_info.max
_MOST_CODES = 5  # a column of more whole numbers is a scale, and is cut into thirds
_MOST_SUBGROUPS = 50  # each is judged like a site, and adds as much to the sites' answers
_STEPS = 16  # in each coarse bin, so that one round trip finds the thirds


def with_subgroups(
    meeting: Dialogue[Introductions],
    encoding: Encoding,
    family: Family,
    config: Config,
    can_count: bool = True,
) -> Dialogue[Introductions]:
    """The `meeting` is of this encoding. Unless the sites `can_count`, they give no totals."""
    if not config.validation.subgroups:
        return (yield from meeting)
    # A site forgets its rows for a survey, so that goes first.
    found, met = yield from together(_subgroups(encoding, family, config, can_count), meeting)
    return met._replace(encoding=replace(met.encoding, subgroups=found))


def _subgroups(
    encoding: Encoding, family: Family, config: Config, can_count: bool
) -> Dialogue[tuple[Subgroup, ...]]:
    survey = _survey(encoding, config)
    sites: dict[str, Columns] = yield Ask(Request(survey, encoding, family), "fit")
    found: dict[Variable, list[Subgroup]] = {}
    grids: dict[Variable, Array] = {}
    for reports in _by_column(sites):
        variable = _variable(reports, survey)
        found[variable] = _levels(variable)
        if variable.kind == "number":
            grids[variable] = _grid(reports)
    if grids and not can_count:
        raise BFSRError(
            f"Under secure sums the thirds of {next(iter(grids)).name!r} need every site, and one "
            "cannot take part. Leave out that site, or that column."
        )
    if grids:
        whole = tuple(Subgroup(own.name, own, -_ENDLESS, _ENDLESS) for own in grids)
        question = Tabulate((*[np.empty(0)] * (len(encoding.inputs) + 1), *grids.values()))
        request = Request(question, replace(encoding, subgroups=whole), family)
        total = (yield Ask(request, "fit", is_total=True)).values.round().sum(axis=1)
        counts = np.split(total, np.cumsum(question.bins[-len(grids) :]))
        for (variable, edges), own in zip(grids.items(), counts, strict=False):
            found[variable] = _of_numbers(variable, edges, own)
    if (count := sum(map(len, found.values()))) > _MOST_SUBGROUPS:
        raise BFSRError(
            f"validation.subgroups makes {count} subgroups, and the limit is {_MOST_SUBGROUPS}. "
            "Name fewer columns, or ones with fewer levels."
        )
    return tuple(group for own in found.values() for group in own)


def _survey(encoding: Encoding, config: Config) -> Survey:
    names = {column_key(name): name for name in config.validation.subgroups}
    event, group = encoding.role(EVENT), encoding.role(GROUP)
    for own in filter(None, (encoding.target, event, group)):
        if column_key(own.name) in names:
            raise BFSRError(
                f"validation.subgroups cannot name {own.name!r}, which holds the outcome or the "
                "patients' identifiers. Name a column such as sex or age."
            )
    return Survey(
        encoding.target.name,
        tuple(names.values()),
        categorical=config.data.categorical,
        group=group.name if group else None,
        graded=len(encoding.classes) > 2,
        missing_codes=config.data.missing_codes,
        classes=encoding.classes,
        detection_limits=config.data.detection_limits,
    )


def _by_column(sites: Mapping[str, Columns]) -> list[Reports]:
    """Each site reports the columns in the order in which they were named."""
    columns = zip(*(own.inputs for own in sites.values()), strict=True)
    return [dict(zip(sites, own, strict=True)) for own in columns]


def _variable(reports: Reports, survey: Survey) -> Variable:
    name, contents = name_of(reports), {own.content for own in reports.values()}
    for site, own in reports.items():
        if own.content in ("faulty", "unusable"):
            cause = own.remark if own.content == "faulty" else f"{name!r} {own.remark}."
            raise BFSRError(f"Site {site!r}: {cause} So validation.subgroups cannot name it.")
    kind = kind_of(name, reports, column_key(name) in map(column_key, survey.categorical))
    levels = levels_of(reports.values()) if kind == "category" else ["no", "yes"]
    if contents == {"empty"} or not levels:
        raise BFSRError(f"validation.subgroups names {name!r}, which has too few values to use.")
    in_words = kind == "category" or "yes/no" in contents
    limits = survey.detection_limits if kind == "number" else "refuse"
    codes = codes_of(name, survey.missing_codes)
    return Variable(name, kind, tuple(levels) if in_words else (), codes, limits)


def _level(variable: Variable, label: str, value: float) -> Subgroup:
    return Subgroup(f"{variable.name}={label}", variable, value - 0.5, value + 0.5)


def _levels(variable: Variable) -> list[Subgroup]:
    return [_level(variable, label, i) for i, label in enumerate(variable.levels or ("0", "1"))]


def _grid(reports: Reports) -> Array:
    means, sds = np.transpose(
        [(r.mean, r.spread) for r in reports.values() if r.content != "empty"]
    )
    edges = quantiles.coarse_edges(means.mean(), np.sqrt(means.var() + np.mean(sds**2)))
    return np.unique(np.linspace(edges[:-1], edges[1:], _STEPS + 1))


def _of_numbers(variable: Variable, edges: Array, counts: Array) -> list[Subgroup]:
    """Equal values stay together, so there may be fewer than three groups."""
    values, name = quantiles.values_in(edges, np.flatnonzero(counts)), variable.name
    if len(values) <= _MOST_CODES and not (values % 1).any():
        return [_level(variable, f"{value:.0f}", value) for value in values.tolist()]
    below = np.cumsum(counts[counts > 0])[: max(len(values) - 1, 1)] / counts.sum()
    cuts = sorted({float(values[np.abs(below - share).argmin()]) for share in (1 / 3, 2 / 3)})
    found = []
    for low, high in pairwise([-_ENDLESS, *cuts, _ENDLESS]):
        ends = (f"{sign}{end:.12g}" for sign, end in ((">", low), ("<=", high)) if end in cuts)
        found.append(Subgroup(name + " and ".join(ends), variable, low, high))
    return found
