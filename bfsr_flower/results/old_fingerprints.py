"""Replaces the fingerprints of formats 1 and 2, which were bare sums of the rows' hashes.

Such a sum gives away a table that can be guessed. The rows are not at hand, so whether they can is
judged from the model's own figures, and those also give the outlines.
"""

import math
import re
from typing import Any

import numpy as np

from ..tables.fingerprints import (
    FEWEST_IN_OUTLINE,
    PUBLIC_KEY,
    SAFE_BITS,
    fingerprint,
    outline,
    table_bits,
)

Content = dict[str, Any]
_SPAN = 3.5  # in SDs: two normal values are as often alike as if spread evenly over so many
_FINEST = 3  # decimals that a mean can show


def safe_batches(model: Content) -> list[Content]:
    """`model` is of format 2."""
    batches, kinds = model["batches"], _kinds_of_row(model)
    last = max(batch["update"] for batch in batches)
    # After an external validation, the table of patients is of its sites.
    is_external = (model.get("validation") or {}).get("external")
    patients = {} if is_external else model.get("patients") or {}
    pooled = _cohort_outline(model, patients.get("overall"))
    rows = sum(batch["rows"] for batch in batches)
    if not last and _is_plain(batches) and rows >= FEWEST_IN_OUTLINE:
        figures = [(own["mean"], own["spread"]) for own in model["inputs"]]
        means, spreads = np.transpose([*figures, (model["target_mean"], model["target_spread"])])
        pooled = outline(rows, means, spreads)

    def safe(batch: Content) -> Content:
        cohort = patients.get("sites", {}).get(batch["site"])
        own = None if batch.get("rows_held_out") else _cohort_outline(model, cohort)
        outlines = {"outline": own, "run_outline": pooled} if batch["update"] == last else {}
        return batch | {"fingerprint": _fingerprint(batch, kinds)} | outlines

    return list(map(safe, batches))


def _fingerprint(batch: Content, kinds: float) -> str | None:
    if not re.fullmatch("[0-9a-f]{16}", batch["fingerprint"]):
        raise ValueError("the fingerprint is damaged")
    rows = batch["rows"] + batch.get("rows_held_out", 0)
    kinds = max(min(kinds, math.comb(rows, 2)), 1)  # a site could vouch for no more either
    if table_bits(-kinds * math.expm1(-rows / kinds), kinds) < SAFE_BITS:
        return None
    return fingerprint(int(batch["fingerprint"], 16), rows, PUBLIC_KEY)


def _is_plain(batches: list[Content]) -> bool:
    """Whether each row counts once in the model's means."""
    return all(
        own["power"] == own.get("retained", 1) == 1 and not own.get("patients") for own in batches
    )


def _kinds_of_row(model: Content) -> float:
    """From about how many equally likely kinds the rows were drawn."""
    encoding, batches = model["encoding"], model["batches"]
    rows = sum(batch["rows"] for batch in batches) if _is_plain(batches) else 0
    kinds = _values(model["target_mean"], model["target_spread"], rows)
    shares: dict[str, list[float]] = {}
    for x, own in zip(encoding["inputs"], model["inputs"], strict=True):
        if x["level"] is None:
            kinds *= _values(own["mean"], own["spread"], rows if x["fill"] is None else 0)
        else:
            shares.setdefault(x["column"], []).append(own["mean"])
    for levels in shares.values():
        kinds /= sum(share**2 for share in (*levels, max(1 - sum(levels), 0)))
    return kinds


def _values(mean: float, spread: float, rows: int) -> float:
    """How many a column has. Its sum shows its decimals; with `rows` 0, it is taken as whole."""
    total, decimals = mean * rows, 0
    while decimals < _FINEST and not math.isclose(total, round(total, decimals), abs_tol=1e-6):
        decimals += 1
    return max(_SPAN * spread * 10**decimals, 1.0)


def _cohort_outline(model: Content, cohort: Content | None) -> str | None:
    """From a column of the table of patients, if it has every figure."""
    if not cohort or cohort["patients"] < FEWEST_IN_OUTLINE or None in cohort["means"]:
        return None
    if len(cohort["means"]) != len(model["inputs"]) + 1:
        return None
    rows, means = cohort["rows"], np.array(cohort["means"], float)
    spreads = np.array(cohort["sds"], float) * math.sqrt(1 - 1 / rows)
    if scores := model["family"].get("details", {}).get("scores"):  # a site counts grades from 0
        step = scores[1] - scores[0]
        means[-1], spreads[-1] = (means[-1] - scores[0]) / step, spreads[-1] / step
    return outline(rows, means, spreads)
