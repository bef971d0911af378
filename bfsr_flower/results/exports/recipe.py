"""What every export has to compute, and the notation that the programming languages share."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

from ...errors import BFSRError, suggest
from ...families.links import IDENTITY
from ...formulas.notation import Notation
from ...formulas.operators import Function
from ...formulas.tree import Node, branch, input_, inputs, join, map_leaves, number, with_numbers
from ...tables.cells import ABSENT, FLAGS, MISSING, coded_numbers
from ...tables.columns import level_value
from ...tables.encoding import EXPOSURE, MISSING_LEVEL, Input, Variable
from ...tables.schema import column_key
from ..fills import fill_formulas
from ..records import ModelRecord

MISSING_LEVELS = sorted(MISSING)
MISSING_NUMBERS = sorted(MISSING | ABSENT)
YES, NO = ([word for word, value in FLAGS.items() if value == wanted] for wanted in (1, 0))
WORDS = {"MISSING_LEVELS": MISSING_LEVELS, "MISSING_NUMBERS": MISSING_NUMBERS, "YES": YES, "NO": NO}
# What `level_key` takes for a space, besides the space itself. Unicode has none past U+3000.
WHITE_SPACE = "".join(c for c in map(chr, range(0x3001)) if c.isspace() and c != " ")

VALUE, _EXPOSURE = -1, -2  # their positions as inputs of a tree, beside the real ones


def is_code(level: str) -> bool:
    """Such a level may be stored as a number, or as text with leading zeros."""
    return bool(re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", level))


def spellings(level: str) -> list[str]:
    """With and without a final full stop, which `level_key` ignores."""
    bare = level.removesuffix(".")
    return [level] if is_code(level) or not bare else [bare, f"{bare}."]


@dataclass(frozen=True)
class Source:
    """How an input comes from its column, as in `tables.columns`."""

    symbol: str
    variable: Variable
    wanted: Input
    has_rare_levels: bool = False  # so that an unknown level gives 0, and not no prediction

    @property
    def counts_missing(self) -> bool:
        return self.wanted.level == MISSING_LEVEL

    @property
    def level(self) -> str:
        """Of a category, as the study spells it."""
        return self.variable.levels[int(level_value(self.variable, self.wanted.level or ""))]

    @property
    def equals(self) -> float | None:
        """For a level of a column of numbers or flags, the number that it stands for."""
        level = self.wanted.level
        if level is None or self.counts_missing or self.variable.kind == "category":
            return None
        return float(level_value(self.variable, level))

    @property
    def if_missing(self) -> float | None:
        return 1.0 if self.counts_missing else self.wanted.fill

    @property
    def missing_words(self) -> list[str]:
        words = MISSING_LEVELS if self.variable.kind == "category" else MISSING_NUMBERS
        return [word for word in words if word not in map(str.lower, self.variable.levels)]

    @property
    def missing_numbers(self) -> list[float]:
        return coded_numbers(self.variable.missing_codes)


@dataclass(frozen=True)
class Recipe:
    record: ModelRecord
    formula: str
    printed: Node
    tree: Node  # the same, with each missing input filled
    sources: dict[int, Source]  # by the input's position
    site: str | None
    fills: dict[int, Node]  # of the inputs for which other inputs say more than the mean does

    @classmethod
    def of(cls, record: ModelRecord, site: str | None) -> Self:
        chosen, encoding, printed = record.formulas[0], record.predicting, record.printed
        text, offsets = chosen.formula, chosen.site_offsets
        if site is not None:
            if not offsets:
                raise BFSRError("This model has no site intercepts, so leave the site out.")
            known = {column_key(name): name for name in offsets}
            if column_key(site) not in known:
                raise BFSRError(f"The model has no site {site!r}. {suggest(site, offsets)}")
            effect, link = offsets[site := known[column_key(site)]].value, record.family.link
            printed = link.formula(join("add", (link.predictor(printed), number(effect))))
            text = link.shifted_text(text, effect)
        variables = {variable.name: variable for variable in encoding.variables}
        sources, fills = {}, fill_formulas(record.filler)
        wanted = [*encoding.inputs, *(Input(x.column, MISSING_LEVEL) for x in encoding.inputs)]

        def filled(leaf: Node) -> Node:
            if leaf.op != "input" or leaf.label not in fills:
                return leaf
            change = branch("add", fills[leaf.label], number(-(wanted[leaf.label].fill or 0)))
            return branch(
                "add", leaf, branch("mul", input_(len(encoding.inputs) + leaf.label), change)
            )

        computed = map_leaves(printed, filled)
        for n, i in enumerate(sorted(inputs(computed)), 1):
            x = wanted[i]
            sources[i] = Source(f"x{n}", variables[x.column], x, x.column in record.rare_levels)
        if exposure := encoding.role(EXPOSURE):
            sources[_EXPOSURE] = Source("exposure", exposure, Input(exposure.name))
        return cls(record, text, printed, computed, sources, site, fills)

    def code(self, language: "Language", value: str = "") -> "Code":
        """Writes a tree with the sources' symbols, and with this name for the formula's value."""
        return Code(language, lambda i: value if i == VALUE else self.sources[i].symbol)

    @property
    def response(self) -> Node:
        """The prediction, from the formula's `VALUE`."""
        exposure = input_(_EXPOSURE) if _EXPOSURE in self.sources else None
        return with_numbers(self.record.family.response(input_(VALUE), exposure), self.constants)

    @property
    def constants(self) -> list[float]:
        """Of the response, such as cut points."""
        family = self.record.family.at_site(self.site)
        values = {name: [value] for name, value in self.record.formulas[0].values.items()}
        (parameters,), (level,) = family.unconstrained(values, 1), family.level(values, 1)
        return family.response_constants(parameters, level).tolist()

    @property
    def positive(self) -> list[Node]:
        """What must be above zero for a row to have a prediction."""
        family = self.record.family
        wanted = {
            VALUE: family.is_positive and family.link is IDENTITY,
            _EXPOSURE: _EXPOSURE in self.sources,
        }
        return [input_(position) for position, is_positive in wanted.items() if is_positive]

    @property
    def gives(self) -> str:
        """What the code computes, on one line of ASCII that is safe in any comment."""
        text = self.record.worded(self.record.words.prediction, ascii)
        if self.record.encoding.sites:
            text += " at an average site" if self.site is None else f" at the site {self.site!a}"
        return text

    @property
    def categories(self) -> list[Source]:
        """One source for each column of categories."""
        own = (s for s in self.sources.values() if s.variable.kind == "category")
        return list({s.variable: s for s in own}.values())


@dataclass(frozen=True)
class Language:
    """Templates for `str.format`."""

    fixed_power: str
    power: str
    nonzero: str  # undefined at zero, where a pole would give an infinity that could cancel
    call: Callable[[Function], str]  # picks this language's template


@dataclass(frozen=True)
class Reader:
    """How an export that carries its own helpers calls them, in templates for `str.format`."""

    text: Callable[[str], str]
    texts: Callable[[Sequence[str]], str]
    codes: str  # the further argument of a column that has missing codes
    level: str
    no_level: str
    level_if_missing: str
    level_if_unknown: str
    number: str
    flag: str
    is_missing: str
    equals: str

    def read(self, source: Source) -> str:
        variable, gap, name = source.variable, source.if_missing, self.text(source.variable.name)
        fractions = (repr(code) for code in source.missing_numbers if code % 1)
        codes = dict.fromkeys([*variable.missing_codes, *fractions])
        further = self.codes.format(self.texts([*codes])) if codes else ""
        if variable.kind == "category":
            wanted = self.no_level if source.counts_missing else self.text(source.level)
            missing = "" if gap is None else self.level_if_missing.format(gap)
            unknown = self.level_if_unknown if source.has_rare_levels else ""
            levels = self.texts(variable.levels)
            return self.level.format(name, wanted, levels, missing + unknown + further)
        code = (self.flag if variable.kind == "flag" else self.number).format(name, further)
        if source.counts_missing:
            return self.is_missing.format(code)
        if source.equals is not None:
            code = self.equals.format(code, source.equals)
        return code if gap is None else f"filled({code}, {gap!r})"


class Code(Notation):
    def __init__(self, language: Language, input_: Callable[[int], str]) -> None:
        super().__init__(input_)
        self._language = language

    def _nonzero(self, tree: Node) -> str:
        if tree.op == "number" and tree.value:
            return self.atom(tree)
        return self._language.nonzero.format(self.write(tree))

    def fraction(self, above: Sequence[Node], below: Sequence[Node]) -> str:
        return " / ".join([self.factors(above), *map(self._nonzero, below)])

    def power(self, base: Node, exponent: Node) -> str:
        if exponent.op != "number":
            return self._language.power.format(self.write(base), self.write(exponent))
        text = self._nonzero(base) if exponent.value < 0 else self.atom(base)
        return self._language.fixed_power.format(text, self.atom(exponent))

    def call(self, function: Function, arguments: Sequence[str]) -> str:
        return self._language.call(function).format(*arguments)
