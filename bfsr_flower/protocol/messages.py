"""Every question that the coordinator can ask, and every answer that a site can give."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ..bayes.estimates import Estimates
from ..bayes.likelihood import Likelihood
from ..bayes.moments import Layout, Moments
from ..bayes.performance import Performance
from ..bayes.priors import Prior
from ..formulas.evaluation import Array, Compiled, Program
from ..formulas.tree import Node, parameters
from ..tables.encoding import Encoding

Content = Literal["empty", "0/1", "yes/no", "numbers", "text", "faulty", "unusable"]


@dataclass(frozen=True)
class Survey:
    """The first question: what do your columns hold?"""

    target: str
    features: tuple[str, ...] | None = None  # None: all but the target and the excluded ones
    exclude: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()


@dataclass(frozen=True)
class ColumnReport:
    name: str
    content: Content
    missing: int = 0
    mean: float = 0.0  # of numbers, or of yes as 1 and no as 0
    spread: float = 0.0
    levels: tuple[str, ...] = ()  # but for those of very few rows
    counts: tuple[int, ...] = ()
    remark: str = ""  # where it is faulty, what makes it unusable, or where its first text is
    ones_and_twos: bool = False  # which may be a way to write no and yes


@dataclass(frozen=True)
class Columns:
    rows: int
    target: ColumnReport
    inputs: tuple[ColumnReport, ...]
    excluded: tuple[str, ...]  # those of `Survey.exclude` that the site has
    cautions: tuple[str, ...]  # about how the file was read


@dataclass(frozen=True)
class Describe:
    """Describe your encoded rows. In an update, do you hold any that were absorbed?"""

    absorbed: tuple[tuple[int, str], ...] = ()  # each batch's number of rows and fingerprint


@dataclass(frozen=True)
class Description:
    """The arrays have an entry for each input, and then one for the outcome."""

    rows: int
    rows_dropped: int
    rows_held_out: int
    means: Array
    spreads: Array
    lows: Array  # rounded outward
    highs: Array
    covariances: Array  # with the outcome
    imputed: Array  # how many values
    unknown: Array  # how many rows have a level that the study does not know
    fingerprint: str  # of the held-out rows too
    repeats: tuple[int, ...]  # positions in `Describe.absorbed`
    most_constants: int | None  # that the site's policy allows in a formula
    refused: tuple[int, ...]  # inputs that single out rows, so that its policy refuses them


@dataclass(frozen=True)
class FitLocally:
    """Fit each formula to your rows, starting from its constants."""

    formulas: tuple[Node, ...]
    evaluations: int
    tolerance: float  # a fit ends when a step lowers its RSS by less than this share
    with_precision: bool

    @cached_property
    def code(self) -> list[Compiled]:
        return list(map(Compiled, self.formulas))


@dataclass(frozen=True)
class LocalFits:
    """Each array joins the formulas' parts end to end."""

    rows: int
    defined: NDArray[np.bool_]
    constants: Array
    precisions: Array


@dataclass(frozen=True)
class Score:
    """How well does each formula fit your rows, at its constants?"""

    formulas: tuple[Node, ...]
    figures: tuple[str, ...] = ()  # of `site.figures.FIGURES`, besides the RSS

    @cached_property
    def code(self) -> tuple[Program, list[int]]:
        program = Program()
        return program, list(map(program.value, self.formulas))


@dataclass(frozen=True)
class Scores:
    rows: int
    defined: NDArray[np.bool_]
    rss: Array
    figures: Array  # figure, formula
    objection: str = ""  # of the site's policy, to the first formula that it refuses


@dataclass(frozen=True)
class CountOutside:
    """How many of your rows lie outside each input's range?"""

    lows: Array
    highs: Array


@dataclass(frozen=True)
class Counts:
    values: Array


@dataclass(frozen=True)
class Measure:
    """Give the moments of these terms and of their derivatives. `Layout` says which.

    Unless the likelihood is least squares, they are those of its weighted least squares problem
    at the `reference` formula, with no weight below `least_weight`.
    """

    terms: tuple[Node, ...]
    base: tuple[int, ...] = ()
    groups: tuple[tuple[int, ...], ...] = ()
    reference: Node | None = None
    least_weight: float = 1e-8

    @cached_property
    def layout(self) -> Layout:
        return Layout([len(parameters(term)) for term in self.terms], self.base, self.groups)

    @cached_property
    def code(self) -> tuple[Program, list[int]]:
        """A program for all columns but the outcome, and their registers."""
        program = Program()
        registers = [program.value(term) for term in self.terms]
        return program, registers + [r for term in self.terms for r in program.derivatives(term)]


@dataclass(frozen=True)
class MeasureEach:
    """Several `Measure`s in one trip, for formulas that are each their own reference."""

    parts: tuple[Measure, ...]


@dataclass(frozen=True)
class EachMeasured:
    parts: tuple[Moments, ...]


@dataclass(frozen=True)
class Sample:
    """Update each formula's prior with your rows, by sampling."""

    formulas: tuple[Node, ...]
    priors: tuple[Prior, ...]
    anchors: Array  # with `plain`, they define each formula's coordinates
    plain: tuple[tuple[int, ...], ...]
    likelihood: Likelihood
    sampler: str
    chains: int
    draws: int  # in each chain
    seed: int


@dataclass(frozen=True)
class Chains:
    points: Array  # chain, draw, coordinate
    log_evidence: Array  # of this site's rows, for each chain
    divergences: int


@dataclass(frozen=True)
class Samples:
    chains: tuple[Chains | None, ...]  # None where sampling failed


@dataclass(frozen=True)
class Weigh:
    """Give the log likelihood of your rows at each draw (constants, log sigma) of each formula."""

    formulas: tuple[Node, ...]
    draws: tuple[Array, ...]
    likelihood: Likelihood


@dataclass(frozen=True)
class LogLikelihoods:
    values: tuple[Array, ...]


@dataclass(frozen=True)
class Predictor:
    formula: Node
    draws: Array  # rows of (constants, log sigma); without any there are no intervals
    left_out: str = ""  # the site whose rows it was fitted without


@dataclass(frozen=True)
class Validate:
    """The last question: how well do you find the model, and which constants would you give it?"""

    model: Predictor
    refits: tuple[Predictor, ...]  # a site judges those that left it out
    undecided: Score  # refits of which the coordinator has yet to choose the best
    formula: Node  # as printed, for the site's own estimates
    bend: bool  # whether those move its inner constants together with its weights
    likelihood: Likelihood


@dataclass(frozen=True)
class Validation:
    """Text says why figures are withheld."""

    in_sample: Performance | str
    held_out: Performance | str
    refits: tuple[Performance | str, ...]  # of those that left this site out
    undecided: Scores
    estimates: Estimates | None


@dataclass(frozen=True)
class Refusal:
    """The site cannot answer. The reason holds no row's value."""

    reason: str
    is_input_error: bool


Question = (
    Survey
    | Describe
    | FitLocally
    | Score
    | CountOutside
    | Measure
    | MeasureEach
    | Sample
    | Weigh
    | Validate
)
Answer = (
    Columns
    | Description
    | LocalFits
    | Scores
    | Counts
    | Moments
    | EachMeasured
    | Samples
    | LogLikelihoods
    | Validation
)


@dataclass(frozen=True)
class Request:
    encoding: Encoding | None  # None for the survey, from which it follows
    question: Question


@dataclass(frozen=True)
class Reply:
    site: str
    answer: Answer | Refusal
    expected_sites: int  # how many sites the runtime was started with, or 0 if unknown
    question: str  # the digest of the request that this answers
    fingerprint: str  # of the rows that it was answered from; empty for a survey or refusal
