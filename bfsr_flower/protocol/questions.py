"""Every question that the coordinator can ask. The `Summable` ones can be asked of all as one.

A formula in a question is the predictor, whatever the link makes of it in the results.
"""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Literal

import numpy as np

from ..config import DetectionLimits
from ..families.family import Family, Normal
from ..formulas.evaluation import Array, Compiled, Program
from ..formulas.operators import Interval
from ..formulas.tree import ZERO, Node, parameters
from ..sampling.blocks import Point
from ..sampling.effects import EffectPrior
from ..sampling.limits import Limits
from ..sampling.priors import Prior
from ..statistics.changes import Earlier
from ..statistics.curvature import Curvature
from ..statistics.imputation import OUTCOME_COLUMNS, Imputation
from ..statistics.moments import Layout
from ..statistics.site_curvatures import SiteCurvatures
from ..tables.encoding import Encoding, Fold, Holdout
from .answers import Offer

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
    detection_limits: DetectionLimits = "refuse"  # as in the setting
    imputes: bool = False  # so that a site may lack one of the `features`


@dataclass(frozen=True)
class Summarise:
    """Under secure sums: give the exact figures that you rounded in your description."""

    centres: Array = field(default_factory=lambda: np.empty(0))  # about which they are summed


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


@dataclass(frozen=True)
class Regress:
    """Complete your rows with the encoding's imputation model, and give the sums that refit it."""

    step: int  # each has other secret weights

    def sizes(self, model: Imputation) -> list[int]:
        """Of all columns' cross-products, and then of each regression's with five more sums."""
        regressions = ((len(own.predictors) + 2) ** 2 + 5 for own in model.regressions)
        return [(1 + len(model.scales) + OUTCOME_COLUMNS) ** 2, *regressions]


@dataclass(frozen=True)
class Tabulate:
    """In each class of the outcome, how many recorded values lie in each bin of each column?"""

    edges: tuple[Array, ...]  # for each input, the outcome and any subgroups; empty if not wanted

    @property
    def bins(self) -> list[int]:
        return [len(own) and len(own) + 1 for own in self.edges]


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


@dataclass(frozen=True)
class Vet:
    """Is each point defined on your rows, and does your policy allow it?"""

    points: tuple[Point, ...]


@dataclass(frozen=True)
class CountOutside:
    """How many of your rows lie outside each input's range?"""

    lows: Array
    highs: Array


@dataclass(frozen=True)
class Lens:
    """A way to see outcomes of very unlike sizes, by least squares.

    Errors in `values` count in proportion, by the weights unit^2/(y^2 + floor^2). The outcome may
    also be log|y|, with the weights y^2/(y^2 + floor^2), or its sign.
    """

    shows: Literal["values", "sizes", "signs"]
    floor: Node = ZERO
    unit: float = 1.0
    noise: float = 0.0  # a relative variance. Such weights lower a fit by twice that, unless told.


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
    within: bool = False  # each site's moments stay about its own means, as for site effects
    frame: Frame | None = None
    lens: Lens | None = None  # in place of a reference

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


@dataclass(frozen=True)
class Expand:
    """The mode finder's question: give the deviance's curvature at each point.

    With `effects` it is the curvature within your site, whose means end in your level. Its total
    and each site's own weight and means make up `SiteCurvatures`.
    """

    points: tuple[Point, ...]
    effects: tuple[EffectPrior, ...] = ()  # for each point, if sites have any
    # For each point, a root of the inverse of all rows' curvature, from which leverages follow.
    # With them, give the root of your patients' scores in place of the curvature.
    inverses: tuple[Array, ...] = ()
    centred: bool = False  # take the root about your own means
    rescaled: bool = False  # your power scales your squared errors, and not your number of rows

    @cached_property
    def code(self) -> dict[str, Compiled]:
        """By the formulas' shapes, since many points are often of one formula."""
        formulas = {point.formula.shape: point.formula for point in self.points}
        return {shape: Compiled(formula) for shape, formula in formulas.items()}

    @property
    def by_patient(self) -> bool:
        return bool(self.inverses)

    @property
    def has_levels(self) -> bool:
        return bool(self.effects) and not self.by_patient


@dataclass(frozen=True)
class Redraw:
    """Impute so many times, and give the number of your rows with gaps.

    At each point, give each time's total score, and then the sum of each row's score's covariance.
    """

    points: tuple[Point, ...]
    effects: tuple[EffectPrior, ...]  # as in `Expand`
    count: int

    @property
    def sizes(self) -> list[int]:
        return [1, *((self.count + len(own.vector)) * len(own.vector) for own in self.points)]


@dataclass(frozen=True)
class Watch:
    """In an update: which alarms do your rows alone raise against the model's old ones?"""

    about: Expand  # one point, at which the old rows' curvature is too
    earlier: Earlier
    chance: float  # of a false alarm of each kind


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


@dataclass(frozen=True)
class Weigh:
    """Give the log likelihood of your rows at each draw of each formula.

    With `spreads` your effect is integrated out. Your power belongs inside that integral.
    """

    predictors: tuple[Predictor, ...]
    spreads: tuple[Array, ...] = ()  # of the site effects, at each draw of each formula
    powers: tuple[float, ...] = ()  # with those, of each site that has an effect


@dataclass(frozen=True)
class Compare:
    """Give the log likelihood of your rows under other families, around this point's means."""

    point: Point
    families: tuple[Family, ...]
    trials: tuple[Array, ...]  # for each family: (count, its parameters)


@dataclass(frozen=True)
class Gauge:
    """For site noise: at which first parameter does your own likelihood peak?"""

    about: Compare  # one family, with trials along which that parameter rises


@dataclass(frozen=True)
class Reshape:
    """For site baselines: by how much do your own ancillary parameters differ from the point's?"""

    point: Point


@dataclass(frozen=True)
class Rank:
    """How many of your outcomes lie below each of these levels of their own distributions?"""

    point: Point
    parameters: Array  # the family's
    levels: Array


@dataclass(frozen=True)
class CountTotals:
    """For each total of a score: how many of your rows have it, and what is their outcomes' sum?"""

    point: Point  # the score's model
    total: Node
    lowest: int
    count: int  # of the totals, from the lowest on


@dataclass(frozen=True)
class Discriminate:
    """For each point: how many pairs of your rows does it order rightly, out of how many?"""

    points: tuple[Point, ...]


@dataclass(frozen=True)
class Pooled:
    """All rows' curvature at a fit. A site takes its own away, and refits on what is left."""

    sites: tuple[str, ...]  # that do so
    about: Expand  # one point, as the sites were asked for it
    curvature: Curvature | SiteCurvatures  # of remembered rows too
    anchors: Array  # with `plain`, they define the coordinates
    plain: tuple[int, ...]
    beliefs: tuple[tuple[int, Normal], ...]
    limits: Limits
    ranges: tuple[Interval, ...]  # of the inputs, if the formula has to stay safe within them
    to_any_row: float  # as in `Problem`
    seed: tuple[int, ...]
    is_baseline: bool = False  # which has many constants, and needs no draws
    fewest_rows: int = 0  # of the other sites


@dataclass(frozen=True)
class Approach:
    """If your refit lies far from the point of its curvature, roughly where is it?"""

    refits: tuple[Pooled, ...]  # at most one names you


@dataclass(frozen=True)
class Validate:
    """The last question: how well do you find the model, and which constants would you give it?"""

    model: Predictor  # as printed; without draws there are no intervals
    refits: tuple[Pooled, ...]  # of the formula and the baseline; you judge those that name you
    bend: bool  # whether your own estimates move the inner constants together with the weights
    cuts: tuple[float, ...] = ()  # of the predictor, between groups of risk
    widths: tuple[tuple[str, float], ...] = ()  # each site's own first parameter of the family
    own: bool = True  # or else say only whether you have figures for a secure sum
    left_out: Predictor | str = "it was not left out"  # that refit, which the site itself puts in


@dataclass(frozen=True)
class Appraise:
    """Under secure sums: give the figures that you kept back from this question."""

    about: Validate
    kinds: tuple[str, ...]  # of the figures, as `Validation` names them
    edges: Array  # of the cells of predictions in which bins are added up
    centre: float  # about which outcomes and predictions are summed; 0 for a risk
    subgroups: tuple[str, ...] = ()  # the names of the encoding's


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


# Under secure sums, the answers to these leave a site only under a mask.
Summable = (
    Summarise | Tally | Score | CountOutside | Measure | Expand | Weigh | Compare | Rank
) | (Appraise | Tabulate | Regress | Redraw | CountTotals | Discriminate)
_Own = Survey | Inspect | Describe | Vet | Gauge | Watch | Approach | Validate | FitLocally | Sample
Question = Summable | _Own | Reshape | Propose | Bundle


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
    blur: float = 0.0  # the noise that a sum can bear, in units of one row's part; 0 if exact
    subject: Subject = field(default_factory=Subject)
    powers: tuple[tuple[str, float], ...] = ()  # of the sites' likelihoods, unless all are 1

    def power_of(self, site: str) -> float:
        return dict(self.powers).get(site, 1.0)


@dataclass(frozen=True)
class Sealed:
    """A request in a run with secure sums. The masks follow from all of it."""

    request: bytes  # packed
    nonce: bytes  # of the key agreement
    number: int  # of the round trip, so that no two have the same masks
    offers: tuple[Offer, ...]  # of all sites, until each has had them
