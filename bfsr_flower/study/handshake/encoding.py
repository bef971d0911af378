"""From the sites' surveys to one encoding: each column's type, levels and missing values."""

import contextlib
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from ...cautions import Caution, Doubt, first_few
from ...config import SearchConfig
from ...errors import BFSRError, suggest
from ...families.family import Family
from ...formulas.parsing import columns_of, indicator, parse, split_indicator
from ...protocol.answers import ColumnReport, Columns
from ...tables.cells import flag_of, level_key
from ...tables.columns import level_value
from ...tables.encoding import MISSING_LEVEL, Encoding, Input, Variable
from ...tables.limits import MAX_INPUTS, MAX_LEVELS
from ...tables.missing_codes import codes_of, split_code
from ...tables.references import default_reference
from ...tables.schema import column_key
from ..plan import Plan
from .outcome import Outcome
from .reports import Reports, kind_of, level_counts, levels_of, name_of, other_spellings

_FEWEST_RECORDED = 10  # values, from which the others of a mostly empty column can be imputed
# For the search to be offered whether a value is missing, so many rows must have it and lack it,
_FEWEST_FOR_A_TERM = 20
_MOST_BETWEEN_SITES = 0.25  # and at most this share of its variance may lie between the sites.


def _steering_inputs(search: SearchConfig) -> set[str]:
    """The keys of the inputs that the settings of a search name."""
    in_formulas = (name for text in (*search.terms, *search.guesses) for name in columns_of(text))
    named = *in_formulas, *search.required, *search.increasing, *search.decreasing
    return {column_key(spelling) for name in named for spelling in (name, f"[{name}]")}


class Encoder:
    def __init__(self, plan: Plan, sites: Mapping[str, Columns]) -> None:
        survey, config, self._formula = plan.survey(), plan.config, plan.formula
        self._survey, self._sites, self._config = survey, sites, config
        self._given = plan.formula is not None
        self._missing = config.data.missing
        self._in_formula = set(map(column_key, columns_of(plan.formula or "0")))
        self._declared = set(map(column_key, survey.categorical))
        self._references = {column_key(x): level for x, level in config.data.reference.items()}
        self._steering = _steering_inputs(config.search)
        self.columns: dict[str, dict[str, ColumnReport]] = {}
        self._absent: dict[str, str] = {}  # by a column's key, what the first site without it says
        for site, answer in sites.items():
            for report in answer.inputs:
                if report.content == "absent":
                    self._absent.setdefault(
                        column_key(report.name), f"Site {site!r}: {report.remark}"
                    )
                else:
                    self.columns.setdefault(column_key(report.name), {})[site] = report
        self.warnings = [
            Caution("file_reading", f"Site {site!r}: {text}")
            for site, answer in sites.items()
            for text in answer.cautions
        ]
        self.doubts: list[Doubt] = []

    def agreed(self) -> tuple[Encoding, Family]:
        """The inputs are in an order that no file decides, and spelt as most sites spell them."""
        self._check_names()
        variables: list[Variable] = []
        inputs: list[Input] = []
        for _, reports in sorted(self.columns.items()):
            if variable := self._variable(reports):
                reference, is_lacked = (
                    self._reference(variable, reports),
                    len(reports) < len(self._sites),
                )
                variable = replace(variable, reference=reference, may_be_absent=is_lacked)
                variables.append(self._with_codes(variable))
                inputs += self._inputs(variable, reports)
        names = {column_key(variable.name): variable.name for variable in variables}
        for name in self._config.data.reference:
            if column_key(name) not in names:
                hint = suggest(name, names.values())
                raise BFSRError(f"data.reference names no input of this fit: {name!r}. {hint}")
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
        self._check_classes()
        outcome = Outcome(self._config, self._sites)
        self.warnings += outcome.warnings
        self.doubts += outcome.doubts
        roles = (replace(own, variable=self._with_codes(own.variable)) for own in outcome.roles)
        columns = tuple(variables), tuple(inputs), tuple(roles)
        given = None if self._formula is None else parse(self._formula, lambda _: 0)
        encoding = Encoding(self._with_codes(outcome.target), outcome.classes, *columns)
        encoding = replace(encoding, fills_predictions=self._missing == "impute")
        return encoding, outcome.family(given)

    def _with_codes(self, variable: Variable) -> Variable:
        codes = codes_of(variable.name, self._survey.missing_codes)
        limits = self._survey.detection_limits if variable.kind == "number" else "refuse"
        return replace(variable, missing_codes=codes, detection_limits=limits)

    def _check_names(self) -> None:
        if unknown := sorted(self._absent.keys() - self.columns.keys()):
            raise BFSRError(self._absent[unknown[0]])
        names = [name_of(reports) for reports in self.columns.values()]
        for name in self._survey.exclude:
            if not any(name in answer.excluded for answer in self._sites.values()):
                raise BFSRError(f"No site has a column {name!r} to exclude. {suggest(name, names)}")
        for name, _ in map(split_code, self._survey.missing_codes):
            if name and not any(name in answer.coded for answer in self._sites.values()):
                hint = suggest(name, [*names, self._survey.target])
                raise BFSRError(f"data.missing_codes names no column: {name!r}. {hint}")
        known = {*self.columns, *map(column_key, (self._survey.target, *self._survey.exclude))}
        for name in self._survey.categorical if self._survey.features is None else ():
            if column_key(name) not in known:
                raise BFSRError(
                    f"data.categorical names no column: {name!r}. {suggest(name, names)}"
                )

    def _check_classes(self) -> None:
        """A class that one site keeps to itself must be known from another."""
        targets = {site: own.target for site, own in self._sites.items()}
        events = {site: own.event for site, own in self._sites.items() if own.event}
        for reports in targets, events:
            if len(levels_of(reports.values())) < 2:
                for site, report in reports.items():
                    if report.content == "text" and report.remark:
                        raise BFSRError(f"Site {site!r}: {report.remark}")

    def _set_aside(self, name: str, reason: str) -> None:
        if self._survey.features is not None or column_key(name) in self._declared:
            raise BFSRError(f"The column {name!r} cannot be an input: it {reason}.")
        text = f"The column {name!r} was set aside: it {reason}."
        self.warnings.append(Caution("column_set_aside", text))

    @property
    def _rows(self) -> int:
        return sum(site.rows for site in self._sites.values())

    def _recorded(self, reports: Reports) -> dict[str, int]:
        """How many values each site has of a column."""
        return {
            name: site.rows - reports[name].missing if name in reports else 0
            for name, site in self._sites.items()
        }

    def _note_absence(self, name: str, site: str, reports: Reports) -> None:
        """The column is imputed there, unless the site seems to have it under another name."""
        if self._missing == "drop":
            lacking = (repr(name_of(own)) for own in self.columns.values() if site not in own)
            raise BFSRError(
                f"Site {site!r} lacks columns that other sites have: {', '.join(lacking)}. "
                "Give each column one name at all sites, or leave it out with --exclude."
            )
        others = [
            repr(name_of(own))
            for own in self.columns.values()
            if site in own and own.keys().isdisjoint(reports) and own[site].content != "unusable"
        ]
        finding = f"Site {site!r} lacks the column {name!r}, so all its values there are imputed."
        if others:
            finding += f" It has {first_few(others, 3)}, which may be the same."
        remedy = "Give each column one name at all sites, or leave it out with --exclude."
        self.doubts.append(Doubt("column_lacking", name, finding, remedy, is_slight=not others))

    def _variable(self, reports: Reports) -> Variable | None:
        name, contents = name_of(reports), {report.content for report in reports.values()}
        for site, report in reports.items():
            if report.content == "unusable":
                where = "" if len(contents) == 1 else f" at {site!r}"
                self._set_aside(name, report.remark + where)
                return None
        if contents == {"empty"}:
            self._set_aside(name, "has no values")
            return None
        recorded, rows = sum(self._recorded(reports).values()), self._rows
        if self._missing != "drop" and recorded < min(_FEWEST_RECORDED, rows / 2):
            self._set_aside(name, f"has a value in only {recorded} of {rows} rows")
            return None
        for site in sorted(self._sites.keys() - reports.keys()):
            self._note_absence(name, site, reports)
        for site, report in reports.items():
            if report.content == "faulty":
                raise BFSRError(
                    f"Site {site!r}: {report.remark} Or leave the column out with --exclude, or "
                    "name it in data.categorical if it holds codes."
                )
        kind = kind_of(name, reports, column_key(name) in self._declared)
        if kind != "category":
            return Variable(name, kind, ("no", "yes") * ("yes/no" in contents))
        levels = levels_of(reports.values())
        if not 0 < len(levels) <= MAX_LEVELS:
            many = f"has more than the limit of {MAX_LEVELS} levels over all sites"
            self._set_aside(name, many if levels else "has no level that is common enough to use")
            return None
        self.doubts += other_spellings(name, reports)
        return Variable(name, kind, tuple(levels))

    def _reference(self, variable: Variable, reports: Reports) -> str:
        """The survey counts all rows, so neither a seed nor a fold bears on it."""
        name, wanted = variable.name, self._references.get(column_key(variable.name))
        if wanted is None:
            return default_reference(level_counts(reports)) if variable.kind == "category" else ""
        if variable.kind == "number":
            raise BFSRError(
                f"data.reference: the column {name!r} holds numbers. If they are levels, name it "
                "in data.categorical too."
            )
        levels = variable.levels or ("0", "1")
        # A flag is read in any spelling, and Hydra's YAML turns no into False.
        for level in sorted(levels, key=lambda level: level_key(level) != level_key(wanted)):
            is_same_flag = flag_of(wanted) is not None and flag_of(level) == flag_of(wanted)
            if level_key(level) == level_key(wanted) or is_same_flag:
                return level
        hint = suggest(wanted, levels)
        raise BFSRError(f"data.reference: the column {name!r} has no level {wanted!r}. {hint}")

    def _levels(self, variable: Variable) -> list[str]:
        """Each level is an input. Of two, one will do: not the reference, unless a setting asks."""
        if len(levels := list(variable.levels)) != 2:
            return levels
        name = variable.name
        named = [x for x in levels if column_key(indicator(name, x)) in self._steering]
        return named or [level for level in levels if level != variable.reference]

    def _inputs(self, variable: Variable, reports: Reports) -> list[Input]:
        name = variable.name
        levels: list[str | None] = []
        asked = self._survey.features or (name,)
        if column_key(name) in map(column_key, asked):
            if variable.kind != "category":
                levels.append(None)
            elif column_key(name) in self._in_formula:
                raise BFSRError(
                    f"The column {name!r} holds categories, so the formula must name a level, as "
                    f"in {indicator(name, self._levels(variable)[0])}."
                )
            else:
                levels += self._levels(variable)
            if self._missing == "impute" and not self._given and self._absence_tells(reports):
                levels.append(MISSING_LEVEL)
        for parts in filter(None, map(split_indicator, asked)):
            if column_key(parts[0]) == column_key(name):
                levels.append(self._level(variable, parts[1]))
        return [
            Input(name, level, self._fill(variable, level, reports))
            for level in {level and column_key(level): level for level in levels}.values()
        ]

    def _absence_tells(self, reports: Reports) -> bool:
        """Whether a term for a missing value would rest on enough rows, and stand for no site."""
        recorded, rows = self._recorded(reports), self._rows
        share = (total := sum(recorded.values())) / rows
        between = sum(
            site.rows * (recorded[name] / site.rows - share) ** 2
            for name, site in self._sites.items()
        )
        is_common = min(total, rows - total) >= _FEWEST_FOR_A_TERM
        return is_common and between <= _MOST_BETWEEN_SITES * rows * share * (1 - share)

    def _level(self, variable: Variable, level: str) -> str:
        if level_key(level) == MISSING_LEVEL:
            if self._missing != "impute":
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
        if self._missing == "drop" or level == MISSING_LEVEL:
            return None
        present = self._recorded(reports)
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
