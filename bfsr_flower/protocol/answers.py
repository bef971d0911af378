"""Every answer that a site can give.

Where answers can be summed, each is a site's share of a total, as in `totals.py`. The coordinator
is given only that, unless it says that it needs each one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from ..formulas.evaluation import Array
from ..statistics.changes import Alarm
from ..statistics.curvature import Curvature
from ..statistics.follow_up import OverTime
from ..statistics.judging.performance import Performance
from ..statistics.moments import Layout, Moments, pool

Content = Literal["absent", "empty", "0/1", "yes/no", "numbers", "text", "faulty", "unusable"]
Suspicion = Literal[
    "missing_code", "lone_value", "input_equals_outcome", "outcome_is_date", "repeated_patients"
]
# In place of a site's figures, where they may leave only in a secure sum.
IN_SUMS_ONLY = "its figures may leave it only in a secure sum with enough other sites'"
_PLAIN_SUMS = "deviance", "excess", "score", "ancillary_score", "ancillary_information"


@dataclass(frozen=True)
class ColumnReport:
    name: str
    content: Content
    missing: int = 0
    mean: float = 0.0  # of numbers, or of yes as 1 and no as 0
    spread: float = 0.0
    levels: tuple[str, ...] = ()  # but for those of very few rows
    counts: tuple[int, ...] = ()
    remark: str = ""  # what makes it absent, faulty or unusable, or where its first text is
    order: tuple[str, ...] = ()  # those levels from low to high, if its file says


@dataclass(frozen=True)
class PatientColumn:
    """A column that seems to name patients."""

    name: str  # empty if the site's policy does not offer it
    repeats: bool
    is_sure: bool  # it names patients and no larger groups, and in every row


@dataclass(frozen=True)
class Columns:
    rows: int
    target: ColumnReport
    inputs: tuple[ColumnReport, ...]
    excluded: tuple[str, ...]  # those of `Survey.exclude` that the site has
    cautions: tuple[str, ...]  # about how the file was read
    event: ColumnReport | None = None
    likely_event: str = ""  # a column that makes the target look like a follow-up time
    likely_entry: str = ""  # a column of the times at which rows of follow-up start
    patients: PatientColumn | None = None  # unless the study names one
    coded: tuple[str, ...] = ()  # of the columns in `Survey.missing_codes`, those that it has


@dataclass(frozen=True)
class Suspect:
    """A column with values that look wrong. Which, and how many, stays at the site."""

    column: str
    kind: Suspicion


@dataclass(frozen=True)
class Description:
    """From `means` on, the arrays have an entry for each input, and then one for the outcome."""

    rows: int
    patients: int  # in those rows; without `data.group`, as many
    weight: float  # their sum
    losses: Array  # the rows left out for want of an outcome, of another value, and of any weight
    gaps: Array  # for each of the encoding's columns, the missing values that cost their rows
    rows_held_out: int
    means: Array
    spreads: Array
    lows: Array  # rounded outward
    highs: Array
    covariances: Array  # with the outcome
    whole: Array  # 1 where all values are whole numbers, but for imputed ones
    imputed: Array  # how many values
    unknown: Array  # how many rows have a level that the study does not know
    exposure: float  # a row's average, or 1
    fingerprint: str  # of the held-out rows too; empty if it could be solved
    repeats: tuple[int, ...]  # positions in `Describe.absorbed`
    most_constants: int | None  # that the site's policy allows in a formula
    refused: tuple[int, ...]  # inputs that single out rows, so that its policy refuses them
    suspects: tuple[Suspect, ...] = ()
    has_one_event_each: bool = False  # rows are intervals, and no patient has the event twice
    incomplete: int = 0  # the rows in which any value is imputed
    # For yes/no and follow-up times: roughly the share of yes or of events, and each column's
    # correlation with those, in whole standard errors.
    event_share: float = 0.0
    associations: Array = field(default_factory=lambda: np.empty(0))
    counts_all_rows: bool = False  # its policy's limit on constants grows with all sites' rows
    is_limited: bool = False  # its policy limits what all the terms of a study tell together
    outline: str = ""  # a digest of the means and SDs of all its rows, if those may be known
    is_rounded: bool = False  # as under secure sums, where a `Summary` has the exact figures

    @property
    def rows_dropped(self) -> int:
        """For missing values."""
        return int(self.losses[:2].sum())

    @property
    def mean_weight(self) -> float:
        """A patient's, to the digits that a rounded description keeps."""
        return float(f"{self.weight / self.patients:.4g}")


@dataclass(frozen=True)
class Summary:
    """The exact figures of which, under secure sums, a `Description` has only rounded ones."""

    patients: int
    weight: float
    exposure: float
    means: Array
    spreads: Array
    covariances: Array


@dataclass(frozen=True)
class Inspection:
    readable: tuple[str, ...]  # of the study's columns, those that it offers and can read
    repeats: tuple[int, ...]  # positions in `Inspect.absorbed`
    rows: int  # that it can describe as the model's study would have them, or 0
    shortfall: str  # what its policy asks for and the rows lack, if anything


@dataclass(frozen=True)
class LocalFits:
    """Each array joins the formulas' parts end to end."""

    rows: int
    defined: NDArray[np.bool_]
    constants: Array
    precisions: Array


@dataclass(frozen=True)
class Scores:
    rows: float
    defined: NDArray[np.bool_]
    deviances: Array
    figures: Array  # (figures, formulas); a total has none, since they do not add up
    objection: str = ""  # of the site's policy, to the first formula that it refuses


@dataclass(frozen=True)
class Vetted:
    defined: NDArray[np.bool_]  # on all its rows, without overflow, and allowed by its policy
    objection: str  # as in `Scores`


@dataclass(frozen=True)
class Move:
    to: Array | None  # a point's vector, a whole number of standard errors away along each axis


@dataclass(frozen=True)
class Alarms:
    raised: tuple[Alarm, ...]


@dataclass(frozen=True)
class Counts:
    values: Array


@dataclass(frozen=True)
class Measurement:
    """The moments of a working least squares problem, and how it stands to the likelihood.

    Near the reference, a formula's deviance is its residual sum of squares plus `excess`.
    """

    moments: Moments
    deviance: float  # of the reference, or 0 without one, as are the rest
    excess: float
    score: float  # the log likelihood's derivative by a shift of the predictor
    ancillary_score: Array
    ancillary_information: Array
    scatter: Moments | None = None  # of the terms alone, weighted by the leader's squared scores

    def weighted(self, power: float) -> Self:
        """As if each row counted `power` times, but for the `scatter`."""
        sums = {name: power * getattr(self, name) for name in _PLAIN_SUMS}
        return replace(self, moments=self.moments.weighted(power), **sums)

    @classmethod
    def total(cls, parts: Sequence[Self], layout: Layout, alone: Layout, within: bool) -> Self:
        """`within` the parts, each one's moments stay about its own means."""
        moments = [part.moments for part in parts]
        if within:
            centre = np.average([m.means for m in moments], 0, [m.rows for m in moments])
            moments = [replace(own, means=centre) for own in moments]
        scatters = [part.scatter for part in parts if part.scatter]
        sums: dict[str, Any] = {n: sum(getattr(part, n) for part in parts) for n in _PLAIN_SUMS}
        return cls(
            pool(moments, layout), **sums, scatter=pool(scatters, alone) if scatters else None
        )


@dataclass(frozen=True)
class Measurements:
    parts: tuple[Measurement, ...]


@dataclass(frozen=True)
class Curvatures:
    parts: tuple[Curvature | None, ...]  # None where the formula is undefined, or refused
    levels: tuple[Array, ...] = ()  # with site effects: each site's `Curvature.level` of each part


@dataclass(frozen=True)
class Chains:
    points: Array  # (chains, draws, coordinates)
    log_evidence: Array  # of this site's rows, for each chain
    divergences: int


@dataclass(frozen=True)
class Samples:
    chains: tuple[Chains | None, ...]  # None where sampling failed


@dataclass(frozen=True)
class LogLikelihoods:
    values: tuple[Array, ...]


@dataclass(frozen=True)
class Estimates:
    """One site's own. A standard error of zero means that its rows do not determine the constant.

    `values` and `errors` are what a regression program prints. A test on those alone raises false
    alarms when sites are small, the noise is uneven or the formula bends. So `steps` holds the
    estimates after one Newton step from the study's constants, as in Peto's method for odds ratios,
    and `step_errors` the larger of their model-based and sandwich (HC3) standard errors.

    After the formula's constants come its fixed weights, as `with_free_weights` orders them.
    """

    values: Array
    errors: Array
    one_step: NDArray[np.bool_]  # where the value is that step's, as for a maximum at infinity
    steps: Array
    step_errors: Array
    sigma: float  # of the residuals after that step


@dataclass(frozen=True)
class Validation:
    """Text says why figures are withheld."""

    in_sample: Performance | str
    held_out: Performance | str
    left_out: Performance | str  # of the refit without this site
    estimates: Estimates | None
    over_time: OverTime | None = None
    is_withheld: bool = False  # a policy keeps the sites' own figures back, whatever is asked


@dataclass(frozen=True)
class Offer:
    """A site's part in the key agreement of one run."""

    site: str
    key: bytes  # public, and made for this run
    node_key: str  # public. All sites' make up the run's roster, which each site pins
    withholds: bool  # its own figures, so that all must, or the total would give them away
    signature: bytes  # of those and the coordinator's nonce, by its node key


@dataclass(frozen=True)
class Masked:
    """In place of an answer of which the coordinator may learn only the total."""

    words: bytes
    levels: tuple[Array, ...] = ()  # those of `Curvatures`, which are the site's own


@dataclass(frozen=True)
class Bundled:
    parts: tuple["Answer | None", ...]  # None for a question to other sites


@dataclass(frozen=True)
class Refusal:
    """The site cannot answer. The reason holds no row's value."""

    reason: str
    is_input_error: bool
    wants_keys: bool = False  # it could answer after a new key agreement, as after a restart
    may_pass: bool = False  # it could answer later, as once its disk has room


_Summed = Summary | Scores | Counts | Measurements | Curvatures | LogLikelihoods | Validation
_Own = Columns | Description | Inspection | Vetted | Alarms | Move | LocalFits | Samples | Offer
Answer = _Summed | _Own | Masked | Bundled


@dataclass(frozen=True)
class Reply:
    site: str
    answer: Answer | Refusal
    expected_sites: int  # how many sites the runtime was started with, or 0 if unknown
    question: str  # the digest of the request that this answers
    fingerprint: str  # of the rows that it was answered from; empty for a survey or refusal
