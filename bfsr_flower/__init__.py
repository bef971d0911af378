"""Bayesian federated symbolic regression: one short formula from sites that share no rows."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import BFSRError, SiteError

if TYPE_CHECKING:
    from .api import fit, score, update, validate
    from .estimator import BFSRClassifier, BFSRRegressor, BFSRSurvival
    from .results.model import Model, load_model

__all__ = [
    "BFSRClassifier",
    "BFSRError",
    "BFSRRegressor",
    "BFSRSurvival",
    "Model",
    "SiteError",
    "fit",
    "load_model",
    "score",
    "update",
    "validate",
]

# Imported on first use, so that `bfsr --help` starts quickly.
_HOMES = {
    "fit": ".api",
    "score": ".api",
    "update": ".api",
    "validate": ".api",
    "BFSRClassifier": ".estimator",
    "BFSRRegressor": ".estimator",
    "BFSRSurvival": ".estimator",
    "Model": ".results.model",
    "load_model": ".results.model",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return __all__
