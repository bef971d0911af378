"""From the sites' surveys to one encoding: each column's type, levels and missing values."""

import contextlib
import math
from collections import Counter
from collections.abc import Iterable, Mapping

from ..config import Config
from ..errors import BFSRError, suggest
from ..formulas.parsing import indicator, split_indicator
from ..protocol.messages import ColumnReport, Columns, Survey
from ..tables.cells import flag_of, is_data, level_key
from ..tables.columns import level_value
from ..tables.encoding import MISSING_LEVEL, Encoding, Input, Kind, Variable
from ..tables.limits import MAX_INPUTS, MAX_LEVELS
from ..tables.schema import column_key

Reports = Mapping[str, ColumnReport]  # of one column, by site
_KINDS: dict[Kind, set[str]] = {  # the first that covers every site's content
    "flag": {"empty", "0/1", "yes/no"},
    "number": {"empty", "0/1", "numbers"},
    "category": {"empty", "yes/no", "text"},
}


class Encoder:
    def __init__(
        self, survey: Survey, sites: Mapping[str, Columns], config: Config, given: bool
    ) -> None:
        self._survey, self._sites, self._config, self._given = survey, sites, config, given
        self._impute = config.data.missing == "impute"
        self._declared = set(map(column_key, survey.categorical))
        self.columns: dict[str, dict[str, ColumnReport]] = {}
        for site, answer in sites.items():
            for report in answer.inputs:
                self.columns.setdefault(column_key(report.name), {})[site] = report
        self.warnings = [f"Site {s!r}: {c}" for s, answer in sites.items() for c in answer.cautions]

    def encoding(self) -> Encoding:
        """The inputs are in an order that no file decides, and spelt as most sites spell them."""
        self._check_names()
        variables: list[Variable] = []
        inputs: list[Input] = []
        for _, reports in sorted(self.columns.items()):
            if variable := self._variable(reports):
                variables.append(variable)
                inputs += self._inputs(variable, reports)
        if len(inputs) > MAX_INPUTS:
            raise BFSRError(
                f"With their levels the columns make {len(inputs)} inputs, and the limit is "
                f"{MAX_INPUTS}. Choose some with --features."
            )
        for name, count in Counter(column_key(x.name) for x in inputs).items():
            if count > 1:
                raise BFSRError(
                    f"{name} is both a column and a category's level. Rename the column."
                )
        target, classes = self._outcome({s: answer.target for s, answer in self._sites.items()})
        site_intercepts = self._config.model.site_intercepts
        return Encoding(target, classes, tuple(variables), tuple(inputs), site_intercepts)

    def _check_names(self) -> None:
        names = [_name(reports) for reports in self.columns.values()]
        for name in self._survey.exclude:
            if not any(name in answer.excluded for answer in self._sites.values()):
                raise BFSRError(f"No site has a column {name!r} to exclude. {suggest(name, names)}")
        known = {*self.columns, *map(column_key, (self._survey.target, *self._survey.exclude))}
        for name in self._survey.categorical if self._survey.features is None else ():
            if column_key(name) not in known:
                raise BFSRError(
                    f"data.categorical names no column: {name!r}. {suggest(name, names)}"
                )

    def _set_aside(self, name: str, reason: str) -> None:
        if self._survey.features is not None or column_key(name) in self._declared:
            raise BFSRError(f"The column {name!r} cannot be an input: it {reason}.")
        self.warnings.append(f"The column {name!r} was set aside: it {reason}.")

    def _variable(self, reports: Reports) -> Variable | None:
        name, contents = _name(reports), {report.content for report in reports.values()}
        for site, report in reports.items():
            if report.content == "unusable":
                where = "" if len(contents) == 1 else f" at {site!r}"
                self._set_aside(name, report.remark + where)
                return None
        if contents == {"empty"}:
            self._set_aside(name, "has no values")
            return None
        for site in sorted(self._sites.keys() - reports.keys()):
            lacking = ", ".join(
                repr(_name(own)) for own in self.columns.values() if site not in own
            )
            raise BFSRError(
                f"Site {site!r} lacks columns that other sites have: {lacking}. "
                "Give each column one name at all sites, or leave it out with --exclude."
            )
        for site, report in reports.items():
            if report.content == "faulty":
                raise BFSRError(
                    f"Site {site!r}: {report.remark} Or leave the column out with --exclude, or "
                    "name it in data.categorical if it holds codes."
                )
        kind = _kind(name, reports, column_key(name) in self._declared)
        if kind == "number":
            self._check_coding(name, reports)
        if kind != "category":
            return Variable(name, kind)
        levels = _levels(reports.values())
        if not 0 < len(levels) <= MAX_LEVELS:
            many = f"has more than the limit of {MAX_LEVELS} levels over all sites"
            self._set_aside(name, many if levels else "has no level that is common enough to use")
            return None
        own = {site: set(map(level_key, r.levels)) for site, r in reports.items() if r.levels}
        linked = set(next(iter(own.values())))
        for _ in own:  # the levels that sites with a level in common pass on
            linked.update(*(keys for keys in own.values() if keys & linked))
        if apart := [site for site, keys in own.items() if not keys & linked]:
            self.warnings.append(
                f"Site {', '.join(map(repr, apart))} shares no level of {name!r} with "
                f"{next(iter(own))!r}. If it only spells them differently, give each one spelling."
            )
        return Variable(name, kind, tuple(levels))

    def _check_coding(self, name: str, reports: Reports, is_outcome: bool = False) -> None:
        """Warn if one site has 0 and 1, and another 1 and 2, or for an outcome anything else."""
        flags = [site for site, r in reports.items() if r.content == "0/1" and r.spread]
        for site, r in reports.items():
            if flags and r.content == "numbers" and (r.ones_and_twos or is_outcome):
                self.warnings.append(
                    f"The column {name!r} holds only 0 and 1 at {flags[0]!r}, and other numbers at "
                    f"{site!r}, so it is taken as a measurement. If it means yes or no, recode it."
                )
                return

    def _inputs(self, variable: Variable, reports: Reports) -> list[Input]:
        """A category has an input for each level, or if it has two, for the first."""
        name, missing = variable.name, sum(report.missing for report in reports.values())
        levels: list[str | None] = []
        asked = self._survey.features or (name,)
        if column_key(name) in map(column_key, asked):
            if variable.kind != "category":
                levels.append(None)
            elif self._given:
                raise BFSRError(
                    f"The column {name!r} holds categories, so the formula must name a level, as "
                    f"in {indicator(name, variable.levels[0])}."
                )
            else:
                levels += variable.levels[: 1 if len(variable.levels) == 2 else None]
            if self._impute and missing and not self._given:
                levels.append(MISSING_LEVEL)
        for parts in filter(None, map(split_indicator, asked)):
            if column_key(parts[0]) == column_key(name):
                levels.append(self._level(variable, parts[1]))
        return [
            Input(name, level, self._fill(variable, level, reports))
            for level in {level and column_key(level): level for level in levels}.values()
        ]

    def _level(self, variable: Variable, level: str) -> str:
        if level_key(level) == MISSING_LEVEL:
            if not self._impute:
                raise BFSRError(f"{indicator(variable.name, level)} needs data.missing=impute.")
            return MISSING_LEVEL
        try:
            level_value(variable, level)
        except ValueError:
            hint = suggest(level, variable.levels) if variable.levels else "It holds numbers."
            raise BFSRError(
                f"The column {variable.name!r} has no level {level!r}. {hint}"
            ) from None
        return next((own for own in variable.levels if column_key(own) == column_key(level)), level)

    def _fill(self, variable: Variable, level: str | None, reports: Reports) -> float | None:
        """The mean over all sites of the values that are present, to a thousandth of their SD."""
        if not self._impute or level == MISSING_LEVEL:
            return None
        present = {site: self._sites[site].rows - r.missing for site, r in reports.items()}
        rows = max(sum(present.values()), 1)
        if level is None:
            mean = sum(present[site] * r.mean for site, r in reports.items()) / rows
            spread = max(
                max(r.spread, abs(r.mean - mean)) for s, r in reports.items() if present[s]
            )
            return round(mean, 3 - math.floor(math.log10(spread))) if spread else mean
        wanted, count = level_value(variable, level), 0
        for report in reports.values():
            for label, rows_of_label in zip(report.levels, report.counts, strict=True):
                with contextlib.suppress(ValueError):  # a spelling of missing, among numbers
                    count += rows_of_label * (level_value(variable, label) == wanted)
        return round(min(count / rows, 1), 4)

    def _outcome(self, reports: Reports) -> tuple[Variable, tuple[str, ...]]:
        name, model = _name(reports), self._config.model
        kind = _kind(name, reports, declared=False)
        levels = list(_levels(reports.values()))
        target = Variable(name, kind, tuple(levels) if kind == "category" else ())
        if kind == "flag":
            levels = [max((w for w in levels if flag_of(w) == f), default=str(f)) for f in (0, 1)]
        elif kind == "number":
            many = any(r.content == "numbers" and not r.levels for r in reports.values())
            levels = [] if many else sorted((v for v in levels if is_data(v)), key=float)
            if (
                len(levels) > 2
                and model.likelihood == "auto"
                and all(r.spread for r in reports.values())
            ):
                raise BFSRError(
                    f"The outcome {name!r} has two values at each site, but not the same two. Code "
                    "it one way, or set model.likelihood=gaussian if it is a measurement."
                )
            if len(levels) != 2 and model.likelihood == "auto":
                self._check_coding(name, reports, is_outcome=True)
        if kind == "category" and (len(levels) != 2 or model.likelihood == "gaussian"):
            raise BFSRError(
                f"The outcome {name!r} is text, with the classes {', '.join(map(repr, levels))} "
                "over all sites. It must be a number, or two classes with a Bernoulli likelihood."
            )
        if len(levels) != 2 or model.likelihood == "gaussian":
            if model.likelihood == "bernoulli" or model.positive_class is not None:
                raise BFSRError(
                    f"The outcome {name!r} is not read as two classes, as the settings ask."
                )
            return target, ()
        if model.positive_class is not None:
            with contextlib.suppress(ValueError):
                wanted = level_value(target, model.positive_class)
                if wanted in (values := [level_value(target, level) for level in levels]):
                    return target, tuple(levels if wanted == values[1] else levels[::-1])
            raise BFSRError(f"model.positive_class must be {levels[0]!r} or {levels[1]!r}.")
        return target, tuple(levels)


def _name(reports: Reports) -> str:
    return Counter(report.name for report in reports.values()).most_common(1)[0][0]


def _kind(name: str, reports: Reports, declared: bool) -> Kind:
    contents = {report.content for report in reports.values()}
    if declared and not {"0/1", "yes/no"} <= contents <= _KINDS["flag"]:
        return "category"
    if contents == {"yes/no"} and [level.lower() for level in _levels(reports.values())] == ["f"]:
        return "category"  # more likely female than false
    for kind, covered in _KINDS.items():
        if contents <= covered:
            return kind
    site, text = next((s, r) for s, r in reports.items() if r.content in ("text", "yes/no"))
    other = next(s for s, r in reports.items() if r.content in ("numbers", "0/1"))
    raise BFSRError(
        f"The column {name!r} holds numbers at {other!r} and categories at {site!r}"
        f"{f' ({text.remark})' if text.remark else ''}. Code it one way at all sites, or name it "
        "in data.categorical if the numbers are levels too."
    )


def _levels(reports: Iterable[ColumnReport]) -> list[str]:
    """In alphabetical order, each in the spelling that most rows have."""
    spellings: dict[str, Counter[str]] = {}
    for report in reports:
        for label, count in zip(report.levels, report.counts, strict=True):
            spellings.setdefault(level_key(label), Counter())[label] += count
    return [
        key if is_data(key) else spellings[key].most_common(1)[0][0] for key in sorted(spellings)
    ]
