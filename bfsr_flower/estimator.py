"""`fit` and `update` as scikit-learn estimators."""

import warnings
from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from . import api
from .config import AUTO
from .errors import BFSRError
from .families import FAMILIES
from .formulas.evaluation import Array
from .results.model import Model, predict_table, record_of
from .statistics.judging.performance import concordance
from .study.update.stage import NothingNewError
from .study.update.stored import CHANGEABLE
from .tables.cells import flag_of, level_key
from .tables.encoding import EVENT, WEIGHTS
from .tables.names import yes_by_words
from .tables.readers.columnar import as_pandas
from .tables.reading import Table
from .tables.schema import column_key

_ONE_SITE = "site"
_NOTES = {
    "no prediction": "get NaN",
    "imputed": "have a missing value, which was filled in",
    "rare level": "have a level that the model does not know",
    "new site": "count as an average site's",
}


class _Estimator(BaseEstimator):  # type: ignore[misc]
    model_: Model

    def __init__(
        self,
        *,
        method: str = "exact",
        formula: str | None = None,
        settings: Mapping[str, Any] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.method = method
        self.formula = formula
        self.settings = settings
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._imputes
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _setting(self, key: str) -> Any:
        return self.settings.get(key) if isinstance(self.settings, Mapping) else None

    @property
    def _imputes(self) -> bool:
        return self._setting("data.missing") != "drop"

    @property
    def formula_(self) -> str:
        check_is_fitted(self)
        return self.model_.formula

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        bundle = super()._repr_mimebundle_(**options)
        if hasattr(self, "model_"):
            bundle["text/html"] = self.model_._repr_html_() + bundle.get("text/html", "")
            bundle["text/latex"] = self.model_._repr_latex_()
        return bundle

    def _frame(self, X: Any, reset: bool) -> pd.DataFrame:
        """A table keeps its categories. Columns without names become x0, x1, ..."""
        finite = "allow-nan" if self._imputes else True
        if not isinstance(X := as_pandas(X), pd.DataFrame):
            frame = pd.DataFrame(validate_data(self, X, reset=reset, ensure_all_finite=finite))
        else:
            validate_data(self, X, reset=reset, skip_check_array=True)
            frame = X
        names = getattr(self, "feature_names_in_", [f"x{i}" for i in range(frame.shape[1])])
        frame = frame.set_axis(list(names), axis=1).reset_index(drop=True)
        if not self._imputes and (gaps := frame.isna().any()).any():
            raise BFSRError(
                f"The column {gaps.idxmax()!r} of X has missing values (NaN). Impute them first, "
                "or leave data.missing at its default."
            )
        return frame

    def _seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _outcome(self, y: Any, first: bool) -> NDArray[Any]:
        raise NotImplementedError

    def _likelihoods(self, outcomes: Iterable[pd.Series]) -> list[str]:
        """Those that the estimator takes, its default first."""
        raise NotImplementedError

    def _learn(self, X: Any, y: Any, sites: Any, first: bool, weights: Any) -> Self:
        if first and hasattr(self, "model_"):
            del self.model_  # or a failed fit would leave it with the new names
        if y is None:
            raise BFSRError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        frame, outcome = self._frame(X, reset=first), self._outcome(y, first)
        check_consistent_length(frame, outcome)
        weights = None if weights is None else _weights(weights, len(frame))
        if len(frame) < (3 if first else 1):
            raise BFSRError(f"A fit needs 3 rows, and n_samples={len(frame)}.")
        old = None if first else record_of(self.model_)
        roles = {role.key: role.variable.name for role in old.encoding.roles} if old else {}
        names, further = [getattr(y, "name", None)], {}
        if fields := outcome.dtype.names:  # an event and a time
            names, further[EVENT], outcome = [*fields[::-1]], outcome[fields[0]], outcome[fields[1]]
        if weights is not None or (WEIGHTS in roles and not self._setting("data.weights")):
            further[WEIGHTS] = np.ones(len(frame)) if weights is None else weights
        frame[target := old.target if old else _free_name(names[0], frame)] = outcome
        for key, values in further.items():
            if first:
                roles[key] = _free_name(names[-1] if key == EVENT else "sample_weight", frame)
            elif key not in roles:
                raise BFSRError("The first call had no sample_weight, so later ones can have none.")
            frame[roles[key]] = values
        tables = {str(name): rows for name, rows in frame.groupby(_site_names(sites, frame))}
        if not isinstance(self.settings, Mapping | None):
            raise BFSRError('Give settings as a mapping, such as {"search.generations": 30}.')
        settings = dict(self.settings or {})
        decided = {"method", "seed", "model.positive_class", *(f"data.{key}" for key in further)}
        for key in sorted(settings.keys() & decided):
            raise BFSRError(f"The estimator decides the setting {key}, so leave it out.")
        if first:
            settings.pop("update.forgetting", None)
            known = self._likelihoods(rows[target] for rows in tables.values())
            if settings.setdefault("model.likelihood", known[0]) not in known:
                raise BFSRError(f"For this y, model.likelihood must be one of {', '.join(known)}.")
            self.model_ = api.fit(
                tables,
                target,
                formula=self.formula,
                method=self.method,
                seed=self._seed(),
                settings=settings | {f"data.{key}": column for key, column in roles.items()},
            )
        else:
            settings = {key: value for key, value in settings.items() if key in CHANGEABLE}
            try:
                self.model_ = api.update(self.model_, tables, seed=self._seed(), settings=settings)
            except NothingNewError:
                warnings.warn("The model holds these rows already, and is unchanged.", stacklevel=3)
                return self
        for warning in record_of(self.model_).warnings:
            warnings.warn(warning.text, stacklevel=3)
        return self

    def fit(self, X: Any, y: Any, *, sites: Any = None, sample_weight: Any = None) -> Self:
        """Find a formula. `sites` labels each row's site; without it, all rows are one site's.

        Only the weights' ratios matter: a weight of 2 does not make two patients of one.
        """
        return self._learn(X, y, sites, True, sample_weight)

    def partial_fit(self, X: Any, y: Any, *, sites: Any = None, sample_weight: Any = None) -> Self:
        """The first call finds the formula, and later ones update its constants with new rows."""
        return self._learn(X, y, sites, not hasattr(self, "model_"), sample_weight)

    def _predictions(self, X: Any, sites: Any, at: float | None = None) -> pd.DataFrame:
        check_is_fitted(self)
        frame, column, record = self._frame(X, reset=False), None, record_of(self.model_)
        if record.encoding.sites and sites is None:
            warnings.warn("Without sites, every row gets the average intercept.", stacklevel=3)
        elif record.known_sites and sites is not None:
            frame[column := record.target] = _site_names(sites, frame)
        found = predict_table(self.model_, Table.of(frame, "X"), None, column, lenient=True, at=at)
        for kind, effect in _NOTES.items():
            if len(notes := found["note"][found["note"].str.contains(f"(?:^|; ){kind}: ")]):
                warnings.warn(
                    f"{len(notes)} rows {effect}. Row {notes.index[0]}: {notes.iloc[0]}.",
                    stacklevel=3,
                )
        return found

    def predict_interval(self, X: Any, level: float = 0.95, sites: Any = None) -> Array:
        """Each row's lower and upper bound, at the `level` 0.5 or 0.95.

        They are for a new outcome, noise included, or else for the probability or risk.
        """
        if level not in (0.5, 0.95):
            raise BFSRError(f"The level must be 0.5 or 0.95, not {level!r}.")
        bounds = [f"{side}_{100 * level:.0f}" for side in ("lower", "upper")]
        return self._predictions(X, sites)[bounds].to_numpy(copy=True)


def _free_name(wanted: Any, frame: pd.DataFrame) -> str:
    name = wanted.strip() if isinstance(wanted, str) else ""
    name, taken = name or "y", set(map(column_key, frame.columns))
    while column_key(name) in taken:
        name += "_"
    return name


def _weights(given: Any, rows: int) -> Array:
    weights = check_array(given, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != (rows,) or weights.min() < 0 or not weights.any():
        raise BFSRError(
            f"sample_weight needs one weight for each of the {rows} rows. None may be negative, "
            "and the weights may not all be zero."
        )
    return weights


def _site_names(sites: Any, frame: pd.DataFrame) -> NDArray[Any]:
    labels = np.asarray(_ONE_SITE if sites is None else sites, dtype=object)
    if labels.ndim == 0:
        labels = np.full(len(frame), labels.item(), dtype=object)
    if labels.shape != (len(frame),) or pd.isna(labels).any():
        raise BFSRError(f"sites needs one label for each of the {len(frame)} rows, or one for all.")
    return np.array([f"{x:.15g}" if isinstance(x, float) else str(x) for x in labels], dtype=object)


class BFSRRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """One short formula for a numeric outcome, with prediction intervals.

    Args:
        method: ``"exact"``, ``"paper"``, ``"mean_shift"`` or ``"multi_objective"``.
        formula: A formula to fit without a search. Columns without names are x0, x1, ...
        settings: Any key of the configuration, such as ``{"search.generations": 30}``.
        random_state: An integer is the study's seed.

    Attributes:
        model_: The fitted `Model`, with its summary, exports and files.
        formula_: Its formula, as text.
    """

    def _likelihoods(self, outcomes: Iterable[pd.Series]) -> list[str]:
        """`auto` would take two values for classes."""
        numeric = [name for name, kind in FAMILIES.items() if not (kind.takes(2) or kind.needs)]
        numeric.append("ordinal")
        is_plain = any(own.nunique() > 2 for own in outcomes) or self._setting("data.exposure")
        return [AUTO, *numeric] if is_plain else numeric

    def _outcome(self, y: Any, first: bool) -> NDArray[Any]:
        return check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=float, input_name="y")

    def predict(self, X: Any, sites: Any = None) -> Array:
        """The formula's values, or NaN with a warning. `sites` matters with site intercepts."""
        return self._predictions(X, sites)["prediction"].to_numpy(copy=True)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, sites: Any = None) -> float:
        """R²."""
        return float(r2_score(y, self.predict(X, sites), sample_weight=sample_weight))


class BFSRClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """One short formula for the log odds of the second of two classes.

    Its arguments and attributes are those of `BFSRRegressor`, and it has `classes_`. With
    ``settings={"model.likelihood": "ordinal"}`` it takes any number of ordered classes.
    """

    @property
    def _is_ordinal(self) -> bool:
        return self._setting("model.likelihood") == "ordinal" or bool(self._setting("data.order"))

    def _likelihoods(self, outcomes: Iterable[pd.Series]) -> list[str]:
        return ["ordinal"] if self._is_ordinal else ["bernoulli", "ordinal"]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self._is_ordinal
        return tags

    def _outcome(self, y: Any, first: bool) -> NDArray[Any]:
        y = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")
        check_classification_targets(y)
        classes = np.unique(y)
        if len(classes) > 2 and not self._is_ordinal:
            raise BFSRError(
                f"Only binary classification is supported. y has {len(classes)} classes."
            )
        if first:
            if len(classes) < 2:
                raise BFSRError("A fit needs both classes, and y has one class.")
            self.classes_ = classes
        elif not np.isin(classes, self.classes_).all():
            raise BFSRError(f"y has a class besides {self.classes_.tolist()}.")
        # Text has no order of its own, so it goes on as it is, and data.order must list it.
        is_text = self._is_ordinal and y.dtype.kind in "OU"
        if is_text or self._setting("data.order"):
            return y
        places = np.searchsorted(self.classes_, y)
        return 1 - places if self._first_is_yes else places

    @property
    def _first_is_yes(self) -> bool:
        """As `died` is beside `survived`. Otherwise the formula is of the last of `classes_`."""
        labels = [*map(str, self.classes_)]
        is_first = (*map(flag_of, labels),) == (1, 0) or yes_by_words(labels) == labels[0]
        return is_first and not self._is_ordinal

    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, *, sites: Any = None, sample_weight: Any = None
    ) -> Self:
        """The first call needs both classes and finds the formula; later ones update it."""
        first = not hasattr(self, "model_")
        if classes is not None and not np.array_equal(
            np.unique(classes), np.unique(y) if first else self.classes_
        ):
            raise BFSRError("classes must be the classes of the first call's y.")
        return self._learn(X, y, sites, first, sample_weight)

    def predict_proba(self, X: Any, sites: Any = None) -> Array:
        """Each class's probability, or NaN with a warning. `sites` matters with site intercepts."""
        found = self._predictions(X, sites)
        if not self._is_ordinal:
            chances = np.column_stack([1 - found["prediction"], found["prediction"]])
            return chances[:, ::-1] if self._first_is_yes else chances
        levels = [*map(level_key, record_of(self.model_).encoding.classes)]
        labels = map(level_key, map(str, self._outcome(self.classes_, first=False)))
        return found.filter(regex="^probability_").to_numpy()[:, [*map(levels.index, labels)]]

    def predict(self, X: Any, sites: Any = None) -> NDArray[Any]:
        """The likeliest class."""
        chances = self.predict_proba(X, sites)
        if (lacking := np.isnan(chances[:, 0])).any():
            raise BFSRError(f"Row {lacking.argmax()} has no prediction, and so no class.")
        return self.classes_[chances.argmax(axis=1)]

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, sites: Any = None) -> float:
        """The accuracy."""
        return float(accuracy_score(y, self.predict(X, sites), sample_weight=sample_weight))


class BFSRSurvival(_Estimator):
    """One short formula for the log hazard ratio, from right-censored times.

    As in scikit-survival, `y` is a structured array: first whether the event happened, and then
    the time. The arguments and attributes are those of `BFSRRegressor`.
    """

    def _likelihoods(self, outcomes: Iterable[pd.Series]) -> list[str]:
        return ["survival"]

    def _outcome(self, y: Any, first: bool) -> NDArray[Any]:
        fields = list(getattr(getattr(y, "dtype", None), "names", None) or ())
        if len(fields) != 2 or y.ndim != 1 or y[fields[0]].dtype != bool:
            raise BFSRError(
                "y must be a structured array of a boolean event and a time, such as "
                'np.rec.fromarrays([event == 1, time], names="event,time").'
            )
        check_array(y[fields[1]], ensure_2d=False, dtype=float, input_name="y")
        return np.asarray(y)

    def predict(self, X: Any, sites: Any = None, *, at: float | None = None) -> Array:
        """The risk of the event by the time `at`, or else by the model's horizon."""
        return self._predictions(X, sites, at)["prediction"].to_numpy(copy=True)

    def score(self, X: Any, y: Any, *, sites: Any = None) -> float:
        """Harrell's concordance."""
        y, risks = self._outcome(y, first=False), self.predict(X, sites)
        check_consistent_length(risks, y)
        events, times = (y[name].astype(float) for name in y.dtype.names or ())
        value, pairs, _ = concordance(risks, times, events)
        return value if pairs and not np.isnan(risks).any() else float("nan")
