"""What every method is given, and what it hands to the posterior stage."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..cautions import Caution, Code
from ..config import SearchConfig
from ..families.family import Family, Normal
from ..formulas.dimensions import Units
from ..formulas.evaluation import Array
from ..formulas.operators import Interval
from ..formulas.parsing import Knots, parse
from ..formulas.tree import Node, constant_names
from ..protocol.dialogue import Federation
from ..protocol.questions import Lens
from ..sampling.blocks import Point
from ..sampling.limits import Limits
from ..statistics.curvature import Curvature
from ..tables.encoding import WEIGHTS
from ..tables.schema import Schema
from .memory import Memory

# A formula further than this behind the best has strong evidence against it (Kass and Raftery).
SUPPORT = 6.0
BLUR, _FINEST_BLUR = 0.25, 1e-6  # noise in a sum, in units of one typical row's part in it
Priors = Mapping[str, Normal]  # by the constant's name


@dataclass(frozen=True)
class Candidate:
    """A fitted formula of the user's inputs and outcome, with labelled constants."""

    point: Point
    deviance: float = 0.0
    bic: float = 0.0
    penalty: float = 0.0  # for its size; minus twice the log prior of its structure
    local_fits: Array | None = None  # one row for each site, where sites fit on their own
    standardised: bool = False  # the tree scales its inputs and outcome with fixed numbers
    memory: Memory | None = None  # of the rows that earlier runs absorbed
    priors: Priors = field(default_factory=dict)
    objectives: dict[str, float] = field(default_factory=dict)  # by their columns in front.csv
    spread: float = 0.0  # of the sites' effects, once the mode finder has estimated it
    ratios: tuple[str, ...] = ()  # the constants that a log link prints as their exponentials

    @property
    def tree(self) -> Node:
        return self.point.formula

    @property
    def score(self) -> float:
        return self.bic + self.penalty


@dataclass(frozen=True)
class Problem:
    federation: Federation
    schema: Schema
    config: SearchConfig
    seed: int
    required: frozenset[int] = frozenset()
    guesses: tuple[Node, ...] = ()
    terms: tuple[Node, ...] = ()  # that the formula must hold
    splined: frozenset[int] = frozenset()  # inputs whose whole shape is among those terms
    trends: Mapping[int, int] = field(default_factory=dict)  # 1 for an input that it rises with
    units: Units | None = None  # if the formula must be dimensionally sound
    most_constants: int | None = None  # that every site's policy allows
    refused: frozenset[int] = frozenset()  # inputs whose every function would single out rows
    updates: int = 0  # of the model, this one included
    warnings: list[Caution] = field(default_factory=list)
    bounds: Mapping[str, Interval] = field(default_factory=dict)  # of a given formula's constants
    needs_sandwich: bool = False  # for weights, or for patients with several rows
    incomplete_rows: int = 0  # of this run, in which values are drawn
    recorded: Mapping[int, float] = field(default_factory=dict)  # the share, of inputs with gaps
    knots: Knots | None = None  # of the splines that the user's formulas name
    lens: Lens | None = None  # through which a search for a law measures its terms

    def parse(self, text: str) -> Node:
        """One of the user's formulas."""
        return parse(text, self.schema.column, self.knots)

    def warn(self, code: Code, text: str) -> None:
        self.warnings.append(Caution(code, text))

    @property
    def family(self) -> Family:
        return self.federation.family

    @property
    def effects(self) -> int:
        """How many sites have one."""
        return len(self.federation.encoding.sites)

    @property
    def needs_intercept(self) -> bool:
        """It stands for the sites' average, or makes the predictions right on average."""
        return bool(self.effects) or not self.family.is_least_squares

    @property
    def varying(self) -> list[int]:
        """The inputs that are not constant, and that no policy refuses."""
        return [
            i
            for i, spread in enumerate(self.schema.spreads)
            if spread > 0 and i not in self.refused
        ]

    @property
    def is_limited(self) -> bool:
        """Whether it tries many terms, whose sums a site's limit lets it have only with noise."""
        return bool(self.federation.blur)

    def with_blur(self, blur: float) -> "Problem":
        return replace(self, federation=replace(self.federation, blur=blur))

    def bearing(self, unexplained: float) -> "Problem":
        """With noise that hardly moves the score of a formula which leaves this share unexplained.

        There are few levels of it, since a site charges a term again at each finer one.
        """
        blur = min(max((unexplained / len(self.federation.powers)) ** 0.5, _FINEST_BLUR), BLUR)
        return self.with_blur(4.0 ** math.floor(math.log(blur, 4))) if self.is_limited else self

    def around(self, candidate: Candidate) -> "Problem":
        """With the noise that a fit of this formula can bear."""
        noise = self.family.noise(candidate.deviance, self.schema.rows, candidate.point.ancillary)
        return self.bearing((noise / self.family.spread / 2) ** 2)

    def start(self, formula: Node) -> Point:
        """With the family's own first values."""
        return Point(formula, ancillary=self.family.ancillary_start())

    def bic(self, deviance: Any, constants: Any) -> Any:
        """The scale is free, as in statsmodels. The sites' effects count as one spread."""
        count = constants + bool(self.effects) + len(self.family.ancillary)
        return count * math.log(self.schema.rows) + self.family.profile(deviance, self.schema.rows)

    def to_any_row(self, curvature: Curvature) -> float:
        """What takes a log scale from a row of the average weight to a row of unknown weight."""
        if not (self.family.has_scale and self.federation.encoding.role(WEIGHTS)):
            return 0.0
        squares = (curvature.errors[0], curvature.deviance)
        plain, weighted = (self.family.dispersion(own, curvature.rows) for own in squares)
        return math.log(plain / weighted) / 2

    def beliefs(self, candidate: Candidate) -> dict[int, Normal]:
        """The priors that are not a method's to choose, by their position in the point."""
        names, first = constant_names(candidate.tree), candidate.point.blocks.ancillary.start
        given = {i: candidate.priors[n] for i, n in enumerate(names) if n in candidate.priors}
        return given | dict(enumerate(self.family.ancillary.values(), first))

    def limits(self, candidate: Candidate) -> Limits:
        """The bounds, by their position in the point."""
        names = enumerate(constant_names(candidate.tree))
        own = {i: self.bounds[name] for i, name in names if name in self.bounds}
        return Limits(tuple(own), *np.reshape(list(own.values()), (-1, 2)).T)

    def plain(self, candidate: Candidate) -> list[int]:
        """The positions that must be coordinates as they are, for a prior's or a bound's sake."""
        return list(dict.fromkeys([*self.beliefs(candidate), *self.limits(candidate).positions]))


@dataclass(frozen=True)
class Findings:
    supported: list[Candidate]  # best first
    front: list[Candidate]  # the best at each size, or the Pareto front


def supported(candidates: list[Candidate], limit: int) -> list[Candidate]:
    """The best candidates within `SUPPORT`. Two that fit identically are one formula."""
    kept: list[Candidate] = []
    for candidate in sorted(candidates, key=lambda c: (round(c.score, 6), c.tree.size)):
        if kept and (len(kept) == limit or candidate.score > kept[0].score + SUPPORT):
            break
        if all(abs(candidate.bic - other.bic) > 1e-3 for other in kept):
            kept.append(candidate)
    return kept
