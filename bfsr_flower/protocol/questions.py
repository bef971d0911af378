"""Every question that the coordinator can ask. Those with a `total` can be asked of all as one.

A formula in a question is the predictor, whatever the link makes of it in the results.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np

from ..families.family import Family
from ..formulas.evaluation import Array, Compiled, Program
from ..formulas.tree import Node, parameters
from ..sampling.blocks import Point
from ..sampling.effects import EffectPrior
from ..sampling.priors import Prior
from ..statistics.curvature import Curvature
from ..statistics.moments import Layout
from ..tables.encoding import Encoding, Fold, Holdout
from .answers import Counts, Curvatures, LogLikelihoods, Measurements, Offer, Powers, Scores

_layout = lru_cache(maxsize=64)(Layout)  # a question may hold fifty formulas of a few layouts


@dataclass(frozen=True)
class Survey:
    """The first question: what do your columns hold?"""

    target: str
    features: tuple[str, ...] | None = None  # None: all but the columns named here
    exclude: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    reserved: tuple[str, ...] = ()  # for a role, such as the exposure
    event: str | None = None  # which is among those, as is the next
    group: str | None = None
    graded: bool = False  # whether the target's levels are wanted, though it has more than two
    missing_codes: tuple[str, ...] = ()  # as in the setting
    classes: tuple[str, ...] = ()  # of the target or the event, as far as the settings name them


@dataclass(frozen=True)
class AddUp:
    """Under secure sums, for imputation: give the sum of each of these columns of the survey."""

    survey: Survey
    columns: tuple[str, ...]


@dataclass(frozen=True)
class Summarise:
    """Under secure sums: give the exact figures that you rounded in your description."""


@dataclass(frozen=True)
class Describe:
    """Describe your encoded rows. In an update, do you hold any that were absorbed?"""

    absorbed: tuple[tuple[int, str], ...] = ()  # each batch's number of rows and fingerprint


@dataclass(frozen=True)
class Inspect:
    """The first question about a stored model: can you judge it, and has it seen your rows?"""

    needed: Encoding  # by its formula
    whole: Encoding  # of its study, which the fingerprints are of
    absorbed: tuple[tuple[int, str], ...]


@dataclass(frozen=True)
class Tally:
    """Give the family's counts of your times, from which a baseline's intervals follow."""

    def total(self, answers: Sequence[Counts], powers: Powers) -> Counts:
        return Counts(np.sum([own.values for own in answers], axis=0))


@dataclass(frozen=True)
class FitLocally:
    """Fit each formula to your rows, starting from its constants."""

    formulas: tuple[Node, ...]
    evaluations: int
    tolerance: float  # a fit ends when a step lowers its deviance by less than this share
    with_precision: bool

    @cached_property
    def code(self) -> list[Compiled]:
        return list(map(Compiled, self.formulas))


@dataclass(frozen=True)
class Score:
    """How well does each point fit your rows?"""

    points: tuple[Point, ...]
    figures: tuple[str, ...] = ()  # of `site.answers.objectives`, besides the deviance

    @cached_property
    def code(self) -> tuple[Program, list[int]]:
        program = Program()
        return program, [program.value(point.formula) for point in self.points]

    def total(self, answers: Sequence[Scores], powers: Powers) -> Scores:
        defined = np.all([own.defined for own in answers], axis=0)
        rows = float(np.dot(powers, [own.rows for own in answers]))
        deviances = np.dot(powers, [own.deviances for own in answers])
        return Scores(rows, defined, deviances, np.empty((0, len(defined))))


@dataclass(frozen=True)
class CountOutside:
    """How many of your rows lie outside each input's range?"""

    lows: Array
    highs: Array


@dataclass(frozen=True)
class Frame:
    """About what a secure sum of moments is taken. Scales and weights are exponents of 2."""

    centres: Array  # of the layout's columns
    scales: Array
    weights: Array  # of a typical row: in the moments, and in the second set


@dataclass(frozen=True)
class Terms:
    """Terms whose moments are wanted, with those of their derivatives. `Layout` says which.

    With a `reference`, they are the moments of the weighted least squares problem that stands for
    the likelihood there. No row's weight is then below `least_share` of what it would be under a
    constant predictor.
    """

    terms: tuple[Node, ...]
    base: tuple[int, ...] = ()
    groups: tuple[tuple[int, ...], ...] = ()
    reference: Point | None = None
    least_share: float = 0.0
    leader: Point | None = None  # whose squared scores weight a second set of the terms' moments
    frame: Frame | None = None

    @cached_property
    def alone(self) -> Layout:
        """That of the second set, in which no term is crossed with another."""
        return _layout((0,) * len(self.terms), (), ())

    @cached_property
    def layout(self) -> Layout:
        return _layout(tuple(len(parameters(own)) for own in self.terms), self.base, self.groups)

    @cached_property
    def code(self) -> tuple[Program, list[int]]:
        """A program for all columns but the outcome, and their registers."""
        program = Program()
        registers = [program.value(term) for term in self.terms]
        return program, registers + [r for term in self.terms for r in program.derivatives(term)]


@dataclass(frozen=True)
class Measure:
    """The search's question: give the moments of each set of terms."""

    parts: tuple[Terms, ...]
    weighted: bool = True  # or else every row counts once, whatever its weight and its site's power

    def total(self, answers: Sequence[Measurements], powers: Powers) -> Measurements:
        powers = powers if self.weighted else [1.0] * len(answers)
        return Measurements.total(
            answers, powers, [(part.layout, part.alone) for part in self.parts]
        )


@dataclass(frozen=True)
class Expand:
    """The mode finder's question: give the deviance's curvature at each point.

    With `effects` it is the curvature within your site, whose means end in your level. Those
    answers make up `SiteCurvatures`, and have no total.
    """

    points: tuple[Point, ...]
    without: tuple[str, ...] = ()  # for each point, if any, a site whose rows do not count
    effects: tuple[EffectPrior, ...] = ()  # for each point, if sites have any
    by_patient: bool = False  # give the root of your patients' scores in place of the curvature

    @cached_property
    def code(self) -> dict[str, Compiled]:
        """By the formulas' shapes, since many points are often of one formula."""
        formulas = {point.formula.shape: point.formula for point in self.points}
        return {shape: Compiled(formula) for shape, formula in formulas.items()}

    def total(self, answers: Sequence[Curvatures], powers: Powers) -> Curvatures:
        powers = [power ** (1 + self.by_patient) for power in powers]

        def summed(by_site: Sequence[Curvature | None]) -> Curvature | None:
            weighted = [c.weighted(power) for c, power in zip(by_site, powers, strict=True) if c]
            return Curvature.total(weighted) if len(weighted) == len(by_site) else None

        return Curvatures(tuple(map(summed, zip(*(own.parts for own in answers), strict=True))))


@dataclass(frozen=True)
class Sample:
    """Update each formula's prior with your rows, by sampling."""

    points: tuple[Point, ...]
    priors: tuple[Prior, ...]
    anchors: Array  # with `plain`, they define each formula's coordinates
    plain: tuple[tuple[int, ...], ...]
    power: float  # of your likelihood
    sampler: str
    chains: int
    draws: int  # in each chain
    seed: int


@dataclass(frozen=True)
class Predictor:
    point: Point
    draws: Array  # (count, blocks)
    baseline: Point | None = None  # to be judged beside it


def _summed(answers: Sequence[LogLikelihoods], powers: Powers) -> LogLikelihoods:
    by_formula = zip(*(own.values for own in answers), strict=True)
    return LogLikelihoods(tuple(np.dot(powers, by_site) for by_site in by_formula))


@dataclass(frozen=True)
class Weigh:
    """Give the log likelihood of your rows at each draw of each formula.

    With `spreads` your effect is integrated out. Your power belongs inside that integral.
    """

    predictors: tuple[Predictor, ...]
    spreads: tuple[Array, ...] = ()  # of the site effects, at each draw of each formula
    powers: tuple[float, ...] = ()  # with those, of each site that has an effect

    def total(self, answers: Sequence[LogLikelihoods], powers: Powers) -> LogLikelihoods:
        return _summed(answers, [1.0] * len(answers) if self.spreads else powers)


@dataclass(frozen=True)
class Compare:
    """Give the log likelihood of your rows under other families, around this point's means."""

    point: Point
    families: tuple[Family, ...]
    trials: tuple[Array, ...]  # for each family: (count, its parameters)

    def total(self, answers: Sequence[LogLikelihoods], powers: Powers) -> LogLikelihoods:
        return _summed(answers, powers)


@dataclass(frozen=True)
class Rank:
    """How many of your outcomes lie below each of these levels of their own distributions?"""

    point: Point
    parameters: Array  # the family's
    levels: Array

    def total(self, answers: Sequence[Counts], powers: Powers) -> Counts:
        return Counts(np.sum([own.values for own in answers], axis=0))


@dataclass(frozen=True)
class Validate:
    """The last question: how well do you find the model, and which constants would you give it?"""

    model: Predictor  # as printed; without draws there are no intervals
    refits: tuple[Predictor, ...]
    without: tuple[str, ...]  # the site that each refit left out, which judges it
    bend: bool  # whether your own estimates move the inner constants together with the weights
    cuts: tuple[float, ...] = ()  # of the predictor, between groups of risk
    widths: tuple[tuple[str, float], ...] = ()  # each site's own first parameter of the family
    own: bool = True  # or else say only whether you have figures for a secure sum


@dataclass(frozen=True)
class Appraise:
    """Under secure sums: give the figures that you kept back from this question."""

    about: Validate
    kinds: tuple[str, ...]  # `in_sample`, `held_out` or both
    edges: Array  # of the cells of predictions in which bins are added up
    centre: float  # about which outcomes and predictions are summed; 0 for a risk


@dataclass(frozen=True)
class Propose:
    """The first question of a run with secure sums: make a key, and sign it."""

    nonce: bytes


@dataclass(frozen=True)
class Bundle:
    """Several questions in one message. Answer each that names you, or names nobody."""

    parts: tuple["Request", ...]
    sites: tuple[tuple[str, ...], ...]

    def parts_for(self, site: str) -> list["Request | None"]:
        pairs = zip(self.parts, self.sites, strict=True)
        return [part if not named or site in named else None for part, named in pairs]


Summable = Tally | Score | Measure | Expand | Weigh | Compare | Rank
# Under secure sums, the answers to these leave a site only under a mask.
Maskable = Summable | CountOutside | AddUp | Summarise | Appraise
Question = (
    Maskable | Survey | Inspect | Describe | FitLocally | Sample | Validate | Propose | Bundle
)


@dataclass(frozen=True)
class Subject:
    """What a study declares with each request. A site keeps an account for each subject."""

    searching: bool = False  # which a site may answer only under masks
    formula: str = ""  # the user's, if one is given
    holdouts: tuple[Holdout | Fold, ...] = ()  # one for each way in which it will split the rows


ROUGH = 1.0  # with so much blur a request only explores, and gets only part of a site's limit


@dataclass(frozen=True)
class Request:
    question: Question
    encoding: Encoding | None = None  # None for the survey, from which it follows, as does the next
    family: Family | None = None
    pooled: int = 0  # the patients of all sites, among whom a secure sum hides a site's own
    blur: float = 0.0  # in a search: the noise that a sum can bear, in units of one row's part
    subject: Subject = field(default_factory=Subject)


@dataclass(frozen=True)
class Sealed:
    """A request in a run with secure sums. The masks follow from all of it."""

    request: bytes  # packed
    nonce: bytes  # of the key agreement
    number: int  # of the round trip, so that no two have the same masks
    offers: tuple[Offer, ...]  # of all sites, until each has had them
