"""`fit` and `update` as scikit-learn estimators."""

import warnings
from collections.abc import Mapping
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from . import api
from .errors import BFSRError
from .formulas.evaluation import Array
from .results.model import Model, predict_table, record_of
from .study.updating import CHANGEABLE, NothingNewError
from .tables.reading import Table
from .tables.schema import column_key

_ONE_SITE = "site"
_NOTES = {
    "no prediction": "get NaN",
    "unknown level": "count as none of the known levels",
    "new site": "get the average intercept",
}


class _Estimator(BaseEstimator):  # type: ignore[misc]
    model_: Model
    _likelihood: str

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

    @property
    def _imputes(self) -> bool:
        return isinstance(self.settings, Mapping) and self.settings.get("data.missing") == "impute"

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
        if sparse.issparse(X) or not hasattr(X, "columns"):
            frame = pd.DataFrame(validate_data(self, X, reset=reset, ensure_all_finite=finite))
        else:
            validate_data(self, X, reset=reset, skip_check_array=True)
            frame = (
                X
                if isinstance(X, pd.DataFrame)
                else pd.DataFrame({c: list(X[c]) for c in X.columns})
            )
        names = getattr(self, "feature_names_in_", [f"x{i}" for i in range(frame.shape[1])])
        frame = frame.set_axis(list(names), axis=1).reset_index(drop=True)
        if not self._imputes and (gaps := frame.isna().any()).any():
            raise BFSRError(
                f"The column {gaps.idxmax()!r} of X has missing values (NaN). Impute them first, "
                'or pass settings={"data.missing": "impute"}.'
            )
        return frame

    def _seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _outcome(self, y: Any, first: bool) -> NDArray[Any]:
        raise NotImplementedError

    def _learn(self, X: Any, y: Any, sites: Any, first: bool) -> Self:
        if first and hasattr(self, "model_"):
            del self.model_  # or a failed fit would leave it with the new names
        if y is None:
            raise BFSRError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        frame, outcome = self._frame(X, reset=first), self._outcome(y, first)
        check_consistent_length(frame, outcome)
        if len(frame) < (3 if first else 1):
            raise BFSRError(f"A fit needs 3 rows, and n_samples={len(frame)}.")
        target = _free_name(y, frame) if first else record_of(self.model_).target
        frame[target] = outcome
        tables = {str(name): rows for name, rows in frame.groupby(_site_names(sites, frame))}
        if not isinstance(self.settings, Mapping | None):
            raise BFSRError('Give settings as a mapping, such as {"search.generations": 30}.')
        settings = dict(self.settings or {})
        for key in sorted(
            settings.keys() & {"method", "seed", "model.likelihood", "model.positive_class"}
        ):
            raise BFSRError(f"The estimator decides the setting {key}, so leave it out.")
        if first:
            settings.pop("update.forgetting", None)
            self.model_ = api.fit(
                tables,
                target,
                formula=self.formula,
                method=self.method,
                seed=self._seed(),
                settings=settings | {"model.likelihood": self._likelihood},
            )
        else:
            settings = {key: value for key, value in settings.items() if key in CHANGEABLE}
            try:
                self.model_ = api.update(self.model_, tables, seed=self._seed(), settings=settings)
            except NothingNewError:
                warnings.warn("The model holds these rows already, and is unchanged.", stacklevel=3)
                return self
        for text in record_of(self.model_).warnings:
            warnings.warn(text, stacklevel=3)
        return self

    def fit(self, X: Any, y: Any, sites: Any = None) -> Self:
        """Find a formula. `sites` labels each row's site; without it, all rows are one site's."""
        return self._learn(X, y, sites, first=True)

    def _predictions(self, X: Any, sites: Any) -> pd.DataFrame:
        check_is_fitted(self)
        frame, column, record = self._frame(X, reset=False), None, record_of(self.model_)
        if record.encoding.sites and sites is None:
            warnings.warn("Without sites, every row gets the average intercept.", stacklevel=3)
        elif record.encoding.sites:
            frame[column := record.target] = _site_names(sites, frame)
        found = predict_table(self.model_, Table.of(frame, "X"), None, column, lenient=True)
        for kind, effect in _NOTES.items():
            if len(notes := found["note"][found["note"].str.contains(f"(?:^|; ){kind}: ")]):
                warnings.warn(
                    f"{len(notes)} rows {effect}. Row {notes.index[0]}: {notes.iloc[0]}.",
                    stacklevel=3,
                )
        return found

    def predict_interval(self, X: Any, level: float = 0.95, sites: Any = None) -> Array:
        """Each row's lower and upper bound, at the `level` 0.5 or 0.95.

        They are for a new outcome, noise included, or for the second class's probability.
        """
        if level not in (0.5, 0.95):
            raise BFSRError(f"The level must be 0.5 or 0.95, not {level!r}.")
        bounds = [f"{side}_{100 * level:.0f}" for side in ("lower", "upper")]
        return self._predictions(X, sites)[bounds].to_numpy(copy=True)


def _free_name(y: Any, frame: pd.DataFrame) -> str:
    name = y.name.strip() if isinstance(getattr(y, "name", None), str) else ""
    name, taken = name or "y", set(map(column_key, frame.columns))
    while column_key(name) in taken:
        name += "_"
    return name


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

    _likelihood = "gaussian"

    def _outcome(self, y: Any, first: bool) -> NDArray[Any]:
        return check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=float, input_name="y")

    def partial_fit(self, X: Any, y: Any, *, sites: Any = None) -> Self:
        """The first call finds the formula, and later ones update its constants with new rows."""
        return self._learn(X, y, sites, first=not hasattr(self, "model_"))

    def predict(self, X: Any, sites: Any = None) -> Array:
        """The formula's values, or NaN with a warning. `sites` matters with site intercepts."""
        return self._predictions(X, sites)["prediction"].to_numpy(copy=True)

    def score(self, X: Any, y: Any, sample_weight: Any = None, sites: Any = None) -> float:
        """R²."""
        return float(r2_score(y, self.predict(X, sites), sample_weight=sample_weight))


class BFSRClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """One short formula for the log odds of the second of two classes.

    Its arguments and attributes are those of `BFSRRegressor`, and it has `classes_`.
    """

    _likelihood = "bernoulli"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _outcome(self, y: Any, first: bool) -> NDArray[Any]:
        y = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")
        check_classification_targets(y)
        classes = np.unique(y)
        if len(classes) > 2:
            raise BFSRError(
                f"Only binary classification is supported. y has {len(classes)} classes."
            )
        if first:
            if len(classes) < 2:
                raise BFSRError("A fit needs both classes, and y has one class.")
            self.classes_ = classes
        elif not np.isin(classes, self.classes_).all():
            raise BFSRError(f"y has a class besides {self.classes_.tolist()}.")
        return (y == self.classes_[1]).astype(int)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, *, sites: Any = None) -> Self:
        """The first call needs both classes and finds the formula; later ones update it."""
        first = not hasattr(self, "model_")
        if classes is not None and not np.array_equal(
            np.unique(classes), np.unique(y) if first else self.classes_
        ):
            raise BFSRError("classes must be the two classes of the first call's y.")
        return self._learn(X, y, sites, first)

    def predict_proba(self, X: Any, sites: Any = None) -> Array:
        """Each class's probability, or NaN with a warning. `sites` matters with site intercepts."""
        yes = self._predictions(X, sites)["prediction"].to_numpy()
        return np.column_stack([1 - yes, yes])

    def predict(self, X: Any, sites: Any = None) -> NDArray[Any]:
        """The likelier class."""
        yes = self.predict_proba(X, sites)[:, 1]
        if np.isnan(yes).any():
            raise BFSRError(f"Row {np.isnan(yes).argmax()} has no prediction, and so no class.")
        return self.classes_[(yes > 0.5).astype(int)]

    def score(self, X: Any, y: Any, sample_weight: Any = None, sites: Any = None) -> float:
        """The accuracy."""
        return float(accuracy_score(y, self.predict(X, sites), sample_weight=sample_weight))
