"""From the sites' surveys to the outcome: its classes, its further columns, and its family."""

import contextlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from ...cautions import Caution, Code, Doubt
from ...config import Config
from ...errors import BFSRError, suggest
from ...families.family import ANY_CLASSES, Family
from ...families.survival import Survival
from ...formulas.tree import Node
from ...phrases import in_words
from ...protocol.answers import Columns
from ...setting_texts import assignment
from ...tables.cells import flag_of, is_data, level_key
from ...tables.columns import level_value
from ...tables.encoding import EVENT, GROUP, Role, Variable
from ...tables.limits import MAX_GRADES
from ...tables.names import may_mean_no_event, yes_by_words
from ..plan import possible_families
from .reports import Reports, kind_of, levels_of, name_of, stated_order

_ROWS_FOR_A_CODE = 3  # a value that stands for a class recurs at least so often, on average


def _read(reports: Reports) -> tuple[Variable, list[str]]:
    """The column, and its levels over all sites; none if it holds too many numbers."""
    name = name_of(reports)
    kind, levels = kind_of(name, reports, declared=False), levels_of(reports.values())
    variable = Variable(name, kind, tuple(levels) if kind == "category" else ())
    if kind == "flag":
        levels = [max((w for w in levels if flag_of(w) == f), default=str(f)) for f in (0, 1)]
    elif kind == "number":
        many = any(r.content == "numbers" and not r.levels for r in reports.values())
        levels = [] if many else sorted((v for v in levels if is_data(v)), key=float)
    return variable, levels


def _named(variable: Variable, levels: list[str], wanted: str, setting: str) -> str:
    with contextlib.suppress(ValueError):
        values = [level_value(variable, level) for level in levels]
        return levels[values.index(level_value(variable, wanted))]
    raise BFSRError(f"{setting} must be {' or '.join(map(repr, levels))}.")


class Outcome:
    def __init__(self, config: Config, sites: Mapping[str, Columns]) -> None:
        self._config, self._sites, self.warnings = config, sites, list[Caution]()
        self.doubts: list[Doubt] = []
        self._reports = {site: answer.target for site, answer in sites.items()}
        self._families = possible_families(config)
        self.target, levels = _read(self._reports)
        self._is_ordered = bool(stated_order(self._reports.values()))
        graded = [family.classes == ANY_CLASSES for family in self._families]
        is_graded = graded[0] or (any(graded) and self._is_ordered and len(levels) > 2)
        self.classes = self._grades(levels) if is_graded else self._two_or_none(levels)
        self.roles = tuple(self._role(*named) for named in config.data.roles.items())
        self._check_purposes()

    def _warn(self, code: Code, text: str) -> None:
        self.warnings.append(Caution(code, text))

    def family(self, given: Node | None) -> Family:
        kind = next(kind for kind in self._families if kind.takes(len(self.classes)))
        values, counts = [level_value(self.target, own) for own in self.classes], Counter[float]()
        for report in self._reports.values() if values else ():
            for level, count in zip(report.levels, report.counts, strict=True):
                with contextlib.suppress(ValueError):  # a spelling of missing, among numbers
                    counts[level_value(self.target, level)] += count
        are_numbers = self.target.kind != "category" and values == sorted(values)
        scores = values if are_numbers else [place + 1.0 for place in range(len(values))]
        family = kind.for_formula(given).of_classes(scores, [counts[value] for value in values])
        if isinstance(family, Survival):
            return replace(family, competes=any(len(role.classes) > 2 for role in self.roles))
        return family

    def _grades(self, levels: list[str]) -> tuple[str, ...]:
        name, order = self.target.name, self._config.data.order
        if not 1 < len(levels) <= MAX_GRADES:
            raise BFSRError(
                f"An ordinal outcome needs from 2 to {MAX_GRADES} levels, which {name!r} does not "
                "have. Group its values, or take it as a number."
            )
        if not (order or self._is_ordered) and self.target.kind == "category":
            raise BFSRError(
                f"The outcome {name!r} is text, so list its levels from low to high in data.order. "
                f"They are {', '.join(map(repr, levels))}."
            )
        places = {level_key(level): place for place, level in enumerate(order or levels)}
        for level in levels:
            if level_key(level) not in places:
                hint = suggest(level, order)
                raise BFSRError(f"data.order lacks the level {level!r} of {name!r}. {hint}")
        if absent := [repr(own) for own in order if level_key(own) not in map(level_key, levels)]:
            text = (
                f"No row has {', '.join(absent)} as its {name!r}, so the model cannot predict it."
            )
            self._warn("rare_level", text)
        return tuple(sorted(levels, key=lambda level: places[level_key(level)]))

    def _looks_coded(self, values: list[str]) -> bool:
        """Whether two values at each site are codes, and not measurements of very few rows."""
        rows = sum(site.rows - site.target.missing for site in self._sites.values())
        return (
            all(report.spread for report in self._reports.values())
            and all(float(value).is_integer() for value in values)
            and rows >= _ROWS_FOR_A_CODE * 2 * len(self._sites)
        )

    def _two_or_none(self, levels: list[str]) -> tuple[str, ...]:
        name, kind = self.target.name, self.target.kind
        allowed = {family.classes for family in self._families}  # 0 is for a number
        if kind == "number" and len(levels) > 2 and allowed >= {0, 2} and self._looks_coded(levels):
            raise BFSRError(
                f"The outcome {name!r} has two values at each site, but not the same two. Code "
                "it one way, or set model.likelihood=gaussian if it is a measurement."
            )
        if len(levels) == 2 and 2 in allowed:
            return self._yes_last(self.target, levels, self._reports)
        if kind == "category":
            raise BFSRError(
                f"The outcome {name!r} is text, with the classes {', '.join(map(repr, levels))} "
                "over all sites. It must be a number, or two classes with a Bernoulli likelihood, "
                "or grades that data.order lists."
            )
        config = self._config
        if 0 not in allowed or (config.model.positive_class is not None and not config.data.event):
            raise BFSRError(
                f"The outcome {name!r} is not read as two classes, as the settings ask."
            )
        return ()

    def _yes_last(self, variable: Variable, levels: list[str], reports: Reports) -> tuple[str, ...]:
        """The two classes of the target, or of the event column."""
        if (positive := self._config.model.positive_class) is None:
            is_event = reports is not self._reports
            positive = self._yes(variable, levels, bool(stated_order(reports.values())), is_event)
        yes = _named(variable, levels, positive, "model.positive_class")
        return tuple(sorted(levels, key=lambda level: level == yes))

    def _yes(self, variable: Variable, levels: list[str], is_ordered: bool, is_event: bool) -> str:
        """By the classes' words or codes. `levels` are in the order of any codes."""
        name, (first, second) = variable.name, levels
        if levels == ["-1", "0"]:  # some databases write yes as -1
            by_words: str | None = first
        else:
            by_words = yes_by_words(levels) if variable.kind == "category" else None
        has_codes = variable.kind != "category" or is_ordered
        if by_words and not (is_ordered and by_words == first):
            yes, other = by_words, first if by_words == second else second
        elif has_codes and not by_words:
            yes, other = second, first
        else:
            finding = (
                f"It is not clear which of {first!r} and {second!r} counts as yes in {name!r}."
            )
            remedy = f"Name it, as in {assignment('model.positive_class', first)}"
            self.doubts.append(Doubt("class_unclear", name, finding, remedy))
            return second
        reverse = assignment("model.positive_class", other)
        if is_event and not by_words and (variable.kind != "flag" or may_mean_no_event(name)):
            finding = f"In {name!r}, {yes!r} would count as the event, but may mean censored."
            remedy = f"If {other!r} is the event, set {reverse}"
            self.doubts.append(Doubt("event_coding", name, finding, f"{remedy}."))
        elif by_words:
            text = f"In {name!r}, {yes!r} counts as yes and {other!r} as no. {reverse} swaps them."
            self._warn("class_reads_as_no", text)
        return yes

    def _role(self, key: str, column: str) -> Role:
        if key != EVENT:
            return Role(key, Variable(column, "category" if key == GROUP else "number"))
        reports = {site: answer.event for site, answer in self._sites.items() if answer.event}
        variable, levels = _read(reports)
        listed = f"The event column {variable.name!r} holds {', '.join(map(repr, levels))}"
        if len(levels) < 2:
            raise BFSRError(
                f"{listed} over all sites. It needs a value for the event, and one for censored."
            )
        censored = self._censored(variable, levels)
        if len(levels) == 2 and self._config.data.censored is None:
            return Role(key, variable, self._yes_last(variable, levels, reports))
        is_unlike = len(levels) > 2 and all(len(report.levels) <= 2 for report in reports.values())
        has_all = all(
            censored and level_key(censored) in map(level_key, r.levels) for r in reports.values()
        )
        if is_unlike and not has_all:
            raise BFSRError(
                f"{listed} over all sites, but two values at each. Code it one way at all sites."
            )
        if censored is None:
            raise BFSRError(f"{listed}. Name the value that means censored in data.censored.")
        others = [level for level in levels if level != censored]
        positive = self._config.model.positive_class
        if positive is None and len(others) > 1:
            raise BFSRError(
                f"{listed}. A code for unknown belongs in data.missing_codes. Otherwise the events "
                "compete. Name the event of interest, as in "
                + assignment("model.positive_class", others[0])
            )
        event = _named(variable, others, positive or others[0], "model.positive_class")
        if competing := [level for level in others if level != event]:
            text = (
                f"In {variable.name!r}, {event!r} is the event and {censored!r} is censored. "
                f"{in_words([*map(repr, competing)])} rules the event out, and counts as competing."
            )
            self._warn("competing_events", text)
        return Role(key, variable, (censored, *competing, event))

    def _censored(self, variable: Variable, levels: list[str]) -> str | None:
        if (named := self._config.data.censored) is not None:
            return _named(variable, levels, named, "data.censored")
        return next((level for level in levels if level_key(level) in ("0", "censored")), None)

    def _check_purposes(self) -> None:
        name, sites = self.target.name, self._sites.values()
        event = next(filter(None, (site.likely_event for site in sites)), "")
        if event and not self.classes:
            finding = (
                f"The outcome {name!r} looks like a follow-up time, but would be fitted as if "
                "nobody were censored."
            )
            remedy = (
                f"If {event!r} says whether it ended in an event, name it in --event (data.event)."
            )
            self.doubts.append(Doubt("time_without_event", name, finding, remedy))
        entry = next(filter(None, (site.likely_entry for site in sites)), "")
        if entry and not self._config.data.entry:
            finding = (
                f"Rows seem to run from {entry!r} to {name!r}, but would be taken to start at 0."
            )
            remedy = f"If they do, set {assignment('data.entry', entry)}"
            self.doubts.append(Doubt("start_and_stop", name, finding, remedy))
