"""What an outcome model has to provide. All other code asks a family, and never which one it is.

A family says how outcomes scatter around a predictor (see `links`). Its measure of misfit is the
*deviance*, which adds up over rows and sites. That is minus twice the log likelihood, unless the
family has a *scale*: a noise level whose best value follows from the summed deviance, so that it
never has to be searched for. The Gaussian's deviance is thus the residual sum of squares.

Any other parameter of a family is *ancillary*, and is fitted together with the constants.
Parameters are unconstrained numbers everywhere but in the results. Arrays of them end in an axis
of parameters, and any axes before that are draws, as they are in predictors.

A family for a numeric outcome derives from `numeric.NumericFamily`, which needs much less.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..errors import BFSRError
from ..formulas.evaluation import Array
from ..formulas.tree import Node
from ..statistics.follow_up import OverTime
from ..statistics.judging.performance import POOLED, Concordance, Figures, Performance, concordance
from ..statistics.mixtures import credible
from .links import LINKS, Link
from .observations import Observations

QUANTILES = {"lower_50": 0.25, "upper_50": 0.75, "lower_95": 0.025, "upper_95": 0.975}
PREDICTIVE = ("predictive_mean", *QUANTILES, "defined")
ANY_CLASSES = -1
Normal = tuple[float, float]  # a mean and an SD


class Draws(NamedTuple):
    """The posterior, as it predicts the rows of one site."""

    predictors: Callable[[NDArray[np.intp]], Iterator[Array]]  # in blocks, as (rows, draws)
    centres: Array  # (rows,): the printed formula's predictor
    typical: Array  # (draws,): the predictors of a typical row
    typical_centre: Array  # (1,)
    parameters: Array  # (draws, parameters)


class Slopes(NamedTuple):
    """The log likelihood's gradient and Fisher information, with the rows' weights applied."""

    score: Array  # (rows,): by the predictor
    weights: Array  # (rows,): the information on the predictor
    coupling: Array  # (ancillary, rows): the information between the two
    ancillary_scores: Array  # (ancillary, rows)
    ancillary_information: Array  # (ancillary, ancillary)

    @property
    def ancillary_score(self) -> Array:
        return self.ancillary_scores.sum(axis=1)


@dataclass(frozen=True)
class Family(ABC):
    """An instance knows its link, and the pooled figures of the outcome."""

    link_name: str
    mean: float = 0.0
    sd: float = 1.0
    exposure: float = 1.0  # a row's average

    name: ClassVar[str]
    links: ClassVar[tuple[Link, ...]]  # a search takes the first
    classes: ClassVar[int] = 0  # how many the outcome must have; 0 for a number
    roles: ClassVar[tuple[str, ...]] = ("weights", "group")  # further columns, by `data` keys
    needs: ClassVar[tuple[str, ...]] = ()  # those of them that it cannot do without
    figures: ClassVar[tuple[str, ...]]  # of its performance, the headline first
    error_figure: ClassVar[str] = "log_loss"  # the name of what `error` gives
    max_size: ClassVar[int] = 40  # the default of a paper's search

    has_level: ClassVar[bool] = False  # among its parameters, so that a formula needs no intercept
    has_scale: ClassVar[bool] = False
    has_boundary: ClassVar[bool] = False  # its last parameter may run off to a simpler family
    is_robust: ClassVar[bool] = False  # a stray outcome hardly moves its fit
    is_least_squares: ClassVar[bool] = False  # the deviance sums (outcome - predictor)^2, weighted
    is_timed: ClassVar[bool] = False  # it needs a `tally`, and is checked `over_time`
    predicts_outcomes: ClassVar[bool] = False  # its intervals are for them, not for the prediction
    predicts_risk: ClassVar[bool] = False  # so that it has a decision curve
    is_positive: ClassVar[bool] = False  # a prediction must be above zero
    in_outcome_unit: ClassVar[tuple[str, ...]] = ()  # those of the `reported_names` that are
    least_deviance: ClassVar[float] = -math.inf
    separated_deviance: ClassVar[float] = -math.inf  # below it, larger weights always fit better

    @classmethod
    def for_formula(cls, given: Node | None) -> Self:
        """With the link that a given formula shows, or else that of a search."""
        return cls(next(link for link in cls.links if not given or link.shows_in(given)).name)

    @classmethod
    def takes(cls, classes: int) -> bool:
        return classes > 1 if cls.classes == ANY_CLASSES else classes == cls.classes

    def of_classes(self, scores: Sequence[float], counts: Sequence[float]) -> Self:
        """Knowing the number that each class stands for, and roughly how many rows it has."""
        return self

    @property
    def link(self) -> Link:
        return LINKS[self.link_name]

    @property
    def centre(self) -> float:
        """The predictor's typical value."""
        return self.link(self.mean / self.exposure)

    @property
    def spread(self) -> float:
        """How far the predictor typically varies."""
        return self.link.spread(self.mean / self.exposure, self.sd / self.exposure)

    def reach(self, low: float, high: float) -> tuple[float, float]:
        """The predictor's plausible values, for outcomes within this range."""
        return self.centre - 4 * self.spread, self.centre + 4 * self.spread

    # Outcomes that are times.

    def tally(self, rows: Observations, fewest: int) -> Array:
        """Counts from whose total over sites it learns the time scale, in lots of `fewest`."""
        return np.empty(0)

    def tallied(self, total: Array, horizon: float | None) -> Self:
        return self

    def at_site(self, name: str | None) -> Self:
        """With that site's own baseline, if it has one; or else with the shared one."""
        return self

    @property
    def is_stratified(self) -> bool:
        """Whether sites have baselines of their own, so that only rows of one site compare."""
        return False

    def by(self, time: float) -> Self:
        """With its predictions for this time."""
        raise BFSRError("Only a survival model gives a risk by a time, so leave the time out.")

    def time_columns(self, rows: Observations) -> Array:
        """What stands for the outcome when an input is imputed, as (columns, rows)."""
        raise NotImplementedError

    def coarsened(self, rows: Observations, fewest: int) -> Observations:
        """The rows, changed so that no sum that it needs rests on fewer than so many."""
        return rows

    def over_time(
        self,
        predictor: Array,
        terms: Array,
        groups: NDArray[np.intp],
        ancillary: Array,
        rows: Observations,
        fewest: int,
    ) -> OverTime | None:
        """For a check of the `terms`, and for the curves of the rows' risk `groups`."""
        return None

    # The likelihood.

    @property
    def can_separate(self) -> bool:
        """Whether the best weights may be infinite, as when a term separates two classes."""
        return True

    def invalid(self, outcomes: Array) -> NDArray[np.bool_]:
        """Which rows of the outcome columns it cannot take."""
        return np.zeros(outcomes.shape[1], bool)

    @property
    def ancillary(self) -> Mapping[str, Normal]:
        """Each such parameter's name, and its weak prior."""
        return {}

    def ancillary_start(self) -> Array:
        """Values that suit a constant predictor."""
        return np.array([mean for mean, _ in self.ancillary.values()])

    def ancillary_change(self, step: Array, ancillary: Array) -> Array:
        """How far to go on a Newton step that no trial will check."""
        return step / max(1.0, np.abs(step).max(initial=0))

    def distance_from_boundary(self, last: Array) -> Array:
        """If it `has_boundary`: on a scale where the information is about the same everywhere."""
        raise NotImplementedError

    @abstractmethod
    def deviances(self, predictor: Array, ancillary: Array, rows: Observations) -> Array:
        """Each row's weighted deviance; not finite where the predictor is impossible."""

    @abstractmethod
    def slopes(self, predictor: Array, ancillary: Array, rows: Observations) -> Slopes:
        """At one point, where the predictor has the shape (rows,)."""

    def for_search(self) -> "Family":
        """With `slopes` whose steps can be trusted far from the best formula."""
        return self

    def least_deviances(self, rows: Observations) -> Array | float:
        """What `deviances` gives where each row has a predictor of its own."""
        return 0.0

    def telling_rows(self, rows: Observations) -> int:
        """Where weights can run off, only those whose outcome is not the commonest one count."""
        commonest = np.unique(rows.y, return_counts=True)[1].max() if self.can_separate else 0
        return len(rows) - int(commonest)

    def smoothed(self, rows: Observations) -> Observations:
        """The rows, with their outcomes changed just enough for a fit to them to be finite."""
        return rows

    def log_likelihood(self, deviance: Any, rows: float, log_scale: Array) -> Any:
        """`log_scale` ends in an axis of length 1 if the family has a scale, and else of 0."""
        return -deviance / 2

    def dispersion(self, deviance: float, rows: float) -> float:
        """The square of the best scale: how much deviance counts as one unit."""
        return 1.0

    def profile(self, deviance: Any, rows: float) -> Any:
        """Minus twice the log likelihood, at the best scale."""
        return deviance

    def noise(self, deviance: float, rows: float, ancillary: Array) -> float:
        """About how closely one row pins the predictor down."""
        return 1.0

    # Its parameters in the results.

    @property
    def parameter_names(self) -> tuple[str, ...]:
        """Of the ancillary parameters, and then of the scale."""
        return tuple(self.ancillary)

    @property
    def reported_names(self) -> tuple[str, ...]:
        return self.parameter_names

    def reported(self, parameters: Array, residual_sd: Array, level: Array) -> dict[str, Array]:
        """The `reported_names` in their own units, from arrays with one row for each draw.

        `level` is the predictor's intercept, if the family `has_level`.
        """
        return dict(zip(self.parameter_names, np.exp(parameters.T), strict=True))

    def unconstrained(self, reported: Mapping[str, Sequence[float]], count: int) -> Array:
        """The reverse of `reported`, for so many draws. Impossible values give NaN."""
        values = np.reshape([reported[name] for name in self.parameter_names], (-1, count))
        return np.log(np.where(values > 0, values, np.nan)).T

    def _table(self, reported: Mapping[str, Sequence[float]]) -> Array:
        """In the shape (draws, `reported_names`)."""
        return np.array([reported[name] for name in self.reported_names]).T

    def level(self, reported: Mapping[str, Sequence[float]], count: int) -> Array:
        """The other part of that reverse: what each draw adds to the printed predictor."""
        return np.zeros(count)

    # Predictions.

    @property
    def quantiles(self) -> Mapping[str, float]:
        """The levels at which the intervals end, by the names of `QUANTILES`."""
        return QUANTILES

    def expected(self, predictor: Array, ancillary: Array, offset: Array | None) -> Array:
        """The prediction."""
        mean = self.link.inverse(predictor)
        return mean if offset is None else mean * np.exp(offset)

    def is_possible(self, predictions: Array) -> NDArray[np.bool_]:
        return np.isfinite(predictions) & (predictions > 0 if self.is_positive else True)

    @abstractmethod
    def response(self, value: Node, exposure: Node | None) -> Node:
        """`expected` as a formula of the printed formula's value, for the exports.

        Its constants are the `response_constants`.
        """

    def class_responses(self, value: Node) -> list[Node]:
        """Likewise each class's probability, if the prediction does not tell them."""
        return []

    def response_constants(self, parameters: Array, level: float) -> Array:
        """For a formula's value that lacks this much of the predictor."""
        return parameters[..., :0]

    def predictive(
        self, predictors: Array, parameters: Array, offset: Array | None
    ) -> dict[str, Array]:
        """Each row's "predictive_mean" and `QUANTILES`, and the share of draws that are "defined".

        `predictors` has the shape (draws, rows), and is NaN where a draw gives no value.
        """
        predictions = self.expected(predictors, parameters, offset)
        return dict(zip(PREDICTIVE, credible(predictions, list(QUANTILES.values())), strict=True))

    def expanded(
        self, draws: Draws, offset: Array | None
    ) -> Iterator[tuple[NDArray[np.intp], dict[str, Array]]]:
        """Lots of rows and their `predictive`, as far as that can be had more cheaply."""
        return iter(())

    def at_new_site(self, parameters: Array, between: Array, normal: Array) -> tuple[Array, Array]:
        """Each draw's parameters and site effect, given its SD `between` sites.

        `normal` holds a standard normal number for each draw.
        """
        return parameters, between * normal

    # Performance.

    def error(self, deviance: Any) -> Any:
        """A row's average deviance, as the figure that users know."""
        return deviance / 2

    @property
    def outcome_units(self) -> tuple[float, float] | None:
        """The user's outcome is this origin plus this step times the encoded one, if any do."""
        return 0.0, 1.0

    def observed(self, rows: Observations) -> Array:
        """For each row, a number whose average the predictions should match."""
        return rows.y

    def squared_errors(self, predictions: Array, rows: Observations) -> Array:
        return (predictions - self.observed(rows)) ** 2

    def concordance(self, predictor: Array, rows: Observations) -> Concordance:
        """How well the predictor ranks the outcomes, and over how many pairs of rows, if any."""
        return concordance(predictor, -rows.y)

    def events_among(self, rows: Observations) -> int | None:
        """How many have the event, if there is one."""
        return None

    def covered(self, predictors: Array, parameters: Array, rows: Observations) -> Array:
        """Whether each outcome lies in its 50% and its 95% interval, if those are for outcomes."""
        return np.empty((0, len(rows)))

    def has_stray(self, predictions: Array, rows: Observations) -> bool:
        """Whether a few outcomes lie much further from their predictions than all others do."""
        return False

    def pooled_figures(self, parts: Sequence[Performance]) -> Figures:
        """The `figures` of these parts' rows together, and their calibration if that is known."""
        return {name: POOLED[name](parts) for name in self.figures}
