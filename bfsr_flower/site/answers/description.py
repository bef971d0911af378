"""What a site says about its encoded rows in the handshake, and before an update."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ...formulas.evaluation import Array
from ...protocol.answers import Counts, Description
from ...protocol.packing import digest, pack
from ...protocol.questions import CountOutside, Describe
from ...tables.fingerprints import FEWEST_IN_OUTLINE, PUBLIC_KEY, contains, outline, row_hashes
from ...tables.schema import round_up
from ..data_checks import cases_of, suspects
from ..disclosure import singles_out
from ..policy import Policy
from ..rows import Rows
from .rounded import rounded_description

_OPEN = 5  # a bound leaves at least this many values open, at the column's resolution
_WEAKEST, _STRONGEST = 2, 6  # the associations that are told, in standard errors


def describe(question: Describe, rows: Rows, policy: Policy | None) -> Description:
    own = rows.fitted
    centred = own.y - own.y.mean()
    figures = []
    gaps = [*np.delete(rows.filled, rows.held, axis=1), np.zeros(len(own), bool)]
    for values, is_missing in zip((*own.x, own.y), gaps, strict=True):
        if policy:
            values = without_rare(values, policy.min_category)
        spread = float(values.std()) if np.ptp(values) else 0.0
        recorded = values if is_missing.all() else values[~is_missing]
        low, high = 0.0 - _bound(-recorded, spread, policy), _bound(recorded, spread, policy)
        covariance = (values - values.mean()) @ centred / len(values)
        whole = ((values % 1 == 0) | is_missing).all()
        figures.append((values.mean(), spread, low, high, covariance, whole))
    means, spreads, lows, highs, covariances, wholes = np.array(figures).T
    if policy:
        covariances[:-1][_beside_a_few(rows, policy.min_category)] = 0
    intervals = 1 if own.entry is None else len(own) / own.count
    return Description(
        rows=len(own),
        patients=own.count,
        weight=float(own.weighted(np.ones(len(own))).sum()) / intervals,
        losses=rows.losses,
        gaps=rows.gaps,
        rows_held_out=len(rows.held),
        means=means,
        spreads=spreads,
        lows=lows,
        highs=highs,
        covariances=covariances,
        whole=wholes,
        imputed=np.append(rows.imputed, 0),
        unknown=np.append(rows.unknown, 0),
        exposure=1.0 if own.offset is None else float(np.exp(own.offset).mean()),
        fingerprint=rows.fingerprint,
        repeats=repeats(question.absorbed, rows, policy),
        most_constants=policy.most_constants(len(own)) if policy else None,
        refused=tuple(
            i
            for i, x in enumerate(own.x)
            if policy and singles_out(x[None], policy.min_term_rows)[0]
        ),
        suspects=tuple(dict.fromkeys(suspects(rows))),
        has_one_event_each=own.entry is not None
        and (cases := own.take(own.outcomes[1] > 0)).count == len(cases),
        incomplete=int(np.any(gaps, axis=0).sum()),
        counts_all_rows=bool(policy and policy.count_all_rows),
        is_limited=bool(policy and policy.has_limit),
    )


def with_directions(found: Description, rows: Rows) -> Description:
    """With figures that show an outcome coded in reverse, and are too coarse to show a patient."""
    fitted = rows.fitted
    if (cases := cases_of(fitted, rows.encoding)) is None:
        return found
    share, associations = float(cases.mean()), np.zeros(len(found.means))
    for i, values in enumerate((*fitted.x, fitted.y) if 0 < share < 1 else ()):
        is_outcome = i == len(fitted.x) and rows.encoding.classes
        if found.spreads[i] and i not in found.refused and not is_outcome:
            z = np.corrcoef(values / values.std(), cases)[0, 1] * math.sqrt(fitted.count)
            associations[i] = np.trunc(z).clip(-_STRONGEST, _STRONGEST) if abs(z) >= _WEAKEST else 0
    rounded = float(f"{min(share, 1 - share):.1g}")
    event_share = rounded if share < 0.5 else 1 - rounded
    return replace(found, event_share=event_share, associations=associations)


def _beside_a_few(rows: Rows, fewest: int) -> NDArray[np.bool_]:
    """The levels of each category in which a few rows have none of the common ones.

    Their outcomes would be the total less the common levels' sums.
    """
    inputs, x = rows.encoding.inputs, rows.fitted.x
    found = np.zeros(len(inputs), bool)
    for column in {own.column for own in inputs}:
        levels = [i for i, own in enumerate(inputs) if own.column == column and own.level]
        counts = x[levels].sum(axis=1)
        found[levels] = 0.5 < x.shape[1] - counts[counts >= fewest].sum() < fewest - 0.5
    return found


def with_outline(found: Description, rows: Rows, policy: Policy | None) -> Description:
    """For a run without secure sums, whose results give this site's means and SDs.

    Those are of the fitted rows, so an outline of all rows tells the held-out ones' too.
    """
    if found.patients < FEWEST_IN_OUTLINE or found.refused:
        return found
    if not len(rows.held):
        return replace(found, outline=outline(found.rows, found.means, found.spreads))
    if policy or rows.held_out.count < FEWEST_IN_OUTLINE:
        return found
    table = rows.usable[: len(found.means)]
    return replace(found, outline=outline(table.shape[1], table.mean(axis=1), table.std(axis=1)))


def reply_fingerprint(rows: Rows, policy: Policy | None, secure: bool) -> str:
    """What shows that the rows have changed. Failing a fingerprint, their description does."""
    if rows.fingerprint:
        return rows.fingerprint
    found = describe(Describe(), rows, policy and policy.for_patients(rows.fitted.patients))
    return digest(pack((rounded_description(found) if secure else found,)))


def repeats(
    absorbed: Sequence[tuple[int, str]], rows: Rows, policy: Policy | None
) -> tuple[int, ...]:
    """The positions of the batches that are among these rows."""
    hashes = row_hashes(rows.usable if absorbed else ())
    fewest = policy.min_rows if policy else 1  # a short run of rows could be a guess at a patient
    keys = [PUBLIC_KEY, rows.key] if rows.key else [PUBLIC_KEY]
    return tuple(
        i
        for i, (count, wanted) in enumerate(absorbed)
        if wanted and count >= fewest and any(contains(hashes, count, wanted, key) for key in keys)
    )


def without_rare(values: Array, fewest: int) -> Array:
    """A constant column, if fewer than so many rows differ from all the others."""
    usual = np.sort(values)[len(values) // 2]
    return np.full_like(values, usual) if (values != usual).sum() < fewest else values


def _bound(values: Array, spread: float, policy: Policy | None) -> float:
    """A round number above the largest value. Under a policy it does not pin down a rare one."""
    largest = float(values.max())
    if policy is None or (values == largest).sum() >= policy.min_category:
        return round_up(largest, spread)
    bound = round_up(largest or spread / 10, spread)
    for digits in range(7):
        if np.array_equal(values.round(digits), values):
            steps = (round(largest * 10**digits) // _OPEN + 1) * _OPEN
            return max(bound, (steps if steps or largest >= 0 else -0.5) / 10**digits)  # same sign
    return bound


def count_outside(question: CountOutside, rows: Rows, policy: Policy | None) -> Counts:
    counts = []
    for values, low, high in zip(rows.fitted.x, question.lows, question.highs, strict=False):
        if policy:  # or a series of such questions could close in on a value
            spread = float(values.std())
            low, high = -round_up(-low, spread), round_up(high, spread)
        count = int(((values < low) | (values > high)).sum())
        counts.append(count if policy is None or count >= policy.min_category else 0)
    return Counts(np.array(counts, float))
