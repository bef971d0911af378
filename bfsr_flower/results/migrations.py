"""Brings the contents of an older `model.json` to the present format, one version at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from ..errors import BFSRError
from ..statistics.curvature import compressed
from ..statistics.mixtures import spread_levels
from .old_fingerprints import safe_batches

_ROUNDING = 1e-9  # the share of a column that is left of it by rounding error alone
Content = dict[str, Any]


@np.errstate(all="ignore")
def _by_site(memory: Content, sites: int) -> Content:
    """Format 1 had a column for each site's effect. No row is in two, so they are orthogonal."""
    summary, estimate = np.array(memory["summary"], float), np.array(memory["estimate"], float)
    own = np.arange(len(estimate) - sites, len(estimate))
    effects, rest = summary[:-1, own], np.delete(summary, own, axis=1)
    weights = np.square(effects).sum(axis=0)
    means = effects.T @ rest[:-1] / np.where(weights > 0, weights, 1)[:, None]
    within = rest[:-1] - effects @ means
    within *= np.linalg.norm(within, axis=0) > _ROUNDING * np.linalg.norm(rest[:-1], axis=0)
    means[:, -1] += estimate[own]
    return memory | {
        "estimate": estimate[:-sites].tolist(),
        "summary": [*compressed(within).tolist(), rest[-1].tolist()],
        "sites": np.column_stack([weights, means]).tolist(),
    }


def _from_1(old: Content) -> Content:
    """Format 1 had two families, told apart by the classes, and stored the wire's encoding."""
    encoding = old["encoding"]
    name, link = ("bernoulli", "logit") if encoding["classes"] else ("gaussian", "identity")
    rows = sum(b["rows"] * b["power"] * b.get("retained", 1) for b in old["batches"])

    def formula(record: Content) -> Content:
        if not (memory := record["memory"]):
            return record
        deviance = sum(row[-1] ** 2 for row in memory["summary"][:-1])
        # The squared error of a yes/no outcome was not kept, and nothing reads it.
        error = 0.0 if encoding["classes"] else deviance / rows
        if sites := encoding.get("sites"):
            memory = _by_site(memory, len(sites))
        return record | {"memory": memory | {"rows": rows, "excess": 0.0, "squared_error": error}}

    kept = {key: encoding[key] for key in ("target", "classes", "variables", "inputs")}
    return old | {
        "format_version": 2,
        "family": {"name": name, "link": link},
        "encoding": kept | {"roles": {}, "sites": encoding.get("sites", [])},
        "warnings": [{"code": "uncoded", "text": text} for text in old["warnings"]],
        "formulas": list(map(formula, old["formulas"])),
    }


@np.errstate(all="ignore")
def _site_sd(offsets: Content) -> Content:
    """The SD of a new site's offset around the average of K offsets that were not shrunk.

    It follows from their scatter, and is itself uncertain. Together its draws give the Student-t
    interval with K - 1 degrees of freedom.
    """
    values = np.array([site["value"] for site in offsets.values()], float)
    draws, count = np.array([site["draws"] for site in offsets.values()], float), len(offsets)
    chi_squares = scipy.special.chdtri(count - 1, spread_levels(draws.shape[1], stream=0))
    return {
        "value": float(np.sqrt(np.square(values).sum() * (1 + 1 / count) / (count - 1))),
        "draws": np.sqrt(np.square(draws).sum(axis=0) * (1 + 1 / count) / chi_squares).tolist(),
    }


@np.errstate(all="ignore")
def _from_2(old: Content) -> Content:
    """Its baseline was the plain regression. Offsets that came from format 1 lacked their SD.

    It stored that secure sums were off, which was then the default and no choice. If it
    imputed at all, it did so in predictions too.
    """
    if plain := old.get("baseline"):
        plain = plain | {"terms": {}, "prior_sds": [0.0] * len(plain["weights"])}
    chosen, *rivals = old["formulas"]
    if (offsets := chosen.get("site_offsets")) and not chosen.get("site_sd"):
        chosen = chosen | {"site_sd": _site_sd(offsets)}
    settings = old["settings"]
    if (privacy := settings.get("privacy", {})).get("secure_sums") is False:
        settings = settings | {"privacy": privacy | {"secure_sums": "auto"}}
    fills = any(x.get("fill") is not None for x in old["encoding"]["inputs"])
    return old | {
        "format_version": 3,
        "encoding": old["encoding"] | {"fills_predictions": fills},
        "baseline": plain,
        "formulas": [chosen, *rivals],
        "batches": safe_batches(old),
        "settings": settings,
        "secure_sums": privacy.get("secure_sums") is True,
    }


# By the version that each reads. It may raise whatever damaged contents lead to.
MIGRATIONS: dict[int, Callable[[Content], Content]] = {1: _from_1, 2: _from_2}


def migrated(content: Content) -> Content:
    try:
        while content["format_version"] in MIGRATIONS:
            content = MIGRATIONS[content["format_version"]](content)
        return content
    except KeyError as error:
        raise BFSRError(
            f"It lacks a field of its format. {error.args[0]}: Field required."
        ) from None
    except (LookupError, TypeError, AttributeError, ArithmeticError, ValueError):
        raise BFSRError("It lacks a field of its format, or has one of the wrong type.") from None
