"""From the sites' surveys to the outcome: its classes, its further columns, and its family."""

import contextlib
from collections import Counter
from collections.abc import Mapping

from ...cautions import Caution, Code
from ...config import Config
from ...errors import BFSRError, suggest
from ...families.family import ANY_CLASSES, Family
from ...formulas.tree import Node
from ...protocol.answers import Columns
from ...tables.cells import flag_of, is_data, level_key
from ...tables.columns import level_value
from ...tables.encoding import EVENT, GROUP, Role, Variable
from ...tables.limits import MAX_GRADES
from ...tables.names import reads_as_no
from ..plan import possible_families
from .reports import Reports, kind_of, levels_of, mixed_coding, name_of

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


class Outcome:
    def __init__(self, config: Config, sites: Mapping[str, Columns]) -> None:
        self._config, self._sites, self.warnings = config, sites, list[Caution]()
        self._reports = {site: answer.target for site, answer in sites.items()}
        self._families = possible_families(config)
        self.target, levels = _read(self._reports)
        is_graded = self._families[0].classes == ANY_CLASSES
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
        return kind.for_formula(given).of_classes(scores, [counts[value] for value in values])

    def _grades(self, levels: list[str]) -> tuple[str, ...]:
        name, order = self.target.name, self._config.data.order
        if not 1 < len(levels) <= MAX_GRADES:
            raise BFSRError(
                f"An ordinal outcome needs from 2 to {MAX_GRADES} levels, which {name!r} does not "
                "have. Group its values, or take it as a number."
            )
        if not order and self.target.kind == "category":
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
        if kind == "number" and len(levels) != 2 and allowed >= {0, 2}:
            if len(levels) > 2 and self._looks_coded(levels):
                raise BFSRError(
                    f"The outcome {name!r} has two values at each site, but not the same two. Code "
                    "it one way, or set model.likelihood=gaussian if it is a measurement."
                )
            self.warnings += mixed_coding(name, self._reports, is_outcome=True)
        if len(levels) == 2 and 2 in allowed:
            if self._config.model.positive_class is None and reads_as_no(levels[1], levels[0]):
                self._warn(
                    "class_reads_as_no",
                    f"The model gives the probability that {name!r} is {levels[1]!r}, since that "
                    f"class is the later in order. To model {levels[0]!r}, set "
                    f"model.positive_class={levels[0]}.",
                )
            return self._positive_last(self.target, levels)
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

    def _positive_last(self, variable: Variable, levels: list[str]) -> tuple[str, ...]:
        if (positive := self._config.model.positive_class) is None:
            return tuple(levels)
        with contextlib.suppress(ValueError):
            wanted = level_value(variable, positive)
            if wanted in (values := [level_value(variable, level) for level in levels]):
                return tuple(levels if wanted == values[1] else levels[::-1])
        raise BFSRError(f"model.positive_class must be {levels[0]!r} or {levels[1]!r}.")

    def _role(self, key: str, column: str) -> Role:
        if key != EVENT:
            return Role(key, Variable(column, "category" if key == GROUP else "number"))
        variable, levels = _read(
            {site: own.event for site, own in self._sites.items() if own.event}
        )
        name, listed = variable.name, ", ".join(map(repr, levels))
        if len(levels) != 2:
            raise BFSRError(
                f"The event column {name!r} holds {listed} over all sites. Write 1 where the time "
                "ended in the event, and 0 where it ended in any other way."
            )
        is_open = self._config.model.positive_class is None
        if is_open and variable.kind != "flag" and levels != ["1", "2"]:
            raise BFSRError(
                f"The event column {name!r} holds {listed}. Name the one that means the event in "
                "model.positive_class."
            )
        if is_open and (variable.kind != "flag" or "cens" in name.lower()):
            self._warn(
                "event_coding",
                f"In {name!r}, {levels[1]} is taken as the event and {levels[0]} as censored. Set "
                f"model.positive_class={levels[0]} if it is the other way round.",
            )
        return Role(key, variable, self._positive_last(variable, levels))

    def _check_purposes(self) -> None:
        event = next(filter(None, (site.likely_event for site in self._sites.values())), "")
        if event and not self.classes:
            self._warn(
                "time_without_event",
                f"The outcome {self.target.name!r} looks like a follow-up time, but is fitted as "
                f"if nobody were censored. If {event!r} says whether it ended in an event, name "
                "that column in --event (data.event).",
            )
        if group := next(filter(None, (site.likely_group for site in self._sites.values())), ""):
            self._warn(
                "repeated_patients",
                f"The identifier {group!r} repeats, but each row counts as another patient. So the "
                "formula may memorise patients, and its intervals and held-out figures flatter it. "
                "Name that column in data.group.",
            )
